"""Parquet and Arrow IPC files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from polars_loo.errors import read_errors
from polars_loo.schema import common_key_type
from polars_loo.sources.base import Source
from polars_loo.sources.columns import check_same_columns
from polars_loo.sources.paths import label_of
from polars_loo.sources.request import Request
from polars_loo.sources.tables.layouts import open_table
from polars_loo.sources.tables.long import Part
from polars_loo.sources.tables.oversized import reader_for, scan_file


def open_columnar(files: Sequence[Path], request: Request) -> Source:
    folders = [request.partitions(path) for path in files]
    parts = [_part(path, own) for path, own in zip(files, folders, strict=True)]
    schema = _common_schema(parts)
    return open_table(parts, schema, request, label_of(files), folders=folders[0])


def _part(path: Path, folders: Mapping[str, str]) -> Part:
    label = repr(str(path))
    with read_errors(label):
        frame = scan_file(path)
        schema = frame.collect_schema()
    constants = [
        pl.lit(int(value) if name != "model" and _is_number(value) else value).alias(name)
        for name, value in folders.items()
        if name not in schema
    ]
    read = reader_for(path, constants)
    return Part(frame.with_columns(constants) if constants else frame, label, read)


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and text == str(int(text))


def _common_schema(parts: Sequence[Part]) -> pl.Schema:
    schema = parts[0].frame.collect_schema()
    for part in parts[1:]:
        other = part.frame.collect_schema()
        check_same_columns(schema, other, f"{parts[0].path} and {part.path}")
        for name, dtype in other.items():
            if isinstance(dtype, pl.List | pl.Array) and dtype != schema[name]:
                schema[name] = pl.List(pl.Float64)
            else:
                owners = f"column {name!r} in {parts[0].path} and {part.path}"
                schema[name] = common_key_type(schema[name], dtype, owners)
    return schema
