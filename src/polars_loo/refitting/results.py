"""Building a pointwise table from refits: the response, the covariates, and earlier work."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.keys import KeyedTable
from polars_loo.observations import Observations, Response, Wanted
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.refitting.leaks import flag_leaks
from polars_loo.schema import POINTWISE, stack_models
from polars_loo.scoring.table import with_covariates, with_key_columns


def named_response(observations: Observations, y: Response) -> tuple[Observations, Wanted | None]:
    """An array is in the order of the data's rows, which a single fit does not know."""
    if y is None or isinstance(y, str | pl.Expr):
        return observations, y
    assert observations.data
    table = observations.data.table
    column = Observations(["obs"], table, y=y).y
    assert column
    values = column.of("", table["obs"]).alias("y")
    return Observations(observations.key, table.with_columns(values)), "y"


def task_rows(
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
    if "diag_sampler" not in table.columns:  # As in a table that version 0.1 saved.
        table = table.with_columns(diag_sampler=pl.lit(None, pl.String))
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
    return table if covariates is None else with_covariates(table, covariates)
