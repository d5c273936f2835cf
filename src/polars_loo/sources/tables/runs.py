"""Cutting a long table into blocks, on the guess that it is ordered by observation.

Nothing is sorted or hashed. Each worker checks its own rows against the first observation's.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.frames import as_numbers, as_rows, is_plain_integer, own_copy
from polars_loo.kernels.jit import readonly
from polars_loo.kernels.layout import Bytes, bytes_repeat
from polars_loo.schema import MAX_DRAWS
from polars_loo.sources.base import Block, DrawIndex, Loader, NeedsRegroup, check_draw_count
from polars_loo.sources.columns import ColumnRoles


class LongTable(Protocol):
    label: str
    model: str | None
    variables: tuple[str, ...]
    columns: ColumnRoles

    def batches(self) -> Iterator[pl.DataFrame]: ...

    def model_of(self, rows: pl.DataFrame, position: int = 0) -> str: ...


class _Run(NamedTuple):
    """The rows of a model's first observation."""

    model: str
    draws: DrawIndex
    pattern: list[pl.Series]
    """Its chain and draw columns."""


def run_loaders(table: LongTable) -> Iterator[Loader]:
    pending, run, seen = None, None, set[str]()
    for batch in chain(table.batches(), [None]):
        if batch is not None:
            pending = batch if pending is None else pending.vstack(batch)
        while pending is not None and pending.height:
            run = run or _first_run(table, pending, final=batch is None)
            if run is None:
                break
            length = len(run.draws)
            size = length * max(1, _block_rows(table, pending.height) // length)
            if pending.height <= size and batch is not None:
                break
            current = run
            if table.model_of(pending, min(size, pending.height - 1)) != run.model:
                size = _run_length([pending[str(table.columns.model)].slice(0, size + 1)])
                if run.model in seen and size < 8 * length:
                    raise NeedsRegroup  # Models take turns; regrouping is faster than tiny blocks.
                seen.add(run.model)
                run = None
            yield partial(_load, table, pending.head(size), current)
            pending = pending.slice(size)


def _block_rows(table: LongTable, at_hand: int) -> int:
    """Each block costs its checks, so rows that are in memory already go in larger ones."""
    least = settings().block_bytes // (8 * len(table.variables))
    return min(max(least, at_hand // settings().workers), 4 * least)


def _run_length(columns: list[pl.Series]) -> int:
    """How many rows from the start equal the first. It looks little further than that."""
    reach = 8192
    while True:
        ends = [changes[0] for column in columns if len(changes := _changes(column.head(reach)))]
        if ends or reach >= min(len(columns[0]), 4 * MAX_DRAWS):
            return int(min(ends, default=min(reach, len(columns[0]))))
        reach *= 4


def _changes(column: pl.Series) -> NDArray[Any]:
    """The positions whose value differs from the one before."""
    if is_plain_integer(column):
        numbers = column.to_numpy()
        return np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
    return column[1:].ne_missing(column[:-1]).arg_true().to_numpy() + 1


def _raw(chunk: pl.Series) -> Bytes | None:
    """Memory in which equal bytes mean equal values, if it can be had without a copy."""
    if is_plain_integer(chunk):
        return readonly(chunk.to_numpy().view(np.uint8))
    if chunk.dtype == pl.String and len(chunk) > 2**14:  # For less, importing pyarrow costs more.
        views = chunk.to_arrow(compat_level=pl.CompatLevel.newest())
        return readonly(
            np.frombuffer(views.buffers()[1], np.uint8, 16 * len(views), 16 * views.offset)
        )
    return _raw(physical) if is_plain_integer(physical := chunk.to_physical()) else None


def _is_constant_in_runs(column: pl.Series, length: int) -> bool:
    if column.dtype == pl.Struct:
        return all(_is_constant_in_runs(field, length) for field in column.struct.unnest())
    start = 0
    for chunk in column.get_chunks():
        if start % length and len(chunk) and column[start] != column[start - 1]:
            return False
        raw = _raw(chunk)
        size = 0 if raw is None else len(raw) // max(len(chunk), 1)
        proven = raw is not None and bytes_repeat(
            raw, start % length * size, length * size, size, raw[:0]
        )
        if not proven and ((start + _changes(chunk)) % length).any():
            return False
        start += len(chunk)
    return True


def _repeats(column: pl.Series, pattern: pl.Series) -> bool:
    if not is_plain_integer(column):
        return pl.concat([pattern, column[: -len(pattern)]]).equals(column)
    expected, start = _raw(pattern), 0
    for chunk in map(_raw, column.get_chunks()):
        assert chunk is not None and expected is not None
        if not bytes_repeat(chunk, start % len(expected), len(expected), 0, expected):
            return False
        start += len(chunk)
    return True


def _first_run(table: LongTable, rows: pl.DataFrame, *, final: bool) -> _Run | None:
    columns = table.columns
    length = _run_length([rows[name] for name in (columns.model, *columns.key) if name is not None])
    check_draw_count(length, table.label)
    if length == rows.height and not final:
        return None
    pattern = [rows[n].slice(0, length).rechunk() for n in (columns.chain, columns.draw) if n]
    chain = pattern[0] if columns.chain else None
    if columns.draw:
        draws = DrawIndex.of(chain, pattern[-1])
    else:  # Number the rows of each chain.
        numbers = pl.int_range(pl.len()).over("chain")
        labels = pl.DataFrame({"chain": np.zeros(length) if chain is None else chain})
        draws = DrawIndex.of(chain, labels.select(numbers).to_series(), ordered=False)
    return _Run(table.model_of(rows), draws, pattern)


@lru_cache(maxsize=8)
def _run_starts(count: int, length: int) -> pl.Series:
    return as_rows(np.arange(0, count, length))


def _load(table: LongTable, rows: pl.DataFrame, run: _Run) -> list[Block]:
    columns, length = table.columns, len(run.draws)
    regular = (
        rows.height % length == 0
        and all(_repeats(rows[expected.name], expected) for expected in run.pattern)
        and all(_is_constant_in_runs(rows[name], length) for name in columns.key)
        and (table.model is not None or _is_constant_in_runs(rows[str(columns.model)], rows.height))
    )
    if not regular:
        raise NeedsRegroup
    starts = _run_starts(rows.height, length)
    keys = pl.DataFrame([own_copy(rows[name], starts) for name in columns.key])
    values = {
        role: as_numbers(rows[name]).reshape(-1, length) for role, name in columns.values.items()
    }
    return [Block(run.model, keys, run.draws, values)]
