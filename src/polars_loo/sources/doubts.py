"""Signs that some columns or axes are not what they would be taken for.

What is not understood is refused: scored as an observation or pooled as draws, it would give a
number that looks right.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.schema import PRIVATE

POINTWISE_REMEDY = (
    "The log-likelihood must be pointwise, with a value for each observation in each draw: save "
    "the terms without summing them."
)


def check_not_pooled(
    labels: pl.DataFrame, unknown: pl.DataFrame, owner: str, *, long: bool
) -> None:
    """That no unknown column divides the draws of one observation into kinds.

    `labels` has any of `model`, `chain` and `draw`, for the same rows as `unknown`.
    """
    rows = labels.with_columns(pl.int_range(pl.len()).alias(PRIVATE)) if labels.width else None
    rows = pl.DataFrame({PRIVATE: range(unknown.height)}) if rows is None else rows
    order = [name for name in ("chain", "draw") if name in rows.columns]
    for own in rows.partition_by("model") if "model" in rows.columns else [rows]:
        own = own.sort(order, maintain_order=True) if order else own
        for column in unknown[own[PRIVATE]]:
            if _divides(column, own, long=long):
                name, kinds = column.name, column.unique(maintain_order=True)
                key = "if it is part of the key, add it to obs=; " if long else ""
                raise InputError(
                    f"{owner}: column {name!r} is not understood, and its values "
                    f"({join_names(kinds, len(kinds), most=3)}) divide the draws of an "
                    f"observation. If it names the model, pass model={name!r}; if the chain or the "
                    f"draw, chain= or draw=; {key}if it marks warm-up, filter that out. Otherwise "
                    "drop the column."
                )


def _divides(column: pl.Series, labels: pl.DataFrame, *, long: bool) -> bool:
    count, kinds = len(column), column.n_unique()
    if column.dtype.is_nested() or kinds in (1, count):
        return False
    if "draw" in labels.columns:
        draws = labels.drop(PRIVATE)
        if draws.n_unique() < count:  # The engine refuses a repeated draw; name the cause if known.
            return draws.with_columns(column.alias(PRIVATE)).n_unique() == count
    if "chain" in labels.columns:  # Such as each chain's seed or step size.
        pairs = labels[["chain"]].with_columns(column.alias(PRIVATE)).n_unique()
        if kinds == pairs == labels["chain"].n_unique():
            return False
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return True
    few = kinds * 20 <= count
    if long and "draw" not in labels.columns:  # Nothing else would show that rows are pooled.
        return few or not column.dtype.is_float()
    # A discrete parameter comes back to its earlier values, and a label does not.
    return few and column.rle_id()[-1] + 1 == kinds


def check_key_is_no_parameter(
    rows: pl.DataFrame, key: str, draws: Sequence[str], owner: str
) -> None:
    """In a table with a row per draw and one total, a parameter could pass for the key."""
    if not rows[key].dtype.is_float() or key == "obs" or rows.height < 20:
        return
    if rows[key].n_unique() * 10 > rows.height and not (
        draws and rows[draws].is_duplicated().any()
    ):
        raise InputError(
            f"{owner} has one log-likelihood for each draw, and {key!r} is a parameter rather than "
            f"a key. {POINTWISE_REMEDY}"
        )


def first_axis_moves_together(values: NDArray[Any]) -> bool:
    """As observations do, which share their draws, and chains never."""
    a, b = (np.asarray(part, float) for part in (values[:-1], values[1:]))
    a, b = (part - part.mean(axis=1, keepdims=True) for part in (a, b))
    with np.errstate(all="ignore"):
        correlations = (a * b).mean(axis=1) / (a.std(axis=1) * b.std(axis=1))
    return bool(a.size and values.shape[1] >= 100 and np.median(abs(correlations)) > 0.5)


def last_axis_is_chains(values: NDArray[Any], *, differ: bool = False) -> bool:
    """Whether an array is (obs, draw, chain): its last axis agrees, and its first does not.

    `differ` says that the second is known already.
    """
    values = np.asarray(values, float)
    if not values.size or not np.isfinite(values).all() or values.shape[1] < 10:
        return False
    means, variances = values.mean(axis=1), values.var(axis=1)
    within = variances.mean(axis=1) + np.finfo(float).tiny
    agree = np.median(means.var(axis=1) / within) < 0.3
    differ = differ or bool(
        means.mean(axis=1).var() > max(np.median(within), 20 * means.var(axis=1).mean())
    )
    if not (agree and differ) or values.shape[2] == 1:
        return bool(agree and differ)
    # Equal observations agree too, but they move together, as chains do not.
    apart = np.diff(values, axis=2).var(axis=1).mean(axis=1)
    return bool(np.median(apart / within) > 1)


def seems_transposed(values: NDArray[Any]) -> bool:
    """Whether an array that could be (chain, draw, obs) is rather (obs, draw, chain)."""
    first, last, some = values.shape[0], values.shape[-1], values[:, :2000]
    if values.ndim != 3 or last > 16:
        return False
    if last > 1 and first_axis_moves_together(some):
        return last_axis_is_chains(some, differ=True)
    # A stuck chain differs from the others too, but there are seldom more chains than observations.
    return first > max(last, 8 * (last == 1)) and last_axis_is_chains(some)
