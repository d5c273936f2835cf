"""Running slow calls of the user's functions, so that a failure costs no finished work."""

import os
import queue
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_loo.config import Settings, settings, using, worker_settings
from polars_loo.errors import InputError, by_name
from polars_loo.runtime.progress import progress
from polars_loo.runtime.threads import check_executor, check_wanted
from polars_loo.schema import DEFAULT_MODEL


@dataclass(frozen=True)
class Task:
    place: str
    """What it works on, to follow "While"."""
    work: Callable[[], Any]
    """Pickled for an executor."""


@dataclass(frozen=True)
class Step:
    """What a task gives when more than its rows has to be said."""

    rows: pl.DataFrame
    size: int
    """Its share of the total, for the progress bar."""
    next: Task | None = None


def by_model(
    given: Any, accepts: Callable[[Any], bool], what: str, verb: str, name: str = DEFAULT_MODEL
) -> dict[str, Any]:
    """A dict of name → model from such a dict, or from one model, which gets `name`."""
    if not (named := by_name(given if isinstance(given, Mapping) else {name: given})):
        raise InputError(f"plo.{verb} was given an empty dict. Give it some models.")
    for name, model in named.items():
        if not accepts(model):
            raise InputError(
                f"plo.{verb} takes {what}, or a dict of them by model; for {name!r} it was given "
                f"a {type(model).__name__}. plo.from_pymc returns a posterior and a refit."
            )
    return named


@contextmanager
def working_on(place: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        error.add_note(f"While {place}.")
        raise


def run_tasks(
    description: str,
    tasks: Iterable[Task],
    assemble: Callable[[list[pl.DataFrame]], pl.DataFrame],
    *,
    executor: Executor | None,
    advice: str,
    total: int | None = None,
    earlier: Iterable[pl.DataFrame] = (),
) -> pl.DataFrame:
    """Assemble the rows that the tasks return, in whatever order they finish.

    After a failure or Ctrl-C, the finished rows are assembled into the exception's `partial`.
    `advice` says how to go on from there, and `earlier` are rows that were finished before.
    """
    check_executor(executor)
    waiting, parts = deque(tasks), list(earlier)
    try:
        with progress(description, len(waiting) if total is None else total) as advance:

            def keep(result: pl.DataFrame | Step) -> None:
                step = result if isinstance(result, Step) else Step(result, 1)
                parts.append(step.rows)
                if step.next:
                    waiting.appendleft(step.next)
                advance(step.size)

            if executor is None:
                _run_here(waiting, keep)
            else:
                _run_on(executor, waiting, keep, tick=lambda: advance(0))
    except BaseException as error:
        _attach(error, assemble(parts) if parts else None, advice)
        raise
    return assemble(parts)


def _run_here(waiting: deque[Task], keep: Callable[[Any], None]) -> None:
    while waiting:
        check_wanted()
        task = waiting.popleft()
        with working_on(task.place):
            keep(task.work())


def _with_settings(work: Callable[[], Any], chosen: Settings) -> Any:
    with using(chosen):
        return work()


def _run_on(
    executor: Executor, waiting: deque[Task], keep: Callable[[Any], None], tick: Callable[[], None]
) -> None:
    """After a failure nothing new starts, but what is running is waited for. Ctrl-C ends that."""
    remote = worker_settings()
    running: dict[Any, Task] = {}
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    failures: list[Exception] = []

    def collect(future: Any) -> None:
        try:
            with working_on(running.pop(future).place):
                keep(future.result())
        except Exception as error:
            failures.append(error)
            for other in running:
                other.cancel()

    try:
        while running or (waiting and not failures):
            while waiting and not failures:
                task = waiting.popleft()
                future = executor.submit(_with_settings, task.work, remote)
                running[future] = task
                future.add_done_callback(finished.put)
            with suppress(queue.Empty):
                collect(finished.get(timeout=0.2))
            check_wanted()
            tick()
    finally:
        for future in list(running):
            if future.done() and not future.cancelled() and future.exception() is None:
                keep(future.result())
            future.cancel()
    if failures:
        raise failures[0]


def _attach(error: BaseException, table: pl.DataFrame | None, advice: str) -> None:
    """The copy on disk is for a script, which ends with the exception."""
    vars(error)["partial"] = table
    if table is None:
        return
    where = "this exception's `partial`"
    with suppress(OSError, pl.exceptions.PolarsError):
        handle, path = tempfile.mkstemp(".parquet", "polars-loo-partial-", settings().spill_dir)
        with os.fdopen(handle, "wb") as file:
            table.write_parquet(file)
        where += f", and in {path}"
    error.add_note(f"The table with the finished work is in {where}. {advice}")
