"""The audit of a reader's own table, from the file to a stored pipeline."""
