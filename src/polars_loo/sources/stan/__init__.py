"""Stan's CSV files."""
