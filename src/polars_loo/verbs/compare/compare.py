"""The comparison table."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import polars as pl

from polars_loo.errors import InputError, check_choice
from polars_loo.pointwise import flags
from polars_loo.pointwise.contenders import MANY, caution_of_many, possibly_best
from polars_loo.pointwise.dependence import suspected_clusters
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.subsample import APPROXIMATION
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import (
    FOR_TOTALS,
    Scale,
    differences,
    scale_factor,
)
from polars_loo.pointwise.weights import WeightMethod, model_weights
from polars_loo.schema import Names
from polars_loo.verbs.laziness import lazy_if_input_is

_SCHEMA = {
    "model": pl.String,
    "rank": pl.Int64,
    **dict.fromkeys(["elpd_diff", "se_diff", "p_worse"], pl.Float64),
    **dict.fromkeys(["diag_diff", "diag_elpd", "diag_sampler"], pl.String),
    **dict.fromkeys(["elpd", "se", "p_eff", "weight"], pl.Float64),
    "n_obs": pl.Int64,
    "possibly_best": pl.Boolean,
}
FOR_COMPARING = ("p_eff", "mcse", *flags.DIAGNOSTIC_COLUMNS, "diag_sampler", *FOR_TOTALS)
"""What a comparison reads, if the table has it."""


@lazy_if_input_is
def compare(
    pointwise: Any,
    *,
    baseline: str | None = None,
    by: Names | None = None,
    metric: str | None = None,
    scale: Scale | None = None,
    weights: WeightMethod | None = "stacking",
    cluster: Names | None = None,
    counts: str | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
    seed: int | None = 0,
) -> pl.DataFrame | pl.LazyFrame:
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
    cluster
        The columns whose groups, such as subjects, are independent where their rows are not.
        Standard errors then allow for that.
    counts
        The column that says how many identical observations each row stands for.
    data
        One row per observation, for `by`, `cluster` and `counts`.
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
            pointwise,
            metric,
            by=by,
            baseline=baseline,
            cluster=cluster,
            counts=counts,
            data=data,
            unmatched=unmatched,
        )
    factor = scale_factor(scale)
    if weights is not None:
        check_choice("weights", weights, WeightMethod)

    def schema(given: pl.Schema) -> dict[str, Any]:
        added = ["se_subsample", "se_diff_subsample"] if APPROXIMATION in given else []
        added += ["ic", "ic_se", "ic_diff"] if factor else []
        return _SCHEMA | dict.fromkeys(added, pl.Float64)

    compute = partial(comparison, baseline=baseline, weights=weights, seed=seed, factor=factor)
    return over_pointwise(
        "compare",
        pointwise,
        compute,
        schema,
        ["elpd"],
        FOR_COMPARING,
        by=by,
        cluster=cluster,
        counts=counts,
        data=data,
        unmatched=unmatched,
    )


def comparison(
    table: Pointwise,
    baseline: str | None,
    weights: WeightMethod | None = "stacking",
    seed: int | None = 0,
    factor: int | None = None,
) -> pl.DataFrame:
    """The table of `compare`. What it warns of is added to the `cautions` of `table`."""
    sampler = (
        pl.col("diag_sampler").max() if "diag_sampler" in table.columns else pl.lit(None, pl.String)
    )
    matrix = Matrix(table)
    result = differences(
        table, baseline, matrix, suspect=flags.suspect(table.columns).any(), diag_sampler=sampler
    )
    from_best = result if baseline is None else differences(table, None, matrix)
    possible = possibly_best(table, matrix, from_best)
    table.cautions.extend(caution_of_many(table, possible))
    result = flags.with_diag_elpd(table, result.hstack([possible]))
    diag_diff = flags.diag_diff(result, *_doubts_of_table(table, matrix, result, baseline))
    columns = {"diag_diff": diag_diff, "weight": pl.lit(None, pl.Float64)}
    if factor:
        columns["ic"] = factor * pl.col("elpd")
        columns["ic_se"] = abs(factor) * pl.col("se")
        columns["ic_diff"] = (factor * pl.col("elpd_diff")).replace(-0.0, 0.0)
    if weights:
        columns["weight"] = pl.lit(model_weights(table, matrix, result, weights, seed))
    result = result.with_columns(**columns).drop("suspect", "n_clusters", "worth", strict=False)
    return result.select(*_SCHEMA, pl.exclude(*_SCHEMA))


def _doubts_of_table(
    table: Pointwise, matrix: Matrix, result: pl.DataFrame, baseline: str | None
) -> Iterator[pl.Expr]:
    """The flags of `diag_diff` that a difference alone does not show."""
    if table.groupings:
        named = suspected_clusters(table, matrix, result, table.baseline_rows(result, baseline))
        yield flags.CLUSTERED + pl.lit(pl.Series(named, dtype=pl.String))
    if baseline is None and len(table.models) >= MANY:
        possible, group = pl.col("possibly_best"), pl.int_range(pl.len()) // len(table.models)
        seems_beaten = (pl.col("p_worse") > 0.975) & (
            pl.col("elpd_diff") <= -flags.LEAST_DIFFERENCE
        )
        crowded = possible.sum().over(group) >= MANY
        yield pl.when(possible, seems_beaten, crowded).then(pl.lit(flags.BEST_OF_MANY))
