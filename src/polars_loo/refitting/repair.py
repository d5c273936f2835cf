"""What the two repairs share: finding the flagged rows, and putting new ones in their place."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.keys import as_key_type
from polars_loo.observations import Observations
from polars_loo.pointwise.flags import threshold, unreliable
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.pointwise.reliability import MANY_FLAGGED, are_too_many, distrusted, warned_of
from polars_loo.pointwise.subsample import NOT_SAMPLED
from polars_loo.refitting.leaks import flag_leaks
from polars_loo.refitting.tasks import Task, by_model, run_tasks
from polars_loo.refitting.verdicts import ORIGINAL_K
from polars_loo.runtime.lazy import eager_or_deferred, is_lazy
from polars_loo.schema import LOG_JACOBIAN, LOO, POINTWISE, PRIVATE, Names, common_key_type
from polars_loo.scoring.targets import group_target

_REPLACED = [name for name in POINTWISE if name not in ("lpd", "p_eff", "target")]


@dataclass(frozen=True)
class Flagged:
    """A row to repair."""

    position: int
    row: dict[str, Any]
    """Its pointwise columns, on the scale of the model: without any Jacobian adjustment."""
    members: pl.Series
    """The observations to leave out: one, or a group."""

    def replaced(self, scores: pl.DataFrame) -> pl.DataFrame:
        """A task's result, from a row of new pointwise columns."""
        return scores.select(*_REPLACED, pl.lit(self.position, pl.Int64).alias(PRIVATE))


type Planner = Callable[[str, Any, Observations, list[Flagged]], Iterable[Task]]
"""Makes the tasks for a model's name, the user's model, its observations and its flagged rows."""


class _Memory:
    """A lazy result keeps its finished repairs, so that collecting it again repeats none."""

    def __init__(self) -> None:
        # Repairs go by position, so threads must never see them apart from their table.
        self._last = pl.DataFrame(), list[pl.DataFrame]()

    def recall(self, table: pl.DataFrame) -> list[pl.DataFrame]:
        known, parts = self._last
        return parts if table.equals(known) else []

    def merge(self, table: pl.DataFrame, parts: list[pl.DataFrame]) -> pl.DataFrame:
        parts = [part for part in parts if part.height]
        self._last = table, parts
        return _merged(table, parts) if parts else table


@dataclass(frozen=True, kw_only=True)
class Repair:
    verb: str
    what: str
    """What the verb takes for a model, in words."""
    accepts: Callable[[Any], bool]
    plan: Planner
    k_threshold: float | None
    group: Names | None
    data: Any
    obs: Names | None
    executor: Executor | None

    def __call__(self, pointwise: Any, given: Any) -> Any:
        by_model(given, self.accepts, self.what, self.verb)
        frame = as_pointwise(pointwise, self.verb, ["elpd"])
        if not {"reliable", "pareto_k"} & set(frame.collect_schema()):
            raise InputError(
                f"plo.{self.verb} finds the rows to repair by the column 'reliable' or 'pareto_k', "
                "and the table has neither. Pass the result of plo.loo."
            )
        if (self.group is None) != (self.data is None):
            raise InputError(
                "group= and data= go together, for a table from plo.loo(group=...): data= has one "
                "row per observation, with the group columns."
            )
        frame, memory = _completed(frame), _Memory()

        def repaired(_: pl.Expr | None) -> Iterator[pl.DataFrame]:
            table = _with_rest_distrusted(frame.collect(), given)
            earlier = memory.recall(table)
            done = [part[PRIVATE].item() for part in earlier]
            result = run_tasks(
                f"plo.{self.verb}",
                list(self._tasks(table, given, done)),
                partial(memory.merge, table),
                earlier=earlier,
                executor=self.executor,
                advice=f"Pass it to plo.{self.verb} to repair the rest.",
            )
            yield warned_of(result)

        schema = frame.collect_schema()
        return eager_or_deferred(self.verb, schema, repaired, lazy=is_lazy(pointwise))

    def _tasks(self, table: pl.DataFrame, given: Any, done: list[int]) -> Iterator[Task]:
        if table.is_empty():
            return
        present = table["model"].unique(maintain_order=True).to_list()
        if len(present) > 1 and not isinstance(given, Mapping):
            raise InputError(
                f"The table holds the models {join_names(present)}. Say which to repair with a "
                f"dict, as in plo.{self.verb}(pointwise, {{{present[0]!r}: ...}})."
            )
        models = by_model(given, self.accepts, self.what, self.verb, present[0])
        if unknown := [name for name in models if name not in present]:
            raise InputError(
                f"The table has no model {join_names(unknown)}; it has {join_names(present)}. Use "
                "those names in the dict."
            )
        numbered = table.with_row_index(PRIVATE)
        for name, model in models.items():
            rows = numbered.filter(pl.col("model") == name)
            observations, units = self._observations(name, rows)
            unfinished = rows.remove(pl.col(PRIVATE).is_in(done))
            if flagged := self._flagged(unfinished, observations, units):
                yield from self.plan(name, model, observations, flagged)

    def _observations(self, model: str, rows: pl.DataFrame) -> tuple[Observations, pl.Series]:
        """A model's observations, and for each the `obs` of the row that scores it."""
        targets = set(rows["target"].drop_nulls())
        own = Observations.of_table(rows.select("obs"), None, f"Model {model!r}")
        if self.group is not None:
            observations = Observations.of_table(self.data, self.obs)
            labels = observations.labels(self.group, "group=")
            if other := targets - {group_target(self.group, labels)}:
                raise InputError(
                    f"Model {model!r} was scored for {join_names(other)}, which are not the groups "
                    "of group= in data=. Pass the same two as to plo.loo."
                )
            return observations, labels
        if other := targets - {LOO}:
            raise InputError(
                f"Model {model!r} was scored for {join_names(other)}, not for leaving one out. For "
                "a table from plo.loo(group=...), pass the same group= and data=. K-fold and "
                "leave-future-out scores are improved by refits with more draws."
            )
        return Observations([_key_name(rows)], rows.select("obs")), own.obs

    def _flagged(
        self, rows: pl.DataFrame, observations: Observations, units: pl.Series
    ) -> list[Flagged]:
        wanted = ~pl.col("reliable")
        if self.k_threshold is not None:
            wanted = (pl.col("pareto_k") > self.k_threshold).fill_null(wanted)
        dtype = common_key_type(units.dtype, rows["obs"].dtype, "the table and data=")
        chosen, units = rows.filter(wanted), as_key_type(units, dtype)
        keys = as_key_type(chosen["obs"], dtype)
        unadjusted = chosen.select(PRIVATE, "obs", *POINTWISE).with_columns(
            pl.col("elpd", "lpd") - chosen.select(_adjustment(chosen)).to_series()
        )
        return [
            Flagged(row.pop(PRIVATE), row, observations.obs.filter(units.eq_missing(keys[[i]])))
            for i, row in enumerate(unadjusted.iter_rows(named=True))
        ]


def _with_rest_distrusted(table: pl.DataFrame, given: Any) -> pl.DataFrame:
    """Where many rows failed, the others passed by chance, and are too high as well."""
    scored = pl.col("method").ne_missing(NOT_SAMPLED)
    failed = pl.col(ORIGINAL_K) > threshold(set(table.columns))
    crowded = are_too_many(failed.sum(), scored.sum()).over("model")
    named = pl.col("model").is_in(list(map(str, given))) if isinstance(given, Mapping) else True
    passed = (
        pl.col("reliable")
        & (pl.col("method").fill_null("psis") == "psis")
        & pl.col("pareto_k").is_not_null()
    )
    return distrusted(table, crowded & passed & named, MANY_FLAGGED)


def _key_name(rows: pl.DataFrame) -> str:
    """A key of another name stands just after `obs`."""
    for name in rows.columns[rows.get_column_index("obs") + 1 :][:1]:
        if name not in (*POINTWISE, "model", "y") and rows[name].equals(rows["obs"]):
            return name
    return "obs"


def _adjustment(table: pl.DataFrame) -> pl.Expr:
    return pl.col(LOG_JACOBIAN).fill_null(0.0) if LOG_JACOBIAN in table.columns else pl.lit(0.0)


def _completed(frame: pl.LazyFrame) -> pl.LazyFrame:
    """The table with every pointwise column, which one from elsewhere may lack."""
    present = set(frame.collect_schema())
    return frame.with_columns(
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in POINTWISE.items()
    ).with_columns(
        pl.coalesce(*{ORIGINAL_K} & present, "pareto_k").alias(ORIGINAL_K),
        reliable=~unreliable(present),
    )


def _merged(table: pl.DataFrame, parts: list[pl.DataFrame]) -> pl.DataFrame:
    positions = pl.int_range(table.height, eager=True).to_frame(PRIVATE)
    new = flag_leaks(pl.concat(parts, how="vertical_relaxed"))
    new = positions.join(new, on=PRIVATE, how="left", maintain_order="left")
    changed = pl.when(new["method"].is_not_null())
    values = {name: pl.lit(new[name].cast(POINTWISE[name])) for name in _REPLACED}
    values["diag_sampler"] = pl.coalesce(values["diag_sampler"], "diag_sampler")
    values["elpd"] += _adjustment(table)
    values["p_eff"] = pl.coalesce("lpd", pl.col("elpd") + pl.col("p_eff")) - values["elpd"]
    return table.with_columns(
        changed.then(value).otherwise(name).alias(name) for name, value in values.items()
    )
