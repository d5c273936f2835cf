"""One pass over a long text file, which checks its cells and settles the types of its columns."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from itertools import compress
from typing import NamedTuple

import polars as pl

from polars_loo.errors import InputError
from polars_loo.schema import PRIVATE, changes, col
from polars_loo.sources.tables.batches import own_copy
from polars_loo.sources.text.cell_frames import CellFrames, Kind, columns_of
from polars_loo.sources.text.cells import as_float, is_missing, no_label, not_a_number, tidy
from polars_loo.sources.text.header import CsvHeader, Line, batched

_NUMBERS: tuple[Kind, ...] = (pl.Int64, pl.Float64)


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


def survey_of(head: CsvHeader, roles: Roles) -> Survey:
    """Tidying every cell is slow, so a file of draws is first taken as it is."""
    for clean in [True, False] if roles.values else [False]:
        reason = "a line does not fit the header"
        try:
            if survey := _attempt(head, roles, clean=clean):
                return survey
        except (pl.exceptions.PolarsError, OSError) as error:
            reason = str(error).strip().partition("\n")[0]
    _find_fault(head, roles)
    raise InputError(f"{head.label} could not be read ({reason}). Write it again.")


def _attempt(head: CsvHeader, roles: Roles, *, clean: bool) -> Survey | None:
    """None if a cell that is needed cannot be used."""
    direct: dict[str, Kind] = dict.fromkeys(roles.labels, pl.String)
    direct |= dict.fromkeys(roles.values, pl.Float64)
    labels = {name: pl.Series(dtype=pl.String) for name in roles.labels}
    kinds = {name: set(_NUMBERS) for name in columns_of(head) if name not in direct}
    rows_per_chain, most = Counter[str](), 2**16
    frames = CellFrames(head, direct if clean else None)
    with closing(frames.map(partial(_of_piece, head, roles, list(kinds), clean))) as pieces:
        for piece in pieces:
            if piece is None:
                return None
            rows_per_chain += piece.rows_per_chain
            kinds = {name: fitting & piece.kinds[name] for name, fitting in kinds.items()}
            labels = {name: cells.append(piece.labels[name]) for name, cells in labels.items()}
            if sum(map(len, labels.values())) > most:
                labels = {name: own_copy(cells.unique()) for name, cells in labels.items()}
                most = max(most, 2 * sum(map(len, labels.values())))
    return Survey(clean, {name: c.unique() for name, c in labels.items()}, kinds, rows_per_chain)


def _of_piece(
    head: CsvHeader, roles: Roles, others: list[str], clean: bool, piece: pl.LazyFrame
) -> Survey | None:
    facts = [pl.col(PRIVATE).is_null().all()]
    for name in roles.values:
        wrong = col(name).is_null() if clean else _is_no_number(col(name), head)
        facts.append(~wrong.any().alias(name))
    facts += [col(name).unique().implode() for name in roles.labels]
    # Other columns mostly describe the observation, and so repeat the row before.
    facts += [col(name).filter(changes(col(name))).implode() for name in others]
    rows = piece.collect(engine="in-memory")
    found = rows.select(facts)
    if not all(found[name][0] for name in (PRIVATE, *roles.values)):
        return None
    labels = {name: own_copy(found[name][0]) for name in roles.labels}
    if not all(_are_labels(cells, head, numbers=n == roles.draw) for n, cells in labels.items()):
        return None
    counts = rows.group_by(chain=col(roles.chain)).len().rows() if roles.chain else []
    kinds = {name: _fitting(found[name][0], head) for name in others}
    return Survey(clean, labels, kinds, Counter(dict(counts)))


def _number(cells: pl.Expr, head: CsvHeader) -> pl.Expr:
    return as_float(cells, decimal_comma=head.decimal_comma)


def _is_no_number(cells: pl.Expr, head: CsvHeader) -> pl.Expr:
    return _number(cells, head).is_null() & ~is_missing(cells)


def _are_labels(cells: pl.Series, head: CsvHeader, *, numbers: bool) -> bool:
    if cells.has_nulls() or not tidy(cells).equals(cells):
        return False
    is_number = _number(pl.first(), head).is_finite().fill_null(False)
    return not numbers or cells.to_frame("cell").select(is_number.all()).item()


def _fitting(cells: pl.Series, head: CsvHeader) -> set[Kind]:
    """The types that lose nothing of the cells; `007` and long ids would lose as numbers."""
    cell, number = pl.col("cell"), pl.col("number")
    plain = ~cell.str.contains(r"^(\+|-?0[0-9]|-?[0-9]{19})") & number.is_not_null()
    exactly_whole = (number % 1 == 0) & (number.abs() < 2**53)
    whole = cell.cast(pl.Int64, strict=False).is_not_null() | exactly_whole
    present = cells.to_frame("cell").lazy().remove(is_missing(cell))
    fits = present.with_columns(number=_number(cell, head)).select(
        int=(plain & whole).all(), float=plain.all()
    )
    return set(compress(_NUMBERS, fits.collect().row(0)))


def type_of(name: str, roles: Roles, surveys: Mapping[CsvHeader, Survey]) -> Kind:
    """The narrowest type that suits a column in all of the files."""
    if name in roles.values:
        return pl.Float64
    if name == roles.model:
        return pl.String
    for kind in _NUMBERS:
        if all(_suits(kind, name, head, survey) for head, survey in surveys.items()):
            return kind
    return pl.Float64 if name == roles.draw else pl.String


def _suits(kind: Kind, name: str, head: CsvHeader, survey: Survey) -> bool:
    if name in survey.kinds:
        return kind in survey.kinds[name]
    cells = survey.labels[name]
    if kind not in _fitting(cells, head):
        return False
    # As numbers, the labels `1.1` and `1.10` would be one, and `NA` none.
    numbers = cells.to_frame("cell").select(typed(pl.first(), kind, head)).to_series()
    return numbers.is_finite().fill_null(False).all() and numbers.n_unique() == len(numbers)


def typed(cells: pl.Expr, kind: Kind, head: CsvHeader) -> pl.Expr:
    if kind == pl.String:
        return cells
    number = _number(cells, head)
    if kind == pl.Float64:
        return number
    return cells.cast(pl.Int64, strict=False).fill_null(number.cast(pl.Int64, strict=False))


def _find_fault(head: CsvHeader, roles: Roles) -> None:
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


def _cells(head: CsvHeader, line: Line) -> list[str]:
    if line.text.count(b'"') % 2:
        raise InputError(
            f"{head.at(line.number)} has a quote that is not closed. The file is cut short, or a "
            "cell needs quotes around it and its own quotes doubled."
        )
    return head.cells(line)
