"""A statistic for every observation of a source, here or on an executor."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import Settings, using, worker_settings
from polars_loo.engine.checks import Sample, SeenDraws
from polars_loo.engine.derived import beside_group_sums, summed
from polars_loo.engine.driver import Rules, run
from polars_loo.errors import InputError
from polars_loo.frames import as_rows, counts_up
from polars_loo.observations import Grouping
from polars_loo.runtime.progress import progress
from polars_loo.runtime.threads import check_wanted
from polars_loo.schema import obs_of, obs_type
from polars_loo.sources.base import Block, NoRows, Source

type Columns = Mapping[str, NDArray[Any]]

# Sources that cannot travel to an executor take turns here, since each uses the whole budget.
_scoring_locally = threading.RLock()


@dataclass(frozen=True)
class Statistic:
    """Some numbers per observation."""

    compute: Callable[[Block], Columns]
    """Runs on worker threads, and is pickled for an executor. NaN becomes null."""
    columns: Sequence[str]
    rules: Rules = Rules()
    per_draw: bool = False
    """Whether it also gives `per_draw`, an array to add up over all observations of a model."""


class Scored(NamedTuple):
    table: pl.DataFrame
    """`model`, `obs`, the statistic's columns and `n_draws`."""
    seen: SeenDraws
    per_draw: Mapping[str, NDArray[np.float64]]
    members: Mapping[str, pl.DataFrame]
    """If there were groups, as in `Sums`."""


class _Table:
    """The sink of a statistic."""

    def __init__(self, statistic: Statistic) -> None:
        self._statistic = statistic
        self._parts: list[tuple[Sample, Columns]] = []
        self.per_draw: dict[str, NDArray[np.float64]] = {}

    def add(self, sample: Sample, result: Columns) -> None:
        self._parts.append((sample, {name: result[name] for name in self._statistic.columns}))
        if self._statistic.per_draw:
            self.per_draw[sample.model] = result["per_draw"] + self.per_draw.get(sample.model, 0)

    def close(self) -> None:
        self._parts.clear()

    def frame(self, source: Source) -> pl.DataFrame:
        if not self._parts:
            labels = {"model": pl.String(), "obs": obs_type(source.key)}
            floats = dict.fromkeys(self._statistic.columns, pl.Float64())
            return pl.DataFrame(schema={**labels, **floats, "n_draws": pl.Int64()})
        samples, results = zip(*self._parts, strict=True)
        part = as_rows(np.repeat(np.arange(len(samples)), [s.keys.height for s in samples]))
        obs = obs_of(pl.concat([sample.keys for sample in samples])).rechunk()
        columns = [pl.Series("model", [sample.model for sample in samples])[part], obs]
        for name in self._statistic.columns:
            values = np.concatenate([result[name] for result in results])
            columns.append(pl.Series(name, values, nan_to_null=True))
        columns.append(pl.Series("n_draws", [len(sample.draws) for sample in samples])[part])
        in_order = len({sample.model for sample in samples}) == 1 and counts_up(obs)
        table = pl.DataFrame(columns)
        return table if source.keeps_order or in_order else table.sort("model", "obs")


def score(
    source: Source,
    statistic: Statistic,
    executor: Executor | None = None,
    groups: Grouping | None = None,
) -> Scored:
    """A row for each observation; or, given `groups`, for the sums within each.

    Nothing is returned until all of the source has been checked.
    """
    if executor and source.can_travel() and not isinstance(source, NoRows):
        return _on_executor(source, statistic, executor, groups)
    with ExitStack() as cleanup:
        if executor:
            cleanup.enter_context(_scoring_locally)
        sums, scored = None, source
        if groups:
            variables = ["log_lik"] if groups.keeps_members else source.variables
            sums = summed(source, groups, statistic.rules, variables)
            cleanup.callback(sums.source.close)
            scored = sums.source
            if groups.keeps_members:
                scored = cleanup.enter_context(closing(beside_group_sums(source, sums)))
        sink, seen = run(scored, statistic.compute, partial(_Table, statistic), statistic.rules)
    table = sink.frame(scored)
    if table.is_empty() and not source.restricted:
        raise InputError(
            f"{source.label}: every observation has a NaN, so none is left. Fix the values."
        )
    if sums:
        seen.faults = sums.seen.faults
    return Scored(table, seen, sink.per_draw, sums.members if sums else {})


def _score_share(
    source: Source, statistic: Statistic, groups: Grouping | None, chosen: Settings
) -> Scored:
    with using(chosen), closing(source):
        return score(source, statistic, None, groups)


def _on_executor(
    source: Source, statistic: Statistic, executor: Executor, groups: Grouping | None
) -> Scored:
    shares = [source] if groups else source.split()
    if len(shares) > 1:  # One of them may lose all of its observations to `on_nan="drop"`.
        shares = [share.replace(restricted=True) for share in shares]
    tables, seen, sums = [], SeenDraws(), dict[str, NDArray[np.float64]]()
    with ExitStack() as cleanup, progress(f"Scoring {source.label}", len(shares)) as advance:
        futures = []
        for share in shares:
            futures.append(
                executor.submit(_score_share, share, statistic, groups, worker_settings())
            )
            cleanup.callback(futures[-1].cancel)
        for future in futures:
            while isinstance(future, Future) and wait([future], timeout=0.2).not_done:
                check_wanted()
            scored = future.result()
            tables.append(scored.table)
            seen.merge(scored.seen, ragged=statistic.rules.ragged)
            sums |= {model: own + sums.get(model, 0) for model, own in scored.per_draw.items()}
            advance(1)
    seen.check(drop_nan=statistic.rules.drop_nan)
    if not (tables := [table for table in tables if table.height]) and not source.restricted:
        return score(source, statistic, None, groups)  # For its error.
    table = pl.concat(tables or [scored.table])
    table = table if source.keeps_order else table.sort("model", "obs")
    return Scored(table, seen, sums, scored.members)
