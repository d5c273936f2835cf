"""Small operations on columns that avoid a Polars query, which costs more than a small job."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

_PLAIN_INTEGERS = {pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64}


def repeated(name: str, value: object, dtype: pl.DataType, count: int) -> pl.Series:
    """A column of one value."""
    return _single(name, value, dtype).new_from_index(0, count)


@lru_cache(maxsize=256)
def _single(name: str, value: object, dtype: pl.DataType) -> pl.Series:
    return pl.Series(name, [value], dtype)


def no_rows(schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    return pl.DataFrame([repeated(name, None, dtype, 0) for name, dtype in schema.items()])


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Frames of one schema, one below the other."""
    return frames[0] if len(frames) == 1 else pl.concat(frames)


def is_plain_integer(column: pl.Series) -> bool:
    """Whether NumPy has the column's type."""
    return type(column.dtype) in _PLAIN_INTEGERS


def as_integers(keys: pl.Series) -> NDArray[Any] | None:
    """The keys, if NumPy can hold them as they are."""
    return keys.to_numpy() if is_plain_integer(keys) and not keys.has_nulls() else None


def counts_up(obs: pl.Series) -> bool:
    """Whether keys are rising integers, as most are: then they are sorted and distinct."""
    numbers = as_integers(obs)
    return numbers is not None and bool((numbers[1:] > numbers[:-1]).all())


def distinct(labels: pl.Series) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The first row with each label, and for each row which of those has its label."""
    codes = as_integers(labels)
    codes = labels.rank("dense").fill_null(0).to_numpy() if codes is None else codes
    if not len(codes) or int(codes.max()) - int(low := codes.min()) >= len(codes):
        return np.unique(codes, return_index=True, return_inverse=True)[1:]
    # Codes that lie close together need no sort.
    codes = codes.astype(np.intp) - low.astype(np.intp)
    firsts = np.full(codes.max() + 1, len(codes))
    np.minimum.at(firsts, codes, np.arange(len(codes)))
    used = firsts < len(codes)
    return firsts[used], (np.cumsum(used) - 1)[codes]


def as_rows(positions: NDArray[Any]) -> pl.Series:
    """Row numbers in the type that Polars gathers by without a query."""
    return pl.Series(positions.astype(np.uint32))


def all_distinct(obs: pl.Series) -> bool:
    return counts_up(obs) or obs.n_unique() == len(obs)


def each_model(table: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """The rows of each model, in a table that keeps them together."""
    models, start = table["model"], 0
    while start < len(models):
        model = models[start]
        stop = bisect_left(range(len(models)), True, start, key=lambda row: models[row] != model)
        yield model, table.slice(start, stop - start)
        start = stop
