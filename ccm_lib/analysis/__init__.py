"""Intervals, stress tests and plots."""
