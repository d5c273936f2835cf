"""Telling, without reading them, that files and options are as they were."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from polars_loo.keys import as_frame
from polars_loo.sources.paths import expand


def fingerprint(source: Any, options: Mapping[str, Any]) -> str | None:
    """Changes when a file's name, size or time does, or an option. None unless given paths."""
    members = source if isinstance(source, list | tuple) and source else [source]
    if not all(isinstance(member, str | os.PathLike) for member in members):
        return None
    files = [
        file
        for path in expand(source)
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    ]
    chosen = {name: _described(name, options[name]) for name in options if name != "executor"}
    facts = json.dumps([list(map(_stamp, files)), chosen], sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()


def _stamp(file: Path) -> tuple[str, int, int, int]:
    # The change time also moves when a file is swapped for one with the old modification time.
    status = file.stat()
    return str(file.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _described(name: str, value: Any) -> str:
    if isinstance(value, pl.Expr):
        return value.meta.serialize().hex()
    if name == "data" and value is not None:
        table = as_frame(value).lazy().collect()
        rows = table.hash_rows().sort().to_numpy()
        return repr(table.schema) + hashlib.sha256(rows.tobytes()).hexdigest()
    return repr(value)
