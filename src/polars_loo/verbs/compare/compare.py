"""The comparison table."""

from typing import Any, Literal

import polars as pl

from polars_loo.errors import InputError, check_choice
from polars_loo.pointwise import flags
from polars_loo.pointwise.inputs import Input
from polars_loo.pointwise.pairs import Pairs, ranked
from polars_loo.pointwise.table import Rows
from polars_loo.pointwise.totals import (
    APPROXIMATION,
    Scale,
    approximation,
    in_sample,
    model_totals,
    overlap_of,
    p_worse,
    scale_factor,
    subsample_total,
    total,
)
from polars_loo.schema import Names
from polars_loo.verbs.compare.diffs import difference
from polars_loo.verbs.compare.weights import WeightMethod, model_weights

_SCHEMA = {
    "model": pl.String,
    "rank": pl.Int64,
    **dict.fromkeys(["elpd_diff", "se_diff", "p_worse"], pl.Float64),
    **dict.fromkeys(["diag_diff", "diag_elpd"], pl.String),
    **dict.fromkeys(["elpd", "se", "p_eff", "weight"], pl.Float64),
    "n_obs": pl.Int64,
}


def compare(
    pointwise: Any,
    *,
    baseline: str | None = None,
    by: Names | None = None,
    metric: str | None = None,
    scale: Scale | None = None,
    weights: WeightMethod | None = "stacking",
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
    seed: int | None = 0,
) -> Any:
    """Rank models by how well they predict, with the uncertainty of their differences.

    Parameters
    ----------
    pointwise
        A table with `model`, `obs` and `elpd`, or a dict of name → table.
    baseline
        The model that differences are taken from. Default: the best.
    by
        Compare within each group of these columns, of the table or of `data`.
    metric
        Rank the result of `predict` by one of the `metrics` instead. The columns are then
        `metric`, `value`, `se`, `diff`, `se_diff` and `p_worse`.
    scale
        Add `ic`, `ic_se` and `ic_diff`: elpd times 1 (`"log"`), −1 (`"negative_log"`) or
        −2 (`"deviance"`).
    weights
        A method of `weights`. None skips them, and leaves the column null.
    data
        One row per observation, for `by`.
    unmatched
        `"drop"` compares models on the observations that they share, instead of raising.
    seed
        For the bootstrap of `"pseudo_bma_plus"`.

    Returns
    -------
    DataFrame or LazyFrame
        One row per model, the best first. The glossary explains each column and flag.

    References
    ----------
    Sivula, Magnusson, Matamoros and Vehtari (2025), Bayesian Analysis, 10.1214/25-BA1569.

    Examples
    --------
    >>> table = plo.compare(plo.loo(plo.example("milk")))
    >>> table.select("model", pl.col("elpd_diff", "se_diff").round(1), "diag_diff")
    shape: (4, 4)
    ┌───────┬───────────┬─────────┬───────────┐
    │ model ┆ elpd_diff ┆ se_diff ┆ diag_diff │
    │ ---   ┆ ---       ┆ ---     ┆ ---       │
    │ str   ┆ f64       ┆ f64     ┆ str       │
    ╞═══════╪═══════════╪═════════╪═══════════╡
    │ M_4   ┆ 0.0       ┆ 0.0     ┆ null      │
    │ M_3   ┆ -3.1      ┆ 1.1     ┆ N < 100   │
    │ M_1   ┆ -3.3      ┆ 2.0     ┆ N < 100   │
    │ M_2   ┆ -3.7      ┆ 2.1     ┆ N < 100   │
    └───────┴───────────┴─────────┴───────────┘
    """
    if metric is not None:
        from polars_loo.verbs.compare.by_metric import compare_by_metric

        if scale is not None:
            raise InputError("scale= applies to elpd, not to a metric. Pass one or the other.")
        return compare_by_metric(
            pointwise, metric, by=by, baseline=baseline, data=data, unmatched=unmatched
        )
    factor = scale_factor(scale)
    if weights is not None:
        check_choice("weights", weights, WeightMethod)
    optional = ["p_eff", *flags.DIAGNOSTIC_COLUMNS, "y", "target", APPROXIMATION, "method"]
    table = Input("compare", pointwise, ["elpd"], optional, by=by, data=data, unmatched=unmatched)

    def compute(rows: Rows) -> pl.DataFrame:
        result, _ = differences(rows, baseline, suspect=flags.suspect(rows.columns).any())
        flags.warn_if_lead_is_chance(rows, result)
        result = flags.with_diag_elpd(rows, result)
        columns = {"diag_diff": flags.diag_diff(), "weight": pl.lit(None)}
        if factor:
            columns["ic"] = factor * pl.col("elpd")
            columns["ic_se"] = abs(factor) * pl.col("se")
            columns["ic_diff"] = (factor * pl.col("elpd_diff")).replace(-0.0, 0.0)
        if weights:
            columns["weight"] = pl.lit(model_weights(rows, result, weights, seed))
        return result.with_columns(**columns)

    added = ["se_subsample", "se_diff_subsample"] if APPROXIMATION in table.columns else []
    added += ["ic", "ic_se", "ic_diff"] if factor else []
    return table.run(compute, _SCHEMA | dict.fromkeys(added, pl.Float64))


def differences(rows: Rows, baseline: str | None, **more: pl.Expr) -> tuple[pl.DataFrame, Pairs]:
    """Ranked totals with `elpd_diff`, `se_diff`, `p_worse` and more aggregates, in two passes."""
    ranking = ranked(rows, rows.totals(**model_totals(rows.columns), **more), pl.col("elpd"))
    if APPROXIMATION in rows.columns:
        pairs = Pairs(rows, ranking, baseline, ["elpd", APPROXIMATION, "method"])
        own, base = in_sample(), in_sample("base_")
        diff, se, sampling = subsample_total(
            difference(), approximation() - approximation("base_"), own & base
        )
        unrelated = (own & base).sum() < pl.min_horizontal(own.sum(), base.sum())
        paired = pairs.totals(
            elpd_diff=diff, se_diff=se, se_diff_subsample=sampling, unrelated=unrelated
        )
        if paired["unrelated"].any():
            raise InputError(
                f"Model {paired.filter('unrelated')['model'].sort()[0]!r} and the baseline have "
                "different subsamples. Pass all models to one call of plo.loo_subsample, or give "
                "each the same seed."
            )
    else:
        pairs = Pairs(rows, ranking, baseline, ["elpd"])
        diff, se = total(difference())
        paired = pairs.totals(elpd_diff=diff, se_diff=se)
    result = rows.join(ranking, paired)
    if (factor := overlap_of(rows)) > 1:
        result = result.with_columns(pl.col("se", "se_diff") * factor)
    return result.hstack([p_worse(result["elpd_diff"], result["se_diff"])]), pairs
