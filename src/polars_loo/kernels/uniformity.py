"""Tests of uniformity for dependent PITs (Tesso and Vehtari 2026), and the ECDF's band."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]


class Uniformity(NamedTuple):
    p_value: float
    shapley: Floats
    """Each point's share in the test statistic."""


def _cauchy(p: Floats) -> Floats:
    """tan((0.5 − p)·π), without its pole at p = 1.

    One PIT of exactly 0.5 would otherwise outweigh any evidence. A p closer to 1 than one sample
    in a hundred has is therefore put where the largest of N typically lies.
    """
    p = np.where(p > 1 - 0.01 / len(p), 1 - 1 / (len(p) + 1), p)
    return 1 / np.tan(np.pi * np.maximum(p, 1e-300))


def uniformity(u: Floats, test: str) -> Uniformity:
    """Test sorted PITs by "pot", "prit" or "piet"."""
    n = len(u)
    if test == "pot":
        rank, upper = np.arange(1, n + 1), u > np.arange(1, n + 1) / (n + 1)
        # The tail that is likely the smaller, so that it keeps its digits.
        a = np.where(upper, n + 1 - rank, rank)
        tail = special.betainc(a, n + 1 - a, np.where(upper, 1 - u, u))
        p = smooth = 2 * np.minimum(tail, 1 - tail)
    elif test == "prit":
        count = np.searchsorted(u, u, side="right")
        at_most, at_least = special.bdtr(count, n, u), special.bdtrc(count - 1, n, u)
        p = 2 * np.minimum(at_most, at_least)
        # Mid-p values, which unlike these cannot pass 1.
        smooth = np.minimum(
            at_most + special.bdtr(count - 1, n, u), at_least + special.bdtrc(count, n, u)
        )
    else:
        p = smooth = 2 * np.minimum(u, 1 - u)
    terms = _cauchy(p) if test == "piet" else np.where(p < 0.5, _cauchy(p), 0)
    t = _cauchy(smooth) / n
    others = (t.sum() - t) / max(n - 1, 1)
    shapley = t + (1 / np.arange(2, n + 1)).sum() * (t - others)
    return Uniformity(float(np.arctan2(1, (terms / n).sum()) / np.pi), shapley)


def grid(n: int) -> Floats:
    """The points at which the band holds simultaneously."""
    size = min(n, 100)
    return np.arange(1, size + 1) / size


def _limits(n: int, z: Floats, gamma: float) -> tuple[Floats, Floats]:
    from scipy.stats import binom

    return binom.ppf(gamma / 2, n, z), binom.ppf(1 - gamma / 2, n, z)


def coverage(n: int, gamma: float) -> float:
    """The probability that the ECDF of n uniforms keeps within the limits at every grid point.

    The counts are a Poisson process given its total, so each step is one convolution.
    """
    from scipy.stats import poisson

    z = grid(n)
    rate = n / len(z)
    least = max(0, int(rate - 9 * rate**0.5))
    increments = poisson.pmf(np.arange(least, int(rate + 9 * rate**0.5) + 15), rate)
    paths, first = np.ones(1), 0
    for low, high in zip(*(limit.astype(int) for limit in _limits(n, z, gamma)), strict=True):
        paths, first = np.convolve(paths, increments), first + least
        paths, first = paths[max(low - first, 0) : high - first + 1], max(low, first)
    return float(paths.sum() / poisson.pmf(n, n))


@lru_cache(maxsize=64)
def _gamma(n: int, alpha: float) -> float:
    """Coverage rises in steps as γ falls: take the step nearest to 1 − α."""
    low, high = alpha / 200, alpha
    for _ in range(14):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if coverage(n, middle) >= 1 - alpha else (low, middle)
    return min(low, high, key=lambda gamma: abs(coverage(n, gamma) - (1 - alpha)))


def band(n: int, z: Floats, alpha: float) -> tuple[Floats, Floats]:
    """Limits at z for the ECDF of n independent uniforms (Säilynoja, Bürkner, Vehtari 2022)."""
    lower, upper = _limits(n, z, _gamma(n, alpha))
    return lower / n, upper / n
