"""The widely applicable information criterion."""

from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Statistic
from polars_loo.observations import Response
from polars_loo.pointwise.reliability import CONSTANT, FEW_DRAWS, HIGH_PENALTY, MAX_PENALTY, flagged
from polars_loo.schema import Names
from polars_loo.scoring.psis import unless_chains_disagree
from polars_loo.scoring.table import score_draws
from polars_loo.sources import DrawsLike
from polars_loo.sources.base import Block
from polars_loo.sources.request import ReadOptions, Request
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def waic(
    draws: DrawsLike,
    *,
    group: Names | None = None,
    data: Any = None,
    y: Response = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """Estimate what `loo` does as lpd less the variance of the log-likelihood (Watanabe 2010).

    A row whose variance is above 0.4 is unreliable; `loo` copes better with those. The arguments
    are those of `loo`.

    Examples
    --------
    >>> pointwise = plo.waic(plo.example("eight_schools", models="pooled"))
    >>> plo.summary(pointwise, scale="deviance")["ic"].round(1).item()
    61.1
    """
    request = Request(read)
    statistic = waic_statistic(drop_nan=request.drop_nan)
    return score_draws(
        "waic", "waic", statistic, draws, request, group=group, data=data, y=y, executor=executor
    )


def waic_statistic(*, drop_nan: bool = False) -> Statistic:
    rules = Rules(drop_nan=drop_nan, nan_column="lpd")
    return Statistic(_columns, ("elpd", "p_eff", "lpd", "note_code"), rules)


def _columns(block: Block) -> Columns:
    from polars_loo.kernels.means import means

    found = means(block["log_lik"], block.draws.pieces)
    lpd, penalty = found.lpd, found.variance
    codes = flagged(penalty > MAX_PENALTY, HIGH_PENALTY, flagged(penalty == 0, CONSTANT))
    codes = flagged(np.isnan(penalty), FEW_DRAWS, codes)
    return {
        "elpd": lpd - penalty,
        "p_eff": penalty,
        "lpd": lpd,
        "note_code": unless_chains_disagree(codes, found.scatter, block.draws),
    }
