"""Computing a statistic for every observation, here or on an executor."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import Settings, using
from polars_loo.engine.driver import Done, Rules, SeenDraws, fold
from polars_loo.engine.executors import check_executor, worker_settings
from polars_loo.errors import InputError
from polars_loo.frames import counts_up, no_rows, repeated, stacked
from polars_loo.runtime.cancel import check_wanted
from polars_loo.runtime.progress import progress
from polars_loo.schema import obs_of, obs_type
from polars_loo.sources import Block, Source

Columns = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Statistic:
    """Some numbers per observation."""

    compute: Callable[[Block], Columns]
    """Runs on worker threads, and is pickled for an executor. NaN becomes null."""
    columns: Sequence[str]
    rules: Rules = field(default_factory=Rules)
    per_draw: bool = False
    """Whether it also gives `per_draw`, an array to add up over all observations of a model."""


class Scored(NamedTuple):
    table: pl.DataFrame
    """`model`, `obs`, the statistic's columns as Float64, and `n_draws`."""
    ledger: SeenDraws
    per_draw: Mapping[str, NDArray[np.float64]] = MappingProxyType({})


_Task = Future[tuple[Scored, dict[str, Any]]]


def empty_table(source: Source, statistic: Statistic) -> pl.DataFrame:
    floats = dict.fromkeys(statistic.columns, pl.Float64())
    schema = {"model": pl.String(), "obs": obs_type(source.key), **floats, "n_draws": pl.Int64()}
    return no_rows(schema)


def score(
    sources: Sequence[Source],
    statistic: Statistic | Sequence[Statistic],
    executor: Executor | None,
    *,
    keep_open: bool = False,
) -> Generator[Scored]:
    """A table for each source, given only once all of that source has been checked."""
    check_executor(executor)
    statistics = [statistic] * len(sources) if isinstance(statistic, Statistic) else statistic
    remote = worker_settings()
    tasks: list[list[_Task]] = []
    try:
        for source, own in zip(sources, statistics, strict=True):
            tasks.append([])
            if executor and source.can_travel():
                tasks[-1] += (
                    executor.submit(_score_share, share, own, remote) for share in source.split()
                )
        for source, own, futures in zip(sources, statistics, tasks, strict=True):
            scored = _merge(source, futures, own) if futures else _score(source, own)
            if scored.table.is_empty() and not source.restricted:
                raise InputError(
                    f"{source.label}: every observation has a NaN, so none is left. Fix the values."
                )
            yield scored
    finally:
        for future in (future for futures in tasks for future in futures):
            future.cancel()
        for source in [] if keep_open else sources:
            source.close()


def _score_share(
    source: Source, statistic: Statistic, chosen: Settings
) -> tuple[Scored, dict[str, Any]]:
    with using(chosen), closing(source):
        return _score(source, statistic), source.learned


def _score(source: Source, statistic: Statistic) -> Scored:
    sums: dict[str, NDArray[np.float64]] = {}

    def work(block: Block) -> dict[str, NDArray[Any]]:
        return {**statistic.compute(block), "n_draws": np.full(block.keys.height, len(block.draws))}

    def gather(results: Iterator[Done[dict[str, NDArray[Any]]]]) -> pl.DataFrame:
        sums.clear()
        done = []
        for part in results:
            done.append(part)
            if statistic.per_draw:
                sums[part.model] = part.result.pop("per_draw") + sums.get(part.model, 0)
        if not done:
            return empty_table(source, statistic)
        model = pl.Series("model", [], pl.String)
        for name, own in groupby(done, attrgetter("model")):
            model.append(repeated("model", name, pl.String(), sum(p.keys.height for p in own)))
        obs = obs_of(stacked([part.keys for part in done])).rechunk()
        numbers = as_table([part.result for part in done], statistic)
        table = pl.DataFrame([model.rechunk(), obs, *numbers.get_columns()])
        in_order = source.keeps_order or _in_order(done, obs)
        return table if in_order else table.sort("model", "obs")

    return Scored(*fold(source, work, gather, statistic.rules), sums)


def _in_order(done: Sequence[Done[Any]], obs: pl.Series) -> bool:
    return all(part.model == done[0].model for part in done) and counts_up(obs)


def as_table(parts: Sequence[Columns], statistic: Statistic) -> pl.DataFrame:
    return pl.DataFrame(
        [
            pl.Series(name, np.concatenate([part[name] for part in parts]), nan_to_null=True)
            for name in [*statistic.columns, "n_draws"]
        ]
    )


def _merge(source: Source, futures: Sequence[_Task], statistic: Statistic) -> Scored:
    tables, ledger, sums = [], SeenDraws(), dict[str, NDArray[np.float64]]()
    with progress(f"Scoring {source.label}", len(futures)) as advance:
        for future in futures:
            while isinstance(future, Future) and wait([future], timeout=0.2).not_done:
                check_wanted()
            (table, seen, own), learned = future.result()
            source.learned.update(learned)
            tables.append(table)
            ledger.faults += seen.faults
            for sample in seen.samples.values():
                ledger.note(sample, statistic.rules)
            sums |= {model: values + sums.get(model, 0) for model, values in own.items()}
            advance(1)
    table = pl.concat(tables)
    return Scored(table if source.keeps_order else table.sort("model", "obs"), ledger, sums)
