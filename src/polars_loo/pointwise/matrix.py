"""The models × observations matrix of a column, on disk if it does not fit the budget."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.frames import counts_up
from polars_loo.pointwise.table import COUNT, Pointwise
from polars_loo.pointwise.units import Floats, Units
from polars_loo.runtime.lazy import stream
from polars_loo.runtime.spill import SpillFile
from polars_loo.runtime.threads import check_wanted
from polars_loo.schema import N_PAST, PRIVATE


class Matrix:
    """Models are in the order of `table.models`; observations by group, cluster, time and key.

    A model is not read until it is asked for. `change` may make the column from whole models' rows.
    """

    def __init__(
        self,
        table: Pointwise,
        column: str = "elpd",
        change: Callable[[pl.LazyFrame], pl.LazyFrame] = pl.LazyFrame.lazy,
    ) -> None:
        self._table, self._column, self._change = table, column, change
        self._width = table.first.height
        self._held: dict[int, tuple[Any, int]] = {}
        self.models_at_once = max(1, settings().memory_budget // 8 // (8 * self._width))

    @cached_property
    def keys(self) -> pl.DataFrame:
        """What describes each column, and as PRIVATE its row among the first model's."""
        table = self._table
        order = [*table.by, *table.cluster, *{N_PAST} & table.columns, "obs"]
        keys = table.first.select(*order, *{COUNT} & table.columns, *table.groupings)
        keys = keys.with_row_index(PRIVATE)
        return (
            keys
            if order == ["obs"] and counts_up(keys["obs"])
            else keys.sort(order, nulls_last=True)
        )

    @cached_property
    def groups(self) -> list[slice]:
        """The columns of each group, in the order in which `ranked` puts the groups."""
        starts = _starts(self.keys, self._table.by).tolist()
        return list(map(slice, starts, [*starts[1:], self._width], strict=True))

    def units(self, columns: slice) -> Units:
        return self._units.part(columns.start, columns.stop)

    def take(self, models: Sequence[int], columns: slice) -> Floats:
        out = np.empty((len(models), columns.stop - columns.start))
        for row, model in enumerate(models):
            out[row] = self.row(model, columns)
        return out

    def row(self, model: int, columns: slice) -> Floats:
        """Not a copy."""
        if model not in self._held:
            self._read(range(model, model + 1))
        stored, start = self._held[model]
        return self._spill.get(stored, start + columns.start, start + columns.stop)

    def load(self) -> None:
        """Read all models now: that is faster than one by one, and lets threads share them."""
        models = range(len(self._table.models))
        if len(self._held) < len(models):
            for first in models[:: self.models_at_once]:
                self._read(models[first : first + self.models_at_once])

    @cached_property
    def _units(self) -> Units:
        table = self._table
        return Units(
            self._width,
            self.keys[COUNT].cast(pl.Float64).to_numpy() if COUNT in table.columns else None,
            _starts(self.keys, [*table.by, *table.cluster]) if table.cluster else None,
        )

    @cached_property
    def _spill(self) -> SpillFile:
        return self._table.cleanup.enter_context(closing(SpillFile()))

    def _read(self, models: range) -> None:
        stored = self._spill.put(self._chunk(self._table.models[models.start : models.stop]))
        self._held |= {model: (stored, row * self._width) for row, model in enumerate(models)}

    def _chunk(self, models: list[str]) -> Floats:
        check_wanted()
        table, chunk = self._table, np.empty((len(models), self._width))
        rows = self._change(table.of(*models)).select("model", "obs", self._column)
        if table.aligned:
            order, held = self.keys[PRIVATE], rows.collect(engine="in-memory")
            columns = slice(None) if counts_up(order) else order.to_numpy()
            values = held[self._column].to_numpy().reshape(chunk.shape)
            for name, own in zip(held["model"].gather_every(self._width), values, strict=True):
                chunk[bisect_left(models, name)] = own[columns]
            return chunk
        cells = table.beside(rows, self.keys[["obs"]].with_row_index("column"))
        for batch in stream(cells) if chunk.size > 2**20 else [table.collect(cells)]:
            runs = batch["model"].rle().struct.unnest()
            codes = runs["value"].cast(pl.Enum(models)).to_physical().to_numpy()
            row = np.repeat(codes, runs["len"].to_numpy())
            chunk[row, batch["column"].to_numpy()] = batch[self._column].to_numpy()
        return chunk


def _starts(keys: pl.DataFrame, columns: Sequence[str]) -> NDArray[np.intp]:
    """Where each run of equal values begins."""
    if not columns:
        return np.zeros(1, np.intp)
    return np.flatnonzero(keys.select(pl.struct(columns).is_first_distinct()).to_series())
