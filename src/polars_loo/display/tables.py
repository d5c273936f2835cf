"""A result as a Markdown, LaTeX or HTML table, rounded as a paper would."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import polars as pl

from polars_loo.display import cells
from polars_loo.display.markup import Column, as_html, as_latex, as_markdown
from polars_loo.errors import InputError, check_choice
from polars_loo.frames import as_frame

type Format = Literal["markdown", "latex", "html"]

# Each estimate and the standard error that follows it in brackets.
_ERRORS = {
    "elpd_diff": "se_diff",
    "elpd": "se",
    "ic": "ic_se",
    "diff": "se_diff",
    "value": "se",
}
_ON_LOG_SCALE = {
    "elpd_diff",
    "elpd",
    "ic",
    "ic_diff",
    "p_eff",
    "se_subsample",
    "se_diff_subsample",
    "log_bf",
    "log_marginal",
}
_PROBABILITIES = {"p_worse", "p_worse_cautious", "probability"}
_DECIMALS = {"rhat": 3, "ess": 0, "ess_bulk": 0, "ess_tail": 0}


def format_table(table: Any, *, format: Format = "markdown", digits: int | None = None) -> str:
    """The comparison table, or any other result, as text to paste into a document.

    Standard errors follow their estimates in brackets, and columns with nothing in them are left
    out. Names are escaped, so they print as they are.

    Parameters
    ----------
    table
        The result of `compare`, or any small table. Select or filter it to show less.
    format
        `"markdown"`, `"latex"` (a `tabular` that needs no package) or `"html"` (a `<table>`).
    digits
        The decimals of estimates and their standard errors. Default: one on the elpd scale; for a
        metric, enough for two digits of the smallest standard error.

    Examples
    --------
    >>> table = plo.compare(plo.loo(plo.example("milk")))
    >>> print(plo.format_table(table.select("model", "elpd_diff", "se_diff", "p_worse")))
    | model | elpd_diff (se_diff) | p_worse |
    |:------|--------------------:|--------:|
    | M_4   |           0.0 (0.0) |         |
    | M_3   |          -3.1 (1.1) |   >0.99 |
    | M_1   |          -3.3 (2.0) |    0.95 |
    | M_2   |          -3.7 (2.1) |    0.96 |
    """
    check_choice("format", format, Format)
    if digits is not None and (type(digits) is not int or not 0 <= digits <= 9):
        raise InputError(f"digits={digits!r}: give a whole number from 0 to 9.")
    frame = as_frame(table, "plo.format_table").lazy().collect()
    if not frame.width:
        raise InputError("The table has no columns. Pass the result of plo.compare.")
    write = {"markdown": as_markdown, "latex": as_latex, "html": as_html}[format]
    return write(rounded(frame, digits))


def rounded(frame: pl.DataFrame, digits: int | None = None) -> list[Column]:
    """The columns to show, as plain text."""
    filled = {s.name: s for s in frame if s.null_count() < len(s)} or {s.name: s for s in frame}
    floats = {name for name, series in filled.items() if series.dtype.is_float()}
    errors = {name: error for name, error in _ERRORS.items() if {name, error} <= floats}
    columns = []
    for name, series in filled.items():
        if name in errors.values():
            continue
        if name not in floats:
            known = zip(cells.texts(series), series.is_not_null(), strict=True)
            words = [text if is_known else "" for text, is_known in known]
            columns.append(Column(cells.text_of(name), words, series.dtype.is_numeric()))
            continue
        error = filled[errors[name]] if name in errors else None
        show = number_format(name, error, digits)
        words = [show(value) for value in series]
        if error is not None:
            words = list(map(cells.with_error, words, map(show, error), strict=True))
            name = cells.with_error(name, error.name)
        columns.append(Column(cells.text_of(name), words, True))
    return columns


def number_format(
    name: str, error: pl.Series | None = None, digits: int | None = None
) -> Callable[[float | None], str]:
    """How the numbers of a result column, and their standard errors, are rounded."""
    if name in _PROBABILITIES:
        return cells.probability
    if name == "p_value":
        return cells.p_value
    if name == "weight" or name.startswith("pareto_k"):
        digits = 2
    elif name in _DECIMALS:
        digits = _DECIMALS[name]
    elif digits is None and name in _ON_LOG_SCALE:
        digits = 1
    elif digits is None and error is not None and len(positive := error.filter(error > 0)):
        digits = cells.decimals_for(positive.sort()[0])
    return cells.significant if digits is None else partial(cells.fixed, digits=digits)
