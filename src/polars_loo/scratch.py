"""Temporary storage: in memory while it fits the budget, then in the spill folder."""

import errno
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from .config import settings
from .errors import DiskFullError
from .interrupts import check_wanted

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SPILL_REMEDY = "Free some space, or choose another folder with plo.Config(spill_dir=...)."


@contextmanager
def reporting_full_disk(
    folder: Path, remedy: str = "Free some space and try again."
) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        # Polars passes on the system's error as text alone.
        in_text = any(f"(os error {code})" in str(error) for code in _NO_ROOM)
        if in_text or getattr(error, "errno", None) in _NO_ROOM:
            raise DiskFullError(errno.ENOSPC, f"The disk of {folder} is full. {remedy}") from error
        raise


def _spill_folder() -> Path:
    return settings().spill_dir or Path(tempfile.gettempdir())


class _OnDisk(NamedTuple):
    offset: int
    dtype: np.dtype[Any]


Shelved = NDArray[Any] | _OnDisk


class Shelf:
    """Flat arrays put aside, to be read back in pieces from any thread.

    Its one file has no name, so the system frees it however the process ends.
    """

    def __init__(self) -> None:
        self._room = settings().memory_budget // 8
        self._folder = _spill_folder()
        self._file: IO[bytes] | None = None
        self._end = 0
        self._lock = threading.Lock()

    def put(self, array: NDArray[Any]) -> Shelved:
        with self._lock, reporting_full_disk(self._folder, _SPILL_REMEDY):
            if array.nbytes <= self._room:
                self._room -= array.nbytes
                # A view would keep alive all that it was cut from.
                return (array if array.flags.owndata else array.copy()).reshape(-1)
            if self._file is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            place = _OnDisk(self._file.seek(self._end), array.dtype)
            left = array.reshape(-1).view(np.uint8).data
            while left:
                left = left[self._file.write(left) :]
            self._end += array.nbytes
            return place

    def get(self, place: Shelved, start: int, stop: int) -> NDArray[Any]:
        if not isinstance(place, _OnDisk):
            return place[start:stop]
        assert self._file
        out = np.empty(stop - start, place.dtype)
        with self._lock:
            self._file.seek(place.offset + start * out.itemsize)
            if self._file.readinto(out) != out.nbytes:  # type: ignore[attr-defined]
                raise OSError(f"The spill file in {self._folder} could not be read back.")
        return out

    def close(self) -> None:
        if self._file:
            self._file.close()


def stage(batches: Iterable[pl.DataFrame], cleanup: ExitStack) -> list[pl.DataFrame | pl.LazyFrame]:
    """Read a stream once, so that it can be read again until `cleanup` closes."""
    parts: list[pl.DataFrame | pl.LazyFrame] = []
    held: list[pl.DataFrame] = []
    size, parent, folder = 0, _spill_folder(), None
    for batch in batches:
        check_wanted()
        held.append(batch)
        size += int(batch.estimated_size())
        if size > settings().memory_budget // 8:
            with reporting_full_disk(parent, _SPILL_REMEDY):
                if folder is None:
                    parent.mkdir(parents=True, exist_ok=True)
                    temporary = tempfile.TemporaryDirectory(prefix="polars-loo-", dir=parent)
                    folder = Path(cleanup.enter_context(temporary))
                path = folder / f"{len(parts)}.arrow"
                pl.concat(held).write_ipc(path)
            parts.append(pl.scan_ipc(path, glob=False))
            held, size = [], 0
    return [*parts, pl.concat(held)] if held else parts
