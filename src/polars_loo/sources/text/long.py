"""Text files with a row per draw of an observation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from polars_loo.schema import PRIVATE, col
from polars_loo.sources.base import Source
from polars_loo.sources.columns import (
    check_same_columns,
    find_column,
    label_columns,
    resolve_columns,
)
from polars_loo.sources.paths import label_of
from polars_loo.sources.request import Request
from polars_loo.sources.tables.layouts import open_table
from polars_loo.sources.tables.long import Part, narrowed
from polars_loo.sources.tables.stacked import stacked_pair
from polars_loo.sources.text.chains import check_equal_chains
from polars_loo.sources.text.header import CsvHeader, no_rows
from polars_loo.sources.text.typed import ParsedFile, Roles, columns_of, types_of


def open_long_text(heads: Sequence[CsvHeader], request: Request) -> Source:
    label, folders = (
        label_of([head.path for head in heads]),
        [request.partitions(head.path) for head in heads],
    )
    columns, *others = (
        [*dict.fromkeys([*columns_of(h), *own])] for h, own in zip(heads, folders, strict=True)
    )
    for head, own in zip(heads[1:], others, strict=True):
        check_same_columns(columns, own, f"{heads[0].label} and {head.label}")
    roles = _roles(columns, request, label)
    for head in heads:
        if not head.first_row:
            raise no_rows(head)
    keep = request.keep_truncated
    files = [
        ParsedFile(h, roles, own, keep_truncated=keep)
        for h, own in zip(heads, folders, strict=True)
    ]
    types = types_of(files, roles)
    parts = [file.as_part(types) for file in files]
    if roles.draw and keep:
        parts = _without_cut_draw(parts, roles)
    elif roles.draw and roles.chain:
        _check_chains(parts, roles, label)
    source = open_table(parts, pl.Schema(types), request, label)
    # The pieces last as long as this source, and only in this process.
    return source.replace(local=files)


def _rows_by(parts: list[Part], columns: list[str | None]) -> pl.DataFrame:
    """How many rows there are for each value of those columns that exist."""
    by = [name for name in columns if name]
    batches = (batch for part in parts if part.read for batch in part.read(by))
    counts = pl.concat(batch.group_by(map(col, by)).len(PRIVATE) for batch in batches)
    return counts.group_by(map(col, by)).agg(pl.sum(PRIVATE))


def _check_chains(parts: list[Part], roles: Roles, label: str) -> None:
    if _rows_by(parts, [roles.chain])[PRIVATE].n_unique() < 2:
        return
    # Models may differ in their chains, and a missing row has a better message: count the draws.
    draws = _rows_by(parts, [roles.model, roles.chain, roles.draw])
    model = col(roles.model) if roles.model else pl.lit(None)
    counts = draws.select(model=model, chain=col(str(roles.chain))).group_by("model", "chain").len()
    check_equal_chains({(model, chain): n for model, chain, n in counts.iter_rows()}, label)


def _without_cut_draw(parts: list[Part], roles: Roles) -> list[Part]:
    """A file that comes by draw may end within one, which only some observations then have."""
    draws = _rows_by(parts, [roles.model, roles.chain, roles.draw])
    most = pl.col(PRIVATE).max().over(col(roles.model) if roles.model else pl.lit(0))
    if (cut := draws.filter(pl.col(PRIVATE) < most).drop(PRIVATE)).height > len(parts):
        return parts
    keep = partial(_without, cut=cut)
    return [narrowed(part, keep, cut.columns) for part in parts]


def _without(rows: Any, cut: pl.DataFrame) -> Any:
    labels = cut.lazy() if isinstance(rows, pl.LazyFrame) else cut
    return rows.join(labels, on=list(map(col, cut.columns)), how="anti", maintain_order="left")


def _roles(columns: list[str], request: Request, owner: str) -> Roles:
    own, lead = label_columns(columns, request, owner), request.variables[0]
    if pair := stacked_pair(columns, request, owner):
        values, labels = [pair[1]], [pair[0], *own.values()]
    else:
        more = [find_column(columns, [name], owner) for name in request.named(lead)[1:]]
        schema = pl.Schema({name: pl.Float64 for name in columns if name not in more})
        found = resolve_columns(schema, request, owner)
        values, labels = [*found.values.values(), *filter(None, more)], found.labels
    return Roles(values, labels, **own)
