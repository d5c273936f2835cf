"""K-fold and grouped cross-validation, with the refits run for you."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import polars as pl

from polars_loo.errors import InputError, join_names, shown
from polars_loo.frames import as_frame
from polars_loo.keys import KeyedTable
from polars_loo.observations import Observations, Response
from polars_loo.pointwise.reliability import warned_of
from polars_loo.posterior import Refit
from polars_loo.refitting.fits import A_REFIT, Refitter
from polars_loo.refitting.leaks import partners, summarised
from polars_loo.refitting.results import assembled, earlier_rows, named_response, task_rows
from polars_loo.refitting.tasks import Task, by_model, run_tasks
from polars_loo.schema import Names, names
from polars_loo.scoring.folds import full_lpd, lpd_of, with_full_fit
from polars_loo.scoring.targets import group_target, kfold_target
from polars_loo.sources import DrawsLike, ReadOptions, Request, open_sources


def cross_validate(
    refit: Refit | dict[str, Refit],
    folds: Any,
    *,
    full: DrawsLike = None,
    group: Names | None = None,
    data: Any = None,
    y: Response = None,
    resume: Any = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Fit each model once per fold, and score every observation by the fit that left it out.

    Parameters
    ----------
    refit
        `refit(keys)` as in `reloo`, or a dict of name → `refit`.
    folds
        The frame from `folds`, or the name of a column of `data`: `"Subject"` leaves out one
        subject at a time.
    full
        The log-likelihood under the fit to all the data, which gives `lpd` and `p_eff`.
    group
        Score each group jointly, in one row, as `loo(group=...)` does. No group may span folds.
    data, y
        As in `loo`.
    resume
        The `partial` table of the exception that ended an earlier call. Its folds are not refitted.
    executor
        Any `concurrent.futures.Executor`, to run several refits at once.
    **read
        How to read what `refit` returns; see `ReadOptions`.

    Returns
    -------
    DataFrame
        The pointwise table, with `fold`. A row is unreliable when its `mcse` is above 0.2, or
        when `refit` seems to ignore its keys.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Statistics and Computing 27.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> y = rng.normal(size=20)
    >>> def refit(keys):
    ...     kept = np.delete(y, keys["obs"].to_list())
    ...     mu = rng.normal(kept.mean(), len(kept) ** -0.5, size=(4, 1000, 1))
    ...     return -0.5 * (y - mu) ** 2 - 0.5 * np.log(2 * np.pi)
    >>> pointwise = plo.cross_validate(refit, plo.folds(pl.DataFrame({"y": y}), k=5))
    >>> pointwise.height, pointwise["fold"].n_unique()
    (20, 5)
    """
    request, models = Request(read), by_model(refit, callable, A_REFIT, "cross_validate")
    split = _split(folds, group, data, read.get("obs"))
    units = split.units()
    observations, y = named_response(split.observations, y)
    earlier = earlier_rows(resume, "cross_validate", models, split.target, units, "fold")
    lpd = {} if full is None else _full_lpd(full, list(models), split, group, request)

    def tasks() -> Iterator[Task]:
        for name, function in models.items():
            refitter = Refitter(name, function, observations, request, y)
            unfinished = list(split.unfinished(earlier.get(name), name))
            pairs = partners([rows["obs"] for rows in unfinished])
            for rows, (pair, partner) in zip(unfinished, pairs, strict=True):
                place = (
                    f"refitting model {name!r} without fold {shown(rows['fold'][0])} "
                    f"(observation {join_names(rows['obs'], rows.height, most=3)})"
                )
                work = partial(_score_fold, refitter, rows, split.target, pair, partner)
                yield Task(place, work)

    def assemble(parts: list[pl.DataFrame]) -> pl.DataFrame:
        covariates = observations if group is None and data is not None else None
        key = names(group) or observations.key
        table = assembled(parts, list(models), units, key, covariates)
        return with_full_fit(table, lpd) if lpd else table

    table = run_tasks(
        "plo.cross_validate",
        list(tasks()),
        assemble,
        executor=executor,
        advice="Pass it as resume= to fit only the other folds.",
        earlier=list(earlier.values()),
    )
    return warned_of(table)


@dataclass(frozen=True)
class _Split:
    observations: Observations
    rows: pl.DataFrame
    """`obs`, `fold` and, if groups are scored jointly, `group`."""
    target: str

    def units(self) -> pl.Series:
        """The `obs` of the result."""
        return self.rows["group" if "group" in self.rows else "obs"].unique().sort()

    def unfinished(self, earlier: pl.DataFrame | None, model: str) -> Iterator[pl.DataFrame]:
        """The rows of each fold that is not among a model's earlier results."""
        for (label,), rows in self.rows.sort("fold", "obs").group_by("fold", maintain_order=True):
            done = 0 if earlier is None else earlier["fold"].eq(rows["fold"].head(1)).sum()
            if not done:
                yield rows
            elif done != len(replace(self, rows=rows).units()):
                raise InputError(
                    f"resume= has only part of fold {shown(label)} of model {model!r}. Pass the "
                    "table with whole folds, labelled as in the earlier call."
                )


def _split(folds: Any, group: Names | None, data: Any, obs: Names | None) -> _Split:
    if isinstance(folds, str):
        if data is None:
            raise InputError(f"folds={folds!r} names a column of data=. Pass that too.")
        observations = Observations.of_table(data, obs)
        fold = observations.labels(folds, "folds=")
    else:
        observations = _observations_of(folds, obs)
        fold = observations.labels("fold", "folds=")
        if data is not None:
            observations = _described(observations, data)
    rows = pl.DataFrame({"obs": observations.obs, "fold": fold})
    if fold.n_unique() < 2:
        raise InputError("There is one fold, which leaves nothing to fit. Make two or more.")
    if group is None:
        return _Split(observations, rows, kfold_target(rows["obs"], fold))

    rows = rows.with_columns(group=observations.labels(group, "group="))
    groups = rows.select("group", "fold").unique().sort("group")
    if len(divided := groups.filter(pl.col("group").is_duplicated())["group"].unique().sort()):
        raise InputError(
            f"Group {join_names(divided, len(divided))} lies in several folds. Make the folds with "
            f"plo.folds(data, group={group!r})."
        )
    target = group_target(group, rows["group"])
    if groups.height > fold.n_unique():
        target = f"{target[:-1]}; {kfold_target(groups['group'], groups['fold'])})"
    return _Split(observations, rows, target)


def _described(listed: Observations, data: Any) -> Observations:
    """The rows of `data` that are listed, in their own order and under the list's keys."""
    known = Observations.of_table(data, listed.key)
    known.covariates(listed.obs)
    assert known.data and listed.data
    rows = known.data.table.filter(listed.data.find(known.data.table["obs"])[1])
    keys = listed.covariates(rows["obs"])
    return Observations(
        listed.key,
        rows.with_columns(keys[name] for name in {"obs", *listed.key} & set(keys.columns)),
    )


def _observations_of(folds: Any, obs: Names | None) -> Observations:
    """In the frame from `plo.folds`, every column but `fold` belongs to the key."""
    schema = as_frame(folds, "folds=").collect_schema()
    key = names(obs) or (["obs"] if "obs" in schema else [n for n in schema if n != "fold"])
    if "fold" not in schema:
        raise InputError(
            f"folds= has the columns {join_names(schema)}, and needs the key and 'fold'. Pass the "
            "frame from plo.folds(data)."
        )
    return Observations.of_table(folds, key, "folds=")


def _score_fold(
    refitter: Refitter,
    rows: pl.DataFrame,
    target: str,
    pair: int,
    partner: pl.Series | None,
) -> pl.DataFrame:
    labels = rows.get_column("group", default=None)
    with refitter.without(rows["obs"], partner) as fit:
        scores = fit.scores("kfold", labels).with_columns(pl.lit(rows["fold"]).first())
        table = task_rows(scores, refitter.model, target, fit.response(labels), ["fold"])
    return table.with_columns(summarised(fit.contrast, refitter.model, pair))


def _full_lpd(
    full: DrawsLike, models: list[str], split: _Split, group: Names | None, request: Request
) -> dict[str, KeyedTable]:
    """Computed before any refit, so that a mistake in `full=` costs none."""
    sources, data = (
        open_sources(full, request),
        split.observations.covariates(split.observations.obs),
    )
    found = full_lpd(sources, drop_nan=request.drop_nan, group=group, data=data)
    if len(models) == len(found) == 1:  # One model need not be named twice.
        found = dict(zip(models, found.values(), strict=True))
    lpd = {model: lpd_of(found, model) for model in models}
    for own in lpd.values():
        own.rows_for(split.units())
    return lpd
