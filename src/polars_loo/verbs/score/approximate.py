"""LOO for draws from an approximation to the posterior."""

from concurrent.futures import Executor
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.engine.driver import Rules
from polars_loo.engine.results import for_each_source
from polars_loo.engine.statistic import Columns, Statistic, score
from polars_loo.errors import InputError
from polars_loo.observations import Observations, Response
from polars_loo.pointwise.reliability import (
    CHAINS_DISAGREE,
    flagged,
    k_threshold,
    note_code,
    warning_of_unreliable,
)
from polars_loo.runtime.lazy import is_lazy
from polars_loo.scoring.per_draw import collected, per_draw, unmatched_draws
from polars_loo.scoring.psis import PSIS_COLUMNS, weighted_columns
from polars_loo.scoring.table import CORRECTED, pointwise_table, stand_alone
from polars_loo.sources import DrawsLike, open_sources
from polars_loo.sources.base import Block, NoRows, Source
from polars_loo.sources.request import ReadOptions, Request
from polars_loo.verbs.laziness import lazy_if_input_is

_COLUMNS = (*PSIS_COLUMNS, "pareto_k_posterior")


@lazy_if_input_is
def loo_approximate(
    draws: DrawsLike,
    *,
    log_p: Any = None,
    log_q: Any = None,
    data: Any = None,
    y: Response = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """PSIS-LOO for ADVI, Laplace or Pathfinder draws, corrected towards the true posterior.

    `lpd`, and with it `p_eff`, is not corrected. `pareto_k_posterior` is the k of the correction
    alone: above 0.7, the approximation is too poor to be corrected, and no row is reliable.

    Parameters
    ----------
    draws
        The log-likelihood at independent draws from the approximation q.
    log_p, log_q
        At each draw, the model's log density and q's, on the same space and up to constants: an
        array shaped (chain, draw), a table with `chain`, `draw` and a column of that name, or a
        dict of these by model. Default: the columns that Stan writes for them.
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

    def scores(source: Source) -> pl.DataFrame:
        known = Observations.of_source(source, data, y)
        compute = partial(_columns, **_densities(source, log_p, log_q))
        scored = score(
            source, Statistic(compute, _COLUMNS, Rules(drop_nan=request.drop_nan)), executor
        )
        if (elpd := scored.table["elpd"]).has_nulls():
            model = scored.table["model"].filter(elpd.is_null())[0]
            raise unmatched_draws("log_p= or log_q", model, scored.seen.samples[model].draws)
        return pointwise_table(scored, known, CORRECTED, extras=["pareto_k_posterior"])

    return for_each_source(
        "loo_approximate",
        open_sources(draws, request),
        scores,
        lazy=is_lazy(draws),
        executor=executor,
        skips="observations" if stand_alone(data, y) else "models",
        through=warning_of_unreliable,
    )


def _densities(source: Source, log_p: Any, log_q: Any) -> dict[str, Any]:
    """Those given, or else the source's own."""
    if source.sampler.resampled:
        raise InputError(
            f"{source.label} holds draws that {source.sampler.approximation} has resampled "
            "towards the posterior already, and a second correction would bias them. Score them "
            "with plo.loo, or run it again with psis_resample=0."
        )
    if isinstance(source, NoRows):
        return {"log_p": None, "log_q": None}
    given = {"log_p": collected(log_p), "log_q": collected(log_q)}
    stats = source.draw_stats() if log_p is None or log_q is None else pl.DataFrame()
    if missing := [name for name, own in given.items() if own is None and name not in stats]:
        raise InputError(
            f"{source.label} does not hold the densities of an approximation, as Stan's output "
            f"does. Pass {' and '.join(f'{name}=' for name in missing)}; or, for draws of MCMC, "
            "use plo.loo."
        )
    return {name: stats if own is None else own for name, own in given.items()}


def _columns(block: Block, log_p: Any, log_q: Any) -> Columns:
    from polars_loo.kernels import agreement, psis

    block.need_draw_order("match its draws with log_p and log_q")
    log_lik, count = block["log_lik"], len(block.draws)
    target = per_draw(log_p, block.model, block.draws, "log_p")
    proposal = per_draw(log_q, block.model, block.draws, "log_q")
    if target is None or proposal is None:  # The block may not be whole: decide at the end.
        return dict.fromkeys(_COLUMNS, np.full(len(log_lik), np.nan))
    correction = target - proposal
    if not (correction < np.inf).all() or np.isneginf(correction).all():
        draw = block.draws.describe(int((correction < np.inf).argmin()))
        raise InputError(
            f"Model {block.model!r}: log_p − log_q is not finite for {draw}. Drop that draw "
            "everywhere."
        )
    smoothed, k_posterior = (
        psis.smooth(correction - log_lik),
        psis.smooth(correction[None]).pareto_k,
    )
    # If the correction alone fails, a row's k is low only by chance.
    k = np.fmax(smoothed.pareto_k, np.where(k_posterior > k_threshold(count), k_posterior, np.nan))
    codes = note_code(k, smoothed.outcome, count)
    return {
        **weighted_columns(log_lik, smoothed.weights, 1.0),
        "pareto_k": smoothed.pareto_k,
        "r_eff": np.ones(len(log_lik)),
        "note_code": flagged(
            agreement.disagree(log_lik, block.draws.pieces), CHAINS_DISAGREE, codes
        ),
        "pareto_k_posterior": np.repeat(k_posterior, len(log_lik)),
    }
