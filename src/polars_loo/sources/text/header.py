"""Delimited text: its lines, and where and how its table starts."""

import gzip
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from polars_loo.config import settings
from polars_loo.errors import InputError, counted
from polars_loo.sources.text.dialect import (
    count_filled,
    find_header,
    find_separator,
    has_decimal_commas,
    holds_values,
    is_number,
    is_word,
    lacks_row_names,
    split,
)

_GZIP = b"\x1f\x8b"
_FILLER = ' \t;|,"\r\n'
# Spreadsheets often head their row numbers with `#`, which does not start a comment.
_HASH_COLUMN = re.compile(r'#"?[,;|]')
# Nor does it below the header, before a key such as `#12` that numbers follow.
_HASH_KEY = re.compile(r'#\S.*[\t,;|] *"?-?\d')
_SAMPLE_LINES, _LONG_LINE = 50, 4096


class Line(NamedTuple):
    number: int
    text: bytes
    """With its line end, which only the last line can lack."""

    @property
    def ended(self) -> bool:
        return self.text.endswith((b"\n", b"\r"))


def open_bytes(path: Path) -> BinaryIO:
    with path.open("rb") as file:
        zipped = file.read(len(_GZIP)) == _GZIP
    return cast(BinaryIO, gzip.open(path)) if zipped else path.open("rb", buffering=2**20)


def lines(path: Path, *, may_be_cut: bool = False) -> Generator[Line]:
    number = 0
    try:
        with open_bytes(path) as file:
            for chunk in file:
                lone_returns = chunk.find(b"\r", 0, len(chunk) - 2) >= 0
                for text in chunk.splitlines(keepends=True) if lone_returns else [chunk]:
                    number += 1
                    yield Line(number, text)
    except (EOFError, OSError, zlib.error) as error:
        if not (may_be_cut and isinstance(error, EOFError)):
            raise InputError(
                f"{place(path, number + 1)} could not be read ({error}). "
                "Check that the file is complete, or write it again."
            ) from error


def batched(lines: Iterable[Line], size: int | None = None) -> Iterator[list[Line]]:
    """Lines in lists of about so many bytes; by default, as many as make one block."""
    size = size or settings().batch_bytes
    batch, held = [], 0
    for line in lines:
        batch.append(line)
        held += len(line.text) + 200  # What Python needs to keep a line.
        if held >= size:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def place(path: Path, line: int) -> str:
    return f"{str(path)!r}, line {line}"


def decoded(path: Path, line: Line) -> str:
    try:
        return line.text.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{place(path, line.number)} is not UTF-8 text. If this is a CSV file, save it with "
            "the UTF-8 encoding. Otherwise pass Parquet, Arrow, netCDF, Zarr or .npy."
        ) from error


@dataclass(frozen=True, eq=False)
class CsvHeader:
    """What the start of a file says about the rest."""

    path: Path
    """As it was given, for messages."""
    file: Path
    """Absolute, since reading may happen later or in another process."""
    comments: dict[int, str]
    """Those above the header, by line and without their `#`."""
    header: Line
    names: list[str]
    separator: str
    decimal_comma: bool
    first_row: list[str]
    """Empty if there are no rows."""

    @property
    def label(self) -> str:
        return repr(str(self.path))

    @property
    def text(self) -> list[str]:
        """The columns whose first cell is a word."""
        cells = zip(self.names, self.first_row, strict=False)
        return [name for name, cell in cells if is_word(cell)]

    def at(self, line: int) -> str:
        return place(self.path, line)

    def body(self, *, may_be_cut: bool = False) -> Iterator[Line]:
        """The lines below the header."""
        found = lines(self.file, may_be_cut=may_be_cut)
        return (line for line in found if line.number > self.header.number)

    def is_row(self, line: Line) -> bool:
        """Whether a line is neither empty nor a comment. A key or `#N/A` may start with `#` too."""
        if line.text[:1] in b"-0123456789":
            return True
        start = line.text[:64].lstrip(_FILLER.encode()) or line.text.lstrip(_FILLER.encode())
        if not start.startswith(b"#"):
            return bool(start)
        if start[1:2].isspace():
            return False
        cells = split(line.text.decode(errors="replace"), self.separator)
        filled = count_filled(cells) >= max(2, len(self.names) - self.names[1:].count(""))
        return filled or any(map(is_number, cells[1:]))

    def cells(self, line: Line) -> list[str]:
        """A cell for each name."""
        cells = split(decoded(self.path, line), self.separator)
        width = len(self.names)
        if any(self.names[len(cells) :]) or count_filled(cells[width:]):
            lacking = self.separator * (width - len(cells))
            raise InputError(
                f"{self.at(line.number)} has {counted(len(cells), 'field')}, and the header on "
                f"line {self.header.number} has {width:,}. The file is cut short or the line is "
                "damaged: correct it, or write the file again."
                + f" If a spreadsheet left out its empty last cells, end it with {lacking!r}."
                * bool(lacking)
            )
        return cells[:width] + [""] * (width - len(cells))


def no_rows(head: CsvHeader) -> InputError:
    return InputError(f"{head.label} has a header but no rows. Write it again.")


def read_header(path: Path) -> CsvHeader:
    comments, sample = _first_lines(path)
    separator = find_separator(list(sample.values()))
    cells = {line: split(text, separator) for line, text in sample.items()}
    uncommented = [line for line in sample if line.number not in comments]
    rows = [cells[line] for line in uncommented]
    start = find_header(rows)
    if comments and start and holds_values(rows[start]) and all(map(is_word, rows[start - 1])):
        start -= 1  # Stan may write fewer names than values, which makes them look like a title.
    header = uncommented[start]
    below = [row for line, row in cells.items() if line.number > header.number]
    names = [name.strip() for name in rows[start]]
    if lacks_row_names(names, below):
        names = ["", *names]
    if holds_values(names):
        raise InputError(
            f"{place(path, header.number)} holds numbers where the column names should be. Add a "
            "header line, or load the file as an array and say with dims= what its axes are."
        )
    return CsvHeader(
        path=path,
        file=path.absolute(),
        comments={number: text for number, text in comments.items() if number < header.number},
        header=header,
        names=names,
        separator=separator,
        decimal_comma=has_decimal_commas(below, separator),
        first_row=below[0] if below else [],
    )


def _first_lines(path: Path) -> tuple[dict[int, str], dict[Line, str]]:
    """The text of the comments, and of enough other lines to tell how the table is written.

    A line that is a comment above the header and a row below it is in both.
    """
    comments: dict[int, str] = {}
    sample: dict[Line, str] = {}
    n_long = 0
    with closing(lines(path, may_be_cut=True)) as found:
        for line in found:
            text = decoded(path, line)
            if "\0" in text and not sample:
                raise InputError(
                    f"{place(path, line.number)} is not UTF-8 text, or not text at all. "
                    "Save it as a UTF-8 CSV file, or pass Parquet, Arrow, netCDF, Zarr or .npy."
                )
            bare = text.strip(_FILLER)
            if is_comment := bare.startswith("#") and not _HASH_COLUMN.match(bare):
                comments[line.number] = bare[1:]
            if bare and (not is_comment or (sample and _HASH_KEY.match(bare))):
                sample[line] = text
                n_long += len(text) > _LONG_LINE
                if len(sample) == _SAMPLE_LINES or n_long > 2:
                    break
    if not sample:
        raise InputError(
            f"{str(path)!r} is empty, or cut short before its header line. Write it again."
        )
    return comments, sample
