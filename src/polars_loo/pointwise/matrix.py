"""The models × observations matrix of elpd, on disk if it does not fit the budget."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.pointwise.table import Pointwise
from polars_loo.runtime.lazy import stream
from polars_loo.runtime.spill import SpillFile
from polars_loo.runtime.threads import check_wanted


class Matrix:
    """Models are in the order of `table.models`; observations by group, then by key."""

    def __init__(self, table: Pointwise) -> None:
        keys = table.first["obs", *table.by]
        keys = keys.sort(*table.by, "obs", nulls_last=True)
        ends = [keys.height]
        if table.by:
            ends = keys.group_by(table.by, maintain_order=True).len()["len"].cum_sum().to_list()
        self.groups = list(map(slice, [0, *ends[:-1]], ends, strict=True))
        """The columns of each group, in the order in which `ranked` puts the groups."""
        self._spill = table.cleanup.enter_context(closing(SpillFile()))
        self._width = keys.height
        # Rows are matched to the columns by key, as many models at a time as fit the budget.
        self._step = max(1, settings().memory_budget // 8 // (8 * self._width))
        places = keys[["obs"]].with_row_index("column")
        self._chunks = [
            self._spill.put(self._chunk(table, table.models[first : first + self._step], places))
            for first in range(0, len(table.models), self._step)
        ]

    def take(self, models: Sequence[int], columns: slice) -> NDArray[np.float64]:
        out = np.empty((len(models), columns.stop - columns.start))
        for row, model in enumerate(models):
            out[row] = self._row(model, columns)
        return out

    def _chunk(
        self, table: Pointwise, models: list[str], places: pl.DataFrame
    ) -> NDArray[np.float64]:
        check_wanted()
        chunk, frame = np.empty((len(models), self._width)), table.of(*models)
        cells = table.beside(frame.select("model", "obs", "elpd"), places)
        for batch in stream(cells) if chunk.size > 2**20 else [table.collect(cells)]:
            runs = batch["model"].rle().struct.unnest()
            codes = runs["value"].cast(pl.Enum(models)).to_physical().to_numpy()
            row = np.repeat(codes, runs["len"].to_numpy())
            chunk[row, batch["column"].to_numpy()] = batch["elpd"].to_numpy()
        return chunk

    def _row(self, model: int, columns: slice) -> NDArray[np.float64]:
        chunk, start = self._chunks[model // self._step], model % self._step * self._width
        return self._spill.get(chunk, start + columns.start, start + columns.stop)
