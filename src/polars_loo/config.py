"""Threads, memory, the spill folder and progress."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import polars as pl

from polars_loo.errors import InputError

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


@dataclass(frozen=True)
class Settings:
    threads: int | None = None
    memory_budget: int = 512 * 2**20
    spill_dir: Path | None = None
    progress: bool | None = None

    @property
    def workers(self) -> int:
        return self.threads or pl.thread_pool_size()

    @property
    def block_bytes(self) -> int:
        """What a thread scores at once: small enough to stay in the CPU's cache."""
        return min(4 * 2**20, self.memory_budget // (16 * self.workers))

    @property
    def batch_bytes(self) -> int:
        """What is read, spilled or read back at once."""
        return self.memory_budget // 16


class _Options(TypedDict, total=False):
    threads: int | None
    memory_budget: int | str
    spill_dir: str | os.PathLike[str] | None
    progress: bool | None


@dataclass(eq=False)
class _Change:
    options: dict[str, Any]
    thread: int = field(default_factory=threading.get_ident)


# Process-wide, as Polars' options are: lazy verbs run on threads that Polars owns. Blocks on
# different threads may end in any order, so each takes back its own changes alone.
_changes: list[_Change] = []
_changing = threading.Lock()
_shared = Settings()
_local: ContextVar[Settings | None] = ContextVar("settings", default=None)


def settings() -> Settings:
    return _local.get() or _shared


def _apply(options: dict[str, Any]) -> _Change:
    global _shared
    with _changing:
        _changes.append(change := _Change(options))
        _shared = replace(_shared, **options)
    if own := _local.get():
        _local.set(replace(own, **options))
    return change


def _take_back(change: _Change) -> None:
    """With it go the changes that its thread made afterwards."""
    global _shared
    with _changing:
        start = _changes.index(change)
        _changes[start:] = [later for later in _changes[start:] if later.thread != change.thread]
        _shared = Settings(**{k: v for kept in _changes for k, v in kept.options.items()})


@contextmanager
def using(chosen: Settings) -> Iterator[None]:
    """Override the settings for this thread alone, as a task on an executor must."""
    token = _local.set(chosen)
    try:
        yield
    finally:
        _local.reset(token)


def worker_settings() -> Settings:
    """Ours, for an executor's worker: it shares the cores with others, and shows no progress."""
    return replace(settings(), threads=settings().threads or 1, progress=False)


def _bytes(size: int | str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*([kmgt]?)i?b?", str(size).strip().lower())
    count = int(float(match[1]) * _UNITS[match[2]]) if match else 0
    if count < 2**16:
        raise InputError(
            f'memory_budget={size!r}: give bytes or a size such as "2GB", from 64kB up.'
        )
    return count


class Config(ContextDecorator):
    """Set options for the process, or inside a `with` block or a decorated function.

    Lazy results use the options in force when they are collected.

    Parameters
    ----------
    threads
        Threads for the kernels. Default: as many as Polars has.
    memory_budget
        Bytes of draws to hold at once, as a number or as text like `"2GB"`. Default: 512 MB.
    spill_dir
        Where draws go when regrouping them needs more. Default: the system's temporary folder.
    progress
        Whether long work shows a bar on stderr. Default: only in a terminal.
    apply_on_context_enter
        Wait for the `with` block or the decorated call; otherwise the options apply at once.

    Examples
    --------
    >>> with plo.Config(threads=1, memory_budget="100MB"):
    ...     plo.Config.state()["threads"]
    1
    """

    def __init__(
        self, *, apply_on_context_enter: bool = False, **options: Unpack[_Options]
    ) -> None:
        changes: dict[str, Any] = dict(options)
        if "memory_budget" in changes:
            changes["memory_budget"] = _bytes(changes["memory_budget"])
        if changes.get("spill_dir") is not None:
            changes["spill_dir"] = Path(changes["spill_dir"]).expanduser().absolute()
        threads = changes.get("threads")
        if threads is not None and not (isinstance(threads, int) and threads >= 1):
            raise InputError(f"threads={threads!r}: give a whole number, 1 or more.")
        self._options = changes
        self._blocks: list[tuple[_Change, Settings | None]] = []
        self._applied = None if apply_on_context_enter else self._start()

    def _start(self) -> tuple[_Change, Settings | None]:
        before = _local.get()
        return _apply(self._options), before

    def __enter__(self) -> Self:
        self._blocks.append(self._applied or self._start())
        self._applied = None
        # Within its block, a thread is not moved by the blocks of others.
        _local.set(replace(settings(), **self._options))
        return self

    def __exit__(self, *error: object) -> None:
        change, before = self._blocks.pop()
        _take_back(change)
        _local.set(before)

    def __call__(self, function: Any) -> Any:
        if self._applied:  # A decorator sets options for the calls, not for the definition.
            with self:
                pass
        return super().__call__(function)

    def _recreate_cm(self) -> Config:
        """A decorated function may run on several threads at once."""
        return Config(apply_on_context_enter=True, **self._options)

    @classmethod
    def set_threads(cls, threads: int | None) -> type[Self]:
        cls(threads=threads)
        return cls

    @classmethod
    def set_memory_budget(cls, size: int | str) -> type[Self]:
        cls(memory_budget=size)
        return cls

    @classmethod
    def set_spill_dir(cls, folder: str | os.PathLike[str] | None) -> type[Self]:
        cls(spill_dir=folder)
        return cls

    @classmethod
    def set_progress(cls, active: bool | None = True) -> type[Self]:
        cls(progress=active)
        return cls

    @classmethod
    def restore_defaults(cls) -> type[Self]:
        cls(**vars(Settings()))
        return cls

    @staticmethod
    def state() -> dict[str, Any]:
        """The options in force."""
        return dict(vars(settings()))
