"""Weights for averaging models."""

from typing import Any, Literal

import polars as pl

from polars_loo.errors import check_choice
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import FOR_TOTALS, ranked_by_elpd
from polars_loo.pointwise.weights import WeightMethod, model_weights
from polars_loo.schema import Names
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def weights(
    pointwise: Any,
    *,
    method: WeightMethod = "stacking",
    by: Names | None = None,
    cluster: Names | None = None,
    counts: str | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
    seed: int | None = 0,
) -> pl.DataFrame | pl.LazyFrame:
    """Weights for averaging the models' predictions.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    method
        `"stacking"` finds the mixture that predicts best. `"pseudo_bma"` is proportional to
        exp(elpd); `"pseudo_bma_plus"` averages that over a Bayesian bootstrap of the observations.
    by, cluster, counts, data, unmatched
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
    check_choice("method", method, WeightMethod)

    def compute(table: Pointwise) -> pl.DataFrame:
        ranking = ranked_by_elpd(table)
        return ranking.hstack([model_weights(table, Matrix(table), ranking, method, seed)])

    schema = {"model": pl.String, "weight": pl.Float64}
    return over_pointwise(
        "weights",
        pointwise,
        compute,
        lambda _: schema,
        ["elpd"],
        FOR_TOTALS,
        by=by,
        cluster=cluster,
        counts=counts,
        data=data,
        unmatched=unmatched,
    )
