"""Delimited text: its lines, and where and how its table starts."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from ..errors import InputError, counted
from .columns import SPELLINGS, folded

GZIP = b"\x1f\x8b"
_SEPARATORS = "\t;|,"
_KNOWN = {name for spellings in SPELLINGS.values() for name in spellings} | {"lp__"}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_WORD = re.compile(r"\s*[^\W\d]")
_NO_WORD = re.compile(r"(?i)\s*(na|n/a|nan|null|none|inf|infinity|true|false)\s*")
_FILLER = ' \t;|,"\r\n'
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
        zipped = file.read(len(GZIP)) == GZIP
    return cast(BinaryIO, gzip.open(path)) if zipped else path.open("rb", buffering=2**20)


def lines(path: Path, *, may_be_cut: bool = False) -> Generator[Line, None, None]:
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


def split(text: str, separator: str) -> list[str]:
    if '"' not in text and separator != " ":
        return text.split(separator)
    try:
        return next(csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # The count of fields then shows that something is wrong.
        return [text]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


@dataclass(frozen=True, eq=False)
class Head:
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
        """The columns that start with a word, which is neither a number nor the lack of one."""
        cells = zip(self.names, self.first_row, strict=False)
        return [name for name, cell in cells if _WORD.match(cell) and not _NO_WORD.fullmatch(cell)]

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
        return _filled(cells) >= max(2, len(self.names) - self.names[1:].count(""))

    def cells(self, line: Line) -> list[str]:
        """A cell for each name."""
        cells = split(decoded(self.path, line), self.separator)
        return self.fitted(cells, line.number)

    def fitted(self, cells: list[str], line: int) -> list[str]:
        width = len(self.names)
        if any(self.names[len(cells) :]) or _filled(cells[width:]):
            raise InputError(
                f"{self.at(line)} has {counted(len(cells), 'field')}, and the header on line "
                f"{self.header.number} has {width:,}. The file is cut short or the line is "
                "damaged: correct it, or write the file again."
            )
        return cells[:width] + [""] * (width - len(cells))


def no_rows(head: Head) -> InputError:
    return InputError(f"{head.label} has a header but no rows. Write it again.")


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def read_head(path: Path) -> Head:
    comments: dict[int, str] = {}
    sample: dict[Line, str] = {}
    with closing(lines(path, may_be_cut=True)) as found:
        for line in found:
            text = decoded(path, line)
            if "\0" in text and not sample:
                raise InputError(
                    f"{place(path, line.number)} is not UTF-8 text, or not text at all. "
                    "Save it as a UTF-8 CSV file, or pass Parquet, Arrow, netCDF, Zarr or .npy."
                )
            if (bare := text.strip(_FILLER)).startswith("#"):
                comments[line.number] = bare[1:]
            elif bare:
                sample[line] = text
                if (
                    len(sample) == _SAMPLE_LINES
                    or sum(len(t) > _LONG_LINE for t in sample.values()) > 2
                ):
                    break
    if not sample:
        raise InputError(
            f"{str(path)!r} is empty, or cut short before its header line. Write it again."
        )
    separator = _separator(list(sample.values()))
    rows = [split(text, separator) for text in sample.values()]
    start = _header_position(rows)
    header, names, rows = list(sample)[start], [n.strip() for n in rows[start]], rows[start + 1 :]
    if _lacks_row_names(names, rows):
        names = ["", *names]
    _check_names(names, place(path, header.number))
    return Head(
        path=path,
        file=path.absolute(),
        comments={number: text for number, text in comments.items() if number < header.number},
        header=header,
        names=names,
        separator=separator,
        decimal_comma=_has_decimal_commas(rows, separator),
        first_row=next(iter(rows), []),
    )


def _has_decimal_commas(rows: list[list[str]], separator: str) -> bool:
    """Semicolons go with decimal commas. Without them, `1,234` alone is not taken for one."""
    numbers = [cell.strip() for row in rows for cell in row[:200] if is_number(cell)]
    commas, points = ([cell for cell in numbers if mark in cell] for mark in ",.")
    if separator == ";":
        return len(commas) >= len(points)
    return len(commas) > len(points) and not all(map(_THOUSANDS.fullmatch, commas))


def _separator(texts: list[str]) -> str:
    """The one by which most lines have the same number of fields. Decimal commas lose a tie."""

    def agreeing(separator: str) -> int:
        widths = Counter(len(split(text, separator)) for text in texts if separator in text)
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(_SEPARATORS, key=agreeing)
    return (
        " "
        if 2 * agreeing(best) < len(texts) < 2 * agreeing(" ")
        else best
        if agreeing(best)
        else ","
    )


def _header_position(rows: list[list[str]]) -> int:
    """Titles above the header fill fewer cells than the table does."""
    filled = [_filled(row) for row in rows]
    usual = max(Counter(filled).items(), key=lambda item: item[::-1])[0]
    # The column of row names has no name.
    candidates = [i for i, count in enumerate(filled) if count >= usual - 1]
    for i, row in enumerate(rows):
        if i in candidates and any(is_number(cell) for cell in row[:200]):
            if not is_number(row[0]) and filled[i] < usual:
                continue  # Such as "Exported, 2024".
            break
        if filled[i] > 1 and any(folded(cell) in _KNOWN for cell in row[:200]):
            return i
    return next((i for i in candidates if filled[i] > 1), candidates[0])


def _lacks_row_names(names: list[str], rows: list[list[str]]) -> bool:
    """R's `write.table` leaves the row names out of the header."""
    longer = [row for row in rows if len(row) == len(names) + 1 and row[-1].strip()]
    firsts = {row[0] for row in longer}
    # Whole numbers before a decimal comma would repeat.
    return len(firsts) == len(longer) >= max(2, len(rows) - 1)


def _check_names(names: list[str], where: str) -> None:
    numbers = [name for name in names[:200] if is_number(name)]
    if 2 * len(numbers) > len(names[:200]) and not all(name.isdigit() for name in numbers):
        raise InputError(
            f"{where} holds numbers where the column names should be. Add a header line, or load "
            'the file as an array and pass it with dims=("draw", "obs").'
        )
