"""LOO for draws from an approximation to the posterior."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.engine.derived import need_draw_labels
from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Scored, Statistic
from polars_loo.errors import InputError
from polars_loo.pointwise.reliability import verdict
from polars_loo.scoring.per_draw import collected, per_draw, unmatched_draws
from polars_loo.scoring.table import Job, Method, run
from polars_loo.sources import Block, DrawsLike, ReadOptions, Request, Source, is_lazy, open_sources
from polars_loo.verbs.score.loo import PSIS_COLUMNS, weighted_columns

_COLUMNS = (*PSIS_COLUMNS, "pareto_k_posterior")


def _columns(block: Block, log_p: Any = None, log_q: Any = None) -> Columns:
    from polars_loo.kernels import psis

    need_draw_labels(block, "match its draws with log_p and log_q")
    log_lik = block.values["log_lik"]
    target, proposal = (
        per_draw(given, block.model, block.draws, name)
        for name, given in [("log_p", log_p), ("log_q", log_q)]
    )
    if target is None or proposal is None:  # The block may not be whole: decide at the end.
        return dict.fromkeys(_COLUMNS, np.full(len(log_lik), np.nan))
    correction = target - proposal
    if not (correction < np.inf).all() or np.isneginf(correction).all():
        draw = block.draws.describe(int((correction < np.inf).argmin()))
        raise InputError(
            f"Model {block.model!r}: log_p − log_q is not finite for {draw}. Drop that draw "
            "everywhere."
        )
    smoothed = psis.smooth(correction - log_lik)
    return {
        **weighted_columns(log_lik, smoothed.weights, 1.0),
        "pareto_k": smoothed.pareto_k,
        "r_eff": np.ones(len(log_lik)),
        "verdict": verdict(smoothed.pareto_k, smoothed.outcome, len(block.draws)),
        "pareto_k_posterior": np.full(len(log_lik), psis.smooth(correction[None]).pareto_k[0]),
    }


class _CorrectedJob(Job):
    def __init__(self, source: Source, data: Any, y: str | pl.Expr | None, **given: Any) -> None:
        super().__init__(source, data, y)
        self._given = given

    def planned(self, statistic: Statistic, executor: Executor | None) -> tuple[Source, Statistic]:
        read = {name: collected(given) for name, given in self._given.items()}
        return self.source, replace(statistic, compute=partial(_columns, **read))

    def finish(self, source: Source, scored: Scored, method: Method) -> pl.DataFrame:
        if (elpd := scored.table["elpd"]).has_nulls():
            model = scored.table["model"].filter(elpd.is_null())[0]
            raise unmatched_draws("log_p= or log_q", model, scored.ledger.samples[model].draws)
        return super().finish(source, scored, method)


def loo_approximate(
    draws: DrawsLike,
    *,
    log_p: Any,
    log_q: Any,
    data: Any = None,
    y: str | pl.Expr | None = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> Any:
    """PSIS-LOO for ADVI, Laplace or Pathfinder draws, corrected towards the true posterior.

    `lpd`, and with it `p_eff`, is not corrected. `pareto_k_posterior` is the k of the correction
    alone: above 0.7, the approximation is too poor to be corrected.

    Parameters
    ----------
    draws
        The log-likelihood at independent draws from the approximation q.
    log_p, log_q
        At each draw, the model's log density and q's, on the same space and up to constants: an
        array shaped (chain, draw), a table with `chain`, `draw` and a column of that name, or a
        dict of these by model.
    data, y, executor, **read
        As in `loo`.

    References
    ----------
    Magnusson, Andersen, Jonasson and Vehtari (2019), ICML.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> y, mu = rng.normal(size=20), rng.normal(0, 0.5, size=(1, 4000))
    >>> log_lik = -0.5 * (y - mu[..., None]) ** 2
    >>> scores = plo.loo_approximate(log_lik, log_p=log_lik.sum(axis=2), log_q=-2 * mu**2)
    >>> scores["reliable"].all()
    True
    """
    request = Request(read)
    statistic = Statistic(_columns, _COLUMNS, Rules(drop_nan=request.drop_nan))
    method = Method("psis_approximate", statistic, ["pareto_k_posterior"])
    jobs = [
        _CorrectedJob(source, data, y, log_p=log_p, log_q=log_q)
        for source in open_sources(draws, request)
    ]
    return run("loo_approximate", jobs, method, lazy=is_lazy(draws), executor=executor)
