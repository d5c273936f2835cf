"""The Bayesian bootstrap behind pseudo-BMA+. Plain NumPy, like stacking."""

import numpy as np
from numpy.typing import NDArray

DRAWS = 1000
_COLUMNS = 128  # So many observations' weights stay in the CPU's cache.
_DRAWS_AT_ONCE = 50  # In larger products, BLAS's threads would compete with ours.


def bootstrap_sums(
    elpd: NDArray[np.float64], seed: "np.random.SeedSequence"
) -> NDArray[np.float64]:
    """Per draw of exponential weights: each model's weighted elpd, and last the weights' sum.

    Only differences between models matter. Those are summed, a few at a time, in single
    precision, whose error is far below that of the bootstrap.
    """
    rows = np.ones((len(elpd) + 1, elpd.shape[1]), np.float32)
    rows[:-1] = np.maximum(elpd - elpd.max(axis=0), -1e30)
    generator = np.random.SFC64(seed)
    sums = np.zeros((DRAWS // _DRAWS_AT_ONCE, len(rows), _DRAWS_AT_ONCE))
    for start in range(0, rows.shape[1], _COLUMNS):
        some = rows[:, start : start + _COLUMNS]
        bits = generator.random_raw(some.shape[1] * DRAWS // 2).view(np.uint32)
        bits >>= 8
        bits |= 1
        uniforms = bits.view(np.int32).astype(np.float32)
        uniforms *= 2.0**-24
        logs = np.log(uniforms, out=uniforms).reshape(-1, some.shape[1], _DRAWS_AT_ONCE)
        sums -= some @ logs
    return np.hstack(list(sums))
