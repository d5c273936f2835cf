"""Which column of a long table is which."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.schema import names
from polars_loo.sources.request import FILE, PARAMETERS, Request
from polars_loo.sources.sampler import DRAW_STATS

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
KEY_SPELLINGS = ("obs", ".row")
LABEL_ROLES = ("model", "chain", "draw")
R_LABELS = (".chain", ".iteration", ".draw")
DRAW_LABELS = "draw_labels"
"""In what `convert` writes, the column that says which draws a List holds."""
# What R, pandas and Dask call the row names that they save.
ROW_NAMES = re.compile(
    r"|Unnamed: \d+(\.\d+)?|__index_level_0__|__null_dask_index__|\.\.\.1", re.IGNORECASE
)
_INDEXED = re.compile(r"(.+?)(?:\[.+\]|(?:\.\d+)+\.?)")


@dataclass(frozen=True)
class ColumnRoles:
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
        """The columns that say where a value belongs, and so may not be null."""
        # Several variables need not have the same dimensions.
        numbered = self.draw is not None or self.chain == DRAW_LABELS
        key = self.key[:1] if self.key[0] == "variable" and numbered else self.key
        return [c for c in (self.model, *key, self.chain, self.draw) if c is not None]

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys([*self.labels, *self.key, *self.values.values()]))


def folded(name: str) -> str:
    """A column name without the differences that people do not mean: `Log Lik ` is `log_lik`."""
    return name.strip().lower().replace(" ", "_")


def find_column(columns: Iterable[str], spellings: Iterable[str], owner: str) -> str | None:
    """The column with the first of these names; in another letter case if there is just one."""
    columns = list(columns)
    for spelling in spellings:
        if spelling in columns:
            return spelling
        spelling = folded(spelling)
        found = [column for column in columns if folded(column) == spelling]
        if len(found) > 1:
            raise InputError(
                f"{owner} has the columns {join_names(found)}. Rename or drop all but one."
            )
        if found:
            return found[0]
    return None


def _named(columns: Iterable[str], option: str, name: str, owner: str) -> str:
    if (found := find_column(columns, [name], owner)) is None:
        raise InputError(
            f"{owner} has no column {name!r}, which {option}= names. "
            f"Its columns are {join_names(columns, most=12)}."
        )
    return found


def label_columns(columns: Iterable[str], request: Request, owner: str) -> dict[str, str]:
    """The `model`, `chain` and `draw` columns that there are."""
    options = request.options
    found = {
        role: _named(columns, role, name, owner)
        for role in LABEL_ROLES
        if (name := options.get(role)) not in (None, FILE)
    }
    free = [column for column in columns if column not in found.values()]
    for role in LABEL_ROLES:
        declared_absent = role != "model" and role in options
        if role in found or declared_absent:
            continue
        if name := find_column(free, SPELLINGS[role], owner):
            found[role] = name
    return found


def without_chain(request: Request) -> Request:
    """For R's tables whose `.chain` and `.iteration` are NA, as tidybayes leaves them."""
    return replace(request, options={"chain": None, "draw": ".draw", **request.options})


def unknown_columns(columns: Iterable[str], *, but: Sequence[str] = ()) -> list[str]:
    """The columns that have no role by their name."""
    known = {name for spellings in SPELLINGS.values() for name in spellings} - set(but)
    return [c for c in columns if folded(c) not in known and not ROW_NAMES.fullmatch(c.strip())]


def not_understood(columns: Iterable[str]) -> list[str]:
    """The unknown columns, less the sampler's own statistics."""
    stats = {name for spellings in DRAW_STATS.values() for name in spellings}
    return [c for c in unknown_columns(columns) if not (c.endswith("__") or folded(c) in stats)]


def resolve_columns(schema: pl.Schema, request: Request, owner: str) -> ColumnRoles:
    key = [_named(schema, "obs", name, owner) for name in names(request.options.get("obs"))]
    given = {
        role: _named(schema, role if request.options.get(role) else "var", named[0], owner)
        for role in (*request.variables, *request.optional)
        if (named := request.named(role))
    }
    free = [column for column in schema if column not in (*key, *given.values())]
    given |= label_columns(free, request, owner)
    free = [column for column in free if column not in given.values()]

    def column(role: str) -> str | None:
        if role in given or role in LABEL_ROLES:
            return given.get(role)
        return find_column(free, SPELLINGS[role], owner)

    values = {role: column(role) for role in (*request.variables, *request.optional)}
    for role in request.variables:
        if values[role] is None:
            raise _no_column(schema, role, owner)
    present = {role: name for role, name in values.items() if name is not None}
    for name in present.values():
        check_numbers(schema, name, owner)

    key = key or _default_key(schema, free, owner)
    model, chain, draw = map(column, LABEL_ROLES)
    used = ["model", "obs", model, chain, draw, *key, *present.values()]
    extras = {name: name for name in schema if name not in used}
    extras |= {role: found for role in ("y", "fold") if (found := column(role)) and found in extras}
    return ColumnRoles(model, chain, draw, tuple(key), present, extras)


def _no_column(schema: pl.Schema, role: str, owner: str) -> InputError:
    """The advice must not lead to scoring parameters, or the chains of one observation."""
    stems = Counter(found[1] for name in schema if (found := _INDEXED.fullmatch(name.strip())))
    variables = [stem for stem, count in stems.items() if count > 1]
    likely = [stem for stem in variables if re.search(r"(?i)lik|^ll$|^log.?p", stem)]
    if role == "log_lik" and len(likely) == 1:
        remedy = f'If {likely[0]!r} is the log-likelihood, pass var="{likely[0]}".'
    elif variables:
        remedy = f"If one of the variables {join_names(variables)} holds it, name that with var=."
    else:
        remedy = (
            f"Name it with {'var' if role == PARAMETERS else role}=. If each row is a draw and "
            "every "
            'column an observation, pass dims=("draw", "obs").'
        )
    return InputError(
        f"{owner} has no column {role!r}; it has {join_names(schema, most=12)}. {remedy}"
    )


def _default_key(schema: pl.Schema, free: list[str], owner: str) -> list[str]:
    if obs := find_column(free, KEY_SPELLINGS, owner):
        if isinstance(dtype := schema[obs], pl.Struct):  # Plain columns are faster to check.
            fields = [field.name for field in dtype.fields]
            if len(fields) > 1 and set(fields) <= set(free) - {obs}:
                return fields
        return [obs]
    unknown = unknown_columns(free)
    if len(unknown) == 1:
        return unknown
    problem = (
        f"any of {join_names(unknown)} could identify" if unknown else "nothing else identifies"
    )
    raise InputError(
        f"{owner} has no column 'obs', and {problem} the observations. "
        "Name the key with obs=, which takes one column or several. If each row is a whole draw, "
        "log_lik is a total: it must be pointwise, with a value for each observation."
    )


def check_same_columns(ours: Iterable[str], theirs: Iterable[str], owners: str) -> None:
    if differing := set(ours) ^ set(theirs):
        raise InputError(
            f"Only one of {owners} has the column {join_names(sorted(differing))}. If they are "
            "different models, pass a dict or model=plo.FILE."
        )


def check_numbers(schema: pl.Schema, name: str, owner: str, *, nested: bool = True) -> None:
    dtype = schema[name]
    while nested and isinstance(dtype, pl.List | pl.Array):
        dtype = dtype.inner  # type: ignore[assignment]
    if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        raise InputError(
            f"{owner}: column {name!r} is {schema[name]}, not numbers. Cast it to Float64."
        )
