"""Each model's totals and diagnostics."""

from typing import Any, Literal

import polars as pl

from polars_loo.pointwise.flags import DIAGNOSTIC_COLUMNS, threshold, total_mcse, unreliable
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.subsample import APPROXIMATION
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import (
    FOR_TOTALS,
    Scale,
    allowing_for_dependence,
    model_totals,
    scale_factor,
)
from polars_loo.schema import Names
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def summary(
    pointwise: Any,
    *,
    by: Names | None = None,
    scale: Scale | None = None,
    cluster: Names | None = None,
    counts: str | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame | pl.LazyFrame:
    """Total each model's pointwise results.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    by, scale, cluster, counts, data, unmatched
        As in `compare`.

    Returns
    -------
    DataFrame or LazyFrame
        Per model: `n_obs`, `elpd`, `se`, `p_eff`, `mcse` (withheld if any row is unreliable),
        `n_unreliable`, and the counts of Pareto k up to its threshold (`n_k_good`), up to 1
        (`n_k_bad`) and above (`n_k_very_bad`).

    Examples
    --------
    >>> totals = plo.summary(plo.loo(plo.example("milk")))
    >>> totals["elpd"].round(1).to_list()
    [4.3, 3.9, 4.5, 7.6]
    """
    factor = scale_factor(scale)

    def compute(table: Pointwise) -> pl.DataFrame:
        k = pl.col("pareto_k") if "pareto_k" in table.columns else pl.col("elpd") * None
        limit = threshold(table.columns)
        tally = table.tally
        totals = table.per_model(
            **model_totals(table),
            mcse=total_mcse(table),
            n_unreliable=tally.sum(unreliable(table.columns)),
            n_k_good=tally.sum(k <= limit),
            n_k_bad=tally.sum((k > limit) & (k <= 1)),
            n_k_very_bad=tally.sum(k > 1),
            **({"target": pl.col("target").first()} if "target" in table.columns else {}),
        )
        totals = totals.sort(*table.by, "model", nulls_last=True)
        totals = allowing_for_dependence(table, totals, Matrix(table))
        if factor:
            totals = totals.with_columns(
                ic=factor * pl.col("elpd"), ic_se=abs(factor) * pl.col("se")
            )
        return totals

    def schema(given: pl.Schema) -> dict[str, Any]:
        floats = ["elpd", "se", *["se_subsample"] * (APPROXIMATION in given), "p_eff", "mcse"]
        counts = ["n_unreliable", "n_k_good", "n_k_bad", "n_k_very_bad"]
        return (
            {"model": pl.String, "n_obs": pl.Int64}
            | dict.fromkeys(floats, pl.Float64)
            | dict.fromkeys(counts, pl.Int64)
            | dict.fromkeys(["ic", "ic_se"] if factor else [], pl.Float64)
        )

    optional = ["p_eff", "mcse", *DIAGNOSTIC_COLUMNS, *FOR_TOTALS]
    return over_pointwise(
        "summary",
        pointwise,
        compute,
        schema,
        ["elpd"],
        optional,
        by=by,
        cluster=cluster,
        counts=counts,
        data=data,
        unmatched=unmatched,
        comparing=False,
    )
