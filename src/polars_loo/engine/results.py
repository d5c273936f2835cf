"""A verb's result for several sources, now or when a lazy frame is collected."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from typing import Any, Literal

import polars as pl

from polars_loo.runtime.lazy import conditions_on, eager_or_deferred, excludes_model
from polars_loo.runtime.threads import check_executor, threaded_map
from polars_loo.schema import POINTWISE, common_obs_type, obs_type, stack_models
from polars_loo.sources.base import Source

_MODELS_AT_ONCE = 64
"""On an executor. Each takes a thread here, which only waits."""

type Tables = Iterator[pl.DataFrame]


def for_each_source(
    name: str,
    sources: Sequence[Source],
    compute: Callable[[Source], pl.DataFrame],
    *,
    lazy: bool,
    executor: Executor | None = None,
    skips: Literal["nothing", "models", "observations"] = "models",
    through: Callable[[Tables], Tables] = iter,
) -> Any:
    """The stacked results of `compute`, as a DataFrame or a LazyFrame.

    `compute` is first given stand-ins without rows, which shows the schema, and any missing column
    before work is done. A lazy filter `skips` the models that it excludes, or the observations too
    if each row depends on its own alone. The tables of each computation go `through`.
    """
    check_executor(executor)

    def computed(source: Source) -> pl.DataFrame:
        with closing(source):
            return compute(source)

    def tables(predicate: pl.Expr | None) -> Tables:
        predicate = None if skips == "nothing" else predicate
        wanted = [s for s in sources if not excludes_model(predicate, s.model)]
        narrowed = (
            _narrowed(source, predicate, by_key=skips == "observations") for source in wanted
        )
        return through(threaded_map(computed, narrowed, workers=_MODELS_AT_ONCE if executor else 1))

    if not lazy and len(sources) == 1:
        (table,) = through(iter([computed(sources[0])]))
        return table
    empties = [compute(source.without_rows()) for source in sources]
    if (
        empties[0].schema.get("obs") == obs_type(sources[0].key)
        and len({e.schema["obs"] for e in empties}) > 1
    ):
        common_obs_type(source.some_keys() for source in sources)  # For a message with the keys.
    schema = stack_models(list(through(iter(empties)))).schema
    return eager_or_deferred(name, schema, tables, lazy=lazy)


def _narrowed(source: Source, predicate: pl.Expr | None, *, by_key: bool) -> Source:
    columns = {"model"} if source.model is None else set()
    if by_key:
        columns |= {"obs", *(set(source.key) - {*POINTWISE, "y"})}
    source = source.for_run()
    # Models first: their files need not be read to see whether observations can be skipped.
    for skipped in columns & {"model"}, columns if by_key else set():
        if (condition := conditions_on(predicate, skipped)) is not None:
            source = source.restrict(condition)
    return source
