"""A variable put aside so that a few draws of all observations can be read back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.engine.checks import Sample
from polars_loo.engine.driver import Rules, as_it_is, run
from polars_loo.runtime.spill import Spilled, SpillFile
from polars_loo.schema import obs_of
from polars_loo.sources import Block, Source

Positions = NDArray[np.intp]
Chooser = Callable[[str, int], Positions]
"""Which draws will be read, in rising order, given a model's name and its number of draws."""


class _Spilled(NamedTuple):
    """The kept draws of some observations, one draw after another."""

    width: int
    values: dict[str, Spilled]


class ByDraw:
    """One model's values. Those that the source has in memory anyway are not copied."""

    def __init__(self, source: Source, spill: SpillFile, n_draws: int, kept: Positions) -> None:
        self.n_draws, self._kept = n_draws, kept
        self._source, self._spill = source, spill
        self._keys: list[pl.Series] = []
        self._waiting: list[Block] = []
        self._tiles: list[Block | _Spilled] = []

    def add(self, block: Block) -> int:
        """Returns the bytes that it holds until `flush`."""
        self._keys.append(obs_of(block.keys))
        if all(map(self._source.holds, block.values.values())):
            self.flush()
            self._tiles.append(block)
            return 0
        self._waiting.append(block)
        return sum(values.nbytes for values in block.values.values())

    def flush(self) -> None:
        if not self._waiting:
            return
        blocks, self._waiting, spilled = self._waiting, [], {}
        for name in blocks[0].values:
            tile = _side_by_side([(block.values[name], self._kept) for block in blocks])
            spilled[name] = self._spill.put(tile)
        self._tiles.append(_Spilled(sum(block.keys.height for block in blocks), spilled))

    def obs(self) -> pl.Series:
        return pl.concat(self._keys, rechunk=True)

    def batches(self, positions: Positions) -> Iterator[Positions]:
        """Some draws, in amounts to `read` at once."""
        draw_bytes, limits = 8 * sum(map(len, self._keys)), settings()
        # Large amounts use more of each cache line, of each read from disk and of each huge page.
        share = max(len(positions) // limits.workers, 32) * draw_bytes
        # What is read back from the spill is held twice, and on top of the spill's own memory.
        most = limits.batch_bytes // (4 if any(isinstance(t, _Spilled) for t in self._tiles) else 1)
        room = min(max(share, limits.block_bytes), most)
        step = max(1, room // draw_bytes)
        return (positions[start : start + step] for start in range(0, len(positions), step))

    def read(self, name: str, positions: Positions) -> NDArray[np.float64]:
        """A draws × observations matrix, whose columns are in the order of `obs`."""
        rows = np.searchsorted(self._kept, positions)
        start, stop, parts = int(rows[0]), int(rows[-1]) + 1, []
        for tile in self._tiles:
            if isinstance(tile, Block):
                parts.append((tile.values[name], positions))
            else:
                values = self._spill.get(tile.values[name], start * tile.width, stop * tile.width)
                parts.append((values.reshape(-1, tile.width).T, rows - start))
        return _side_by_side(parts)


def _side_by_side(parts: Sequence[tuple[NDArray[Any], Positions]]) -> NDArray[np.float64]:
    """Some columns of each observations × draws matrix, as one draws × observations matrix."""
    from polars_loo.kernels.layout import pick_columns

    out, start = np.empty((len(parts[0][1]), sum(len(values) for values, _ in parts))), 0
    for values, columns in parts:
        pick_columns(values, columns, out, start)
        start += len(values)
    return out


class _Models:
    """The sink of `by_draw`."""

    def __init__(self, source: Source, choose: Chooser | None) -> None:
        self._source, self._choose, self._spill, self._held = source, choose, SpillFile(), 0
        self.found: dict[str, ByDraw] = {}

    def add(self, sample: Sample, block: Block) -> None:
        if (name := sample.model) not in self.found:
            block.need_draw_order("follow one draw across the observations")
            count = len(block.draws)
            kept = self._choose(name, count) if self._choose else np.arange(count)
            self.found[name] = ByDraw(self._source, self._spill, count, kept)
        self._held += self.found[name].add(block)
        if self._held > settings().batch_bytes:
            self.flush()

    def flush(self) -> None:
        self._held = 0
        for model in self.found.values():
            model.flush()

    def close(self) -> None:
        self._spill.close()


def by_draw(
    source: Source, rules: Rules, cleanup: ExitStack, choose: Chooser | None = None
) -> dict[str, ByDraw]:
    """Each model of a source, readable until `cleanup` closes."""
    cleanup.callback(source.close)
    sink = partial(_Models, source, choose)
    models, _ = run(source, as_it_is, sink, replace(rules, any_layout=True))
    cleanup.callback(models.close)
    models.flush()
    return dict(sorted(models.found.items()))
