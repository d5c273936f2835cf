"""A table with a row per model and observation, read once and then a model at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from ..comparison.estimates import APPROXIMATION
from ..comparison.flags import DIAGNOSTIC_COLUMNS
from ..comparison.inputs import as_pointwise
from ..data import Data, as_frame, key_of
from ..errors import InputError, check_choice, listed
from ..schema import Names, col, names
from ..scratch import Staged
from ..sources import is_lazy
from ..sources.batches import stream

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


@dataclass(frozen=True)
class Observations:
    frame: pl.LazyFrame
    models: list[str]
    """In the order of their first rows."""
    data: Data | None = None

    @property
    def columns(self) -> set[str]:
        return set(self.frame.collect_schema())

    def pointwise(self) -> pl.LazyFrame:
        """Verbs take this table as they take a store: at once, and on the caller's thread."""
        return self.frame

    def of(self, *models: str) -> pl.LazyFrame:
        model = pl.col("model")
        return self.frame.filter(model == models[0] if len(models) == 1 else model.is_in(models))

    def chosen(self, models: Names | None) -> list[str]:
        return choose(self.models, models, "models")


def choose(available: Sequence[str], wanted: Names | None, option: str) -> list[str]:
    """Those wanted, in their order; all if none are named."""
    for name in names(wanted):
        check_choice(option, name, available)
    return list(dict.fromkeys(names(wanted) or available))


@contextmanager
def observations(
    table: Any,
    verb: str,
    needed: Sequence[str],
    optional: Sequence[str] = (),
    *,
    x: str | None = None,
    label: str | None = None,
    data: Any = None,
    maker: str = "loo",
) -> Iterator[Observations]:
    """The columns `x` and `label`, of the table or of `data`, become `along` and `label`."""
    frame = as_pointwise(table, verb, needed, maker)
    own = frame.collect_schema()
    data = None if data is None else as_frame(data)
    matcher = None if data is None else Data(data, key_of(own, data))
    fields = [field.name for field in getattr(own["obs"], "fields", [])]
    selected = {name: col(name) for name in ("model", "obs", *needed, *optional) if name in own}
    joined = {}
    for option, alias, name in ("x", "along", x), ("label", "label", label):
        if name is None:
            continue
        if not isinstance(name, str):
            raise InputError(f"{option}= takes the name of a column. Add the column first.")
        if name in own:
            selected[alias] = col(name)
        elif matcher and name in matcher.schema:
            joined[alias] = col(name).alias(alias)
        elif name in fields:
            selected[alias] = pl.col("obs").struct.field(name)
        else:
            offered = dict.fromkeys([*(matcher.schema if matcher else []), *own])
            raise InputError(
                f"{option}={name!r} is not a column; there are {listed(offered, most=24)}. "
                "Pass data= with one row per observation and that column."
            )
    frame = frame.select(**selected)
    with ExitStack() as cleanup:
        if is_lazy(table):
            frame = staged(frame, cleanup)
        models = frame.select(pl.col("model").unique(maintain_order=True)).collect()["model"]
        check_models(models, verb)
        if matcher and joined:
            keys = frame.select(pl.col("obs").unique()).collect()
            found = keys.hstack(matcher.rows_for(keys["obs"], *joined.values()))
            frame = frame.join(found.lazy(), on="obs", how="left")
        yield Observations(frame, models.to_list(), matcher)


def rereadable(table: Any) -> Any:
    """An Arrow stream, which can be read only once, as a frame; anything else as it is."""
    if isinstance(table, dict):
        return {name: rereadable(member) for name, member in table.items()}
    return as_frame(table) if hasattr(table, "__arrow_c_stream__") else table


def staged(frame: pl.LazyFrame, cleanup: ExitStack) -> pl.LazyFrame:
    """Computed now, and kept in memory or in the spill folder until `cleanup` closes."""
    parts = cleanup.enter_context(closing(Staged(stream(frame))))
    return parts.as_frame(frame.collect_schema())


def check_models(models: pl.Series, verb: str) -> None:
    if models.is_empty():
        raise InputError(f"plo.{verb} was given an empty table. Check any filter before this step.")
    if models.has_nulls():
        raise InputError("Column 'model' has nulls. Name the model of every row.")
