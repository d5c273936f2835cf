"""The flags of a comparison."""

import polars as pl

from polars_loo.frames import of_each_model
from polars_loo.pointwise.reliability import HIGH_K, k_threshold
from polars_loo.pointwise.table import Pointwise

LEAST_DIFFERENCE = 4
FEW_OBSERVATIONS, SIMILAR = "N < 100", f"|elpd_diff| < {LEAST_DIFFERENCE}"
FEW_CLUSTERS, CLUSTERED, BEST_OF_MANY = "few clusters", "clustered by ", "best of many"
AND = "; "
MASKED = "masked"
DIAGNOSTIC_COLUMNS = ("reliable", "note", "pareto_k", "n_draws")


def threshold(columns: set[str]) -> pl.Expr:
    """Each row's limit for k; that of many draws where the table does not say how many."""
    if "n_draws" not in columns:
        return pl.lit(k_threshold(10**6))
    return (
        (1 - 1 / pl.col("n_draws").log10())
        .clip(0, k_threshold(10**6))
        .fill_null(k_threshold(10**6))
    )


def unreliable(columns: set[str]) -> pl.Expr:
    """By `reliable`, or by `pareto_k` in a table from elsewhere."""
    signs = [~pl.col("reliable")] if "reliable" in columns else []
    signs += [pl.col("pareto_k") > threshold(columns)] if "pareto_k" in columns else []
    return pl.coalesce(*signs, pl.col("obs").is_null()) if signs else pl.col("obs").is_null()


def suspect(columns: set[str]) -> pl.Expr:
    """A cheaper test that every `unreliable` row meets, and few others."""
    return ~pl.col("reliable").fill_null(False) if "reliable" in columns else unreliable(columns)


def total_mcse(table: Pointwise) -> pl.Expr:
    """The Monte Carlo error of a total, withheld if any row's own cannot be trusted."""
    mcse = pl.col("mcse") if "mcse" in table.columns else pl.col("elpd") * None
    trusted = unreliable(table.columns).sum() == 0
    return pl.when(trusted).then(table.tally.strict_sum(mcse**2).sqrt())


def diag_diff(differences: pl.DataFrame, *more: pl.Expr) -> pl.Expr:
    """Why the normal approximation behind `p_worse` is doubtful (Sivula et al. 2025)."""
    reasons: list[pl.Expr] = [
        pl.when(pl.col("n_obs") < 100).then(pl.lit(FEW_OBSERVATIONS))
        .when(pl.col("elpd_diff").abs() < LEAST_DIFFERENCE).then(pl.lit(SIMILAR))
    ]  # fmt: skip
    if "n_clusters" in differences.columns:
        few = (pl.col("n_clusters") < 20) | (pl.col("worth") < 10)
        reasons.append(pl.when(few).then(pl.lit(FEW_CLUSTERS)))
    text = pl.concat_str(*reasons, *more, separator=AND, ignore_nulls=True)
    return pl.when(pl.col("elpd_diff") != 0, text != "").then(text)


def with_diag_elpd(table: Pointwise, totals: pl.DataFrame) -> pl.DataFrame:
    """Add the count of unreliable rows by cause, to totals that say if any is `suspect`."""
    masked = of_each_model({model: f"{n} {MASKED}" for model, n in table.masked.items()})
    if not totals["suspect"].any():
        return totals.with_columns(diag_elpd=masked)
    causes = [pl.col("note")] if "note" in table.columns else []
    if "pareto_k" in table.columns:
        limit = threshold(table.columns)
        words = HIGH_K + limit.round(2).cast(pl.Decimal(3, 2)).cast(pl.String)
        causes.append(pl.when(pl.col("pareto_k") > limit).then(words))
    flagged = table.frame.filter(suspect(table.columns)).filter(unreliable(table.columns))
    cause = pl.coalesce(*causes, pl.lit("unreliable"))
    counts = flagged.group_by("model", *table.by, cause=cause).agg(len=table.tally.n)
    text = pl.format("{} {}", "len", "cause").sort_by("cause").str.join(", ")
    causes_by_model = table.collect(counts.group_by("model", *table.by).agg(diag_elpd=text))
    both = pl.concat_str("diag_elpd", masked, separator=", ", ignore_nulls=True).replace("", None)
    return table.join(totals, causes_by_model).with_columns(diag_elpd=both)
