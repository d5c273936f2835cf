"""Whether a repaired or refitted row can be trusted."""

import math
from numbers import Real
from typing import Any

import polars as pl

from polars_loo.errors import InputError, ReliabilityWarning, join_names, warn
from polars_loo.pointwise.reliability import (
    HIGH_MCSE,
    MAX_MCSE,
    Unreliable,
    verdict,
    verdict_columns,
)
from polars_loo.schema import POINTWISE

ORIGINAL_K = "pareto_k_original"
REFIT = "refit"
"""The `method` of a row that was scored by a fit of its own."""
NOT_LEFT_OUT = "not left out by refit"


def checked_threshold(k_threshold: Any) -> float | None:
    if k_threshold is not None and (not isinstance(k_threshold, Real) or math.isnan(k_threshold)):
        raise InputError(f"k_threshold={k_threshold!r}: give a number, such as 0.7, or None.")
    return None if k_threshold is None else float(k_threshold)


def distrusted(table: pl.DataFrame, where: pl.Expr, note: str) -> pl.DataFrame:
    return table.with_columns(
        reliable=pl.col("reliable") & ~where,
        note=pl.when(where).then(pl.lit(note)).otherwise("note"),
    )


def weighted_scores(rows: list[dict[str, Any]]) -> pl.DataFrame:
    """Pointwise columns for importance-sampling estimates, each with its k and PSIS `outcome`."""
    table = pl.DataFrame(rows)
    codes = verdict(table["pareto_k"].to_numpy(), table["outcome"].to_numpy(), table["n_draws"][0])
    absent = {name: None for name in POINTWISE if name not in table.columns}
    table = table.with_columns(**absent).with_columns(verdict_columns(codes))
    noisy = pl.col("reliable") & (pl.col("mcse") > MAX_MCSE)
    return distrusted(table, noisy, HIGH_MCSE).fill_nan(None)


def warn_of_unreliable(table: pl.DataFrame) -> pl.DataFrame:
    leaked = table["note"].eq_missing(NOT_LEFT_OUT)
    if leaked.any():
        warn(
            f"The refit of model {join_names(table['model'].filter(leaked).unique().sort())} seems "
            "to ignore its keys, so these scores are in-sample and too good. Make it fit the model "
            "without the observations in keys.",
            ReliabilityWarning,
        )
    flagged = Unreliable()
    flagged.add(table.filter(~leaked))
    flagged.warn()
    return table
