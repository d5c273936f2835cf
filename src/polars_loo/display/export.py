"""Tables for other programs: CSV and JSON, at full precision."""

import json
import math
from collections.abc import Iterator

import polars as pl

# A spreadsheet would run text that starts like this, unless it is a plain number.
_FORMULA, _NUMBER = r"^[\s]*[=+\-@]|^[\t\r]", r"^[+-]?\d+(\.\d+)?$"


def _as_text(text: pl.Expr) -> pl.Expr:
    runs = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return pl.when(runs).then("'" + text).otherwise(text)


def to_csv(frame: pl.DataFrame) -> str:
    columns = []
    for column in frame:
        if column.dtype.is_nested():
            column = pl.Series(
                column.name,
                [None if value is None else _json(value) for value in column.to_list()],
                pl.String,
            )
        if isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
            column = pl.select(
                _as_text(pl.lit(column).cast(pl.String)).alias(column.name)
            ).to_series()
        columns.append(column.alias(pl.select(_as_text(pl.lit(column.name))).item()))
    return pl.DataFrame(columns).write_csv()


def _json(value: object) -> str:
    """JSON has no word for infinity, but a number too large for a double is read as one."""
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{json.dumps(key)}: {_json(part)}" for key, part in value.items())
            + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(_json, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return "null" if math.isnan(value) else "1e999" if value > 0 else "-1e999"
    return json.dumps(value, default=str)


def json_lines(frame: pl.DataFrame) -> Iterator[str]:
    """An array of objects, a row to a line."""
    yield "[\n"
    for number, row in enumerate(frame.iter_rows(named=True), 1):
        yield f" {_json(row)}{',' * (number < frame.height)}\n"
    yield "]\n"
