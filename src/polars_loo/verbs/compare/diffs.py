"""Pointwise differences from a baseline."""

from typing import Any, Literal

import polars as pl

from polars_loo.pointwise.inputs import Input
from polars_loo.pointwise.pairs import Pairs, ranked
from polars_loo.pointwise.table import Rows
from polars_loo.pointwise.totals import APPROXIMATION, model_totals
from polars_loo.schema import Names


def difference() -> pl.Expr:
    """Two models that both rule an observation out do not differ on it."""
    return (pl.col("elpd") - pl.col("base_elpd")).fill_nan(0.0)


def diffs(
    pointwise: Any,
    *,
    baseline: str | None = None,
    by: Names | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> Any:
    """Each model's elpd minus the baseline's, observation by observation.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    baseline, by, data, unmatched
        As in `compare`.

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
    optional = ["y", "target", APPROXIMATION, "method"]
    table = Input("diffs", pointwise, ["elpd"], optional, by=by, data=data, unmatched=unmatched)

    def compute(rows: Rows) -> pl.LazyFrame:
        ranking = ranked(rows, rows.totals(elpd=model_totals(rows.columns)["elpd"]), pl.col("elpd"))
        pairs = Pairs(rows, ranking, baseline, ["elpd"])
        pairs.totals()
        return pairs.frame.select("model", *rows.by, "obs", elpd_diff=difference())

    return table.run(compute, {"model": pl.String, "obs": table.obs_type, "elpd_diff": pl.Float64})
