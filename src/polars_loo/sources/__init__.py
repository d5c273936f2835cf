"""Turning whatever a user passes as draws into sources, which all look alike to the engine.

The readers of text and of xarray trees are imported when needed, for the sake of short jobs.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from polars_loo.errors import InputError, by_name, join_names
from polars_loo.frames import as_frame
from polars_loo.runtime.lazy import is_lazy
from polars_loo.schema import MAX_MODELS
from polars_loo.sources.arrays import open_array
from polars_loo.sources.base import Block, DrawIndex, Grid, Loader, Source
from polars_loo.sources.files import open_files
from polars_loo.sources.function import Function, open_function
from polars_loo.sources.paths import files_of_fit, fits_behind
from polars_loo.sources.request import FILE, PARAMETERS, ReadOptions, Request
from polars_loo.sources.tables.layouts import open_frame, open_stream
from polars_loo.sources.tables.long import Table

__all__ = [
    "FILE",
    "PARAMETERS",
    "Block",
    "DrawIndex",
    "DrawsLike",
    "Grid",
    "Loader",
    "ReadOptions",
    "Request",
    "Source",
    "Table",
    "join_names",
    "open_sources",
]

type DrawsLike = Any
"""A frame, an Arrow stream, paths, an array, a fit, `from_function(...)`, or a dict of these."""


def open_sources(draws: DrawsLike, request: Request) -> list[Source]:
    """One source per model, or per table of models. No row is read yet."""
    if not isinstance(draws, dict):
        return _open(draws, request)
    request = replace(request, lazy=request.lazy or is_lazy(draws))
    if not 0 < len(draws) <= MAX_MODELS:
        raise InputError(f"The dict holds {len(draws):,} models. Give from 1 to {MAX_MODELS:,}.")
    return [
        source
        for name, member in by_name(draws).items()
        for source in _open(member, replace(request, name=name))
    ]


def _open(draws: Any, request: Request) -> list[Source]:
    if files := files_of_fit(draws):
        draws, request = files, replace(request, fits=fits_behind(draws))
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
