"""Tables for other programs: CSV and JSON, at full precision."""

import json
import math
from collections.abc import Iterator
from functools import cache

import polars as pl

# A spreadsheet would run text that starts like this, unless it is a plain number.
_FORMULA, _NUMBER = r"^[\s]*[=+\-@]|^[\t\r]", r"^[+-]?\d+(\.\d+)?$"
_ROWS_AT_ONCE = 2**14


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


def _json_column(column: pl.Series) -> pl.Series:
    """`_json` of each value. Polars writes numbers far faster."""
    if column.dtype.is_float():
        odd = {text: _json(float(text)) for text in ("inf", "-inf", "NaN")}
        return column.cast(pl.Float64).cast(pl.String).replace(odd).fill_null("null")
    if column.dtype.is_integer():
        return column.cast(pl.String).fill_null("null")
    encode = cache(_json) if column.dtype in (pl.String, pl.Boolean) else _json
    return pl.Series([encode(value) for value in column.to_list()], dtype=pl.String)


def json_lines(frame: pl.DataFrame) -> Iterator[str]:
    """An array of objects, a row to a line."""
    yield "[\n"
    for start in range(0, frame.height, _ROWS_AT_ONCE):
        rows = frame.slice(start, _ROWS_AT_ONCE)
        members = [f"{_json(column.name)}: " + _json_column(column.alias("")) for column in rows]
        objects = pl.select(pl.concat_str(members, separator=", ")).to_series()
        is_last = start + rows.height == frame.height
        yield " {" + "},\n {".join(objects.to_list()) + ("}\n" if is_last else "},\n")
    yield "]\n"
