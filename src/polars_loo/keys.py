"""Finding rows by their key, and telling when keys cannot be trusted to match."""

import copy
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.frames import as_integers, as_rows, counts_up
from polars_loo.schema import PRIVATE, Names, as_obs, cast_key, common_key_type, names

_FLOAT32_PRECISION = 2.0**-22
_LONGEST_BLIND_STRETCH = 8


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


def key_of(pointwise: pl.Schema, available: Collection[str]) -> list[str]:
    """The columns of `data` that match the `obs` of a pointwise table."""
    if isinstance(obs := pointwise["obs"], pl.Struct):
        return [field.name for field in obs.fields]
    # A key of another name stands just after `obs`.
    columns = pointwise.names()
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
    """A table with one row per key, in which rows are found by their `obs`.

    Worker threads share it, so each index is set once: the first to finish wins.
    """

    def __init__(
        self, table: pl.DataFrame, key: Sequence[str] = ("obs",), what: str = "data="
    ) -> None:
        if not set(key) <= set(table.columns):
            if "obs" not in table.columns:
                raise InputError(
                    f"{what} has no column {join_names(key)} to match its rows to the "
                    f"observations; it has {join_names(table.columns)}. If its rows are in the "
                    'observations\' order, pass data.with_row_index("obs"), with offset=1 for '
                    "Stan's and R's numbering."
                )
            key = ["obs"]
        self.what = what
        self.table = table if list(key) == ["obs"] else table.with_columns(as_obs(key))
        self._indexes: dict[pl.DataType, _Index] = {}

    def only(self, column: pl.Expr) -> KeyedTable:
        """The keys and one expression, as PRIVATE."""
        narrow = copy.copy(self)
        narrow.table = self.table.select("obs", column.alias(PRIVATE))
        return narrow

    def _index(self, dtype: pl.DataType) -> _Index:
        """Built once, since blocks ask for a few keys at a time."""
        if dtype in self._indexes:
            return self._indexes[dtype]
        known = as_key_type(self.table["obs"], dtype)
        if known.is_empty():
            raise InputError(f"{self.what} is empty. Give it one row for each observation.")
        exact = as_integers(known) is not None
        hashes = _hashes(known, exact)
        order = np.arange(len(known)) if counts_up(known) else np.argsort(hashes)
        hashes = hashes[order]
        if (hashes[1:] == hashes[:-1]).any() and len(
            repeated := known.filter(known.is_duplicated()).drop_nulls().unique().sort()
        ):
            raise InputError(
                f"{self.what} has several rows for observation "
                f"{join_names(repeated, len(repeated))}. Keep one row per observation."
            )
        return self._indexes.setdefault(dtype, _Index(known, hashes, order, exact))

    def find(self, obs: pl.Series) -> tuple[NDArray[np.intp], pl.Series]:
        """A row number for each key, and whether that row really has the key."""
        owners = f"the observations and {self.what}"
        dtype = common_key_type(obs.dtype, self.table["obs"].dtype, owners)
        index, obs = self._index(dtype), as_key_type(obs, dtype)
        rows = index.rows[index.places(obs)]
        found = index.keys[as_rows(rows)]
        return rows, found == obs if index.exact and not obs.has_nulls() else found.eq_missing(obs)

    def rows_for(self, obs: pl.Series, *, strict: bool = True) -> pl.DataFrame:
        """The one row of each key, in that order.

        A key that has none is an error or, unless `strict`, gets nulls: a block cannot word the
        error, since only all keys together show that they are numbered differently.
        """
        if obs.is_empty():
            return self.table.clear()
        known = as_integers(self.table["obs"])
        if known is not None and counts_up(obs) and np.array_equal(obs.to_numpy(), known):
            return self.table
        rows, found = self.find(obs)
        if found.all():
            return self.table[as_rows(rows)]
        if not strict:
            return self.table.select(pl.all().gather(as_rows(rows).set(~found, None)))
        missing = obs.filter(~found).unique(maintain_order=True)
        remedy = offset_between(obs, self.table["obs"], "the observations", self.what)
        raise InputError(
            f"{self.what} has no row for observation {join_names(missing, len(missing))}. "
            + (remedy or "Give it one row for each observation.")
        )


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


def are_positions(keys: pl.Series) -> bool:
    """Whether keys are all the whole numbers from 0, or from 1, up to their last."""
    if not keys.dtype.is_integer() or keys.is_empty() or keys.has_nulls():
        return False
    first, last = cast(int, keys.min()), cast(int, keys.max())
    return first in (0, 1) and keys.n_unique() == last - first + 1


def confirms_pairing(ours: pl.Series, theirs: pl.Series) -> bool:
    """Whether the responses of rows that were paired by position show that none has slipped."""
    if ours.has_nulls() or theirs.has_nulls() or ours.is_empty():
        return False
    # A row that was dropped within a last stretch of equal values would leave no trace.
    last = ours.tail(_LONGEST_BLIND_STRETCH + 1)
    return not differing(ours, theirs).any() and last.n_unique() > 1


def differing(y: pl.Series, other: pl.Series) -> pl.Series:
    """Where two responses differ beyond Float32 precision. A missing value differs from none."""
    if not all(s.dtype.is_numeric() or s.dtype == pl.Boolean for s in (y, other)):
        return (y.cast(pl.String) != other.cast(pl.String)).fill_null(False)
    if not (y.dtype.is_float() or other.dtype.is_float()):
        return (y != other).fill_null(False)
    y, other = y.cast(pl.Float64), other.cast(pl.Float64)
    # A value near 0 that was computed, as by centring, carries the rounding of its larger inputs.
    typical = other.filter(other.is_finite()).abs().median() or 0.0
    tolerance = _FLOAT32_PRECISION * other.abs().clip(typical)  # type: ignore[arg-type]
    return ((y - other).abs().fill_nan(0) > tolerance).fill_null(False)


def check_labels_differ(labels: pl.Series, option: str) -> None:
    """Groups whose names look alike were meant as one, or need names that show they are not."""
    if labels.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return
    names = labels.unique().drop_nulls().cast(pl.String).sort()
    seen = names.str.normalize("NFC").str.replace_all(r"\p{Cf}", "")
    seen = seen.str.replace_all(r"\s+", " ").str.strip_chars()
    if len(twins := seen.filter(seen.is_duplicated())):
        a, b = names.filter(seen == twins[0]).head(2)
        raise InputError(
            f"{option} has the groups {a!a} and {b!a} in column {labels.name!r}, which differ only "
            "in spaces or in characters that do not show. Spell them alike if they are one group, "
            "or else rename one."
        )


def in_common_order(keys: pl.Series) -> pl.Series:
    """Keys that sort alike whatever their type, as an Enum's do not."""
    if keys.dtype == pl.Struct:
        return pl.DataFrame(list(map(in_common_order, keys.struct.unnest()))).to_struct(keys.name)
    return keys.cast(pl.String) if keys.dtype in (pl.Enum, pl.Categorical) else keys
