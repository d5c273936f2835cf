"""Tables for other programs: CSV and JSON, at full precision."""

import json
import math
from collections.abc import Iterator

import polars as pl

# A spreadsheet would run text that starts like this, unless it is a plain number.
_FORMULA, _NUMBER = r"^[\s]*[=+\-@]|^[\t\r]", r"^[+-]?\d+(\.\d+)?$"


def _as_text(text: pl.Series) -> pl.Series:
    runs = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return pl.select(pl.when(runs).then("'" + pl.lit(text)).otherwise(text)).to_series()


def to_csv(frame: pl.DataFrame) -> str:
    header = _as_text(pl.Series(frame.columns, dtype=pl.String))
    columns = (_flat(column).alias(name) for name, column in zip(header, frame, strict=True))
    return pl.DataFrame(list(columns)).write_csv()


def _flat(column: pl.Series) -> pl.Series:
    """Nested values as JSON, and all text made safe."""
    if column.dtype.is_nested():
        texts = [None if value is None else _json(value) for value in column.to_list()]
        return _as_text(pl.Series(texts, dtype=pl.String))
    if isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
        return _as_text(column.cast(pl.String))
    return column


def _json(value: object) -> str:
    """JSON has no word for infinity, but a number too large for a double is read as one."""
    if isinstance(value, dict):
        members = (f"{json.dumps(key)}: {_json(part)}" for key, part in value.items())
        return "{" + ", ".join(members) + "}"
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
