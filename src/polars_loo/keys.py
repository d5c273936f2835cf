"""Matching the rows of `data=` to observations, by key."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.frames import as_integers, as_rows, counts_up, no_rows
from polars_loo.schema import PRIVATE, Names, as_obs, cast_key, common_key_type, names


def as_frame(table: Any, what: str = "data=") -> pl.DataFrame | pl.LazyFrame:
    """A Polars frame from any table in memory."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table
    if type(table).__module__.startswith("pandas"):
        named_index = any(name is not None for name in table.index.names)
        return pl.from_pandas(table, include_index=named_index)
    if hasattr(table, "__arrow_c_stream__") or isinstance(table, dict):
        return pl.DataFrame(table)
    raise InputError(f"{what} takes a table, such as a Polars frame, not {type(table).__name__}.")


def with_default_key(table: pl.DataFrame, obs: Names | None) -> tuple[pl.DataFrame, list[str]]:
    """The table and its key: what `obs=` names, else `obs`, else the row number from 0."""
    key = names(obs) or ["obs"]
    if obs is None and "obs" not in table.columns:
        return table.with_columns(obs=pl.int_range(pl.len())), key
    if missing := [name for name in key if name not in table.columns]:
        raise InputError(
            f"The data has no column {join_names(missing)}, which obs= names; it has "
            f"{join_names(table.columns)}."
        )
    return table, key


def key_of(pointwise: pl.Schema, data: Any) -> list[str]:
    """The columns of `data` that match the `obs` of a pointwise table."""
    if isinstance(obs := pointwise["obs"], pl.Struct):
        return [field.name for field in obs.fields]
    # A key of another name stands just after `obs`.
    columns, available = pointwise.names(), as_frame(data).collect_schema()
    beside = columns[columns.index("obs") + 1 :][:1]
    named = beside and beside[0] in available and pointwise[beside[0]] == obs
    return beside if named and "obs" not in available else ["obs"]


class _Index(NamedTuple):
    keys: pl.Series
    hashes: NDArray[Any]
    """Sorted."""
    rows: NDArray[np.intp]
    """The row of each hash."""
    exact: bool
    """Whether the keys are integers, which serve as their own hashes."""

    def places(self, obs: pl.Series) -> NDArray[Any]:
        """Where each key is among the hashes, if it is there at all."""
        hashes, low, high = _hashes(obs, self.exact), self.hashes[0], self.hashes[-1]
        if self.exact and int(high) - int(low) + 1 == len(self.hashes):
            return np.minimum(np.maximum(hashes, low), high).astype(np.intp) - low.astype(np.intp)
        return np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)


def _hashes(keys: pl.Series, exact: bool) -> NDArray[Any]:
    return ((keys.fill_null(0) if keys.has_nulls() else keys) if exact else keys.hash()).to_numpy()


class KeyedTable:
    """A table with one row per observation, of which only the schema is read until it is used.

    Worker threads share it, so what it reads or builds is set once: the first to finish wins.
    """

    def __init__(self, table: Any, key: Sequence[str], what: str = "data=") -> None:
        frame = as_frame(table, what)
        columns = frame.collect_schema().names()
        if not set(key) <= set(columns):
            if "obs" not in columns:
                raise InputError(
                    f"{what} has no column {join_names(key)} to match its rows to the "
                    f"observations; it has {join_names(columns)}. If its rows are in the "
                    'observations\' order, pass data.with_row_index("obs"), with offset=1 for '
                    "Stan's and R's numbering."
                )
            key = ["obs"]
        self._what = what
        self._frame = frame if list(key) == ["obs"] else frame.with_columns(as_obs(key))
        self._read: list[pl.DataFrame] = []
        self._indexes: dict[pl.DataType, _Index] = {}
        self.schema = self._frame.collect_schema()

    def table(self) -> pl.DataFrame:
        """Always the same frame, though a lazy one may give its rows in any order."""
        if isinstance(self._frame, pl.DataFrame):
            return self._frame
        if not self._read:
            self._read.append(self._frame.collect())
        return self._read[0]

    def _index(self, dtype: pl.DataType) -> _Index:
        """Built once, since blocks ask for a few keys at a time."""
        if dtype in self._indexes:
            return self._indexes[dtype]
        known = as_key_type(self.table()["obs"], dtype)
        if known.is_empty():
            raise InputError(f"{self._what} is empty. Give it one row for each observation.")
        exact = as_integers(known) is not None
        hashes = _hashes(known, exact)
        order = np.arange(len(known)) if counts_up(known) else np.argsort(hashes)
        hashes = hashes[order]
        if (hashes[1:] == hashes[:-1]).any() and len(
            repeated := known.filter(known.is_duplicated()).drop_nulls().unique().sort()
        ):
            raise InputError(
                f"{self._what} has several rows for observation "
                f"{join_names(repeated, len(repeated))}. Keep one row per observation."
            )
        return self._indexes.setdefault(dtype, _Index(known, hashes, order, exact))

    def find(self, obs: pl.Series) -> tuple[NDArray[np.intp], pl.Series]:
        """A row number for each key, and whether that row really has the key."""
        dtype = common_key_type(obs.dtype, self.schema["obs"], f"the observations and {self._what}")
        index, obs = self._index(dtype), as_key_type(obs, dtype)
        rows = index.rows[index.places(obs)]
        found = index.keys[as_rows(rows)]
        return rows, found == obs if index.exact and not obs.has_nulls() else found.eq_missing(obs)

    def evaluate(self, *columns: pl.Expr) -> pl.DataFrame:
        """These expressions for every row of `table`."""
        return _evaluated(self.table(), columns)

    def rows_for(self, obs: pl.Series, *columns: pl.Expr) -> pl.DataFrame:
        """The one row of each key, in that order: all its columns, or these expressions."""
        if obs.is_empty():
            return _evaluated(no_rows(self.schema), columns).clear()
        table, wanted = self.table(), self.evaluate(*columns)
        known = as_integers(table["obs"])
        if known is not None and counts_up(obs) and np.array_equal(obs.to_numpy(), known):
            return wanted
        rows, found = self.find(obs)
        if not found.all():
            missing = obs.filter(~found).unique(maintain_order=True)
            remedy = offset_between(obs, table["obs"], "the observations", self._what)
            raise InputError(
                f"{self._what} has no row for observation {join_names(missing, len(missing))}. "
                + (remedy or "Give it one row for each observation.")
            )
        return wanted[as_rows(rows)]


def data_by_model(rows: pl.DataFrame, what: str) -> dict[str | None, KeyedTable]:
    """Each model's rows; all under None if no column tells the models apart."""
    if "model" not in rows.columns:
        return {None: KeyedTable(rows, ["obs"], what)}
    return {
        part["model"][0]: KeyedTable(part, ["obs"], what) for part in rows.partition_by("model")
    }


def _evaluated(table: pl.DataFrame, columns: Sequence[pl.Expr]) -> pl.DataFrame:
    if all(column.meta.is_column() for column in columns):
        return table[[column.meta.output_name() for column in columns]] if columns else table
    # Beside a column, a constant is repeated for each row.
    return table.select(pl.col("obs").alias(PRIVATE * 2), *columns).drop(PRIVATE * 2)


def as_key_type(obs: pl.Series, dtype: pl.DataType) -> pl.Series:
    if obs.dtype == dtype:
        return obs
    if not isinstance(dtype, pl.Struct):
        return obs.cast(dtype)
    return obs.to_frame("obs").select(cast_key(pl.col("obs"), dtype)).to_series()


def offset_between(ours: pl.Series, theirs: pl.Series, us: str, them: str) -> str | None:
    """A remedy, if two sets of keys differ only in where they start counting."""
    if not (ours.dtype.is_integer() and theirs.dtype.is_integer() and len(ours) and len(theirs)):
        return None
    a, b = (keys.drop_nulls().unique().sort().cast(pl.Int128) for keys in (ours, theirs))
    if len(a) != len(b) or not ((b - a) == b[0] - a[0]).all():
        return None
    return (
        f"The keys of {us} run {a[0]}…{a[-1]} and those of {them} {b[0]}…{b[-1]}: an offset of "
        f"{b[0] - a[0]}. Arrays count from 0, Stan and R from 1; shift one side's keys."
    )
