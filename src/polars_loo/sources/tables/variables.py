"""Which columns of a wide table hold which variable, going by names such as `log_lik[3]`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.keys import are_positions
from polars_loo.schema import MAX_COLUMNS, names
from polars_loo.sources.columns import (
    KEY_SPELLINGS,
    ROW_NAMES,
    SPELLINGS,
    find_column,
    folded,
    label_columns,
    not_understood,
    unknown_columns,
)
from polars_loo.sources.request import PARAMETERS, Request, index_names
from polars_loo.sources.sampler import stat_columns

# `a[1,x]` from posterior and ArviZ; `a.1.2` from Stan; `a.1.2.` once R has tidied the brackets.
_ELEMENT = r"^(?:(?<base>[^\[]+)\[(?<index>.+)\]|(?<stem>.+?)\.(?<dotted>\d+(?:\.\d+)*)\.?)$"
# What R, pandas and Polars call the columns of a matrix that has no names.
_UNNAMED = r"^(?i:v|x|column_|\.\.\.)?(\d{1,18})$"
# Stands in for a comma that is part of a name, and does not separate indices.
_COMMA = "\0"
_NOT_DRAWS = {*SPELLINGS["model"], *SPELLINGS["chain"], *SPELLINGS["draw"]}
_NOT_PARAMETERS = [*SPELLINGS["log_lik"], *SPELLINGS["y_rep"]]


@dataclass(frozen=True)
class Selection:
    """The columns to read, by their position in the table."""

    keys: pl.DataFrame
    values: dict[str, NDArray[Any]]
    """For each variable, the position that goes with each key."""
    labels: dict[str, int]
    """The `model`, `chain` and `draw` columns, if there are any."""
    stats: dict[str, int]
    """Those of the `DRAW_STATS` that there are."""
    unknown: dict[str, int]
    """The columns that hold one value per draw and have no role."""
    unnamed: bool
    """Whether nothing but their number says that the columns are observations."""

    @property
    def positional(self) -> bool:
        indices = [column for column in self.keys if column.name != "variable"]
        return all(are_positions(column) for column in indices)


def elements(name: pl.Expr) -> list[pl.Expr]:
    """Split names into the `variable`, its `index` if any, and the `parameter` as we spell it."""
    name = name.str.strip_chars()
    part = name.str.extract_groups(_ELEMENT).struct.field
    variable = pl.coalesce(part("base"), part("stem"), name).str.strip_chars()
    index = pl.coalesce(
        part("index").str.replace_all(r"\s*,\s*", ","), part("dotted").str.replace_all(r"\.", ",")
    ).str.strip_chars()
    parameter = pl.coalesce(pl.format("{}[{}]", variable, index), name)
    return [variable.alias("variable"), index.alias("index"), parameter.alias("parameter")]


def is_parameter(name: pl.Expr) -> pl.Expr:
    """Whether a variable, or an element of one, counts among the parameters when none are named."""
    others = "|".join(map(pl.escape_regex, _NOT_PARAMETERS))
    diagnostic = name.str.ends_with("__") & (name != "lp__")
    return ~diagnostic & ~name.str.contains(rf"^\s*(?i-u:{others})\s*(\[|\.\d|$)")


def _parsed(columns: Sequence[str]) -> pl.DataFrame:
    table = pl.LazyFrame({"name": pl.Series(columns, dtype=pl.String)}).with_row_index("position")
    return table.with_columns(elements(pl.col("name"))).collect()


def _variables(table: pl.DataFrame) -> list[str]:
    return table["variable"].unique(maintain_order=True).to_list()


def variables_of(columns: Sequence[str]) -> list[str]:
    return _variables(_parsed(columns))


def select_columns(
    columns: Sequence[str],
    request: Request,
    owner: str,
    *,
    text: Collection[str] = (),
    labelled: bool = True,
) -> Selection | None:
    """The wanted columns of a table with a row per draw; None if it is not such a table.

    The `text` columns are read only when named. Unless the table is `labelled`, no column is
    taken for the model, the chain or the draw.
    """
    if len(columns) > MAX_COLUMNS:
        raise InputError(
            f"{owner} has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Write it as a long table, or in several files."
        )
    table = _parsed(columns).with_columns(is_text=pl.col("name").is_in(list(text)))
    plain = table.filter(pl.col("index").is_null())["name"].to_list()
    if request.wants_parameters:
        if labelled and _has_key(plain, text, request, owner):
            return None
    elif _in_one_column(table, plain, request, owner):
        if labelled:
            return None
        raise InputError(
            f"{owner} has one number per draw for {request.variables[0]}, and one per observation "
            "is needed: it must be pointwise. Declare it as a vector, and do not sum it."
        )
    labels = label_columns(plain, request, owner) if labelled else {}
    spare = [
        name
        for name in plain
        if ROW_NAMES.fullmatch(name.strip()) or (labelled and folded(name) in _NOT_DRAWS)
    ]
    table = table.filter(~pl.col("name").is_in([*labels.values(), *spare]))
    choose = _parameters if request.wants_parameters else _observations
    if (chosen := choose(table, request, owner)) is None:
        return None
    keys, values = chosen
    read = (
        {int(position) for positions in values.values() for position in positions} if plain else ()
    )
    rest = dict(table.filter(pl.col("index").is_null())["name", "position"].iter_rows())
    rest = {name: position for name, position in rest.items() if position not in read}
    unknown = not_understood(rest) if labelled else []
    return Selection(
        keys,
        values,
        {role: columns.index(name) for role, name in labels.items()},
        {stat: columns.index(name) for stat, name in stat_columns(plain).items()},
        {name: rest[name] for name in unknown},
        unnamed=all(re.fullmatch(r"X\d+", columns[i]) for i in next(iter(values.values()))),
    )


def _has_key(plain: list[str], text: Collection[str], request: Request, owner: str) -> bool:
    """Whether a column says what each row is a draw of, so that columns are not parameters."""
    if find_column(plain, [*names(request.options.get("obs")), *KEY_SPELLINGS], owner):
        return True
    return bool(find_column(plain, SPELLINGS[PARAMETERS], owner) and unknown_columns(text))


def _in_one_column(table: pl.DataFrame, plain: list[str], request: Request, owner: str) -> bool:
    named = request.named(lead := request.variables[0])
    # A scalar that is named beside indexed variables is one more observation.
    if table.filter(pl.col("variable").is_in(named))["index"].is_not_null().any():
        return False
    exact = table["name"].is_in(named).any()
    return exact or find_column(plain, named or SPELLINGS[lead], owner) is not None


_Chosen = tuple[pl.DataFrame, dict[str, NDArray[Any]]]


def _parameters(table: pl.DataFrame, request: Request, owner: str) -> _Chosen:
    if wanted := request.named(PARAMETERS):
        spellings = [table[column] for column in ("variable", "parameter", "name")]
        for name in wanted:
            if not any(name in column for column in spellings):
                raise no_variable(owner, name, _variables(table))
        table = table.filter(pl.any_horizontal(column.is_in(wanted) for column in spellings))
    else:
        table = table.filter(is_parameter(pl.col("variable")), ~pl.col("is_text"))
    if table.is_empty():
        raise InputError(f"{owner} holds no parameters. Pass the posterior draws, or use var=.")
    _check_distinct(table, "parameter", owner)
    return table[["parameter"]], {PARAMETERS: table["position"].to_numpy()}


def no_variable(owner: str, name: str, present: Sequence[str]) -> InputError:
    choices = [variable for variable in present if not variable.endswith("__")]
    return InputError(
        f"{owner} has no variable {name!r}; it has {join_names(choices, most=12)}. "
        "Choose one with var=, or have the sampler save it."
    )


def _elements_of(
    role: str, table: pl.DataFrame, request: Request, owner: str
) -> pl.DataFrame | None:
    """The columns of the variables in a role; `part` counts those variables."""
    named, present = request.named(role), _variables(table)
    found = []
    for part, spellings in enumerate([[name] for name in named] or [list(SPELLINGS[role])]):
        if (variable := find_column(present, spellings, owner)) is None:
            if named and table["index"].is_not_null().any():
                raise no_variable(owner, spellings[0], present)
            return None
        found.append(table.filter(variable=variable).with_columns(part=part))
        _check_distinct(found[-1], "index", owner)
    return pl.concat(found)


def _in_step(first: pl.DataFrame, other: pl.DataFrame | None) -> NDArray[Any] | None:
    """The position of the other's column for each of the first's, if their elements agree."""
    if other is None or other.height != first.height:
        return None
    on = ["part", "index"]
    matched = first[on].join(other, on=on, nulls_equal=True, maintain_order="left")
    return matched["position"].to_numpy() if matched.height == first.height else None


def _observations(table: pl.DataFrame, request: Request, owner: str) -> _Chosen | None:
    lead, *others = request.variables
    _check_no_chains_in_names(table["name"], owner)
    first = _elements_of(lead, table, request, owner)
    if first is None and (first := _matrix(table, request, owner)) is None:
        return None
    values = {lead: first["position"].to_numpy()}
    for role in (*others, *request.optional):
        positions = _in_step(first, _elements_of(role, table, request, owner))
        if positions is not None:
            values[role] = positions
        elif role in others or request.named(role):
            raise InputError(
                f"{owner} has no variable {role!r} with the same elements as {lead!r}; it has "
                f"{join_names(_variables(table), most=12)}. Name it with {role}=, or pass it as "
                "predictive=."
            )
    return _keys(first, request, owner), values


def _matrix(table: pl.DataFrame, request: Request, owner: str) -> pl.DataFrame | None:
    """Every column is an observation: if they are only numbered, or if `dims=` says so."""
    if request.options.get("var") or request.options.get("log_lik"):
        return None
    name = pl.col("name").str.strip_chars()
    # Reading a table and saving it again gives its row names a heading.
    table = table.filter((pl.col("position") > 1) | ~name.is_in(["X", "index", "rowname"]))
    table = table.with_columns(index=name.str.extract(_UNNAMED), variable=pl.lit(""), part=0)
    table = table.filter(pl.col("index").is_not_null() | ~pl.col("is_text"))
    if table["index"][1:].is_not_null().all():  # DuckDB's heading for row names.
        table = table.filter(~name.str.contains("^column0+$"))
    if table["index"].has_nulls() and request.options.get("dims"):
        check_all_observations(table["name"].str.strip_chars(), owner)
        table = table.with_columns(index=name.str.replace_all(",", _COMMA))
    if table.is_empty() or table["index"].has_nulls():
        return None
    if next(iter(request.options.get("dims") or ["draw"])) not in ("draw", "chain"):
        raise InputError(
            f"{owner} is a table, whose rows are always draws, and dims= says otherwise. "
            "Transpose it, or pass it as an array."
        )
    _check_distinct(table, "index", owner)
    return table


def _check_no_chains_in_names(names: pl.Series, owner: str) -> None:
    """R's `write.csv` puts the chains of an array side by side, and names them first."""
    chain = names.str.extract(r"^\s*(?i:chain[:._ ]?|X)?(\d+)[._:]\S")
    if len(names) > 3 and not chain.has_nulls() and 1 < chain.n_unique() < len(names):
        raise side_by_side(owner, f"Its names, such as {names[0]!r} and {names[1]!r}, show that")


def side_by_side(owner: str, evidence: str) -> InputError:
    return InputError(
        f"{owner}: {evidence} each observation has a column for each chain, as when R writes an "
        "array to CSV. In R, save the array with saveRDS, and pass that file. If the columns are "
        "all different observations, name them log_lik[1], log_lik[2] and so on."
    )


def check_all_observations(names: pl.Series, owner: str) -> None:
    """`dims=` says that every column is an observation, which their names may contradict."""
    stems = names.str.extract(r"^(.+?)(?:\[.+\]|(?:\.\d+)+\.?)$")
    numbered = names.str.contains(r"\d\]?\.?$")
    odd = names.str.contains(r"(?i)__$|^(deviance|lprior|lp|mu|sigma|tau|intercept|b_.*)$")
    remedy = "Drop the columns that are not observations"
    if (stem := stems.drop_nulls().mode().sort().first()) is not None and (stems == stem).sum() > 2:
        odd, remedy = stems.ne_missing(stem), "Name the log-likelihood with var=, not dims="
        likely = stems.filter(stems.str.contains(r"(?i)lik|^ll$")).unique()
        remedy = f'Pass var="{likely[0]}" instead of dims=' if len(likely) == 1 else remedy
    elif (
        cast(float, numbered.mean()) > 0.5
        and names.filter(numbered).str.replace(r"[\d.]+$", "").n_unique() == 1
    ):
        odd |= ~numbered
    if odd.any():
        raise InputError(
            f"{owner}: every column would be an observation, but "
            f"{join_names(names.filter(odd), int(odd.sum()))} cannot be one of the same kind as "
            f"the others. {remedy}; or, if all are observations, name them log_lik[...]."
        )


def _keys(chosen: pl.DataFrame, request: Request, owner: str) -> pl.DataFrame:
    parts = chosen["index"].fill_null("1").str.split(",")
    count = int(parts.list.len().to_numpy().max())
    columns = [
        _as_key(parts.list.get(i, null_on_oob=True).str.replace_all(_COMMA, ",")).alias(name)
        for i, name in enumerate(index_names(count, names(request.options.get("obs")), owner))
    ]
    several_variables = chosen["part"].n_unique() > 1
    return pl.DataFrame([chosen["variable"], *columns] if several_variables else columns)


def _as_key(text: pl.Series) -> pl.Series:
    """Whole numbers, unless that would lose something, as it would of `007`."""
    numbers = text.cast(pl.Int64, strict=False)
    return numbers if numbers.cast(pl.String).equals(text) else text


def _check_distinct(table: pl.DataFrame, by: str, owner: str) -> None:
    if (twice := table.filter(table[by].is_duplicated())).height:
        raise InputError(
            f"{owner} has the column {twice['name'][0]!r} twice. Rename or drop one of them."
        )
