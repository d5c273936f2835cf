"""Batches of values put aside so that any range of observations can be read back cheaply."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from polars_loo.kernels import layout
from polars_loo.kernels.jit import Floats
from polars_loo.kernels.layout import BUCKET_BITS, Codes
from polars_loo.runtime.spill import SpillFile


class Segment(Protocol):
    def place(self, first: int, columns: Codes, out: Floats, seen: NDArray[np.uint8]) -> None:
        """Fill in the observations from code `first` on, and count the draws in `seen`.

        `columns` has the place of each draw's code.
        """


class Rectangle:
    """The same draws of many observations: only the values are stored."""

    def __init__(self, spill: SpillFile, obs: Codes, draws: Codes, values: NDArray[Any]) -> None:
        steps = np.diff(obs)
        if (steps < 0).any():
            order = np.argsort(obs, kind="stable")
            obs, values = obs[order], values[order]
        # A source that comes by draw repeats all its codes in each rectangle.
        self._obs = None if (steps == 1).all() else obs.copy()
        self._first, self._stop = int(obs[0]), int(obs[-1]) + 1
        self._spill, self._draws = spill, draws
        dtype = np.float32 if values.dtype == np.float32 else np.float64
        self._values = spill.put(layout.contiguous(values, dtype))

    def place(self, first: int, columns: Codes, out: Floats, seen: NDArray[np.uint8]) -> None:
        low, high = max(first, self._first), min(first + len(out), self._stop)
        if low >= high:
            return
        if self._obs is None:
            start, stop = low - self._first, high - self._first
            rows = np.arange(low - first, high - first, dtype=np.int32)
        else:
            start, stop = map(int, np.searchsorted(self._obs, [low, high]))
            rows = self._obs[start:stop] - np.int32(first)
        values = self._spill.get(self._values, start * len(self._draws), stop * len(self._draws))
        layout.place_rectangle(rows, columns[self._draws], values, out, seen)


class Scatter:
    """Values in no order, each stored with its place."""

    def __init__(self, spill: SpillFile, obs: Codes, draws: Codes, values: NDArray[Any]) -> None:
        starts, slots, values = layout.file_by_bucket(obs, draws, values)
        self._starts = starts.astype(np.int32)
        self._spill, self._slots, self._values = spill, spill.put(slots), spill.put(values)

    def place(self, first: int, columns: Codes, out: Floats, seen: NDArray[np.uint8]) -> None:
        bucket = first >> BUCKET_BITS
        starts = self._starts[bucket : ((first + len(out) - 1) >> BUCKET_BITS) + 2]
        if len(starts) and starts[0] < starts[-1]:
            slots, values = (
                self._spill.get(part, int(starts[0]), int(starts[-1]))
                for part in (self._slots, self._values)
            )
            top = (bucket << BUCKET_BITS) - first
            layout.place_scattered(starts, top, columns, slots, values, out.ravel(), seen.ravel())


def segments_of(spill: SpillFile, obs: Codes, draws: Codes, values: NDArray[Any]) -> list[Segment]:
    """Put aside long rows: as rectangles if they come by draw or by observation."""
    if found := list(_rectangles(draws, obs, values)):
        return [Rectangle(spill, inner, outer, tile.T) for outer, inner, tile in found]
    if found := list(_rectangles(obs, draws, values)):
        return [Rectangle(spill, outer, inner, tile) for outer, inner, tile in found]
    return [Scatter(spill, obs, draws, values)]


def _rectangles(
    outer: Codes, inner: Codes, values: NDArray[Any]
) -> Iterator[tuple[Codes, Codes, NDArray[Any]]]:
    """Split rows into a few rectangles, where `outer` is constant while `inner` counts up."""
    if np.count_nonzero(np.diff(inner[:4096]) == 1) < 0.75 * len(inner[:4096]):
        return
    breaks = np.flatnonzero((outer[1:] != outer[:-1]) | (inner[1:] - inner[:-1] != 1)) + 1
    starts = np.concatenate([[0], breaks])
    lengths = np.diff(starts, append=len(outer))
    changes = np.flatnonzero(np.diff(lengths) | np.diff(inner[starts])) + 1
    if len(changes) > 16:
        return
    for first, stop in pairwise([0, *changes, len(starts)]):
        start, length = starts[first], lengths[first]
        tile = values[start : start + (stop - first) * length].reshape(-1, length)
        yield outer[starts[first:stop]], inner[start : start + length].copy(), tile
