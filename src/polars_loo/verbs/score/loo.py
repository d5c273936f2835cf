"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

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
def loo(
    draws: DrawsLike,
    *,
    r_eff: REff = "auto",
    group: Names | None = None,
    data: Any = None,
    y: Response = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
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
        The response as modelled: a column, an expression, or an array in the order of the
        observations. Models of different `y` are not compared.
        Default: the source's observed data, else the `y` of `data`.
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
    statistic = psis_statistic(r_eff, drop_nan=request.drop_nan)
    return score_draws(
        "loo", "psis", statistic, draws, request, group=group, data=data, y=y, executor=executor
    )
