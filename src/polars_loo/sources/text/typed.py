"""A text file with few columns as typed frames, from one pass over it.

A column's type is known only at the end, since a key such as `007` may come last. So each batch is
put aside in a form that loses nothing, and gets its final types when it is read back.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from polars_loo.errors import InputError
from polars_loo.frames import own_copy, repeated
from polars_loo.runtime.spill import SpilledFrames
from polars_loo.runtime.threads import threaded_map
from polars_loo.schema import col
from polars_loo.sources.columns import ROW_NAMES
from polars_loo.sources.tables.long import Part
from polars_loo.sources.text.cells import (
    as_float,
    is_missing,
    no_label,
    not_a_number,
    tidied,
    warn_of_open_line,
)
from polars_loo.sources.text.dialect import split
from polars_loo.sources.text.header import CsvHeader, Line
from polars_loo.sources.text.records import last_bytes, line_with, open_quote, read_records

type Kind = type[pl.DataType]
_NUMBERS: tuple[Kind, ...] = (pl.Int64, pl.Float64)


class Roles(NamedTuple):
    values: Sequence[str] = ()
    labels: Sequence[str] = ()
    """The columns that say where a value belongs, and so may not be empty."""
    model: str | None = None
    chain: str | None = None
    draw: str | None = None


def columns_of(head: CsvHeader) -> list[str]:
    """Without row names."""
    named = [name for name in head.names if not ROW_NAMES.fullmatch(name)]
    if len(set(named)) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise InputError(f"{head.label} has the column {twice!r} twice. Rename or drop one.")
    return named


class ParsedFile:
    def __init__(
        self,
        head: CsvHeader,
        roles: Roles,
        folders: Mapping[str, str],
        *,
        keep_truncated: bool = False,
    ) -> None:
        self.head, self._roles = head, roles
        self._folders = {name: text for name, text in folders.items() if name not in head.names}
        self.kinds = {name: set(_NUMBERS) for name in [*columns_of(head), *self._folders]}
        """The types of number that lose nothing of each column."""
        self._levels = {name: pl.Series(dtype=pl.String) for name in roles.labels}
        records = self._records(keep_truncated) if head.first_row else iter(())
        self.pieces = SpilledFrames(map(self._noted, threaded_map(self._parsed, records, most=3)))
        for name, cells in self._levels.items():
            # As numbers, the labels `1.1` and `1.10` would be one, and `NA` none.
            numbers = self._numbers(cells := cells.unique())
            if not (
                numbers.is_finite().fill_null(False).all() and numbers.n_unique() == len(cells)
            ):
                self.kinds[name].clear()

    def _records(self, keep_truncated: bool) -> Iterator[pl.DataFrame]:
        head, tail = self.head, last_bytes(self.head)
        ended, final = tail.endswith((b"\n", b"\r")), tail.splitlines()[-1]
        is_open = not ended and head.is_row(Line(0, final))
        last = None
        for batch in read_records(head, skip=final if is_open and keep_truncated else None):
            if batch.height:
                yield from () if last is None else [last]
                last = batch
        # Arrow lets a quote run on to the end of the file.
        runs_on = (
            last is not None
            and last[-1, -1].endswith(("\n", "\r"))
            and not tail.rstrip().endswith(b'"')
        )
        if runs_on or (
            is_open and final.count(b'"') % 2 and not final.endswith(b'"') and not keep_truncated
        ):
            odd = (line for line in head.body() if head.is_row(line) and line.text.count(b'"') % 2)
            raise open_quote(head, deque(odd, maxlen=1)[0])
        if is_open and not keep_truncated:
            warn_of_open_line(head, deque(head.body(), maxlen=1)[0])
        if last is not None:
            was_read = list(last.row(-1)) == split(final.decode(errors="replace"), head.separator)
            yield last.head(-1) if is_open and keep_truncated and was_read else last

    def _parsed(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
        """Doubles for the values, integers where those can be turned back, and else tidy text."""
        head, roles = self.head, self._roles
        fields = {name: str(head.names.index(name)) for name in columns_of(head)}
        plain = {name: self._if_plain(cells[field], name) for name, field in fields.items()}
        texts = {fields[name] for name, numbers in plain.items() if numbers is None}
        beyond = cells.columns[len(head.names) :]
        cells = tidied(cells.lazy(), {*texts, *beyond}).collect(engine="in-memory")
        if any(cells[field].has_nulls() for field in texts):
            cells = self._rows_only(tidied(cells.lazy(), cells.columns), list(fields.values()))
            plain = {name: self._if_plain(cells[field], name) for name, field in fields.items()}
        for field in beyond:
            if cells[field].count():
                head.cells(line_with(head, int(field), cells[field].drop_nulls()[0]))
        columns = {n: cells[fields[n]] if own is None else own for n, own in plain.items()}
        for name in fields.keys() & roles.values:
            if plain[name] is None:
                columns[name] = self._checked_numbers(columns[name], name, missing_ok=True)
        columns |= {
            n: repeated(n, text, pl.String(), cells.height) for n, text in self._folders.items()
        }
        levels = {n: own.unique() for n, own in columns.items() if n not in roles.values}
        for name in fields.keys() & roles.labels:
            if levels[name].has_nulls():
                position = head.names.index(name)
                raise no_label(head, line_with(head, position, None).number, position)
            if name == roles.draw and levels[name].dtype == pl.String:
                self._checked_numbers(columns[name], name, missing_ok=False)
        return pl.DataFrame([own.alias(name) for name, own in columns.items()]), levels

    def _if_plain(self, cells: pl.Series, name: str) -> pl.Series | None:
        """The numbers, if the cells need no closer look."""
        if name in self._roles.values:
            numbers = None if self.head.decimal_comma else cells.cast(pl.Float64, strict=False)
            return None if numbers is None or numbers.has_nulls() else numbers
        if cells.head(1).cast(pl.Int64, strict=False).has_nulls():
            return None
        numbers = cells.cast(pl.Int64, strict=False)
        if numbers.has_nulls() or numbers.is_empty():
            return None
        # Only the shortest way to write each number adds up to so few characters.
        sizes, most = (
            np.abs(numbers.to_numpy()),
            max(abs(cast(int, numbers.min())), cast(int, numbers.max())),
        )
        digits = sum(int(np.count_nonzero(sizes >= 10**p)) for p in range(1, len(str(most))))
        shortest = len(numbers) + digits + int((numbers < 0).sum())
        return (
            numbers
            if most < 10**18 and cells.str.len_bytes().cast(pl.Int64).sum() == shortest
            else None
        )

    def _rows_only(self, cells: pl.LazyFrame, fields: list[str]) -> pl.DataFrame:
        """`CsvHeader.is_row` for tidy cells: a key may start with `#` too."""
        first = pl.col("0").fill_null("")
        later = pl.when(first.str.contains(r"^#\S")).then(pl.all())
        numbers = pl.any_horizontal(
            as_float(later, decimal_comma=self.head.decimal_comma).is_finite()
        )
        comment = (
            first.str.starts_with("#")
            & pl.any_horizontal(pl.col(fields).is_null())
            & ~numbers.fill_null(False)
        )
        return cells.remove(comment | pl.all_horizontal(pl.all().is_null())).collect(
            engine="in-memory"
        )

    def _numbers(self, cells: pl.Series) -> pl.Series:
        return pl.select(as_float(pl.lit(cells), decimal_comma=self.head.decimal_comma)).to_series()

    def _checked_numbers(self, cells: pl.Series, name: str, *, missing_ok: bool) -> pl.Series:
        numbers = self._numbers(cells)
        wrong = cells.filter(
            numbers.is_null() if missing_ok else ~numbers.is_finite().fill_null(False)
        )
        if missing_ok:
            wrong = wrong.to_frame("cell").remove(is_missing(pl.first())).to_series()
        if len(wrong):
            position = self.head.names.index(name)
            raise not_a_number(
                self.head, line_with(self.head, position, wrong[0]).number, position, wrong[0]
            )
        return numbers

    def _noted(self, parsed: tuple[pl.DataFrame, dict[str, pl.Series]]) -> pl.DataFrame:
        rows, levels = parsed
        for name, cells in levels.items():
            if cells.dtype == pl.String and self.kinds[name]:
                self.kinds[name] &= self._fitting(cells)
            if name in self._levels and self.kinds[name]:
                self._levels[name].append(own_copy(cells.cast(pl.String)))
                if self._levels[name].n_chunks() > 64:
                    self._levels[name] = own_copy(self._levels[name].unique())
        return rows

    def _fitting(self, cells: pl.Series) -> set[Kind]:
        """The types that lose nothing of the cells; `007` and long ids would lose as numbers."""
        cell, number = pl.col("cell"), pl.col("number")
        plain = ~cell.str.contains(r"^(\+|-?0[0-9]|-?[0-9]{19})") & number.is_not_null()
        exactly_whole = (number % 1 == 0) & (number.abs() < 2**53)
        whole = cell.cast(pl.Int64, strict=False).is_not_null() | exactly_whole
        present = pl.DataFrame({"cell": cells, "number": self._numbers(cells)}).remove(
            is_missing(cell)
        )
        return set(
            compress(_NUMBERS, present.select(int=(plain & whole).all(), float=plain.all()).row(0))
        )

    def as_part(self, types: Mapping[str, Kind]) -> Part:
        frames = [self._typed(piece.lazy(), types) for piece in self.pieces]
        whole = pl.concat(frames or [pl.LazyFrame(schema=types)])
        return Part(whole, self.head.label, partial(self._read, frames))

    def _read(self, frames: list[pl.LazyFrame], columns: list[str]) -> Iterator[pl.DataFrame]:
        """A method, so that the part keeps the pieces alive."""
        return (frame.select(map(col, columns)).collect(engine="in-memory") for frame in frames)

    def _typed(self, piece: pl.LazyFrame, types: Mapping[str, Kind]) -> pl.LazyFrame:
        own = piece.collect_schema()

        def typed(name: str, kind: Kind) -> pl.Expr:
            if own[name] != pl.String or kind == pl.String:
                return col(name).cast(kind)
            number = as_float(col(name), decimal_comma=self.head.decimal_comma)
            if kind == pl.Float64:
                return number
            return (
                col(name)
                .cast(pl.Int64, strict=False)
                .fill_null(number.cast(pl.Int64, strict=False))
            )

        return piece.select(typed(name, kind).alias(name) for name, kind in types.items())


def types_of(files: Sequence[ParsedFile], roles: Roles) -> dict[str, Kind]:
    """The narrowest type that suits each column in all of the files."""

    def narrowest(name: str) -> Kind:
        if name in roles.values or name == roles.model:
            return pl.Float64 if name in roles.values else pl.String
        fitting = (kind for kind in _NUMBERS if all(kind in file.kinds[name] for file in files))
        return next(fitting, pl.Float64 if name == roles.draw else pl.String)

    return {name: narrowest(name) for name in files[0].kinds}
