"""From the text of cells to numbers, by the same rules in every text file."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from polars_loo.errors import InputError, warn
from polars_loo.sources.text.dialect import split
from polars_loo.sources.text.header import CsvHeader, Line

_MISSING = ["", "na", "n/a", "null", "none", "<na>"]


def tidied(frame: pl.LazyFrame, columns: Iterable[str]) -> pl.LazyFrame:
    """Cells without the spaces around them, and the quotes that follow a space; null if empty.

    As one expression, this would strip each cell several times.
    """
    cells = pl.selectors.by_name(list(columns)).as_expr()
    unquoted = pl.when(cells.str.starts_with('"')).then(cells.str.strip_chars('"')).otherwise(cells)
    for step in cells.str.strip_chars(), unquoted, pl.when(cells != "").then(cells):
        frame = frame.with_columns(step)
    return frame


def tidy(cells: pl.Series) -> pl.Series:
    return tidied(cells.to_frame("cell").lazy(), ["cell"]).collect().to_series()


def is_missing(cells: pl.Expr) -> pl.Expr:
    return cells.is_null() | cells.str.to_lowercase().is_in(_MISSING)


def as_float(cells: pl.Expr, *, decimal_comma: bool) -> pl.Expr:
    """Null where a tidy cell is no number. A file has one decimal mark: the other is refused."""
    old, new = (["−", ",", "."], ["-", ".", ","]) if decimal_comma else (["−"], ["-"])
    return cells.str.replace_many(old, new).cast(pl.Float64, strict=False)


def not_a_number(head: CsvHeader, line: int, position: int, cell: str) -> InputError:
    mark = "comma" if head.decimal_comma else "point"
    column = repr(head.names[position]) if head.names[position] else position + 1
    return InputError(
        f"{head.at(line)}: column {column} holds {cell[:40]!r}, where a number with a decimal "
        f"{mark} is expected. Correct the value, or remove the line if it is not a draw."
    )


def no_label(head: CsvHeader, line: int, position: int) -> InputError:
    return InputError(
        f"{head.at(line)}: column {head.names[position]!r} is empty. "
        "Fill it in, or remove the line if it is not a draw."
    )


def warn_of_open_line(head: CsvHeader, line: Line) -> None:
    """A cut within the last cell leaves no other sign."""
    warn(
        f"{head.at(line.number)} has no line end. If the file was cut short there, its last value "
        "is incomplete and rows are missing. If it is whole, end the line.",
        UserWarning,
    )


def few_columns(
    head: CsvHeader, lines: Sequence[Line], positions: Mapping[str, int]
) -> pl.DataFrame:
    """Some columns of lines that may be very wide: as numbers if they are, and else as text."""
    last, separator = max(positions.values(), default=0), head.separator.encode()
    rows = [
        split(line.text.decode(errors="replace"), head.separator)
        if b'"' in line.text
        else [
            cell.decode(errors="replace")
            for cell in line.text.split(separator, last + 1)[: last + 1]
        ]
        for line in lines
    ]
    columns = []
    for name, position in positions.items():
        cells = tidy(
            pl.Series(
                [row[position] if position < len(row) else "" for row in rows], dtype=pl.String
            )
        )
        numbers = pl.select(as_float(pl.lit(cells), decimal_comma=head.decimal_comma)).to_series()
        columns.append(
            (numbers if numbers.null_count() == cells.null_count() else cells).alias(name)
        )
    return pl.DataFrame(columns)
