"""Models whose posterior can be drawn from directly."""

import numpy as np
import polars as pl
from scipy import special

CHAINS, DRAWS = 4, 250


def log_normal(y, mean, sd=1.0):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def with_intercept(n, *predictors):
    return np.column_stack([np.ones(n), *predictors])


def as_data(**columns):
    return pl.DataFrame(columns).with_row_index("obs")


def regression(rng, x, y, sd=1.0, draws=DRAWS):
    """Draws of the coefficients and of the noise's sd under flat priors; None estimates that."""
    inverse = np.linalg.inv(x.T @ x)
    best = inverse @ x.T @ y
    if sd is None:
        squares = ((y - x @ best) ** 2).sum()
        sd = np.sqrt(squares / rng.chisquare(len(y) - len(best), (CHAINS, draws, 1)))
    noise = rng.normal(size=(CHAINS, draws, len(best))) @ np.linalg.cholesky(inverse).T
    return best + sd * noise, sd


def regression_log_lik(rng, x, y, sd=1.0, draws=DRAWS):
    coefficients, sd = regression(rng, x, y, sd, draws)
    return log_normal(y, coefficients @ x.T, sd)


def logistic(rng, x, y):
    """Draws of each probability under normal(0, 2.5) priors, by Laplace's approximation."""
    best = np.zeros(x.shape[1])
    for _ in range(12):
        p = special.expit(x @ best)
        precision = x.T * (p * (1 - p)) @ x + np.eye(len(best)) / 2.5**2
        best += np.linalg.solve(precision, x.T @ (y - p) - best / 2.5**2)
    coefficients = rng.multivariate_normal(best, np.linalg.inv(precision), (CHAINS, DRAWS))
    return special.expit(coefficients @ x.T)
