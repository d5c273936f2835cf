"""Statistics of draws under importance weights (Vehtari, Simpson, Gelman, Yao, Gabry 2024)."""

import math
from typing import NamedTuple

import numpy as np

from polars_loo.kernels import pareto, simd
from polars_loo.kernels.jit import Floats, Ints, kernel, readonly, step
from polars_loo.kernels.psis import tail_length, workspace
from polars_loo.kernels.select import extremes, sorted_below, threshold
from polars_loo.kernels.simd import LANES, fma, load, maximum, spread, store, where
from polars_loo.kernels.simd.math import exp

PROBABILITIES = (0.05, 0.5, 0.95)


class Scores(NamedTuple):
    elpd: Floats
    mcse: Floats
    ess: Floats


@kernel
def _score_rows(log_lik: Floats, weights: Floats, scratch: Floats, out: Floats) -> None:
    n = log_lik.shape[1]
    for row in range(len(log_lik)):
        x, w = log_lik[row], weights[row]
        peaks = spread(-math.inf)
        for i in range(0, n, LANES):
            peaks = maximum(where(load(w, i, 0.0) <= 0.0, -math.inf, load(x, i, 0.0)), peaks)
        peak = simd.greatest(peaks)
        sums = errors = squares = spread(0.0)
        for i in range(0, n, LANES):
            term = load(w, i, 0.0) * exp(simd.minimum(load(x, i, peak) - peak, 0.0))
            store(scratch, i, term)
            sums = sums + term
        mean = simd.total(sums)
        for i in range(0, n, LANES):
            weight = load(w, i, 0.0)
            error = load(scratch, i, 0.0) / mean - weight
            errors, squares = fma(error, error, errors), fma(weight, weight, squares)
        out[0, row], out[1, row], out[2, row] = (
            peak + math.log(mean),
            simd.total(errors),
            simd.total(squares),
        )


def scores(log_lik: Floats, weights: Floats, r_eff: float | Floats) -> Scores:
    """The log of each row's weighted mean likelihood, its Monte Carlo error, and the ESS."""
    out = np.empty((3, len(log_lik)))
    _score_rows(readonly(log_lik), readonly(weights), np.empty(log_lik.shape[1]), out)
    return Scores(out[0], np.sqrt(np.log1p(out[1] / r_eff)), r_eff / out[2])


class Predictions(NamedTuple):
    mean: Floats
    sd: Floats
    q5: Floats
    q50: Floats
    q95: Floats
    pit: Floats
    pit_smoothed: Floats
    crps: Floats
    scrps: Floats


@step
def _quantile(x: Floats, cumulative: Floats, p: float, equal_weights: bool) -> float:
    if equal_weights:
        position = (len(x) - 1) * p
        i = int(position)
        return x[i] + (position - i) * (x[min(i + 1, len(x) - 1)] - x[i])
    i, size = 0, len(x)
    while size > 1:
        half = size // 2
        i += half * (cumulative[i + half - 1] < p)
        size -= half
    if i == 0:
        return x[0]
    return x[i - 1] + (x[i] - x[i - 1]) * (p - cumulative[i - 1]) / (
        cumulative[i] - cumulative[i - 1]
    )


@step
def _tail_probability(x: Floats, w: Floats, y: float, side: int, work: Floats) -> float:
    """The probability beyond y from a Pareto fit to one tail of sorted draws; NaN without one."""
    n = len(x)
    m = int(3 * math.sqrt(n)) if n > 225 else n // 5
    edge = n - m - 1 if side > 0 else m
    if m < pareto.MIN_TAIL or not (y - x[edge]) * side > 0:
        return math.nan
    excesses, shares, mass = work[0, :m], work[1, :m], 0.0
    for i in range(m):
        excesses[i] = (x[edge + side * (i + 1)] - x[edge]) * side
        mass += w[edge + side * (i + 1)]
    for i in range(m):
        shares[i] = w[edge + side * (i + 1)] / mass
    k, scale = pareto.fit(excesses, shares, work[2])
    if k == math.inf:
        return math.nan
    growth = (k or 1e-100) * (y - x[edge]) * side / scale
    return mass * math.exp(-math.log1p(growth) / (k or 1e-100)) if growth > -1 else 0.0


@step
def _spread_counts(x: Floats) -> bool:
    """If sorted draws are whole numbers, spread each one's repeats evenly over the unit below it.

    A tail fitted to the ties would end at the largest draw, and call the next count impossible.
    """
    for value in x:
        if value != np.floor(value):
            return False
    first = 0
    for stop in range(1, len(x) + 1):
        if stop == len(x) or x[stop] != x[first]:
            for i in range(first, stop):
                x[i] -= (stop - i - 0.5) / (stop - first)
            first = stop
    return True


@step
def _gather(
    draws: Floats, weights: Floats, order: Ints, x: Floats, w: Floats, work: Floats
) -> None:
    """Sorted draws and their weights. Ties keep the draws' order, on which a quantile depends."""
    n, ties = len(x), 0
    for i in range(n):
        place = np.uint64(order[i])
        x[i], w[i] = draws[place], weights[place]
    for i in range(1, n):
        ties += x[i] == x[i - 1]
    if ties:
        run_of, next_free, first = work[0], work[1], 0
        for i in range(n):
            first = first if x[i] == x[first] else i
            run_of[np.uint64(order[i])], next_free[i] = first, i
        for i in range(n):
            run = np.uint64(run_of[i])
            w[np.uint64(next_free[run])] = weights[i]
            next_free[run] += 1


@kernel
def _predict_rows(
    draws: Floats,
    order: Ints,
    weights: Floats,
    y: Floats,
    uniform: Floats,
    work: Floats,
    out: Floats,
) -> None:
    n = draws.shape[1]
    x, w, cumulative = work[3, :n], work[4, :n], work[5, :n]
    for row in range(len(draws)):
        _gather(draws[row], weights[row], order[row], x, w, work)
        running = 0.0
        for i in range(n):
            running += w[i]
            cumulative[i] = running
        centre, observed = x[n // 2], y[row]
        mean = squares = below = equal = distance = gini = variance = 0.0
        for i in range(n):
            mean += w[i] * (x[i] - centre)
            squares += w[i] * w[i]
            below += w[i] if x[i] < observed else 0.0
            equal += w[i] if x[i] == observed else 0.0
            distance += w[i] * abs(x[i] - observed)
            gini += 2 * w[i] * (x[i] - centre) * (2 * cumulative[i] - w[i] - 1)
        mean += centre
        for i in range(n):
            variance += w[i] * (x[i] - mean) ** 2
        out[0, row], out[1, row] = mean, math.sqrt(variance / (1 - squares))
        lightest, heaviest = extremes(w)
        for j in range(len(PROBABILITIES)):
            out[2 + j, row] = _quantile(x, cumulative, PROBABILITIES[j], lightest == heaviest)

        pit = smoothed = min(below + uniform[row] * equal, 1.0)
        if not equal:  # Otherwise the random PIT is exact.
            at = observed - 1 + uniform[row] if _spread_counts(x) else observed
            for side in range(-1, 2, 2):
                beyond = _tail_probability(x, w, at, side, work)
                if not math.isnan(beyond):
                    smoothed = beyond if side < 0 else 1 - beyond
        if not math.isnan(observed):
            out[5, row], out[6, row] = pit, min(max(smoothed, 1e-4 / n), 1 - 1e-4 / n)
            out[7, row] = distance - gini / 2
            out[8, row] = -distance / gini - math.log(gini) / 2 if gini > 0 else math.nan


def predictions(draws: Floats, weights: Floats, y: Floats, uniform: Floats) -> Predictions:
    """Summaries of each row of predictive draws. `uniform` breaks ties with y in the PIT."""
    out = np.full((len(Predictions._fields), len(draws)), np.nan)
    _predict_rows(
        readonly(draws),
        np.argsort(draws, axis=1),
        readonly(weights),
        y,
        uniform,
        workspace(draws.shape[1]),
        out,
    )
    return Predictions(*out)


# Whole numbers within so many steps have no tail of their own; a fit would see one in each step.
_MOST_STEPS = 60


@kernel
def _negate(values: Floats) -> None:
    for i in range(len(values)):
        values[i] = -values[i]


@kernel
def _product_k_rows(
    h: Floats, power: int, log_lik: Floats, r_eff: Floats, work: Floats, out: Floats
) -> None:
    n = h.shape[1]
    products = work[3, :n]
    for row in range(len(h)):
        low, high = extremes(h[row])
        between, fractions = 0, 0
        for i in range(n):
            between += (h[row, i] != low) & (h[row, i] != high)
            fractions += h[row, i] != np.floor(h[row, i])
        if not fractions and high - low <= _MOST_STEPS:
            continue
        m = tail_length(n, r_eff[row])
        if not between or m < pareto.MIN_TAIL:
            continue
        least, _ = extremes(log_lik[row])
        for i in range(0, n, LANES):
            value = load(h[row], i, 0.0)
            value = value * value if power == 2 else value
            store(products, i, value * exp(least - load(log_lik[row], i, least)))
        for side in range(2):
            if side == 0 and not fractions and low >= 0:  # Counts end at 0, in a few steps.
                _negate(products)
                continue
            sorted_below(products, threshold(products, m + 1, work[0]), work[0])
            for i in range(m):
                work[1, i] = work[0, m] - work[0, m - 1 - i]
            k, _ = pareto.fit(work[1, :m], work[1, :0], work[2])
            if k < math.inf and not k <= out[row]:
                out[row] = k
            _negate(products)


def product_k(h: Floats, power: int, log_lik: Floats, r_eff: Floats) -> Floats:
    """The larger Pareto k of the two tails of hᵖ × the raw ratios; NaN if h takes few values."""
    out = np.full(len(h), np.nan)
    _product_k_rows(readonly(h), power, readonly(log_lik), r_eff, workspace(h.shape[1]), out)
    return out
