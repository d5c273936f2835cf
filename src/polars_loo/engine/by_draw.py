"""A variable put aside so that a few draws of all observations can be read back."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..config import settings
from ..schema import obs_of
from ..scratch import Shelf, Shelved
from ..sources import Block, Draws, Source
from .derived import need_draw_labels
from .fold import Done, Rules, fold


@dataclass
class ByDraw:
    """One model's values."""

    shelf: Shelf
    draws: Draws
    keys: list[pl.Series] = field(default_factory=list)
    _waiting: list[Block] = field(default_factory=list)
    _tiles: list[tuple[int, dict[str, Shelved]]] = field(default_factory=list)

    def add(self, block: Block) -> None:
        self.keys.append(obs_of(block.keys))
        self._waiting.append(block)

    def flush(self) -> None:
        from ..kernels.layout import contiguous

        if self._waiting:
            stacked = {
                name: np.concatenate([block.values[name] for block in self._waiting])
                for name in self._waiting[0].values
            }
            tiles = {name: self.shelf.put(contiguous(rows.T)) for name, rows in stacked.items()}
            self._tiles.append((sum(block.keys.height for block in self._waiting), tiles))
            self._waiting = []

    def read(self, name: str, start: int, stop: int) -> NDArray[np.float64]:
        """A draws × observations matrix, whose columns are in the order of `keys`."""
        return np.hstack(
            [
                self.shelf.get(tiles[name], start * width, stop * width).reshape(-1, width)
                for width, tiles in self._tiles
            ]
        )


def by_draw(source: Source, rules: Rules, cleanup: ExitStack) -> dict[str, ByDraw]:
    """Each model of a source, readable until `cleanup` closes."""
    cleanup.callback(source.close)
    shelf = cleanup.enter_context(closing(Shelf()))

    def gather(results: Iterator[Done[Block]]) -> dict[str, ByDraw]:
        models: dict[str, ByDraw] = {}
        held = 0
        for _, _, block in results:
            need_draw_labels(block, "follow one draw across the observations")
            models.setdefault(block.model, ByDraw(shelf, block.draws)).add(block)
            held += sum(values.nbytes for values in block.values.values())
            if held > settings().batch_bytes:
                held = 0
                for model in models.values():
                    model.flush()
        for model in models.values():
            model.flush()
        return dict(sorted(models.items()))

    return fold(source, lambda block: block, gather, rules)[0]
