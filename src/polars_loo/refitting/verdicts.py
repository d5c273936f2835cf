"""Whether a repaired or refitted row can be trusted."""

import math
from numbers import Real
from typing import Any

import polars as pl

from polars_loo.errors import InputError
from polars_loo.pointwise.reliability import (
    HIGH_MCSE,
    MAX_MCSE,
    distrusted,
    note_code,
    note_columns,
)
from polars_loo.schema import POINTWISE

ORIGINAL_K = "pareto_k_original"
REFIT = "refit"
"""The `method` of a row that was scored by a fit of its own."""


def checked_threshold(k_threshold: Any) -> float | None:
    if k_threshold is not None and (not isinstance(k_threshold, Real) or math.isnan(k_threshold)):
        raise InputError(f"k_threshold={k_threshold!r}: give a number, such as 0.7, or None.")
    return None if k_threshold is None else float(k_threshold)


def weighted_scores(rows: list[dict[str, Any]]) -> pl.DataFrame:
    """Pointwise columns for importance-sampling estimates, each with its k and PSIS `outcome`."""
    table = pl.DataFrame(rows)
    codes = note_code(
        table["pareto_k"].to_numpy(), table["outcome"].to_numpy(), table["n_draws"][0]
    )
    absent = {name: None for name in POINTWISE if name not in table.columns}
    table = table.with_columns(**absent).with_columns(note_columns(codes))
    noisy = pl.col("reliable") & (pl.col("mcse") > MAX_MCSE)
    return distrusted(table, noisy, HIGH_MCSE).fill_nan(None)
