"""From the text of cells to numbers, by the same rules in every text file."""

import polars as pl

from ..errors import InputError
from .text import Head

_MISSING = ["", "na", "n/a", "null", "none", "<na>"]


def tidy(cells: pl.Expr) -> pl.Expr:
    """Without the spaces around it, and the quotes that follow a space; null if empty."""
    cells = cells.str.strip_chars()
    cells = pl.when(cells.str.starts_with('"')).then(cells.str.strip_chars('"')).otherwise(cells)
    return pl.when(cells != "").then(cells)


def is_missing(cells: pl.Expr) -> pl.Expr:
    return cells.is_null() | cells.str.to_lowercase().is_in(_MISSING)


def as_float(cells: pl.Expr, *, decimal_comma: bool) -> pl.Expr:
    """Null where a tidy cell is no number. A file has one decimal mark: the other is refused."""
    old, new = (["−", ",", "."], ["-", ".", ","]) if decimal_comma else (["−"], ["-"])
    return cells.str.replace_many(old, new).cast(pl.Float64, strict=False)


def not_a_number(head: Head, line: int, position: int, cell: str) -> InputError:
    mark = "comma" if head.decimal_comma else "point"
    column = repr(head.names[position]) if head.names[position] else position + 1
    return InputError(
        f"{head.at(line)}: column {column} holds {cell[:40]!r}, where a number with a decimal "
        f"{mark} is expected. Correct the value, or remove the line if it is not a draw."
    )


def no_label(head: Head, line: int, position: int) -> InputError:
    return InputError(
        f"{head.at(line)}: column {head.names[position]!r} is empty. "
        "Fill it in, or remove the line if it is not a draw."
    )
