"""Telling, without reading them, that files and options are as they were."""

import hashlib
import json
import os
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from polars_loo.frames import as_frame
from polars_loo.sources.paths import expand, stamps


def fingerprint(source: Any, options: Mapping[str, Any]) -> str | None:
    """Changes when a file's name, size or time does, or an option. None unless given paths.

    What follows ` from ` depends on the paths alone.
    """
    members = source if isinstance(source, list | tuple) and source else [source]
    if not all(isinstance(member, str | os.PathLike) for member in members):
        return None
    chosen = {name: _described(name, options[name]) for name in options if name != "executor"}
    # A later version may notice what an earlier one let pass.
    facts = json.dumps([stamps(expand(source)), chosen, version("polars-loo")], sort_keys=True)
    named = json.dumps([os.path.abspath(os.path.expanduser(member)) for member in members])
    return " from ".join(hashlib.sha256(text.encode()).hexdigest() for text in (facts, named))


def _described(name: str, value: Any) -> str:
    if isinstance(value, pl.Expr):
        return value.meta.serialize().hex()
    if name == "data" and value is not None:
        table = as_frame(value).lazy().collect()
        rows = table.hash_rows().sort().to_numpy()
        return repr(table.schema) + hashlib.sha256(rows.tobytes()).hexdigest()
    if isinstance(value, np.ndarray | pl.Series):  # Their text leaves out the middle.
        return repr(value.tolist() if isinstance(value, np.ndarray) else value.to_list())
    return repr(value)
