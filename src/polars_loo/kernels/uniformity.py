"""Tests of uniformity for dependent PITs (Tesso and Vehtari 2026), and the ECDF's band."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]


class PValues(NamedTuple):
    """A two-sided p-value for each PIT."""

    p: Floats
    mid_p: Floats
    """The same but for "prit", whose `p` can pass 1."""


def _cauchy(p: Floats) -> Floats:
    """tan((0.5 − p)·π), without its pole at p = 1.

    One PIT of exactly 0.5 would otherwise outweigh any evidence. A p closer to 1 than one sample
    in a hundred has is therefore put where the largest of N typically lies.
    """
    p = np.where(p > 1 - 0.01 / len(p), 1 - 1 / (len(p) + 1), p)
    return 1 / np.tan(np.pi * np.maximum(p, 1e-300))


def pointwise_p(pits: Floats, test: str, some: slice) -> PValues:
    """For some of the sorted PITs, by "pot", "prit" or "piet"."""
    n, u = len(pits), pits[some]
    if test == "prit":
        count = np.searchsorted(pits, u, side="right")
        at_most, at_least = special.bdtr(count, n, u), special.bdtrc(count - 1, n, u)
        fewer, more = special.bdtr(count - 1, n, u), special.bdtrc(count, n, u)
        return PValues(
            2 * np.minimum(at_most, at_least), np.minimum(at_most + fewer, at_least + more)
        )
    tail = u
    if test == "pot":
        rank = np.arange(*some.indices(n)) + 1
        # The tail that is likely the smaller, so that it keeps its digits.
        upper = u > rank / (n + 1)
        a = np.where(upper, n + 1 - rank, rank)
        tail = special.betainc(a, n + 1 - a, np.where(upper, 1 - u, u))
    p = 2 * np.minimum(tail, 1 - tail)
    return PValues(p, p)


def combined_p(p: Floats, test: str) -> float:
    """The Cauchy combination, which holds whatever the dependence between the p-values."""
    terms = _cauchy(p) if test == "piet" else np.where(p < 0.5, _cauchy(p), 0)
    return float(np.arctan2(1, (terms / len(p)).sum()) / np.pi)


def _powers(u: Floats, limit: float) -> Floats:
    """Of the normal score, up to the fourth."""
    return np.vander(np.clip(special.ndtri(u), -limit, limit), 5, increasing=True).T


@cache
def _orthonormal_shapes(limit: float) -> Floats:
    """The two combinations of those powers that location and scale, once fitted, leave alone."""
    powers = _powers((np.arange(20_000) + 0.5) / 20_000, limit)
    return np.linalg.inv(np.linalg.cholesky(powers @ powers.T / 20_000))[3:]


def shape_p(pits: Floats) -> Floats:
    """Smooth tests for skew, and for heavy or light tails."""
    # Further out, one of few rows would carry the test, and a thousand draws say nothing.
    limit = round(float(np.clip(-special.ndtri(0.2 / len(pits)), 2, 3.1)), 1)
    scores = _orthonormal_shapes(limit) @ _powers(pits, limit).sum(axis=1)
    return special.chdtrc(1, scores**2 / len(pits))


def shapley(mid_p: Floats) -> Floats:
    """Each point's share in the test statistic."""
    n = len(mid_p)
    t = _cauchy(mid_p) / n
    others = (t.sum() - t) / max(n - 1, 1)
    return t + (1 / np.arange(2, n + 1)).sum() * (t - others)


def grid(n: int) -> Floats:
    """The points at which the band holds simultaneously."""
    size = min(n, 100)
    return np.arange(1, size + 1) / size


def _limits(n: int, z: Floats, gamma: float) -> tuple[Floats, Floats]:
    from scipy.stats import binom

    return binom.ppf(gamma / 2, n, z), binom.ppf(1 - gamma / 2, n, z)


def _poisson(count: Any, rate: float) -> Any:
    return np.exp(special.xlogy(count, rate) - special.gammaln(count + 1) - rate)


def coverage(n: int, gamma: float) -> float:
    """The probability that the ECDF of n uniforms keeps within the limits at every grid point.

    The counts are a Poisson process given its total, so each step is one convolution.
    """
    z = grid(n)
    rate = n / len(z)
    least = max(0, int(rate - 9 * rate**0.5))
    increments = _poisson(np.arange(least, int(rate + 9 * rate**0.5) + 15), rate)
    paths, first = np.ones(1), 0
    for low, high in zip(*(limit.astype(int) for limit in _limits(n, z, gamma)), strict=True):
        paths, first = np.convolve(paths, increments), first + least
        paths, first = paths[max(low - first, 0) : high - first + 1], max(low, first)
    return float(paths.sum() / _poisson(n, n))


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
