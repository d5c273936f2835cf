"""Numba kernels: arrays in, arrays out. Importing a module from here imports numba."""
