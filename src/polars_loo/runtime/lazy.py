"""Lazy results. This is the one place that uses Polars' IO sources, which are marked unstable."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import reduce
from operator import and_

import polars as pl
from polars.io.plugins import register_io_source

from polars_loo.frames import no_rows
from polars_loo.runtime.cancel import CancelToken, interest
from polars_loo.schema import stack_models

Producer = Callable[[pl.Expr | None], Iterator[pl.DataFrame]]
"""Yields a result. It may skip rows that the predicate excludes, but need not."""


def deferred(name: str, schema: pl.Schema, produce: Producer) -> pl.LazyFrame:
    """A frame whose rows are produced each time that it is collected."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # The limit counts rows before the predicate, so with one nothing may be skipped.
        frames = produce(predicate if limit is None else None)
        for frame in _interruptible(frames, no_rows(schema)):
            if frame.schema != schema:
                frame = pl.concat([no_rows(schema), frame], how="diagonal_relaxed")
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


def eager_or_deferred(
    name: str, schema: pl.Schema, produce: Producer, *, lazy: bool
) -> pl.DataFrame | pl.LazyFrame:
    if lazy:
        return deferred(name, schema, produce)
    return stack_models(list(produce(None)) or [no_rows(schema)])


def _interruptible(
    frames: Iterator[pl.DataFrame], nothing: pl.DataFrame
) -> Generator[pl.DataFrame]:
    """Polars can stop a source only between its frames: yield empty ones while the work runs."""
    context, caller = copy_context(), CancelToken()
    context.run(interest.set, caller)
    with ThreadPoolExecutor(1, thread_name_prefix="polars-loo") as pool:
        try:
            while True:
                future = pool.submit(context.run, lambda: next(frames, None))
                while wait([future], timeout=0.2).not_done:
                    yield nothing
                if (frame := future.result()) is None:
                    return
                yield frame
        finally:
            caller.gone = True  # Not a call, in which a pending Ctrl-C could land.
            pool.submit(context.run, getattr(frames, "close", lambda: None))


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
