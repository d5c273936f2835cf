"""What is known of each observation besides its draws: from `data=`, or from the source."""

from typing import Any

import polars as pl

from ..data import Data
from ..errors import InputError, listed
from ..schema import PRIVATE, col, key_parts
from ..sources import Source


class Facts:
    def __init__(self, source: Source, data: Any) -> None:
        self.source = source
        self.data = None if data is None else Data(data, source.key.names())

    def has(self, name: str) -> bool:
        return name in self.source.extras or bool(self.data and name in self.data.schema)

    def column(
        self, table: pl.DataFrame, wanted: str | pl.Expr, option: str, *, own_first: bool = False
    ) -> pl.Series:
        """A column or an expression for the rows of a table with `model` and `obs`."""
        expr = col(wanted) if isinstance(wanted, str) else wanted
        roots = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(expr.meta.root_names()))
        own, key = set(roots) <= set(self.source.extras), self.source.key.names()
        if self.data and set(roots) <= set(self.data.schema) and not (own and own_first):
            return self.data.rows_for(table["obs"], expr).to_series()
        if own:
            return self._own(table, roots, expr)
        if set(roots) <= set(key):
            return table.select(**key_parts(key)).select(expr).to_series()
        known = dict.fromkeys([*key, *(self.data.schema if self.data else ()), *self.source.extras])
        raise InputError(
            f"{option} needs the column {listed(roots)}, but only {listed(known, most=12)} "
            "can be found. Pass data= with one row per observation and that column."
        )

    def _own(self, table: pl.DataFrame, roots: list[str], expr: pl.Expr) -> pl.Series:
        if table.is_empty():
            return pl.DataFrame(schema=self.source.extras).select(expr).to_series().clear()
        rows = self.source.lookup(roots)
        if "model" not in rows.columns:
            return Data(rows, ["obs"], self.source.label).rows_for(table["obs"], expr).to_series()
        rows = rows.with_columns(expr.over("model").alias(PRIVATE))
        return table["model", "obs"].join(
            rows, on=["model", "obs"], how="left", maintain_order="left"
        )[PRIVATE]

    def response(self, table: pl.DataFrame, y: str | pl.Expr | None) -> pl.Series | None:
        """`y` as modelled: by default the source's observed data, else the `y` of `data=`."""
        if y is None and not self.has("y"):
            return None
        return self.column(table, "y" if y is None else y, "y=", own_first=y is None).alias("y")
