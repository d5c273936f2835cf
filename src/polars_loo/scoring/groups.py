"""Scoring the groups of an expression, which sees neither their keys nor their models."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_loo.engine.statistic import Columns, Statistic, score
from polars_loo.errors import InputError
from polars_loo.pointwise.reliability import DRAWS_MISSING, distrusted
from polars_loo.scoring.table import pointwise_columns
from polars_loo.sources.base import Block
from polars_loo.sources.tables.groups import open_groups

_REMEDIES = {
    "repeated": "Group by every column that tells observations apart, `model` included.",
    "not finite": "Fix or filter out that observation; plo.loo on the same table names it.",
    "total": "It is a total, not an observation. Filter it out; plo.loo on the same table names "
    "it.",
}
_PATTERN = ("pattern", "has_gaps")


def score_groups(
    statistic: Statistic, columns: Mapping[str, pl.Series], n_chains: int | None
) -> pl.DataFrame:
    """The statistic's columns, a row for each group."""
    source = open_groups(columns, n_chains)
    own = Statistic(
        partial(_with_pattern, statistic),
        (*statistic.columns, *_PATTERN),
        replace(statistic.rules, ragged=True),
    )
    try:
        return score(source, own).table.drop("model", "obs")
    except InputError as error:
        if (kind := getattr(error, "kind", None)) not in _REMEDIES:
            raise
        problem = re.sub(r" (for|of) observation .*?(?=, as in|$)", "", vars(error)["problem"])
        raise InputError(f"{source.label}, in one group: {problem}. {_REMEDIES[kind]}") from None


def _with_pattern(statistic: Statistic, block: Block) -> Columns:
    facts = zip(_PATTERN, (block.draws.checksum, block.draws.has_gaps), strict=True)
    return {**statistic.compute(block), **{n: np.full(block.keys.height, v) for n, v in facts}}


def pointwise_struct(computed: pl.DataFrame, method: str) -> pl.Series:
    table = pointwise_columns(computed, method)
    return distrusted(table, pl.lit(_lack_draws(computed)), DRAWS_MISSING).to_struct()


def _lack_draws(computed: pl.DataFrame) -> pl.Series:
    """Which groups have lost draws that the others of their model have.

    A model's observations share one pattern of draws, so a model with fewer draws is many groups.
    Suspect are the patterns that are rare and short, or that have gaps which no other group shares.
    """
    shared, draws = pl.col("shared"), pl.col("n_draws")
    rare = (shared * 5 <= shared.max()) | ((shared == 1) & (pl.len() > 2))
    has_gaps = pl.col("has_gaps").cast(pl.Boolean)
    suspect = (rare & (draws < draws.max())) | (has_gaps & (rare | (shared == 1)))
    return computed.with_columns(shared=pl.len().over("pattern")).select(suspect).to_series()
