"""What every command does: apply the resources, print results, and tell of trouble plainly."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from polars_loo.cli.options import SECTIONS, Options
from polars_loo.config import Config
from polars_loo.display import export, terminal
from polars_loo.display.words import printable
from polars_loo.errors import InputError, ReliabilityWarning

_NAMES = [str(option.name) for options in SECTIONS.values() for option in options]
_NAMES += ["baseline", "by", "unmatched", "kind"]
_EXPECTED = (InputError, OSError, ModuleNotFoundError, MemoryError, pl.exceptions.PolarsError)


@contextmanager
def running(resources: Options, *, explains_flags: bool = False) -> Iterator[None]:
    """Print warnings and errors on stderr, without a traceback."""
    said: set[str] = set()

    def say(message: Warning | str, *_: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            print(f"warning: {printable(message)}", file=sys.stderr)

    try:
        with Config(**resources), warnings.catch_warnings():
            warnings.showwarning = say  # type: ignore[assignment]
            if explains_flags:
                warnings.simplefilter("ignore", ReliabilityWarning)
            yield
            print(end="", flush=True)  # Here, a failure to write gets a message and an exit code.
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except _EXPECTED as error:
        print(f"error: {printable(error) or type(error).__name__}", file=sys.stderr)
        if named := [name for name in _NAMES if re.search(rf"\b{name}=", str(error))]:
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in named)
            print(f"On the command line, that is {flags}.", file=sys.stderr)
        raise SystemExit(1) from None


def print_frame(frame: pl.DataFrame, output: str) -> None:
    if output == "csv":
        text = export.to_csv(frame)
        sys.stdout.write(
            "\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text
        )
    elif output == "json":
        sys.stdout.writelines(export.json_lines(frame))
    elif output == "markdown":
        from polars_loo.display.tables import format_table

        print(format_table(frame))
    else:
        terminal.print_table(frame, decimals=None)
