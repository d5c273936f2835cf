"""Predictions for each observation from the model that has not seen it."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.engine.derived import GROUP_LOG_LIK, Joined, SharedWithinGroups, joined, summed
from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Scored, Statistic
from polars_loo.errors import InputError, join_names
from polars_loo.observations import Responses
from polars_loo.schema import DEFAULT_MODEL, Names, obs_of
from polars_loo.scoring.groups import Grouping, with_group_targets
from polars_loo.scoring.table import Job, Method, run
from polars_loo.sources import Block, DrawsLike, ReadOptions, Request, Source, is_lazy, open_sources
from polars_loo.verbs.score.kfold import FoldJob, held_out_method
from polars_loo.verbs.score.loo import (
    REff,
    checked_r_eff,
    psis_columns,
    psis_method,
    weighted_columns,
)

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


def _uniforms(keys: pl.DataFrame, seed: int) -> NDArray[np.float64]:
    """A uniform number that depends on nothing but the key's value and the seed."""
    text = (
        obs_of(keys)
        .to_frame()
        .select(
            pl.col("obs").struct.json_encode()
            if obs_of(keys).dtype == pl.Struct
            else pl.col("obs").cast(pl.String)
        )
    )
    bits = text.to_series().hash().to_numpy() + np.uint64(seed)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64.
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits >> np.uint64(11)) + 0.5) / 2.0**53


def _columns(
    block: Block,
    base: Statistic,
    r_eff: float | None,
    held_out: bool,
    responses: Responses,
    seed: int,
) -> Columns:
    from polars_loo.kernels import weighted

    log_lik, y_rep = block.values["log_lik"], block.values["y_rep"]
    left_out = block.values.get(GROUP_LOG_LIK, log_lik)
    if held_out:
        weights, scores = np.full(log_lik.shape, 1 / len(block.draws)), base.compute(block)
    else:
        weights = np.empty(log_lik.shape)
        scores = psis_columns(replace(block, values={"log_lik": left_out}), r_eff, weights=weights)
    if left_out is not log_lik:
        scores = {**scores, **weighted_columns(log_lik, weights, scores["r_eff"])}
    y = responses.of(block.model, obs_of(block.keys))
    found = weighted.predictions(y_rep, weights, y, _uniforms(block.keys, seed))._asdict()
    if "y_mean" in block.values:
        found["mean"] = np.vecdot(weights, block.values["y_mean"])
    for name, h, power in (
        ("pareto_k_mean", block.values.get("y_mean", y_rep), 1),
        ("pareto_k_sd", y_rep, 2),
    ):
        found[name] = (
            np.full(len(y), np.nan)
            if held_out
            else np.fmax(
                scores["pareto_k"], weighted.product_k(h, power, left_out, scores["r_eff"])
            )
        )
    return {**scores, **found}


class _Predicting(Job):
    """Hands the statistic the response, and, for groups, each observation's group's sum."""

    group: Names | None = None
    rules = Rules()

    def skippable(self) -> set[str]:
        return {"model"} if self.group else super().skippable()

    def prepared(self, *, read: bool) -> Source:
        source = self.source
        if self.group is None:
            return source
        grouping = Grouping(self.facts, self.group, read=read)
        sums = summed(source, grouping, grouping.schema, self.rules)
        shared = SharedWithinGroups(
            label=source.label,
            model=source.model,
            key=source.key,
            variables=(GROUP_LOG_LIK,),
            sums=sums,
            learned=sums.learned,
        )
        return joined([source, shared]).replace(learned=sums.learned)

    def planned(self, statistic: Statistic, executor: Executor | None) -> tuple[Source, Statistic]:
        responses = self.facts.responses(self.y, "predict")
        compute = partial(statistic.compute, responses=responses)  # type: ignore[call-arg]
        return self.prepared(read=True), replace(statistic, compute=compute)

    def finish(self, source: Source, scored: Scored, method: Method) -> pl.DataFrame:
        table = super().finish(source, scored, method)
        if self.group is not None and table.height:
            assert isinstance(source, Joined)
            shared = source.inputs[1]
            assert isinstance(shared, SharedWithinGroups)
            table = with_group_targets(table, shared.sums, "pointwise ")
        if "y" not in table.columns:
            self.facts.responses(self.y, "predict")
        columns = [name for name in table.columns if name != "y"]
        columns.insert(columns.index("mean"), "y")
        return table[columns]


class _PredictingFolds(_Predicting, FoldJob):
    pass


def _with_predictive(draws: DrawsLike, predictive: DrawsLike, read: ReadOptions) -> list[Source]:
    if predictive is None:
        return open_sources(draws, Request(read, ("log_lik", "y_rep"), ("y_mean",)))
    lazy = is_lazy(draws) or is_lazy(predictive)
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
    return list(pairs)


def predict(
    draws: DrawsLike,
    predictive: DrawsLike = None,
    *,
    r_eff: REff = "auto",
    group: Names | None = None,
    folds: Any = None,
    data: Any = None,
    y: str | pl.Expr | None = None,
    seed: int | None = 0,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> Any:
    """What each model predicts for an observation that it has not seen.

    Parameters
    ----------
    draws
        Log-likelihood draws. The same source may hold `y_rep` and, optionally, `y_mean`.
    predictive
        Those predictive draws as another source, matched on model, key, chain and draw.
    data, y
        The observed response, as in `loo`.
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
        diagnostics of `mean` and `sd`; `pareto_k` is that of the rest.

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
    drop_nan = Request(read).drop_nan
    base = psis_method(r_eff) if folds is None else held_out_method("kfold", r_eff)
    entropy = int(np.random.default_rng(seed).integers(2**63))
    compute = partial(
        _columns,
        base=base.statistic,
        r_eff=checked_r_eff(r_eff),
        held_out=folds is not None,
        seed=entropy,
    )
    rules = Rules(drop_nan=drop_nan, ragged=folds is not None)
    statistic = Statistic(compute, (*base.statistic.columns, *_COLUMNS), rules)
    method = Method(base.name, statistic, _COLUMNS)
    jobs = []
    for source in _with_predictive(draws, predictive, read):
        job = (
            _Predicting(source, data, y)
            if folds is None
            else _PredictingFolds(source, data, y, folds)
        )
        job.group, job.rules = group, rules
        jobs.append(job)
    return run(
        "predict", jobs, method, lazy=is_lazy(draws) or is_lazy(predictive), executor=executor
    )
