"""Which files make which model, and which reader they need."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from polars_loo.errors import InputError, read_errors
from polars_loo.sources.arrays import open_npy
from polars_loo.sources.base import Source
from polars_loo.sources.columns import R_LABELS, without_chain
from polars_loo.sources.files.coda import coda_index_of, open_coda
from polars_loo.sources.files.r import open_r
from polars_loo.sources.paths import PathLike, expand, file_names, label_of, root_of, stamps
from polars_loo.sources.paths import partitions as partitions
from polars_loo.sources.request import FILE, Request
from polars_loo.sources.stan.settings import is_stan
from polars_loo.sources.tables.columnar import open_columnar
from polars_loo.sources.tables.layouts import wide_selection
from polars_loo.sources.tables.oversized import IPC, PARQUET
from polars_loo.sources.text.header import CsvHeader, read_header
from polars_loo.sources.trees.stores import HDF5, ZIP, open_store

Reader = Callable[[Sequence[Path], Request], Source]

_BY_FIRST_BYTES: dict[bytes, Reader] = {
    PARQUET: open_columnar,
    IPC: open_columnar,
    b"\x93NUMPY": open_npy,
    HDF5: open_store,
    ZIP: open_store,
}
_OF_R = (".rds", ".rda", ".rdata")
_UNREAD = {
    ".qs": "a file of the qs package. In R, save the draws with saveRDS.",
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "a spreadsheet. Save it as a UTF-8 CSV file."),
    **dict.fromkeys(
        [".pkl", ".pickle", ".npz"], "a bundle of objects. Load it and pass the draws."
    ),
}
_BINARY = {".parquet": "Parquet", ".arrow": "Arrow IPC", ".nc": "netCDF-4", ".npy": "NumPy"}


def open_files(given: PathLike | Sequence[PathLike], request: Request) -> list[Source]:
    files, request = expand(given), replace(request, root=root_of(given))
    column = request.options.get("model") or "model"
    if column is FILE and request.name is None:
        names: list[str | None] = list(file_names(files))
    elif request.name is None:
        names = [request.partitions(path).get(column) for path in files]
    else:
        names = [request.name] * len(files)
    models: dict[str | None, list[Path]] = {}
    for name, path in zip(names, files, strict=True):
        models.setdefault(name, []).append(path)
    return [_open(paths, replace(request, name=name)) for name, paths in models.items()]


def _open(files: Sequence[Path], request: Request) -> Source:
    before = stamps(files) if request.lazy else None
    source = _reader(files)(files, request)
    if before:
        source.reopened = partial(_if_changed, [file.absolute() for file in files], request, before)
    return source


def _if_changed(files: Sequence[Path], request: Request, before: object) -> Source | None:
    with read_errors(label_of(files)):
        return None if stamps(files) == before else _reader(files)(files, request)


def open_text(files: Sequence[Path], request: Request) -> Source:
    from polars_loo.sources.stan.run import open_run
    from polars_loo.sources.text.long import open_long_text
    from polars_loo.sources.text.wide import open_wide_text

    heads = [read_header(path) for path in files]
    if _one_kind({is_stan(head): head.path for head in heads}):
        return open_run(heads, request)
    first = dict(zip(heads[0].names, heads[0].first_row, strict=False))
    if R_LABELS[2] in first and all(
        first.get(name, "?").strip() in ("", "NA") for name in R_LABELS[:2]
    ):
        request = without_chain(request)
    wide = {
        head: wide_selection(head.names, head.text, request, _header_of(head)) for head in heads
    }
    if _one_kind({selection is None: head.path for head, selection in wide.items()}):
        return open_long_text(heads, request)
    return open_wide_text({head: found for head, found in wide.items() if found}, request)


def _header_of(head: CsvHeader) -> str:
    return f"{head.label} (line {head.header.number})"


def _reader(files: Sequence[Path]) -> Reader:
    readers = {reader_of(path): path for path in files}
    _one_kind(readers)
    return next(iter(readers))


def _one_kind(kinds: dict[Reader, Path] | dict[bool, Path]) -> bool:
    """The truth of the one kind that some files have."""
    if len(kinds) > 1:
        first, second = map(str, list(kinds.values())[:2])
        raise InputError(
            f"{first!r} and {second!r} are different kinds of file. Pass only the files of one "
            "fit, or a dict or model=plo.FILE for several models."
        )
    return bool(next(iter(kinds)))


def reader_of(path: Path) -> Reader:
    """Going by a file's first bytes: its name may be anything."""
    if path.is_dir():
        return open_store
    label, suffix = repr(str(path)), path.suffix.lower()
    with read_errors(label), path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise InputError(f"{label} is empty. Check the path, or write it again.")
    if suffix in _UNREAD:
        raise InputError(f"{label} is {_UNREAD[suffix]}")
    if suffix in _OF_R:
        return open_r
    if coda_index_of(path):
        return open_coda
    for signature, reader in _BY_FIRST_BYTES.items():
        if start.startswith(signature):
            return reader
    if suffix in _BINARY:
        raise InputError(
            f"{label} is not a {_BINARY[suffix]} file, though it is named like one. "
            "Write it again, or correct its name."
        )
    return open_text
