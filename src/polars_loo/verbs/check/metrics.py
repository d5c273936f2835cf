"""Errors and scores of out-of-sample predictions."""

from functools import partial
from typing import Any, Literal

import polars as pl

from polars_loo.pointwise.dependence import are_dependent, variances
from polars_loo.pointwise.flags import DIAGNOSTIC_COLUMNS, threshold, unreliable
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.measures import (
    METRICS,
    are_classes,
    measures,
    moments,
    with_influence,
    with_moments,
)
from polars_loo.pointwise.table import Pointwise
from polars_loo.schema import PREDICTED_CLASS, Names
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def metrics(
    predictions: Any,
    *,
    by: Names | None = None,
    cluster: Names | None = None,
    counts: str | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame | pl.LazyFrame:
    """How close each model's predictions come, with standard errors.

    To rank models by one of these, use `compare(predictions, metric=...)`.

    Parameters
    ----------
    predictions
        The result of `predict`, or any table with `obs`, `y` and `mean`.
    by, cluster, counts, data, unmatched
        As in `compare`.

    Returns
    -------
    DataFrame or LazyFrame
        Per model, each with its `_se`: `rmse`, `mae`, `r2` (not clipped), `crps`, `scrps` and
        `log_score`, the mean elpd; and for a `y` of 0s and 1s `accuracy`, `balanced_accuracy` and
        `brier`. Classes have `accuracy`, `brier` and `log_score` alone. What does not apply is
        null. `n_unreliable` counts the predictions whose Pareto k is too high.

    Examples
    --------
    >>> draws = plo.example("milk", "predictive", models="M_4")
    >>> table = plo.metrics(plo.predict(draws, data=plo.example("milk", "data")))
    >>> table.select(pl.col("rmse", "rmse_se", "r2").round(3)).row(0)
    (0.142, 0.022, 0.283)
    """

    def compute(table: Pointwise) -> pl.DataFrame:
        tally, classes = table.tally, are_classes(table.columns)
        known = {
            name: measure
            for name, measure in measures(tally, classes=classes).items()
            if set(measure.needs) <= table.columns
        }
        flagged = unreliable(table.columns)
        if "pareto_k_mean" in table.columns:
            flagged |= pl.col("pareto_k_mean") > threshold(table.columns)
        totals = table.per_model(
            n_obs=tally.n,
            **({} if classes else moments(tally)),
            **{name: measure.value for name, measure in known.items()},
            n_unreliable=tally.sum(flagged),
        ).sort(*table.by, "model", nulls_last=True)
        errors = {f"{name}_se": m.se(m.influence, tally) for name, m in known.items()}
        result = table.join(
            totals, table.per_model(with_moments(table, totals, table.frame), **errors)
        )
        columns = {column: pl.lit(None) for column in floats}
        for name, measure in known.items():
            se, applies = result[f"{name}_se"], pl.col(name).is_not_null()
            if measure.binary:
                applies &= pl.col("_binary").all().over("model")
            if are_dependent(table, result) and result.select(applies.any()).item():
                matrix = Matrix(table, "influence", partial(with_influence, table, totals, measure))
                se = variances(table, matrix, result).widened(se)
            columns |= {name: pl.when(applies).then(name), f"{name}_se": pl.when(applies).then(se)}
        return result.with_columns(**columns)

    floats = {column: pl.Float64 for name in METRICS for column in (name, f"{name}_se")}
    schema = {"model": pl.String, "n_obs": pl.Int64, **floats, "n_unreliable": pl.Int64}
    optional = ["crps", "scrps", "pareto_k_mean", PREDICTED_CLASS, *DIAGNOSTIC_COLUMNS]
    return over_pointwise(
        "metrics",
        predictions,
        compute,
        lambda _: schema,
        lambda given: ["brier"] if are_classes(given) else ["y", "mean"],
        optional,
        by=by,
        cluster=cluster,
        counts=counts,
        data=data,
        unmatched=unmatched,
        maker="predict",
        comparing=False,
    )
