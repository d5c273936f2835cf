"""Parquet and Arrow IPC files."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from ..config import settings
from ..errors import InputError, listed
from ..schema import common_key_type
from .base import Source
from .batches import naming
from .frames import open_table
from .paths import label_of, partitions
from .request import Request
from .table import Part

PARQUET, IPC = b"PAR1", b"ARROW1"


def open_columnar(files: Sequence[Path], request: Request) -> Source:
    parts = [_part(path) for path in files]
    schema = _common_schema(parts)
    return open_table(parts, schema, request, label_of(files))


def _part(path: Path) -> Part:
    label = repr(str(path))
    with naming(label):
        with path.open("rb") as file:
            is_parquet = file.read(len(PARQUET)) == PARQUET
        scan = pl.scan_parquet if is_parquet else pl.scan_ipc
        frame = scan(path.absolute(), glob=False, hive_partitioning=False)
        schema = frame.collect_schema()
        oversized = is_parquet and _has_oversized_row_group(path)
    constants = [
        pl.lit(int(value) if name != "model" and _is_number(value) else value).alias(name)
        for name, value in partitions(path).items()
        if name not in schema
    ]
    read = partial(_read_within_row_groups, path.absolute(), constants) if oversized else None
    return Part(frame.with_columns(constants) if constants else frame, label, read)


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and text == str(int(text))


def _has_oversized_row_group(path: Path) -> bool:
    """Polars decodes a row group at once; with a list of draws in each row, that can be GBs."""
    budget = settings().memory_budget
    if path.stat().st_size < budget // 32:
        return False
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(path)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if sum(group.column(i).num_values for i in range(group.num_columns)) * 8 > budget // 4:
            return True
    return False


def _read_within_row_groups(
    path: Path, constants: list[pl.Expr], columns: list[str]
) -> Iterator[pl.DataFrame]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            stored = [name for name in columns if name in file.schema_arrow.names]
            group = file.metadata.row_group(0)
            values = sum(group.column(i).num_values for i in range(group.num_columns))
            rows = max(1, settings().batch_bytes // 16 * group.num_rows // max(values, 1))
            for batch in file.iter_batches(rows, columns=stored):
                yield pl.DataFrame(batch).with_columns(constants)[columns]
    except pa.ArrowException as error:
        raise OSError(error) from error


def _common_schema(parts: Sequence[Part]) -> pl.Schema:
    schema = parts[0].frame.collect_schema()
    for part in parts[1:]:
        other = part.frame.collect_schema()
        if differing := set(schema) ^ set(other):
            raise InputError(
                f"Only one of {parts[0].path} and {part.path} has the column "
                f"{listed(sorted(differing))}. If they are different models, pass a dict or "
                "model=plo.FILE."
            )
        for name, dtype in other.items():
            if isinstance(dtype, pl.List | pl.Array) and dtype != schema[name]:
                schema[name] = pl.List(pl.Float64)
            else:
                owners = f"column {name!r} in {parts[0].path} and {part.path}"
                schema[name] = common_key_type(schema[name], dtype, owners)
    return schema
