"""The models × observations matrix of elpd, on disk if it does not fit the budget."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.frames import counts_up
from polars_loo.pointwise.table import Rows
from polars_loo.runtime.cancel import check_wanted
from polars_loo.runtime.spill import SpillFile
from polars_loo.sources.tables.batches import stream


class Matrix:
    """Models are in the order of `rows.models`; observations by group, then by key."""

    def __init__(self, rows: Rows) -> None:
        keys = rows.first["obs", *rows.by]
        in_order = not rows.by and counts_up(keys["obs"])
        if not in_order:
            keys = keys.sort(*rows.by, "obs", nulls_last=True)
        ends = [keys.height]
        if rows.by:
            ends = keys.group_by(rows.by, maintain_order=True).len()["len"].cum_sum().to_list()
        self.groups = list(map(slice, [0, *ends[:-1]], ends, strict=True))
        """The columns of each group, in the order in which `ranked` puts the groups."""
        self._row: Callable[[int, slice], NDArray[np.float64]]
        if rows.aligned and in_order:
            self._row = partial(_held_row, [rows.of(model)["elpd"] for model in rows.models])
        else:
            self._row = _Spilled(rows, keys["obs"]).row

    def take(self, models: Sequence[int], columns: slice) -> NDArray[np.float64]:
        out = np.empty((len(models), columns.stop - columns.start))
        for row, model in enumerate(models):
            out[row] = self._row(model, columns)
        return out


def _held_row(rows: Sequence[pl.Series], model: int, columns: slice) -> NDArray[np.float64]:
    return rows[model].slice(columns.start, columns.stop - columns.start).to_numpy()


class _Spilled:
    """Rows that are matched to the columns by key, as many models at a time as fit the budget."""

    def __init__(self, rows: Rows, obs: pl.Series) -> None:
        self._spill = rows.cleanup.enter_context(closing(SpillFile()))
        self._width = len(obs)
        self._step = max(1, settings().memory_budget // 8 // (8 * self._width))
        places = obs.to_frame().lazy().with_row_index("column")
        self._chunks = [
            self._spill.put(self._chunk(rows, rows.models[first : first + self._step], places))
            for first in range(0, len(rows.models), self._step)
        ]

    def _chunk(self, rows: Rows, models: list[str], places: pl.LazyFrame) -> NDArray[np.float64]:
        check_wanted()
        chunk, frame = (
            np.empty((len(models), self._width)),
            rows.frame.select("model", "obs", "elpd"),
        )
        if len(models) < len(rows.models):
            frame = frame.filter(pl.col("model").is_between(pl.lit(models[0]), pl.lit(models[-1])))
        cells = frame.join(places, on="obs", build_side="force_right")
        for batch in stream(cells) if chunk.size > 2**20 else [rows.collect(cells)]:
            runs = batch["model"].rle().struct.unnest()
            codes = runs["value"].cast(pl.Enum(models)).to_physical().to_numpy()
            row = np.repeat(codes, runs["len"].to_numpy())
            chunk[row, batch["column"].to_numpy()] = batch["elpd"].to_numpy()
        return chunk

    def row(self, model: int, columns: slice) -> NDArray[np.float64]:
        chunk, start = self._chunks[model // self._step], model % self._step * self._width
        return self._spill.get(chunk, start + columns.start, start + columns.stop)
