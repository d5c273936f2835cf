"""The independent units behind a total, and the standard errors that follow from them.

Clusters follow Liang and Zeger (1986).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from polars_loo.errors import InputError

type Floats = NDArray[np.float64]

_STRONGEST_CORRELATION = 0.97
_LONGEST_SERIES = 5_000_000


@dataclass(frozen=True)
class Units:
    """Of the columns of a models × rows matrix. A unit is a cluster, or else an observation."""

    width: int
    counts: Floats | None = None
    """How many observations each column stands for."""
    starts: NDArray[np.intp] | None = None
    """The first column of each cluster, whose columns lie together."""

    @cached_property
    def n_obs(self) -> float:
        return self.width if self.counts is None else float(self.counts.sum())

    @property
    def count(self) -> float:
        return self.n_obs if self.starts is None else len(self.starts)

    @cached_property
    def sizes(self) -> Floats:
        """The observations in each cluster, or else in each column."""
        return self.sums(np.ones(self.width))

    @property
    def worth(self) -> float:
        """How many clusters of equal size would say as much."""
        return self.n_obs**2 / float(self.sizes @ self.sizes)

    def sums(self, values: Floats) -> Floats:
        """The totals of each cluster, or else of each column."""
        values = values if self.counts is None else values * self.counts
        return values if self.starts is None else np.add.reduceat(values, self.starts, axis=-1)

    def residuals(self, values: Floats, out: Floats | None = None) -> Floats:
        """Rows whose inner products are the covariances of the totals of the rows of `values`."""
        with np.errstate(invalid="ignore", divide="ignore"):
            centred = np.subtract(values, np.average(values, -1, self.counts, keepdims=True), out)
            centred *= np.sqrt(np.divide(self.count, self.count - 1))
            if self.starts is not None:
                return self.sums(centred)
            return centred if self.counts is None else centred * np.sqrt(self.counts)

    def variance(self, values: Floats) -> float:
        """Of the total of one row."""
        residuals = self.residuals(values)
        return float(residuals @ residuals)

    def part(self, start: int, stop: int) -> Units:
        """Those of some columns, which cut no cluster in two."""
        starts = self.starts
        if starts is not None:
            starts = starts[slice(*np.searchsorted(starts, [start, stop]))] - start
        return Units(stop - start, None if self.counts is None else self.counts[start:stop], starts)

    def independent(self) -> Units:
        return Units(self.width, self.counts)

    def serial_variance(self, values: Floats, horizon: int) -> float:
        """The same for columns in the order of time, each of which depends on its neighbours.

        Every estimate of this falls short on some short series, so we take the largest.
        """
        if self.counts is not None:
            if self.n_obs > _LONGEST_SERIES:
                raise InputError(
                    f"counts= makes a series of over {_LONGEST_SERIES:,} observations, which is "
                    "the "
                    'limit. Add cluster="obs" to take each step as one.'
                )
            values = np.repeat(values, self.counts.astype(np.intp))
        residuals = Units(len(values)).residuals(values)
        if not (plain := float(residuals @ residuals)) > 0:
            return plain
        n = len(residuals)
        correlations = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * n)) ** 2)[:n] / plain
        # Rows that share steps are alike for that reason, which says nothing of further lags.
        estimates = [_tapered, _initial_sequence, *[_autoregressive] * (horizon == 1)]
        return plain * max(estimate(correlations) for estimate in estimates)


def _tapered(correlations: Floats) -> float:
    """Newey and West (1987), with the bandwidth of Andrews (1991)."""
    n, r = len(correlations), min(abs(correlations[1]), _STRONGEST_CORRELATION)
    width = max(1.0, 1.1447 * (4 * r**2 * n / (1 - r**2) ** 2) ** (1 / 3))
    return float(2 * np.maximum(0, 1 - np.arange(n) / width) @ correlations - 1)


def _autoregressive(correlations: Floats) -> float:
    """As if each step followed the last alone, with Kendall's correction for a short series."""
    r = correlations[1] + (1 + 3 * correlations[1]) / len(correlations)
    r = float(np.clip(r, 0, _STRONGEST_CORRELATION))
    return (1 + r) / (1 - r)


def _initial_sequence(correlations: Floats) -> float:
    """Geyer (1992), which finds a slow drift under much noise."""
    n = len(correlations)
    pairs = correlations[: n - n % 2].reshape(-1, 2).sum(axis=1)
    positive = np.minimum.accumulate(pairs)
    positive = positive[positive > 0]
    # Deviations from the series' own mean miss the share of the variance that the mean took.
    return float(2 * positive.sum() - 1) / max(0.5, 1 - (4 * len(positive) - 1) / n)
