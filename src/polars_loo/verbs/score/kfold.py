"""K-fold cross-validation from held-out draws."""

from concurrent.futures import Executor
from typing import Any, Unpack

import polars as pl

from polars_loo.engine.results import for_each_source
from polars_loo.engine.statistic import score
from polars_loo.observations import Observations, Response
from polars_loo.pointwise.reliability import warning_of_unreliable
from polars_loo.runtime.lazy import is_lazy
from polars_loo.scoring.folds import fold_column, full_lpd, with_folds, with_full_fit
from polars_loo.scoring.means import held_out_statistic
from polars_loo.scoring.psis import REff
from polars_loo.scoring.table import pointwise_table
from polars_loo.sources import DrawsLike, open_sources
from polars_loo.sources.base import Source
from polars_loo.sources.request import ReadOptions, Request
from polars_loo.verbs.laziness import lazy_if_input_is


@lazy_if_input_is
def kfold(
    draws: DrawsLike,
    *,
    folds: Any = None,
    full: DrawsLike = None,
    r_eff: REff = "auto",
    data: Any = None,
    y: Response = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """Score observations by the fits that left their fold out.

    A row is unreliable when its `mcse` is above 0.2. To have the fits run for you, see
    `cross_validate`.

    Parameters
    ----------
    draws
        Each observation's log-likelihood under the fit without its fold. Folds may have
        different numbers of draws.
    folds
        The frame from `folds`, or the name of a column of the draws or of `data`. Default: `fold`.
    full
        The log-likelihood under the fit to all the data, which gives `lpd` and `p_eff`.
    r_eff, data, y, executor, **read
        As in `loo`.

    Returns
    -------
    DataFrame or LazyFrame
        The pointwise table, with `fold`.

    Examples
    --------
    >>> held_out = np.random.default_rng(1).normal(-1, 0.1, size=(4, 100, 20))
    >>> split = plo.folds(pl.DataFrame({"obs": range(20)}), k=5)
    >>> plo.summary(plo.kfold(held_out, folds=split))["elpd"].round(0).item()
    -20.0
    """
    request = Request(read, lazy=is_lazy(draws, full))
    statistic = held_out_statistic(r_eff, drop_nan=request.drop_nan)
    full_fits = [] if full is None else open_sources(full, request)

    def scores(source: Source) -> pl.DataFrame:
        known = Observations.of_source(source, data, y)
        fold = fold_column(known, folds)
        scored = with_folds(score(source, statistic, executor), fold)
        table = pointwise_table(scored, known, "kfold", extras=["fold"])
        if not full_fits or table.is_empty():
            return table
        own = (fit for fit in full_fits if fit.model is None or fit.model in table["model"])
        return with_full_fit(table, full_lpd(own, drop_nan=request.drop_nan))

    sources = open_sources(draws, request)
    return for_each_source(
        "kfold",
        sources,
        scores,
        lazy=request.lazy,
        executor=executor,
        through=warning_of_unreliable,
    )
