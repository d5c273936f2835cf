"""One pass over a long text file, which checks its cells and settles the types of its columns."""

from collections import Counter
from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import polars as pl

from ..errors import InputError
from ..schema import PRIVATE, col
from .batches import own_copy
from .cell_frames import CellFrames, Kind, columns_of
from .cells import as_float, is_missing, no_label, not_a_number, tidy
from .text import Head, Line, batched

_COUNTS = f"{PRIVATE}counts"


class Roles(NamedTuple):
    values: list[str]
    labels: list[str]
    """The columns that say where a value belongs, and so may not be empty."""
    model: str | None = None
    chain: str | None = None
    draw: str | None = None


class Survey(NamedTuple):
    clean: bool
    """Whether Polars can parse its labels and values as they are."""
    labels: dict[str, pl.Series]
    """The distinct cells of each label column."""
    kinds: dict[str, set[Kind]]
    """For the other columns, the types of number that all cells fit."""
    rows_per_chain: Counter[str]


def survey_of(head: Head, roles: Roles) -> Survey:
    """Tidying every cell is slow, so a file of draws is first taken as it is."""
    reason = "a line does not fit the header"
    for clean in [True, False] if roles.values and not head.decimal_comma else [False]:
        try:
            if survey := _attempt(head, roles, clean=clean):
                return survey
        except (pl.exceptions.PolarsError, OSError) as error:
            reason = str(error).strip().partition("\n")[0]
    _find_fault(head, roles)
    raise InputError(f"{head.label} could not be read ({reason}). Write it again.")


def _attempt(head: Head, roles: Roles, *, clean: bool) -> Survey | None:
    """None if a cell that is needed cannot be used."""
    others = [name for name in columns_of(head) if name not in (*roles.labels, *roles.values)]
    direct: dict[str, Kind] = dict.fromkeys(roles.labels, pl.String)
    direct |= dict.fromkeys(roles.values, pl.Float64)
    facts = [pl.col(PRIVATE).is_null().all()]
    for name in roles.values:
        wrong = col(name).is_null() if clean else _is_no_number(col(name), head)
        facts.append(~wrong.any().alias(name))
    for name in roles.labels:
        # The counts of the chains come in the order of their first rows.
        facts.append(col(name).unique(maintain_order=name == roles.chain).implode())
    facts += [col(name).unique().implode() for name in others]
    if roles.chain:
        facts.append(col(roles.chain).unique_counts().implode().alias(_COUNTS))

    survey = Survey(clean, {}, {name: {pl.Int64, pl.Float64} for name in others}, Counter())
    for piece in CellFrames(head, direct if clean else None).pieces():
        found = piece.select(facts).collect()
        if not all(found[name][0] for name in (PRIVATE, *roles.values)):
            return None
        for name in roles.labels:
            cells = own_copy(found[name][0])
            if not _are_labels(cells, head, numbers=name == roles.draw):
                return None
            if name == roles.chain:
                survey.rows_per_chain.update(dict(zip(cells, found[_COUNTS][0], strict=True)))
            survey.labels[name] = cells.append(survey.labels.get(name, cells.clear())).unique()
        for name in others:
            survey.kinds[name] &= _fitting(found[name][0], head)
    return survey


def _number(cells: pl.Expr, head: Head) -> pl.Expr:
    return as_float(cells, decimal_comma=head.decimal_comma)


def _is_no_number(cells: pl.Expr, head: Head) -> pl.Expr:
    return _number(cells, head).is_null() & ~is_missing(cells)


def _are_labels(cells: pl.Series, head: Head, *, numbers: bool) -> bool:
    if cells.has_nulls() or not tidy(cells).equals(cells):
        return False
    is_number = _number(pl.first(), head).is_finite().fill_null(False)
    return not numbers or cells.to_frame("cell").select(is_number.all()).item()


def _fitting(cells: pl.Series, head: Head) -> set[Kind]:
    """The types that lose nothing of the cells; `007` and long ids would lose as numbers."""
    cell, number = pl.col("cell"), pl.col("number")
    plain = ~cell.str.contains(r"^(\+|-?0[0-9]|-?[0-9]{19})") & number.is_not_null()
    exactly_whole = (number % 1 == 0) & (number.abs() < 2**53)
    whole = cell.cast(pl.Int64, strict=False).is_not_null() | exactly_whole
    present = cells.to_frame("cell").lazy().remove(is_missing(cell))
    fits = present.with_columns(number=_number(cell, head)).select(
        float=plain.all(), int=(plain & whole).all()
    )
    return set(compress([pl.Float64, pl.Int64], fits.collect().row(0)))


def type_of(name: str, roles: Roles, surveys: Mapping[Head, Survey]) -> Kind:
    """The narrowest type that suits a column in all of the files."""
    if name in roles.values:
        return pl.Float64
    if name == roles.model:
        return pl.String
    for kind in pl.Int64, pl.Float64:
        if all(_suits(kind, name, head, survey) for head, survey in surveys.items()):
            return kind
    return pl.Float64 if name == roles.draw else pl.String


def _suits(kind: Kind, name: str, head: Head, survey: Survey) -> bool:
    if name in survey.kinds:
        return kind in survey.kinds[name]
    cells = survey.labels[name]
    if kind not in _fitting(cells, head):
        return False
    # As numbers, the labels `1.1` and `1.10` would be one, and `NA` none.
    numbers = cells.to_frame("cell").select(typed(pl.first(), kind, head)).to_series()
    return numbers.is_finite().fill_null(False).all() and numbers.n_unique() == len(numbers)


def typed(cells: pl.Expr, kind: Kind, head: Head) -> pl.Expr:
    if kind == pl.String:
        return cells
    number = _number(cells, head)
    if kind == pl.Float64:
        return number
    return cells.cast(pl.Int64, strict=False).fill_null(number.cast(pl.Int64, strict=False))


def _find_fault(head: Head, roles: Roles) -> None:
    """Read a faulty file again, slowly, to raise an error that names the line."""
    cell = pl.first()
    tests = dict.fromkeys(roles.labels, cell.is_null())
    tests |= dict.fromkeys(roles.values, _is_no_number(cell, head))
    if roles.draw:
        tests[roles.draw] = ~_number(cell, head).is_finite().fill_null(False)
    for lines in batched(filter(head.is_row, head.body())):
        rows = [_cells(head, line) for line in lines]
        faults = []
        for name in tests.keys() & head.names:
            position = head.names.index(name)
            column = tidy(pl.Series([row[position] for row in rows])).to_frame()
            wrong = column.select(tests[name].arg_true()).to_series()
            faults += [(row, position) for row in wrong.head(1)]
        if faults:
            row, position = min(faults)
            if text := rows[row][position].strip():
                raise not_a_number(head, lines[row].number, position, text)
            raise no_label(head, lines[row].number, position)


def _cells(head: Head, line: Line) -> list[str]:
    if line.text.count(b'"') % 2:
        raise InputError(
            f"{head.at(line.number)} has a quote that is not closed. The file is cut short, or a "
            "cell needs quotes around it and its own quotes doubled."
        )
    return head.cells(line)
