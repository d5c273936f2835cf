"""Temporary storage: in memory while it fits the budget, then in the spill folder."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.errors import InputError
from polars_loo.runtime.files import reporting_full_disk
from polars_loo.runtime.threads import check_wanted

_SPILL_REMEDY = "Free some space, or choose another folder with plo.Config(spill_dir=...)."


def _spill_folder() -> Path:
    return settings().spill_dir or Path(tempfile.gettempdir())


class _OnDisk(NamedTuple):
    offset: int
    dtype: np.dtype[Any]


type Spilled = NDArray[Any] | _OnDisk


class SpillFile:
    """Flat arrays put aside, to be read back in pieces from any thread.

    Its one file has no name, so the system frees it however the process ends.
    """

    def __init__(self) -> None:
        self._room = settings().memory_budget // 8
        self._folder = _spill_folder()
        self._file: IO[bytes] | None = None
        self._end = 0
        self._lock = threading.Lock()

    def put(self, array: NDArray[Any]) -> Spilled:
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

    def get(self, place: Spilled, start: int, stop: int) -> NDArray[Any]:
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


class SpilledFrames(list[pl.DataFrame | pl.LazyFrame]):
    """A stream's batches, put aside to be read again until this is closed or forgotten."""

    # A dict of files has one of these for each, so they share their room in memory.
    _in_memory: ClassVar[dict[int, int]] = {}

    def __init__(self, batches: Iterable[pl.DataFrame]) -> None:
        held: list[pl.DataFrame] = []
        size, parent, folder = 0, _spill_folder(), None
        room = settings().memory_budget // 8
        with ExitStack() as cleanup:

            def write() -> None:
                nonlocal folder, size
                with reporting_full_disk(parent, _SPILL_REMEDY):
                    folder = folder or _temporary_folder(parent, cleanup)
                    pl.concat(held).write_ipc(path := folder / f"{len(self)}.arrow")
                self.append(pl.scan_ipc(path, glob=False))
                held.clear()
                size = 0

            for batch in batches:
                check_wanted()
                if held and batch.schema != held[0].schema:
                    write()
                held.append(batch)
                if (size := size + int(batch.estimated_size())) > room:
                    write()
            if held and size + sum(self._in_memory.copy().values()) > room:
                write()
            if held:
                self.append(pl.concat(held))
                self._in_memory[id(self)] = size
                cleanup.callback(self._in_memory.pop, id(self), None)
            self._remove = weakref.finalize(self, cleanup.pop_all().close)

    def close(self) -> None:
        self._remove()

    def as_frame(self, schema: pl.Schema) -> pl.LazyFrame:
        return pl.concat([part.lazy() for part in self] or [pl.LazyFrame(schema=schema)])


def _temporary_folder(parent: Path, cleanup: ExitStack) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    folder = tempfile.TemporaryDirectory(prefix="polars-loo-", dir=parent)
    return Path(cleanup.enter_context(folder))


class CachedStream:
    """A stream that can be read only once, staged when it is first needed.

    One that is `lasting` outlives `close`, for a lazy result that may be collected again.
    """

    def __init__(self, batches: Iterator[pl.DataFrame], label: str, *, lasting: bool) -> None:
        self._unread: Iterator[pl.DataFrame] | None = batches
        self._staged: SpilledFrames | None = None
        self._label, self._lasting, self._lock = label, lasting, threading.Lock()

    def frames(self) -> SpilledFrames:
        with self._lock:
            if self._unread is not None:
                batches, self._unread = self._unread, None
                self._staged = SpilledFrames(batches)
            if self._staged is None:
                raise InputError(
                    f"{self._label} is a stream, which has been read already. Pass a new one."
                )
            return self._staged

    def close(self) -> None:
        if self._staged is not None and not self._lasting:
            self._staged.close()
            self._staged = None
