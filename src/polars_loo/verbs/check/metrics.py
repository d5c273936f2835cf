"""Errors and scores of out-of-sample predictions."""

from typing import Any, Literal

import polars as pl

from polars_loo.pointwise.flags import DIAGNOSTIC_COLUMNS, threshold, unreliable
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.measures import MEASURES, MOMENTS, with_moments
from polars_loo.pointwise.table import Pointwise
from polars_loo.schema import Names
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def metrics(
    predictions: Any,
    *,
    by: Names | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame | pl.LazyFrame:
    """How close each model's predictions come, with standard errors.

    To rank models by one of these, use `compare(predictions, metric=...)`.

    Parameters
    ----------
    predictions
        The result of `predict`, or any table with `obs`, `y` and `mean`.
    by, data, unmatched
        As in `compare`.

    Returns
    -------
    DataFrame or LazyFrame
        Per model, each with its `_se`: `rmse`, `mae`, `r2` (not clipped), `crps` and `scrps`; and
        for a `y` of 0s and 1s `accuracy`, `balanced_accuracy` and `brier`, which are otherwise
        null. `n_unreliable` counts the predictions whose Pareto k is too high.

    Examples
    --------
    >>> draws = plo.example("milk", "predictive", models="M_4")
    >>> table = plo.metrics(plo.predict(draws, data=plo.example("milk", "data")))
    >>> table.select(pl.col("rmse", "rmse_se", "r2").round(3)).row(0)
    (0.142, 0.022, 0.283)
    """

    def compute(table: Pointwise) -> pl.DataFrame:
        known = {
            name: measure
            for name, measure in MEASURES.items()
            if set(measure.needs) <= table.columns
        }
        flagged = unreliable(table.columns)
        if "pareto_k_mean" in table.columns:
            flagged |= pl.col("pareto_k_mean") > threshold(table.columns)
        totals = table.per_model(
            n_obs=pl.len(),
            **MOMENTS,
            **{name: measure.value for name, measure in known.items()},
            n_unreliable=flagged.sum(),
        )
        errors = {f"{name}_se": measure.se(measure.influence) for name, measure in known.items()}
        result = table.join(
            totals, table.per_model(with_moments(table, totals, table.frame), **errors)
        )
        columns: dict[str, pl.Expr | None] = {}
        for name, measure in MEASURES.items():
            applies = pl.col(name).is_not_null() & (
                pl.col("_binary").all().over("model") | (not measure.binary)
            )
            columns |= {
                column: pl.when(applies).then(column) if name in known else None
                for column in (name, f"{name}_se")
            }
        return result.with_columns(**columns).sort(*table.by, "model", nulls_last=True)

    floats = {column: pl.Float64 for name in MEASURES for column in (name, f"{name}_se")}
    schema = {"model": pl.String, "n_obs": pl.Int64, **floats, "n_unreliable": pl.Int64}
    optional = ["crps", "scrps", "pareto_k_mean", *DIAGNOSTIC_COLUMNS]
    return over_pointwise(
        "metrics",
        predictions,
        compute,
        lambda _: schema,
        ["y", "mean"],
        optional,
        by=by,
        data=data,
        unmatched=unmatched,
        maker="predict",
        comparing=False,
    )
