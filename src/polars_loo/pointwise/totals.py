"""Totals and their standard errors, of all observations or from a subsample of them."""

import math
from typing import Literal

import polars as pl

from polars_loo.errors import InputError, check_choice
from polars_loo.pointwise.table import Pointwise, strict_sum
from polars_loo.schema import horizon_of

APPROXIMATION = "elpd_approx"
"""The column that marks a subsampled table. Rows outside the sample have the method below."""
NOT_SAMPLED = "approximation"
FOR_TOTALS = ("target", APPROXIMATION, "method")
"""The columns that say how `elpd` is to be added up."""

type Scale = Literal["log", "negative_log", "deviance"]
_SCALES = {"log": 1, "negative_log": -1, "deviance": -2}


def scale_factor(scale: str | None) -> int | None:
    if scale is None:
        return None
    check_choice("scale", scale, _SCALES)
    return _SCALES[scale]


def in_sample(prefix: str = "") -> pl.Expr:
    return pl.col(f"{prefix}method").ne_missing(NOT_SAMPLED)


def approximation(prefix: str = "") -> pl.Expr:
    """A model that was scored in full is its own approximation."""
    return pl.coalesce(f"{prefix}{APPROXIMATION}", f"{prefix}elpd")


def total(value: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Aggregates for a sum and its standard error."""
    return value.sum(), (value.var() * pl.len()).sqrt().fill_nan(None)


def overlap(target: str | None) -> float:
    """By how much `total` understates the error of rows that share steps of a series.

    Sums of h steps, each one step after the last, have covariances that add up to h variances.
    """
    return math.sqrt(horizon_of(target))


def overlap_of(table: Pointwise) -> float:
    """The same for models that are compared, and so have one target."""
    return overlap(table.first["target"][0] if "target" in table.columns else None)


def subsample_total(
    value: pl.Expr, approximate: pl.Expr, sampled: pl.Expr
) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """The difference estimator (Magnusson, Andersen, Jonasson, Vehtari 2020).

    Aggregates for the sum, its standard error, and the standard error due to subsampling.
    """
    n, m = pl.len().cast(pl.Float64), sampled.sum()
    error = pl.when(sampled).then(value - approximate)
    estimate = approximate.sum() + n * error.mean()
    sampling = n**2 * (1 - m / n) * error.var() / m
    squares = (approximate**2).sum() + n * pl.when(sampled).then(value**2 - approximate**2).mean()
    se = (squares - (estimate**2 - sampling) / n).clip(0).sqrt()
    _, exact_se = total(value)
    is_full = (m == n) & (value == approximate).all()
    return estimate, pl.when(is_full).then(exact_se).otherwise(se), sampling.sqrt()


def model_totals(columns: set[str]) -> dict[str, pl.Expr]:
    """Aggregates for `elpd`, `se`, `p_eff` and, for a subsample, `se_subsample`."""
    p_eff = pl.col("p_eff") if "p_eff" in columns else pl.col("elpd") * None
    if APPROXIMATION not in columns:
        elpd, se = total(pl.col("elpd"))
        return {"elpd": elpd, "se": se, "p_eff": strict_sum(p_eff)}
    elpd, se, sampling = subsample_total(pl.col("elpd"), approximation(), in_sample())
    p_eff = (
        strict_sum(pl.when(in_sample()).then(p_eff).otherwise(0.0)) * pl.len() / in_sample().sum()
    )
    return {"elpd": elpd, "se": se, "p_eff": p_eff.fill_nan(None), "se_subsample": sampling}


def p_worse(gain: pl.Series, se: pl.Series) -> pl.Series:
    """The normal probability that a model is worse, given by how much it leads the baseline."""

    def probability(ahead: float | None, error: float | None) -> float | None:
        if not ahead or math.isnan(ahead) or (error is None and math.isfinite(ahead)):
            return None
        return 0.5 * math.erfc(ahead / error / math.sqrt(2)) if error else float(ahead < 0)

    return pl.Series(
        "p_worse", list(map(probability, gain.to_list(), se.to_list(), strict=True)), pl.Float64
    )


def ranked_by_elpd(table: Pointwise, **more: pl.Expr) -> pl.DataFrame:
    totals = table.per_model(n_obs=pl.len(), **model_totals(table.columns), **more)
    return table.ranked(totals, pl.col("elpd"))


def difference() -> pl.Expr:
    """Two models that both rule an observation out do not differ on it."""
    return (pl.col("elpd") - pl.col("base_elpd")).fill_nan(0.0)


def differences(table: Pointwise, baseline: str | None, **more: pl.Expr) -> pl.DataFrame:
    """Ranked totals with `elpd_diff`, `se_diff`, `p_worse` and more aggregates, in two passes."""
    ranking = ranked_by_elpd(table, **more)
    if APPROXIMATION in table.columns:
        pairs = table.beside_baseline(ranking, baseline, ["elpd", APPROXIMATION, "method"])
        own, base = in_sample(), in_sample("base_")
        diff, se, sampling = subsample_total(
            difference(), approximation() - approximation("base_"), own & base
        )
        unrelated = (own & base).sum() < pl.min_horizontal(own.sum(), base.sum())
        paired = table.per_model(
            pairs, elpd_diff=diff, se_diff=se, se_diff_subsample=sampling, unrelated=unrelated
        )
        if paired["unrelated"].any():
            raise InputError(
                f"Model {paired.filter('unrelated')['model'].sort()[0]!r} and the baseline have "
                "different subsamples. Pass all models to one call of plo.loo_subsample, or give "
                "each the same seed."
            )
    else:
        pairs = table.beside_baseline(ranking, baseline, ["elpd"])
        diff, se = total(difference())
        paired = table.per_model(pairs, elpd_diff=diff, se_diff=se)
    result = table.join(ranking, paired)
    if (factor := overlap_of(table)) > 1:
        result = result.with_columns(pl.col("se", "se_diff") * factor)
    return result.hstack([p_worse(result["elpd_diff"], result["se_diff"])])
