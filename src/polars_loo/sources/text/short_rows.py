"""Noticing the rows of a data file that lack fields, which Polars would read as missing values.

Some spreadsheets leave out the empty cells at the end of a row. They do it to every such row, so
one short row alone, or one among rows that keep their empty cells, is more likely damage.
"""

import csv
import os
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from polars_loo.errors import InputError, counted, warn
from polars_loo.sources.text.header import CsvHeader, Line, decoded, open_bytes


class _Row(NamedTuple):
    line: int
    """The number of its first line: a quoted cell may hold line ends."""
    cells: list[str]
    ended: bool


def check_short_rows(head: CsvHeader) -> None:
    """Raise for a short row, or warn if it looks like a spreadsheet's habit."""
    width = max(place for place, name in enumerate(head.names, 1) if name)
    short, keeps_empty_cells = [], False
    for row in _rows(head):
        keeps_empty_cells |= not row.cells[-1].strip()
        if len(row.cells) < width:
            short.append(row)
    if not short:
        return
    if not short[-1].ended:
        raise InputError(
            f"{_count_of(head, short[-1], width)}, and the file ends within that line. If it was "
            f"cut short, write it again. {_if_empty(head, short[-1], width)}"
        )
    if len(short) == 1 or keeps_empty_cells:
        raise InputError(
            f"{_count_of(head, short[0], width)}. If a value was lost, put it back. "
            f"{_if_empty(head, short[0], width)}"
        )
    warn(
        f"{_count_of(head, short[0], width)}. The {len(short):,} short rows are read as ending in "
        "empty cells, which some spreadsheets leave out. If values were lost, put them back.",
        UserWarning,
    )


def _count_of(head: CsvHeader, row: _Row, width: int) -> str:
    return (
        f"{head.at(row.line)} has {counted(len(row.cells), 'field')}, and the header on line "
        f"{head.header.number} has {width:,}"
    )


def _if_empty(head: CsvHeader, row: _Row, width: int) -> str:
    return (
        "If the last cells are empty and a spreadsheet left them out, end the row with "
        f"{head.separator * (width - len(row.cells))!r}."
    )


def _rows(head: CsvHeader) -> Iterator[_Row]:
    spanned: list[Line] = []

    def texts() -> Iterator[str]:
        for line in head.body():
            if spanned or head.is_row(line):
                spanned.append(line)
                yield decoded(head.path, line)

    try:
        for cells in csv.reader(texts(), delimiter=head.separator, skipinitialspace=True):
            yield _Row(spanned[0].number, cells or [""], spanned[-1].ended)
            spanned.clear()
    except csv.Error as error:
        raise InputError(
            f"{head.at(spanned[0].number)} could not be read ({error}). Close any open quote, or "
            "save the table as Parquet."
        ) from error


def check_last_line(head: CsvHeader) -> None:
    """A cut within the last cell leaves no sign but the lack of a line end."""
    with open_bytes(head.file) as file:
        file.seek(-1, os.SEEK_END)
        if file.read() in b"\r\n":
            return
    for line in filter(head.is_row, deque(head.body(), maxlen=1)):
        warn(
            f"{head.at(line.number)} has no line end. If the file was cut short there, its last "
            "value is incomplete and rows are missing. If it is whole, end the line.",
            UserWarning,
        )
