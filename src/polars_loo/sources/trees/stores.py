"""Opening netCDF files and Zarr stores as xarray trees, without reading their values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from polars_loo.errors import ANY_ERROR, InputError, read_errors, require
from polars_loo.sources.base import Source
from polars_loo.sources.paths import ZARR_MARKERS, only_file
from polars_loo.sources.request import Request

HDF5, ZIP = b"\x89HDF", b"PK\x03\x04"
# Looking for consolidated metadata gains nothing on a local disk, and warns if there is none.
_ZARR = {"engine": "zarr", "consolidated": False}


def open_store(files: Sequence[Path], request: Request) -> Source:
    from polars_loo.sources.trees import open_tree

    path = only_file(files)
    xarray, label = require("xarray", "netcdf"), repr(str(path))
    with read_errors(label, ANY_ERROR):
        target, options = _how_to_open(path.absolute(), label)
        tree = xarray.open_datatree(
            target, chunks=None, cache=False, decode_timedelta=False, **options
        )
    try:
        with read_errors(label, ANY_ERROR):
            return open_tree(tree, request, label)
    except BaseException:
        tree.close()
        raise


def _how_to_open(path: Path, label: str) -> tuple[Any, dict[str, Any]]:
    if path.is_dir():
        require("zarr", "netcdf")
        return path, _ZARR
    with path.open("rb") as file:
        start = file.read(len(ZIP))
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
    store = require("zarr.storage", "netcdf").ZipStore(path, mode="r")
    return store, {**_ZARR, "group": root.as_posix()} if root.parts else _ZARR
