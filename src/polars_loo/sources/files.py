"""Which files make which model, and which reader they need."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from .base import Source
from .batches import naming
from .columnar import IPC, PARQUET, open_columnar
from .paths import PathLike, expand, file_names, partitions
from .request import FILE, Request

Reader = Callable[[Sequence[Path], Request], Source]

_BY_FIRST_BYTES: dict[bytes, Reader] = {PARQUET: open_columnar, IPC: open_columnar}


def open_files(given: PathLike | Sequence[PathLike], request: Request) -> list[Source]:
    files = expand(given)
    column = request.options.get("model") or "model"
    if column is FILE and request.name is None:
        names: list[str | None] = list(file_names(files))
    elif request.name is None:
        names = [partitions(path).get(column) for path in files]
    else:
        names = [request.name] * len(files)
    models: dict[str | None, list[Path]] = {}
    for name, path in zip(names, files, strict=True):
        models.setdefault(name, []).append(path)
    return [_reader(paths)(paths, replace(request, name=name)) for name, paths in models.items()]


def _reader(files: Sequence[Path]) -> Reader:
    readers = {_reader_of(path): path for path in files}
    if len(readers) > 1:
        first, second = map(str, list(readers.values())[:2])
        raise InputError(
            f"{first!r} and {second!r} are different kinds of file. Pass only the files of one "
            "fit, or a dict or model=plo.FILE for several models."
        )
    return next(iter(readers))


def _reader_of(path: Path) -> Reader:
    with naming(repr(str(path))), path.open("rb") as file:
        start = file.read(8)
    for signature, reader in _BY_FIRST_BYTES.items():
        if start.startswith(signature):
            return reader
    raise InputError(
        f"{str(path)!r} is {'not a Parquet or Arrow IPC file' if start else 'empty'}. Check the path."
    )
