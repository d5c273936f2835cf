"""Bayesian R²."""

from concurrent.futures import Executor
from functools import partial
from typing import Any, Literal, Unpack, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.engine.driver import Rules
from polars_loo.engine.results import for_each_source
from polars_loo.engine.statistic import Columns, Scored, Statistic, score
from polars_loo.errors import InputError, check_choice
from polars_loo.frames import each_model
from polars_loo.observations import Column, Observations, Response
from polars_loo.runtime.lazy import is_lazy
from polars_loo.schema import PRIVATE
from polars_loo.scoring.per_draw import per_draw as values_per_draw
from polars_loo.scoring.per_draw import unmatched_draws
from polars_loo.sources import Block, DrawsLike, ReadOptions, Request, open_sources
from polars_loo.sources.base import Source
from polars_loo.verbs.laziness import lazy_if_input_is

_PERCENTILES = (5, 50, 95)
_SUMMARY = ["r2", "sd", *(f"q{p}" for p in _PERCENTILES)]


def _sums(block: Block, response: Column, centre: float) -> Columns:
    from polars_loo.kernels.means import spread_sums

    block.need_draw_order("take the variance across observations")
    y = response.numbers(block)
    sums = spread_sums(block["y_mean"], y, centre)
    # A draw that is not finite shows in the sums; a missing y is reported later.
    return {"y": y, "per_draw": sums, "check": np.where(np.isfinite(sums[0]).all(), 0, np.nan)}


def _typical(response: Column) -> float:
    """A value from which sums of squares can be taken without cancellation."""
    some = [keyed.table[PRIVATE].head(1000).cast(pl.Float64) for keyed in response.tables.values()]
    return float(cast(float, some[0].filter(some[0].is_finite()).mean() or 0)) if some else 0.0


def _r2(
    model: str, y: pl.Series, centre: float, scored: Scored, method: str, sigma: Any
) -> NDArray[np.float64]:
    n, draws = len(y), scored.seen.samples[model].draws
    if n < 2 or y.has_nulls():
        raise InputError(f"Model {model!r}: R² needs two observations or more, each with its y.")
    centred, squares, squared_errors = scored.per_draw[model]
    errors = (y.to_numpy() - centre).sum() - centred
    explained = (squares - centred**2 / n) / (n - 1)
    unexplained = (squared_errors - errors**2 / n) / (n - 1)
    if method == "model" and sigma is not None:
        if (scale := values_per_draw(sigma, model, draws, "sigma")) is None:
            raise unmatched_draws("sigma", model, draws)
        unexplained = scale**2
    elif method == "model":
        if not y.is_in([0.0, 1.0]).all():
            raise InputError(
                'method="model" needs the draws of sigma=, unless y is 0s and 1s. Pass them.'
            )
        # The mean of μ(1 − μ).
        unexplained = centre * (1 - centre) + ((1 - 2 * centre) * centred - squares) / n
    return explained.clip(0) / (explained.clip(0) + unexplained.clip(0))


def _summary(r2: pl.Series) -> pl.DataFrame:
    numbers = [r2.mean(), r2.std(), *(r2.quantile(p / 100, "linear") for p in _PERCENTILES)]
    row = pl.Series(numbers, dtype=pl.Float64)
    return pl.DataFrame([row.slice(i, 1).alias(name) for i, name in enumerate(_SUMMARY)])


@lazy_if_input_is
def bayes_r2(
    predictive: DrawsLike,
    *,
    data: Any = None,
    y: Response = None,
    method: Literal["residual", "model"] | None = None,
    sigma: Any = None,
    per_draw: bool = False,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """The share of the variance that each draw explains. It is in-sample; see `metrics` for LOO.

    Parameters
    ----------
    predictive
        Draws of the expected response, `y_mean`; not of `y_rep`.
    data, y
        The observed response, as in `loo`.
    method
        What is unexplained: the variance of the residuals (`"residual"`), or the model's own
        (`"model"`): σ², or the mean of μ(1 − μ) for binary data. Default: `"model"` given `sigma`.
    sigma
        Its draws: an array shaped (chain, draw), a table with `chain`, `draw` and `sigma`, or a
        dict of these by model.
    per_draw
        Give `model`, `chain`, `draw` and `r2`, instead of a summary per model.
    executor, **read
        As in `loo`.

    References
    ----------
    Gelman, Goodrich, Gabry and Vehtari (2019), The American Statistician 73.

    Examples
    --------
    >>> draws = plo.example("milk", "predictive", models="M_4")
    >>> plo.bayes_r2(draws, data=plo.example("milk", "data"))["r2"].round(3).item()
    0.319
    """
    check_choice("method", method, [None, "residual", "model"])
    chosen = method or ("residual" if sigma is None else "model")
    request = Request(read, ("y_mean",))
    per_model = dict.fromkeys(_SUMMARY, pl.Float64)
    columns: Any = (
        {"chain": pl.Int64, "draw": pl.Int64, "r2": pl.Float64} if per_draw else per_model
    )
    rules = Rules(drop_nan=request.drop_nan, nan_column="check")

    def explained(source: Source) -> pl.DataFrame:
        response = Observations.of_source(source, data, y).numeric_y("bayes_r2")
        centre = _typical(response)
        compute = partial(_sums, response=response, centre=centre)
        scored = score(source, Statistic(compute, ("y",), rules, per_draw=True), executor)
        if scored.table["y"].has_nulls():
            response.beside(scored.table)  # Reports a key that `data` lacks.
        tables = [pl.DataFrame(schema={"model": pl.String, **columns})]
        for model, rows in each_model(scored.table):
            r2 = pl.Series("r2", _r2(model, rows["y"], centre, scored, chosen, sigma))
            found = scored.seen.samples[model].draws.ids.hstack([r2]) if per_draw else _summary(r2)
            tables.append(found.select(pl.lit(model).alias("model"), pl.all()))
        return pl.concat(tables, how="vertical_relaxed")

    sources, lazy = open_sources(predictive, request), is_lazy(predictive)
    return for_each_source("bayes_r2", sources, explained, lazy=lazy, executor=executor)
