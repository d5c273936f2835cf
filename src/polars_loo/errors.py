"""Errors, warnings, and the wording that their messages share."""

import importlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from types import ModuleType
from typing import Any, TypeAliasType, get_args

import polars as pl

_OF_POLARS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
ANY_ERROR = (Exception,)
"""HDF5, Zarr and their codecs report a damaged file with errors of many types."""


class InputError(ValueError):
    """The input is wrong or ambiguous. The message names the place and the remedy."""


class DiskFullError(OSError):
    """A folder that we write to has no room left."""


class ReliabilityWarning(UserWarning):
    """Some estimates should not be trusted; their rows have `reliable` false."""


class ComparisonWarning(UserWarning):
    """A comparison says less than it seems to."""


def shown(value: object) -> str:
    """A key or a name as messages print it: quoted and escaped if it is text."""
    if isinstance(value, dict):
        return "(" + ", ".join(f"{name}={shown(part)}" for name, part in value.items()) + ")"
    return repr(value) if isinstance(value, str) else str(value)


def join_names(values: Iterable[object], total: int | None = None, *, most: int = 8) -> str:
    """The first few values in prose, and how many of `total` are left out."""
    values = list(values if total is None else islice(values, most))
    words = [shown(value) for value in values[:most]]
    if (more := (total or len(values)) - len(words)) > 0:
        words.append(f"{more:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def check_choice(name: str, value: object, choices: Iterable[object] | TypeAliasType) -> None:
    """`choices` may be the alias of a Literal."""
    if isinstance(choices, TypeAliasType):
        choices = get_args(choices.__value__)
    if value not in (choices := list(choices)):
        raise InputError(
            f"{name}={value!r} is not known. The choices are {join_names(choices, most=20)}."
        )


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the first frame outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__),))


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, from the '{extra}' extra. "
            f'In the polars-loo folder, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def read_errors(owner: str, kinds: tuple[type[BaseException], ...] = _OF_POLARS) -> Iterator[None]:
    """Turn a library's complaints about a file into an error that names it."""
    try:
        yield
    except InputError, ImportError, MemoryError, DiskFullError:
        raise
    except kinds as error:
        reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"{owner} could not be read ({reason}). Check that it is complete, or write it again."
        ) from error


def by_name[T](given: Mapping[Any, T]) -> dict[str, T]:
    """A dict of models, under names that are text."""
    named = {str(name): model for name, model in given.items()}
    if len(named) < len(given):
        raise InputError(
            f"Model names must differ as text, and {join_names(given)} do not. Rename one."
        )
    if odd := [name for name in named if re.search("[\ud800-\udfff]", name)]:
        raise InputError(f"The model name {odd[0]!a} is not valid Unicode text. Rename it.")
    return named
