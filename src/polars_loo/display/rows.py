"""A table with a row per model and observation, read once and then a model at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from polars_loo.errors import InputError, check_choice, join_names
from polars_loo.keys import KeyedTable, as_frame, key_of
from polars_loo.pointwise.flags import DIAGNOSTIC_COLUMNS
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.pointwise.totals import APPROXIMATION
from polars_loo.schema import Names, col, names
from polars_loo.sources import is_lazy
from polars_loo.sources.tables.batches import staged
from polars_loo.verbs.read.scan import scan

FOR_COMPARING = (
    "elpd",
    "p_eff",
    "mcse",
    *DIAGNOSTIC_COLUMNS,
    "y",
    "target",
    "method",
    APPROXIMATION,
)
"""What the comparison verbs read, besides `model` and `obs`."""


class _Part(NamedTuple):
    """Consecutive rows of a table. Knowing where a model lies saves reading all the others."""

    frame: pl.LazyFrame
    spans: dict[str, range]
    """From each model's first row to its last, in the order of the first rows."""

    def around(self, models: Sequence[str]) -> pl.LazyFrame | None:
        """The shortest stretch that holds all rows of these models; None if there are none."""
        if not (spans := [self.spans[name] for name in models if name in self.spans]):
            return None
        start, stop = min(span.start for span in spans), max(span.stop for span in spans)
        return self.frame.slice(start, stop - start)


def _located(frame: pl.LazyFrame) -> _Part:
    row, numbered = pl.col("row"), frame.select("model").with_row_index("row")
    ends = numbered.group_by("model").agg(first=row.min(), last=row.max()).sort("first").collect()
    return _Part(frame, {model: range(first, last + 1) for model, first, last in ends.iter_rows()})


@dataclass(frozen=True)
class ModelRows:
    parts: Sequence[_Part]
    models: list[str]
    """In the order of their first rows."""
    data: KeyedTable | None = None

    @property
    def frame(self) -> pl.LazyFrame:
        return pl.concat(part.frame for part in self.parts)

    @property
    def columns(self) -> set[str]:
        return set(self.frame.collect_schema())

    def pointwise(self) -> pl.LazyFrame:
        """Verbs take this table as they take a store: at once, and on the caller's thread."""
        return self.frame

    def of(self, *models: str) -> pl.LazyFrame:
        stretches = (part.around(models) for part in self.parts)
        rows = pl.concat(stretch for stretch in stretches if stretch is not None)
        model = pl.col("model")
        return rows.filter(model == models[0] if len(models) == 1 else model.is_in(models))

    def chosen(self, models: Names | None) -> list[str]:
        return choose(self.models, models, "models")


def choose(available: Sequence[str], wanted: Names | None, option: str) -> list[str]:
    """Those wanted, in their order; all if none are named."""
    for name in names(wanted):
        check_choice(option, name, available)
    return list(dict.fromkeys(names(wanted) or available))


@contextmanager
def model_rows(
    table: Any,
    verb: str,
    needed: Sequence[str],
    optional: Sequence[str] = (),
    *,
    x: str | None = None,
    label: str | None = None,
    data: Any = None,
    maker: str = "loo",
) -> Iterator[ModelRows]:
    """The columns `x` and `label`, of the table or of `data`, become `along` and `label`."""
    frame = as_pointwise(table, verb, needed, maker)
    own = frame.collect_schema()
    data = None if data is None else as_frame(data)
    matcher = None if data is None else KeyedTable(data, key_of(own, data))
    selected = {name: col(name) for name in ("model", "obs", *needed, *optional) if name in own}
    joined = []
    for option, alias, name in ("x", "along", x), ("label", "label", label):
        if name is None:
            continue
        column, is_of_data = _find(option, name, own, matcher.schema if matcher else pl.Schema())
        if is_of_data:
            joined.append(column.alias(alias))
        else:
            selected[alias] = column
    frame = frame.select(column.alias(name) for name, column in selected.items())
    with ExitStack() as cleanup:
        pieces = staged(frame, cleanup) if is_lazy(table) else [frame]
        parts = [_located(piece.lazy()) for piece in pieces]
        models = list(dict.fromkeys(model for part in parts for model in part.spans))
        check_models(pl.Series(models, dtype=pl.String), verb)
        if matcher and joined:
            parts = _with_data(parts, matcher, joined)
        yield ModelRows(parts, models, matcher)


def _find(option: str, name: object, own: pl.Schema, of_data: pl.Schema) -> tuple[pl.Expr, bool]:
    """The column that an option names, and whether it is one of `data`."""
    if not isinstance(name, str):
        raise InputError(f"{option}= takes the name of a column. Add the column first.")
    if name in own or name in of_data:
        return col(name), name not in own
    if name in [field.name for field in getattr(own["obs"], "fields", [])]:
        return pl.col("obs").struct.field(name), False
    offered = dict.fromkeys([*of_data, *own])
    raise InputError(
        f"{option}={name!r} is not a column; there are {join_names(offered, most=24)}. "
        "Pass data= with one row per observation and that column."
    )


def _with_data(parts: list[_Part], data: KeyedTable, columns: list[pl.Expr]) -> list[_Part]:
    keys = pl.concat(part.frame for part in parts).select(pl.col("obs").unique()).collect()
    found = keys.hstack(data.rows_for(keys["obs"], *columns)).lazy()
    return [
        _Part(frame.join(found, on="obs", how="left", maintain_order="left"), spans)
        for frame, spans in parts
    ]


def rereadable(table: Any) -> Any:
    """An Arrow stream, which can be read only once, as a frame; anything else as it is."""
    if isinstance(table, dict):
        return {name: rereadable(member) for name, member in table.items()}
    return as_frame(table) if hasattr(table, "__arrow_c_stream__") else table


def staged_parameters(posterior: Any, cleanup: ExitStack) -> pl.LazyFrame:
    """A long table of parameters that is read once, and lasts until `cleanup` closes."""
    frame = scan(posterior, kind="parameters")
    return staged(frame, cleanup).as_frame(frame.collect_schema())


def check_models(models: pl.Series, verb: str) -> None:
    if models.is_empty():
        raise InputError(f"plo.{verb} was given an empty table. Check any filter before this step.")
    if models.has_nulls():
        raise InputError("Column 'model' has nulls. Name the model of every row.")
