"""The rows below a header, as text. Arrow parses them; a fault is then looked up by its line."""

import gzip
import os
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import polars as pl

from polars_loo.errors import InputError, read_errors
from polars_loo.sources.text.dialect import count_filled, split
from polars_loo.sources.text.header import CsvHeader, Line, decoded, lines, open_bytes


def read_records(head: CsvHeader, *, skip: bytes | None = None) -> Iterator[pl.DataFrame]:
    """Batches with a column for each field, under its number. `skip` is a line to leave out."""
    import pyarrow as pa
    from pyarrow import csv

    named = max(number for number, name in enumerate(head.names, 1) if name or number == 1)
    width = named if count_filled(head.first_row[named:]) else max(named, len(head.first_row))
    fields = [str(number) for number in range(width)]
    uneven: list[list[str]] = []
    refused: list[bytes] = []

    def misfit(row: Any) -> str:
        """Comments, and rows that differ only in their trailing separators, do no harm."""
        line = Line(0, row.text.encode())
        if head.is_row(line) and line.text != skip:
            try:
                uneven.append([*head.cells(line), *[""] * width][:width])
            except InputError:
                refused.append(line.text)
                return "error"
        return "skip"

    with open_bytes(head.file) as file:
        packing = "gzip" if isinstance(file, gzip.GzipFile) else None
    try:
        with pa.input_stream(head.file, compression=packing) as stream:
            stream.read(
                sum(len(line.text) for line in islice(lines(head.file), head.header.number))
            )
            for batch in csv.open_csv(
                stream,
                csv.ReadOptions(column_names=fields, use_threads=False, block_size=2**22),
                csv.ParseOptions(
                    delimiter=head.separator, newlines_in_values=True, invalid_row_handler=misfit
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.large_string())),
            ):
                yield pl.DataFrame(batch)
    except (pa.ArrowException, OSError, zlib.error) as error:
        _explain(head, refused)
        raise InputError(
            f"{head.label} could not be read ({str(error)[:200]}). Write it again."
        ) from error
    if uneven:
        yield pl.DataFrame(uneven, dict.fromkeys(fields, pl.String), orient="row")


def _explain(head: CsvHeader, refused: Sequence[bytes]) -> None:
    """Arrow does not count lines, so read the file again for the one at fault."""
    start = refused[0].splitlines()[0] if refused else None
    for line in filter(head.is_row, head.body()):
        decoded(head.path, line)
        if start is None or line.text.rstrip(b"\r\n") == start:
            if line.text.count(b'"') % 2:
                raise open_quote(head, line)
            if start is not None:
                head.cells(line)


def open_quote(head: CsvHeader, line: Line) -> InputError:
    return InputError(
        f"{head.at(line.number)} has a quote that is not closed. The file is cut short, or a cell "
        "needs quotes around it and its own quotes doubled."
    )


def line_with(head: CsvHeader, position: int, cell: str | None) -> Line:
    """The first row that has a tidy cell in a column."""
    for line in filter(head.is_row, head.body()):
        cells = split(decoded(head.path, line), head.separator)[position : position + 1]
        if cells and cells[0].strip().strip('"') == (cell or ""):
            return line
    return head.header


def last_bytes(head: CsvHeader) -> bytes:
    with read_errors(head.label, (OSError, EOFError, zlib.error)), open_bytes(head.file) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 2**16))
        return file.read()
