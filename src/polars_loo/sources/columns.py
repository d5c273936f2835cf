"""Which column of a long table is which."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from ..errors import InputError, listed
from ..schema import names
from .request import FILE, PARAMETERS, Request

# In order of preference: R's `.iteration` restarts with each chain, and its `.draw` does not.
SPELLINGS = {
    "model": ("model",),
    "chain": ("chain", ".chain", "chain__", "chain_id"),
    "draw": ("draw", ".iteration", ".draw", "iteration", "iter", "iter__", "draw__"),
    "obs": ("obs",),
    "log_lik": ("log_lik", "loglik", "log_likelihood"),
    "y_rep": ("y_rep", "yrep", ".prediction"),
    "y_mean": ("y_mean", ".epred"),
    "y": ("y",),
    "fold": ("fold",),
    PARAMETERS: ("value", ".value"),
}
# What R and pandas call the row names that they save.
ROW_NAMES = re.compile(r"|Unnamed: 0|__index_level_0__|\.\.\.1")


@dataclass(frozen=True)
class Columns:
    model: str | None
    chain: str | None
    draw: str | None
    key: tuple[str, ...]
    values: dict[str, str]
    """The column of each variable."""
    extras: dict[str, str]
    """All other columns, by the name under which a verb may ask for them."""

    @property
    def labels(self) -> list[str]:
        """The columns that say where a value belongs."""
        return [c for c in (self.model, *self.key, self.chain, self.draw) if c is not None]

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys([*self.labels, *self.values.values()]))


def find_column(columns: Iterable[str], spellings: Iterable[str], owner: str) -> str | None:
    """The column with the first of these names; in another letter case if there is just one."""
    columns = list(columns)
    for spelling in spellings:
        if spelling in columns:
            return spelling
        found = [column for column in columns if column.strip().lower() == spelling.lower()]
        if len(found) > 1:
            raise InputError(
                f"{owner} has the columns {listed(found)}. Rename or drop all but one."
            )
        if found:
            return found[0]
    return None


def resolve_columns(schema: pl.Schema, request: Request, owner: str) -> Columns:
    options = dict(request.options)
    if options.get("model") is FILE:
        del options["model"]
    if options.get("var") is not None:
        options[request.variables[0]] = names(options["var"])[0]

    def named(option: str, name: str) -> str:
        if (found := find_column(schema, [name], owner)) is None:
            raise InputError(
                f"{owner} has no column {name!r}, which {option}= names. "
                f"Its columns are {listed(schema, most=12)}."
            )
        return found

    key = [named("obs", name) for name in names(options.get("obs"))]
    given = {
        role: named(role, name)
        for role, name in options.items()
        if role in SPELLINGS and role != "obs" and name is not None
    }
    free = [column for column in schema if column not in (*key, *given.values())]

    def column(role: str) -> str | None:
        if role in given or (role in ("chain", "draw") and role in options):
            return given.get(role)
        return find_column(free, SPELLINGS[role], owner)

    values = {role: column(role) for role in (*request.variables, *request.optional)}
    for role in request.variables:
        if values[role] is None:
            option = "log_lik" if role == "log_lik" else "var"
            remedy = (
                f"Name it with {option}=" if role == request.variables[0] else "Add or rename it"
            )
            raise InputError(
                f"{owner} has no column {role!r}; it has {listed(schema, most=12)}. {remedy}."
            )
    present = {role: name for role, name in values.items() if name is not None}
    for name in present.values():
        _check_numbers(schema, name, owner)

    key = key or _default_key(schema, free, owner)
    used = [column("model"), column("chain"), column("draw"), *key, *present.values()]
    extras = {name: name for name in schema if name not in used and name not in ("model", "obs")}
    extras |= {role: name for role in ("y", "fold") if (name := column(role)) in extras and name}
    return Columns(column("model"), column("chain"), column("draw"), tuple(key), present, extras)


def _default_key(schema: pl.Schema, free: list[str], owner: str) -> list[str]:
    if obs := find_column(free, ["obs"], owner):
        if isinstance(dtype := schema[obs], pl.Struct):  # Plain columns are faster to check.
            fields = [field.name for field in dtype.fields]
            if len(fields) > 1 and set(fields) <= set(free) - {obs}:
                return fields
        return [obs]
    known = {spelling for spellings in SPELLINGS.values() for spelling in spellings}
    unknown = [c for c in free if c.strip().lower() not in known and not ROW_NAMES.fullmatch(c)]
    if len(unknown) == 1:
        return unknown
    problem = f"any of {listed(unknown)} could identify" if unknown else "nothing else identifies"
    raise InputError(
        f"{owner} has no column 'obs', and {problem} the observations. "
        "Name the key with obs=, which takes one column or several."
    )


def _check_numbers(schema: pl.Schema, name: str, owner: str) -> None:
    dtype = schema[name]
    while isinstance(dtype, pl.List | pl.Array):
        dtype = dtype.inner  # type: ignore[assignment]
    if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        raise InputError(
            f"{owner}: column {name!r} is {schema[name]}, not numbers. Cast it to Float64."
        )
