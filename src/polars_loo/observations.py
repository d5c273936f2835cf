"""What is known of each observation besides its draws: from `data=`, or from the source."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.frames import each_model
from polars_loo.keys import KeyedTable, data_by_model
from polars_loo.schema import col, key_columns
from polars_loo.sources import Source


def _as_expr(wanted: Any, option: str) -> pl.Expr:
    if isinstance(wanted, str):
        return col(wanted)
    if not (isinstance(wanted, pl.Expr) and wanted.meta.root_names()):
        raise InputError(
            f"{option} takes a column's name, or an expression of columns. Put the values into "
            "data=."
        )
    return wanted


class _Response(NamedTuple):
    keys: KeyedTable
    y: NDArray[np.float64]
    centre: float


class Responses(NamedTuple):
    """`y` for any block, for the statistics that need it. None stands for every model."""

    by_model: dict[str | None, _Response]

    def _own(self, model: str) -> _Response:
        return self.by_model.get(model) or self.by_model[None]

    def centre(self, model: str) -> float:
        """A typical value, from which sums of squares can be taken without cancellation."""
        return self._own(model).centre

    def of(self, model: str, obs: pl.Series) -> NDArray[np.float64]:
        """A key without a row gets NaN; `Facts.response` reports it, knowing all the keys."""
        keys, y, _ = self._own(model)
        rows, found = keys.find(obs)
        return y[rows] if found.all() else np.where(found.to_numpy(), y[rows], np.nan)


class Facts:
    def __init__(self, source: Source, data: Any) -> None:
        self.source = source
        self.data = None if data is None else KeyedTable(data, source.key.names())

    def has(self, name: str) -> bool:
        return name in self.source.extras or bool(self.data and name in self.data.schema)

    def _holders(
        self, expr: pl.Expr, option: str, *, own_first: bool, read: bool = True
    ) -> dict[str | None, KeyedTable]:
        """The table with an expression's columns: one for all models (None), or one each."""
        roots = list(dict.fromkeys(expr.meta.root_names()))
        own = set(roots) <= set(self.source.extras)
        if self.data and set(roots) <= set(self.data.schema) and not (own and own_first):
            return {None: self.data}
        if not own:
            known = dict.fromkeys(
                [*self.source.key, *(self.data.schema if self.data else ()), *self.source.extras]
            )
            raise InputError(
                f"{option} needs the column {join_names(roots)}, but finds only "
                f"{join_names(known, most=12)}. Pass data= with one row per observation and that "
                "column."
            )
        rows = (
            self.source.lookup(roots)
            if read
            else pl.DataFrame(schema={**self.source.extras, "obs": pl.Null})
        )
        return data_by_model(rows, self.source.label)

    def column(
        self, table: pl.DataFrame, wanted: str | pl.Expr, option: str, *, own_first: bool = False
    ) -> pl.Series:
        """A column or an expression, for a table with `obs` that is sorted by `model`."""
        expr, key = _as_expr(wanted, option), self.source.key.names()
        if set(expr.meta.root_names()) <= set(key):
            return pl.DataFrame(key_columns(table["obs"], key)).select(expr).to_series()
        holders = self._holders(expr, option, own_first=own_first, read=table.height > 0)
        if None in holders:
            return holders[None].rows_for(table["obs"], expr).to_series()
        return pl.concat(
            holders[model].rows_for(rows["obs"], expr).to_series()
            for model, rows in each_model(table)
        )

    def response(self, table: pl.DataFrame, y: str | pl.Expr | None) -> pl.Series | None:
        """`y` as modelled: by default the source's observed data, else the `y` of `data=`."""
        if y is None and not self.has("y"):
            return None
        return self.column(table, "y" if y is None else y, "y=", own_first=y is None).alias("y")

    def responses(self, y: str | pl.Expr | None, verb: str) -> Responses:
        expr = _as_expr("y" if y is None else y, "y=")
        found = {}
        for model, data in self._holders(
            expr, f"plo.{verb}, for the observed response,", own_first=y is None
        ).items():
            column = data.evaluate(expr).to_series()
            if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
                raise InputError(
                    f"plo.{verb} needs a numeric response, and y is {column.dtype}. Code it as "
                    "numbers."
                )
            values = column.cast(pl.Float64).to_numpy()
            finite = values[:1000][np.isfinite(values[:1000])]
            keys = KeyedTable(data.table()["obs"].to_frame(), ["obs"])
            found[model] = _Response(keys, values, float(finite.mean()) if len(finite) else 0.0)
        return Responses(found)
