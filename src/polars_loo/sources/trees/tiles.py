"""Labelled arrays, read a tile at a time in the way that their storage favours."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from polars_loo.config import settings
from polars_loo.errors import ANY_ERROR, read_errors
from polars_loo.schema import obs_of
from polars_loo.sources.base import Block, DrawIndex, Loader, Source, share_count

Span = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Cube:
    """One likelihood variable or parameter, and what goes with it."""

    arrays: Mapping[str, Any]
    """An xarray Variable for each role, with the axes of `dims` in any order."""
    dims: tuple[str, ...]
    """The observation dimensions, then those of the draws."""
    n_obs_dims: int
    keys: pl.DataFrame
    """In C order."""
    draws: DrawIndex
    chunks: Mapping[str, int] | None
    """What the storage reads at once; None if the values are in memory."""

    @property
    def shape(self) -> list[int]:
        sizes = next(iter(self.arrays.values())).sizes
        return [sizes[dim] for dim in self.dims]

    def tile(self) -> list[int]:
        """Whole chunks; as many as fit, taking in all draws before more observations."""
        shape, chunks = self.shape, self.chunks or {}
        budget = settings().block_bytes
        if self.chunks is not None:  # Files are slow to read in narrow strips.
            budget = max(budget, settings().memory_budget // max(4, 2 * settings().workers))
        room = budget // (8 * len(self.arrays))
        tile = [min(size, chunks.get(dim, 1)) for dim, size in zip(self.dims, shape, strict=True)]
        whole = [*tile[: self.n_obs_dims], *shape[self.n_obs_dims :]]
        # Regrouping costs more than a tile that is somewhat too large.
        if math.prod(whole) <= 2 * room or math.prod(tile[: self.n_obs_dims]) == 1:
            tile = whole
        for axis in reversed(range(len(shape))):
            tile[axis] = min(shape[axis], tile[axis] * max(1, room // math.prod(tile)))
        return tile

    @property
    def by_observation(self) -> bool:
        return self.tile()[self.n_obs_dims :] == self.shape[self.n_obs_dims :]

    def spans(self) -> Iterator[Span]:
        along_each_axis = [
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(self.shape, self.tile(), strict=True)
        ]
        return product(*along_each_axis)

    def read(self, model: str, span: Span) -> Block:
        cut = self.n_obs_dims
        keys = self.keys[_positions(span[:cut], self.shape[:cut])]
        ids = _positions(span[cut:], self.shape[cut:])
        draws = self.draws if len(ids) == len(self.draws) else DrawIndex(self.draws.ids[ids])
        values = {}
        for role, array in self.arrays.items():
            part = array[dict(zip(self.dims, span, strict=True))].to_numpy()
            part = part.transpose([array.dims.index(dim) for dim in self.dims])
            values[role] = part.reshape(keys.height, len(draws))
        return Block(model, keys, draws, values)


def _positions(span: Span, shape: Sequence[int]) -> Any:
    """Where the cells of a box are in the flattened array."""
    found = np.zeros(1, np.int64)
    for part, size in zip(span, shape, strict=True):
        found = np.add.outer(found * size, np.arange(part.start, part.stop)).ravel()
    return found


class SharedFile:
    """An xarray tree that several runs may read, and that is closed only between reads.

    xarray opens it again when it is needed.
    """

    _lock = threading.Lock()  # Of the class, so that instances can be pickled.

    def __init__(self, tree: Any) -> None:
        self._tree, self._readers, self._close_wanted = tree, 0, False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock:
            self._readers += 1
        try:
            yield
        finally:
            with self._lock:
                self._readers -= 1
                self._close_if_idle()

    def close(self) -> None:
        with self._lock:
            self._close_wanted = True
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        if self._close_wanted and not self._readers:
            self._close_wanted = False
            self._tree.close()


@dataclass(eq=False, kw_only=True)
class Tiles(Source):
    model: str
    cubes: Sequence[Cube]
    observed: pl.DataFrame
    """The `extras`, in the order of the keys."""
    file: SharedFile | None = None
    spans: Sequence[tuple[Cube, Span]] | None = None
    """The part to read, if not all."""
    stats: pl.DataFrame = field(default_factory=pl.DataFrame)
    keeps_order: bool = True

    def draw_stats(self) -> pl.DataFrame:
        return self.stats

    def _spans(self) -> Sequence[tuple[Cube, Span]]:
        return self.spans or [(cube, span) for cube in self.cubes for span in cube.spans()]

    def loaders(self) -> Iterator[Loader]:
        return (partial(self._load, cube, span) for cube, span in self._spans())

    def _load(self, cube: Cube, span: Span) -> list[Block]:
        if self.file is None:
            return [cube.read(self.model, span)]
        with read_errors(self.label, ANY_ERROR), self.file.in_use():
            return [cube.read(self.model, span)]

    def size(self) -> int:
        return sum(math.prod(s.stop - s.start for s in span) for _, span in self._spans())

    def lookup(self, columns: Sequence[str]) -> pl.DataFrame:
        keys = pl.concat([cube.keys for cube in self.cubes])
        return self.observed[list(columns)].with_columns(obs_of(keys))

    def split(self) -> list[Source]:
        # A share of arrays in memory would take all of them along.
        if self.file is None or not self.by_observation:
            return [self]
        spans = self._spans()
        step = -(-len(spans) // share_count(self.size()))
        return [self.replace(spans=spans[i : i + step]) for i in range(0, len(spans), step)]

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
