"""Text files with a row per draw of an observation."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import polars as pl

from polars_loo.schema import col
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
from polars_loo.sources.tables.long import Part
from polars_loo.sources.tables.stacked import stacked_pair
from polars_loo.sources.text.cell_frames import CellFrames, Kind, columns_of
from polars_loo.sources.text.chains import check_equal_chains
from polars_loo.sources.text.header import CsvHeader, no_rows
from polars_loo.sources.text.survey import Roles, Survey, survey_of, type_of, typed


def open_long_text(heads: Sequence[CsvHeader], request: Request) -> Source:
    """One pass checks the cells and settles the types, which a sample could get wrong."""
    label, columns = label_of([head.path for head in heads]), columns_of(heads[0])
    for head in heads[1:]:
        check_same_columns(columns, columns_of(head), f"{heads[0].label} and {head.label}")
    roles = _roles(columns, request, label)
    for head in heads:
        if not head.first_row:
            raise no_rows(head)
    surveys = {head: survey_of(head, roles) for head in heads}
    types = {name: type_of(name, roles, surveys) for name in columns}
    parts = [_part(head, survey, roles, types) for head, survey in surveys.items()]
    if not request.keep_truncated:
        _check_chains(parts, surveys, roles, label)
    return open_table(parts, pl.Schema(types), request, label)


def read_text(head: CsvHeader) -> pl.DataFrame:
    """A table that is not draws, each column as numbers if nothing is lost by that."""
    roles = Roles(values=[], labels=[])
    survey = survey_of(head, roles)
    types = {name: type_of(name, roles, {head: survey}) for name in columns_of(head)}
    return _part(head, survey, roles, types).frame.lazy().collect()


def _check_chains(
    parts: list[Part], surveys: Mapping[CsvHeader, Survey], roles: Roles, label: str
) -> None:
    rows_per_chain = sum((survey.rows_per_chain for survey in surveys.values()), Counter[str]())
    if roles.chain is None or roles.draw is None or len(set(rows_per_chain.values())) < 2:
        return
    # Models may differ in their chains, and a missing row has a better message: count the draws.
    chain = [name for name in (roles.model, roles.chain) if name]
    batches = (batch for part in parts if part.read for batch in part.read([*chain, roles.draw]))
    draws = pl.concat(batch.unique() for batch in batches).unique()
    model = col(roles.model) if roles.model else pl.lit(None)
    counts = draws.select(model=model, chain=col(roles.chain)).group_by("model", "chain").len()
    check_equal_chains({(model, chain): n for model, chain, n in counts.iter_rows()}, label)


def _part(head: CsvHeader, survey: Survey, roles: Roles, types: dict[str, Kind]) -> Part:
    labels = survey.labels.items()
    plain = [n for n, cells in labels if not cells.cast(types[n], strict=False).has_nulls()]
    plain += roles.values if survey.clean else []
    direct = {name: types[name] for name in plain if name in head.names}
    frames = CellFrames(head, direct if survey.clean else None)
    exprs = {
        name: col(name).cast(kind) if name in direct else typed(col(name), kind, head)
        for name, kind in types.items()
    }
    return Part(frames.whole().select(exprs.values()), head.label, partial(_read, frames, exprs))


def _read(
    frames: CellFrames, exprs: dict[str, pl.Expr], columns: list[str]
) -> Iterator[pl.DataFrame]:
    wanted = [exprs[name] for name in columns]
    return frames.map(lambda piece: piece.select(wanted).collect(engine="in-memory"))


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
