"""Threads, progress, temporary storage and laziness: how work runs, whatever it is."""
