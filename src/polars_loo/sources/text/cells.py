"""From the text of cells to numbers, by the same rules in every text file."""

from collections.abc import Iterable

import polars as pl

from polars_loo.errors import InputError
from polars_loo.sources.text.header import CsvHeader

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
