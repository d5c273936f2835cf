"""Long tables with several variables, reshaped into the one layout that the engine reads."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from polars_loo.errors import InputError
from polars_loo.schema import col, names
from polars_loo.sources.columns import (
    SPELLINGS,
    find_column,
    label_columns,
    resolve_columns,
    unknown_columns,
)
from polars_loo.sources.request import PARAMETERS, Request
from polars_loo.sources.tables.variables import elements, is_parameter, no_variable

_NAMES = ("parameter", ".variable", "variable")


class Reshaping(NamedTuple):
    apply: Callable[[pl.LazyFrame], pl.LazyFrame]
    request: Request
    """How to read the reshaped table."""


def name_and_value(columns: Iterable[str], owner: str) -> tuple[str, str] | None:
    """The two columns of a table that has one variable below another, as tidybayes gathers them."""
    columns = list(columns)
    value = find_column(columns, SPELLINGS[PARAMETERS], owner)
    name = value and find_column(columns, _NAMES, owner)
    return (name, value) if name and value else None


def stacked_pair(columns: Iterable[str], request: Request, owner: str) -> tuple[str, str] | None:
    """`name_and_value`, unless what is wanted has a column of its own."""
    columns, lead = list(columns), request.variables[0]
    spellings = request.named(lead) or SPELLINGS[lead]
    if not request.wants_parameters and find_column(columns, spellings, owner):
        return None
    return name_and_value(columns, owner)


def reshaping(schema: pl.Schema, request: Request, owner: str) -> Reshaping | None:
    """What a long table needs before it is read, if anything."""
    if pair := stacked_pair(schema, request, owner):
        return _gathered(schema, *pair, request, owner)
    if len(request.named(request.variables[0])) > 1:
        return _side_by_side(schema, request, owner)
    return None


def _reading(request: Request, key: list[str]) -> Request:
    """The request for a table whose first variable now has its usual name."""
    replaced = ("var", request.variables[0])
    options = {name: value for name, value in request.options.items() if name not in replaced}
    return replace(request, options=options | {"obs": key})


def _side_by_side(schema: pl.Schema, request: Request, owner: str) -> Reshaping:
    lead = request.variables[0]
    if len(request.variables) > 1:
        raise InputError(f"{owner}: var= names several columns. Take one at a time here.")
    wanted = []
    for name in request.named(lead):
        if (found := find_column(schema, [name], owner)) is None:
            raise no_variable(owner, name, schema.names())
        wanted.append(found)
    alone = pl.Schema({name: kind for name, kind in schema.items() if name not in wanted[1:]})
    key = resolve_columns(alone, request, owner).key
    kept = [name for name in schema if name not in (*wanted, lead, "y", "variable")]
    apply = partial(_unpivoted, on=wanted, index=kept, lead=lead)
    return Reshaping(apply, replace(_reading(request, ["variable", *key]), optional=()))


def _unpivoted(frame: pl.LazyFrame, on: list[str], index: list[str], lead: str) -> pl.LazyFrame:
    return pl.concat(
        (frame.select(*map(col, index), variable=pl.lit(v), **{lead: col(v)}) for v in on),
        how="vertical_relaxed",
    )


def _gathered(schema: pl.Schema, name: str, value: str, request: Request, owner: str) -> Reshaping:
    lead, labels = request.variables[0], label_columns(schema, request, owner)
    wanted, given = request.named(lead), names(request.options.get("obs"))
    others = [column for column in schema if column not in (name, value, *labels.values())]
    indices = [c for c in given if c in others] or unknown_columns(others, but=["obs"])
    names_of_rows = col(name).cast(pl.String)
    if request.wants_parameters:
        keep, key = _parameter_rows(names_of_rows, indices, wanted)
    else:
        variable, index, _ = elements(names_of_rows)
        lowered = [spelling.lower() for spelling in wanted or SPELLINGS[lead]]
        keep = variable.str.to_lowercase().is_in(lowered)
        # Unless there are index columns, the names tell the observations apart: `log_lik[3]`.
        key = {c: col(c) for c in indices} or {(given or ["obs"])[0]: index.cast(pl.Int64)}
        if len(wanted) > 1:
            key = {"variable": variable, **key}
    selected = [*map(col, labels.values()), col(value).alias(lead)]
    selected += [expr.alias(column) for column, expr in key.items()]
    return Reshaping(partial(_picked, keep=keep, selected=selected), _reading(request, list(key)))


def _parameter_rows(
    name: pl.Expr, indices: list[str], wanted: list[str]
) -> tuple[pl.Expr, dict[str, pl.Expr]]:
    """Which rows to keep, and their key."""
    # The names stay as they are: to parse one in every row would cost more than the rest.
    parameter = name
    if indices:
        index = pl.concat_str(map(col, indices), separator=",", ignore_nulls=True)
        parameter = pl.when(index == "").then(name).otherwise(pl.format("{}[{}]", name, index))
    variable, _, _ = elements(name)
    keep = variable.is_in(wanted) | parameter.is_in(wanted) if wanted else is_parameter(name)
    return keep, {"parameter": parameter}


def _picked(frame: pl.LazyFrame, keep: pl.Expr, selected: list[pl.Expr]) -> pl.LazyFrame:
    return frame.filter(keep).select(selected)
