"""Lazy frames, made and read. All that leans on Polars' unstable parts is here.

That is `register_io_source`, `collect_batches`, and one pattern for the text of a query plan.
"""

import re
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextvars import copy_context
from functools import reduce
from operator import and_
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import polars as pl
from polars.io.plugins import register_io_source

from polars_loo.runtime.threads import CancelToken, cancel_token
from polars_loo.schema import col, stack_models

type Producer = Callable[[pl.Expr | None], Iterator[pl.DataFrame]]
"""Yields a result. It may skip rows that the predicate excludes, but need not."""


_PLAIN_PLAN = re.compile(
    r"(?P<steps>(?:\s*(?:simple π|SELECT|WITH_COLUMNS|FROM|\[)[^\n]*\n)*)\s*"
    r"(?:DF \[[^\n]*|(?:Parquet|Ipc) SCAN \[(?P<files>.*)\]\n\s*PROJECT (?P<projection>.)[^\n]*"
    r"(?:\n\s*ESTIMATED ROWS: \d+)?)\s*"
)
_RESCANNED = "polars_loo.stored"


class Origin(NamedTuple):
    """Where the rows of a plan come from, if it only picks and casts columns."""

    in_memory: bool = False
    in_files: bool = False
    """Parquet or IPC, of which any slice is cheap to read."""
    bare_file: str | None = None
    """The file, if the plan does nothing but scan it."""
    rescanned: bool = False

    @property
    def is_cheap(self) -> bool:
        """Whether it may be read several times."""
        return self.in_memory or self.in_files or self.rescanned


def origin_of(frame: pl.DataFrame | pl.LazyFrame) -> Origin:
    """A plan that is not recognised counts as costly, which is slower but never wrong."""
    if isinstance(frame, pl.DataFrame):
        return Origin(in_memory=True)
    if not (plan := _PLAIN_PLAN.fullmatch(text := frame.explain())):
        return Origin(rescanned=_RESCANNED in text.partition("\n")[0])
    # Any other method may look at other rows.
    calls = {part.rpartition(".")[2] for part in plan["steps"].split("(")[:-1]}
    if {call for call in calls if call.isidentifier()} - {"alias", "cast", "strict_cast"}:
        return Origin()
    bare = not plan["steps"] and plan["projection"] == "*"
    return Origin(not plan["files"], bool(plan["files"]), plan["files"] if bare else None)


def is_lazy(*inputs: Any) -> bool:
    """Whether any is a LazyFrame, or a dict that holds one."""
    return any(
        is_lazy(*given.values()) if isinstance(given, dict) else isinstance(given, pl.LazyFrame)
        for given in inputs
    )


def stream(frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    yield from frame.collect_batches(lazy=True)


def deferred(name: str, schema: pl.Schema, produce: Producer) -> pl.LazyFrame:
    """A frame whose rows are produced each time that it is collected."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # The limit counts rows before the predicate, so with one nothing may be skipped.
        frames = produce(predicate if limit is None else None)
        for frame in _interruptible(frames, pl.DataFrame(schema=schema)):
            if frame.schema != schema:
                frame = pl.concat([pl.DataFrame(schema=schema), frame], how="diagonal_relaxed")
            if limit is not None:
                frame = frame.head(limit)
                limit -= frame.height
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if columns is None else frame[columns]
            if limit == 0:
                return

    return register_io_source(
        source, schema=schema, is_pure=True, explain_name=f"polars_loo.{name}"
    )


def rescanned(schema: pl.Schema, plan: Callable[[set[str]], pl.LazyFrame]) -> pl.LazyFrame:
    """A frame that is planned anew at each collect, for the columns that are wanted.

    A scan of Polars' own keeps what it has learned of its files, even after they are replaced.
    """

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        filtered_by = [] if predicate is None else predicate.meta.root_names()
        frame = plan({*(schema if columns is None else columns), *filtered_by})
        present = frame.collect_schema()
        frame = frame.select(
            (col(n) if n in present else pl.lit(None)).cast(t).alias(n) for n, t in schema.items()
        )
        frame = frame if limit is None else frame.head(limit)
        frame = frame if predicate is None else frame.filter(predicate)
        return stream(frame if columns is None else frame.select(map(col, columns)))

    return register_io_source(source, schema=schema, is_pure=True, explain_name=_RESCANNED)


def eager_or_deferred(
    name: str, schema: pl.Schema, produce: Producer, *, lazy: bool
) -> pl.DataFrame | pl.LazyFrame:
    if lazy:
        return deferred(name, schema, produce)
    return stack_models(list(produce(None)) or [pl.DataFrame(schema=schema)])


def _interruptible(
    frames: Iterator[pl.DataFrame], nothing: pl.DataFrame
) -> Generator[pl.DataFrame]:
    """Polars can stop a source only between its frames: yield empty ones while the work runs."""
    context, caller = copy_context(), CancelToken()
    context.run(cancel_token.set, caller)
    wanted, made = threading.Semaphore(0), SimpleQueue[pl.DataFrame | BaseException | None]()

    def work() -> None:
        try:
            while not caller.cancelled:
                if wanted.acquire(timeout=0.05):
                    made.put(frame := next(frames, None))
                    if frame is None:
                        return
                elif not threading.main_thread().is_alive():  # It must not hold up the exit.
                    raise CancelledError
        except BaseException as error:
            made.put(error)
        finally:
            getattr(frames, "close", lambda: None)()

    threading.Thread(target=context.run, args=[work], name="polars-loo", daemon=False).start()
    try:
        wanted.release()
        while True:
            try:
                frame = made.get(timeout=0.2)
            except Empty:
                yield nothing
                continue
            if isinstance(frame, BaseException):
                raise frame
            if frame is None:
                return
            yield frame
            wanted.release()
    finally:
        # The thread is not waited for: it may be compiling. It cleans up after itself.
        caller.cancelled = True


def excludes_model(predicate: pl.Expr | None, model: str | None) -> bool:
    """Whether a predicate keeps no row of a model. None stands for several, and may be kept."""
    if model is None or (condition := conditions_on(predicate, {"model"})) is None:
        return False
    return pl.DataFrame({"model": [model]}).filter(condition).is_empty()


def conditions_on(predicate: pl.Expr | None, columns: set[str]) -> pl.Expr | None:
    """The part of a predicate that needs only these columns, and that every kept row meets."""
    if predicate is None:
        return None
    roots = set(predicate.meta.root_names())
    if roots and roots <= columns:
        return predicate
    operands = predicate.meta.pop()
    if len(operands) == 2 and any(predicate.meta.eq(a & b) for a, b in (operands, operands[::-1])):
        found = [
            part for operand in operands if (part := conditions_on(operand, columns)) is not None
        ]
        return reduce(and_, found) if found else None
    return None
