"""LOO on a random sample of the observations, with a cheap approximation for the rest."""

from concurrent.futures import Executor
from contextlib import closing
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.engine.results import for_each_source
from polars_loo.engine.statistic import score
from polars_loo.errors import InputError, join_names
from polars_loo.frames import each_model
from polars_loo.keys import KeyedTable, in_common_order
from polars_loo.observations import Observations, Response
from polars_loo.pointwise.reliability import warning_of_unreliable
from polars_loo.pointwise.totals import APPROXIMATION, NOT_SAMPLED
from polars_loo.runtime.lazy import is_lazy
from polars_loo.schema import obs_of
from polars_loo.scoring.means import lpd_statistic
from polars_loo.scoring.per_draw import for_model
from polars_loo.scoring.psis import REff, psis_statistic
from polars_loo.scoring.table import pointwise_table
from polars_loo.sources import DrawsLike, open_sources
from polars_loo.sources.base import Grid, NoRows, Source
from polars_loo.sources.request import ReadOptions, Request
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def loo_subsample(
    draws: DrawsLike,
    *,
    n: int = 400,
    approximation: Any = None,
    seed: int | None = 0,
    r_eff: REff = "auto",
    data: Any = None,
    y: Response = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """PSIS-LOO of `n` random observations, for when the log-likelihood is costly to compute.

    All observations get a row: those outside the sample have `method` "approximation". `summary`
    and `compare` correct the total with the sample, and add `se_subsample`; a plain sum of `elpd`
    does not.

    Parameters
    ----------
    draws
        Typically `from_function(...)`, which is then called for the sample alone.
    n
        The sample size. Models with the same observations and `seed` share one sample.
    approximation
        A cheap stand-in for every observation's elpd: a column or an expression of `data`, a
        pointwise table, or a source with a few draws (or just the posterior mean), whose lpd is
        taken; or a dict of these by model. The default, the lpd of `draws`, reads all of them.
    seed
        For the sample.
    r_eff, data, y, executor, **read
        As in `loo`.

    References
    ----------
    Magnusson, Andersen, Jonasson and Vehtari (2020), AISTATS.

    Examples
    --------
    >>> pointwise = plo.loo_subsample(plo.example("sleepstudy", models="M_1"), n=50)
    >>> plo.summary(pointwise).select(pl.col("elpd", "se_subsample").round()).row(0)
    (-772.0, 1.0)
    """
    if not (isinstance(n, int | np.integer) and n >= 2):
        raise InputError(f"n={n!r}: a sample needs 2 observations or more.")
    request, shared = Request(read), int(np.random.default_rng(seed).integers(2**63))
    statistic = psis_statistic(r_eff, drop_nan=request.drop_nan)

    def scores(source: Source) -> pl.DataFrame:
        known = Observations.of_source(source, data, y)
        plan = _approximated(source, known, approximation, request, executor)
        samples = [_sample(rows["obs"], int(n), shared) for _, rows in each_model(plan)]
        plan = plan.with_columns(sampled=pl.concat([pl.Series([], dtype=pl.Boolean), *samples]))
        wanted = pl.col("obs").is_in(plan.filter("sampled")["obs"].unique().implode())
        scored = score(source.restrict(wanted), statistic, executor)
        exact = scored.table.with_columns(sampled=True)
        table = plan.join(exact, on=["model", "obs", "sampled"], how="left", maintain_order="left")
        table = table.with_columns(
            elpd=pl.coalesce("elpd", APPROXIMATION),
            method=pl.when(pl.col("elpd").is_null())
            .then(pl.lit(NOT_SAMPLED))
            .otherwise(pl.lit("psis")),
            note_code=pl.col("note_code").fill_null(0),
        )
        return pointwise_table(scored._replace(table=table), known, "psis", extras=[APPROXIMATION])

    sources, lazy = open_sources(draws, request), is_lazy(draws)
    return for_each_source(
        "loo_subsample",
        sources,
        scores,
        lazy=lazy,
        executor=executor,
        through=warning_of_unreliable,
    )


def _sample(obs: pl.Series, n: int, seed: int) -> pl.Series:
    """By position in key order, so that models with the same keys get the same sample."""
    picked = np.random.default_rng(seed).choice(len(obs), min(n, len(obs)), replace=False)
    return (in_common_order(obs).rank("ordinal") - 1).is_in(picked.tolist())


def _approximated(
    source: Source,
    known: Observations,
    approximation: Any,
    request: Request,
    executor: Executor | None,
) -> pl.DataFrame:
    """`model`, `obs` and the approximation of every observation."""

    def lpd(source: Source) -> pl.DataFrame:
        table = score(source, lpd_statistic(drop_nan=request.drop_nan), executor).table
        return table.select("model", "obs", pl.col("lpd").alias(APPROXIMATION))

    def given_for(model: str, rows: pl.DataFrame) -> pl.Series:
        if (given := for_model(approximation, model)) is None:
            raise InputError(f"approximation= has nothing for model {model!r}. Add it.")
        if isinstance(given, str | pl.Expr):
            return known.column(given, "approximation=").beside(rows)
        if isinstance(given, pl.DataFrame) and "elpd" in given.columns:
            return known.keyed(given, "approximation=").rows_for(rows["obs"])["elpd"]
        with closing(*open_sources({model: given}, request)) as cheap:
            return KeyedTable(lpd(cheap), what="approximation=").rows_for(rows["obs"])[
                APPROXIMATION
            ]

    if approximation is None or isinstance(source, NoRows):
        return lpd(source)
    if isinstance(source, Grid):
        table = obs_of(source.keys).to_frame().select(model=pl.lit(source.model), obs="obs")
    else:
        table = lpd(source)
    values = pl.concat(given_for(model, rows).cast(pl.Float64) for model, rows in each_model(table))
    if len(odd := table["obs"].filter(~values.is_finite().fill_null(False))):
        raise InputError(
            f"approximation= is not finite for observation {join_names(odd, len(odd))}. Give each "
            "a value."
        )
    return table.with_columns(values.alias(APPROXIMATION))
