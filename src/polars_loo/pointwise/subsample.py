"""Totals from a subsample, by the difference estimator of Magnusson and others (2020)."""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from polars_loo.pointwise.table import Pointwise, Tally

APPROXIMATION = "elpd_approx"
"""The column that marks a subsampled table. Rows that were not scored have the method below."""
NOT_SAMPLED = "approximation"
RANDOM, INFLUENTIAL = "in_random_sample", "in_influential_set"
"""Why a row was scored. A table without these columns has a random sample alone."""


class Subsample(NamedTuple):
    """Expressions for a model's rows."""

    approximation: pl.Expr
    sampled: pl.Expr
    """Whether it is in the random sample."""
    certain: pl.Expr
    """Whether it would be scored in any sample, so that it is its own approximation."""


def subsample_of(columns: Collection[str]) -> Subsample:
    """A model that was scored in full is its own approximation."""
    scored = pl.col("method").ne_missing(NOT_SAMPLED)
    sampled, certain = scored, scored & False
    if RANDOM in columns and INFLUENTIAL in columns:
        sampled, certain = pl.coalesce(RANDOM, scored), pl.col(INFLUENTIAL).fill_null(False)
    known = pl.when(certain).then("elpd").otherwise(pl.coalesce(APPROXIMATION, "elpd"))
    return Subsample(known, sampled, certain)


def subsample_total(
    value: pl.Expr, approximate: pl.Expr, sampled: pl.Expr, tally: Tally
) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """Aggregates for the sum, its standard error, and the standard error due to subsampling."""
    rows, m, n = pl.len().cast(pl.Float64), sampled.sum(), tally.n.cast(pl.Float64)

    def of_sample(term: pl.Expr) -> pl.Expr:
        return pl.when(sampled).then(tally.each(term))

    error = of_sample(value - approximate)
    estimate = tally.sum(approximate) + rows * error.mean()
    sampling = rows**2 * (1 - m / rows) * error.var() / m
    squares = tally.sum(approximate**2) + rows * of_sample(value**2 - approximate**2).mean()
    variance = squares - (estimate**2 - sampling) / n
    # Noise can take that below 0. The sample's own spread is less precise, but never absurd.
    direct = rows * of_sample((value - estimate / n) ** 2).mean()
    is_full = (m == rows) & (value == approximate).all()
    variance = pl.when(is_full).then(tally.var(value) * n).when(variance > 0).then(variance)
    return estimate, variance.otherwise(direct).sqrt().fill_nan(None), sampling.sqrt()


def estimated_sum(value: pl.Expr, sample: Subsample, tally: Tally) -> pl.Expr:
    """Of a column that only the scored rows have."""
    certain = tally.strict_sum(pl.when(sample.certain).then(value).otherwise(0.0))
    drawn = tally.strict_sum(pl.when(sample.sampled & ~sample.certain).then(value).otherwise(0.0))
    return (certain + drawn * pl.len() / sample.sampled.sum()).fill_nan(None)


def with_estimates(table: Pointwise, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Whole models' rows with an `estimate` of each elpd, which is right on average."""
    approximation, sampled, _ = subsample_of(table.columns)
    error = pl.when(sampled).then(pl.col("elpd") - approximation).otherwise(0.0)
    return rows.with_columns(
        estimate=approximation + error / sampled.mean().over("model", *table.by)
    )
