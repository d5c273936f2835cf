"""Each model's totals and diagnostics."""

from typing import Any, Literal

import polars as pl

from polars_loo.pointwise.flags import DIAGNOSTIC_COLUMNS, threshold, total_mcse, unreliable
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import (
    APPROXIMATION,
    FOR_TOTALS,
    Scale,
    model_totals,
    overlap,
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
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame | pl.LazyFrame:
    """Total each model's pointwise results.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    by, scale, data, unmatched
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
        totals = table.per_model(
            n_obs=pl.len(),
            **model_totals(table.columns),
            mcse=total_mcse(table.columns),
            n_unreliable=unreliable(table.columns).sum(),
            n_k_good=(k <= limit).sum(),
            n_k_bad=((k > limit) & (k <= 1)).sum(),
            n_k_very_bad=(k > 1).sum(),
            **({"target": pl.col("target").first()} if "target" in table.columns else {}),
        )
        if "target" in table.columns:
            widening = pl.Series([overlap(target) for target in totals["target"].to_list()])
            totals = totals.with_columns(se=pl.col("se") * widening)
        if factor:
            totals = totals.with_columns(
                ic=factor * pl.col("elpd"), ic_se=abs(factor) * pl.col("se")
            )
        return totals.sort(*table.by, "model", nulls_last=True)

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
        data=data,
        unmatched=unmatched,
        comparing=False,
    )
