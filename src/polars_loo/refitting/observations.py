"""Which observations there are, which of them are scored together, and how a refit is told."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.keys import KeyedTable, as_frame, with_default_key
from polars_loo.schema import PRIVATE, Names, as_obs, col, names
from polars_loo.scoring.groups import digest


@dataclass(frozen=True)
class Observations:
    """A table with one row for each, sorted by its column `obs`."""

    table: pl.DataFrame
    key: Sequence[str]

    @classmethod
    def of(cls, data: Any, obs: Names | None, what: str = "data=") -> Observations:
        table = as_frame(data, what).lazy().collect()
        if (key := names(obs)) in ([], ["obs"]):
            table, key = with_default_key(table, None)
        known = KeyedTable(table, key, what)
        keys = known.table()["obs"].sort()
        if keys.is_empty() or keys.has_nulls():
            raise InputError(f"{what} is empty or has a null key. Give each observation a row.")
        return cls(known.rows_for(keys), key)

    @property
    def obs(self) -> pl.Series:
        return self.table["obs"]

    def keys(self, obs: pl.Series) -> pl.DataFrame:
        """What `refit` is given: the key columns under their own names."""
        return obs.struct.unnest() if obs.dtype == pl.Struct else obs.to_frame(self.key[0])

    def labels(self, columns: Names, option: str) -> pl.Series:
        """One value per observation from some columns: its group, its fold or its time."""
        table = self.table
        if self.obs.dtype == pl.Struct:
            table = table.hstack([c for c in self.obs.struct.unnest() if c.name not in table])
        if not names(columns) or not set(names(columns)) <= set(table.columns):
            raise InputError(
                f"{option} names {join_names(names(columns))}, but the columns at hand are "
                f"{join_names(table.columns, most=12)}. Pass data= with one row per observation."
            )
        unknown = pl.any_horizontal(col(name).is_null() for name in names(columns))
        if len(lost := table.filter(unknown)["obs"]):
            raise InputError(
                f"{option} is null for observation {join_names(lost, len(lost))}. Give each a "
                "value."
            )
        return table.select(as_obs(names(columns))).to_series()


def group_target(group: Names, labels: pl.Series) -> str:
    """The `target` that `loo(group=...)` gives these groups."""
    sizes = labels.to_frame(PRIVATE).group_by(PRIVATE).len()
    return f"group({', '.join(names(group))}; {digest(sizes)})"
