"""Model weights: stacking, pseudo-BMA and pseudo-BMA+."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from polars_loo.kernels.bootstrap import bootstrap_sums
from polars_loo.kernels.stacking import Floats, stack
from polars_loo.pointwise.dependence import horizons, variance_of
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.subsample import APPROXIMATION
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.units import Units
from polars_loo.runtime.threads import threaded_map

type WeightMethod = Literal["stacking", "pseudo_bma", "pseudo_bma_plus"]
_Elpd = Callable[[Sequence[int]], Floats]
_Take = Callable[..., Floats]
"""`Matrix.take`."""
# Each range of so many units has a seed of its own, so that threads change nothing.
_BOOTSTRAP_STEP = 2048


def _softmax(totals: Floats) -> Floats:
    peak = totals.max(axis=0)
    odds = np.exp(totals - peak) if np.isfinite(peak).all() else np.ones_like(totals)
    return odds / odds.sum(axis=0)


def _stacking(elpd: _Elpd, totals: Floats, units: Units, cautions: list[str]) -> Floats:
    found, excess = stack(elpd, totals, units.counts)
    if excess > 1e-7:
        cautions.append(
            f"The stacking weights miss their optimality condition by {excess:.1g}, so better "
            "weights exist. Remove nearly identical models and try again."
        )
    return found


def _bootstrapped(
    take: _Take, columns: slice, totals: Floats, units: Units, horizon: int, seed: int | None
) -> Floats:
    """The mean pseudo-BMA weights over Dirichlet weightings of the units, shared by all models."""
    possible = np.flatnonzero(np.isfinite(totals)).tolist()
    if not possible:
        return _softmax(totals)
    edges = np.arange(units.width) if units.starts is None else units.starts
    edges = np.append(edges[::_BOOTSTRAP_STEP], units.width).tolist()

    def share(task: tuple[tuple[int, int], np.random.SeedSequence]) -> Floats:
        (start, stop), own_seed = task
        some, part = slice(columns.start + start, columns.start + stop), units.part(start, stop)
        if part.starts is None:
            return bootstrap_sums(take(possible, some), own_seed, repeats=part.counts)
        sums = np.vstack([part.sums(take([model], some)) for model in possible])
        return bootstrap_sums(sums, own_seed, sizes=part.sizes)

    seeds = np.random.SeedSequence(seed).spawn(len(edges) - 1)
    *sums, mass = reduce(np.add, threaded_map(share, zip(pairwise(edges), seeds, strict=True)))
    found, widening = np.zeros(len(totals)), 1.0
    if horizon and len(possible) > 1:  # As much as the error between the best two is widened.
        first, second = take(np.argsort(-totals)[:2].tolist(), columns)
        resampled, real = (
            units.variance(first - second),
            variance_of(units, first - second, horizon)[1],
        )
        widening = math.sqrt(real / resampled if resampled > 0 else horizon)
    centre, draws = totals[possible, None], np.array(sums) * units.n_obs / mass
    found[possible] = _softmax(widening * draws + (1 - widening) * centre).mean(axis=1)
    return found


def _corrected(take: _Take, columns: slice, totals: Floats, units: Units) -> _Take:
    """Shift each model's rows so that they add up to its total, as a subsample's do not.

    Left as they are, approximations such as the lpd would favour the model that overfits most.
    """
    sums = np.array([units.sums(take([model], columns)).sum() for model in range(len(totals))])
    with np.errstate(invalid="ignore"):
        shifts = np.nan_to_num((totals - sums) / units.n_obs, posinf=0, neginf=0)
    return lambda models, columns: take(models, columns) + shifts[list(models), None]


def model_weights(
    table: Pointwise, matrix: Matrix, ranking: pl.DataFrame, method: WeightMethod, seed: int | None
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
        matrix.load()
        found, horizon = [], horizons(table, ranking)[0]
        for columns, own in zip(matrix.groups, totals, strict=True):
            take: _Take = matrix.take
            units = matrix.units(columns)
            if APPROXIMATION in table.columns:
                take = _corrected(take, columns, own, units)
            if method == "stacking":
                found.append(_stacking(partial(take, columns=columns), own, units, table.cautions))
            else:
                found.append(_bootstrapped(take, columns, own, units, horizon, seed))
    weights = pl.Series("weight", np.array(found)[group, position].ravel())
    return weights.set(ranking["elpd"].is_null(), None)
