"""Which models could be the best, allowing for how many were tried.

A model is ruled out by another that leads it by more than the largest of all pairs' differences
would by chance, as in the model confidence set of Hansen, Lunde and Nason (2011).
"""

from functools import cache
from itertools import batched
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from polars_loo.pointwise.dependence import horizons
from polars_loo.pointwise.flags import LEAST_DIFFERENCE
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.subsample import APPROXIMATION
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import whole_error
from polars_loo.pointwise.units import Floats

_LEVEL = 0.04
"""We promise 5%. The rest is a margin for differences that are not normal."""
_MOST_LEADERS = 50
"""So many of the best are compared with all others."""
_SIMULATIONS = 2000
MANY = 5


def possibly_best(table: Pointwise, matrix: Matrix, from_best: pl.DataFrame) -> pl.Series:
    """For each row of the `differences` from the best model."""
    count = len(table.models)

    def grid(column: pl.Series) -> Floats:
        return column.cast(pl.Float64).to_numpy().reshape(-1, count)

    lags = -grid(from_best["elpd_diff"])
    freedom = grid(from_best["n_clusters" if table.cluster else "n_obs"]) - 1
    z = _normal_scores(lags, grid(whole_error(from_best)), freedom)
    kept = ~((lags >= LEAST_DIFFERENCE) & (z > _bound(count)))
    # The covariances of a series or a subsample are not those of the matrix.
    if APPROXIMATION not in table.columns and not any(horizons(table, from_best)):
        models, contest = table.positions(from_best), kept & np.isfinite(grid(from_best["elpd"]))
        contest &= freedom > 0
        open_groups = np.flatnonzero((contest & (lags >= LEAST_DIFFERENCE)).any(axis=1))
        if contest[open_groups].sum() > max(2, count / 10):
            matrix.load()
        for group in open_groups:
            left = np.flatnonzero(contest[group])
            if len(left) == 2:
                kept[group, left[1]] = not z[group, left[1]] > _bound(2)
            else:
                columns, own = matrix.groups[group], models[group, left].tolist()
                kept[group, left] = _unbeaten(matrix, columns, own, lags[group, left])
    return pl.Series("possibly_best", kept.ravel()).set(from_best["elpd"].is_null(), None)


def _bound(count: int) -> float:
    """Bonferroni's, on the largest standardised difference among so many equal models."""
    return NormalDist().inv_cdf(1 - _LEVEL / max(1, count * (count - 1)))


def _normal_scores(leads: Floats, errors: Floats, freedom: Any) -> Floats:
    """Leads in standard errors, converted from t to normal by the formula of Wallace (1959)."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        size = np.sqrt(freedom * np.log1p((leads / errors) ** 2 / freedom))
        scores = np.sign(leads) * size * (8 * freedom + 1) / (8 * freedom + 3)
    return np.where(np.isinf(leads), leads, scores)


def _unbeaten(matrix: Matrix, columns: slice, models: list[int], lags: Floats) -> Any:
    """Of some models, the best first, and how far each is behind that."""
    covariance, variances = _covariances(matrix, columns, models)
    leaders = len(covariance)
    errors = np.sqrt(np.maximum(variances[:leaders, None] + variances - 2 * covariance, 0))
    leads = lags - lags[:leaders, None]
    z = _normal_scores(leads, errors, matrix.units(columns).count - 1)
    worst = np.where((leads >= LEAST_DIFFERENCE) & ~np.isnan(z), z, 0).max(axis=0)
    critical = _bound(len(models))
    if leaders == len(models) and ((worst > _bound(2)) & (worst <= critical)).any():
        critical = min(critical, _simulated(covariance, errors))
    return worst <= critical


def _covariances(matrix: Matrix, columns: slice, models: list[int]) -> tuple[Floats, Floats]:
    """Of the totals less the best one's: those of the leaders with all, and all variances."""
    units, best = matrix.units(columns), matrix.row(models[0], columns)

    def residuals(places: tuple[int, ...]) -> Floats:
        values = matrix.take([models[place] for place in places], columns)
        values -= best
        return units.residuals(values, out=values)

    leaders = min(len(models), _MOST_LEADERS)
    blocks = list(batched(range(len(models)), matrix.models_at_once, strict=False))
    covariance, variances = np.empty((leaders, len(models))), np.empty(len(models))
    for first, some in enumerate(block for block in blocks if block[0] < leaders):
        ours = residuals(some)
        for others in blocks[first:]:
            theirs = ours if others is some else residuals(others)
            products = ours[: leaders - some[0]] @ theirs.T
            covariance[some[0] : some[-1] + 1, others[0] : others[-1] + 1] = products
            variances[list(others)] = np.vecdot(theirs, theirs)
    below = np.tril_indices(leaders, -1)
    covariance[below] = covariance[:, :leaders].T[below]
    return covariance, variances


@cache
def _normal_draws() -> Floats:
    return np.random.default_rng(0).standard_normal((_MOST_LEADERS, _SIMULATIONS))


def _simulated(covariance: Floats, errors: Floats) -> float:
    """The largest standardised difference that equal models reach, but for `_LEVEL` of the time."""
    scales, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(np.maximum(scales, 0))) @ axes.T
    totals = root @ _normal_draws()[: len(root)]
    precision = 1 / np.where(errors > 1e-6 * errors.max(), errors, np.inf)
    largest = np.zeros(_SIMULATIONS)
    for model in range(1, len(totals)):
        pairs = np.abs(totals[:model] - totals[model]) * precision[:model, model, None]
        np.maximum(largest, pairs.max(axis=0), out=largest)
    return float(np.sort(largest)[int((1 - _LEVEL) * _SIMULATIONS)])


def caution_of_many(table: Pointwise, possible: pl.Series) -> list[str]:
    """The best of many equal models leads by chance (McLatchie and Vehtari 2024)."""
    counts = possible.fill_null(False).to_numpy().reshape(-1, len(table.models)).sum(axis=1)
    if not (crowded := int((counts >= MANY).sum())):
        return []
    where = f"In {crowded:,} of {len(counts):,} groups, up to " if table.by else ""
    return [
        f"{where}{counts.max():,} of these {len(table.models):,} models could be the best, as the "
        "column `possibly_best` shows. The first one's lead may be chance, and its elpd too high. "
        "Average the models by their weights, or check the choice on new data."
    ]
