"""LOO on a random sample of the observations, with a cheap approximation for the rest."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.engine.statistic import Scored, Statistic, score
from polars_loo.errors import InputError, join_names
from polars_loo.keys import KeyedTable
from polars_loo.pointwise.totals import APPROXIMATION, NOT_SAMPLED
from polars_loo.schema import obs_of
from polars_loo.scoring.per_draw import for_model
from polars_loo.scoring.table import Job, Method, run
from polars_loo.sources import DrawsLike, Grid, ReadOptions, Request, Source, is_lazy, open_sources
from polars_loo.verbs.score.loo import REff, psis_method
from polars_loo.verbs.score.waic import waic_method


class _SampleJob(Job):
    def __init__(
        self,
        source: Source,
        data: Any,
        y: str | pl.Expr | None,
        request: Request,
        n: int,
        approximation: Any,
        seed: int,
    ) -> None:
        super().__init__(source, data, y)
        self._request, self._n, self._given, self._seed = request, n, approximation, seed

    def skippable(self) -> set[str]:
        return {"model"}

    def _lpd(self, source: Source, executor: Executor | None) -> pl.DataFrame:
        statistic = waic_method(drop_nan=self._request.drop_nan).statistic
        (scored,) = score([source], statistic, executor, keep_open=source is self.source)
        return scored.table.select("model", "obs", pl.col("lpd").alias(APPROXIMATION))

    def _approximate(self, rows: pl.DataFrame, executor: Executor | None) -> pl.Series:
        """The given approximation for the rows of one model."""
        model = rows["model"][0]
        given = for_model(self._given, model)
        if given is None:
            raise InputError(f"approximation= has nothing for model {model!r}. Add it.")
        if isinstance(given, str | pl.Expr):
            return self.facts.column(rows, given, "approximation=")
        if isinstance(given, pl.DataFrame) and "elpd" in given.columns:
            table, key, column = given, self.source.key.names(), "elpd"
        else:
            (source,) = open_sources({model: given}, self._request)
            table, key, column = self._lpd(source, executor), ["obs"], APPROXIMATION
        return KeyedTable(table, key, "approximation=").rows_for(rows["obs"])[column]

    def planned(self, statistic: Statistic, executor: Executor | None) -> tuple[Source, Statistic]:
        source = self.source
        if self._given is not None and isinstance(source, Grid):
            everything = (
                obs_of(source.keys).to_frame().select(model=pl.lit(source.model), obs="obs")
            )
        else:
            everything = self._lpd(source, executor)
        tables = []
        for rows in everything.partition_by("model"):
            if self._given is not None:
                rows = rows.with_columns(
                    self._approximate(rows, executor).cast(pl.Float64).alias(APPROXIMATION)
                )
            if len(odd := rows["obs"].filter(~rows[APPROXIMATION].is_finite().fill_null(False))):
                raise InputError(
                    f"approximation= is not finite for observation {join_names(odd, len(odd))}. "
                    "Give each a value."
                )
            # Positions in key order, so that models with the same keys get the same sample.
            picked = np.random.default_rng(self._seed).choice(
                rows.height, min(self._n, rows.height), replace=False
            )
            tables.append(
                rows.with_columns(
                    sampled=(pl.col("obs").rank("ordinal") - 1).is_in(picked.tolist())
                )
            )
        plan = pl.concat(tables) if tables else everything.with_columns(sampled=False)
        wanted = plan.filter("sampled")["obs"].unique()
        return source.restrict(pl.col("obs").is_in(wanted.implode())).replace(
            learned={"plan": plan}
        ), statistic

    def finish(self, source: Source, scored: Scored, method: Method) -> pl.DataFrame:
        nothing = scored.table.select(
            "model", "obs", pl.col("elpd").alias(APPROXIMATION), sampled=pl.col("elpd").is_null()
        )
        plan = source.learned.get("plan", nothing)
        exact = scored.table.with_columns(sampled=True)
        table = plan.join(exact, on=["model", "obs", "sampled"], how="left", maintain_order="left")
        sampled = pl.col("elpd").is_not_null()
        table = table.with_columns(
            elpd=pl.coalesce("elpd", APPROXIMATION),
            method=pl.when(sampled).then(pl.lit(method.name)).otherwise(pl.lit(NOT_SAMPLED)),
            verdict=pl.col("verdict").fill_null(0),
        )
        return super().finish(
            source, scored._replace(table=table), replace(method, extras=[APPROXIMATION])
        )


def loo_subsample(
    draws: DrawsLike,
    *,
    n: int = 400,
    approximation: Any = None,
    seed: int | None = 0,
    r_eff: REff = "auto",
    data: Any = None,
    y: str | pl.Expr | None = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> Any:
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
    request = Request(read)
    shared = int(np.random.default_rng(seed).integers(2**63))
    jobs = [
        _SampleJob(source, data, y, request, int(n), approximation, shared)
        for source in open_sources(draws, request)
    ]
    return run(
        "loo_subsample",
        jobs,
        psis_method(r_eff, drop_nan=request.drop_nan),
        lazy=is_lazy(draws),
        executor=executor,
    )
