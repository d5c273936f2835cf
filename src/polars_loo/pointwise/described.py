"""The columns that describe observations for a total: `by=`, `cluster=` and `counts=`."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from polars_loo.errors import InputError, join_names, shown
from polars_loo.keys import check_labels_differ
from polars_loo.pointwise.table import COUNT, GROUPING, Pointwise
from polars_loo.schema import POINTWISE, PREDICTED_CLASS, Names, col, names

_MOST_COUNTED = 2**53


def find_column(
    option: str, name: object, own: pl.Schema, of_data: pl.Schema
) -> tuple[pl.Expr, bool]:
    """The column that an option names, of the table, its key or `data`; and if it is the last."""
    if not isinstance(name, str):
        raise InputError(f"{option}= takes the name of a column. Add the column first.")
    if name in own or name in of_data:
        return col(name), name not in own
    if name in _key_fields(own):
        return pl.col("obs").struct.field(name), False
    raise InputError(
        f"{option}= names {name!r}, but the table has no such column; there are "
        f"{join_names(dict.fromkeys([*of_data, *own]), most=24)}. Pass data= with one row per "
        "observation and that column."
    )


def _key_fields(schema: pl.Schema) -> list[str]:
    return [field.name for field in getattr(schema["obs"], "fields", [])]


class Described(NamedTuple):
    """Under private names, an option may name any column, even one that a verb computes with."""

    by: Mapping[str, str]
    """From the private name to the user's."""
    cluster: Mapping[str, str]
    counts: Mapping[str, str]

    @classmethod
    def of(cls, by: Names | None, cluster: Names | None, counts: str | None) -> Described:
        if not isinstance(counts, str | None):
            raise InputError("counts= takes the name of one column. Add the column first.")
        if not isinstance(cluster, str | list | tuple | None):
            raise InputError("cluster= takes the names of columns. Add the columns first.")
        found = []
        for option, given in zip(cls._fields, (by, cluster, counts), strict=True):
            if "model" in names(given):
                raise InputError(
                    f"{option}= describes the observations, so it cannot be 'model'. Leave it out."
                )
            found.append(
                {f"{option} {n}": name for n, name in enumerate(dict.fromkeys(names(given)))}
            )
        return cls(*found)

    @property
    def names(self) -> list[str]:
        return [name for option in self for name in option.values()]

    def columns(
        self, own: pl.Schema, of_data: pl.Schema
    ) -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
        """By their private names, those to select from the table and those to join from `data`."""
        # `data=` knows the observations best: a stored model may lack a column.
        rest = pl.Schema({n: t for n, t in own.items() if n == "obs" or n not in of_data})
        found: tuple[dict[str, pl.Expr], dict[str, pl.Expr]] = {}, {}
        for option, aliases in self._asdict().items():
            for alias, name in aliases.items():
                column, is_of_data = find_column(option, name, rest, of_data)
                found[is_of_data][alias] = column
        return found

    def groupings(self, own: pl.Schema) -> dict[str, pl.Expr]:
        """What may cluster the rows if the user names nothing: parts of the key, and factors."""
        if self.cluster:
            return {}
        found = {name: pl.col("obs").struct.field(name) for name in _key_fields(own)}
        found |= {
            name: col(name)
            for name, dtype in own.items()
            if dtype in (pl.Enum, pl.Categorical)
            and name not in ("obs", "y", PREDICTED_CLASS, *POINTWISE)
        }
        return {GROUPING + n: column for n, column in found.items() if n not in self.by.values()}

    def checked(self, table: Pointwise) -> Pointwise:
        """A `matched` table, without the rows that count for nothing."""
        for option, aliases in self._asdict().items():
            for alias, name in aliases.items():
                check_labels_differ(table.first[alias].alias(name), f"{option}=")
                if option != "by":
                    _check_shared(table, option, alias, name)
        if not self.counts:
            return table
        _check_counts(table.first, self.counts[COUNT])
        rows = table.frame.with_columns(pl.col(COUNT).cast(pl.Int64)).filter(pl.col(COUNT) > 0)
        return table.keeping(rows)


def _check_shared(table: Pointwise, option: str, alias: str, name: str) -> None:
    """That every observation has a value, and the same in each model."""
    value = pl.col(alias)
    lacking = value.fill_nan(None) if table.first[alias].dtype.is_float() else value
    checksum = ((pl.col("obs").hash() ^ value.hash(1)) // 2**32).sum()
    facts = table.frame.group_by("model").agg(lacks=lacking.is_null().any(), checksum=checksum)
    found = table.collect(facts).sort("model")
    if found["lacks"].any():
        model = found.filter("lacks")["model"][0]
        obs = table.collect(table.of(model).filter(lacking.is_null()))["obs"].sort()
        raise InputError(
            f"{option}=: model {model!r} has no {name!r} for observation "
            f"{join_names(obs, len(obs))}. Pass data= with a value for every observation."
        )
    if others := found.filter(found["checksum"] != found["checksum"][0])["model"].to_list():
        both = table.collect(table.of(others[0])).join(table.first["obs", alias], on="obs")
        obs = both.filter(value != pl.col(f"{alias}_right"))["obs"].sort()
        raise InputError(
            f"Models {table.models[0]!r} and {others[0]!r} differ in {name!r} for observation "
            f"{join_names(obs, len(obs))}. A {option}= column must describe the observation: "
            "take it from data=."
        )


def _check_counts(rows: pl.DataFrame, name: str) -> None:
    if not (dtype := rows[COUNT].dtype).is_numeric():
        raise InputError(
            f"counts= names {name!r}, which is {dtype}, not numbers. Cast it to Int64."
        )
    counts = rows[COUNT].cast(pl.Float64)
    if (odd := rows.filter((counts < 0) | (counts != counts.floor())).sort("obs")).height:
        raise InputError(
            f"counts=: {name!r} is {odd[COUNT][0]} for observation {shown(odd['obs'][0])}. A count "
            "says how many identical observations a row stands for, so it is a whole number from "
            "0. Survey weights are not counts."
        )
    if not 0 < counts.sum() <= _MOST_COUNTED:
        raise InputError(
            f"counts=: {name!r} adds up to {counts.sum():g} observations. Name the column that "
            "says how many each row stands for."
        )
