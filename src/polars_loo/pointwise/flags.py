"""The flags of a comparison."""

from statistics import NormalDist

import numpy as np
import polars as pl

from polars_loo.frames import of_each_model
from polars_loo.pointwise.reliability import HIGH_K, k_threshold
from polars_loo.pointwise.table import Pointwise, strict_sum

FEW_OBSERVATIONS, SIMILAR = "N < 100", "|elpd_diff| < 4"
MASKED = "masked"
DIAGNOSTIC_COLUMNS = ("reliable", "note", "pareto_k", "n_draws")
_MANY_MODELS = 12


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


def total_mcse(columns: set[str]) -> pl.Expr:
    """The Monte Carlo error of a total, withheld if any row's own cannot be trusted."""
    mcse = pl.col("mcse") if "mcse" in columns else pl.col("elpd") * None
    return pl.when(unreliable(columns).sum() == 0).then(strict_sum(mcse**2).sqrt())


def diag_diff() -> pl.Expr:
    """Why the normal approximation behind `p_worse` is doubtful (Sivula et al. 2025)."""
    return (
        pl.when(pl.col("elpd_diff") == 0).then(None)
        .when(pl.col("n_obs") < 100).then(pl.lit(FEW_OBSERVATIONS))
        .when(pl.col("elpd_diff").abs() < 4).then(pl.lit(SIMILAR))
    )  # fmt: skip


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
    counts = flagged.group_by("model", *table.by, cause=cause).len()
    text = pl.format("{} {}", "len", "cause").sort_by("cause").str.join(", ")
    both = pl.concat_str("diag_elpd", masked, separator=", ", ignore_nulls=True).replace("", None)
    return table.join(totals, table.per_model(counts, diag_elpd=text)).with_columns(diag_elpd=both)


def warn_if_lead_is_chance(table: Pointwise, ranking: pl.DataFrame) -> None:
    """The best of many equal models leads by chance (McLatchie and Vehtari 2024)."""
    count = len(table.models)
    if count < _MANY_MODELS:
        return
    elpd = ranking["elpd"].to_numpy().reshape(-1, count)
    with np.errstate(invalid="ignore"):
        leads = elpd - elpd[:, [count // 2 - 1]]
        upper = leads >= np.median(leads, axis=1, keepdims=True)
        spread = np.sqrt(np.where(upper, leads**2, 0).sum(axis=1) / upper.sum(axis=1))
    expected = spread * NormalDist().inv_cdf(1 - 1 / (2 * (count - 1)))
    if (chance := leads[:, 0] <= expected).any():
        where = f"In {chance.sum():,} of {len(chance):,} groups the" if table.by else "The"
        group = chance.argmax()
        table.cautions.append(
            f"{where} lead of the best of these {count:,} models may be chance: it is "
            f"{leads[group, 0]:.1f} ahead of the median model, and equally good models would give "
            f"about {expected[group]:.1f}. Average the models by their weights, or check the "
            "choice on new data."
        )
