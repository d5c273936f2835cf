"""What all scoring verbs share: from sources and a statistic to the pointwise table."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from ..engine.fold import Ledger
from ..engine.lazy import conditions_on, deferred
from ..engine.statistic import Scored, Statistic, empty_table, score
from ..schema import POINTWISE, key_parts, stack_models
from ..sources import Source
from .facts import Facts
from .reliability import Unreliable


@dataclass(frozen=True)
class Method:
    """A way to score observations."""

    statistic: Statistic
    columns: Mapping[str, pl.Expr]
    """Result columns, from the statistic's. The statistic's own pointwise columns need no entry."""

    def select(self, computed: pl.DataFrame) -> pl.DataFrame:
        """The pointwise schema, and then any further columns; `model` and `obs` stay in front."""
        present = set(computed.columns)
        standard = {
            name: pl.col(name) if name in present else pl.lit(None, dtype)
            for name, dtype in POINTWISE.items()
        }
        return computed.select(
            *(name for name in ("model", "obs") if name in present), **{**standard, **self.columns}
        )


class Job:
    """One source on its way to a pointwise table."""

    def __init__(self, source: Source, data: Any, y: str | pl.Expr | None) -> None:
        self.source, self.facts, self.y = source, Facts(source, data), y

    def prepared(self, *, read: bool) -> Source:
        """The source to score, made anew for each run; or, without `read`, one of its schema."""
        return self.source

    def planned(self, statistic: Statistic, executor: Executor | None) -> tuple[Source, Statistic]:
        """What to run."""
        return self.prepared(read=True), statistic

    def skippable(self) -> set[str]:
        """The columns on which a filter cannot change the rows that it keeps."""
        # Only all keys together show that `data=` is numbered differently.
        alone = self.facts.data is None and not isinstance(self.y, pl.Expr)
        return {"model", "obs", *(set(self.source.key) - {*POINTWISE, "y"})} if alone else {"model"}

    def restricted(self, predicate: pl.Expr | None) -> Self | None:
        """The job less what a predicate excludes; None if that is all of it."""
        columns = self.skippable()
        if self.source.model is not None:
            on_model = conditions_on(predicate, {"model"})
            if (
                on_model is not None
                and pl.DataFrame({"model": [self.source.model]}).filter(on_model).is_empty()
            ):
                return None
            columns -= {"model"}
        if (condition := conditions_on(predicate, columns)) is None:
            return self
        job = copy.copy(self)
        job.facts = copy.copy(self.facts)
        job.source = job.facts.source = self.source.restrict(condition)
        return job

    def finish(self, source: Source, scored: Scored, method: Method) -> pl.DataFrame:
        """Also called with no rows, for the schema."""
        table = method.select(scored.table)
        if (y := self.facts.response(table, self.y)) is not None:
            table = table.with_columns(y)
        table = with_key_columns(table, source.key.names())
        if self.facts.data:
            # Dropped observations count too: without its first, a range from 0 fits one from 1.
            keys = pl.concat([table["obs"], *(fault.obs for fault in scored.ledger.faults)])
            covariates = self.facts.data.rows_for(keys).head(table.height)
            table = table.hstack(
                [column for column in covariates if column.name not in table.columns]
            )
        return table


def with_key_columns(table: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Put key columns beside `obs`, unless a result column has their name."""
    beside = {name: part for name, part in key_parts(key).items() if name not in table.columns}
    if not beside:
        return table
    return table.select(
        "model",
        "obs",
        *(part.alias(name) for name, part in beside.items()),
        pl.exclude("model", "obs"),
    )


def run(
    name: str, jobs: Sequence[Job], method: Method, *, lazy: bool, executor: Executor | None
) -> Any:
    """The pointwise table of some jobs, as a LazyFrame or a DataFrame."""

    def tables(predicate: pl.Expr | None = None) -> Iterator[pl.DataFrame]:
        wanted = [kept for job in jobs if (kept := job.restricted(predicate))]
        unreliable = Unreliable()
        with ExitStack() as cleanup:
            for job in wanted:
                cleanup.callback(job.source.close)
            plans = [job.planned(method.statistic, executor) for job in wanted]
            sources = [source for source, _ in plans]
            results = cleanup.enter_context(
                closing(score(sources, [own for _, own in plans], executor))
            )
            for job, source, scored in zip(wanted, sources, results, strict=True):
                table = job.finish(source, scored, method)
                source.close()
                unreliable.add(table)
                if job is wanted[-1]:  # Polars need not come back after the last table.
                    unreliable.warn()
                yield table

    if not lazy and len(jobs) == 1:
        return stack_models(list(tables()))
    # This also shows, before any work is done, a missing column or keys that cannot be matched.
    empties = []
    for job in jobs:
        source = job.prepared(read=False)
        empties.append(
            job.finish(source, Scored(empty_table(source, method.statistic), Ledger()), method)
        )
    schema = stack_models(empties).schema
    return deferred(name, schema, tables) if lazy else stack_models(list(tables()))
