"""Comparing models by a predictive metric."""

from typing import Any

import polars as pl

from polars_loo.errors import InputError, check_choice
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.measures import MEASURES, MOMENTS, with_moments
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import p_worse

_SCHEMA = {
    "model": pl.String,
    "rank": pl.Int64,
    "metric": pl.String,
    **dict.fromkeys(["value", "se", "diff", "se_diff", "p_worse"], pl.Float64),
    "n_obs": pl.Int64,
}


def compare_by_metric(
    predictions: Any, metric: str, *, baseline: str | None, **options: Any
) -> Any:
    check_choice("metric", metric, MEASURES)
    measure = MEASURES[metric]

    def compute(table: Pointwise) -> pl.DataFrame:
        totals = table.per_model(
            n_obs=pl.len(), value=measure.value, **(MOMENTS if "mean" in measure.needs else {})
        )
        if measure.binary and not totals["_binary"].all():
            raise InputError(
                f"metric={metric!r} needs a y of 0s and 1s. Choose another, such as 'rmse'."
            )
        ranking = table.ranked(totals, measure.sign * pl.col("value"))

        def with_influence(rows: pl.LazyFrame) -> pl.LazyFrame:
            return with_moments(table, totals, rows).with_columns(influence=measure.influence)

        pairs = table.beside_baseline(ranking, baseline, ["influence"], with_influence)
        own, base = pl.col("influence"), pl.col("base_influence")
        errors = table.per_model(pairs, se=measure.se(own), se_diff=measure.se(own - base))
        result = table.join(ranking, errors)
        diff = result["value"] - result["value"][table.baseline_rows(ranking, baseline)]
        return result.with_columns(
            p_worse(measure.sign * diff, result["se_diff"]), diff=diff, metric=pl.lit(metric)
        )

    return over_pointwise(
        "compare",
        predictions,
        compute,
        lambda _: _SCHEMA,
        measure.needs,
        ["target"],
        maker="predict",
        **options,
    )
