"""Parsing the lines of a wide text file, in time that is linear in their width."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.sources.tables.variables import Selection
from polars_loo.sources.text.cells import as_float, is_missing, no_label, not_a_number, tidy
from polars_loo.sources.text.dialect import is_number
from polars_loo.sources.text.header import CsvHeader, Line, batched

_NOT_FINITE = ("na", "nan", "-nan", "inf", "+inf", "-inf")
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
# Polars parses a piece of this size while it is in the CPU's cache.
_PIECE_BYTES = 2**21


class RowParser:
    """Worker threads share it, so nothing in it changes once it is made."""

    def __init__(self, head: CsvHeader, selection: Selection) -> None:
        self.head, self.selection = head, selection
        labels = selection.labels
        self._text_roles = {"model"}
        if "chain" in labels and not _starts_with_number(head, labels["chain"]):
            self._text_roles.add("chain")
        numbered = np.array([labels[role] for role in labels.keys() - self._text_roles], np.int64)
        # The positions of the columns that must hold numbers.
        self._numeric = np.unique(np.concatenate([numbered, *selection.values.values()]))
        # Among row numbers, a first cell such as `Total` gives away a row that is not a draw.
        first_is_read = 0 in labels.values() or 0 in self._numeric
        self._rows_are_numbered = not first_is_read and _starts_with_number(head, 0)

    def parse(self, lines: Sequence[Line]) -> tuple[dict[str, NDArray[Any]], dict[str, pl.Series]]:
        """A lines × keys array of each variable, and the label columns."""
        table, done = np.empty((len(lines), len(self.head.names))), 0
        for piece in batched(lines, _PIECE_BYTES):
            out = table[done : done + len(piece)]
            if not self._parse_at_once(piece, out):
                self._parse_by_cell(piece, out)
            done += len(piece)
        values = {role: _take(table, at) for role, at in self.selection.values.items()}
        return values, self._labels(lines, table)

    def _parse_at_once(self, lines: Sequence[Line], out: NDArray[Any]) -> bool:
        """Read all fields as one long column. False if any line needs a closer look."""
        separator, texts = self.head.separator.encode(), [_bare(line.text) for line in lines]
        if self.head.decimal_comma and separator == b",":
            return False
        if any(_count(text, separator) != out.shape[1] - 1 for text in texts):
            return False
        data = separator.join([b"0", *texts, b"0"])  # Polars skips empty fields at either end.
        if self.head.decimal_comma or b'"' in data:
            data = data.translate(_SWAP_MARKS if self.head.decimal_comma else None, b'"')
        try:
            column = pl.read_csv(
                data,
                has_header=False,
                schema={"value": pl.Float64},
                eol_char=self.head.separator,
                separator="\n",
                quote_char=None,
                ignore_errors=True,
            ).to_series()[1:-1]
        except pl.exceptions.PolarsError:
            return False
        if len(column) != out.size:
            return False
        if column.has_nulls():
            unread = column.is_null().to_numpy().reshape(out.shape)
            if unread[:, self._numeric].any() or (self._rows_are_numbered and unread[:, 0].any()):
                return False
        np.concatenate([chunk.to_numpy() for chunk in column.get_chunks()], out=out.reshape(-1))
        return True

    def _parse_by_cell(self, lines: Sequence[Line], out: NDArray[Any]) -> None:
        wanted = self._numeric.tolist()
        rows = [self.head.cells(line) for line in lines]
        if self._rows_are_numbered:
            for line, row in zip(lines, rows, strict=True):
                if not is_number(row[0]) and row[0].strip().lower() not in _NOT_FINITE:
                    raise not_a_number(self.head, line.number, 0, row[0])
        texts = [row[i] for row in rows for i in wanted]
        cells = pl.col("text")
        number = as_float(cells, decimal_comma=self.head.decimal_comma)
        found = tidy(pl.Series(texts, dtype=pl.String)).to_frame("text")
        found = found.select(number=number, wrong=number.is_null() & ~is_missing(cells))
        if found["wrong"].any():
            first = found["wrong"].arg_true()[0]
            row, column = divmod(first, len(wanted))
            raise not_a_number(self.head, lines[row].number, wanted[column], texts[first])
        out[:, wanted] = found["number"].to_numpy().reshape(len(lines), -1)

    def _labels(self, lines: Sequence[Line], table: NDArray[Any]) -> dict[str, pl.Series]:
        labels = {}
        for role, position in self.selection.labels.items():
            if role in self._text_roles:
                texts = [self.head.cells(line)[position].strip() or None for line in lines]
                labels[role] = pl.Series(texts, dtype=pl.String)
            else:
                numbers = pl.Series(table[:, position].copy())
                labels[role] = numbers.set(~(numbers.abs() < 2**53), None)
            if labels[role].has_nulls():
                row = labels[role].is_null().arg_true()[0]
                raise no_label(self.head, lines[row].number, position)
        return labels


def _starts_with_number(head: CsvHeader, column: int) -> bool:
    return column < len(head.first_row) and is_number(head.first_row[column])


def _bare(text: bytes) -> memoryview:
    """A line without its end, and without a copy."""
    line_end = 2 if text.endswith(b"\r\n") else int(text.endswith((b"\r", b"\n")))
    return memoryview(text)[: len(text) - line_end]


def _count(text: memoryview, byte: bytes) -> int:
    if len(text) < 2048:
        return bytes(text).count(byte)
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == byte[0]))


def _take(table: NDArray[Any], positions: NDArray[Any]) -> NDArray[Any]:
    """Some columns; a view if they lie side by side."""
    if (np.diff(positions) == 1).all():
        return table[:, positions[0] : positions[-1] + 1]
    return table.take(positions, axis=1)
