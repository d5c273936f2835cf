"""Building a pointwise table from refits: the response, the covariates, and earlier work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.keys import KeyedTable
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.pointwise.table import strict_sum
from polars_loo.refitting.fits import Fit
from polars_loo.refitting.leaks import flag_leaks
from polars_loo.refitting.observations import Observations
from polars_loo.schema import POINTWISE, col, stack_models
from polars_loo.scoring.table import with_key_columns


@dataclass(frozen=True)
class Response:
    """`y` comes from `data=` if it is named and is there; else from the fit; else from `data=`."""

    of_data: KeyedTable | None
    in_fit: str | pl.Expr | None
    prefers_data: bool

    @classmethod
    def of(cls, observations: Observations, y: str | pl.Expr | None) -> Response:
        expr = y if isinstance(y, pl.Expr) else col(y or "y")
        if not set(expr.meta.root_names()) <= set(observations.table.columns):
            return cls(None, y, False)
        return cls(
            KeyedTable(observations.table.select("obs", y=expr), ["obs"]), None, y is not None
        )

    def totals(self, fit: Fit, labels: pl.Series | None) -> pl.Series | None:
        """`y` of what the fit left out; summed by `labels`, as `Fit.sums` does."""
        y = None if self.prefers_data else fit.response()
        if y is None and self.of_data:
            y = self.of_data.rows_for(fit.left_out)["y"]
        if y is None or labels is None:
            return y
        if labels.is_unique().all():
            return y[labels.arg_sort()]
        if not (y.dtype.is_numeric() or y.dtype == pl.Boolean):
            return None
        rows = pl.DataFrame({"label": labels, "y": y.cast(pl.Float64)})
        return rows.group_by("label").agg(strict_sum(pl.col("y"))).sort("label")["y"]


def as_rows(
    scores: pl.DataFrame, model: str, target: str, y: pl.Series | None, added: Sequence[str]
) -> pl.DataFrame:
    """The columns of a task's result; `added` are the verb's own."""
    rows = scores.with_columns(model=pl.lit(model), target=pl.lit(target)).select(
        "model", "obs", *(pl.col(name).cast(dtype) for name, dtype in POINTWISE.items()), *added
    )
    return rows if y is None else rows.with_columns(y=y)


def earlier_rows(
    resume: Any, verb: str, models: Mapping[str, Any], target: str, units: pl.Series, *added: str
) -> dict[str, pl.DataFrame]:
    """Each model's finished rows in `resume=`, as tasks would have returned them."""
    if resume is None:
        return {}
    table = as_pointwise(resume, verb, ["elpd"], verb).collect()
    columns = ["model", "obs", *POINTWISE, *added]
    if not (
        set(columns) <= set(table.columns)
        and table["target"].eq_missing(target).all()
        and table["model"].is_in(list(models)).all()
        and KeyedTable(units.unique().to_frame("obs"), ["obs"]).find(table["obs"])[1].all()
        and not table["model", "obs"].is_duplicated().any()
    ):
        raise InputError(
            f"resume= is not a table from plo.{verb} for {target} and the models "
            f"{join_names(models)}. Repeat the earlier call exactly, or leave resume= out."
        )
    table = table.select(*columns, *{"y"} & set(table.columns))
    return {str(model): rows for (model,), rows in table.group_by("model")}


def assembled(
    parts: list[pl.DataFrame],
    models: Sequence[str],
    units: pl.Series,
    key: Sequence[str],
    covariates: Observations | None,
) -> pl.DataFrame:
    """Rows in the order of the models and of `units`, with key columns and covariates."""
    table = flag_leaks(stack_models(parts))
    position, _ = KeyedTable(units.to_frame("obs"), ["obs"]).find(table["obs"])
    table = table.sort(pl.col("model").cast(pl.Enum(models)), pl.Series(position))
    table = with_key_columns(table, key)
    if covariates is None:
        return table
    known = KeyedTable(covariates.table, ["obs"]).rows_for(table["obs"])
    return table.hstack([column for column in known if column.name not in table.columns])
