"""Telling type checkers and editors that a verb is lazy just when its input is."""

from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Protocol, cast, overload

import polars as pl


class LazyIfInputIs[**P](Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, given: pl.LazyFrame | Mapping[Any, pl.LazyFrame], /, *args: P.args, **kwargs: P.kwargs
    ) -> pl.LazyFrame: ...

    @overload
    def __call__(self, given: object, /, *args: P.args, **kwargs: P.kwargs) -> pl.DataFrame: ...


def lazy_if_input_is[**P](verb: Callable[Concatenate[Any, P], Any]) -> LazyIfInputIs[P]:
    """Changes only the type: the verb stays the function that it is."""
    return cast(LazyIfInputIs[P], verb)
