"""Sources made from other sources: sums within groups, and variables joined on their keys."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polars_loo.config import settings
from polars_loo.engine.driver import Done, Rules, fold
from polars_loo.errors import InputError
from polars_loo.frames import as_rows, counts_up, distinct
from polars_loo.keys import as_key_type
from polars_loo.schema import DEFAULT_MODEL, PRIVATE, common_obs_type, obs_of, obs_type
from polars_loo.sources import Block, BlockSource, Loader, Source

if TYPE_CHECKING:
    from polars_loo.engine.regroup import Regrouper


def need_draw_labels(block: Block, purpose: str) -> None:
    if not block.draws.ordered:
        raise InputError(
            f"Model {block.model!r} has no draw column, which is needed to {purpose}. "
            "Add one, or name it with draw=."
        )


@dataclass(eq=False, kw_only=True)
class _Regrouped(BlockSource):
    """Blocks that are poured into a regrouper when first asked for."""

    inputs: Sequence[Source]
    rules: Rules
    _filled: Regrouper | None = field(default=None, init=False)

    def _pour(self, source: Source, change: Callable[[Block], Block], regrouper: Regrouper) -> None:
        def gather(results: Iterator[Done[Block]]) -> None:
            regrouper.add_blocks(source, (done.result for done in results))

        fold(source, change, gather, self.rules)

    def _start(self, *, summing: bool = False) -> Regrouper:
        from polars_loo.engine.regroup import Regrouper

        self._filled = Regrouper(self.label, summing=summing)
        return self._filled

    def can_travel(self) -> bool:
        return all(source.can_travel() for source in self.inputs)

    def close(self) -> None:
        if self._filled:
            self._filled.close()
            self._filled = None
        for source in self.inputs:
            source.close()


GROUP_LOG_LIK = "group_log_lik"
Grouping = Callable[[str, pl.Series], pl.DataFrame]
"""Gives the group columns for a model's name and some of its `obs`."""


@dataclass(eq=False, kw_only=True)
class Summed(_Regrouped):
    """The sum of the log-likelihood within each group, with the group as its key."""

    grouping: Grouping

    def loaders(self) -> Iterator[Loader]:
        if self._filled is None:
            self._pour(self.inputs[0], self._sums, self._start(summing=True))
        assert self._filled
        return self._filled.loaders()

    def _sums(self, block: Block) -> Block:
        from polars_loo.kernels.jit import readonly
        from polars_loo.kernels.layout import add_rows

        need_draw_labels(block, "add up the observations of a group")
        obs = obs_of(block.keys)
        groups = self.grouping(block.model, obs)
        labels = obs_of(groups)
        self.learned.setdefault(block.model, []).append(pl.DataFrame([obs, labels.alias(PRIVATE)]))
        firsts, which = distinct(labels)
        sums = np.zeros((len(firsts), len(block.draws)))
        add_rows(which, readonly(block.values["log_lik"]), sums)
        return Block(block.model, groups[as_rows(firsts)], block.draws, {"log_lik": sums})

    def membership(self, model: str) -> pl.DataFrame:
        """Once it is read: each `obs` of a model and, as PRIVATE, its group."""
        members = pl.concat(self.learned[model], rechunk=True)
        self.learned[model] = [
            members if counts_up(members["obs"]) else members.unique("obs").sort("obs")
        ]
        return self.learned[model][0]


def summed(source: Source, grouping: Grouping, key: pl.Schema, rules: Rules) -> Summed:
    return Summed(
        label=source.label,
        model=source.model,
        key=key,
        variables=("log_lik",),
        restricted=source.restricted,
        inputs=[source],
        rules=replace(rules, marks=None, ragged=False),
        grouping=grouping,
    )


@dataclass(eq=False, kw_only=True)
class SharedWithinGroups(BlockSource):
    """Each observation with the summed log-likelihood of its whole group."""

    sums: Summed

    def loaders(self) -> Iterator[Loader]:
        for load in self.sums.loaders():
            for block in load():
                groups = obs_of(block.keys).to_frame(PRIVATE).with_row_index("row")
                members = self.sums.membership(block.model).join(groups, on=PRIVATE)
                step = max(1, settings().block_bytes // (8 * len(block.draws)))
                yield from (
                    partial(self._spread, block, rows) for rows in members.iter_slices(step)
                )

    def _spread(self, block: Block, members: pl.DataFrame) -> list[Block]:
        values = block.values["log_lik"][members["row"].to_numpy()]
        return [
            Block(
                block.model,
                keys_from(members["obs"], self.key),
                block.draws,
                {GROUP_LOG_LIK: values},
            )
        ]

    def can_travel(self) -> bool:
        return self.sums.can_travel()

    def close(self) -> None:
        self.sums.close()


def keys_from(obs: pl.Series, key: pl.Schema) -> pl.DataFrame:
    """Key columns of these names and types, from an `obs` that matches them by value."""
    obs = as_key_type(obs, obs_type(key))
    return obs.to_frame(key.names()[0]) if len(key) == 1 else obs.struct.unnest()


@dataclass(eq=False, kw_only=True)
class Joined(_Regrouped):
    """The variables of several sources, matched on model, key, chain and draw.

    The first source says which models there are.
    """

    def loaders(self) -> Iterator[Loader]:
        if self._filled is None:
            regrouper, models = self._start(), set[str]()
            for source in self.inputs:
                self._pour(source, partial(self._relabelled, source, models), regrouper)
        assert self._filled
        return self._filled.loaders()

    def _relabelled(self, source: Source, models: set[str], block: Block) -> Block:
        need_draw_labels(block, "match its draws with those of the other input")
        model, keys = block.model, keys_from(obs_of(block.keys), self.key)
        if source is self.inputs[0]:
            models.add(model)
        elif source.model == DEFAULT_MODEL and len(models) == 1:
            (model,) = models
        return replace(block, model=model, keys=keys if model in models else keys.clear())

    def lookup(self, columns: Sequence[str]) -> pl.DataFrame:
        return next(s for s in self.inputs if set(columns) <= set(s.extras)).lookup(columns)


def joined(inputs: Sequence[Source]) -> Joined:
    first = inputs[0]
    dtype = common_obs_type([source.key for source in inputs], "the draws and the predictive draws")
    key = (
        dtype.to_schema()
        if isinstance(dtype, pl.Struct) and len(first.key) > 1
        else {first.key.names()[0]: dtype}
    )
    return Joined(
        label=first.label,
        model=first.model,
        key=pl.Schema(key),
        variables=tuple(dict.fromkeys(name for source in inputs for name in source.variables)),
        extras=pl.Schema(
            {name: dtype for source in inputs[::-1] for name, dtype in source.extras.items()}
        ),
        keeps_order=first.keeps_order,
        restricted=first.restricted,
        inputs=inputs,
        rules=Rules(unchecked=True, ragged=True),
    )
