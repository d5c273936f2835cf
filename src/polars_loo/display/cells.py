"""Keys, values and numbers as text, the same in every table, chart and page."""

import math
from typing import Any

import polars as pl

from polars_loo.display.words import printable


def text_of(value: Any) -> str:
    """A key or a name, in full. A Struct reads `a=1, b=x`."""
    if isinstance(value, dict):
        return ", ".join(f"{text_of(name)}={text_of(part)}" for name, part in value.items())
    return "null" if value is None else printable(value)


def texts(values: pl.Series) -> pl.Series:
    """`text_of` for a short column."""
    nanoseconds = isinstance(values.dtype, pl.Datetime) and values.dtype.time_unit == "ns"
    # Python's datetime would drop the nanoseconds, and its float would lengthen a Float32.
    if values.dtype == pl.Float32 or (nanoseconds and (values.dt.nanosecond() % 1000).any()):
        values = values.cast(pl.String)
    return pl.Series(values.name, [text_of(value) for value in values.to_list()], pl.String)


def fixed(value: float | None, digits: int = 1) -> str:
    """Rounded, never `-0.0`, and empty for a null."""
    if value is None:
        return ""
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:z.{digits}f}" if abs(value) < 1e12 and digits < 10 else f"{value:z.2e}"


def significant(value: float | None, digits: int = 3) -> str:
    return fixed(value, decimals_for(value, digits)) if value else fixed(value, 0)


def decimals_for(error: float | None, digits: int = 2) -> int:
    """The decimals that show so many significant digits of a number."""
    if not error or not math.isfinite(error):
        return digits
    return max(0, digits - 1 - math.floor(math.log10(abs(error))))


def probability(value: float | None) -> str:
    """Two decimals, without rounding to a certainty."""
    if value is not None and not 0.005 <= value < 0.995 and not math.isnan(value):
        return "<0.01" if value < 0.5 else ">0.99"
    return fixed(value, 2)


def p_value(value: float | None) -> str:
    if value is not None and value < 1e-4:
        return "<0.0001"
    return significant(value, 2)


def with_error(value: str, error: str) -> str:
    return f"{value} ({error})" if value and error else value


def true_minus(number: str) -> str:
    return number.replace("-", "−")
