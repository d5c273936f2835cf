"""Model weights: stacking, pseudo-BMA and pseudo-BMA+."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Literal

import numpy as np
import polars as pl

from polars_loo.kernels.bootstrap import bootstrap_sums
from polars_loo.kernels.stacking import Floats, stack
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import APPROXIMATION, overlap_of
from polars_loo.runtime.threads import threaded_map

type WeightMethod = Literal["stacking", "pseudo_bma", "pseudo_bma_plus"]
_Elpd = Callable[[Sequence[int]], Floats]
_Take = Callable[..., Floats]
"""`Matrix.take`."""
# Each range of so many observations has a seed of its own, so that threads change nothing.
_BOOTSTRAP_STEP = 2048


def _softmax(totals: Floats) -> Floats:
    peak = totals.max(axis=0)
    odds = np.exp(totals - peak) if np.isfinite(peak).all() else np.ones_like(totals)
    return odds / odds.sum(axis=0)


def _stacking(elpd: _Elpd, totals: Floats, cautions: list[str]) -> Floats:
    found, excess = stack(elpd, totals)
    if excess > 1e-7:
        cautions.append(
            f"The stacking weights miss their optimality condition by {excess:.1g}, so better "
            "weights exist. Remove nearly identical models and try again."
        )
    return found


def _bootstrapped(
    take: _Take, columns: slice, totals: Floats, widening: float, seed: int | None
) -> Floats:
    """The mean pseudo-BMA weights over Dirichlet weightings that all models share."""
    possible = np.flatnonzero(np.isfinite(totals)).tolist()
    if not possible:
        return _softmax(totals)
    starts = range(columns.start, columns.stop, _BOOTSTRAP_STEP)

    def share(task: tuple[int, np.random.SeedSequence]) -> Floats:
        start, own_seed = task
        elpd = take(possible, slice(start, min(start + _BOOTSTRAP_STEP, columns.stop)))
        return bootstrap_sums(elpd, own_seed)

    seeds = np.random.SeedSequence(seed).spawn(len(starts))
    *sums, mass = reduce(np.add, threaded_map(share, zip(starts, seeds, strict=True)))
    found, n_obs = np.zeros(len(totals)), columns.stop - columns.start
    centre, resampled = totals[possible, None], np.array(sums) * n_obs / mass
    found[possible] = _softmax(widening * resampled + (1 - widening) * centre).mean(axis=1)
    return found


def _corrected(take: _Take, columns: slice, totals: Floats) -> _Take:
    """Shift each model's rows so that they add up to its total, as a subsample's do not.

    Left as they are, approximations such as the lpd would favour the model that overfits most.
    """
    sums = np.array([take([model], columns).sum() for model in range(len(totals))])
    with np.errstate(invalid="ignore"):
        shifts = np.nan_to_num((totals - sums) / (columns.stop - columns.start), posinf=0, neginf=0)
    return lambda models, columns: take(models, columns) + shifts[list(models), None]


def model_weights(
    table: Pointwise, ranking: pl.DataFrame, method: WeightMethod, seed: int | None
) -> pl.Series:
    """A weight for each row of the result of `ranked`."""
    position = table.positions(ranking)
    group = np.arange(len(position))[:, None]
    totals = np.empty(position.shape)
    totals[group, position] = ranking["elpd"].to_numpy().reshape(position.shape)
    totals[np.isnan(totals)] = -np.inf
    if method == "pseudo_bma" or len(table.models) == 1:
        found = [_softmax(own) for own in totals]
    else:
        matrix, found = Matrix(table), []
        for columns, own in zip(matrix.groups, totals, strict=True):
            take: _Take = matrix.take
            if APPROXIMATION in table.columns:
                take = _corrected(take, columns, own)
            if method == "stacking":
                found.append(_stacking(partial(take, columns=columns), own, table.cautions))
            else:
                found.append(_bootstrapped(take, columns, own, overlap_of(table), seed))
    return pl.Series("weight", np.array(found)[group, position].ravel())
