"""Comparing models by a predictive metric."""

from typing import Any

import polars as pl

from polars_loo.errors import InputError, check_choice
from polars_loo.pointwise.inputs import Input
from polars_loo.pointwise.measures import MEASURES, MOMENTS, with_moments
from polars_loo.pointwise.pairs import Pairs, ranked
from polars_loo.pointwise.table import Rows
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
    table = Input(
        "compare", predictions, measure.needs, ["y", "target"], maker="predict", **options
    )

    def compute(rows: Rows) -> pl.DataFrame:
        totals = rows.totals(value=measure.value, **(MOMENTS if "mean" in measure.needs else {}))
        if measure.binary and not totals["_binary"].all():
            raise InputError(
                f"metric={metric!r} needs a y of 0s and 1s. Choose another, such as 'rmse'."
            )
        ranking = ranked(rows, totals, measure.sign * pl.col("value"))
        frame = with_moments(rows, totals).with_columns(influence=measure.influence)
        pairs = Pairs(rows, ranking, baseline, ["influence"], frame)
        own = pl.col("influence")
        result = rows.join(
            ranking,
            pairs.totals(se=measure.se(own), se_diff=measure.se(own - pl.col("base_influence"))),
        )
        diff = result["value"] - result["value"][pairs.baseline_rows]
        return result.with_columns(
            p_worse(measure.sign * diff, result["se_diff"]), diff=diff, metric=pl.lit(metric)
        )

    return table.run(compute, _SCHEMA)
