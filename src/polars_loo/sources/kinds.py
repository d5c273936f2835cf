"""Which kind of draws `scan` and `convert` are asked for, when the verb does not settle it."""

from contextlib import suppress
from typing import Literal

from polars_loo.errors import InputError, check_choice
from polars_loo.schema import names
from polars_loo.sources import DrawsLike, open_sources
from polars_loo.sources.base import Source
from polars_loo.sources.columns import SPELLINGS, folded
from polars_loo.sources.request import PARAMETERS, ReadOptions, Request
from polars_loo.sources.tables.lists import Lists
from polars_loo.sources.tables.long import Table

type Kind = Literal["log_lik", "y_rep", "y_mean", "parameters"]
_OF_OBSERVATIONS = ("log_lik", "y_rep", "y_mean")


def open_variable(
    source: DrawsLike,
    kind: Kind | None,
    read: ReadOptions,
    *,
    optional: tuple[str, ...] = (),
    lazy: bool = False,
) -> list[Source]:
    """Open what `kind` and `var=` ask for; the `optional` variables come with a log-likelihood."""

    def opened(role: str) -> list[Source]:
        also = optional if role == "log_lik" else ()
        return open_sources(source, Request(read, (role,), also, lazy=lazy))

    if kind is not None:
        check_choice("kind", kind, [*_OF_OBSERVATIONS, "parameters"])
        return opened(PARAMETERS if kind == "parameters" else kind)
    wanted = names(read.get("var"))
    if wanted and set(wanted) <= set(_OF_OBSERVATIONS):
        options = {name: value for name, value in read.items() if name != "var"}
        return open_sources(source, Request(options, tuple(dict.fromkeys(wanted)), lazy=lazy))
    for role in _OF_OBSERVATIONS:
        if all(any(word in folded(name) for word in SPELLINGS[role]) for name in wanted):
            return opened(role)
    parameters = None
    if _may_be_read_twice(source):
        with suppress(InputError):
            parameters = opened(PARAMETERS)
    if parameters is None:
        return opened("log_lik")  # PyMC names a log-likelihood after its response.
    if not any(_is_long(member) and "parameter" in member.key for member in parameters):
        with suppress(InputError):  # The values of a long table, whatever they are called.
            if all(map(_is_long, sources := opened("log_lik"))):
                return sources
    return parameters


def _is_long(source: Source) -> bool:
    """A table of two parameters would pass for one too, with the other as its key."""
    return isinstance(source, Table | Lists) and not any(t.is_float() for t in source.key.values())


def _may_be_read_twice(source: DrawsLike) -> bool:
    members = source.values() if isinstance(source, dict) else [source]
    return not any(hasattr(member, "read_next_batch") for member in members)
