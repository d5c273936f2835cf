"""Repairing high Pareto k by fitting the model again without the observation."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, Unpack

import polars as pl

from polars_loo.errors import shown
from polars_loo.observations import Observations
from polars_loo.pointwise.reliability import APPROXIMATE, CHAINS_DISAGREE, NOT_LEFT_OUT, distrusted
from polars_loo.posterior import Refit
from polars_loo.refitting.fits import A_REFIT, Refitter
from polars_loo.refitting.leaks import partners, summarised
from polars_loo.refitting.repair import Flagged, Repair
from polars_loo.refitting.tasks import Task
from polars_loo.refitting.verdicts import REFIT, checked_threshold
from polars_loo.schema import Names
from polars_loo.sources import ReadOptions, Request
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def reloo(
    pointwise: Any,
    refit: Refit | dict[str, Refit],
    *,
    k_threshold: float | None = None,
    group: Names | None = None,
    data: Any = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """Repair unreliable rows with one refit each. `moment_match` first leaves fewer of them.

    Parameters
    ----------
    pointwise
        The table from `loo`, `waic` or `moment_match`.
    refit
        `refit(keys)` fits the model without the observations in the frame `keys`, and returns the
        log-likelihood draws of every observation, from any source. Or a dict of such functions,
        for the models to repair.
    k_threshold
        Repair the rows whose k is above this. Default: those that are not `reliable`. If over a
        fifth of a model's rows have a high k, none of its others count as reliable either.
    group, data
        For a table from `loo(group=...)`: the same columns, and the table that has them.
    executor
        Any `concurrent.futures.Executor`, to run several refits at once.
    **read
        How to read what `refit` returns; see `ReadOptions`.

    Returns
    -------
    DataFrame or LazyFrame
        The table, with `pareto_k_original`. A repaired row has the `method` `"refit"` and no
        `pareto_k`; it stays unreliable if its `mcse` is above 0.2, or if `refit` seems to ignore
        its keys. After a failure or Ctrl-C, the exception's `partial` is the table so far.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Statistics and Computing 27.

    Examples
    --------
    The mean of normal data, under a flat prior:

    >>> y, rng = np.array([0.3, -0.4, 0.1, 5.0]), np.random.default_rng(1)
    >>> def refit(keys):
    ...     kept = np.delete(y, keys["obs"].to_list())
    ...     mu = rng.normal(kept.mean(), len(kept) ** -0.5, size=(4, 1000, 1))
    ...     return -0.5 * (y - mu) ** 2 - 0.5 * np.log(2 * np.pi)
    >>> pointwise = plo.loo(refit(pl.DataFrame({"obs": []})))
    >>> plo.reloo(pointwise, refit, k_threshold=0.5)["method"][3]
    'refit'
    """
    return Repair(
        verb="reloo",
        what=A_REFIT,
        accepts=callable,
        plan=partial(_plan, request=Request(read)),
        k_threshold=checked_threshold(k_threshold),
        group=group,
        data=data,
        obs=read.get("obs"),
        executor=executor,
    )(pointwise, refit)


def _plan(
    model: str, refit: Refit, observations: Observations, flagged: list[Flagged], request: Request
) -> Iterator[Task]:
    refitter = Refitter(model, refit, observations, request)
    pairs = partners([one.members for one in flagged])
    for one, (pair, partner) in zip(flagged, pairs, strict=True):
        place = f"refitting model {model!r} without observation {shown(one.row['obs'])}"
        yield Task(place, partial(_repair, refitter, one, pair, partner))


def _repair(
    refitter: Refitter, flagged: Flagged, pair: int, partner: pl.Series | None
) -> pl.DataFrame:
    with refitter.without(flagged.members, partner) as fit:
        count = len(flagged.members)
        scores = fit.scores(REFIT, labels=pl.zeros(count, eager=True) if count > 1 else None)
    if _as_good_as_full_fit(flagged.row, scores.row(0, named=True)):
        scores = distrusted(scores, pl.lit(True), NOT_LEFT_OUT)
    return flagged.replaced(scores).with_columns(summarised(fit.contrast, refitter.model, pair))


def _as_good_as_full_fit(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether the refit seems to have seen the observation after all.

    Under a true refit, lpd − elpd = log(E[L²] / E[L]²), which the refit's own error tells.
    """
    if old["lpd"] is None or {old["note"], new["note"]} & {CHAINS_DISAGREE, APPROXIMATE}:
        return False
    relative_variance = math.expm1(new["mcse"] ** 2) * new["ess"]
    old_size = (old["n_draws"] or new["n_draws"]) * (old["r_eff"] or 1.0)
    noise = math.sqrt(new["mcse"] ** 2 + relative_variance / old_size)
    rounding = 1e-4 * (1 + abs(old["lpd"]))
    return old["lpd"] - new["elpd"] + 4 * noise + rounding < math.log1p(relative_variance) / 2
