"""Pointwise differences from a baseline."""

from typing import Any, Literal

import polars as pl

from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import FOR_TOTALS, difference, ranked_by_elpd
from polars_loo.schema import Names
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def diffs(
    pointwise: Any,
    *,
    baseline: str | None = None,
    by: Names | None = None,
    counts: str | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame | pl.LazyFrame:
    """Each model's elpd minus the baseline's, observation by observation.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    baseline, by, counts, data, unmatched
        As in `compare`. `counts` only decides which model is best; no row is multiplied.

    Returns
    -------
    DataFrame or LazyFrame
        `model`, `obs` and `elpd_diff`; the baseline's rows are 0.

    Examples
    --------
    >>> differences = plo.diffs(plo.loo(plo.example("milk")))
    >>> round(differences.filter(model="M_3")["elpd_diff"].sum(), 1)
    -3.1
    """

    def compute(table: Pointwise) -> pl.LazyFrame:
        pairs = table.beside_baseline(ranked_by_elpd(table), baseline, ["elpd"])
        return pairs.select("model", *table.by, "obs", elpd_diff=difference())

    def schema(given: pl.Schema) -> dict[str, Any]:
        return {"model": pl.String, "obs": given["obs"], "elpd_diff": pl.Float64}

    return over_pointwise(
        "diffs",
        pointwise,
        compute,
        schema,
        ["elpd"],
        FOR_TOTALS,
        by=by,
        counts=counts,
        data=data,
        unmatched=unmatched,
    )
