"""Tables for people at a terminal."""

import math
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import click
import polars as pl
import polars.selectors as cs

from polars_loo.display.cells import fixed, probability, text_of, texts
from polars_loo.display.words import explain, flags_in, printable
from polars_loo.errors import counted

_DECIMALS = {"weight": 2, "pareto_k": 2, "mcse": 2, "ess": 0}
_WORST_ROWS = 10


def _cell(name: str, value: object, decimals: int | None) -> str:
    if value is None:
        return ""
    if not isinstance(value, float) or not math.isfinite(value):
        return text_of(value)
    if decimals is None:
        return f"{value:.6g}"
    return probability(value) if name == "p_worse" else fixed(value, _DECIMALS.get(name, decimals))


def _styled(text: str, **style: Any) -> str:
    """Click drops the styles when it does not write to a terminal."""
    return click.style(text, **style) if text and not os.environ.get("NO_COLOR") else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _column(values: pl.Series, cells: list[str]) -> tuple[int, list[str]]:
    """Its width, and its name and cells padded to that."""
    cells = [printable(values.name), *cells]
    widths = list(map(_width, cells))
    width, is_number = max(widths), values.dtype.is_numeric()
    if values.name.startswith("diag_") or values.name in ("flags", "note"):
        cells[1:] = (_styled(cell, fg="yellow") for cell in cells[1:])
    gaps = (" " * (width - own) for own in widths)
    return width, [g + cell if is_number else cell + g for cell, g in zip(cells, gaps, strict=True)]


def print_table(
    frame: pl.DataFrame,
    *,
    decimals: int | None = 1,
    bold: Sequence[bool] = (),
    labels: Sequence[str] = (),
) -> None:
    """Print all of a frame. Numbers other than `labels` are rounded; nothing is cut to fit.

    Rich's tables take a millisecond for each row, and a query may give a million.
    """
    widths, columns = [], []
    for values in frame:
        shown = texts(values).set(values.is_null(), None) if values.name in labels else values
        width, cells = _column(values, [_cell(values.name, v, decimals) for v in shown.to_list()])
        widths.append(width)
        columns.append(cells)
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    for row in compress(range(len(lines)), [True, *bold]):
        lines[row] = _styled(lines[row], bold=True)
    stroke = "─" if "utf" in (sys.stdout.encoding or "utf").lower() else "-"
    lines.insert(1, stroke * (sum(widths) + 2 * len(widths) - 2))
    click.echo("\n".join(lines))


def _print_paragraph(text: str) -> None:
    """Only a terminal gets lines that are broken between words."""
    columns = shutil.get_terminal_size().columns
    click.echo(click.wrap_text(text, columns) if sys.stdout.isatty() else text)


def _print_flags(flags: Iterable[str]) -> None:
    for flag in flags:
        _print_paragraph(f"{_styled(printable(flag), fg='yellow')}: {explain(flag)}")


def print_comparison(comparison: pl.DataFrame, sentence: str | None) -> None:
    by = comparison.columns[1 : comparison.columns.index("rank")]
    flags = pl.concat_str(
        "diag_diff", "diag_elpd", "diag_sampler", separator=", ", ignore_nulls=True
    )
    shown = comparison.with_columns(flags=flags)
    hidden = ["rank", "diag_diff", "diag_elpd", "diag_sampler"]
    hidden += [name for name in ("p_eff", "weight") if shown[name].is_null().all()]
    if (shown["flags"] == "").all():
        hidden.append("flags")
    if not comparison.filter(pl.col("rank") > 1)["possibly_best"].any():
        hidden.append("possibly_best")
    if not by:
        hidden.append("n_obs")
        click.echo(
            f"{counted(comparison.height, 'model')}, "
            f"{counted(comparison['n_obs'][0], 'observation')}, best first\n"
        )
    print_table(shown.drop(hidden), bold=(comparison["rank"] == 1).to_list(), labels=by)
    if found := flags_in(comparison):
        click.echo()
        _print_flags(found)
    if sentence:
        click.echo()
        _print_paragraph(sentence)


def print_scores(totals: pl.DataFrame, pointwise: pl.DataFrame) -> None:
    """Each model's totals, and then its least trustworthy observations."""
    print_table(totals)
    flagged = pointwise.filter(~pl.col("reliable"))
    faults = (
        pointwise.select("model", cs.by_name("diag_sampler", require_all=False))
        .unique()
        .drop_nulls()
    )
    faults = faults.sort("model") if faults.width > 1 else faults.clear()
    for model, fault in faults.iter_rows():
        _print_paragraph(f"\n{printable(model)} has {printable(fault)}. {explain(fault)}")
    if flagged.is_empty():
        if faults.is_empty():
            click.echo("\nEvery estimate is reliable.")
        return
    worst = flagged.sort("pareto_k", "p_eff", descending=True, nulls_last=True).head(_WORST_ROWS)
    which = f", the worst {_WORST_ROWS} of them" if flagged.height > _WORST_ROWS else ""
    click.echo(f"\n{counted(flagged.height, 'unreliable estimate')}{which}:\n")
    print_table(
        worst["model", "obs", "elpd", "p_eff", "pareto_k", "note"],
        decimals=2,
        labels=["obs"],
    )
    click.echo()
    _print_flags(flagged["note"].drop_nulls().unique().sort())
