"""Averaging models by mixing their predictive draws."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.engine.by_draw import ByDraw, Positions, by_draw
from polars_loo.engine.driver import Rules
from polars_loo.errors import InputError, by_name, join_names
from polars_loo.frames import as_frame, as_rows, counts_up, repeated
from polars_loo.keys import as_key_type
from polars_loo.runtime.lazy import eager_or_deferred, is_lazy
from polars_loo.runtime.threads import threaded_map
from polars_loo.schema import common_obs_type
from polars_loo.sources import DrawsLike, ReadOptions, Request, Source, open_sources
from polars_loo.verbs.laziness import lazy_if_input_is

_ROWS_PER_CHUNK = 2**17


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
            f"Weights must be 0 or more and add up to 1; these are {join_names(weights.values())}."
        )
    total = sum(weights.values())
    return {
        model: weight / total for model, weight in sorted(by_name(weights).items()) if weight > 0
    }


def _apportion(shares: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """Whole numbers in proportion to the shares, by largest remainder."""
    whole = np.floor(shares * count).astype(np.int64)
    whole[np.argsort(whole - shares * count, kind="stable")[: count - whole.sum()]] += 1
    return whole


class _Mixture:
    """Which draws come from which model."""

    def __init__(self, shares: dict[str, float], n_draws: int | None, seed: int | None) -> None:
        self._shares, self._n_draws = shares, n_draws
        seeds = np.random.SeedSequence(seed).spawn(len(shares))
        self._seeds = dict(zip(shares, seeds, strict=True))
        self._shuffled: dict[str, Positions] = {}

    def needed(self, sources: Sequence[Source]) -> Iterator[Source]:
        for source in sources:
            if source.model is None:
                yield source.restrict(pl.col("model").is_in(list(self._shares)))
            elif source.model in self._shares:
                yield source

    def candidates(self, model: str, count: int) -> Positions:
        """The draws of a model that may be picked, however many the other models have."""
        if model not in self._shares:  # Not every source can skip a model.
            return np.arange(1)
        self._shuffled[model] = np.random.default_rng(self._seeds[model]).permutation(count)
        most = int(self._shares[model] * (self._n_draws or count)) + 1
        return np.sort(self._shuffled[model][:most])

    def picks(self, models: Mapping[str, ByDraw]) -> dict[str, Positions]:
        if missing := [model for model in self._shares if model not in models]:
            raise InputError(
                f"Model {join_names(missing)} has weight but no predictive draws. Add them, under "
                "that name."
            )
        total = self._n_draws or min(models[model].n_draws for model in self._shares)
        counts = _apportion(np.array(list(self._shares.values())), total)
        return {
            model: np.sort(np.resize(self._shuffled[model], count))
            for model, count in zip(self._shares, counts, strict=True)
        }


def _in_key_order(
    models: Mapping[str, ByDraw], key: pl.DataType
) -> tuple[pl.Series, dict[str, Positions]]:
    """The sorted keys that the models share, and how to sort those of each that needs it."""
    keys, orders = {}, {}
    for model, draws in models.items():
        keys[model] = as_key_type(draws.obs(), key)
        if not counts_up(keys[model]):
            order = keys[model].arg_sort()
            keys[model], orders[model] = keys[model][order], order.to_numpy().astype(np.intp)
    (first, obs), *others = keys.items()
    if odd := [model for model, own in others if not own.equals(obs)]:
        raise InputError(
            f"Models {join_names([first, odd[0]])} predict different observations. Give all the "
            "same ones."
        )
    return obs, orders


def _frames(
    models: Mapping[str, ByDraw],
    picks: Mapping[str, Positions],
    variables: Sequence[str],
    key: pl.DataType,
) -> Iterator[pl.DataFrame]:
    """The picked draws, numbered from 0 and sorted by draw and key."""
    obs, orders = _in_key_order({model: models[model] for model in picks}, key)
    batches = [(model, some) for model in picks for some in models[model].batches(picks[model])]
    starts = np.cumsum([0, *(len(some) for _, some in batches)])
    # The chunks are short, and share these labels, which would take more memory than the values.
    length = len(obs) * min(max(1, _ROWS_PER_CHUNK // len(obs)), int(np.diff(starts).max()))
    keys = obs[as_rows(np.tile(np.arange(len(obs)), length // len(obs)))]

    def numbers(batch: int) -> pl.DataFrame:
        model, some = batches[batch]
        draws = np.arange(starts[batch], starts[batch + 1])[:, None]
        columns: dict[str, NDArray[Any]] = {"draw": np.broadcast_to(draws, (len(some), len(obs)))}
        for name in variables:
            values = models[model].read(name, some)
            columns[name] = values.take(orders[model], axis=1) if model in orders else values
        return pl.DataFrame([pl.Series(name, values.ravel()) for name, values in columns.items()])

    def labelled(rows: pl.DataFrame, model: str) -> pl.DataFrame:
        rows.insert_column(1, keys.slice(0, rows.height))
        return rows.hstack([name_of(model).slice(0, rows.height)])

    name_of = lru_cache(1)(lambda model: repeated("from_model", model, pl.String(), length))
    with closing(threaded_map(numbers, range(len(batches)), most=3)) as tables:
        for (model, _), table in zip(batches, tables, strict=True):
            yield pl.concat([labelled(rows, model) for rows in table.iter_slices(length)])


@lazy_if_input_is
def mix(
    predictive: DrawsLike,
    weights: Any,
    *,
    n_draws: int | None = None,
    seed: int | None = 0,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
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
    key = common_obs_type(source.some_keys() for source in sources)
    schema = pl.Schema(
        {
            "draw": pl.Int64(),
            "obs": key,
            **dict.fromkeys(variables, pl.Float64()),
            "from_model": pl.String(),
        }
    )

    def tables(_: pl.Expr | None) -> Iterator[pl.DataFrame]:
        mixture = _Mixture(_shares(weights), n_draws, seed)
        with ExitStack() as cleanup:
            models: dict[str, ByDraw] = {}
            for source in mixture.needed(sources):
                rules = Rules(drop_nan=request.drop_nan)
                models |= by_draw(source, rules, cleanup, mixture.candidates)
            yield from _frames(models, mixture.picks(models), variables, key)

    return eager_or_deferred("mix", schema, tables, lazy=is_lazy(predictive))
