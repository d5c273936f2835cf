"""Reading within a row group or a record batch.

Polars decodes these whole, and writes them by the number of rows. With a list of draws in each
row, one can hold gigabytes.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from polars_loo.config import settings
from polars_loo.runtime.lazy import origin_of

PARQUET, IPC = b"PAR1", b"ARROW1"
Reader = Callable[[list[str]], Iterator[pl.DataFrame]]


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(PARQUET)) == PARQUET


def scan_file(path: Path) -> pl.LazyFrame:
    """A Parquet or IPC file, whatever its name."""
    scan = pl.scan_parquet if is_parquet(path) else pl.scan_ipc
    frame = scan(path.absolute(), glob=False, hive_partitioning=False)
    return frame.with_columns(index) if (index := _range_index(path)) else frame


def _range_index(path: Path, first_row: int = 0) -> list[pl.Expr]:
    """pandas saves an index that counts evenly as a note, and not as a column."""
    if is_parquet(path):
        with path.open("rb") as file:
            notes = pl.read_parquet_metadata(file).get("pandas")
    else:
        import pyarrow as pa

        notes = None
        with suppress(pa.ArrowException), pa.memory_map(str(path)) as mapped:
            notes = (pa.ipc.open_file(mapped).schema.metadata or {}).get(b"pandas")
    row = pl.int_range(pl.len(), dtype=pl.Int64) + first_row
    return [
        (index["start"] + index["step"] * row).alias(str(index["name"]))
        for index in (json.loads(notes).get("index_columns", []) if notes else [])
        if isinstance(index, dict) and index.get("name") is not None
    ]


def reader_for(path: Path, constants: Sequence[pl.Expr] = ()) -> Reader | None:
    """A reader of some columns, if Polars would need more than the budget for this file."""
    budget, size = settings().memory_budget, path.stat().st_size
    if size < budget // 32:
        return None
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if is_parquet(path):
            metadata = pq.read_metadata(path)
            largest = 8 * max(
                map(_values_in, map(metadata.row_group, range(metadata.num_row_groups))), default=0
            )
        else:
            with pa.memory_map(str(path)) as mapped:
                largest = size // max(1, pa.ipc.open_file(mapped).num_record_batches)
    except pa.ArrowException:  # Polars then says what is wrong with the file, or can read it.
        return None
    batches = _parquet_batches if is_parquet(path) else _ipc_batches
    return partial(_read, batches, path.absolute(), constants) if largest > budget // 4 else None


def reader_for_scan(frame: pl.DataFrame | pl.LazyFrame, schema: pl.Schema) -> Reader | None:
    """The same for a lazy frame that is nothing but a scan of one local file."""
    if not ((name := origin_of(frame).bare_file) and (path := Path(name)).is_file()):
        return None
    reader = reader_for(path)
    return reader if reader and scan_file(path).collect_schema() == schema else None


def _values_in(group: Any) -> int:
    return sum(group.column(i).num_values for i in range(group.num_columns))


def _read(
    batches: Callable[..., Iterator[Any]],
    path: Path,
    constants: Sequence[pl.Expr],
    columns: list[str],
) -> Iterator[pl.DataFrame]:
    import pyarrow as pa

    try:
        row, indexed = 0, bool(_range_index(path))
        for batch in batches(path, columns):
            added = [*constants, *(_range_index(path, row) if indexed else [])]
            rows = pl.DataFrame(batch) if batch.num_columns else pl.DataFrame(height=batch.num_rows)
            yield rows.with_columns(added)[columns]
            row += batch.num_rows
    except pa.ArrowException as error:
        raise OSError(error) from error


def _parquet_batches(path: Path, columns: list[str]) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        group = file.metadata.row_group(0)
        rows = max(1, settings().batch_bytes // 16 * group.num_rows // max(_values_in(group), 1))
        yield from file.iter_batches(
            rows, columns=[name for name in columns if name in file.schema_arrow.names]
        )


def _ipc_batches(path: Path, columns: list[str]) -> Iterator[Any]:
    """Mapped pages count as memory until they are unmapped, so each slice has a map of its own."""
    import pyarrow as pa

    def mapped(number: int) -> Any:
        return pa.ipc.open_file(pa.memory_map(str(path))).get_batch(number)

    for number in range(pa.ipc.open_file(pa.memory_map(str(path))).num_record_batches):
        before = pa.total_allocated_bytes()
        whole = mapped(number)
        size = whole.get_total_buffer_size()
        unpacked = pa.total_allocated_bytes() - before > size // 2  # It was compressed.
        step = max(1, settings().batch_bytes * whole.num_rows // max(size, 1))
        for start in range(0, whole.num_rows, step):
            batch = (whole if unpacked else mapped(number)).slice(start, step)
            yield batch.select([name for name in columns if name in batch.schema.names])
