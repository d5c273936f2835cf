"""What all scoring verbs share: from sources and a statistic to the pointwise table."""

import copy
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from polars_loo.engine.driver import SeenDraws
from polars_loo.engine.statistic import Scored, Statistic, empty_table, score
from polars_loo.frames import repeated
from polars_loo.observations import Facts
from polars_loo.pointwise.reliability import Unreliable, verdict_columns
from polars_loo.runtime.lazy import conditions_on, deferred, excludes_model
from polars_loo.schema import LOO, POINTWISE, key_columns, stack_models
from polars_loo.sources import Source


@dataclass(frozen=True)
class Method:
    """A way to score observations."""

    name: str
    statistic: Statistic
    """Gives the pointwise columns that apply, and `verdict`."""
    extras: Sequence[str] = ()
    """Its further columns."""

    def select(self, computed: pl.DataFrame) -> pl.DataFrame:
        """`model` and `obs` if they are there, the pointwise schema, and the extras.

        It is put together from Series: a query would cost more than scoring a small model.
        """
        made = verdict_columns(computed["verdict"].to_numpy())
        columns = {column.name: column for column in [*made, *computed.get_columns()]}
        constants = {"target": LOO, "method": self.name}
        for name, dtype in POINTWISE.items():
            if name not in columns:
                columns[name] = repeated(name, constants.get(name), dtype, computed.height)
        order = ("model", "obs", *POINTWISE, *self.extras)
        return pl.DataFrame([columns[name] for name in order if name in columns])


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
        if excludes_model(predicate, self.source.model):
            return None
        columns = self.skippable() - (set() if self.source.model is None else {"model"})
        # A lazy result may be collected several times at once, so each run has its own source.
        source, condition = self.source.replace(), conditions_on(predicate, columns)
        job = copy.copy(self)
        job.facts = copy.copy(self.facts)
        job.source = job.facts.source = source if condition is None else source.restrict(condition)
        return job

    def finish(self, source: Source, scored: Scored, method: Method) -> pl.DataFrame:
        """Also called with no rows, for the schema."""
        table = method.select(scored.table)
        if (y := self.facts.response(table, self.y)) is not None:
            table = table.hstack([y])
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
    model, obs, *results = table.get_columns()
    beside = [part for name, part in key_columns(obs, key).items() if name not in table.columns]
    return pl.DataFrame([model, obs, *beside, *results]) if beside else table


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
            job.finish(source, Scored(empty_table(source, method.statistic), SeenDraws()), method)
        )
    schema = stack_models(empties).schema
    return deferred(name, schema, tables) if lazy else stack_models(list(tables()))
