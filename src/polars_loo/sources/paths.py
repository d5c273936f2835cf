"""From a path, a glob, a folder or a list of them to files, and from files to models."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from polars_loo.errors import InputError, join_names

PathLike = str | os.PathLike[str]

ZARR_MARKERS = ("zarr.json", ".zgroup")
# What lies beside the draws in a sampler's folder.
_NOT_DRAWS = {".txt", ".log", ".json", ".md", ".stan", ".hpp", ".exe", ".py", ".r"}


def expand(given: PathLike | Sequence[PathLike]) -> list[Path]:
    """The files that are meant, each once. A name that exists is never taken for a pattern."""
    patterns = [given] if isinstance(given, str | os.PathLike) else given
    found: list[Path] = []
    for pattern in map(os.path.expanduser, patterns):
        matches = (
            [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        )
        files = [file for match in matches for file in _files_in(Path(match))]
        if not files:
            raise InputError(f"No file is found at {pattern!r}. Check the path.")
        found += files
    return list(dict.fromkeys(found))


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir() or any((path / marker).exists() for marker in ZARR_MARKERS):
        return [path]
    # Writers leave markers such as `_SUCCESS` and `.crc` files beside their data.
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "_")))
    found = [file for entry in entries for file in _files_in(entry)]
    return [file for file in found if file.suffix.lower() not in _NOT_DRAWS] or found


def label_of(files: Sequence[Path]) -> str:
    """What messages call the files of one source."""
    if len(files) == 1:
        return repr(str(files[0]))
    return f"The set of files {join_names(map(str, files), most=2)}"


def only_file(files: Sequence[Path]) -> Path:
    """For the formats whose every file is a whole fit."""
    if len(files) > 1:
        raise InputError(
            f"{join_names(map(str, files), most=2)} each hold a whole fit. If they are models, "
            "pass a dict or model=plo.FILE; if chains, join them along the chain axis first."
        )
    return files[0]


def partitions(path: Path) -> dict[str, str]:
    """The hive partitions that a file lies in: the `name=value` folders just above it."""
    found: dict[str, str] = {}
    for folder in reversed(path.parts[:-1]):
        name, equals, value = folder.partition("=")
        if not equals:
            break
        found.setdefault(unquote(name), unquote(value))
    return found


def files_among(draws: object) -> list[Path]:
    """The files that some draws name, if they are paths or a dict with some."""
    if isinstance(draws, dict | list | tuple):
        members = draws.values() if isinstance(draws, dict) else draws
        return [file for member in members for file in files_among(member)]
    return expand(draws) if isinstance(draws, str | os.PathLike) else []


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".zip") else path


def stem_of(path: Path) -> str:
    return _unpacked(path).stem


def file_names(files: Sequence[Path]) -> list[str]:
    """A model name for each file: its stem, with as much of the path as tells them apart."""
    bare = [_unpacked(path) for path in files]
    stems = [path.stem for path in bare]
    if len(set(stems)) == len(stems):
        return stems
    root = os.path.commonpath([path.absolute().parent for path in files])
    for paths in [path.with_suffix("") for path in bare], files:
        found = [path.absolute().relative_to(root).as_posix() for path in paths]
        if len(set(found)) == len(found):
            break
    return found


def files_of_fit(fit: Any) -> list[str] | None:
    """The files of a cmdstanpy fit; None for any other object."""
    for holder in getattr(fit, "runset", None), getattr(fit, "_runset", None), fit:
        if isinstance(files := getattr(holder, "csv_files", None), list):
            return files
    return [file] if isinstance(file := getattr(fit, "csv_file", None), str) else None
