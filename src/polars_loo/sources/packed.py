"""The layout that `convert` writes: a List of draws per observation, and which draws those are."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import polars as pl

from ..errors import InputError
from .base import Block, Draws, Loader
from .columns import DRAW_LABELS
from .lists import Lists


def describe(draws: Draws) -> str:
    """JSON text: `[chain, first draw, step, count]` for each run of draws; null if unordered."""
    if not draws.ordered:
        return "null"
    runs: list[list] = []
    for chain, draw in draws.ids.iter_rows():
        run = runs[-1] if runs and runs[-1][0] == chain and isinstance(draw, int) else None
        if run and (run[3] == 1 or draw == run[1] + run[2] * run[3]):
            run[2:] = (draw - run[1]) // run[3], run[3] + 1
        else:
            runs.append([chain, draw, 1, 1])
    return json.dumps(runs, separators=(",", ":"), default=str)


@lru_cache(maxsize=64)
def _described(text: str, n_draws: int) -> Draws | None:
    """None if the text is not a description of so many draws."""
    try:
        if (runs := json.loads(text)) is None:
            return Draws.of(None, np.arange(n_draws), ordered=False)
        if min(run[3] for run in runs) < 1 or sum(run[3] for run in runs) != n_draws:
            return None
        if not all(isinstance(run[0], int | float | str) for run in runs):
            return None
        chains = [chain for chain, _, _, count in runs for _ in range(count)]
        numbers = [first + step * np.arange(count) for _, first, step, count in runs]
        return Draws.of(chains, np.concatenate(numbers))
    except (ValueError, TypeError, LookupError, OverflowError):
        return None


@dataclass(eq=False, kw_only=True)
class Packed(Lists):
    """Its table takes the description for the chain, so each block comes with just one."""

    def loaders(self) -> Iterator[Loader]:
        return (partial(self._labelled, load) for load in super().loaders())

    def _labelled(self, load: Loader) -> list[Block]:
        return [replace(block, draws=self._draws(block.draws)) for block in load()]

    def _draws(self, by_position: Draws) -> Draws:
        if (draws := _described(by_position.ids["chain"][0], len(by_position))) is None:
            raise InputError(
                f"{self.label}: column {DRAW_LABELS!r} does not describe the {len(by_position):,} "
                "draws in its row. Convert the source again, or drop that column and use n_chains=."
            )
        return draws


def is_packed(schema: pl.Schema) -> bool:
    has_lists = DRAW_LABELS in schema and any(isinstance(kind, pl.List) for kind in schema.values())
    return has_lists and schema[DRAW_LABELS] == pl.String
