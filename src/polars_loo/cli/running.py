"""What every command does: settle options, score the sources, and report trouble in plain words."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import polars as pl
import typer
from rich.console import Console

from ..config import Config
from ..display import export
from ..display.words import printable
from ..errors import InputError, ReliabilityWarning
from ..schema import stack_models
from ..scores.loo import loo
from ..sources.arguments import models_from_arguments
from ..sources.plain import holds_scores, read_table
from .options import Format, Reading, Resources, Scoring

_FLAGS = [field.name for group in (Reading, Scoring, Resources) for field in fields(group)]
_FLAGS += ["baseline", "by", "unmatched"]


@contextmanager
def running(resources: Resources, *, explains_flags: bool = False) -> Iterator[None]:
    """Print warnings and errors on stderr, without a traceback."""
    said: set[str] = set()

    def say(message: Warning | str, *_: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            print(f"warning: {printable(message)}", file=sys.stderr)

    try:
        chosen = {name: value for name, value in vars(resources).items() if value is not None}
        with Config(**chosen), warnings.catch_warnings():
            warnings.showwarning = say  # type: ignore[assignment]
            if explains_flags:
                warnings.simplefilter("ignore", ReliabilityWarning)
            yield
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (
        InputError,
        OSError,
        ModuleNotFoundError,
        MemoryError,
        pl.exceptions.PolarsError,
    ) as error:
        print(f"error: {printable(error) or type(error).__name__}", file=sys.stderr)
        if flags := [
            f"--{name.replace('_', '-')}" for name in _FLAGS if re.search(rf"\b{name}=", str(error))
        ]:
            print(f"On the command line, that is {', '.join(flags)}.", file=sys.stderr)
        raise typer.Exit(1) from None


def _saved_scores(argument: str) -> pl.DataFrame | None:
    """The table, if an argument is a pointwise table such as `loo -o` writes."""
    name, _, rest = ("", "", argument) if Path(argument).exists() else argument.partition("=")
    path = Path(rest)
    if not holds_scores(path):
        return None
    table = read_table(path)
    return (
        table
        if "model" in table.columns and not name
        else table.with_columns(model=pl.lit(name or path.stem))
    )


def _r_eff(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def pointwise_of(
    sources: list[str] | None, reading: Reading, scoring: Scoring, data: pl.DataFrame | None
) -> pl.DataFrame | pl.LazyFrame:
    """The scores of the sources; with a store, those of all its models."""
    if not sources and scoring.store is None:
        raise InputError("Give some files of draws, or a folder of results with --store.")
    saved = {argument: _saved_scores(argument) for argument in sources or []}
    tables = [table for table in saved.values() if table is not None]
    options = reading.options()
    unscored = [argument for argument, table in saved.items() if table is None]
    models = models_from_arguments(unscored, options) if unscored else []  # type: ignore[arg-type]
    given = {"r_eff": _r_eff(scoring.r_eff), "data": data, "group": scoring.group, "y": scoring.y}
    options |= {
        name: value for name, value in given.items() if value is not None and str(value) != "auto"
    }
    if scoring.store is not None:
        from ..store import Store

        store = Store(scoring.store)
        for table in tables:
            store.add_models(table, replace=scoring.replace)
        for model in models:
            store.add_models(model, replace=scoring.replace, **options)
        return store.pointwise()
    named = {
        name: paths for model in models if isinstance(model, dict) for name, paths in model.items()
    }
    unnamed = [model for model in models if not isinstance(model, dict)]
    return stack_models(
        [*tables, *(loo(draws, **options) for draws in [*[named] * bool(named), *unnamed])]
    )


def console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def print_frame(frame: pl.DataFrame, output: Format) -> None:
    if output == Format.csv:
        text = export.to_csv(frame)
        sys.stdout.write(
            "\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text
        )
    elif output == Format.json:
        sys.stdout.writelines(export.json_lines(frame))
    elif output == Format.markdown:
        from ..display.tables import format_table

        print(format_table(frame))
    else:
        from ..display.terminal import print_table

        print_table(console(), frame, decimals=None)
