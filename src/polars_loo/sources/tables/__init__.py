"""Frames, Arrow streams, and Parquet and IPC files, in every layout."""
