"""Opening a pointwise table for a chart or the report, with the columns to show."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import polars as pl

from polars_loo.errors import InputError, check_choice
from polars_loo.frames import as_frame
from polars_loo.pointwise.described import Described, find_column
from polars_loo.pointwise.inputs import as_pointwise, keyed_data, opened
from polars_loo.pointwise.table import Pointwise
from polars_loo.runtime.lazy import stream
from polars_loo.runtime.spill import SpilledFrames
from polars_loo.schema import Names, col, names
from polars_loo.verbs.read.scan import scan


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
    described: Described | None = None,
    maker: str = "loo",
) -> Iterator[Pointwise]:
    """The columns `x` and `label`, of the table or of `data`, become `along` and `label`."""
    frame = as_pointwise(table, verb, needed, maker)
    own = frame.collect_schema()
    keyed = keyed_data(data, own, described.names if described else ())
    of_data = keyed.table.schema if keyed else pl.Schema()
    selected = {name: col(name) for name in ("model", "obs", *needed, *optional) if name in own}
    joined: dict[str, pl.Expr] = {}
    if described:
        of_table, joined = described.columns(own, of_data)
        selected |= of_table | described.groupings(own)
    for option, alias, name in ("x", "along", x), ("label", "label", label):
        if name is None:
            continue
        column, is_of_data = find_column(option, name, own, of_data)
        if is_of_data:
            joined[alias] = column
        else:
            selected[alias] = column
    frame = frame.select(column.alias(name) for name, column in selected.items())
    with ExitStack() as cleanup:
        rows = opened(table, frame, cleanup, keyed, joined)
        check_models(pl.Series(rows.models_as_given, dtype=pl.String), verb)
        yield rows


def rereadable(table: Any) -> Any:
    """An Arrow stream, which can be read only once, as a frame; anything else as it is."""
    if isinstance(table, dict):
        return {name: rereadable(member) for name, member in table.items()}
    return as_frame(table) if hasattr(table, "__arrow_c_stream__") else table


def staged_parameters(posterior: Any, cleanup: ExitStack) -> pl.LazyFrame:
    """A long table of parameters that is read once, and lasts until `cleanup` closes."""
    frame = scan(posterior, kind="parameters")
    return cleanup.enter_context(closing(SpilledFrames(stream(frame)))).as_frame(
        frame.collect_schema()
    )


def check_models(models: pl.Series, verb: str) -> None:
    if models.is_empty():
        raise InputError(f"plo.{verb} was given an empty table. Check any filter before this step.")
    if models.has_nulls():
        raise InputError("Column 'model' has nulls. Name the model of every row.")
