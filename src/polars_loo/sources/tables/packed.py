"""The layout that `convert` writes: a List of draws per observation, and which draws those are."""

import json
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import polars as pl

from polars_loo.errors import InputError
from polars_loo.sources.base import Block, DrawIndex, Loader
from polars_loo.sources.columns import DRAW_LABELS
from polars_loo.sources.tables.lists import Lists


@dataclass
class _Run:
    """Evenly spaced draws of one chain."""

    chain: Any
    first: Any
    step: int = 1
    count: int = 1

    def extend(self, chain: Any, draw: Any) -> bool:
        """Take in a draw, if it comes next."""
        if chain != self.chain or not isinstance(draw, int):
            return False
        if self.count == 1:
            self.step = draw - self.first
        elif draw != self.first + self.step * self.count:
            return False
        self.count += 1
        return True


def describe_draws(draws: DrawIndex) -> str:
    """JSON text: `[chain, first draw, step, count]` for each run of draws; null if unordered."""
    if not draws.ordered:
        return "null"
    runs: list[_Run] = []
    for chain, draw in draws.ids.iter_rows():
        if not (runs and runs[-1].extend(chain, draw)):
            runs.append(_Run(chain, draw))
    return json.dumps(list(map(astuple, runs)), separators=(",", ":"), default=str)


@lru_cache(maxsize=64)
def _described(text: str, n_draws: int) -> DrawIndex | None:
    """None if the text is not a description of so many draws."""
    try:
        if (parsed := json.loads(text)) is None:
            return DrawIndex.of(None, np.arange(n_draws), ordered=False)
        runs = [_Run(chain, first, step, count) for chain, first, step, count in parsed]
        if min(run.count for run in runs) < 1 or sum(run.count for run in runs) != n_draws:
            return None
        if not all(isinstance(run.chain, int | float | str) for run in runs):
            return None
        chains = [run.chain for run in runs for _ in range(run.count)]
        numbers = [run.first + run.step * np.arange(run.count) for run in runs]
        return DrawIndex.of(chains, np.concatenate(numbers))
    except ValueError, TypeError, LookupError, OverflowError:
        return None


@dataclass(eq=False, kw_only=True)
class Packed(Lists):
    """Its table takes the description for the chain, so each block comes with just one."""

    def loaders(self) -> Iterator[Loader]:
        return (partial(self._labelled, load) for load in super().loaders())

    def _labelled(self, load: Loader) -> list[Block]:
        return [replace(block, draws=self._draws(block.draws)) for block in load()]

    def _draws(self, by_position: DrawIndex) -> DrawIndex:
        if (draws := _described(by_position.ids["chain"][0], len(by_position))) is None:
            raise InputError(
                f"{self.label}: column {DRAW_LABELS!r} does not describe the {len(by_position):,} "
                "draws in its row. Convert the source again, or drop that column and use n_chains=."
            )
        return draws


def is_packed(schema: pl.Schema) -> bool:
    has_lists = DRAW_LABELS in schema and any(isinstance(kind, pl.List) for kind in schema.values())
    return has_lists and schema[DRAW_LABELS] == pl.String
