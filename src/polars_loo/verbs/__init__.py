"""A file for each public verb."""
