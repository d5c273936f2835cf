"""The generalised Pareto fit of Zhang and Stephens (2009), with the prior of PSIS."""

import math

from polars_loo.kernels import simd
from polars_loo.kernels.jit import Floats, step
from polars_loo.kernels.select import extremes
from polars_loo.kernels.simd import LANES, Vector, fma, load, spread, store
from polars_loo.kernels.simd.math import exp, log

MIN_TAIL = 5


@step
def _mean_log1p(b: Vector, x: Floats, weights: Floats, factors: int) -> Vector:
    """The mean of log(1 − b·x), weighted unless `weights` is empty.

    Unweighted, it takes one logarithm for a product of `factors` terms.
    """
    logs, minus_b = spread(0.0), 0.0 - b
    if len(weights):
        for i in range(len(x)):
            logs = fma(log(fma(minus_b, x[i], 1.0)), weights[i], logs)
        return logs
    for start in range(0, len(x), factors):
        stop = min(start + factors, len(x))
        first = second = spread(1.0)
        for i in range(start, stop - 1, 2):
            first = first * fma(minus_b, x[i], 1.0)
            second = second * fma(minus_b, x[i + 1], 1.0)
        if (stop - start) % 2:
            first = first * fma(minus_b, x[stop - 1], 1.0)
        logs = logs + log(first * second)
    return logs / len(x)


@step
def _refined(kappa: float, b: float, x: Floats, weights: Floats) -> float:
    """A product that stays near 1 has lost its digits: add logarithms instead."""
    if abs(kappa) > 1e-4:
        return kappa
    kappa = 0.0
    for i in range(len(x)):
        kappa += math.log1p(-b * x[i]) * (weights[i] if len(weights) else 1 / len(x))
    return kappa


@step
def fit(x: Floats, weights: Floats, scratch: Floats) -> tuple[float, float]:
    """The shape k and the scale of ascending excesses; k is +inf when they cannot be fitted.

    `weights` sum to 1, or are empty. `scratch` holds twice the grid of 30 + √len(x) points.
    """
    m = len(x)
    if m < MIN_TAIL:
        return math.inf, math.nan
    quartile = x[(m + 2) // 4 - 1]
    size = 30 + int(math.sqrt(m))
    largest_factor = 2 + math.sqrt(size) * x[m - 1] / quartile
    if quartile <= x[0] or not largest_factor < 1e305:
        return math.inf, math.nan
    # No factor is under 1/(12·size), so this many neither overflow nor underflow.
    factors = max(1, int(690 / math.log(max(largest_factor, 12.0 * size))))

    grid, profile = scratch[:size], scratch[size : 2 * size]
    for j in range(size):
        grid[j] = 1 / x[m - 1] + (1 - math.sqrt(size / (j + 0.5))) / (3 * quartile)
    for j in range(0, size, LANES):
        store(profile, j, _mean_log1p(load(grid, j, 0.0), x, weights, factors))
    for j in range(size):
        profile[j] = _refined(profile[j], grid[j], x, weights)
    for j in range(0, size, LANES):
        kappa = load(profile, j, 1.0)
        rate = load(grid, j, -1.0) / (0.0 - kappa)
        store(profile, j, (log(rate) - kappa - 1.0) * m)
    _, peak = extremes(profile)
    mass = moment = spread(0.0)
    for j in range(0, size, LANES):
        weight = exp(load(profile, j, -math.inf) - peak)
        mass, moment = mass + weight, fma(weight, load(grid, j, 0.0), moment)
    b = simd.total(moment) / simd.total(mass)

    shape = _refined(simd.least(_mean_log1p(spread(b), x, weights, factors)), b, x, weights)
    if not -shape / b > 0:
        return math.inf, math.nan
    return (m * shape + 5) / (m + 10), -shape / b
