"""From a statistic's columns to the pointwise table."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from polars_loo.engine.results import for_each_source
from polars_loo.engine.statistic import Scored, Statistic, score
from polars_loo.errors import counted
from polars_loo.frames import each_model, of_each_model, repeated
from polars_loo.keys import KeyedTable
from polars_loo.observations import Column, Grouping, Observations, Response
from polars_loo.pointwise.reliability import (
    APPROXIMATE,
    CHAINS_DISAGREE,
    distrusted,
    note_columns,
    warning_of_unreliable,
)
from polars_loo.runtime.lazy import is_lazy
from polars_loo.schema import LOO, POINTWISE, PRIVATE, Names, key_columns
from polars_loo.scoring.targets import group_target
from polars_loo.sources import DrawsLike, open_sources
from polars_loo.sources.base import Source
from polars_loo.sources.request import Request

CORRECTED = "psis_approximate"
"""The method that corrects for draws of an approximation."""


def score_draws(
    verb: str,
    method: str,
    statistic: Statistic,
    draws: DrawsLike,
    request: Request,
    *,
    group: Names | None,
    data: Any,
    y: Response,
    executor: Executor | None,
) -> Any:
    """Score each observation, or each group."""

    def scores(source: Source) -> pl.DataFrame:
        known = Observations.of_source(source, data, y)
        groups = None if group is None else known.grouping(group)
        return pointwise_table(score(source, statistic, executor, groups), known, method, groups)

    return for_each_source(
        verb,
        open_sources(draws, request),
        scores,
        lazy=is_lazy(draws),
        executor=executor,
        skips="observations" if group is None and stand_alone(data, y) else "models",
        through=warning_of_unreliable,
    )


def stand_alone(data: Any, y: Response) -> bool:
    """Whether a row needs no other. Only all keys together show that `data=` fits them."""
    return data is None and (y is None or isinstance(y, str))


def pointwise_table(
    scored: Scored,
    known: Observations,
    method: str,
    groups: Grouping | None = None,
    extras: Sequence[str] = (),
) -> pl.DataFrame:
    """Add the pointwise schema, what is wrong with the draws, `y`, the key and the covariates."""
    assert known.source
    table = pointwise_columns(scored.table, method, extras)
    table = with_sampler_faults(table, known.source, corrected=method == CORRECTED)
    if groups:
        table = table.with_columns(target=of_each_model(_group_targets(scored, groups)))
    if groups and not groups.keeps_members:
        return with_key_columns(_with_group_totals(table, scored, known.y), groups.key.names())
    if known.y:
        table = table.hstack([known.y.beside(table).alias("y")])
    table = with_covariates(with_key_columns(table, known.key), known, scored.seen.dropped())
    declared = (name for name in known.source.groupings if name not in table.columns)
    # As factors, which is how `compare` knows to look for dependence within them.
    labels = (known.column(name, "group=").beside(table) for name in declared)
    return table.hstack([column.cast(pl.String).cast(pl.Categorical) for column in labels])


def pointwise_columns(
    computed: pl.DataFrame, method: str, extras: Sequence[str] = ()
) -> pl.DataFrame:
    """`model` and `obs` if they are there, the pointwise schema, and the extras."""
    made = note_columns(computed["note_code"].to_numpy())
    columns = {column.name: column for column in [*made, *computed.get_columns()]}
    constants = {"target": LOO, "method": method}
    for name, dtype in POINTWISE.items():
        if name not in columns:
            columns[name] = repeated(name, constants.get(name), dtype, computed.height)
    order = ("model", "obs", *POINTWISE, *extras)
    return pl.DataFrame([columns[name] for name in order if name in columns])


def with_sampler_faults(
    table: pl.DataFrame, source: Source, *, corrected: bool = False
) -> pl.DataFrame:
    """Fill in `diag_sampler`."""
    if source.sampler.needs_correction and not corrected:
        table = distrusted(table, pl.col("note").ne_missing(CHAINS_DISAGREE), APPROXIMATE)
        fault = f"draws of {source.sampler.approximation}, not corrected"
        return table.with_columns(diag_sampler=pl.lit(fault))
    return table.with_columns(diag_sampler=divergences(source))


def divergences(source: Source) -> pl.Expr:
    """A column that says in words how many each `model` has; null if there are none."""
    if "divergent" not in (stats := source.draw_stats()).columns:
        return pl.lit(None, pl.String)
    model = pl.col("model").cast(pl.String) if source.model is None else pl.lit(source.model)
    diverged = pl.col("divergent").cast(pl.String).str.to_lowercase().is_in(["true", "1", "1.0"])
    counts = stats.group_by(model=model).agg(diverged.sum(), pl.len())
    return of_each_model(
        {
            model: f"{counted(count, 'divergence')} in {total:,} draws"
            for model, count, total in counts.iter_rows()
            if count
        }
    )


def _group_targets(scored: Scored, groups: Grouping) -> dict[str, str]:
    prefix = "pointwise " * groups.keeps_members
    return {
        model: prefix
        + group_target(groups.key.names(), groups.checked(model, rows["obs"], "group="))
        for model, rows in scored.members.items()
    }


def _with_group_totals(table: pl.DataFrame, scored: Scored, y: Column | None) -> pl.DataFrame:
    """A group's total `y` is enough to notice models of a different response."""
    if y is None:
        return table
    totals = [pl.Series("y", [], pl.Float64)]
    for model, rows in each_model(table):
        members = scored.members[model]
        if (
            own := group_totals(y.of(model, members["obs"]), members[PRIVATE], rows["obs"])
        ) is None:
            return table
        totals.append(own)
    return table.hstack([pl.concat(totals)])


def group_totals(y: pl.Series, labels: pl.Series, groups: pl.Series) -> pl.Series | None:
    """The sum of `y` for each of some groups, null if any term is; None unless `y` is numbers."""
    if not (y.dtype.is_numeric() or y.dtype == pl.Boolean):
        return None
    which, _ = KeyedTable(groups.to_frame("obs")).find(labels)
    sums = np.bincount(which, y.cast(pl.Float64).to_numpy(), len(groups))
    return pl.Series("y", sums, nan_to_null=True)


def with_key_columns(table: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Put key columns beside `obs`, unless a result column has their name."""
    model, obs, *results = table.get_columns()
    beside = [part for name, part in key_columns(obs, key).items() if name not in table.columns]
    return pl.DataFrame([model, obs, *beside, *results]) if beside else table


def with_covariates(
    table: pl.DataFrame, known: Observations, dropped: Sequence[pl.Series] = ()
) -> pl.DataFrame:
    """`data=` never overwrites a result column."""
    covariates = known.covariates(table["obs"], dropped)
    return table.hstack([column for column in covariates if column.name not in table.columns])
