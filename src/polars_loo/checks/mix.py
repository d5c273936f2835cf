"""Averaging models by mixing their predictive draws."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..data import as_frame, as_key_type
from ..engine.by_draw import ByDraw, by_draw
from ..engine.fold import Rules
from ..engine.lazy import eager_or_deferred
from ..errors import InputError, listed
from ..schema import obs_type, stack_models
from ..sources import DrawsLike, ReadOptions, Request, is_lazy, open_sources


def _shares(weights: Any) -> dict[str, float]:
    if not isinstance(weights, Mapping):
        table = as_frame(weights, "weights").lazy().collect()
        if not {"model", "weight"} <= set(table.columns) or table["model"].is_duplicated().any():
            raise InputError(
                "Give the weights as plo.weights does: one row per model, with `model` and "
                "`weight`."
            )
        weights = dict(table["model", "weight"].iter_rows())
    valid = all(weight is not None and weight >= 0 for weight in weights.values())
    if not valid or not math.isclose(sum(weights.values()), 1, abs_tol=0.02):
        raise InputError(
            f"Weights must be 0 or more and add up to 1; these are {listed(weights.values())}."
        )
    total = sum(weights.values())
    return {str(model): weight / total for model, weight in sorted(weights.items()) if weight > 0}


def _apportion(shares: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """Whole numbers in proportion to the shares, by largest remainder."""
    whole = np.floor(shares * count).astype(np.int64)
    whole[np.argsort(whole - shares * count, kind="stable")[: count - whole.sum()]] += 1
    return whole


def mix(
    predictive: DrawsLike,
    weights: Any,
    *,
    n_draws: int | None = None,
    seed: int | None = 0,
    **read: Unpack[ReadOptions],
) -> Any:
    """Draws from the mixture of the models' predictive distributions.

    Each draw comes whole from one model, so that it keeps the dependence between observations.

    Parameters
    ----------
    predictive
        Draws of `y_rep`, and optionally of `y_mean`, for every model that has weight.
    weights
        The result of `weights` or `compare`, or a dict of model → weight.
    n_draws
        Default: as many as the model with the fewest has, so that none is used twice.
    seed
        For the choice of draws.
    **read
        As in `loo`.

    Returns
    -------
    DataFrame or LazyFrame
        `draw`, `obs`, `y_rep`, `y_mean` if all models have it, and `from_model`.

    Examples
    --------
    >>> mixed = plo.mix(plo.example("milk", "predictive"), {"M_3": 0.25, "M_4": 0.75})
    >>> mixed.filter(obs=1)["from_model"].value_counts(sort=True).rows()
    [('M_4', 3000), ('M_3', 1000)]
    """
    if n_draws is not None and not (isinstance(n_draws, int) and n_draws > 0):
        raise InputError(f"n_draws={n_draws!r}: give a whole number, 1 or more.")
    request = Request(read, ("y_rep",), ("y_mean",))
    sources = open_sources(predictive, request)
    variables = [
        name for name in ("y_rep", "y_mean") if all(name in source.variables for source in sources)
    ]
    key = stack_models(
        [pl.DataFrame(schema={"obs": obs_type(source.key)}) for source in sources]
    ).schema["obs"]
    schema = pl.Schema(
        {
            "draw": pl.Int64(),
            "obs": key,
            **dict.fromkeys(variables, pl.Float64()),
            "from_model": pl.String(),
        }
    )

    def tables(_: pl.Expr | None) -> Iterator[pl.DataFrame]:
        shares, rng = _shares(weights), np.random.default_rng(seed)
        with ExitStack() as cleanup:
            models: dict[str, ByDraw] = {}
            for source in (
                source for source in sources if source.model is None or source.model in shares
            ):
                wanted = (
                    source if source.model else source.restrict(pl.col("model").is_in(list(shares)))
                )
                models |= by_draw(wanted, Rules(drop_nan=request.drop_nan), cleanup)
            if missing := [model for model in shares if model not in models]:
                raise InputError(
                    f"Model {listed(missing)} has weight but no predictive draws. Add them, under "
                    "that name."
                )
            keys = {model: as_key_type(pl.concat(models[model].keys), key) for model in shares}
            obs = next(iter(keys.values())).sort()
            if odd := [model for model, own in keys.items() if not own.sort().equals(obs)]:
                raise InputError(
                    f"Models {listed([next(iter(keys)), odd[0]])} predict different observations. "
                    "Give all the same ones."
                )
            counts = _apportion(
                np.array(list(shares.values())),
                n_draws or min(len(models[model].draws) for model in shares),
            )
            done = 0
            for model, count in zip(shares, counts, strict=True):
                own, order = models[model], keys[model].arg_sort().to_numpy()
                picked = np.sort(np.resize(rng.permutation(len(own.draws)), count))
                for some in np.array_split(picked, max(1, len(own.draws) * len(obs) // 2**21)):
                    if len(some):
                        values = {
                            name: own.read(name, some[0], some[-1] + 1)[some - some[0]][
                                :, order
                            ].ravel()
                            for name in variables
                        }
                        numbers = np.repeat(np.arange(done, done + len(some)), len(obs))
                        yield pl.DataFrame(
                            {"draw": numbers, "obs": pl.concat([obs] * len(some)), **values}
                        ).with_columns(from_model=pl.lit(model))
                        done += len(some)

    return eager_or_deferred("mix", schema, tables, lazy=is_lazy(predictive))
