"""The widely applicable information criterion."""

from concurrent.futures import Executor
from typing import Any, Unpack

import polars as pl

from ..engine.fold import Rules
from ..engine.statistic import Columns, Statistic
from ..schema import LOO, Names
from ..sources import Block, DrawsLike, ReadOptions, Request
from .loo import score_draws
from .pointwise import Method
from .reliability import FEW_DRAWS

MAX_PENALTY = 0.4
HIGH_PENALTY = f"p_waic > {MAX_PENALTY}"


def waic_columns(block: Block) -> Columns:
    from ..kernels.means import means

    return means(block.values["log_lik"])._asdict()


def waic_method(*, drop_nan: bool = False) -> Method:
    penalty = pl.col("variance")
    note = (
        pl.when(penalty.is_null())
        .then(pl.lit(FEW_DRAWS))
        .when(penalty > MAX_PENALTY)
        .then(pl.lit(HIGH_PENALTY))
    )
    return Method(
        Statistic(waic_columns, ("lpd", "variance"), Rules(drop_nan=drop_nan, marks="lpd")),
        {
            "elpd": pl.col("lpd") - penalty,
            "p_eff": penalty,
            "target": pl.lit(LOO),
            "method": pl.lit("waic"),
            "reliable": note.is_null(),
            "note": note,
        },
    )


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
    return score_draws(
        "waic",
        draws,
        request,
        waic_method(drop_nan=request.drop_nan),
        group=group,
        data=data,
        y=y,
        executor=executor,
    )
