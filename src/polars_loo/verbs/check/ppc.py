"""Posterior predictive checks."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.engine.by_draw import ByDraw, by_draw
from polars_loo.engine.driver import Rules
from polars_loo.engine.results import for_each_source
from polars_loo.errors import InputError, join_names
from polars_loo.frames import counts_up
from polars_loo.keys import check_labels_differ
from polars_loo.observations import Observations, Response
from polars_loo.runtime.lazy import is_lazy
from polars_loo.runtime.threads import threaded_map
from polars_loo.schema import PRIVATE, Names, col, names
from polars_loo.sources import DrawsLike, ReadOptions, Request, open_sources
from polars_loo.sources.base import Source
from polars_loo.verbs.laziness import lazy_if_input_is

_RESPONSE = ("y", "y_rep")


def _evaluate(
    statistics: Mapping[str, pl.Expr],
    covariates: pl.DataFrame,
    group: NDArray[Any],
    y: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Each statistic for each row of `y` and each group, as statistics × rows × groups."""
    n_groups = int(group[-1]) + 1
    cell = pl.Series(PRIVATE, (np.arange(len(y))[:, None] * n_groups + group).ravel()).set_sorted()
    values = pl.Series(y.ravel())
    frame = pl.DataFrame([cell, *(values.alias(name) for name in _RESPONSE)])
    if covariates.width:
        frame = frame.hstack(pl.concat([covariates] * len(y), rechunk=True))
    found = (
        frame.group_by(PRIVATE, maintain_order=True)
        .agg(expr.alias(str(i)) for i, expr in enumerate(statistics.values()))
        .drop(PRIVATE)
    )
    for name, column in zip(statistics, found, strict=True):
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            raise InputError(
                f"The statistic {name!r} gives {column.dtype}, not one number. End it with an "
                "aggregate, such as .mean()."
            )
    return found.cast(pl.Float64).to_numpy().T.reshape(-1, len(y), n_groups)


def _check(
    model: str,
    draws: ByDraw,
    known: Observations,
    statistics: Mapping[str, pl.Expr],
    by: list[str],
) -> pl.DataFrame:
    obs = draws.obs()
    observed = known.numeric_y("ppc").of(model, obs).cast(pl.Float64).to_numpy()
    if len(unknown := obs.filter(np.isnan(observed))):
        raise InputError(
            f"y is null for observation {join_names(unknown, len(unknown))}. Leave those out of "
            "the draws."
        )
    roots = {name for expr in statistics.values() for name in expr.meta.root_names()} - set(
        _RESPONSE
    )
    columns = {
        name: obs if name == "obs" else known.column(name, "The check").of(model, obs)
        for name in {*roots, *by, "obs"}
    }
    for name in by:
        check_labels_differ(columns[name], "by=")
    table = (
        pl.DataFrame(columns).with_row_index(PRIVATE).sort(*map(col, by), "obs", nulls_last=True)
    )
    order = table[PRIVATE].to_numpy()
    group = (
        table.select(pl.struct(map(col, by)).rle_id()).to_series().to_numpy()
        if by
        else np.zeros(table.height, int)
    )
    evaluate = partial(_evaluate, statistics, pl.DataFrame([table[name] for name in roots]), group)

    step = max(1, settings().block_bytes // (8 * table.height))
    chunks = (
        values[start : start + step]
        for positions in draws.batches(np.arange(draws.n_draws))
        for values in [draws.read("y_rep", positions)]
        for start in range(0, len(values), step)
    )
    in_order = counts_up(table[PRIVATE])
    replicated = np.concatenate(
        list(threaded_map(lambda some: evaluate(some if in_order else some[:, order]), chunks)),
        axis=1,
    )
    firsts = np.flatnonzero(np.diff(group, prepend=-1))
    labels = table.select("obs", *map(col, set(by) - {"obs"}))[firsts]
    return pl.concat(
        labels.with_columns(
            model=pl.lit(model),
            statistic=pl.lit(name),
            observed=seen[0],
            **_summary(seen[0], values.T),
        )
        for name, seen, values in zip(
            statistics, evaluate(observed[None, order]), replicated, strict=True
        )
    )


def _summary(
    observed: NDArray[np.float64], replicated: NDArray[np.float64]
) -> dict[str, pl.Series]:
    values = pl.Series(replicated).cast(pl.List(pl.Float64))
    defined = values.list.eval(pl.element().drop_nans())
    # A replicate that equals the data may differ from it by rounding.
    reached = (replicated >= observed[:, None]) | np.isclose(
        replicated, observed[:, None], rtol=1e-12, atol=0
    )
    tail = pl.Series(np.where(np.isnan(observed), np.nan, reached.sum(axis=1))) / defined.list.len()
    quantiles = {
        f"q{p}": defined.list.eval(pl.element().quantile(p / 100, "linear")).list.first()
        for p in (5, 95)
    }
    return {
        "mean": defined.list.mean(),
        **quantiles,
        "p_value": tail.fill_nan(None),
        "replicated": values,
    }


@lazy_if_input_is
def ppc(
    predictive: DrawsLike,
    statistics: pl.Expr | Sequence[pl.Expr] | Mapping[str, pl.Expr],
    *,
    by: Names | None = None,
    data: Any = None,
    y: Response = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """Compare statistics of the data with the same statistics of data that the model simulates.

    Parameters
    ----------
    predictive
        Draws of `y_rep`.
    statistics
        Expressions that give one number, named by a dict or by their aliases. In them `y` is the
        observed response or one draw of it, in key order; columns of `data` can be used too.
    data, y
        The observed response, as in `loo`.
    by
        Compute the statistics within each group of these columns.
    **read
        As in `loo`.

    Returns
    -------
    DataFrame or LazyFrame
        Per model, statistic and group: the `observed` value; the `mean`, `q5` and `q95` of the
        `replicated` ones, which a List holds; and `p_value`, the share of them that are at least
        as large as the observed. Near 0 or 1, the model cannot produce data like these.

    Examples
    --------
    >>> draws = plo.example("roaches", "predictive", models=["M_1", "M_3"])
    >>> zeros = {"zeros": (pl.col("y") == 0).mean()}
    >>> checks = plo.ppc(draws, zeros, data=plo.example("roaches", "data"))
    >>> checks.select("model", pl.col("observed", "mean").round(2)).rows()
    [('M_1', 0.36, 0.0), ('M_3', 0.36, 0.38)]
    """
    given = [statistics] if isinstance(statistics, pl.Expr) else statistics
    named = (
        dict(given)
        if isinstance(given, Mapping)
        else {expr.meta.output_name(): expr for expr in given if isinstance(expr, pl.Expr)}
    )
    if (
        not named
        or len(named) != len(given)
        or not all(isinstance(expr, pl.Expr) for expr in named.values())
    ):
        raise InputError(
            "Give statistics as Polars expressions with different names, as in "
            '{"max": pl.col("y").max()}.'
        )
    request, groups = Request(read, ("y_rep",)), names(by)
    results: dict[str, Any] = {
        "statistic": pl.String,
        **dict.fromkeys(["observed", "mean", "q5", "q95", "p_value"], pl.Float64),
        "replicated": pl.List(pl.Float64),
    }
    if clash := set(groups) & {"model", *results}:
        raise InputError(
            f"by= names {join_names(sorted(clash))}, which is also a result column. Rename it."
        )

    def checks(source: Source) -> pl.DataFrame:
        known = Observations.of_source(source, data, y)
        labels = known.grouping(groups, "by=").key if groups else {}
        empty = pl.DataFrame(schema={"model": pl.String(), **labels, **results})
        with ExitStack() as cleanup:
            models = by_draw(source, Rules(drop_nan=request.drop_nan), cleanup).items()
            tables = [_check(model, draws, known, named, groups) for model, draws in models]
        return pl.concat([table[empty.columns] for table in tables] or [empty])

    return for_each_source(
        "ppc", open_sources(predictive, request), checks, lazy=is_lazy(predictive)
    )
