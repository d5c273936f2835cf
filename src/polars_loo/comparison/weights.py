"""Model weights: stacking, pseudo-BMA and pseudo-BMA+."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from ..config import settings
from ..errors import ComparisonWarning, check_choice, warn
from ..kernels.stacking import Floats, stack
from ..schema import Names
from .estimates import APPROXIMATION, model_totals
from .inputs import Input
from .matrix import Matrix
from .pairs import check_comparable, ranked
from .rows import Rows

WeightMethod: TypeAlias = Literal["stacking", "pseudo_bma", "pseudo_bma_plus"]
_Elpd = Callable[[Sequence[int]], Floats]
_BOOTSTRAP_DRAWS = 1000


def _softmax(totals: Floats) -> Floats:
    peak = totals.max(axis=0)
    odds = np.exp(totals - peak) if np.isfinite(peak).all() else np.ones_like(totals)
    return odds / odds.sum(axis=0)


def _stacking(elpd: _Elpd, totals: Floats) -> Floats:
    found, excess = stack(elpd, totals)
    if excess > 1e-7:
        warn(
            f"The stacking weights miss their optimality condition by {excess:.1g}, so better "
            "weights exist. Remove nearly identical models and try again.",
            ComparisonWarning,
        )
    return found


def _bootstrapped(
    take: Callable[[Sequence[int], slice], Floats], columns: slice, totals: Floats, seed: int | None
) -> Floats:
    """The mean pseudo-BMA weights over Dirichlet weightings that all models share."""
    rng, possible = np.random.default_rng(seed), np.flatnonzero(np.isfinite(totals))
    sums, mass = np.full((len(totals), _BOOTSTRAP_DRAWS), -np.inf), np.zeros(_BOOTSTRAP_DRAWS)
    sums[possible] = 0
    step = max(1, settings().batch_bytes // (8 * max(_BOOTSTRAP_DRAWS, len(totals))))
    for start in range(columns.start, columns.stop, step):
        some = slice(start, min(start + step, columns.stop))
        gammas = rng.standard_exponential((some.stop - start, _BOOTSTRAP_DRAWS))
        sums[possible] += take(list(possible), some) @ gammas
        mass += gammas.sum(axis=0)
    return _softmax(sums * ((columns.stop - columns.start) / mass)).mean(axis=1)


def with_weights(
    rows: Rows, ranking: pl.DataFrame, method: WeightMethod, seed: int | None
) -> pl.DataFrame:
    """Add `weight` to the result of `ranked`."""
    count = len(rows.models)
    position = rows.positions(ranking)
    totals = np.empty(position.shape)
    np.put_along_axis(
        totals, position, ranking["elpd"].fill_null(-np.inf).to_numpy().reshape(-1, count), axis=1
    )
    if method == "pseudo_bma" or count == 1:
        found = [_softmax(group) for group in totals]
    else:
        matrix = Matrix(rows)
        found = [
            _stacking(partial(matrix.take, columns=columns), group)
            if method == "stacking"
            else _bootstrapped(matrix.take, columns, group, seed)
            for columns, group in zip(matrix.groups(), totals, strict=True)
        ]
    return ranking.with_columns(
        weight=np.take_along_axis(np.array(found), position, axis=1).ravel()
    )


def weights(
    pointwise: Any,
    *,
    method: WeightMethod = "stacking",
    by: Names | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
    seed: int | None = 0,
) -> Any:
    """Weights for averaging the models' predictions.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    method
        `"stacking"` finds the mixture that predicts best. `"pseudo_bma"` is proportional to
        exp(elpd); `"pseudo_bma_plus"` averages that over a Bayesian bootstrap of the observations.
    by, data, unmatched
        As in `compare`.
    seed
        For the bootstrap.

    Returns
    -------
    DataFrame or LazyFrame
        `model` and `weight`, the best model first.

    References
    ----------
    Yao, Vehtari, Simpson and Gelman (2018), Bayesian Analysis 13.

    Examples
    --------
    >>> pointwise = plo.loo(plo.example("milk"))
    >>> plo.weights(pointwise, method="pseudo_bma")["weight"].round(2).to_list()
    [0.9, 0.04, 0.03, 0.02]
    """
    check_choice("method", method, get_args(WeightMethod))
    optional = ["y", "target", APPROXIMATION, "method"]
    table = Input("weights", pointwise, ["elpd"], optional, by=by, data=data, unmatched=unmatched)

    def compute(rows: Rows) -> pl.DataFrame:
        ranking = ranked(rows, rows.totals(elpd=model_totals(rows.columns)["elpd"]), pl.col("elpd"))
        check_comparable(rows, ranking)
        return with_weights(rows, ranking, method, seed)

    return table.run(compute, {"model": pl.String, "weight": pl.Float64})
