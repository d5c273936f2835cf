"""Averages of the likelihood over draws, without importance sampling."""

import math
from typing import NamedTuple

import numpy as np

from . import simd
from .elementary import exp
from .jit import Floats, kernel, readonly
from .select import extremes
from .simd import LANES, fma, load, spread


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
        sums = spread(0.0)
        for i in range(0, n, LANES):
            sums = sums + (load(draws, i, low) - low)
        mean = low + simd.total(sums) / n
        sums = squares = deviations = spread(0.0)
        for i in range(0, n, LANES):
            simd.prefetch(draws, n + i)
            likelihood = exp(load(draws, i, -math.inf) - high)
            deviation = load(draws, i, mean) - mean
            sums, squares = sums + likelihood, fma(likelihood, likelihood, squares)
            deviations = fma(deviation, deviation, deviations)
        total = simd.total(sums)
        out[0, row], out[1, row] = high + math.log(total / n), mean
        out[2, row], out[3, row] = simd.total(deviations) / (n - 1), simd.total(squares) / total**2


def means(log_lik: Floats) -> Means:
    out = np.full((len(Means._fields), len(log_lik)), np.nan)
    _mean_rows(readonly(log_lik), out)
    return Means(*out)
