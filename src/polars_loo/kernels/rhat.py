"""R-hat, ESS and MCSE (Vehtari, Gelman, Simpson, Carpenter, Bürkner 2021)."""

from functools import cached_property, lru_cache

import numpy as np

from polars_loo.kernels.ess import ess, split_chains
from polars_loo.kernels.jit import Floats, Ints, kernel, readonly, step


@step
def _score_ties(ascending: Floats, places: Ints, normal_scores: Floats, out: Floats) -> None:
    first, n = 0, len(ascending)
    while first < n:
        last = first
        while last + 1 < n and ascending[last + 1] == ascending[first]:
            last += 1
        for i in range(first, last + 1):
            out[np.uint64(places[i])] = normal_scores[np.uint64(first + last)]
        first = last + 1


@kernel
def _rank_rows(
    ascending: Floats,
    order: Ints,
    medians: Floats,
    normal_scores: Floats,
    distances: Floats,
    places: Ints,
    z: Floats,
    folded: Floats,
) -> None:
    """The normal scores of each row, and of its distances from the median, from one sort."""
    n = ascending.shape[1]
    for row in range(len(ascending)):
        x, median = ascending[row], medians[row]
        _score_ties(x, order[row], normal_scores, z[row])
        left, right = 0, n - 1
        for i in range(n - 1, -1, -1):  # The farthest is at one end or the other.
            from_left = median - x[np.uint64(left)] > x[np.uint64(right)] - median
            taken = np.uint64(left if from_left else right)
            distances[i], places[i] = abs(x[taken] - median), order[row, taken]
            left, right = left + from_left, right - (not from_left)
        _score_ties(distances, places, normal_scores, folded[row])


@lru_cache(maxsize=4)
def _normal_scores(n: int) -> Floats:
    """By doubled rank, since tied draws share the mean of their ranks."""
    from scipy.special import ndtri

    return ndtri((np.arange(2 * n - 1) / 2 + 1 - 3 / 8) / (n + 1 / 4))


class Diagnostics:
    """One value per row of finite draws, NaN where undefined. Each is computed on first use."""

    def __init__(self, draws: Floats, chain_lengths: Ints) -> None:
        starts, self._half = split_chains(chain_lengths)
        self._all = draws
        self._kept = (np.sort(starts)[:, None] + np.arange(self._half)).ravel()
        self._chains = np.full(len(chain_lengths), 2 * self._half)

    def _split(self, x: Floats) -> Floats:
        return x if len(self._kept) == x.shape[1] else x.take(self._kept, axis=1)

    def _ess(self, x: Floats) -> Floats:
        return ess(self._split(x), self._chains)

    @cached_property
    def _sorted(self) -> tuple[Floats, Ints]:
        x = self._split(self._all)
        order = np.argsort(x, axis=1)
        return x.ravel().take(order + x.shape[1] * np.arange(len(x))[:, None]), order

    def _quantile(self, p: float) -> Floats:
        x = self._sorted[0] if len(self._kept) == self._all.shape[1] else np.sort(self._all, axis=1)
        position = (x.shape[1] - 1) * p
        below, above, share = x[:, int(position)], x[:, int(np.ceil(position))], position % 1
        return np.where(below == above, below, (1 - share) * below + share * above)

    @cached_property
    def _scores(self) -> tuple[Floats, Floats]:
        ascending, order = self._sorted
        n, z, folded = order.shape[1], np.empty_like(ascending), np.empty_like(ascending)
        _rank_rows(
            readonly(ascending),
            order,
            self._quantile(0.5),
            _normal_scores(n),
            np.empty(n),
            np.empty(n, np.int64),
            z,
            folded,
        )
        return z, folded

    def _plain_rhat(self, z: Floats) -> Floats:
        n = self._half
        halves = z.reshape(len(z), -1, n)
        means = halves.mean(axis=2)
        within = np.maximum(np.vecdot(halves, halves) - n * means**2, 0).mean(axis=1) / (n - 1)
        rhat = np.sqrt((n - 1) / n + means.var(axis=1, ddof=1) / within)
        return np.where(np.ptp(means, axis=1) + within < 1e-12, np.nan, rhat)

    @property
    def rhat(self) -> Floats:
        return np.fmax(*map(self._plain_rhat, self._scores))

    @property
    def ess_bulk(self) -> Floats:
        return ess(self._scores[0], self._chains)

    @property
    def ess_tail(self) -> Floats:
        return np.minimum(
            *(
                self._ess((self._all <= self._quantile(p)[:, None]).astype(float))
                for p in (0.05, 0.95)
            )
        )

    @property
    def ess_mean(self) -> Floats:
        return self._ess(self._all)

    @cached_property
    def _squares(self) -> Floats:
        centred = self._all - self._all.mean(axis=1, keepdims=True)
        return np.square(centred, out=centred)

    @property
    def mcse_mean(self) -> Floats:
        return np.sqrt(self._squares.sum(axis=1) / (self._all.shape[1] - 1) / self.ess_mean)

    @property
    def mcse_sd(self) -> Floats:
        squares = self._squares
        variance, fourth = squares.mean(axis=1), np.vecdot(squares, squares) / squares.shape[1]
        return np.sqrt((fourth - variance**2) / (4 * variance * self._ess(squares)))
