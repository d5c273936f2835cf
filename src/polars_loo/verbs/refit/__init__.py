"""Repairs and refits, which need the model itself."""
