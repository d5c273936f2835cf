"""Averages over draws, and sums over observations, without importance sampling."""

import math
from typing import NamedTuple

import numpy as np

from . import simd
from .elementary import EXP_LIMIT, exp, exp_both
from .jit import Floats, kernel, readonly
from .select import extremes
from .simd import LANES, fma, load, spread, store


class Means(NamedTuple):
    """One value per row; `lpd` is NaN where the row is not finite."""

    lpd: Floats
    """The log of the mean likelihood."""
    mean: Floats
    variance: Floats
    """Of the log-likelihood, divided by n − 1."""
    squared_weights: Floats
    """The sum of the squared shares of the draws in the mean likelihood."""


@kernel
def _mean_rows(x: Floats, out: Floats) -> None:
    n = x.shape[1]
    for row in range(len(x)):
        draws = x[row]
        low, high = extremes(draws)
        if math.isnan(low):
            continue
        # Deviations from a draw, not from the mean, save a pass and cancel little.
        origin, narrow = draws[0], high - low <= EXP_LIMIT
        sums = squares = deviations = squared = spread(0.0)
        for i in range(0, n, LANES):
            simd.prefetch(draws, n + i)
            v = load(draws, i, -math.inf) - high
            likelihood = exp_both(v)[0] if narrow and i + LANES <= n else exp(v)
            deviation = load(draws, i, origin) - origin
            sums, squares = sums + likelihood, fma(likelihood, likelihood, squares)
            deviations, squared = deviations + deviation, fma(deviation, deviation, squared)
        offset = simd.total(deviations) / n
        total = simd.total(sums)
        out[0, row] = high + math.log(total / n) if low < high else high
        out[1, row] = origin + offset
        out[2, row] = max(simd.total(squared) - n * offset**2, 0.0) / (n - 1)
        out[3, row] = simd.total(squares) / total**2


def means(log_lik: Floats) -> Means:
    out = np.full((len(Means._fields), len(log_lik)), np.nan)
    _mean_rows(readonly(log_lik), out)
    return Means(*out)


@kernel
def _spread_sums(mu: Floats, y: Floats, centre: float, out: Floats) -> None:
    for first in range(0, len(mu), 4):  # Four rows to each load and store of the sums.
        for i in range(0, mu.shape[1], LANES):
            sums, squares, errors = load(out[0], i, 0.0), load(out[1], i, 0.0), load(out[2], i, 0.0)
            for row in range(first, min(first + 4, len(mu))):
                simd.prefetch(mu[row], 4 * mu.shape[1] + i)
                v = load(mu[row], i, 0.0)
                centred, error = v - centre, v - y[row]
                sums = sums + centred
                squares, errors = fma(centred, centred, squares), fma(error, error, errors)
            store(out[0], i, sums)
            store(out[1], i, squares)
            store(out[2], i, errors)


def spread_sums(mu: Floats, y: Floats, centre: float) -> Floats:
    """Per draw, the sums over rows of μ − centre, of its square, and of (y − μ)²."""
    out = np.zeros((3, mu.shape[1]))
    _spread_sums(readonly(mu), readonly(y), centre, out)
    return out
