"""Pointwise tables, checked to be comparable, and their totals."""
