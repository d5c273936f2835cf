"""The rows of a pointwise table, checked to hold the same observations for every model.

All passes stream, and hold one model's rows at most.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..data import offset_between
from ..errors import InputError, listed, shown
from ..schema import MAX_MODELS


def is_invalid(name: str) -> pl.Expr:
    """An elpd of −inf is a verdict: the model gave the observation no probability."""
    value = pl.col(name).cast(pl.Float64)
    return ~(value < float("inf") if name == "elpd" else value.is_finite()).fill_null(False)


def strict_sum(value: pl.Expr) -> pl.Expr:
    """A total that is null if any term is."""
    return pl.when(value.null_count() == 0).then(value.sum())


class Rows:
    def __init__(
        self,
        frame: pl.LazyFrame,
        by: Mapping[str, str],
        needed: Sequence[str],
        *,
        drop_unmatched: bool,
        cleanup: ExitStack,
    ) -> None:
        self.frame, self.by, self.cleanup = frame, list(by), cleanup
        self.columns = set(frame.collect_schema())
        self._by_names, self._needed, self._drop = list(by.values()), needed, drop_unmatched
        self.models: list[str] = []
        """Sorted; known, like `first`, once `totals` has run."""
        self.first = pl.DataFrame()
        """The rows of the first model."""
        self.with_response: list[str] = []

    def of(self, model: str) -> pl.DataFrame:
        if model == self.models[0] and self.first.height:
            return self.first
        return self.frame.filter(pl.col("model") == model).collect()

    def positions(self, ranking: pl.DataFrame) -> NDArray[np.intp]:
        """Where the models of a ranking are in `models`, as a groups × ranks matrix."""
        codes = ranking["model"].cast(pl.Enum(self.models)).to_physical().to_numpy()
        return codes.reshape(-1, len(self.models)).astype(np.intp)

    def per_model(self, frame: pl.LazyFrame, **aggregates: pl.Expr) -> pl.DataFrame:
        return frame.group_by("model", *self.by).agg(**aggregates).collect()

    def join(self, left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
        """Join two results of `per_model`."""
        return left.join(
            right, on=["model", *self.by], how="left", nulls_equal=True, maintain_order="left"
        )

    def totals(self, **aggregates: pl.Expr) -> pl.DataFrame:
        """`n_obs` and the aggregates per model and group, from a pass that checks the rows."""
        invalid = pl.any_horizontal(pl.col("obs").is_null(), *map(is_invalid, self._needed))
        totals = self.per_model(
            self.frame,
            n_obs=pl.len().cast(pl.Int64),
            invalid=invalid.sum(),
            # Sets of keys are compared by a checksum; the slow search runs only to explain a fault.
            checksum=(pl.col("obs").hash() & 0xFFFFFFFF).sum(),
            responses=pl.col("y").count() if "y" in self.columns else pl.len() * 0,
            **aggregates,
        )
        if totals.is_empty():
            raise InputError("The pointwise table is empty. Check any filter before this step.")
        if totals["model"].has_nulls():
            raise InputError("Column 'model' has nulls. Name the model of every row.")
        if totals["invalid"].sum():
            self._report_invalid()
        self.models = totals["model"].unique().sort().to_list()
        if len(self.models) > MAX_MODELS:
            raise InputError(
                f"There are over {MAX_MODELS:,} models, which is the limit. Check 'model'."
            )
        self.first = pl.DataFrame()
        self.first = self.of(self.models[0])
        groups = totals[*self.by, "n_obs", "checksum"].n_unique()
        alike = (
            totals.height == groups * len(self.models)
            and (totals["model"] == self.models[0]).sum() == groups
        )
        if not alike or self.first["obs"].n_unique() < self.first.height:
            self._reconcile(totals)
            return self.totals(**aggregates)
        self.with_response = (
            totals.filter(totals["responses"] > 0)["model"].unique().sort().to_list()
        )
        return totals.drop("invalid", "checksum", "responses")

    def _report_invalid(self) -> NoReturn:
        for name in "obs", *self._needed:
            test = pl.col("obs").is_null() if name == "obs" else is_invalid(name)
            found = self.frame.filter(test).head(10_000).collect().sort("model", "obs")
            if found.height:
                break
        model, value = found["model"][0], found[name][0]
        obs = found.filter(model=model)["obs"]
        where = "a row" if name == "obs" else f"observation {listed(obs, len(obs))}"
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
                    f"{listed(repeated, len(repeated))}. Keep one row per model and observation; "
                    "give different models different names."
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
        self.frame, self._drop = (
            self.frame.join(shared.lazy().select("obs"), on="obs", how="semi"),
            False,
        )


def _unmatched(a: str, a_rows: pl.DataFrame, b: str, b_rows: pl.DataFrame) -> InputError:
    lacks = []
    for model, own, other in (a, a_rows, b_rows), (b, b_rows, a_rows):
        if len(missing := other.join(own, on="obs", how="anti")["obs"].sort()):
            lacks.append(f"{model!r} lacks {listed(missing, len(missing))}")
    remedy = offset_between(a_rows["obs"], b_rows["obs"], repr(a), repr(b)) or (
        'Score all models on the same ones, or pass unmatched="drop" to use those that they share. '
        "Do not drop unreliable rows: that can reverse a ranking. Repair them with "
        "plo.moment_match or plo.reloo."
    )
    return InputError(f"The models have different observations: {'; '.join(lacks)}. {remedy}")
