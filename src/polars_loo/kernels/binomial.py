"""Beta and binomial distributions for large samples.

SciPy's take longer per value as the sample grows, so expansions stand in where they are as good.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]

# From here the saddlepoint approximation has six digits, and it gains with the power 3/2.
_LARGE = 2000


def beta_cdf(x: Floats, a: NDArray[Any], b: NDArray[Any]) -> Floats:
    """By Lugannani and Rice's formula for large a and b, except near its pole at the mean."""
    total = (a + b).astype(float)
    excess = total * x - a
    standard = excess * np.sqrt(total / a / b)
    large = (np.minimum(a, b) >= _LARGE) & (abs(standard) > 0.01) & (abs(standard) < 8)
    cdf = np.empty(len(x))
    cdf[~large] = special.betainc(a[~large], b[~large], x[~large])
    a, b, excess, standard = a[large], b[large], excess[large], standard[large]
    root = np.copysign(np.sqrt(-2 * (a * np.log1p(excess / a) + b * np.log1p(-excess / b))), excess)
    density = np.exp(-0.5 * root**2) / np.sqrt(2 * np.pi)
    cdf[large] = special.ndtr(root) + density * (1 / root - 1 / standard)
    return cdf


def binomial_quantile(q: float, n: int, p: Floats) -> Floats:
    """The smallest count whose cumulative probability reaches q.

    The Cornish–Fisher expansion comes within a fraction of a count. Where that fraction could
    matter, the guess is checked against the distribution itself.
    """
    z, variance = special.ndtri(q), n * p * (1 - p)
    sd, skew = np.sqrt(np.maximum(variance, 1)), 1 - 2 * p
    second = (
        (1 - 6 * p * (1 - p)) * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36 - z / 24
    )
    guess = n * p + z * np.sqrt(variance) + skew * (z**2 - 1) / 6 + second / sd - 0.5
    count, doubt = np.ceil(guess).clip(0, n), (abs(z) + 2) ** 4 / 30 / sd**2
    unsure = np.flatnonzero(abs(guess - np.round(guess)) < doubt)
    for step in 1, -1:
        rows = unsure
        while len(rows):
            k = count[rows] + min(step, 0)
            rows, k = rows[(k >= 0) & (k < n)], k[(k >= 0) & (k < n)]
            reached = special.betaincc(k + 1, n - k, p[rows]) >= q
            rows = rows[reached if step < 0 else ~reached]
            count[rows] += step
    return count
