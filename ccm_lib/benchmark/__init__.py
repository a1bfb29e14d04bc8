"""The problems, contenders and timings of the ``solver`` chapter."""
