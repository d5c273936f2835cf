"""The extremes of a row, and its smallest values in order, without sorting all of it."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from . import simd
from .jit import Floats, step
from .simd import LANES, load, maximum, minimum, spread, store, where


@step
def extremes(x: Floats) -> tuple[float, float]:
    """The minimum and the maximum; the minimum is NaN unless every value is finite."""
    low = high = spread(x[0])
    poison = spread(0.0)
    for i in range(0, len(x), LANES):
        v = load(x, i, x[0])
        low, high, poison = minimum(v, low), maximum(v, high), poison + (v - v)
    return simd.least(low) + simd.total(poison), simd.greatest(high)


@step
def sort(x: Floats) -> None:
    """Sort in place with a bitonic network, whose time does not depend on the values."""
    n = len(x)
    for i in range(0, n, LANES):
        store(x, i, simd.sort_lanes(load(x, i, math.inf)))
    run = LANES
    while run < n:
        distance = run
        while distance >= LANES:
            # A merge starts by pairing each value with its mirror image in the other run.
            mirror = distance == run
            for start in range(0, n - distance, 2 * distance):
                for offset in range(0, distance, LANES):
                    i = start + offset
                    j = start + 2 * distance - LANES - offset if mirror else i + distance
                    a, b = load(x, i, math.inf), load(x, j, math.inf)
                    b = simd.reverse(b) if mirror else b
                    store(x, i, minimum(a, b))
                    store(x, j, simd.reverse(maximum(a, b)) if mirror else maximum(a, b))
            distance //= 2
        for i in range(0, n, LANES):
            store(x, i, simd.sort_bitonic_lanes(load(x, i, math.inf)))
        run *= 2


@step
def _threshold(x: Floats, count: int, scratch: Floats) -> float:
    """A value that `count` of x, or a few more, do not exceed.

    If `count` minima of disjoint groups lie under a value, so do `count` values: bisect on those.
    """
    groups = min(len(x), (5 * count // 2 // LANES + 1) * LANES)
    minima = scratch[:groups]
    for i in range(0, groups, LANES):
        v = load(x, i, math.inf)
        for j in range(i + groups, len(x), groups):
            v = minimum(load(x, j, math.inf), v)
        store(minima, i, v)
    low, high = extremes(minima)
    for _ in range(40):
        middle = 0.5 * low + 0.5 * high
        under = spread(0.0)
        for i in range(0, groups, LANES):
            under = under + where(load(minima, i, math.inf) <= middle, 1.0, 0.0)
        found = simd.total(under)
        if found < count:
            low = middle
        else:
            high = middle
            if found <= 1.06 * count:
                break
    return high


@step
def smallest(x: Floats, count: int, paired: Floats, out: Floats) -> tuple[int, float, float]:
    """Put the `count` smallest of x, or a few more, into `out` in ascending order.

    Returns how many, and the sum and the sum of squares of `paired` at all other positions.
    """
    threshold = _threshold(x, count, out)
    found = 0
    sums = squares = spread(0.0)
    for start in range(0, len(x), 64):
        taken = np.int64(0)
        for offset in range(0, 64, LANES):
            under = load(x, start + offset, math.inf) <= threshold
            v = where(under, 0.0, load(paired, start + offset, 0.0))
            sums, squares = sums + v, squares + v * v
            taken |= simd.bits(under) << offset
        while taken:
            out[found] = x[start + trailing_zeros(taken)]
            found += 1
            taken &= taken - 1
    padded = min(len(out), -(-found // LANES) * LANES)
    store(out[:padded], found, spread(math.inf))
    sort(out[:padded])
    return found, simd.total(sums), simd.total(squares)
