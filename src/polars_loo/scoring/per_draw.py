"""Inputs that have one value per model, or per draw."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, by_name, join_names
from polars_loo.sources import DrawIndex


def collected(given: Any) -> Any:
    """The same input, with its lazy tables read."""
    if isinstance(given, dict):
        return {model: collected(value) for model, value in given.items()}
    return given.collect() if isinstance(given, pl.LazyFrame) else given


def for_model(given: Any, model: str) -> Any:
    """One value serves all models; a dict, or a table with `model`, has one for each."""
    if isinstance(given, dict):
        return collected(by_name(given).get(model))
    given = collected(given)
    if isinstance(given, pl.DataFrame) and "model" in given.columns:
        own = given.filter(pl.col("model").cast(pl.String) == model)
        return own if own.height else None
    return given


def per_draw(given: Any, model: str, draws: DrawIndex, option: str) -> NDArray[np.float64] | None:
    """A value for each of a block's draws; None if an array does not have as many.

    A table is matched on `chain` and `draw`; an array is taken chain by chain.
    """
    given = for_model(given, model)
    if given is None:
        raise InputError(f"{option}= has nothing for model {model!r}. Add it.")
    if not isinstance(given, pl.DataFrame):
        values = np.asarray(given, float)
        fits = values.ndim == 1 or values.shape[:1] == draws.chain_lengths.shape
        return values.ravel() if values.size == len(draws) and fits else None
    if not {"draw", option} <= set(given.columns):
        raise InputError(
            f"The table in {option}= needs the columns 'draw' and {option!r}; it has "
            f"{join_names(given.columns)}."
        )
    ids = DrawIndex.of(given.get_column("chain", default=None), given["draw"])
    if ids.repeated is not None:
        raise InputError(
            f"{option}= has {ids.describe(ids.repeated)} twice. Keep one row per draw."
        )
    if ids.ids.schema != draws.ids.schema:
        return None
    matched = draws.ids.join(
        ids.ids.with_columns(given[option].alias("value")),
        on=["chain", "draw"],
        maintain_order="left",
    )
    return matched["value"].cast(pl.Float64).to_numpy() if matched.height == len(draws) else None


def unmatched_draws(option: str, model: str, draws: DrawIndex) -> InputError:
    return InputError(
        f"{option}= does not have a value for each of the {len(draws):,} draws of model "
        f"{model!r}. Give an array shaped (chain, draw), or a table whose chain and draw are "
        "labelled like the draws'."
    )
