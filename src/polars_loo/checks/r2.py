"""Bayesian R²."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..engine.derived import need_draw_labels
from ..engine.fold import Rules
from ..engine.lazy import eager_or_deferred
from ..engine.statistic import Columns, Scored, Statistic, score
from ..errors import InputError, check_choice
from ..schema import obs_of
from ..scores.facts import Facts, Responses
from ..scores.per_draw import per_draw as values_per_draw
from ..scores.per_draw import unmatched_draws
from ..series import each_model, repeated
from ..sources import Block, DrawsLike, ReadOptions, Request, is_lazy, open_sources


def _sums(block: Block, responses: Responses) -> Columns:
    """Per draw, the sums and squares of the expected response and of the residuals."""
    from ..kernels.means import spread_sums

    need_draw_labels(block, "take the variance across observations")
    y = responses.of(block.model, obs_of(block.keys))
    sums = spread_sums(block.values["y_mean"], y, responses.centre(block.model))
    # A draw that is not finite shows in the sums; a missing y is reported later.
    mark = 0.0 if np.isfinite(sums[0]).all() else np.nan
    return {"y": y, "per_draw": sums, "check": np.full(len(y), mark)}


def _r2(
    model: str, rows: pl.DataFrame, scored: Scored, method: str, sigma: Any
) -> NDArray[np.float64]:
    y, draws = rows["y"], scored.ledger.samples[model].draws
    n, (mu, mu_squares, error, error_squares, bernoulli) = len(y), scored.per_draw[model]
    if n < 2 or y.has_nulls():
        raise InputError(f"Model {model!r}: R² needs two observations or more, each with its y.")
    explained, unexplained = (
        (mu_squares - mu**2 / n) / (n - 1),
        (error_squares - error**2 / n) / (n - 1),
    )
    if method == "model" and sigma is not None:
        if (scale := values_per_draw(sigma, model, draws, "sigma")) is None:
            raise unmatched_draws("sigma", model, draws)
        unexplained = scale**2
    elif method == "model":
        if not y.is_in([0.0, 1.0]).all():
            raise InputError(
                'method="model" needs the draws of sigma=, unless y is 0s and 1s. Pass them.'
            )
        unexplained = bernoulli / n
    return explained.clip(0) / (explained.clip(0) + unexplained)


def bayes_r2(
    predictive: DrawsLike,
    *,
    data: Any = None,
    y: str | pl.Expr | None = None,
    method: Literal["residual", "model"] | None = None,
    sigma: Any = None,
    per_draw: bool = False,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> Any:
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
    sources = open_sources(predictive, request)
    r2 = pl.col("r2")
    summary = {
        "r2": r2.mean(),
        "sd": r2.std(),
        **{f"q{p}": r2.quantile(p / 100, "linear") for p in (5, 50, 95)},
    }
    labels = (
        {"chain": pl.Int64, "draw": pl.Int64, "r2": pl.Float64}
        if per_draw
        else dict.fromkeys(summary, pl.Float64)
    )

    def tables(_: pl.Expr | None) -> Iterator[pl.DataFrame]:
        facts = [Facts(source, data) for source in sources]
        statistics = [
            Statistic(
                partial(_sums, responses=known.responses(y, "bayes_r2")),
                ("y",),
                Rules(drop_nan=request.drop_nan, marks="check"),
                per_draw=True,
            )
            for known in facts
        ]
        for known, scored in zip(facts, score(sources, statistics, executor), strict=True):
            known.response(scored.table, y)  # Reports a key that `data` lacks.
            for model, rows in each_model(scored.table):
                values = pl.Series("r2", _r2(model, rows, scored, chosen, sigma))
                draws = scored.ledger.samples[model].draws.ids.hstack([values])
                found = draws if per_draw else draws.select(**summary)
                yield found.insert_column(0, repeated("model", model, pl.String(), found.height))

    return eager_or_deferred(
        "bayes_r2", pl.Schema({"model": pl.String, **labels}), tables, lazy=is_lazy(predictive)
    )
