"""Tables for people at a terminal."""

import math
from collections.abc import Iterable, Sequence

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..errors import counted
from .cells import fixed, probability, text_of, texts
from .words import explain, flags_in, printable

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


def print_table(
    console: Console,
    frame: pl.DataFrame,
    *,
    decimals: int | None = 1,
    bold: Sequence[bool] = (),
    labels: Sequence[str] = (),
) -> None:
    """Print all of a frame. Numbers other than `labels` are rounded; nothing is cut to fit."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name, dtype in frame.schema.items():
        flag = name.startswith("diag_") or name in ("flags", "note")
        table.add_column(
            Text(printable(name)),
            justify="right" if dtype.is_numeric() else "left",
            no_wrap=True,
            style="yellow" if flag else "",
        )
    in_full = [texts(frame[name]).set(frame[name].is_null(), None) for name in labels]
    for number, row in enumerate(frame.with_columns(in_full).iter_rows(named=True)):
        cells = (Text(_cell(name, value, decimals)) for name, value in row.items())
        table.add_row(*cells, style="bold" if bold and bold[number] else "")
    width, console.width = console.width, 100_000
    console.print(table)
    console.width = width


def _print_flags(console: Console, flags: Iterable[str]) -> None:
    for flag in flags:
        line = Text.assemble((printable(flag), "yellow"), ": ", explain(flag))
        console.print(line, soft_wrap=not console.is_terminal)


def print_comparison(console: Console, comparison: pl.DataFrame, sentence: str | None) -> None:
    by = comparison.columns[1 : comparison.columns.index("rank")]
    flags = pl.concat_str("diag_diff", "diag_elpd", separator=", ", ignore_nulls=True)
    shown = comparison.with_columns(flags=flags)
    hidden = ["rank", "diag_diff", "diag_elpd"]
    hidden += [name for name in ("p_eff", "weight") if shown[name].is_null().all()]
    if (shown["flags"] == "").all():
        hidden.append("flags")
    if not by:
        hidden.append("n_obs")
        console.print(
            f"{counted(comparison.height, 'model')}, "
            f"{counted(comparison['n_obs'][0], 'observation')}, best first\n"
        )
    print_table(console, shown.drop(hidden), bold=(comparison["rank"] == 1).to_list(), labels=by)
    if found := flags_in(comparison):
        console.print()
        _print_flags(console, found)
    if sentence:
        console.print(Text("\n" + sentence), soft_wrap=not console.is_terminal)


def print_scores(console: Console, totals: pl.DataFrame, pointwise: pl.DataFrame) -> None:
    """Each model's totals, and then its least trustworthy observations."""
    print_table(console, totals)
    flagged = pointwise.filter(~pl.col("reliable"))
    if flagged.is_empty():
        console.print("\nEvery estimate is reliable.")
        return
    worst = flagged.sort("pareto_k", "p_eff", descending=True, nulls_last=True).head(_WORST_ROWS)
    which = f", the worst {_WORST_ROWS} of them" if flagged.height > _WORST_ROWS else ""
    console.print(f"\n{counted(flagged.height, 'unreliable estimate')}{which}:\n")
    print_table(
        console,
        worst["model", "obs", "elpd", "p_eff", "pareto_k", "note"],
        decimals=2,
        labels=["obs"],
    )
    console.print()
    _print_flags(console, flagged["note"].drop_nulls().unique().sort())
