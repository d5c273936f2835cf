"""From a path, a glob, a folder or a list of them to files, and from files to models."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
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
        if os.path.exists(pattern):
            files = _files_in(Path(pattern))
        else:
            files = _draws_among(map(Path, glob.glob(pattern, recursive=True)))
        if not files:
            raise InputError(f"No file is found at {pattern!r}. Check the path.")
        found += files
    return list(dict.fromkeys(found))


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir() or any((path / marker).exists() for marker in ZARR_MARKERS):
        return [path]
    return _draws_among(entry for entry in path.iterdir() if not entry.name.startswith("."))


def _draws_among(entries: Iterable[Path]) -> list[Path]:
    """Writers leave markers such as `_SUCCESS`, and samplers their inputs, beside the draws."""
    entries = sorted(entries)
    entries = [entry for entry in entries if not entry.name.startswith("_")] or entries
    if coda := [file for entry in entries if is_coda_index(entry) for file in coda_files(entry)]:
        return [file for file in coda if file in entries]
    found = [file for entry in entries for file in _files_in(entry)]
    return [file for file in found if file.suffix.lower() not in _NOT_DRAWS] or found


def is_coda_index(path: Path) -> bool:
    return bool(re.search(r"(?i)index\.txt$|\.ind$", path.name)) and bool(coda_files(path)[1:])


def coda_files(index: Path) -> list[Path]:
    """An index and the chains beside it, as JAGS, OpenBUGS and R's coda name them."""
    stem = re.escape(re.sub(r"(?i)index\.txt$|\.ind$", "", index.name))
    chain = re.compile(rf"(?i){stem}((chain)?\d+\.txt|\d*\.out)")
    chains = [file for file in index.parent.iterdir() if chain.fullmatch(file.name)]
    return [index, *sorted(chains, key=lambda file: (len(file.name), file.name))]


def root_of(given: PathLike | Sequence[PathLike]) -> Path:
    """The deepest folder that was named in full, for all of some paths and patterns."""
    roots = []
    for pattern in map(
        os.path.expanduser, [given] if isinstance(given, str | os.PathLike) else given
    ):
        path = Path(pattern).absolute()
        while not path.is_dir():
            path = path.parent
        roots.append(path)
    return Path(os.path.commonpath(roots))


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


def partitions(path: Path, root: Path | None) -> dict[str, str]:
    """The hive partitions of a file: the `name=value` folders between it and the `root`.

    Those further up, such as `seed=42`, only say where the user keeps things. The exception is
    `model=`, which names the model wherever it is.
    """
    found: dict[str, str] = {}
    for folder in path.absolute().parents[: len(path.parts) - 1]:
        name, equals, value = map(unquote, folder.name.partition("="))
        if not equals:
            break
        if name == "model" or root is None or root in folder.parents:
            found.setdefault(name, value)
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


def fits_behind(fit: Any) -> dict[Path, Path]:
    """For cmdstanpy's generated quantities: where the fit of each file is now."""
    ours, theirs = files_of_fit(fit), files_of_fit(getattr(fit, "previous_fit", None))
    if not ours or not theirs or len(ours) != len(theirs):
        return {}
    return {Path(own): Path(other) for own, other in zip(ours, theirs, strict=True)}


def stamps(files: Sequence[Path]) -> list[tuple[str, int, int, int]]:
    """Changes when a file does. Its change time also moves if it is swapped for an older one."""
    found = (f for path in files for f in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    return [
        (str(f.absolute()), s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        for f in found
        for s in [f.stat()]
    ]
