"""The widely applicable information criterion."""

from concurrent.futures import Executor
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Statistic
from polars_loo.pointwise.reliability import FEW_DRAWS, HIGH_PENALTY, MAX_PENALTY, flagged
from polars_loo.schema import Names
from polars_loo.scoring.table import Method
from polars_loo.sources import Block, DrawsLike, ReadOptions, Request
from polars_loo.verbs.score.loo import score_draws


def waic_columns(block: Block, judged: bool) -> Columns:
    from polars_loo.kernels.means import means

    lpd, _, penalty, _ = means(block.values["log_lik"])
    verdict = flagged(np.isnan(penalty), FEW_DRAWS, flagged(penalty > MAX_PENALTY, HIGH_PENALTY))
    return {"elpd": lpd - penalty, "p_eff": penalty, "lpd": lpd, "verdict": verdict * judged}


def waic_method(*, drop_nan: bool = False, judged: bool = True) -> Method:
    """Unless it is `judged`, no row is unreliable: for callers that want only the lpd."""
    compute, rules = partial(waic_columns, judged=judged), Rules(drop_nan=drop_nan, marks="lpd")
    return Method("waic", Statistic(compute, ("elpd", "p_eff", "lpd", "verdict"), rules))


def waic(
    draws: DrawsLike,
    *,
    group: Names | None = None,
    data: Any = None,
    y: str | pl.Expr | None = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> Any:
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
    method = waic_method(drop_nan=request.drop_nan)
    return score_draws(
        "waic", draws, request, method, group=group, data=data, y=y, executor=executor
    )
