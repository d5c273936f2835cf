"""Operations on frames and columns that Polars lacks, or that run for every block."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError

_NULL_BITS = 0x7FF8_0000_0000_07A2
"""A NaN that stands for a null, as R's NA does."""
_PLAIN_INTEGERS = {pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64}


def as_frame(table: Any, what: str = "data=") -> pl.DataFrame | pl.LazyFrame:
    """A Polars frame from any table in memory."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table
    if type(table).__module__.startswith("pandas"):
        named_index = any(name is not None for name in table.index.names)
        return pl.from_pandas(table, include_index=named_index)
    if hasattr(table, "__arrow_c_stream__") or isinstance(table, dict):
        return pl.DataFrame(table)
    raise InputError(f"{what} takes a table, such as a Polars frame, not {type(table).__name__}.")


def repeated(name: str, value: object, dtype: pl.DataType, count: int) -> pl.Series:
    """A column of one value."""
    return pl.Series(name, [value], dtype).new_from_index(0, count)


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


def row_bytes(frame: pl.LazyFrame) -> int:
    """About how much memory a row takes."""
    schema = frame.collect_schema()
    if any(isinstance(dtype, pl.List | pl.Array) for dtype in schema.dtypes()):
        return max(1, int(frame.head(1).collect().estimated_size()))
    return sum(map(_width, schema.dtypes()))


def _width(dtype: Any) -> int:
    if isinstance(dtype, pl.Struct):
        return sum(_width(field.dtype) for field in dtype.fields)
    return 4 if dtype in (pl.Int32, pl.Float32) else 16 if dtype == pl.String else 8


def as_numbers(column: pl.Series) -> NDArray[Any]:
    """Floats for a kernel, without a copy where possible. A null becomes a NaN."""
    if column.has_nulls():
        numbers = column.cast(pl.Float64).to_numpy()
        return np.where(column.is_null().to_numpy(), np.uint64(_NULL_BITS).view(float), numbers)
    floats = column if column.dtype in (pl.Float32, pl.Float64) else column.cast(pl.Float64)
    # NumPy joins chunks in memory that it has used before; Polars would fault in new pages.
    chunks = [chunk.to_numpy() for chunk in floats.get_chunks()]
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def own_copy(column: pl.Series, rows: pl.Series | None = None) -> pl.Series:
    """Keys that are kept must not pin their batch, as a slice or a string in its buffers would."""
    dtype = column.dtype
    if isinstance(dtype, pl.Struct) and not column.has_nulls():
        fields = [own_copy(field, rows) for field in column.struct.unnest()]
        return pl.DataFrame(fields).to_struct(column.name)
    taken = column[as_rows(np.arange(len(column))) if rows is None else rows]
    is_text = isinstance(dtype, pl.String | pl.Binary)
    return pl.Series(column.name, taken.to_list(), dtype) if is_text else taken


def of_each_model(texts: Mapping[str, str | None]) -> pl.Expr:
    """A column with a text for each `model`; null for a model that has none."""
    known = {model: text for model, text in texts.items() if text is not None}
    return pl.col("model").replace_strict(known, default=None, return_dtype=pl.String)


def from_numbers(values: NDArray[np.float64]) -> pl.Series:
    """The reverse of `as_numbers`."""
    return pl.Series(values).scatter(np.flatnonzero(values.view(np.uint64) == _NULL_BITS), None)
