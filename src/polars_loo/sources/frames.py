"""Tables in memory, lazy frames and Arrow streams."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from ..errors import InputError, listed
from ..schema import col
from .base import Source
from .columns import resolve_columns
from .lists import Lists, chains_in
from .request import Request
from .table import Part, Table


def open_frame(frame: pl.DataFrame | pl.LazyFrame, request: Request) -> Source:
    return open_table([Part(frame)], frame.collect_schema(), request, request.label)


def open_stream(stream: Any, request: Request) -> Source:
    """Anything with an Arrow stream, which may be readable only once."""
    import pyarrow as pa

    if isinstance(stream, pa.Table | pa.RecordBatch):
        return open_frame(pl.DataFrame(pl.from_arrow(stream, rechunk=False)), request)
    reader = pa.RecordBatchReader.from_stream(stream)
    schema = pl.DataFrame(reader.schema.empty_table()).schema
    return open_table([], schema, request, request.label, (pl.DataFrame(batch) for batch in reader))


def open_table(
    parts: list[Part],
    schema: pl.Schema,
    request: Request,
    label: str,
    unread: Iterator[pl.DataFrame] | None = None,
) -> Source:
    """A table in the long layout, or with a List or an Array of draws per row."""
    columns = resolve_columns(schema, request, label)
    nested = [name for name in columns.needed if isinstance(schema[name], pl.List | pl.Array)]
    if nested and {columns.chain, columns.draw} & set(
        nested
    ):  # As `group_by(...).agg(...)` leaves them.
        selected = [col(name) for name in nested]
        parts = [Part(part.frame.lazy().explode(selected), part.path) for part in parts]
        unread = unread and (batch.explode(selected) for batch in unread)
        return open_table(
            parts, pl.DataFrame(schema=schema).explode(selected).schema, request, label, unread
        )

    shared: dict[str, Any] = {
        "label": label,
        "model": request.name if columns.model else request.model,
        "key": pl.Schema({name: schema[name] for name in columns.key}),
        "variables": tuple(columns.values),
        "extras": pl.Schema({role: schema[name] for role, name in columns.extras.items()}),
    }
    table = Table(parts=parts, columns=columns, schema=schema, unread=unread, **shared)
    if not nested:
        return table
    if columns.draw or set(nested) != set(columns.values.values()):
        raise InputError(
            f"{label}: {listed(nested)} holds a list in each row, so each row must be one "
            "observation with all its draws, and no draw column. Explode it to a long table."
        )
    n_chains = chains_in(schema[nested[0]], request.options.get("n_chains"))
    return Lists(table=table, n_chains=n_chains, by_observation=not columns.chain, **shared)
