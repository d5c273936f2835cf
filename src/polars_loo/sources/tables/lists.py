"""Tables with a List or an Array of draws in each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.errors import InputError, shown
from polars_loo.frames import own_copy
from polars_loo.schema import obs_of
from polars_loo.sources.base import Block, DrawIndex, Loader, Source, check_draw_count
from polars_loo.sources.request import split_into_chains
from polars_loo.sources.tables.long import Table


def lengths(rows: pl.Series) -> NDArray[np.int64]:
    """The number of draws in each row; 0 for a null."""
    if isinstance(rows.dtype, pl.Array):
        return np.where(rows.is_null().to_numpy(), 0, np.prod(rows.dtype.shape))
    return rows.list.len().fill_null(0).to_numpy().astype(np.int64)


def as_matrix(rows: pl.Series) -> NDArray[Any]:
    """Rows of equal length as one array, without a copy where Polars holds them so."""
    flat = rows
    while flat.dtype.is_nested():
        flat = flat.explode()
    if flat.dtype.is_decimal() or flat.dtype in (pl.Boolean, pl.Null):
        flat = flat.cast(pl.Float64)
    return flat.to_numpy().reshape(len(rows), -1)


@lru_cache(maxsize=64)
def positional_draws(n_draws: int, n_chains: int | None, chain: Any = None) -> DrawIndex:
    """Draws that are known by their position in a row."""
    check_draw_count(n_draws, "A row")
    if chain is not None:
        return DrawIndex.of([chain] * n_draws, np.arange(n_draws))
    return DrawIndex.grid(*split_into_chains(n_draws, n_chains, "A row"))


def chains_in(dtype: pl.DataType, n_chains: int | None) -> int | None:
    """An Array of shape (chain, draw) says itself how many chains it has."""
    return dtype.shape[0] if isinstance(dtype, pl.Array) and len(dtype.shape) == 2 else n_chains


@dataclass(eq=False, kw_only=True)
class Lists(Source):
    """A row holds all draws of an observation, or those of one chain."""

    table: Table
    n_chains: int | None

    def loaders(self) -> Iterator[Loader]:
        names = self.table.columns.values.values()
        for batch in self.table.batches():
            width = sum(int(lengths(batch[name]).max()) for name in names)
            step = max(1, settings().block_bytes // (8 * width or 1))
            yield from (partial(self._blocks, rows) for rows in batch.iter_slices(step))

    def _blocks(self, rows: pl.DataFrame) -> list[Block]:
        columns = self.table.columns
        first, *others = (lengths(rows[name]) for name in columns.values.values())
        faulty = first == 0
        for other in others:
            faulty |= other != first
        if faulty.any():
            key = obs_of(rows[list(columns.key)])[int(faulty.argmax())]
            raise InputError(
                f"{self.label}: observation {shown(key)} has no draws, or not equally many of each "
                "variable. Fill in its row, or drop it."
            )
        # The rows of a block agree in these.
        labels = {"model": columns.model, "chain": columns.chain}
        held = {role: rows[name] for role, name in labels.items() if name}
        kinds = pl.DataFrame({"n_draws": first, **held})
        if all(kind.n_unique() == 1 for kind in kinds):
            return [self._block(rows, int(first[0]))]
        groups = kinds.with_row_index().partition_by(kinds.columns)
        return [self._block(rows[group["index"]], group["n_draws"][0]) for group in groups]

    def _block(self, rows: pl.DataFrame, n_draws: int) -> Block:
        columns = self.table.columns
        chain = rows[columns.chain][0] if columns.chain else None
        values = {role: as_matrix(rows[name]) for role, name in columns.values.items()}
        draws = positional_draws(n_draws, self.n_chains, chain)
        keys = pl.DataFrame([own_copy(rows[name]) for name in columns.key])
        return Block(self.table.model_of(rows), keys, draws, values)

    def lookup(self, columns: Sequence[str]) -> pl.DataFrame:
        return self.table.lookup(columns)

    def draw_stats(self) -> pl.DataFrame:
        return self.table.draw_stats()

    def restrict(self, predicate: pl.Expr) -> Source:
        return self.replace(table=self.table.restrict(predicate), restricted=True)

    def can_travel(self) -> bool:
        return self.table.can_travel()

    def split(self) -> list[Source]:
        return [self.replace(table=share) for share in self.table.split()]

    def close(self) -> None:
        self.table.close()
