"""The flags of a comparison."""

from statistics import NormalDist

import numpy as np
import polars as pl

from polars_loo.errors import ComparisonWarning, warn
from polars_loo.frames import repeated
from polars_loo.pointwise.reliability import HIGH_K, k_threshold
from polars_loo.pointwise.table import Rows, strict_sum

FEW_OBSERVATIONS, SIMILAR = "N < 100", "|elpd_diff| < 4"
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


def with_diag_elpd(rows: Rows, totals: pl.DataFrame) -> pl.DataFrame:
    """Add the count of unreliable rows by cause, to totals that say if any is `suspect`."""
    if not totals["suspect"].any():
        return totals.hstack([repeated("diag_elpd", None, pl.String(), totals.height)])
    causes = [pl.col("note")] if "note" in rows.columns else []
    if "pareto_k" in rows.columns:
        limit = threshold(rows.columns)
        words = HIGH_K + limit.round(2).cast(pl.Decimal(3, 2)).cast(pl.String)
        causes.append(pl.when(pl.col("pareto_k") > limit).then(words))
    flagged = rows.frame.filter(suspect(rows.columns)).filter(unreliable(rows.columns))
    cause = pl.coalesce(*causes, pl.lit("unreliable"))
    counts = flagged.group_by("model", *rows.by, cause=cause).len()
    text = pl.format("{} {}", "len", "cause").sort_by("cause").str.join(", ")
    return rows.join(totals, rows.per_model(counts, diag_elpd=text))


def warn_if_lead_is_chance(rows: Rows, ranking: pl.DataFrame) -> None:
    """The best of many equal models leads by chance (McLatchie and Vehtari 2024)."""
    count = len(rows.models)
    if count < _MANY_MODELS:
        return
    elpd = ranking["elpd"].to_numpy().reshape(-1, count)
    with np.errstate(invalid="ignore"):
        leads = elpd - elpd[:, [count // 2 - 1]]
        upper = leads >= np.median(leads, axis=1, keepdims=True)
        spread = np.sqrt(np.where(upper, leads**2, 0).sum(axis=1) / upper.sum(axis=1))
    expected = spread * NormalDist().inv_cdf(1 - 1 / (2 * (count - 1)))
    if (chance := leads[:, 0] <= expected).any():
        where = f"In {chance.sum():,} of {len(chance):,} groups the" if rows.by else "The"
        group = chance.argmax()
        warn(
            f"{where} lead of the best of these {count:,} models may be chance: it is "
            f"{leads[group, 0]:.1f} ahead of the median model, and equally good models would give "
            f"about {expected[group]:.1f}. Average the models by their weights, or check the "
            "choice on new data.",
            ComparisonWarning,
        )
