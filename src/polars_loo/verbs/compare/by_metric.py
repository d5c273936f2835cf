"""Comparing models by a predictive metric."""

from collections.abc import Collection
from functools import partial
from typing import Any

import polars as pl

from polars_loo.errors import InputError, check_choice, join_names
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.measures import (
    METRICS,
    Measure,
    are_classes,
    measures,
    moments,
    with_influence,
)
from polars_loo.pointwise.subsample import APPROXIMATION
from polars_loo.pointwise.table import Pointwise, Tally
from polars_loo.pointwise.totals import allowing_for_dependence, p_worse
from polars_loo.schema import N_PAST, PREDICTED_CLASS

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
    check_choice("metric", metric, METRICS)

    def chosen(columns: Collection[str], tally: Tally) -> Measure:
        if APPROXIMATION in columns:
            raise InputError("A subsample's rows do not average to a metric. Leave metric= out.")
        if metric not in (known := measures(tally, classes=are_classes(columns))):
            raise InputError(
                f"metric={metric!r} does not apply to classes. Choose one of {join_names(known)}."
            )
        return known[metric]

    def compute(table: Pointwise) -> pl.DataFrame:
        tally = table.tally
        measure = chosen(table.columns, tally)
        totals = table.per_model(
            n_obs=tally.n,
            value=measure.value,
            **(moments(tally) if "mean" in measure.needs else {}),
        )
        if measure.binary and not totals["_binary"].all():
            raise InputError(
                f"metric={metric!r} needs a y of 0s and 1s. Choose another, such as 'rmse'; or if "
                'y codes classes, pass outcome="classes" to plo.predict.'
            )
        ranking = table.ranked(totals, measure.sign * pl.col("value"))
        change = partial(with_influence, table, totals, measure)
        pairs = table.beside_baseline(ranking, baseline, ["influence"], change)
        own, base = pl.col("influence"), pl.col("base_influence")
        errors = table.per_model(
            pairs, se=measure.se(own, tally), se_diff=measure.se(own - base, tally)
        )
        rows = table.baseline_rows(ranking, baseline)
        matrix = Matrix(table, "influence", change)
        result = allowing_for_dependence(table, table.join(ranking, errors), matrix, rows)
        diff = result["value"] - result["value"][rows]
        return result.with_columns(
            p_worse(measure.sign * diff, result), diff=diff, metric=pl.lit(metric)
        )

    return over_pointwise(
        "compare",
        predictions,
        compute,
        lambda _: _SCHEMA,
        lambda given: chosen(given, Tally()).needs,
        ["target", N_PAST, PREDICTED_CLASS],
        maker="predict",
        **options,
    )
