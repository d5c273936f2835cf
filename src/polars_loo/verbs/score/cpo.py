"""The conditional predictive ordinate."""

from concurrent.futures import Executor
from typing import Any, Unpack

import polars as pl

from polars_loo.observations import Response
from polars_loo.schema import Names
from polars_loo.scoring.psis import REff, psis_statistic
from polars_loo.scoring.table import score_draws
from polars_loo.sources import DrawsLike
from polars_loo.sources.request import ReadOptions, Request
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def cpo(
    draws: DrawsLike,
    *,
    r_eff: REff = "auto",
    group: Names | None = None,
    data: Any = None,
    y: Response = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """LOO by the harmonic mean of the likelihood (Gelfand and Dey 1994).

    `elpd` is log CPO, and its total the LPML. Nothing is smoothed, so a row is unreliable from
    k = 0.5, where its variance becomes infinite. The arguments are those of `loo`.

    Examples
    --------
    >>> round(plo.cpo(plo.example("eight_schools", models="pooled"))["elpd"].sum(), 1)
    -30.5
    """
    request = Request(read)
    statistic = psis_statistic(r_eff, drop_nan=request.drop_nan, smoothing=False)
    return score_draws(
        "cpo", "cpo", statistic, draws, request, group=group, data=data, y=y, executor=executor
    )
