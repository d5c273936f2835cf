"""Averages over draws, and sums over observations, without importance sampling."""

import math
from typing import NamedTuple

import numpy as np

from polars_loo.kernels import simd
from polars_loo.kernels.agreement import NO_PIECES, scatter
from polars_loo.kernels.jit import Floats, Ints, kernel, readonly, step
from polars_loo.kernels.select import extremes
from polars_loo.kernels.simd import LANES, fma, load, maximum, spread, store
from polars_loo.kernels.simd.math import exp, exp_both

# So far from the origin, even the square of a sum of likelihoods does not overflow.
_NARROW = 300.0


class Means(NamedTuple):
    """One value per row; `lpd` is NaN where the row is not finite."""

    lpd: Floats
    """The log of the mean likelihood."""
    mean: Floats
    variance: Floats
    """Of the log-likelihood, divided by n − 1."""
    squared_weights: Floats
    """The sum of the squared shares of the draws in the mean likelihood."""
    scatter: Floats
    """Of the chains; see `agreement`."""


@step
def _sums(draws: Floats, origin: float, narrow: bool) -> tuple[float, float, float, float, float]:
    """With d = draw − origin: the sums of exp(d), exp(2d), d and d², and the largest d²."""
    likelihoods = squares = deviations = squared = largest = spread(0.0)
    for i in range(0, len(draws), LANES):
        simd.prefetch(draws, i + 512)
        d = load(draws, i, origin) - origin
        likelihood, square = exp_both(d)[0] if narrow else exp(d), d * d
        likelihoods, squares = likelihoods + likelihood, fma(likelihood, likelihood, squares)
        deviations, squared, largest = deviations + d, squared + square, maximum(square, largest)
    past_the_end = -len(draws) % LANES
    return (
        simd.total(likelihoods) - past_the_end,
        simd.total(squares) - past_the_end,
        simd.total(deviations),
        simd.total(squared),
        simd.greatest(largest),
    )


@kernel
def _mean_rows(x: Floats, edges: Ints, out: Floats) -> None:
    n = x.shape[1]
    for row in range(len(x)):
        # Deviations from a draw, not from the maximum or the mean, save a pass and cancel little.
        origin = x[row, 0]
        total, squares, deviations, squared, largest = _sums(x[row], origin, True)
        if not (largest <= _NARROW**2 and squared < math.inf):
            low, origin = extremes(x[row])
            if math.isnan(low):
                continue
            total, squares, deviations, squared, largest = _sums(x[row], origin, False)
        out[0, row] = origin + math.log(total / n) if largest else origin
        out[1, row] = origin + deviations / n
        out[2, row] = max(squared - deviations**2 / n, 0.0) / (n - 1)
        out[3, row] = squares / total**2
        out[4, row] = scatter(x[row], edges)


def means(log_lik: Floats, edges: Ints = NO_PIECES) -> Means:
    out = np.full((len(Means._fields), len(log_lik)), np.nan)
    _mean_rows(readonly(log_lik), edges, out)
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
