"""Predictions for each observation from the model that has not seen it."""

import hashlib
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.engine.derived import GROUP_LOG_LIK, joined
from polars_loo.engine.driver import Rules
from polars_loo.engine.results import for_each_source
from polars_loo.engine.statistic import Columns, Statistic, score
from polars_loo.errors import InputError, check_choice, join_names
from polars_loo.frames import each_model
from polars_loo.observations import Column, Observations, Response
from polars_loo.pointwise.reliability import warning_of_unreliable
from polars_loo.runtime.lazy import is_lazy
from polars_loo.schema import DEFAULT_MODEL, Names
from polars_loo.scoring.classes import Classes, is_enum
from polars_loo.scoring.folds import fold_column, with_folds
from polars_loo.scoring.means import HELD_OUT_COLUMNS, held_out_columns
from polars_loo.scoring.psis import (
    PSIS_COLUMNS,
    REff,
    checked_r_eff,
    psis_columns,
    weighted_columns,
)
from polars_loo.scoring.table import pointwise_table, stand_alone
from polars_loo.sources import DrawsLike, open_sources
from polars_loo.sources.base import Block, Source
from polars_loo.sources.request import ReadOptions, Request
from polars_loo.verbs.laziness import lazy_if_input_is

type Outcome = Literal["auto", "classes", "ordered"]

_COLUMNS = (
    "mean",
    "sd",
    "q5",
    "q50",
    "q95",
    "pit",
    "pit_smoothed",
    "crps",
    "scrps",
    "pareto_k_mean",
    "pareto_k_sd",
)


@lazy_if_input_is
def predict(
    draws: DrawsLike,
    predictive: DrawsLike = None,
    *,
    r_eff: REff = "auto",
    group: Names | None = None,
    folds: Any = None,
    data: Any = None,
    y: Response = None,
    outcome: Outcome = "auto",
    seed: int | None = 0,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """What each model predicts for an observation that it has not seen.

    Parameters
    ----------
    draws
        Log-likelihood draws. The same source may hold `y_rep` and, optionally, `y_mean`.
    predictive
        Those predictive draws as another source, matched on model, key, chain and draw.
    data, y
        The observed response, as in `loo`.
    outcome
        `"classes"` or `"ordered"` if the values of `y` and `y_rep` are codes of classes. By default
        they are quantities, unless `y` is an Enum, whose classes `y_rep` numbers from 0 or 1.
    group
        Predict each observation with its whole group left out.
    folds
        The draws are from K-fold fits, each observation's from the fit without it; see `kfold`.
    seed
        For the PIT of discrete data, which is random between P(y_rep < y) and P(y_rep ≤ y).
    r_eff, executor, **read
        As in `loo`.

    Returns
    -------
    DataFrame or LazyFrame
        The pointwise table with `y`, `mean` (of `y_mean` if there is one, else of `y_rep`), and of
        `y_rep`: `sd`, `q5`, `q50`, `q95`, `pit`, `pit_smoothed` (with Pareto tails), `crps` (lower
        is better) and `scrps` (higher is better). `pareto_k_mean` and `pareto_k_sd` are the
        diagnostics of `mean` and `sd`; `pareto_k` is that of the rest. Classes have, in place of
        all but `pit`: `predicted_class`, `class_probabilities`, `brier` and `classes_ordered`.

    Examples
    --------
    >>> draws = plo.example("milk", "predictive", models="M_4")
    >>> predictions = plo.predict(draws, data=plo.example("milk", "data"))
    >>> predictions.select("obs", "y", pl.col("mean").round(2)).row(0)
    (1, 0.49, 0.55)
    """
    if group is not None and folds is not None:
        raise InputError(
            "Pass group= or folds=, not both. For grouped K-fold, use plo.folds(data, group=...)."
        )
    held_out, entropy = folds is not None, int(np.random.default_rng(seed).integers(2**63))
    compute = partial(_columns, r_eff=checked_r_eff(r_eff), held_out=held_out, seed=entropy)
    check_choice("outcome", outcome, Outcome)
    rules = Rules(drop_nan=Request(read).drop_nan, ragged=held_out)

    def predictions(source: Source) -> pl.DataFrame:
        known, classes = Observations.of_source(source, data, y), None
        response = known.y if known.y and is_enum(known.y) else known.numeric_y("predict")
        if outcome != "auto" or is_enum(response):
            classes = Classes.of(response, ordered=outcome == "ordered")
        own = classes.shares if classes else _COLUMNS
        columns = (*(HELD_OUT_COLUMNS if held_out else PSIS_COLUMNS), *own)
        statistic = Statistic(partial(compute, response=classes or response), columns, rules)
        if held_out:
            scored = with_folds(score(source, statistic, executor), fold_column(known, folds))
            table = pointwise_table(scored, known, "kfold", extras=[*own, "fold"])
        else:
            groups = None if group is None else replace(known.grouping(group), keeps_members=True)
            scored = score(source, statistic, executor, groups)
            table = pointwise_table(scored, known, "psis", groups, own)
        if classes:
            each = [rows for _, rows in each_model(table)] or [table]
            return pl.concat(classes.predictions(r, _uniforms(r["obs"], entropy)) for r in each)
        order = [name for name in table.columns if name != "y"]
        order.insert(order.index("mean"), "y")
        return table[order]

    alone = group is None and not held_out and outcome == "auto" and stand_alone(data, y)
    return for_each_source(
        "predict",
        _with_predictive(draws, predictive, read),
        predictions,
        lazy=is_lazy(draws, predictive),
        executor=executor,
        skips="observations" if alone else "models",
        through=warning_of_unreliable,
    )


def _columns(
    block: Block, r_eff: float | None, held_out: bool, response: Column | Classes, seed: int
) -> Columns:
    from polars_loo.kernels import weighted

    log_lik, y_rep = block["log_lik"], block["y_rep"]
    left_out = block.values.get(GROUP_LOG_LIK, log_lik)
    if held_out:
        weights, scores = (
            np.full(log_lik.shape, 1 / len(block.draws)),
            held_out_columns(block, r_eff),
        )
    else:
        weights = np.empty(log_lik.shape)
        scores = psis_columns(replace(block, values={"log_lik": left_out}), r_eff, weights=weights)
    if left_out is not log_lik:
        scores = {**scores, **weighted_columns(log_lik, weights, scores["r_eff"])}
    if isinstance(response, Classes):
        from polars_loo.kernels.classes import class_shares

        shares = class_shares(y_rep, weights, response.codes)
        return {**scores, **dict(zip(response.shares, shares, strict=True))}
    y = response.numbers(block)
    found = weighted.predictions(y_rep, weights, y, _uniforms(block.obs, seed))._asdict()
    if "y_mean" in block.values:
        found["mean"] = np.vecdot(weights, block["y_mean"])
    moments = {"pareto_k_mean": (block.values.get("y_mean", y_rep), 1), "pareto_k_sd": (y_rep, 2)}
    for name, (h, power) in moments.items():
        found[name] = np.full(len(y), np.nan)
        if not held_out:
            k = weighted.product_k(h, power, left_out, scores["r_eff"])
            found[name] = np.fmax(scores["pareto_k"], k)
    return {**scores, **found}


def _uniforms(obs: pl.Series, seed: int) -> NDArray[np.float64]:
    """A uniform number that depends on nothing but the key's value and the seed.

    Polars' own hashes may change from one version to the next.
    """
    texts = obs.struct.json_encode() if obs.dtype == pl.Struct else obs.cast(pl.String)
    salt = seed.to_bytes(8)
    digests = (hashlib.blake2s(text.encode(), digest_size=8, salt=salt) for text in texts.to_list())
    bits = np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")
    return ((bits >> np.uint64(11)) + 0.5) / 2.0**53


def _with_predictive(draws: DrawsLike, predictive: DrawsLike, read: ReadOptions) -> list[Source]:
    if predictive is None:
        return open_sources(draws, Request(read, ("log_lik", "y_rep"), ("y_mean",)))
    lazy = is_lazy(draws, predictive)
    shared = {name: value for name, value in read.items() if name not in ("var", "log_lik")}
    partners = open_sources(predictive, Request(shared, ("y_rep",), ("y_mean",), lazy=lazy))
    sources = open_sources(draws, Request(read, lazy=lazy))
    pairs = []
    for source in sources:
        own = [
            other
            for other in partners
            if None in (source.model, other.model) or other.model == source.model
        ]
        if len(sources) == len(partners) == 1 and partners[0].model == DEFAULT_MODEL:
            own = partners
        if not own:
            raise InputError(
                f"predictive= has no model {source.model!r}; it has "
                f"{join_names(other.model for other in partners)}. Name them alike."
            )
        if source.model is not None:
            own = [
                other if other.model else other.restrict(pl.col("model") == source.model)
                for other in own
            ]
        pairs.append(joined([source, *own]))
    return pairs
