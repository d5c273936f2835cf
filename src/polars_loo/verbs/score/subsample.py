"""LOO on a random sample of the observations, with a cheap approximation for the rest."""

from collections.abc import Iterator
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
from polars_loo.pointwise.subsample import APPROXIMATION, INFLUENTIAL, NOT_SAMPLED, RANDOM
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
    """PSIS-LOO of `n` observations, for when the log-likelihood is costly to compute.

    Three quarters are a random sample (`in_random_sample`). The rest are those that sway any
    model's fit most (`in_influential_set`), which a sample would usually miss. All observations get
    a row: those not scored have `method` "approximation". `summary` and `compare` correct the total
    with the sample, and add `se_subsample`; a plain sum of `elpd` does not.

    Parameters
    ----------
    draws
        Typically `from_function(...)`, which is then called for the sample alone.
    n
        How many to score. Models with the same observations and `seed` share the random ones.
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
    >>> plo.summary(pointwise).select(pl.col("elpd", "se_subsample").round(1)).row(0)
    (-772.5, 0.2)
    """
    if not (isinstance(n, int | np.integer) and n >= 2):
        raise InputError(f"n={n!r}: a sample needs 2 observations or more.")
    # Each source is read twice: for the approximation, and then for the sample.
    request, shared = Request(read, lazy=True), int(np.random.default_rng(seed).integers(2**63))
    statistic, sources = (
        psis_statistic(r_eff, drop_nan=request.drop_nan),
        open_sources(draws, request),
    )

    def planned(source: Source) -> pl.DataFrame:
        known = Observations.of_source(source, data, y)
        return _approximated(source, known, approximation, request, executor)

    def scores(source: Source, plan: pl.DataFrame) -> pl.DataFrame:
        plan = plan.with_columns(chosen=pl.col(RANDOM) | pl.col(INFLUENTIAL))
        wanted = pl.col("obs").is_in(plan.filter("chosen")["obs"].unique().implode())
        with closing(source.for_run() if plan.height else source.without_rows()) as run:
            known, scored = (
                Observations.of_source(run, data, y),
                score(run.restrict(wanted), statistic, executor),
            )
            exact = scored.table.with_columns(chosen=True)
            table = plan.join(
                exact, on=["model", "obs", "chosen"], how="left", maintain_order="left"
            )
            table = table.with_columns(
                elpd=pl.coalesce("elpd", APPROXIMATION),
                method=pl.when(pl.col("elpd").is_null())
                .then(pl.lit(NOT_SAMPLED))
                .otherwise(pl.lit("psis")),
                note_code=pl.col("note_code").fill_null(0),
            )
            extras = [APPROXIMATION, RANDOM, INFLUENTIAL]
            return pointwise_table(scored._replace(table=table), known, "psis", extras=extras)

    def sampled(plans: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        chosen = _with_samples(list(plans), int(n), shared)
        yield from warning_of_unreliable(map(scores, sources, chosen, strict=True))

    # A filter skips nothing, since every model has a say in which rows are scored.
    return for_each_source(
        "loo_subsample",
        sources,
        planned,
        lazy=is_lazy(draws),
        executor=executor,
        skips="nothing",
        through=sampled,
    )


def _with_samples(plans: list[pl.DataFrame], n: int, seed: int) -> Iterator[pl.DataFrame]:
    """Mark a random sample, and fill it up to `n` with the rows that matter most to any model."""
    place = pl.col("influence").rank("min", descending=True).over("model")
    places = pl.concat(
        [plan.select(in_common_order(plan["obs"]), place=place) for plan in plans],
        how="vertical_relaxed",
    )
    best = KeyedTable(places.group_by("obs").agg(pl.col("place").min()))
    for plan in plans:
        marks = [pl.DataFrame(schema=dict.fromkeys([RANDOM, INFLUENTIAL], pl.Boolean))]
        for _, rows in each_model(plan):
            obs = in_common_order(rows["obs"])
            marks.append(_sample(obs, best.rows_for(obs)["place"], n, seed))
        yield plan.drop("influence").hstack(pl.concat(marks))


def _sample(obs: pl.Series, places: pl.Series, n: int, seed: int) -> pl.DataFrame:
    """By position in key order, so that models with the same keys get the same sample.

    The random rows depend on nothing else, so that models from separate calls share them too.
    """
    size, position = len(obs), obs.rank("ordinal").to_numpy() - 1
    n_random = size if n >= size else n - n // 4
    random = np.isin(position, np.random.default_rng(seed).choice(size, n_random, replace=False))
    influential = np.zeros(size, bool)
    if n_more := min(n, size) - n_random:
        order = np.lexsort((position, places.to_numpy()))
        influential[order[: np.flatnonzero(~random[order])[n_more - 1] + 1]] = True
    return pl.DataFrame({RANDOM: random, INFLUENTIAL: influential})


def _approximated(
    source: Source,
    known: Observations,
    approximation: Any,
    request: Request,
    executor: Executor | None,
) -> pl.DataFrame:
    """`model`, `obs`, the approximation of every observation, and its `influence` on the fit.

    That is the variance of the log-likelihood if all draws are read, and else how low the
    approximation is.
    """

    def lpd(source: Source) -> pl.DataFrame:
        table = score(source, lpd_statistic(drop_nan=request.drop_nan), executor).table
        influence = pl.col("variance").fill_nan(None).fill_null(float("inf"))
        return table.select("model", "obs", pl.col("lpd").alias(APPROXIMATION), influence=influence)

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
    influence = table["influence"] if "influence" in table.columns else -values
    return table.with_columns(values.alias(APPROXIMATION), influence=influence)
