"""Sources made from other sources: sums within groups, and variables joined on their keys."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import polars as pl

from polars_loo.config import settings
from polars_loo.engine.checks import Sample, SeenDraws
from polars_loo.engine.driver import Rules, run
from polars_loo.frames import as_rows, distinct
from polars_loo.keys import as_key_type
from polars_loo.observations import Grouping
from polars_loo.schema import DEFAULT_MODEL, PRIVATE, common_obs_type, obs_of, obs_type
from polars_loo.sources.base import Block, Loader, Source

if TYPE_CHECKING:
    from polars_loo.engine.regroup import Regrouper

GROUP_LOG_LIK = "group_log_lik"


class Sums(NamedTuple):
    source: Source
    """With the group as its key. It is to be closed."""
    members: dict[str, pl.DataFrame]
    """By model: each `obs` in order and, as PRIVATE, its group."""
    seen: SeenDraws


class _Members:
    """A sink that notes each observation's group, as the sums go by."""

    def __init__(self, regrouper: Regrouper) -> None:
        self._inlet = regrouper.inlet()
        self.found: dict[str, list[pl.DataFrame]] = {}

    def add(self, sample: Sample, result: tuple[Block, pl.Series]) -> None:
        sums, groups = result
        self._inlet.add(sample, sums)
        members = pl.DataFrame([obs_of(sample.keys), groups.alias(PRIVATE)])
        self.found.setdefault(sample.model, []).append(members)

    def close(self) -> None:
        self._inlet.close()


def summed(source: Source, grouping: Grouping, rules: Rules, variables: Sequence[str]) -> Sums:
    """Add up some variables within each group."""
    from polars_loo.engine.regroup import Regrouper
    from polars_loo.kernels.jit import readonly
    from polars_loo.kernels.layout import add_rows

    def add_up(block: Block) -> tuple[Block, pl.Series]:
        block.need_draw_order("add up several observations")
        groups = grouping.of(block.model, block.obs)
        firsts, which = distinct(labels := obs_of(groups))
        sums = {name: np.zeros((len(firsts), len(block.draws))) for name in variables}
        for name, out in sums.items():
            add_rows(which, readonly(block[name]), out)
        return Block(block.model, groups[as_rows(firsts)], block.draws, sums), labels

    sums = Regrouper.like(source, key=grouping.key, variables=tuple(variables), summing=True)
    with ExitStack() as on_failure:
        on_failure.callback(sums.close)
        own_rules = replace(rules, nan_column=None, ragged=False)
        sink, seen = run(source, add_up, partial(_Members, sums), own_rules)
        on_failure.pop_all()
    members = {model: pl.concat(parts).sort("obs") for model, parts in sink.found.items()}
    return Sums(sums.replace(restricted=True), members, seen)


@dataclass(eq=False, kw_only=True)
class _SharedWithinGroups(Source):
    sums: Sums

    def loaders(self) -> Iterator[Loader]:
        for load in self.sums.source.loaders():
            for block in load():
                groups = block.obs.to_frame(PRIVATE).with_row_index("row")
                members = self.sums.members[block.model].join(groups, on=PRIVATE)
                step = max(1, settings().block_bytes // (8 * len(block.draws)))
                yield from (
                    partial(self._spread, block, rows) for rows in members.iter_slices(step)
                )

    def _spread(self, block: Block, members: pl.DataFrame) -> list[Block]:
        values = {GROUP_LOG_LIK: block["log_lik"][members["row"].to_numpy()]}
        return [Block(block.model, _keys_from(members["obs"], self.key), block.draws, values)]


def beside_group_sums(source: Source, sums: Sums) -> Source:
    """Each observation with GROUP_LOG_LIK, the summed log-likelihood of its whole group."""
    shared = _SharedWithinGroups(
        label=source.label,
        model=source.model,
        key=source.key,
        variables=(GROUP_LOG_LIK,),
        restricted=True,
        sums=sums,
    )
    return joined([source, shared])


def _keys_from(obs: pl.Series, key: pl.Schema) -> pl.DataFrame:
    """Key columns of these names and types, from an `obs` that matches them by value."""
    obs = as_key_type(obs, obs_type(key))
    return obs.to_frame(key.names()[0]) if len(key) == 1 else obs.struct.unnest()


@dataclass(eq=False, kw_only=True)
class _Joined(Source):
    """The first input says which models there are."""

    inputs: Sequence[Source]
    surely_whole: bool = True
    _filled: Source | None = field(default=None, init=False)

    def loaders(self) -> Iterator[Loader]:
        from polars_loo.engine.regroup import Regrouper

        if self._filled is None:
            self._filled = regrouper = Regrouper.like(self)
            rules, models = Rules(unchecked=True, ragged=True), set[str]()
            for source in self.inputs:
                run(source, partial(self._relabelled, source, models), regrouper.inlet, rules)
        return self._filled.loaders()

    def _relabelled(self, source: Source, models: set[str], block: Block) -> Block:
        block.need_draw_order("match its draws with those of the other input")
        model, keys = block.model, _keys_from(block.obs, self.key)
        if source is self.inputs[0]:
            models.add(model)
        elif source.model == DEFAULT_MODEL and len(models) == 1:
            (model,) = models
        return replace(block, model=model, keys=keys if model in models else keys.clear())

    def lookup(self, columns: Sequence[str]) -> pl.DataFrame:
        return next(s for s in self.inputs if set(columns) <= set(s.extras)).lookup(columns)

    def draw_stats(self) -> pl.DataFrame:
        return self.inputs[0].draw_stats()

    def can_travel(self) -> bool:
        return all(source.can_travel() for source in self.inputs)

    def close(self) -> None:
        if self._filled:
            self._filled.close()
            self._filled = None
        for source in self.inputs:
            source.close()


def joined(inputs: Sequence[Source]) -> Source:
    """The variables of several sources, matched on model, key, chain and draw."""
    first, *others = inputs
    owners = ["the draws", *["the predictive draws"] * len(others)]
    dtype = common_obs_type(zip(owners, (s.some_keys()[1] for s in inputs), strict=True))
    several = isinstance(dtype, pl.Struct) and len(first.key) > 1
    return _Joined(
        label=first.label,
        model=first.model,
        key=pl.Schema(
            cast(pl.Struct, dtype).to_schema() if several else {first.key.names()[0]: dtype}
        ),
        variables=tuple(dict.fromkeys(name for source in inputs for name in source.variables)),
        extras=pl.Schema({n: kind for source in inputs[::-1] for n, kind in source.extras.items()}),
        keys=first.keys,
        positional=first.positional,
        groupings=first.groupings,
        keeps_order=first.keeps_order,
        restricted=first.restricted,
        sampler=first.sampler,
        inputs=inputs,
    )
