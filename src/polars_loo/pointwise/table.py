"""The rows of a pointwise table, checked to hold the same observations for every model.

Over a table that is not in memory, all passes stream, and hold one model's rows at most.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import compress
from typing import NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names, shown
from polars_loo.frames import all_distinct, each_model
from polars_loo.keys import offset_between
from polars_loo.schema import check_model_count

# Up to so many rows, Polars' streaming engine takes longer to start than to run.
_SMALL = 50_000
# From so many rows per model, a query for each is faster than grouping by their names.
_LONG = 2**14

Pieces = pl.LazyFrame | list[pl.LazyFrame]
"""Rows in one frame, or in a frame for each model."""


def is_invalid(name: str) -> pl.Expr:
    """An elpd of −inf is a verdict: the model gave the observation no probability."""
    value = pl.col(name).cast(pl.Float64)
    return ~(value < float("inf") if name == "elpd" else value.is_finite()).fill_null(False)


def strict_sum(value: pl.Expr) -> pl.Expr:
    """A total that is null if any term is."""
    return pl.when(value.null_count() == 0).then(value.sum())


def _side_by_side(table: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The rows of each model, if one follows another with the same keys in the same order."""
    if table.is_empty() or table["model"].has_nulls():
        return {}
    _, first = next(each_model(table))
    parts: dict[str, pl.DataFrame] = {}
    for part in [] if table.height % first.height else table.iter_slices(first.height):
        models = part["model"]
        alike = (models == models.slice(0, 1)).all() and part["obs"].equals(first["obs"])
        if not alike or parts.setdefault(models[0], part) is not part:
            return {}
    return parts


class Rows:
    def __init__(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        by: Mapping[str, str],
        needed: Sequence[str],
        *,
        drop_unmatched: bool,
        cleanup: ExitStack,
    ) -> None:
        self.frame, self.by, self.cleanup = frame.lazy(), list(by), cleanup
        self.columns = set(frame.collect_schema())
        self._by_names, self._needed, self._drop = list(by.values()), needed, drop_unmatched
        self._small = isinstance(frame, pl.DataFrame) and frame.height <= _SMALL
        self.aligned = _side_by_side(frame) if isinstance(frame, pl.DataFrame) else {}
        """Each model's rows, if they match by position, as the verbs' results do. Else empty."""
        self.models: list[str] = []
        """Sorted; known, like `first`, once `totals` has run."""
        self.first = pl.DataFrame()
        """The rows of the first model."""
        self.with_response: list[str] = []

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        return query.collect(engine="in-memory" if self._small else "streaming")

    def of(self, model: str) -> pl.DataFrame:
        if self.aligned:
            return self.aligned[model]
        if model == self.models[0] and self.first.height:
            return self.first
        return self.collect(self.frame.filter(pl.col("model") == model))

    def _apart(self) -> list[pl.DataFrame]:
        """The rows of each model, if they are best summed up one model at a time."""
        parts = list(self.aligned.values())
        return parts if parts and not self.by and parts[0].height >= _LONG else []

    def beside(self, frame: pl.LazyFrame, known: pl.DataFrame, *, in_order: bool) -> Pieces:
        """Each row of `frame` with what is known of its `obs`.

        `in_order` says that `frame` is `self.frame`, and that `known` is in the order of `of`.
        """
        if self.aligned and in_order:
            added, count = [c for c in known if c.name != "obs"], len(self.aligned)
            return [part.hstack(added).lazy() for part in self._apart()] or frame.with_columns(
                pl.concat([column] * count, rechunk=True) for column in added
            )
        return frame.join(
            known.lazy(), on="obs", how="left", maintain_order="left", build_side="force_right"
        )

    def positions(self, ranking: pl.DataFrame) -> NDArray[np.intp]:
        """Where the models of a ranking are in `models`, as a groups × ranks matrix."""
        place = {model: number for number, model in enumerate(self.models)}
        codes = np.array([place[model] for model in ranking["model"].to_list()], np.intp)
        return codes.reshape(-1, len(self.models))

    def per_model(self, rows: Pieces, **aggregates: pl.Expr) -> pl.DataFrame:
        if isinstance(rows, pl.LazyFrame):
            return self.collect(rows.group_by("model", *self.by).agg(**aggregates))
        model = pl.col("model").first()
        return pl.concat(part.select(model, **aggregates) for part in rows).collect(
            engine="in-memory"
        )

    def join(self, left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
        """Join two results of `per_model`."""
        return left.join(
            right, on=["model", *self.by], how="left", nulls_equal=True, maintain_order="left"
        )

    def totals(self, **aggregates: pl.Expr) -> pl.DataFrame:
        """`n_obs` and the aggregates per model and group, from a pass that checks the rows."""
        invalid = pl.any_horizontal(pl.col("obs").is_null(), *map(is_invalid, self._needed))
        # Sets of keys are compared by a checksum; the slow search runs only to explain a fault.
        matched = self.aligned and not self.by
        totals = self.per_model(
            [part.lazy() for part in self._apart()] or self.frame,
            n_obs=pl.len(),
            invalid=invalid.sum(),
            checksum=pl.len() if matched else (pl.col("obs").hash() & 0xFFFFFFFF).sum(),
            **({"responses": pl.col("y").count()} if "y" in self.columns else {}),
            **aggregates,
        )
        if totals.is_empty():
            raise InputError("The pointwise table is empty. Check any filter before this step.")
        if totals["model"].has_nulls():
            raise InputError("Column 'model' has nulls. Name the model of every row.")
        if totals["invalid"].sum():
            self._report_invalid()
        models = totals["model"].to_list()
        self.models = sorted(set(models))
        check_model_count(len(self.models))
        self.first = pl.DataFrame()
        self.first = self.of(self.models[0])
        if not ((matched or self._groups_agree(totals)) and all_distinct(self.first["obs"])):
            self._reconcile(totals)
            return self.totals(**aggregates)
        if "y" in self.columns:
            self.with_response = sorted(set(compress(models, totals["responses"].to_list())))
        return totals["model", *self.by, "n_obs", *aggregates]

    def _groups_agree(self, totals: pl.DataFrame) -> bool:
        """Whether all models have the same groups, with the same keys in them."""
        groups = totals[*self.by, "n_obs", "checksum"].n_unique()
        own = (totals["model"] == self.models[0]).sum()
        return totals.height == groups * len(self.models) and own == groups

    def _report_invalid(self) -> NoReturn:
        for name in "obs", *self._needed:
            test = pl.col("obs").is_null() if name == "obs" else is_invalid(name)
            found = self.frame.filter(test).head(10_000).collect().sort("model", "obs")
            if found.height:
                break
        model, value = found["model"][0], found[name][0]
        obs = found.filter(model=model)["obs"]
        where = "a row" if name == "obs" else f"observation {join_names(obs, len(obs))}"
        raise InputError(
            f"Model {model!r}: {name!r} is {'null' if value is None else value} for {where}. "
            "Compute those rows again, or remove these observations from every model."
        )

    def _reconcile(self, totals: pl.DataFrame) -> None:
        """Say how the models' observations differ, or keep the shared ones if that was asked."""
        signatures = {
            model: rows.drop("model").sort(pl.all()).hash_rows().to_list()
            for (model,), rows in totals["model", *self.by, "n_obs", "checksum"].group_by("model")
        }
        kinds = {tuple(signatures[model]): model for model in reversed(self.models)}
        shared, first = self.first["obs", *self.by], self.models[0]
        for model in sorted(kinds.values()):
            rows = self.of(model)["obs", *self.by]
            if len(repeated := rows["obs"].filter(rows["obs"].is_duplicated()).unique().sort()):
                raise InputError(
                    f"Model {model!r} has several rows for observation "
                    f"{join_names(repeated, len(repeated))}. Keep one row per model and "
                    "observation; give different models different names."
                )
            both = shared.join(rows, on="obs", maintain_order="left")
            if not self._drop and not both.height == shared.height == rows.height:
                raise _unmatched(first, shared, model, rows)
            for column, name in zip(self.by, self._by_names, strict=True):
                if len(odd := both.filter(both[column].ne_missing(both[f"{column}_right"]))["obs"]):
                    raise InputError(
                        f"Models {first!r} and {model!r} differ in {name!r} for observation "
                        f"{shown(odd[0])}. A by= column must describe the observation: take it "
                        "from data=."
                    )
            shared = both[shared.columns]
        if shared.is_empty():
            raise InputError(
                "The models have no observation in common. Check that their keys are alike."
            )
        self.frame = self.frame.join(shared.lazy().select("obs"), on="obs", how="semi")
        self.aligned, self._drop = {}, False


def _unmatched(a: str, a_rows: pl.DataFrame, b: str, b_rows: pl.DataFrame) -> InputError:
    lacks = []
    for model, own, other in (a, a_rows, b_rows), (b, b_rows, a_rows):
        if len(missing := other.join(own, on="obs", how="anti")["obs"].sort()):
            lacks.append(f"{model!r} lacks {join_names(missing, len(missing))}")
    remedy = offset_between(a_rows["obs"], b_rows["obs"], repr(a), repr(b)) or (
        'Score all models on the same ones, or pass unmatched="drop" to use those that they share. '
        "Do not drop unreliable rows: that can reverse a ranking. Repair them with "
        "plo.moment_match or plo.reloo."
    )
    return InputError(f"The models have different observations: {'; '.join(lacks)}. {remedy}")
