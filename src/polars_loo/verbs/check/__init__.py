"""Checks of one model: predictions, calibration, metrics, convergence."""
