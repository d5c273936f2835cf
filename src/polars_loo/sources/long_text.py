"""Text files with a row per draw of an observation."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ..errors import InputError, listed
from ..schema import PRIVATE, col
from .base import Source
from .cells import as_float, is_missing, no_label, not_a_number, tidy
from .columns import ROW_NAMES, SPELLINGS, find_column, label_columns, resolve_columns
from .frames import open_table
from .paths import label_of, partitions
from .request import Request
from .rows import batches
from .stacked import name_and_value
from .table import Part
from .text import Head, Line, decoded, no_rows, split


class _Roles(NamedTuple):
    values: list[str]
    labels: list[str]
    """The columns that say where a value belongs, and so may not be empty."""
    model: str | None
    draw: str | None


class _Survey(NamedTuple):
    """What one pass over a file has shown."""

    frame: pl.LazyFrame
    labels: dict[str, pl.Series]
    """The distinct cells of each label column."""
    types: dict[str, set[type[pl.DataType]]]
    """For the other columns, the types that all cells fit."""


def open_long_text(heads: Sequence[Head], request: Request) -> Source:
    """One pass checks the cells and settles the types, which a sample could get wrong."""
    label, columns = label_of([head.path for head in heads]), _columns(heads[0])
    for head in heads[1:]:
        if differing := set(columns) ^ set(_columns(head)):
            raise InputError(
                f"Only one of {heads[0].label} and {head.label} has the column "
                f"{listed(sorted(differing))}. If they are different models, pass a dict or "
                "model=plo.FILE."
            )
    roles = _roles(columns, request, label)
    surveys = {head: _survey(head, roles) for head in heads}
    schema = pl.Schema({name: _type_of(name, roles, surveys) for name in columns})
    parts = [
        Part(survey.frame.select(_typed(col(n), t, head) for n, t in schema.items()), head.label)
        for head, survey in surveys.items()
    ]
    return open_table(parts, schema, request, label)


def _columns(head: Head) -> list[str]:
    named = [name for name in head.names if not ROW_NAMES.fullmatch(name)]
    if len(set(named)) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise InputError(f"{head.label} has the column {twice!r} twice. Rename or drop one.")
    return list(dict.fromkeys([*named, *partitions(head.path)]))


def _roles(columns: list[str], request: Request, owner: str) -> _Roles:
    own, lead = label_columns(columns, request, owner), request.variables[0]
    in_columns = find_column(columns, request.named(lead) or SPELLINGS[lead], owner)
    if (pair := name_and_value(columns, owner)) and (request.wants_parameters or not in_columns):
        values, labels = [pair[1]], [pair[0], *own.values()]
    else:
        more = [find_column(columns, [name], owner) for name in request.named(lead)[1:]]
        schema = pl.Schema({name: pl.Float64 for name in columns if name not in more})
        found = resolve_columns(schema, request, owner)
        values, labels = [*found.values.values(), *filter(None, more)], found.labels
    return _Roles(values, labels, own.get("model"), own.get("draw"))


def scan_text(head: Head, *, untidy: Sequence[str] | None = None) -> pl.LazyFrame:
    """The columns as text, with only the `untidy` ones tidied; by default all, and the rows too."""
    if not head.first_row:
        raise no_rows(head)
    # One column more than the header has shows the lines that are too long.
    fields = [str(i) for i in range(len(head.names) + 1)]
    frame = pl.scan_csv(
        head.path.absolute(),
        glob=False,
        has_header=False,
        skip_lines=head.header.number,
        schema=dict.fromkeys(fields, pl.String),
        separator=head.separator,
        eol_char="\r" if head.header.text.endswith(b"\r") else "\n",
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
    )
    cells = {
        name: pl.col(str(head.names.index(name))) for name in _columns(head) if name in head.names
    }
    if untidy is None:
        frame = frame.select(tidy(pl.col(field)).alias(field) for field in fields)
        short = pl.any_horizontal(cell.is_null() for cell in cells.values())
        comment = pl.col("0").str.starts_with("#").fill_null(False) & short
        frame = frame.filter(~comment & pl.any_horizontal(pl.all().is_not_null()))
    cells |= {name: tidy(cells[name]) for name in untidy or () if name in cells}
    constants = {name: pl.lit(text) for name, text in partitions(head.path).items()}
    named = (cell.alias(name) for name, cell in (constants | cells).items())
    return frame.select(*named, pl.col(fields[-1]).alias(PRIVATE))


def _survey(head: Head, roles: _Roles) -> _Survey:
    """Tidying every cell is slow, so the file is first taken as it is."""
    others = [name for name in _columns(head) if name not in (*roles.labels, *roles.values)]
    for frame in scan_text(head, untidy=others), scan_text(head):
        facts = [pl.col(PRIVATE).is_null().all()]
        facts += [col(name).unique().implode() for name in roles.labels]
        facts += [_are_numbers(col(name), head).alias(name) for name in roles.values]
        facts += [_fits(col(name), head).alias(name) for name in others]
        try:
            found = frame.select(facts).collect(engine="streaming")
        except (pl.exceptions.PolarsError, OSError) as error:
            raise _fault(head, roles, str(error).strip().partition("\n")[0]) from error
        labels = {name: found[name][0] for name in roles.labels}
        if all(found[name][0] for name in (PRIVATE, *roles.values)) and all(
            _are_labels(cells, head, numbers=name == roles.draw) for name, cells in labels.items()
        ):
            return _Survey(frame, labels, {name: _fitting(found[name]) for name in others})
    raise _fault(head, roles, "a line does not fit the header")


def _number(cells: pl.Expr, head: Head) -> pl.Expr:
    return as_float(cells, decimal_comma=head.decimal_comma)


def _are_numbers(cells: pl.Expr, head: Head) -> pl.Expr:
    return (_number(cells, head).is_not_null() | is_missing(cells)).all()


def _are_labels(cells: pl.Series, head: Head, *, numbers: bool) -> bool:
    cell = pl.first()
    good = (tidy(cell) == cell) & (_number(cell, head).is_finite() if numbers else True)
    return cells.to_frame().select(good.fill_null(False).all()).item()


def _fits(cells: pl.Expr, head: Head) -> pl.Expr:
    """Whether nothing is lost by reading cells as numbers; `007` and long ids would lose."""
    number, absent = _number(cells, head), is_missing(cells)
    plain = ~cells.str.contains(r"^(\+|-?0[0-9]|-?[0-9]{19})") & number.is_not_null()
    whole = cells.cast(pl.Int64, strict=False).is_not_null() | (
        (number % 1 == 0) & (number.abs() < 2**53)
    )
    return pl.struct(float=(plain | absent).all(), int=((plain & whole) | absent).all())


def _fitting(fits: pl.Series) -> set[type[pl.DataType]]:
    kinds = {"int": pl.Int64, "float": pl.Float64}
    return {pl.String, *(kinds[name] for name, fit in fits[0].items() if fit)}


def _type_of(name: str, roles: _Roles, surveys: dict[Head, _Survey]) -> type[pl.DataType]:
    if name in roles.values:
        return pl.Float64
    for kind in (pl.Int64, pl.Float64) if name != roles.model else ():
        if name not in roles.labels:
            if all(kind in survey.types[name] for survey in surveys.values()):
                return kind
        elif _keeps_labels_apart(name, kind, surveys):
            return kind
    return pl.Float64 if name == roles.draw else pl.String


def _keeps_labels_apart(name: str, kind: type[pl.DataType], surveys: dict[Head, _Survey]) -> bool:
    """As numbers, the keys `1.1` and `1.10` would be one, and `NA` none."""
    for head, survey in surveys.items():
        cells = survey.labels[name].to_frame("cell")
        if kind not in _fitting(cells.select(_fits(pl.first(), head)).to_series()):
            return False
        typed = cells.select(_typed(pl.first(), kind, head)).to_series()
        if not typed.is_finite().fill_null(False).all() or typed.n_unique() < len(typed):
            return False
    return True


def _typed(cells: pl.Expr, kind: pl.DataType | type[pl.DataType], head: Head) -> pl.Expr:
    if kind == pl.String:
        return cells
    number = _number(cells, head)
    if kind == pl.Float64:
        return number
    return cells.cast(pl.Int64, strict=False).fill_null(number.cast(pl.Int64, strict=False))


def _fault(head: Head, roles: _Roles, reason: str) -> InputError:
    """Read a faulty file again, slowly, to say in which line the fault is."""
    for lines in batches(filter(head.is_row, head.body())):
        rows = [_cells(head, line) for line in lines]
        faults = []
        for name in {*roles.labels, *roles.values} & set(head.names):
            position, cell = head.names.index(name), tidy(pl.first())
            wrong = cell.is_null() if name in roles.labels else ~is_missing(cell)
            if name in roles.values:
                wrong &= _number(cell, head).is_null()
            elif name == roles.draw:
                wrong = ~_number(cell, head).is_finite().fill_null(False)
            column = pl.DataFrame({"cell": [row[position] for row in rows]})
            faults += [(row, position) for row in column.select(wrong.arg_true()).to_series()[:1]]
        if faults:
            row, position = min(faults)
            if cell_text := rows[row][position].strip():
                return not_a_number(head, lines[row].number, position, cell_text)
            return no_label(head, lines[row].number, position)
    return InputError(f"{head.label} could not be read ({reason}). Write it again.")


def _cells(head: Head, line: Line) -> list[str]:
    text = decoded(head.path, line)
    if text.count('"') % 2:
        raise InputError(
            f"{head.at(line.number)} has a quote that is not closed. The file is cut short, or a "
            "cell needs quotes around it and its own quotes doubled."
        )
    return head.fitted(split(text, head.separator), line.number)
