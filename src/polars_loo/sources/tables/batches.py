"""Reading a Polars frame a bounded batch at a time."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.errors import unreadable
from polars_loo.frames import as_rows
from polars_loo.runtime.spill import SpilledFrames

_HELD = re.compile(r"(\s*simple π[^\n]*\n)*\s*DF \[[^\n]*\s*")


@contextmanager
def read_errors(owner: str) -> Iterator[None]:
    """Turn Polars' complaints about a file into an error that names it."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise unreadable(owner, error) from error


def is_plain_scan(frame: pl.LazyFrame) -> bool:
    """Whether a frame only reads Parquet or IPC files, so that any slice of it is cheap."""
    plan = frame.explain()
    steps = r"(\s*(simple π|SELECT|WITH_COLUMNS|FROM|\[)[^\n]*\n)*\s*(Parquet|Ipc) SCAN "
    # A method call in the plan may be an expression that looks at other rows.
    calls = set(re.findall(r"\.(\w+)\(", plan)) - {"alias", "cast", "strict_cast"}
    return bool(re.match(steps, plan)) and "SELECTION" not in plan and not calls


def stream(frame: pl.LazyFrame, rows: int | None = None) -> Iterator[pl.DataFrame]:
    yield from frame.collect_batches(chunk_size=rows, lazy=True)


def staged(frame: pl.LazyFrame, cleanup: ExitStack) -> SpilledFrames:
    """Computed now, and kept in memory or in the spill folder until `cleanup` closes."""
    return cleanup.enter_context(closing(SpilledFrames(stream(frame))))


def in_memory(frame: pl.DataFrame | pl.LazyFrame) -> bool:
    """Whether a frame only picks columns of a DataFrame, so that collecting it copies nothing."""
    return isinstance(frame, pl.DataFrame) or bool(_HELD.fullmatch(frame.explain()))


def read_batches(frame: pl.DataFrame | pl.LazyFrame) -> Iterator[pl.DataFrame]:
    if isinstance(frame, pl.DataFrame):
        yield frame
    elif in_memory(frame):
        yield frame.collect(engine="in-memory")
    elif is_plain_scan(frame):
        # Polars reads ahead by rows, and in proportion to its threads; a slice bounds that.
        room = settings().memory_budget // (4 if pl.thread_pool_size() <= 4 else 8)
        window, start = max(1, room // row_bytes(frame)), 0
        for stop in count(window, window):
            for batch in stream(frame.slice(start, window)):
                start += batch.height
                yield batch
            if start < stop:
                break
    else:
        yield from stream(frame)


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
    """Floats for a kernel, without a copy where possible. A null becomes NaN."""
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
