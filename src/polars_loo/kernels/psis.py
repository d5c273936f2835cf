"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao, Gabry 2024).

Everything works on x = −log ratio, which for LOO is the log-likelihood itself: the tail of the
ratios is the smallest x, and the ratios are exp(min x − x) ≤ 1.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from polars_loo.kernels import pareto, simd
from polars_loo.kernels.agreement import NO_PIECES, scatter
from polars_loo.kernels.ess import DIRECT_LAGS, NEEDS_FFT, effective_size, ess, split_chains
from polars_loo.kernels.jit import Floats, Ints, kernel, readonly, step
from polars_loo.kernels.select import extremes, sorted_below, threshold
from polars_loo.kernels.simd import LANES, fma, load, minimum, spread, store, where
from polars_loo.kernels.simd.math import exp, exp_both, expm1

# What became of a row's tail.
SMOOTHED, CONSTANT, FLAT_TAIL, FEW_DRAWS, FIT_FAILED = range(5)
# Within this range of x, exp(±(x − min x)) and their sums are ordinary doubles.
_NARROW = 650.0


class Loo(NamedTuple):
    """One value per row; `elpd` is NaN where the row is not finite."""

    elpd: Floats
    lpd: Floats
    mcse: Floats
    pareto_k: Floats
    ess: Floats
    r_eff: Floats
    outcome: Floats
    scatter: Floats
    """Of the chains; see `agreement`."""


@step
def tail_length(n_draws: int, r_eff: float) -> int:
    return math.ceil(min(n_draws / 5, 3 * math.sqrt(n_draws / r_eff)))


@step
def _exponentiate(x: Floats, sign: float, origin: float, narrow: bool, out: Floats) -> None:
    """Write exp(sign·(x − origin)), which is at most 1."""
    for i in range(0, len(x), LANES):
        power = (load(x, i, origin) - origin) * sign
        store(out, i, exp_both(power)[0] if narrow else exp(power))


@step
def _sums(x: Floats, low: float, high: float, limit: float) -> tuple[float, float, float]:
    """The log of the mean likelihood; and the sum and the squares of the ratios past `limit`."""
    n, narrow = len(x), high - low <= _NARROW
    likelihoods = ratios = squares = spread(0.0)
    whole = n - n % LANES if narrow else 0
    for i in range(0, whole, LANES):
        simd.prefetch(x, n + i)  # The next row.
        v = load(x, i, low)
        up, down = exp_both(v - low)
        down = where(v <= limit, 0.0, down)
        likelihoods, ratios, squares = likelihoods + up, ratios + down, fma(down, down, squares)
    likelihoods = likelihoods * math.exp(low - high)
    for i in range(whole, n, LANES):
        v = load(x, i, -math.inf)
        down = where(v <= limit, 0.0, exp(low - v))
        likelihoods, ratios, squares = (
            likelihoods + exp(v - high),
            ratios + down,
            fma(down, down, squares),
        )
    return high + math.log(simd.total(likelihoods) / n), simd.total(ratios), simd.total(squares)


@step
def _smooth(
    raw: Floats, m: int, log_ranks: Floats, out: Floats, scratch: Floats
) -> tuple[float, int]:
    """Write the smoothed values of the m largest of the descending ratios `raw` to `out`."""
    k, scale, outcome = math.inf, math.nan, FEW_DRAWS
    if m >= pareto.MIN_TAIL:
        for i in range(m):
            out[i] = raw[m - 1 - i] - raw[m]
        k, scale = pareto.fit(out[:m], out[:0], scratch)
        outcome = FLAT_TAIL if raw[0] == raw[m - 1] else FIT_FAILED
    if k == math.inf:
        for i in range(m):
            out[i] = raw[i]
        return (math.nan if outcome == FLAT_TAIL else k), outcome
    shape, log_m = k or 1e-100, math.log(m)
    for i in range(0, m, LANES):
        quantile = expm1((log_m - load(log_ranks, i, 0.0)) * shape) * (scale / shape)
        store(out, i, minimum(quantile + raw[m], 1.0))
    return k, SMOOTHED


@step
def _gains(x: Floats, low: float, raw: Floats, smoothed: Floats, out: Floats) -> float:
    """Write smoothed/raw to `out`, divided by exp(shift) if it would overflow; return the shift."""
    m = len(out)
    if x[m - 1] - low <= _NARROW:
        for i in range(0, m, LANES):
            store(out, i, load(smoothed, i, 1.0) / load(raw, i, 1.0))
        return 0.0
    shift = 0.0
    for i in range(m):
        out[i] = math.log(smoothed[i]) + (x[i] - low)
        shift = max(shift, out[i])
    for i in range(m):
        out[i] = math.exp(out[i] - shift)
    return shift


@step
def _put_back(x: Floats, tail: Floats, smoothed: Floats, used: Floats, weights: Floats) -> None:
    """Give each draw of the tail its smoothed ratio. Of tied draws, the later ranks higher."""
    m = len(smoothed)
    for i in range(m):
        used[i] = 0
    for i in range(len(x) - 1, -1, -1):
        if x[i] <= tail[m - 1]:
            first, size = 0, m
            while size > 1:
                half = size // 2
                first += half * (tail[first + half - 1] < x[i])
                size -= half
            rank = first + int(used[first])
            used[first] += 1
            if rank < m:
                weights[i] = smoothed[rank]


@kernel
def _loo_rows(
    x: Floats,
    edges: Ints,
    starts: Ints,
    half: int,
    kept: int,
    smoothing: bool,
    log_ranks: Floats,
    work: Floats,
    out: Floats,
    all_weights: Floats,
) -> None:
    """Fill the rows of `out`, which are the fields of `Loo`, and `all_weights` unless it is empty.

    An r_eff of NaN is estimated.
    """
    n = x.shape[1]
    tail, raw, scratch = work[0], work[1], work[4, :n]
    for row in range(len(x)):
        draws, r_eff = x[row], out[5, row]
        low, high = extremes(draws)
        if math.isnan(low):
            continue
        if low == high:
            r_eff = 1.0 if math.isnan(r_eff) else r_eff
            out[0, row] = out[1, row] = low
            out[2, row], out[4, row], out[5, row], out[6, row] = 0.0, r_eff * n, r_eff, CONSTANT
            for i in range(n if len(all_weights) else 0):
                all_weights[row, i] = 1 / n
            continue
        out[7, row], narrow = scatter(draws, edges), high - low <= _NARROW
        if math.isnan(r_eff):
            _exponentiate(draws, 1.0, high, narrow, scratch)
            size = effective_size(
                scratch, starts, half, scratch, work[0, :DIRECT_LAGS], np.int64(0)
            )
            if size == NEEDS_FFT:
                out[5, row] = NEEDS_FFT
                continue
            r_eff = 1.0 if math.isnan(size) else size / kept

        m = tail_length(n, r_eff)
        limit = threshold(draws, min(m + 1, n), tail)
        lpd, body, body_squares = _sums(draws, low, high, limit)
        found = sorted_below(draws, limit, tail)
        for i in range(0, found, LANES):
            store(raw, i, exp(low - load(tail, i, low)))
        for i in range(m, found):
            body += raw[i]
            body_squares += raw[i] * raw[i]
        k, outcome = _smooth(raw, m, log_ranks, work[2], work[3])
        # A draw adds weight × likelihood to the estimate. That product is the same for all raw
        # weights; a smoothed one multiplies it by its gain.
        weights, gains, shift = work[2, :m], work[3, :m], 0.0
        if outcome == SMOOTHED and smoothing:
            shift = _gains(tail, low, raw, weights, gains)
        else:
            for i in range(m):
                gains[i], weights[i] = 1.0, raw[i]
        unit = math.exp(-shift)
        mass, squares, gain = body, body_squares, (n - m) * unit
        for i in range(m):
            mass += weights[i]
            squares += weights[i] * weights[i]
            gain += gains[i]
        # Σ (w·L/E − w)², with the draws outside the tail taken from their sums.
        share = unit / gain
        errors = spread(0.0)
        for i in range(0, m, LANES):
            error = load(gains, i, 0.0) * (1 / gain) - load(weights, i, 0.0) * (1 / mass)
            errors = fma(error, error, errors)
        body_errors = ((n - m) * share - 2 * body / mass) * share + body_squares / mass / mass
        variance = (simd.total(errors) + max(body_errors, 0.0)) / r_eff

        out[0, row] = low + (shift + math.log(gain / mass))
        out[1, row], out[2, row], out[3, row] = lpd, math.sqrt(math.log1p(variance)), k
        out[4, row], out[5, row], out[6, row] = r_eff * mass * mass / squares, r_eff, outcome
        if len(all_weights):
            _exponentiate(draws, -1.0, low, narrow, scratch)
            _put_back(draws, tail, weights, gains, scratch)
            for i in range(0, n, LANES):
                store(all_weights[row], i, load(scratch, i, 0.0) * (1 / mass))


@lru_cache(maxsize=16)
def _log_ranks(n_draws: int) -> Floats:
    return np.log(np.arange(n_draws // 5 + 1) + 0.5)


def workspace(n_draws: int) -> Floats:
    """Six scratch rows, each starting on a cache line."""
    width = (max(n_draws, DIRECT_LAGS) // LANES + 3) * LANES
    memory = np.empty(6 * width + LANES)
    start = -memory.ctypes.data // 8 % LANES
    return memory[start : start + 6 * width].reshape(6, width)


def loo(
    log_lik: Floats,
    chain_lengths: Ints,
    r_eff: float | Floats | None,
    *,
    edges: Ints = NO_PIECES,
    smoothing: bool = True,
    weights: Floats | None = None,
) -> Loo:
    """Importance-sampling LOO of each row of draws. With `r_eff=None` it is estimated per row.

    Without `smoothing` the raw ratios are used, and the fit gives only k. The normalised weights
    are written to `weights`, if that is given.
    """
    n_rows, n_draws = log_lik.shape
    out = np.full((len(Loo._fields), n_rows), np.nan)
    result = Loo(*out)
    if r_eff is not None:
        result.r_eff[:] = r_eff
    starts, half = split_chains(chain_lengths)
    kept = len(chain_lengths) * int(chain_lengths.min())
    wanted = np.empty((0, 0)) if weights is None else weights
    _loo_rows(
        readonly(log_lik),
        edges,
        starts,
        half,
        kept,
        smoothing,
        _log_ranks(n_draws),
        workspace(n_draws),
        out,
        wanted,
    )
    if r_eff is None and (slow := result.r_eff == NEEDS_FFT).any():
        rows = log_lik[slow]
        sizes = ess(np.exp(rows - rows.max(axis=1, keepdims=True)), chain_lengths, slow_mixing=True)
        theirs = None if weights is None else np.empty_like(rows)
        out[:, slow] = loo(
            rows, chain_lengths, sizes / kept, edges=edges, smoothing=smoothing, weights=theirs
        )
        if weights is not None:
            weights[slow] = theirs
    return result


class Smoothed(NamedTuple):
    """Normalised weights, and per row k (NaN when none is called for) and the outcome."""

    weights: Floats
    pareto_k: Floats
    outcome: Floats


def smooth(log_ratios: Floats, r_eff: float | Floats = 1.0) -> Smoothed:
    """PSIS weights for each row of log ratios. A ratio of −inf gets no weight."""
    x = np.minimum(-log_ratios, np.finfo(float).max / 4, order="C")
    weights = np.full_like(x, np.nan)
    result = loo(x, np.array([x.shape[1]]), r_eff, weights=weights)
    if not log_ratios.min() > -np.inf:
        weights[log_ratios == -np.inf] = 0.0
        weights /= weights.sum(axis=1, keepdims=True)
    return Smoothed(weights, result.pareto_k, result.outcome)
