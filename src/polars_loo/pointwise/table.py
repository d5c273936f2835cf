"""A table with a row per model and observation, and the passes that verbs make over it.

If it is not in memory, all passes stream, and hold one model's rows at most.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.keys import KeyedTable
from polars_loo.schema import PRIVATE

COUNT, CLUSTER, GROUPING = "counts 0", "cluster ", "grouping "
"""The private name of the column that `counts=` names, and how those of others begin."""


class Tally(NamedTuple):
    """Aggregates over observations, of which a row may stand for several."""

    counted: bool = False

    @property
    def n(self) -> pl.Expr:
        return pl.col(COUNT).sum() if self.counted else pl.len()

    def each(self, value: pl.Expr) -> pl.Expr:
        """What a row adds to a total."""
        return value * pl.col(COUNT) if self.counted else value

    def sum(self, value: pl.Expr) -> pl.Expr:
        return self.each(value).sum()

    def strict_sum(self, value: pl.Expr) -> pl.Expr:
        """A total that is null if any term is."""
        return pl.when(value.null_count() == 0).then(self.sum(value))

    def mean(self, value: pl.Expr) -> pl.Expr:
        return self.sum(value) / self.n if self.counted else value.mean()

    def var(self, value: pl.Expr, ddof: int = 1) -> pl.Expr:
        if not self.counted:
            return value.var(ddof)
        # From the first value, so that equal values give exactly 0.
        shifted = value - value.first()
        return self.sum((shifted - self.mean(shifted)) ** 2) / (self.n - ddof)


@dataclass(frozen=True)
class Pointwise:
    """`inputs.opened` makes one, and `matching.matched` checks that its models can be compared."""

    rows: pl.DataFrame | pl.LazyFrame
    """Held in memory, or cheap to read again."""
    cleanup: ExitStack
    by: Sequence[str] = ()
    """The columns that divide the observations into groups."""
    data: KeyedTable | None = None
    masked: Mapping[str, int] = field(default_factory=dict)
    """For each model, how many observations were left out because it alone does not score them."""
    cautions: list[str] = field(default_factory=list)
    """What a reader should know of any result. A verb issues them as warnings."""

    @property
    def frame(self) -> pl.LazyFrame:
        return self.rows.lazy()

    @cached_property
    def columns(self) -> set[str]:
        return set(self.rows.collect_schema())

    @property
    def cluster(self) -> list[str]:
        """The columns that say which observations depend on each other."""
        return sorted(name for name in self.columns if name.startswith(CLUSTER))

    @property
    def groupings(self) -> list[str]:
        """Those that might, where the user has named none."""
        return sorted(name for name in self.columns if name.startswith(GROUPING))

    @property
    def tally(self) -> Tally:
        return Tally(COUNT in self.columns)

    @cached_property
    def _spans(self) -> dict[str, range]:
        """From each model's first row to its last."""
        row, numbered = pl.col("row"), self.frame.select("model").with_row_index("row")
        ends = self.collect(numbered.group_by("model").agg(first=row.min(), last=row.max()))
        return {model: range(first, last + 1) for model, first, last in ends.sort("first").rows()}

    @cached_property
    def _runs(self) -> pl.Series | None:
        """The number of each row's model, if the rows are in memory, one model after another."""
        if not isinstance(self.rows, pl.DataFrame):
            return None
        sizes = [len(span) for span in self._spans.values()]
        if sum(sizes) != self.rows.height:
            return None
        return pl.Series(PRIVATE, np.arange(len(sizes), dtype=np.uint32).repeat(sizes)).set_sorted()

    @property
    def models_as_given(self) -> list[str]:
        return list(self._spans)

    @cached_property
    def models(self) -> list[str]:
        return sorted(self._spans)

    @cached_property
    def first(self) -> pl.DataFrame:
        """The rows of the first model."""
        return self.collect(self.of(self.models[0]))

    def of(self, *models: str) -> pl.LazyFrame:
        """The rows of some models. Knowing where they lie saves reading all the others."""
        spans, model = [self._spans[name] for name in models], pl.col("model")
        start, stop = min(span.start for span in spans), max(span.stop for span in spans)
        stretch = self.rows.slice(start, stop - start).lazy()
        if self._runs is not None and sum(map(len, spans)) == stop - start:
            return stretch
        return stretch.filter(model == models[0] if len(models) == 1 else model.is_in(models))

    def only(self, *models: str) -> Pointwise:
        """Some of the models, in memory."""
        return replace(self, rows=self.collect(self.of(*models)), cautions=[])

    def keeping(self, rows: pl.LazyFrame, **changes: Any) -> Pointwise:
        """With other rows, which are in memory if these are."""
        held = isinstance(self.rows, pl.DataFrame)
        return replace(self, rows=self.collect(rows) if held else rows, **changes)

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        """The streaming engine is the faster one, but takes longer to start than a small job."""
        small = isinstance(self.rows, pl.DataFrame) and self.rows.height < 50_000
        return query.collect(engine="in-memory" if small else "streaming")

    @cached_property
    def aligned(self) -> bool:
        """Whether it is in memory, with one model after another and the same keys in each."""
        rows, count = self.rows, self.first.height
        return isinstance(rows, pl.DataFrame) and all(
            len(span) == count and rows["obs"].slice(span.start, count).equals(self.first["obs"])
            for span in self._spans.values()
        )

    def beside(self, rows: pl.LazyFrame, known: pl.DataFrame) -> pl.LazyFrame:
        """The rows of whole models, in their order, with what is `known` of each `obs`."""
        if not (self.aligned and known["obs"].equals(self.first["obs"])):
            return rows.join(
                known.lazy(), on="obs", how="left", maintain_order="left", build_side="force_right"
            )
        held = rows.collect(engine="in-memory")
        return held.hstack(pl.concat([known.drop("obs")] * (held.height // known.height))).lazy()

    def per_model(
        self, frame: pl.LazyFrame | None = None, /, **aggregates: pl.Expr
    ) -> pl.DataFrame:
        """Aggregates per model and group, of the rows or of a frame with more columns for them."""
        rows = self.frame if frame is None else frame
        if self.by or self._runs is None:
            return self.collect(rows.group_by("model", *self.by).agg(**aggregates))
        # Polars groups by a sorted number several times as fast as by a name.
        runs = rows.with_columns(self._runs).group_by(PRIVATE).agg(pl.first("model"), **aggregates)
        return runs.collect(engine="in-memory").drop(PRIVATE)

    def join(self, left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
        """Join two results of `per_model`."""
        on = ["model", *self.by]
        return left.join(right, on=on, how="left", nulls_equal=True, maintain_order="left")

    def ranked(self, totals: pl.DataFrame, score: pl.Expr) -> pl.DataFrame:
        """Totals with their `rank`, the highest score first in each group; none without one."""
        ordered = totals.sort(*self.by, -score, "model", nulls_last=True)
        place = pl.int_range(pl.len()) % len(self.models) + 1
        return ordered.with_columns(rank=pl.when(score.is_not_null()).then(place))

    def positions(self, ranking: pl.DataFrame) -> NDArray[np.intp]:
        """Where the models of a ranking are in `models`, as a groups × ranks matrix."""
        codes = ranking["model"].cast(pl.Enum(self.models)).to_physical().to_numpy()
        return codes.astype(np.intp).reshape(-1, len(self.models))

    def baseline_rows(self, ranking: pl.DataFrame, baseline: str | None) -> NDArray[np.intp]:
        """For each row of a ranking, the row of its baseline: by default, the best."""
        count = len(self.models)
        if baseline is None:
            return np.arange(ranking.height) // count * count
        if str(baseline) not in self.models:
            raise InputError(
                f"baseline={baseline!r} is not among the models {join_names(self.models)}."
            )
        return np.repeat(np.flatnonzero(ranking["model"] == str(baseline)), count)

    def beside_baseline(
        self,
        ranking: pl.DataFrame,
        baseline: str | None,
        columns: Sequence[str],
        change: Callable[[pl.LazyFrame], pl.LazyFrame] = pl.LazyFrame.lazy,
    ) -> pl.LazyFrame:
        """Each row, after any `change`, with the baseline's `columns` as `base_<name>`."""
        chosen = ranking["model", *self.by][np.unique(self.baseline_rows(ranking, baseline))]
        base = change(self.of(*chosen["model"].unique()))
        if chosen["model"].n_unique() > 1:
            base = base.join(chosen.lazy(), on=chosen.columns, how="semi", nulls_equal=True)
        known = self.collect(base.select("obs", pl.col(columns).name.prefix("base_")))
        return self.beside(change(self.frame), known)
