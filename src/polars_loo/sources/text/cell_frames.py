"""The cells of a text file with few columns, as Polars frames."""

import zlib
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from polars_loo.config import settings
from polars_loo.errors import InputError
from polars_loo.runtime.threads import threaded_map
from polars_loo.schema import PRIVATE
from polars_loo.sources.columns import ROW_NAMES
from polars_loo.sources.paths import partitions
from polars_loo.sources.text.cells import as_float, tidied
from polars_loo.sources.text.header import CsvHeader, lines, open_bytes

Kind = type[pl.DataType]


def columns_of(head: CsvHeader) -> list[str]:
    """Without row names, and with the partitions that the file lies in."""
    named = [name for name in head.names if not ROW_NAMES.fullmatch(name)]
    if len(set(named)) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise InputError(f"{head.label} has the column {twice!r} twice. Rename or drop one.")
    return list(dict.fromkeys([*named, *partitions(head.path)]))


def _is_comment(fields: list[str], head: CsvHeader) -> pl.Expr:
    """`CsvHeader.is_row` for tidy cells: a key may start with `#` too."""
    first = pl.col("0").fill_null("")
    # Masked, the cells of all the other lines need no parsing.
    later = pl.when(first.str.contains(r"^#\S")).then(pl.exclude("0"))
    numbers = pl.any_horizontal(as_float(later, decimal_comma=head.decimal_comma).is_finite())
    short = pl.any_horizontal(pl.col(fields).is_null())
    return first.str.starts_with("#") & short & ~numbers.fill_null(False)


@dataclass(frozen=True, eq=False)
class CellFrames:
    """Each column as tidy text, and as PRIVATE whatever a line has beyond the last."""

    head: CsvHeader
    as_they_are: Mapping[str, Kind] | None = None
    """Columns for Polars to parse directly. That is far faster, but suits clean files only."""

    @property
    def _line_end(self) -> bytes:
        return b"\r" if self.head.header.text.endswith(b"\r") else b"\n"

    def whole(self) -> pl.LazyFrame:
        return self._scan(self.head.file, self.head.header.number)

    def map[T](self, function: Callable[[pl.LazyFrame], T]) -> Generator[T]:
        """A result for each piece. With a few under way, no core waits for the file."""
        return threaded_map(function, self._pieces(), most=3)

    def _pieces(self) -> Iterator[pl.LazyFrame]:
        """Polars would map or unpack all of the file at once."""
        above = islice(lines(self.head.file), self.head.header.number)
        try:
            with open_bytes(self.head.file) as file:
                file.seek(sum(len(line.text) for line in above))
                rest = b""
                # The allocator reuses pieces this small, where larger ones get fresh pages.
                while data := file.read(settings().batch_bytes // 4):
                    end = data.rfind(self._line_end) + 1
                    piece = b"".join([rest, memoryview(data)[:end]])
                    within_quotes = b'"' in piece and piece.count(b'"') % 2
                    if end and not within_quotes:
                        rest = data[end:]
                        yield self._scan_piece(piece)
                        continue
                    rest += data
                    if len(rest) > 8 * settings().batch_bytes + 2**20:
                        raise OSError("a quote is not closed")
                if rest:
                    yield self._scan_piece(rest)
        except (EOFError, zlib.error) as error:
            raise OSError(error) from error

    def _scan_piece(self, piece: bytes) -> pl.LazyFrame:
        if self.as_they_are and self.head.decimal_comma and b"." in piece:
            raise OSError("Polars takes a point for a decimal mark too, and it may group digits")
        return self._scan(piece)

    def _scan(self, source: Path | bytes, skip_lines: int = 0) -> pl.LazyFrame:
        head, direct = self.head, self.as_they_are or {}
        fields = {
            name: str(head.names.index(name)) for name in columns_of(head) if name in head.names
        }
        schema: dict[str, Kind] = {str(i): pl.String for i in range(len(head.names) + 1)}
        schema |= {field: direct[name] for name, field in fields.items() if name in direct}
        frame = pl.scan_csv(
            source,
            glob=False,
            has_header=False,
            skip_lines=skip_lines,
            schema=schema,
            separator=head.separator,
            decimal_comma=head.decimal_comma and bool(direct),
            eol_char=self._line_end.decode(),
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
        )
        untouched = {fields[name] for name in direct if name in fields}
        frame = tidied(frame, schema.keys() - untouched)
        if self.as_they_are is None:
            frame = frame.remove(_is_comment(list(fields.values()), head))
        frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
        cells = {name: pl.lit(text) for name, text in partitions(head.path).items()}
        cells |= {name: pl.col(field) for name, field in fields.items()}
        cells[PRIVATE] = pl.col(str(len(head.names)))
        return frame.select(cell.alias(name) for name, cell in cells.items())
