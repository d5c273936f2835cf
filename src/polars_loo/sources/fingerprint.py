"""Telling, without reading them, that files and options are as they were."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import polars as pl

from ..data import as_frame
from .paths import expand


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
    # The change time also moves when a file is swapped for one with the old modification time.
    stamps = [
        (str(file.absolute()), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns)
        for file in files
    ]
    chosen = {
        name: _described(name, value) for name, value in options.items() if name != "executor"
    }
    return hashlib.sha256(json.dumps([stamps, chosen], sort_keys=True).encode()).hexdigest()


def _described(name: str, value: Any) -> str:
    if isinstance(value, pl.Expr):
        return value.meta.serialize().hex()
    if name == "data" and value is not None:
        table = as_frame(value).lazy().collect()
        return (
            repr(table.schema)
            + hashlib.sha256(table.hash_rows().sort().to_numpy().tobytes()).hexdigest()
        )
    return repr(value)
