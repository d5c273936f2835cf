"""Turning whatever a user passes as draws into sources, which all look alike to the engine.

The readers of text and of xarray trees are imported when needed, for the sake of short jobs.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.keys import as_frame
from polars_loo.schema import MAX_MODELS
from polars_loo.sources.arrays import open_array
from polars_loo.sources.base import Block, BlockSource, DrawIndex, Grid, Loader, Source
from polars_loo.sources.files import open_files
from polars_loo.sources.function import Function, open_function
from polars_loo.sources.paths import files_of_fit
from polars_loo.sources.request import FILE, PARAMETERS, ReadOptions, Request
from polars_loo.sources.tables.layouts import open_frame, open_stream
from polars_loo.sources.tables.long import Table

__all__ = [
    "FILE",
    "PARAMETERS",
    "Block",
    "BlockSource",
    "DrawIndex",
    "DrawsLike",
    "Grid",
    "Loader",
    "ReadOptions",
    "Request",
    "Source",
    "Table",
    "is_lazy",
    "open_sources",
]

type DrawsLike = Any
"""A frame, an Arrow stream, paths, an array, a fit, `from_function(...)`, or a dict of these."""


def is_lazy(draws: Any) -> bool:
    members = draws.values() if isinstance(draws, dict) else [draws]
    return any(isinstance(member, pl.LazyFrame) for member in members)


def open_sources(draws: DrawsLike, request: Request) -> list[Source]:
    """One source per model, or per table of models. No row is read yet."""
    if not isinstance(draws, dict):
        return _open(draws, request)
    names = [str(name) for name in draws]
    request = replace(request, lazy=request.lazy or is_lazy(draws))
    if not 0 < len(names) <= MAX_MODELS:
        raise InputError(f"The dict holds {len(names):,} models. Give from 1 to {MAX_MODELS:,}.")
    if len(set(names)) < len(names):
        raise InputError(
            f"Model names must differ as text, and {join_names(draws)} do not. Rename one."
        )
    if odd := [name for name in names if re.search("[\ud800-\udfff]", name)]:
        raise InputError(f"The model name {odd[0]!a} is not valid text. Rename it.")
    named = zip(names, draws.values(), strict=True)
    return [
        source for name, member in named for source in _open(member, replace(request, name=name))
    ]


def _open(draws: Any, request: Request) -> list[Source]:
    draws = files_of_fit(draws) or draws
    members = draws if isinstance(draws, list | tuple) and draws else [draws]
    if all(isinstance(member, str | os.PathLike) for member in members):
        return open_files(draws, request)
    if request.options.get("model") is FILE and request.name is None:
        raise InputError("model=plo.FILE needs paths. Pass those, or a dict of name → draws.")
    return [_open_object(draws, request)]


def _open_object(draws: Any, request: Request) -> Source:
    if isinstance(draws, pl.DataFrame | pl.LazyFrame):
        return open_frame(draws, request)
    if isinstance(draws, Function):
        return open_function(draws, request)
    if _is_tree(draws):
        from polars_loo.sources.trees import open_tree

        return open_tree(draws, request)
    if type(draws).__module__.startswith("pandas") and hasattr(draws, "columns"):
        return open_frame(as_frame(draws), request)
    if hasattr(draws, "__arrow_c_stream__") and type(draws).__name__ != "Series":
        return open_stream(draws, request)
    if hasattr(draws, "__array__") and not isinstance(draws, Mapping):
        return open_array(draws, request)
    raise InputError(
        f"{request.label} is a {type(draws).__name__}, which cannot be read as draws. Pass a "
        "table, a path, an array or a fit; for several models, a dict of name → draws."
    )


def _is_tree(source: Any) -> bool:
    """Going by what it offers, since neither xarray nor ArviZ need be installed."""
    kind = type(source)
    from_xarray = any(base.__module__.startswith("xarray") for base in kind.__mro__)
    return (from_xarray and hasattr(kind, "coords")) or callable(getattr(kind, "groups", None))
