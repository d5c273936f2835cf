"""Leaving out a group of observations at a time."""

import hashlib
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.engine.derived import Summed, summed
from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Scored
from polars_loo.errors import InputError, join_names
from polars_loo.frames import as_rows, distinct, each_model, no_rows, repeated
from polars_loo.keys import KeyedTable
from polars_loo.observations import Facts
from polars_loo.schema import PRIVATE, Names, col, key_columns, names
from polars_loo.scoring.table import Job, Method, with_key_columns
from polars_loo.sources import Source


def digest(table: pl.DataFrame) -> str:
    """A short name for a table's contents that stays the same from one version to the next."""
    while structs := [name for name, dtype in table.schema.items() if dtype == pl.Struct]:
        table = table.unnest(structs, separator=PRIVATE)
    text = table.select(pl.concat_str(pl.all().cast(pl.String), separator="\t").sort()).to_series()
    return hashlib.sha256(text.str.join("\n")[0].encode()).hexdigest()[:8]


class Grouping:
    """Finds the group of each observation, in its key, in `data=` or in the source.

    It is made ready here, before threads share it. Without `read`, only its `schema` is of use.
    """

    def __init__(self, facts: Facts, group: Names, *, read: bool) -> None:
        source, self.names = facts.source, names(group)
        if not self.names:
            raise InputError("group= is empty. Name one column or several.")
        self._key = key = source.key
        nothing = no_rows({"model": pl.String(), "obs": pl.Null()})
        self._others = [name for name in self.names if name not in key]
        self.schema = pl.Schema(
            {
                name: key[name] if name in key else facts.column(nothing, name, "group=").dtype
                for name in self.names
            }
        )
        self._data: KeyedTable | None = None
        if self._others and read:
            if facts.data and set(self._others) <= set(facts.data.schema):
                self._data = facts.data
            else:
                rows = source.lookup(self._others).drop("model", strict=False).unique()
                self._data = KeyedTable(rows, ["obs"], source.label)

    def __call__(self, model: str, obs: pl.Series) -> pl.DataFrame:
        """A key that has no row gets any group; `target` reports it, knowing all the keys."""
        columns = key_columns(obs, self._key.names())
        if self._data:
            rows, table = as_rows(self._data.find(obs)[0]), self._data.table()
            columns |= {name: table[name][rows] for name in self._others}
        return pl.DataFrame([columns[name] for name in self.names])

    def target(self, members: pl.DataFrame) -> str:
        """Check a model's members, and name what leaving out these groups estimates."""
        if self._data:
            rows = self._data.rows_for(members["obs"], *map(col, self._others))
            if any(column.has_nulls() for column in rows):
                lost = members["obs"].filter(reduce(or_, (column.is_null() for column in rows)))
                raise InputError(
                    f"group= is null for observation {join_names(lost, len(lost))}. Give each a "
                    "group."
                )
        firsts, which = distinct(members[PRIVATE])
        sizes = [members[PRIVATE][as_rows(firsts)], pl.Series("len", np.bincount(which))]
        return f"group({', '.join(self.names)}; {digest(pl.DataFrame(sizes))})"


def with_group_targets(table: pl.DataFrame, sums: Summed, prefix: str = "") -> pl.DataFrame:
    """Set the `target` of a pointwise table that was computed from these sums."""
    assert isinstance(sums.grouping, Grouping)
    target = pl.Series("target", [], pl.String)
    for model, rows in each_model(table):
        name = prefix + sums.grouping.target(sums.membership(model))
        target.append(repeated("target", name, pl.String(), rows.height))
    return table.replace_column(table.get_column_index("target"), target)


class GroupJob(Job):
    """Scores the sum of the log-likelihood within each group."""

    def __init__(
        self, source: Source, data: Any, y: str | pl.Expr | None, group: Names, rules: Rules
    ) -> None:
        super().__init__(source, data, y)
        self.group, self.rules = group, rules

    def skippable(self) -> set[str]:
        return {"model"}

    def prepared(self, *, read: bool) -> Source:
        grouping = Grouping(self.facts, self.group, read=read)
        return summed(self.source, grouping, grouping.schema, self.rules)

    def finish(self, source: Source, scored: Scored, method: Method) -> pl.DataFrame:
        assert isinstance(source, Summed)
        table = with_group_targets(method.select(scored.table), source)
        totals = [
            self._total_response(model, rows["obs"], source.membership(model))
            for model, rows in each_model(table)
        ] or [self._total_response("", table["obs"], table["obs"].to_frame())]
        if known := [total for total in totals if total is not None]:
            table = table.hstack([pl.Series("y", np.concatenate(known), nan_to_null=True)])
        return with_key_columns(table, source.key.names())

    def _total_response(
        self, model: str, groups: pl.Series, members: pl.DataFrame
    ) -> NDArray[Any] | None:
        """A group's total is enough to notice models of a different response."""
        rows = members.hstack([repeated("model", model, pl.String(), members.height)])
        y = self.facts.response(rows, self.y)
        if y is None or not (y.dtype.is_numeric() or y.dtype == pl.Boolean):
            return None
        if groups.is_empty():
            return np.zeros(0)
        which, _ = KeyedTable(groups.to_frame(), ["obs"]).find(members[PRIVATE])
        return np.bincount(which, y.cast(pl.Float64).to_numpy(), len(groups))
