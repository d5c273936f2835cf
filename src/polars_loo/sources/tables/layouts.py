"""Tables in memory, lazy frames and Arrow streams, and which layout a table has."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from polars_loo.errors import InputError, join_names, read_errors
from polars_loo.runtime.spill import CachedStream
from polars_loo.sources.base import Source
from polars_loo.sources.columns import DRAW_LABELS, R_LABELS, resolve_columns, without_chain
from polars_loo.sources.request import Request
from polars_loo.sources.sampler import sampler_of
from polars_loo.sources.tables.lists import Lists, chains_in
from polars_loo.sources.tables.long import Part, Table
from polars_loo.sources.tables.oversized import reader_for_scan
from polars_loo.sources.tables.packed import Packed, is_packed
from polars_loo.sources.tables.stacked import name_and_value, reshaping
from polars_loo.sources.tables.variables import Selection, select_columns
from polars_loo.sources.tables.wide import open_wide

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_Batches = Iterator[pl.DataFrame] | None


def open_frame(frame: pl.DataFrame | pl.LazyFrame, request: Request) -> Source:
    schema = frame.collect_schema()
    part = Part(frame, read=reader_for_scan(frame, schema))
    return open_table([part], schema, request, request.label)


def open_stream(stream: Any, request: Request) -> Source:
    """Anything with an Arrow stream, which may be readable only once."""
    import pyarrow as pa

    if isinstance(stream, pa.Table | pa.RecordBatch):
        return open_frame(pl.DataFrame(pl.from_arrow(stream, rechunk=False)), request)
    reader = pa.RecordBatchReader.from_stream(stream)
    schema = pl.DataFrame(reader.schema.empty_table()).schema
    return open_table([], schema, request, request.label, (pl.DataFrame(batch) for batch in reader))


def wide_selection(
    columns: list[str], text: list[str], request: Request, label: str
) -> Selection | None:
    """The columns to read if the table is wide, and None if it is long."""
    lead = request.variables[0]
    if lead in columns and not request.wants_parameters and not request.named(lead):
        return None  # The usual case, which needs no parsing of names.
    if len(columns) < 100 and name_and_value(columns, label):
        return None
    return select_columns(columns, request, label, text=text)


def _blank_chain(parts: list[Part], schema: pl.Schema) -> bool:
    """Only frames in memory and files are looked into: a lazy frame reads nothing yet."""
    if not (parts and set(R_LABELS) <= set(schema)):
        return False
    frame, path, _ = parts[0]
    if not (path or isinstance(frame, pl.DataFrame)):
        return False
    with read_errors(path or "The input"):
        return frame.lazy().select(R_LABELS[:2]).head(1).collect().rows() == [(None, None)]


def open_table(
    parts: list[Part],
    schema: pl.Schema,
    request: Request,
    label: str,
    unread: _Batches = None,
    folders: Collection[str] = (),
) -> Source:
    """A table in any layout. Its columns that come from `folders` are labels, never values."""
    if _blank_chain(parts, schema):
        request = without_chain(request)
    text = [n for n, kind in schema.items() if isinstance(kind, _TEXT) or n in folders]
    if is_packed(schema):
        request = replace(request, options={**request.options, "chain": DRAW_LABELS})
    elif selection := wide_selection(schema.names(), text, request, label):
        return open_wide(parts, schema, selection, request, label, unread)
    if change := reshaping(schema, request, label):
        parts, schema, unread = _changed(change.apply, parts, schema, unread)
        request = change.request
    return _open_long(parts, schema, request, label, unread)


def _changed(
    change: Callable[[pl.LazyFrame], pl.LazyFrame],
    parts: list[Part],
    schema: pl.Schema,
    unread: _Batches,
) -> tuple[list[Part], pl.Schema, _Batches]:
    return (
        [Part(change(part.frame.lazy()), part.path) for part in parts],
        change(pl.LazyFrame(schema=schema)).collect_schema(),
        unread and (change(batch.lazy()).collect() for batch in unread),
    )


def _open_long(
    parts: list[Part], schema: pl.Schema, request: Request, label: str, unread: _Batches
) -> Source:
    """A row per draw of an observation, or a List or an Array of draws per row."""
    columns = resolve_columns(schema, request, label)
    nested = [name for name in columns.needed if isinstance(schema[name], pl.List | pl.Array)]
    if {columns.chain, columns.draw} & set(nested):  # As `group_by(...).agg(...)` leaves them.
        lists = pl.selectors.by_name(nested)
        parts, schema, unread = _changed(lambda rows: rows.explode(lists), parts, schema, unread)
        return _open_long(parts, schema, request, label, unread)

    shared: dict[str, Any] = {
        "label": label,
        "model": request.name if columns.model else request.model,
        "key": pl.Schema({name: schema[name] for name in columns.key}),
        "variables": tuple(columns.values),
        "extras": pl.Schema({role: schema[name] for role, name in columns.extras.items()}),
    }
    shared["sampler"] = sampler_of(list(columns.extras.values()))
    stream = None if unread is None else CachedStream(unread, label, lasting=request.lazy)
    table = Table(parts=parts, columns=columns, schema=schema, stream=stream, **shared)
    if not nested:
        return table
    if columns.draw or set(nested) != set(columns.values.values()):
        raise InputError(
            f"{label}: {join_names(nested)} holds a list in each row, so each row must be one "
            "observation with all its draws, and no draw column. Explode it to a long table."
        )
    if columns.chain == DRAW_LABELS:
        return Packed(table=table, n_chains=None, **shared)
    n_chains = chains_in(schema[nested[0]], request.options.get("n_chains"))
    return Lists(table=table, n_chains=n_chains, by_observation=not columns.chain, **shared)
