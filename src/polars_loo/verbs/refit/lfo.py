"""Leave-future-out cross-validation, with a refit only when importance sampling fails."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.errors import InputError, shown
from polars_loo.keys import KeyedTable
from polars_loo.observations import Observations, Response
from polars_loo.pointwise import reliability
from polars_loo.pointwise.reliability import CHAINS_DISAGREE, distrusted, warned_of
from polars_loo.posterior import Floats, Refit
from polars_loo.refitting.fits import A_REFIT, Refitter
from polars_loo.refitting.leaks import summarised
from polars_loo.refitting.results import assembled, earlier_rows, named_response, task_rows
from polars_loo.refitting.tasks import Step, Task, by_model, run_tasks
from polars_loo.refitting.verdicts import ORIGINAL_K, REFIT, checked_threshold, weighted_scores
from polars_loo.schema import N_PAST, Names, names
from polars_loo.sources import DrawIndex, ReadOptions, Request
from polars_loo.sources.arrays import Arrays

_ADDED = (ORIGINAL_K, "n_fitted", N_PAST)
# ISO 8601: a year, and then a quarter, a week, or a month with any day and time, in UTC or no zone.
_SORTS_AS_TEXT = (
    r"^[12]\d{3}(-?Q[1-4]|-?W[0-5]\d|-(0[1-9]|1[0-2])(-[0-3]\d([T ][0-2]\d(:[\d.]+)*Z?)?)?)?$"
)


def lfo(
    refit: Refit | dict[str, Refit],
    data: Any,
    *,
    history: int,
    horizon: int = 1,
    time: Names | None = None,
    k_threshold: float | None = None,
    y: Response = None,
    resume: Any = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Score how well a series' next steps are predicted from its past alone.

    The model is fitted to the first steps. Later ones are taken in by importance sampling, and it
    is fitted again whenever the Pareto k of those weights is too high. If that never happens,
    one more fit checks that `refit` really leaves the future out.

    Parameters
    ----------
    refit
        `refit(keys)` as in `reloo`, or a dict of name → `refit`. `keys` is the whole future, and
        each log-likelihood must be conditional on the observations before it.
    data
        One row per observation, in any order.
    history
        How many steps the first prediction is made from.
    horizon
        How many steps to predict jointly. Above 1 the rows overlap. `summary` and `compare` allow
        for that, and for any other dependence between neighbouring rows.
    time
        The columns that order the observations. Default: the key. Observations of the same time
        are one step; if there are any, the result's key is the time.
    k_threshold
        Refit when k is above this. With `-math.inf`, every prediction has a fit of its own.
        Default: 0.7, or less with under 2,155 draws.
    y
        As in `loo`.
    resume
        The `partial` table of the exception that ended an earlier call, to go on from there.
    executor
        Any `concurrent.futures.Executor`. A model's refits depend on each other, so it runs
        several models at once; or, with `k_threshold=-math.inf`, all refits.
    **read
        How to read what `refit` returns; see `ReadOptions`. `obs=` also names the key of `data`.

    Returns
    -------
    DataFrame
        The pointwise table, with a row per prediction under the key of its first step. `method` is
        `"psis"` or `"refit"`, `pareto_k_original` keeps the k that called for a refit, `n_past` is
        the number of steps before the row, and `n_fitted` how many of them its fit had seen.

    References
    ----------
    Bürkner, Gabry and Vehtari (2020), Journal of Statistical Computation and Simulation 90.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> y = rng.normal(size=60)
    >>> def refit(keys):
    ...     past = np.delete(y, keys["obs"].to_list())
    ...     mu = rng.normal(past.mean(), len(past) ** -0.5, size=(4, 1000, 1))
    ...     return -0.5 * (y - mu) ** 2 - 0.5 * np.log(2 * np.pi)
    >>> pointwise = plo.lfo(refit, pl.DataFrame({"y": y}), history=20)
    >>> pointwise.height, pointwise["target"][0], pointwise["method"].eq("refit").sum()
    (40, 'lfo(history=20, horizon=1)', 1)
    """
    request, models = Request(read), by_model(refit, callable, A_REFIT, "lfo")
    observations, y = named_response(Observations.of_table(data, read.get("obs")), y)
    series = _series(observations, time, history, horizon)
    limit = checked_threshold(k_threshold)
    predicted = series.labels[series.origins]
    earlier = earlier_rows(resume, "lfo", models, series.target, predicted, *_ADDED)
    walkers = [
        _Walker(
            Refitter(name, function, observations, request, y),
            series,
            series.unfinished(earlier.get(name)),
            limit,
        )
        for name, function in models.items()
    ]
    key = names(time) if series.has_ties else observations.key
    covariates = None if series.has_ties else observations
    table = run_tasks(
        "plo.lfo",
        [task for walker in walkers for task in walker.first_tasks()],
        lambda parts: assembled(parts, list(models), series.labels, key, covariates),
        executor=executor,
        advice="Pass it as resume= to go on from there.",
        total=sum(len(walker.origins) for walker in walkers),
        earlier=list(earlier.values()),
    )
    return warned_of(table)


@dataclass(frozen=True)
class _Series:
    """An origin is the number of steps in the past, and so the position of the next step."""

    rows: pl.DataFrame
    """`obs` and its `step`, in order."""
    labels: pl.Series
    """The result's `obs` for each step."""
    origins: range
    horizon: int

    @property
    def has_ties(self) -> bool:
        return self.rows.height > len(self.labels)

    @property
    def target(self) -> str:
        return f"lfo(history={self.origins.start}, horizon={self.horizon})"

    def future(self, origin: int) -> pl.DataFrame:
        return self.rows.filter(pl.col("step") >= origin)

    def unfinished(self, earlier: pl.DataFrame | None) -> frozenset[int]:
        steps = KeyedTable(self.labels.to_frame("obs"), ["obs"])
        done = [] if earlier is None else steps.find(earlier["obs"])[0].tolist()
        return frozenset(self.origins) - set(done)


def _series(observations: Observations, time: Names | None, history: int, horizon: int) -> _Series:
    times = observations.obs if time is None else observations.labels(time, "time=")
    if time is None and not (times.dtype.is_numeric() or times.dtype.is_temporal()):
        raise InputError(
            f"The key is {times.dtype}, which does not say which observation comes first. Name the "
            "column that does with time=."
        )
    _check_order(times)
    rows = pl.DataFrame({"obs": observations.obs, "step": times.rank("dense") - 1})
    rows, count = rows.sort("step", "obs"), times.n_unique()
    whole = all(isinstance(n, int | np.integer) and n >= 1 for n in (history, horizon))
    if not whole or history + horizon > count:
        raise InputError(
            f"history={history!r} and horizon={horizon!r} do not fit a series of {count:,} steps. "
            "Give whole numbers from 1 that add up to no more than that."
        )
    labels = rows["obs"] if count == rows.height else times.unique().sort()
    return _Series(rows, labels, range(history, count - horizon + 1), horizon)


def _check_order(times: pl.Series) -> None:
    """Text sorts by the alphabet, so a fit could see the future."""
    for part in times.struct.unnest() if times.dtype == pl.Struct else [times]:
        if part.dtype.is_float() and not part.is_finite().all():
            raise InputError(
                f"A time is {part.filter(~part.is_finite())[0]}. Give each observation a time."
            )
        if part.dtype in (pl.String, pl.Categorical):
            text = part.cast(pl.String)
            # With one shape for all, each digit stands above the same digit.
            alike = text.str.replace_all(r"\d", "0").n_unique() == 1
            if not (alike and text.str.contains(_SORTS_AS_TEXT).all()):
                raise InputError(
                    f"time= is text, such as {text[0]!r}, whose alphabetical order need not be "
                    "that of time. Convert it, as .str.to_date(format) does for dates, or make it "
                    "an Enum that lists the steps in order."
                )


@dataclass(frozen=True)
class _Walker:
    """Takes one model through the series, with a task for each fit."""

    refitter: Refitter
    series: _Series
    origins: frozenset[int]
    k_threshold: float | None

    def first_tasks(self) -> Iterator[Task]:
        for origin in sorted(self.origins):
            if self.k_threshold == -math.inf:
                is_second = (origin - self.series.origins.start) % 2
                yield self._task(origin, None, origin - 1 if is_second else None)
            elif origin - 1 not in self.origins:
                yield self._task(origin, None, None)

    def _task(self, origin: int, trigger: float | None, partner: int | None) -> Task:
        """`trigger` is the k that called for this fit, and `partner` the origin of the fit before
        it, if this one completes a pair (see `leaks`)."""
        place = (
            f"refitting model {self.refitter.model!r} to the {origin:,} steps before observation "
            f"{shown(self.series.labels[origin])}"
        )
        return Task(place, partial(self._walk, origin, trigger, partner))

    def _walk(self, start: int, trigger: float | None, partner: int | None) -> Step:
        series, model, future = self.series, self.refitter.model, self.series.future(start)
        theirs = None if partner is None else series.future(partner)["obs"]
        with self.refitter.without(future["obs"], theirs) as fit:
            sums = fit.sums(future["step"])
            y = fit.response(future["step"])
        rows, next_trigger = self._predictions(sums, start)
        count = len(rows)
        k = [trigger, *(row["pareto_k"] for row in rows[1:])]
        scores = distrusted(weighted_scores(rows), pl.col("disagree"), CHAINS_DISAGREE)
        scores = fit.with_faults(scores).with_columns(
            pl.Series(ORIGINAL_K, k, pl.Float64).fill_nan(None),
            obs=series.labels.slice(start, count),
            n_fitted=pl.lit(start, pl.Int64),
            **{N_PAST: pl.int_range(start, start + count)},
        )
        table = task_rows(
            scores, model, series.target, None if y is None else y.head(count), _ADDED
        )
        if partner is None:
            contrast, opened = (
                summarised(sums.read(0, count)["log_lik"].sum(axis=0), model, start),
                start,
            )
        else:
            contrast, opened = summarised(fit.contrast, model, partner), None
        if count == len(series.origins) > 1:
            contrast = self._checked_by_another_fit(sums, start, count)
        after = None if next_trigger is None else self._task(start + count, next_trigger, opened)
        return Step(table.with_columns(contrast), count, after)

    def _checked_by_another_fit(self, future: Arrays, start: int, count: int) -> pl.Expr:
        """One fit that serves for the whole series has no partner, and may have seen all of it."""
        model, futures = (
            self.refitter.model,
            [self.series.future(start + n) for n in (count - 1, 0)],
        )
        with self.refitter.without(futures[0]["obs"], futures[1]["obs"]) as fit:
            fit.sums(futures[0]["step"])
        own = summarised(future.read(0, count - 1)["log_lik"].sum(axis=0), model, start)
        is_first = pl.int_range(pl.len()) == 0
        return pl.when(is_first).then(summarised(fit.contrast, model, start)).otherwise(own)

    def _predictions(self, future: Arrays, start: int) -> tuple[list[dict[str, Any]], float | None]:
        """The rows that one fit is good for, and the k that ends them if a refit is due."""
        from polars_loo.kernels.agreement import disagree
        from polars_loo.kernels.importance import estimate, smoothed

        log_lik, draws = future.read(0, future.keys.height)["log_lik"], future.draws
        limit = self.k_threshold
        limit = reliability.k_threshold(len(draws)) if limit is None else limit
        rows: list[dict[str, Any]] = []
        log_ratios = np.zeros(len(draws))
        for seen in range(1 if limit == -math.inf else len(log_lik)):
            if start + seen not in self.origins:
                break
            ahead = log_lik[seen : seen + self.series.horizon].sum(axis=0)
            r_eff = _efficiency(log_ratios + ahead, draws)
            weights = smoothed(log_ratios, r_eff)
            if weights.exceed(limit):
                return rows, weights.pareto_k
            rows.append(
                estimate(weights.log, ahead, r_eff)._asdict()
                | {"pareto_k": weights.pareto_k, "r_eff": r_eff, "n_draws": len(draws)}
                | {"disagree": disagree(np.stack([ahead, log_ratios]), draws.pieces).any()}
                | {"outcome": weights.outcome if seen else 0.0, "method": "psis" if seen else REFIT}
            )
            log_ratios += log_lik[seen]
        return rows, None


def _efficiency(log_terms: Floats, draws: DrawIndex) -> float:
    from polars_loo.kernels.ess import ess

    chains = draws.chain_lengths
    size = ess(np.exp(log_terms - log_terms.max())[None], chains)[0]
    return size / (len(chains) * chains.min()) if draws.ordered and not math.isnan(size) else 1.0
