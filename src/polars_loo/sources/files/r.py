"""R's `.rds` and `.RData` files, as the table that their object stands for."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polars_loo.errors import ANY_ERROR, InputError, join_names, read_errors, require
from polars_loo.frames import as_frame
from polars_loo.sources.arrays import MAX_CHAINS, arrange
from polars_loo.sources.base import Source
from polars_loo.sources.columns import SPELLINGS, find_column
from polars_loo.sources.paths import only_file
from polars_loo.sources.request import Request, index_names
from polars_loo.sources.tables.layouts import open_table
from polars_loo.sources.tables.long import Part
from polars_loo.sources.tables.variables import check_all_observations

_SAVE = 'In R, save just the draws, as in saveRDS(log_lik(fit), "fit.rds").'


def open_r(files: Sequence[Path], request: Request) -> Source:
    rdata, path = require("rdata", "r"), only_file(files)
    label = repr(str(path))
    with read_errors(label, ANY_ERROR), warnings.catch_warnings():
        # Classes such as draws_array and tbl_df have no converter, and need none.
        warnings.filterwarnings(
            "ignore", "Missing constructor|Unknown (encoding|file type)|Wrong extension"
        )
        found = (rdata.read_rds if path.suffix.lower() == ".rds" else rdata.read_rda)(path)
    name, found = _chosen(found, request, label)
    if hasattr(found, "columns"):
        table = as_frame(found.rename(columns=str).reset_index(drop=True))
    else:
        table, request = _as_table(found, name, request, label)
    return open_table([Part(table)], table.collect_schema(), request, label)


def _holds_draws(found: Any) -> bool:
    return hasattr(found, "columns") or (
        getattr(found, "ndim", 0) > 1 and found.dtype.kind in "fiub"
    )


def _chosen(found: Any, request: Request, label: str) -> tuple[str | None, Any]:
    """From a workspace or a named list, the object that is meant."""
    if _holds_draws(found):
        return None, found
    objects = {str(n): one for n, one in found.items()} if isinstance(found, dict) else {}
    candidates = [name for name, one in objects.items() if _holds_draws(one)]
    lead = request.variables[0]
    name = find_column(candidates, request.named(lead) or SPELLINGS[lead], label)
    # Beside other things, a lone matrix may as well be a design matrix.
    if name is None and not (len(objects) == len(candidates) == 1):
        held = (
            f"It has {join_names(candidates)}: name the one with var=. Or: " if candidates else ""
        )
        raise InputError(f"{label} holds no array or table that is clearly {lead}. {held}{_SAVE}")
    return name or candidates[0], objects[name or candidates[0]]


def _as_table(
    array: Any, name: str | None, request: Request, label: str
) -> tuple[pl.DataFrame, Request]:
    """R's matrices are (draw, obs), and its arrays (draw, chain, obs)."""
    dims, options = request.options.get("dims"), dict(request.options)
    if (
        dims is None
        and array.ndim > 2
        and not array.shape[1] <= min(MAX_CHAINS, array.shape[0] - 1)
    ):
        raise InputError(
            f"{label} is an array of shape {array.shape}, which is not clearly (draw, chain, obs), "
            "as R has it. Say with dims= what its axes are."
        )
    dims = dims or (
        ["draw", "obs"]
        if array.ndim == 2
        else ["draw", "chain", *index_names(array.ndim - 2, [], label)]
    )
    values, key = arrange(array, dims, options.pop("n_chains", None), label)
    axis = array.dims[list(dims).index(key[0])] if hasattr(array, "dims") else None
    names = (
        [str(n) for n in array[axis].values]
        if axis and axis in array.coords and len(key) == 1
        else []
    )
    # Names such as log_lik[1] and mu are those of variables; others are of the data's rows.
    if not (request.wants_parameters and names) and not any(
        re.search(r"\[.+\]$", n) for n in names
    ):
        lead = request.variables[0]
        variable = (request.named(lead) or [name or "theta" if request.wants_parameters else lead])[
            0
        ]
        indices = (",".join(str(i + 1) for i in index) for index in np.ndindex(values.shape[:-2]))
        if names:
            check_all_observations(pl.Series(names), label)
        names = [
            f"{variable}[{index}]" for index in [n.replace(",", ";") for n in names] or indices
        ]
    if len(set(names)) < len(names):
        raise InputError(
            f"{label} has two columns of one name. In R, remove the names with unname."
        )
    options.pop("dims", None)
    chain, draw = np.indices(values.shape[-2:]).reshape(2, -1) + 1
    table = pl.DataFrame(values.reshape(len(names), -1).T, names, orient="row")
    return table.with_columns(chain=chain, draw=draw), replace(request, options=options)
