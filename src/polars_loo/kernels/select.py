"""The extremes of a row, and its smallest values in order, without sorting all of it."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from polars_loo.kernels import simd
from polars_loo.kernels.jit import Floats, exact_step, step
from polars_loo.kernels.simd import LANES, load, maximum, minimum, spread, store


@exact_step
def extremes(x: Floats) -> tuple[float, float]:
    """The minimum and the maximum; the minimum is NaN unless every value is finite."""
    low = high = spread(x[0])
    poison = spread(0.0)
    for i in range(0, len(x), LANES):
        v = load(x, i, x[0])
        low, high, poison = minimum(v, low), maximum(v, high), simd.fma(v, 0.0, poison)
    return simd.least(low) + simd.total(poison), simd.greatest(high)


@step
def sort(x: Floats) -> None:
    """Sort in place with a bitonic network, whose time does not depend on the values."""
    n = len(x)
    for i in range(0, n, LANES):
        store(x, i, simd.sort_lanes(load(x, i, math.inf)))
    run = LANES
    while run < n:
        # A merge starts by pairing each value with its mirror image in the other run.
        for j in range(run, n, LANES):
            if j & run:
                i = j ^ (2 * run - LANES)
                a, b = load(x, i, math.inf), simd.reverse(load(x, j, math.inf))
                store(x, i, minimum(a, b))
                store(x, j, simd.reverse(maximum(a, b)))
        distance = run // 2
        while distance >= LANES:
            j = distance
            while j < n:
                a, b = load(x, j - distance, math.inf), load(x, j, math.inf)
                store(x, j - distance, minimum(a, b))
                store(x, j, maximum(a, b))
                j = (j + LANES) | distance
            distance //= 2
        for i in range(0, n, LANES):
            store(x, i, simd.sort_bitonic_lanes(load(x, i, math.inf)))
        run *= 2


@step
def threshold(x: Floats, count: int, scratch: Floats) -> float:
    """A value that `count` of x, or a few more, do not exceed.

    If `count` minima of disjoint groups lie under a value, so do `count` values: bisect on those.
    """
    groups = min(len(x), (5 * count // 2 // LANES + 1) * LANES)
    minima = scratch[:groups]
    for i in range(0, groups, LANES):
        v, j = load(x, i, math.inf), i + groups
        while j < len(x):
            v, j = minimum(load(x, j, math.inf), v), j + groups
        store(minima, i, v)
    low, high = extremes(minima)
    for _ in range(40):
        middle = 0.5 * low + 0.5 * high
        found = 0
        for i in range(0, groups, LANES):
            found += simd.count_bits(simd.bits(load(minima, i, math.inf) <= middle))
        if found < count:
            low = middle
        else:
            high = middle
            if found <= 1.06 * count:
                break
    return high


@step
def sorted_below(x: Floats, limit: float, out: Floats) -> int:
    """Put the values up to `limit` into `out`, ascending, and return how many there are.

    `out` has room for LANES more than x.
    """
    found, last = 0, len(x) - 1
    for start in range(0, len(x), 64):
        taken = np.int64(0)
        for offset in range(0, 64, LANES):
            taken |= simd.bits(load(x, start + offset, math.inf) <= limit) << offset
        place, found = found, found + simd.count_bits(taken)
        while True:  # Copying a few too many costs less than a branch that cannot be predicted.
            for _ in range(6):
                out[np.uint64(place)] = x[np.uint64(min(start + trailing_zeros(taken), last))]
                place += 1
                taken &= taken - 1
            if not taken:
                break
    store(out, found, spread(math.inf))
    sort(out[: -(-found // LANES) * LANES])
    return found
