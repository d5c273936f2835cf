"""Text files with a row per draw of an observation."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from ..errors import InputError, listed
from ..schema import PRIVATE, col
from .base import Source
from .batches import own_copy
from .cell_frames import CellFrames, Kind, columns_of
from .cells import as_float, is_missing, no_label, not_a_number, tidy
from .columns import SPELLINGS, find_column, label_columns, resolve_columns
from .frames import open_table
from .paths import label_of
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

    clean: bool
    """Whether Polars can parse its labels and values as they are."""
    labels: dict[str, pl.Series]
    """The distinct cells of each label column."""
    types: dict[str, set[Kind]]
    """For the other columns, the types that all cells fit."""


def open_long_text(heads: Sequence[Head], request: Request) -> Source:
    """One pass checks the cells and settles the types, which a sample could get wrong."""
    label, columns = label_of([head.path for head in heads]), columns_of(heads[0])
    for head in heads[1:]:
        if differing := set(columns) ^ set(columns_of(head)):
            raise InputError(
                f"Only one of {heads[0].label} and {head.label} has the column "
                f"{listed(sorted(differing))}. If they are different models, pass a dict or "
                "model=plo.FILE."
            )
    roles = _roles(columns, request, label)
    surveys = {head: _survey(head, roles) for head in heads}
    types = {name: _type_of(name, roles, surveys) for name in columns}
    parts = [_part(head, survey, roles, types) for head, survey in surveys.items()]
    return open_table(parts, pl.Schema(types), request, label)


def read_plain_text(head: Head) -> pl.DataFrame:
    """A table that is not draws, each column as numbers if nothing is lost by that."""
    roles = _Roles([], [], None, None)
    if (survey := _surveyed(head, roles, clean=False)) is None:
        raise _fault(head, roles, "a line does not fit the header")
    types = {name: _type_of(name, roles, {head: survey}) for name in columns_of(head)}
    return _part(head, survey, roles, types).frame.lazy().collect()


def _part(head: Head, survey: _Survey, roles: _Roles, types: dict[str, Kind]) -> Part:
    direct = {}
    if survey.clean:
        plain = [
            n for n, c in survey.labels.items() if not c.cast(types[n], strict=False).has_nulls()
        ]
        direct = {name: types[name] for name in (*roles.values, *plain) if name in head.names}
    frames = CellFrames(head, direct if survey.clean else None)
    typed = {n: col(n) if n in direct else _typed(col(n), t, head) for n, t in types.items()}
    return Part(frames.whole().select(typed.values()), head.label, partial(_read, frames, typed))


def _read(
    frames: CellFrames, typed: dict[str, pl.Expr], columns: list[str]
) -> Iterator[pl.DataFrame]:
    return (piece.select(typed[name] for name in columns).collect() for piece in frames.pieces())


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


def _survey(head: Head, roles: _Roles) -> _Survey:
    """Tidying every cell is slow, so the file is first taken as it is."""
    if not head.first_row:
        raise no_rows(head)
    reason = "a line does not fit the header"
    for clean in [False] if head.decimal_comma else [True, False]:
        try:
            if survey := _surveyed(head, roles, clean=clean):
                return survey
        except (pl.exceptions.PolarsError, OSError) as error:
            reason = str(error).strip().partition("\n")[0]
    raise _fault(head, roles, reason)


def _surveyed(head: Head, roles: _Roles, *, clean: bool) -> _Survey | None:
    """None if a cell that is needed cannot be used."""
    others = [name for name in columns_of(head) if name not in (*roles.labels, *roles.values)]
    direct: dict[str, Kind] = dict.fromkeys(roles.labels, pl.String)
    direct |= dict.fromkeys(roles.values, pl.Float64)
    facts = [pl.col(PRIVATE).is_null().all()]
    facts += [
        (col(n).null_count() == 0) if clean else _are_numbers(col(n), head).alias(n)
        for n in roles.values
    ]
    facts += [col(name).unique().implode() for name in roles.labels]
    facts += [_fits(col(name), head).alias(name) for name in others]
    seen: dict[str, pl.Series] = {}
    types = {name: {pl.Int64, pl.Float64, pl.String} for name in others}
    for piece in CellFrames(head, direct if clean else None).pieces():
        found = piece.select(facts).collect()
        if not all(found[name][0] for name in (PRIVATE, *roles.values)):
            return None
        for name in roles.labels:
            if not _are_labels(cells := found[name][0], head, numbers=name == roles.draw):
                return None
            cells = own_copy(cells)
            seen[name] = seen[name].append(cells).unique() if name in seen else cells
        types = {name: kinds & _fitting(found[name]) for name, kinds in types.items()}
    return _Survey(clean, seen, types)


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


def _fitting(fits: pl.Series) -> set[Kind]:
    kinds = {"int": pl.Int64, "float": pl.Float64}
    return {pl.String, *(kinds[name] for name, fit in fits[0].items() if fit)}


def _type_of(name: str, roles: _Roles, surveys: dict[Head, _Survey]) -> Kind:
    if name in roles.values:
        return pl.Float64
    for kind in (pl.Int64, pl.Float64) if name != roles.model else ():
        if name not in roles.labels:
            if all(kind in survey.types[name] for survey in surveys.values()):
                return kind
        elif _keeps_labels_apart(name, kind, surveys):
            return kind
    return pl.Float64 if name == roles.draw else pl.String


def _keeps_labels_apart(name: str, kind: Kind, surveys: dict[Head, _Survey]) -> bool:
    """As numbers, the keys `1.1` and `1.10` would be one, and `NA` none."""
    for head, survey in surveys.items():
        cells = survey.labels[name].to_frame("cell")
        if kind not in _fitting(cells.select(_fits(pl.first(), head)).to_series()):
            return False
        typed = cells.select(_typed(pl.first(), kind, head)).to_series()
        if not typed.is_finite().fill_null(False).all() or typed.n_unique() < len(typed):
            return False
    return True


def _typed(cells: pl.Expr, kind: Kind, head: Head) -> pl.Expr:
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
