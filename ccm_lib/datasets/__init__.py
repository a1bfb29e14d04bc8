"""Data sets, one module each, and the planting of shortcuts in them."""
