"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

import math
from concurrent.futures import Executor
from functools import partial
from numbers import Real
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Statistic
from polars_loo.errors import InputError
from polars_loo.pointwise.reliability import k_threshold, verdict
from polars_loo.schema import Names
from polars_loo.scoring.table import Job, Method, run
from polars_loo.sources import Block, DrawsLike, ReadOptions, Request, is_lazy, open_sources

type REff = Literal["auto"] | float

PSIS_COLUMNS = ("elpd", "p_eff", "lpd", "mcse", "pareto_k", "ess", "r_eff", "verdict")


def checked_r_eff(r_eff: Any) -> float | None:
    """None stands for "auto"."""
    if isinstance(r_eff, str) and r_eff == "auto":
        return None
    if not isinstance(r_eff, Real) or not 0 < float(r_eff) < math.inf:
        raise InputError(
            f'r_eff={r_eff!r}: give "auto" or one positive number; 1 means independent draws.'
        )
    return float(r_eff)


def psis_columns(
    block: Block,
    r_eff: float | None,
    *,
    smoothing: bool = True,
    weights: NDArray[np.float64] | None = None,
) -> Columns:
    from polars_loo.kernels import psis

    if r_eff is None and not block.draws.ordered:
        r_eff = 1.0
    log_lik, count = block.values["log_lik"], len(block.draws)
    result = psis.loo(
        log_lik, block.draws.chain_lengths, r_eff, smoothing=smoothing, weights=weights
    )
    # Raw ratios have infinite variance from k = 0.5.
    threshold = min(k_threshold(count), 1.0 if smoothing else 0.5)
    return {
        **result._asdict(),
        "p_eff": result.lpd - result.elpd,
        "verdict": verdict(result.pareto_k, result.outcome, count, threshold),
    }


def weighted_columns(
    log_lik: NDArray[np.float64], weights: NDArray[np.float64], r_eff: Any
) -> Columns:
    """The scores under weights that come from elsewhere than each row's own likelihood."""
    from polars_loo.kernels.means import means
    from polars_loo.kernels.weighted import scores

    found, lpd = scores(log_lik, weights, r_eff), means(log_lik).lpd
    return {**found._asdict(), "lpd": lpd, "p_eff": lpd - found.elpd}


def psis_method(r_eff: REff, *, drop_nan: bool = False, smoothing: bool = True) -> Method:
    compute = partial(psis_columns, r_eff=checked_r_eff(r_eff), smoothing=smoothing)
    statistic = Statistic(compute, PSIS_COLUMNS, Rules(drop_nan=drop_nan, marks="elpd"))
    return Method("psis" if smoothing else "cpo", statistic)


def score_draws(
    name: str,
    draws: DrawsLike,
    request: Request,
    method: Method,
    *,
    group: Names | None = None,
    data: Any,
    y: str | pl.Expr | None,
    executor: Executor | None,
) -> Any:
    """Score each observation, or each group."""
    sources = open_sources(draws, request)
    if group is None:
        jobs = [Job(source, data, y) for source in sources]
    else:
        from polars_loo.scoring.groups import GroupJob

        jobs = [GroupJob(source, data, y, group, method.statistic.rules) for source in sources]
    return run(name, jobs, method, lazy=is_lazy(draws), executor=executor)


def loo(
    draws: DrawsLike,
    *,
    r_eff: REff = "auto",
    group: Names | None = None,
    data: Any = None,
    y: str | pl.Expr | None = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> Any:
    """Estimate how well each observation is predicted when it is left out (PSIS-LOO).

    Parameters
    ----------
    draws
        Log-likelihood draws of one model or several, from any source.
    r_eff
        The efficiency of the draws relative to independent ones. `"auto"` estimates it for each
        observation if the draws have an order, and is 1 otherwise.
    group
        Leave out a group at a time: columns of the key, of `data` or of the table.
    data
        One row per observation. Its columns are added to the result.
    y
        The response as modelled: a column or an expression. Models of different `y` are not
        compared. Default: the source's observed data, else the `y` of `data`.
    executor
        Any `concurrent.futures.Executor`, to spread the work over processes or a cluster.
    **read
        How to read the draws; see `ReadOptions`.

    Returns
    -------
    DataFrame or LazyFrame
        The pointwise table, lazy if `draws` is.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Statistics and Computing 27.
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), JMLR 25.

    Examples
    --------
    >>> pointwise = plo.loo(plo.example("eight_schools"))
    >>> pointwise.filter(~pl.col("reliable")).select("model", "obs", "pareto_k", "note")
    shape: (1, 4)
    ...
    """
    request = Request(read)
    method = psis_method(r_eff, drop_nan=request.drop_nan)
    return score_draws(
        "loo", draws, request, method, group=group, data=data, y=y, executor=executor
    )
