"""Any source as a long table, or as a file that is fast to read."""
