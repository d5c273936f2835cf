"""A test that draws come from a density that is known up to a constant.

For draws from p and any invertible map T, a move by T and a move by its inverse are accepted
equally often under Barker's rule: both rates are ∫ p·q/(p + q), where q is p after the map. The
terms are bounded, and no gradient is needed.
"""

import math
from collections.abc import Iterator

import numpy as np

from polars_loo.kernels.ess import ess
from polars_loo.kernels.jit import Floats
from polars_loo.kernels.matching import Affine, Density

_MAX_COORDINATES = 12
_STEP = 0.2
_MAX_Z = 5.0
_MIN_ESS = 30


def _small_moves(theta: Floats) -> Iterator[tuple[str, Affine]]:
    mean, sd = theta.mean(axis=0), theta.std(axis=0)
    chosen = np.flatnonzero(np.ptp(theta, axis=0) > 0)
    if len(chosen) > _MAX_COORDINATES:
        chosen = chosen[np.linspace(0, len(chosen) - 1, _MAX_COORDINATES).astype(int)]
    for index in chosen:
        shifted = mean.copy()
        shifted[index] += _STEP * sd[index]
        yield f"the location of parameter {index}", Affine(mean, np.ones_like(mean), shifted)
    if len(chosen):
        factor = np.ones_like(mean)
        factor[chosen] += _STEP / math.sqrt(len(chosen))
        yield "the spread of the parameters", Affine(mean, factor, mean)


def disagreement(draws: Floats, at_draws: Floats, log_density: Density) -> str | None:
    """What (chain, draw, parameter) draws and a density clearly disagree on, if anything."""
    theta, chains = draws.reshape(-1, draws.shape[2]), np.full(len(draws), draws.shape[1])

    def acceptance(move: Affine) -> Floats:
        return np.tanh((log_density(move(theta)) + move.log_det() - at_draws.ravel()) / 2)

    for subject, move in _small_moves(theta):
        excess = acceptance(move) - acceptance(move.inverse())
        size = ess(excess[None], chains)[0] if np.ptp(excess) else len(excess)
        if size >= _MIN_ESS and abs(excess.mean()) > _MAX_Z * excess.std() / math.sqrt(size):
            return subject
    return None
