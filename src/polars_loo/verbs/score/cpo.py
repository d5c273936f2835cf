"""The conditional predictive ordinate."""

from concurrent.futures import Executor
from typing import Any, Unpack

import polars as pl

from polars_loo.schema import Names
from polars_loo.sources import DrawsLike, ReadOptions, Request
from polars_loo.verbs.score.loo import REff, psis_method, score_draws


def cpo(
    draws: DrawsLike,
    *,
    r_eff: REff = "auto",
    group: Names | None = None,
    data: Any = None,
    y: str | pl.Expr | None = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> Any:
    """LOO by the harmonic mean of the likelihood (Gelfand and Dey 1994).

    `elpd` is log CPO, and its total the LPML. Nothing is smoothed, so a row is unreliable from
    k = 0.5, where its variance becomes infinite. The arguments are those of `loo`.

    Examples
    --------
    >>> round(plo.cpo(plo.example("eight_schools", models="pooled"))["elpd"].sum(), 1)
    -30.5
    """
    request = Request(read)
    method = psis_method(r_eff, drop_nan=request.drop_nan, smoothing=False)
    return score_draws(
        "cpo", draws, request, method, group=group, data=data, y=y, executor=executor
    )
