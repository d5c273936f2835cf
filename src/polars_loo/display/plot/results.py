"""Taking in a small result table, such as a comparison."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_loo.display.cells import text_of
from polars_loo.display.rows import check_models
from polars_loo.errors import InputError, join_names
from polars_loo.frames import as_frame
from polars_loo.schema import DEFAULT_MODEL


def has_columns(table: Any, *columns: str) -> bool:
    is_table = isinstance(table, pl.DataFrame | pl.LazyFrame)
    return is_table and set(columns) <= set(table.collect_schema())


def result(table: Any, verb: str, needed: Sequence[str], maker: str) -> pl.DataFrame:
    frame = as_frame(table, f"plo.{verb}")
    schema = frame.collect_schema()
    if missing := [name for name in needed if name not in schema]:
        raise InputError(
            f"plo.{verb} needs the column {join_names(missing)}, and the table has "
            f"{join_names(schema, most=12)}. Pass the result of plo.{maker}."
        )
    model = pl.col("model").cast(pl.String) if "model" in schema else pl.lit(DEFAULT_MODEL)
    rows = frame.lazy().with_columns(model=model).collect()
    check_models(rows["model"], verb)
    return rows


def group_columns(columns: list[str], *first_results: str) -> list[str]:
    """The `by` columns, which every verb puts between `model` and its own."""
    after = columns[columns.index("model") + 1 :]
    ends = [after.index(name) for name in first_results if name in after]
    return after[: min(ends, default=0)]


def row_names(rows: pl.DataFrame, by: Sequence[str], verb: str, *more: str) -> pl.Series:
    """A distinct name for each row: its group, if any, then its model."""
    parts = [rows[list(by)].to_dicts()] if by else []
    parts += [rows[name].to_list() for name in ("model", *more)]
    names = pl.Series([" · ".join(map(text_of, row)) for row in zip(*parts, strict=True)])
    if len(repeated := names.filter(names.is_duplicated())):
        raise InputError(
            f"plo.{verb} found several rows for {repeated[0]!r}. Keep one, or put the columns "
            "that tell them apart just after 'model', as by= does."
        )
    return names
