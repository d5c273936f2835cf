"""The models × observations matrix of elpd, on disk if it does not fit the budget."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..config import settings
from ..interrupts import check_wanted
from ..scratch import Shelf
from ..sources.batches import stream
from .rows import Rows


class Matrix:
    """Models are in the order of `rows.models`; observations by group, then by key."""

    def __init__(self, rows: Rows) -> None:
        keys = rows.first["obs", *rows.by].sort(*rows.by, "obs", nulls_last=True)
        self._width = keys.height
        self._sizes = (
            keys.group_by(rows.by, maintain_order=True).len() if rows.by else keys.select(pl.len())
        )
        self._shelf = rows.cleanup.enter_context(closing(Shelf()))
        self._step = max(1, settings().memory_budget // 8 // (8 * self._width))
        self._chunks = []
        places = keys.lazy().select("obs").with_row_index("column")
        for first in range(0, len(rows.models), self._step):
            check_wanted()
            models = rows.models[first : first + self._step]
            chunk, frame = (
                np.empty((len(models), self._width)),
                rows.frame.select("model", "obs", "elpd"),
            )
            if len(models) < len(rows.models):
                frame = frame.filter(
                    pl.col("model").is_between(pl.lit(models[0]), pl.lit(models[-1]))
                )
            cells = frame.join(places, on="obs", build_side="force_right")
            for batch in stream(cells) if chunk.size > 2**20 else [cells.collect()]:
                runs = batch["model"].rle().struct.unnest()
                row = np.repeat(
                    runs["value"].cast(pl.Enum(models)).to_physical().to_numpy(),
                    runs["len"].to_numpy(),
                )
                chunk[row, batch["column"].to_numpy()] = batch["elpd"].to_numpy()
            self._chunks.append(self._shelf.put(chunk))

    def groups(self) -> Iterator[slice]:
        """The columns of each group, in the order in which `ranked` puts the groups."""
        ends = self._sizes["len"].cum_sum().to_list()
        return map(slice, [0, *ends], ends)

    def take(self, models: Sequence[int], columns: slice) -> NDArray[np.float64]:
        out = np.empty((len(models), columns.stop - columns.start))
        for row, model in enumerate(models):
            chunk, start = self._chunks[model // self._step], model % self._step * self._width
            out[row] = self._shelf.get(chunk, start + columns.start, start + columns.stop)
        return out
