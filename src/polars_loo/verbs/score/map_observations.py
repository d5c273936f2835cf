"""A user's own statistic, on the road that every verb takes."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

import numpy as np
import polars as pl

from polars_loo.engine.driver import Rules
from polars_loo.engine.results import for_each_source
from polars_loo.engine.statistic import Columns, Statistic, score
from polars_loo.errors import InputError, check_choice, counted, join_names
from polars_loo.keys import KeyedTable
from polars_loo.observations import Grouping, Observations
from polars_loo.runtime.lazy import is_lazy
from polars_loo.schema import Names, names
from polars_loo.sources import DrawsLike, open_sources
from polars_loo.sources.base import Block, Source
from polars_loo.sources.request import ReadOptions, Request
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def map_observations(
    draws: DrawsLike,
    function: Callable[[Block], Mapping[str, Any]],
    *,
    columns: Names | Mapping[str, Any],
    variables: Names = "log_lik",
    group: Names | None = None,
    data: Any = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """Compute your own numbers for each observation, from any source and in bounded memory.

    The draws are checked as for `loo`, and given to `function` a few MB at a time.

    Parameters
    ----------
    draws
        Anything that `loo` takes.
    function
        Takes a `Block`, and returns a dict with an array for each of `columns`, one value per
        observation. It runs on several threads, and may see an observation more than once, so it
        should only compute. For an executor of processes it must be picklable.
    columns
        The names of its results, which are Float64; or a dict of name → Polars type. NaN becomes
        null.
    variables
        What the blocks hold: any of `"log_lik"`, `"y_rep"` and `"y_mean"`.
    group
        Add up the variables within these groups first, which are then the observations.
    data
        One row per observation. It supplies `group`, or else each block's `data`.
    executor, **read
        As in `loo`.

    Returns
    -------
    DataFrame or LazyFrame
        `model`, `obs` and your columns; lazy if `draws` is.

    Examples
    --------
    >>> def spread(block):
    ...     return {"sd": block["log_lik"].std(axis=1, ddof=1)}
    >>> table = plo.map_observations(plo.example("eight_schools"), spread, columns=["sd"])
    >>> table.columns, table.height
    (['model', 'obs', 'sd'], 16)
    """
    types = pl.Schema(
        columns if isinstance(columns, Mapping) else dict.fromkeys(names(columns), pl.Float64)
    )
    if not types or {"model", "obs"} & set(types):
        raise InputError(
            f"columns= names {join_names(types)}. Name at least one result, and none 'model' or "
            "'obs'."
        )
    for variable in names(variables) or [""]:
        check_choice("variables", variable, ["log_lik", "y_rep", "y_mean"])
    request = Request(read, tuple(dict.fromkeys(names(variables))))
    # Under their numbers, the results cannot clash with a column of the engine's.
    numbered = {str(number): name for number, name in enumerate(types)}

    def results(source: Source) -> pl.DataFrame:
        known = Observations.of_source(source, data)
        groups = None if group is None else known.grouping(group)
        compute = partial(_called, function, types, None if groups else known.data)
        statistic = Statistic(compute, list(numbered), Rules(drop_nan=request.drop_nan))
        scored = score(source, statistic, executor, groups)
        for model, members in scored.members.items():
            cast(Grouping, groups).checked(model, members["obs"], "group=")
        if not groups:
            known.covariates(scored.table["obs"], scored.seen.dropped())
        if scored.table.is_empty():
            return scored.table["model", "obs"].hstack(pl.DataFrame(schema=types))
        own = (pl.col(number).cast(types[name]).alias(name) for number, name in numbered.items())
        return scored.table.select("model", "obs", *own)

    return for_each_source(
        "map_observations",
        open_sources(draws, request),
        results,
        lazy=is_lazy(draws),
        executor=executor,
        skips="observations" if group is None and data is None else "models",
    )


def _called(
    function: Callable[[Block], Mapping[str, Any]],
    types: pl.Schema,
    data: KeyedTable | None,
    block: Block,
) -> Columns:
    from polars_loo.kernels.jit import readonly

    # The arrays may be views of the user's own draws.
    values = {name: readonly(array) for name, array in block.values.items()}
    rows = data.rows_for(block.obs, strict=False) if data else None
    result, count = function(replace(block, values=values, data=rows)), block.keys.height
    if not isinstance(result, Mapping) or set(result) != set(types):
        got = join_names(result) if isinstance(result, Mapping) else f"a {type(result).__name__}"
        raise InputError(
            f"The function returned {got}, and columns= names {join_names(types)}. Return a dict "
            "with just those."
        )
    for name in types:
        if np.shape(result[name])[:1] != (count,):
            raise InputError(
                f"The function returned shape {np.shape(result[name])} for {name!r}, given "
                f"{counted(count, 'observation')}. Return one value for each: the draws are axis 1."
            )
    # A copy, since a view would keep its whole block in memory.
    return {str(number): np.array(result[name]) for number, name in enumerate(types)}
