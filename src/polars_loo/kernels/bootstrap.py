"""The Bayesian bootstrap behind pseudo-BMA+. Plain NumPy, like stacking.

Drawing a weight costs far more than using it. So each observation takes its weights from one
shuffled table of exponential quantiles, starting at a random place of its own.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

DRAWS = 1000
_QUANTILES = 2**16
_COLUMNS = 64  # So many observations' weights stay in the CPU's cache.
_DRAWS_AT_ONCE = 100  # In larger products, BLAS's threads would compete with ours.


@cache
def _windows() -> NDArray[np.float32]:
    """Every run of DRAWS values in the table, which is taken as a ring."""
    levels = (np.random.default_rng(0).permutation(_QUANTILES) + 0.5) / _QUANTILES
    ring = np.resize(-np.log(levels), _QUANTILES + DRAWS - 1).astype(np.float32)
    return np.lib.stride_tricks.sliding_window_view(ring, DRAWS)


def bootstrap_sums(
    elpd: NDArray[np.float64],
    seed: np.random.SeedSequence,
    *,
    sizes: NDArray[np.float64] | float = 1.0,
    repeats: NDArray[np.float64] | None = None,
) -> NDArray[np.float64]:
    """Per draw of exponential weights: each model's weighted elpd, and last the weighted `sizes`.

    Only differences between models matter. Those are summed, a few thousand at a time, in single
    precision, whose error is far below that of the bootstrap. A column with c `repeats` has the
    weight c + √c·(E − 1), which has the mean and the variance of a sum of c weights E.
    """
    rows = np.empty((len(elpd) + 1, elpd.shape[1]), np.float32)
    rows[:-1], rows[-1] = np.maximum(elpd - elpd.max(axis=0), -1e25), sizes
    fixed = np.zeros(len(rows))
    if repeats is not None:
        fixed = rows @ (repeats - np.sqrt(repeats))
        rows *= np.sqrt(repeats)
    places = np.random.default_rng(seed).choice(_QUANTILES, (rows.shape[1],), replace=False)
    sums = np.zeros((DRAWS // _DRAWS_AT_ONCE, len(rows), _DRAWS_AT_ONCE), np.float32)
    for start in range(0, rows.shape[1], _COLUMNS):
        some = slice(start, start + _COLUMNS)
        weights = _windows()[places[some]].reshape(-1, len(sums), _DRAWS_AT_ONCE)
        sums += rows[:, some] @ weights.swapaxes(0, 1)
    return np.hstack(list(sums), dtype=np.float64) + fixed[:, None]
