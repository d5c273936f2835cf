"""Whether the chains of a row agree: an analysis of variance of their halves.

It is split R-hat without ranks, cheap enough to run on every row, with a limit that allows for
chance.
"""

import math

import numpy as np
from numpy.typing import NDArray

from polars_loo.kernels import simd
from polars_loo.kernels.jit import Floats, Ints, kernel, readonly, step
from polars_loo.kernels.simd import LANES, fma, load, spread

_LEAST_LIMIT = 0.2
"""However many draws there are. It is an R-hat of about 1.1."""
_DRAWS_PER_EFFECTIVE_DRAW = 3
"""What well-mixed chains are allowed."""
_NORMAL_QUANTILE = 6.0
"""One in a billion, so that a million rows seldom have a false alarm."""

NO_PIECES = np.zeros(1, np.int64)


def pieces(chain_lengths: Ints, *, split: bool) -> Ints:
    """The edges of the chains, or of their halves. No draw is left out."""
    ends = np.cumsum(chain_lengths)
    middles = ends - chain_lengths // 2 if split else ends
    return np.unique(np.concatenate([[0], middles, ends]))


def limit(edges: Ints) -> float:
    """The `scatter` that chance does not reach: Wilks' test, with Wilson and Hilferty's χ²."""
    freedom = len(edges) - 2
    size = int(edges[-1]) / _DRAWS_PER_EFFECTIVE_DRAW - (freedom + 3) / 2
    if freedom < 1 or size < 1:
        return math.inf
    variance = 2 / (9 * freedom)
    chi_square = freedom * (1 - variance + _NORMAL_QUANTILE * math.sqrt(variance)) ** 3
    return max(_LEAST_LIMIT, math.expm1(min(chi_square / size, 700)))


@step
def _is_frozen(x: Floats, still: int, longest: int) -> bool:
    """Whether draws that move as often as the others do could not stay put for so long."""
    repeats = 0
    for i in range(1, len(x)):
        repeats += x[i] == x[i - 1]
    staying = (max(repeats - still, 0) + 1) / (len(x) - still + 1)
    return longest * math.log(staying) < -46


@step
def scatter(x: Floats, edges: Ints) -> float:
    """The sum of squares between the pieces of a row, over that within; +inf if one is frozen."""
    mean = between = within = 0.0
    still = longest = 0
    for piece in range(len(edges) - 1):
        draws = x[edges[piece] : edges[piece + 1]]
        n, first = len(draws), draws[0]
        sums = squares = spread(0.0)
        for i in range(0, n, LANES):
            deviation = load(draws, i, first) - first
            sums, squares = sums + deviation, fma(deviation, deviation, squares)
        offset, total = simd.total(sums) / n, simd.total(squares)
        if total == 0:
            still, longest = still + n - 1, max(longest, n - 1)
        within += total - n * offset * offset
        change = first + offset - mean
        mean += change * (n / edges[piece + 1])
        between += n * change * (first + offset - mean)
    if between > 0 and (within <= 0 or (still > 0 and _is_frozen(x, still, longest))):
        return math.inf
    return between / within if within > 0 else 0.0


@kernel
def _scatter_rows(x: Floats, edges: Ints, out: Floats) -> None:
    for row in range(len(x)):
        out[row] = scatter(x[row], edges)


def disagree(x: Floats, edges: Ints) -> NDArray[np.bool_]:
    """For each row. The kernels that score rows call `scatter` while a row is in the cache."""
    out = np.empty(len(x))
    _scatter_rows(readonly(np.ascontiguousarray(x)), edges, out)
    return out > limit(edges)
