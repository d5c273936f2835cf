"""Opening netCDF files and Zarr stores as xarray trees, without reading their values."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError, require
from .base import Source
from .paths import ZARR_MARKERS, only_file
from .request import Request
from .tiles import reading
from .trees import open_tree

HDF5, ZIP = b"\x89HDF", b"PK\x03\x04"


def open_store(files: Sequence[Path], request: Request) -> Source:
    path = only_file(files)
    xarray, label = require("xarray", "netcdf"), repr(str(path))
    with reading(label), _quietly():
        target, options = _how_to_open(path.absolute(), label)
        tree = xarray.open_datatree(
            target, chunks=None, cache=False, decode_timedelta=False, **options
        )
    try:
        with reading(label):
            return open_tree(tree, request, label)
    except BaseException:
        tree.close()
        raise


@contextmanager
def _quietly() -> Iterator[None]:
    """Whether a store's metadata is consolidated changes nothing for the user."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*consolidated", RuntimeWarning)
        yield


def _how_to_open(path: Path, label: str) -> tuple[Any, dict[str, Any]]:
    if path.is_dir():
        require("zarr", "netcdf")
        return path, {"engine": "zarr"}
    with path.open("rb") as file:
        start = file.read(4)
    if start == ZIP:
        return _zipped(path, label)
    require("h5netcdf", "netcdf")
    return path, {"engine": "h5netcdf", "phony_dims": "access"}


def _zipped(path: Path, label: str) -> tuple[Any, dict[str, Any]]:
    """The store may have been zipped from its root, or with its folder."""
    import zipfile

    with zipfile.ZipFile(path) as archive:
        markers = [Path(name) for name in archive.namelist() if Path(name).name in ZARR_MARKERS]
    if not markers:
        raise InputError(f"{label} is a zip file, but holds no Zarr store. Unpack it.")
    root = min(markers, key=lambda marker: len(marker.parts)).parent
    inside: dict[str, Any] = {"group": root.as_posix(), "consolidated": False}
    store = require("zarr.storage", "netcdf").ZipStore(path, mode="r")
    return store, {"engine": "zarr"} | (inside if root.parts else {})
