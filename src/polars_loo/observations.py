"""What is known of each observation besides its draws: from its key, `data=` or the source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, counted, join_names, shown
from polars_loo.frames import as_frame, each_model
from polars_loo.keys import (
    KeyedTable,
    are_positions,
    check_labels_differ,
    confirms_pairing,
    differing,
    with_default_key,
)
from polars_loo.schema import PRIVATE, Names, col, key_columns, names, obs_of, obs_type
from polars_loo.sources.base import Block, NoRows, Source
from polars_loo.sources.columns import find_column

type Wanted = str | pl.Expr
type Response = Wanted | Sequence[float] | NDArray[Any] | pl.Series | None
"""What `y=` takes."""


@dataclass(frozen=True)
class Column:
    """One thing that is known of each observation. It is small enough to send to a worker."""

    expr: pl.Expr
    key: Sequence[str]
    tables: Mapping[str | None, KeyedTable]
    """Its values by model, where None stands for all. Without any, it is computed from the key."""

    def of(self, model: str, obs: pl.Series, *, strict: bool = True) -> pl.Series:
        if not self.tables:
            return pl.DataFrame(key_columns(obs, self.key)).select(self.expr).to_series()
        table = self.tables[None if None in self.tables else model]
        return table.rows_for(obs, strict=strict)[PRIVATE].alias(self.expr.meta.output_name())

    def beside(self, table: pl.DataFrame) -> pl.Series:
        """For a table with `obs` that keeps the rows of each `model` together."""
        if not self.tables or None in self.tables:
            return self.of("", table["obs"])
        return pl.concat(self.of(model, rows["obs"]) for model, rows in each_model(table))

    def numbers(self, block: Block) -> NDArray[np.float64]:
        """NaN for a key without a row, which `beside` reports once all keys are known."""
        return self.of(block.model, block.obs, strict=False).cast(pl.Float64).to_numpy()


@dataclass(frozen=True)
class Grouping:
    """The group of each observation."""

    columns: Sequence[Column]
    key: pl.Schema
    keeps_members: bool = False
    """Whether the observations are still scored one by one, each beside its group's sum."""

    def of(self, model: str, obs: pl.Series, *, strict: bool = False) -> pl.DataFrame:
        return pl.DataFrame([column.of(model, obs, strict=strict) for column in self.columns])

    def checked(self, model: str, obs: pl.Series, option: str) -> pl.Series:
        """As one column, for all observations of a model."""
        groups = self.of(model, obs, strict=True)
        for labels, column in zip(groups, self.columns, strict=True):
            check_labels_differ(labels, option)
            unknown = labels.is_null() | (labels.dtype.is_float() and labels.is_nan())
            # Variables with different dimensions leave parts of their shared key null.
            if column.tables and len(lost := obs.filter(unknown)):
                raise InputError(
                    f"{option} is null or NaN for observation {join_names(lost, len(lost))}. "
                    "Give each a value."
                )
        return obs_of(groups)


class Observations:
    """Made anew for each computation, so that a lazy `data=` is read at each."""

    def __init__(
        self,
        key: Sequence[str],
        data: Any,
        source: Source | None = None,
        y: Response = None,
        what: str = "data=",
        *,
        whole: bool = True,
    ) -> None:
        self.key, self.source, self._y = list(key), source, y
        self._extras = pl.Schema() if source is None else source.extras
        self._looked_up: dict[tuple[str, ...], dict[str | None, KeyedTable]] = {}
        self.data = None if data is None else self.keyed(data, what)
        if self.data and source and not isinstance(source, NoRows):
            if whole:
                self._check_data(self.data, source)
            else:
                self._agrees_on_y(self.data)

    @classmethod
    def of_source(cls, source: Source, data: Any, y: Response = None) -> Observations:
        return cls(source.key.names(), data, source, y)

    @classmethod
    def of_table(cls, data: Any, obs: Names | None, what: str = "data=") -> Observations:
        """Those that a table lists, by the key that `obs=` names."""
        table = as_frame(data, what).lazy().collect()
        if (key := names(obs)) in ([], ["obs"]):
            table, key = with_default_key(table, None)
        known = cls(key, table, what=what)
        if known.obs.is_empty() or known.obs.has_nulls():
            raise InputError(f"{what} is empty or has a null key. Give each observation a row.")
        known.covariates(known.obs)  # Refuses a repeated key.
        return known

    @cached_property
    def obs(self) -> pl.Series:
        """All keys of `data=`, in order."""
        assert self.data
        return self.data.table["obs"].sort()

    def keyed(self, table: Any, what: str) -> KeyedTable:
        """Any table with a row per observation. For a stand-in source, only its schema is read."""
        frame = as_frame(table, what)
        if isinstance(self.source, NoRows):
            frame = pl.DataFrame(schema=frame.collect_schema())
        rows = frame if isinstance(frame, pl.DataFrame) else frame.collect()
        return KeyedTable(spelt_as(rows, self.key, what), self.key, what)

    def has(self, name: str) -> bool:
        return name in self._extras or bool(self.data and name in self.data.table.columns)

    def column(self, wanted: Any, option: str, *, own_first: bool = False) -> Column:
        """A column or an expression, from `data=` or else from the source."""
        expr = col(wanted) if isinstance(wanted, str) else wanted
        if not (isinstance(expr, pl.Expr) and (roots := set(expr.meta.root_names()))):
            raise InputError(
                f"{option} takes a column's name, or an expression of columns. Put the values into "
                "data=."
            )
        own = roots <= set(self._extras)
        if self.source and roots <= set(self.key):
            return Column(expr, self.key, {})
        if self.data and not (own and own_first):
            data = self.data
            if not own and not roots <= set(data.table.columns):
                data = KeyedTable(spelt_as(data.table, roots, data.what), what=data.what)
            if roots <= set(data.table.columns):
                return Column(expr, self.key, {None: data.only(expr)})
        if own:
            tables = self._of_source(tuple(sorted(roots))).items()
            return Column(expr, self.key, {model: table.only(expr) for model, table in tables})
        if roots <= {*self.key, "obs"}:
            return Column(expr, self.key if roots <= set(self.key) else ["obs"], {})
        known = [*self.key, *(self.data.table.columns if self.data else ()), *self._extras]
        raise InputError(
            f"{option} needs the column {join_names(sorted(roots))}, but finds only "
            f"{join_names(dict.fromkeys(known), most=12)}. Pass data= with one row per observation "
            "and that column."
        )

    def _of_source(self, columns: tuple[str, ...]) -> dict[str | None, KeyedTable]:
        assert self.source
        if columns not in self._looked_up:
            rows, label = self.source.lookup(columns), self.source.label
            self._looked_up[columns] = (
                {own["model"][0]: KeyedTable(own, what=label) for own in rows.partition_by("model")}
                if "model" in rows.columns and rows.height
                else {None: KeyedTable(rows, what=label)}
            )
        return self._looked_up[columns]

    def grouping(self, group: Names, option: str = "group=") -> Grouping:
        if not names(group):
            raise InputError(f"{option} is empty. Name one column or several.")
        columns = [self.column(name, option) for name in dict.fromkeys(names(group))]
        nothing = (
            pl.Series([], dtype=obs_type(self.source.key)) if self.source else self.obs.clear()
        )
        models = (next(iter(column.tables), None) or "" for column in columns)
        empty = [column.of(model, nothing) for column, model in zip(columns, models, strict=True)]
        return Grouping(columns, pl.DataFrame(empty).schema)

    def labels(self, columns: Names, option: str) -> pl.Series:
        """For each of `obs`, one value from some columns: its group, its fold or its time."""
        return self.grouping(columns, option).checked("", self.obs, option)

    @cached_property
    def y(self) -> Column | None:
        """The response as modelled: by default the source's observed data, else that of `data=`."""
        if self._y is None:
            return self.column("y", "y=", own_first=True) if self.has("y") else None
        if isinstance(self._y, str | pl.Expr):
            return self.column(self._y, "y=")
        values = self._y if isinstance(self._y, pl.Series) else np.ravel(self._y)
        table = KeyedTable(self._in_order(pl.Series(PRIVATE, values)), what="y=")
        return Column(pl.col("y"), self.key, {None: table})

    def numeric_y(self, verb: str) -> Column:
        y = self.y or self.column("y", f"plo.{verb}, for the observed response,")
        for table in y.tables.values():
            if not ((dtype := table.table[PRIVATE].dtype).is_numeric() or dtype == pl.Boolean):
                raise InputError(
                    f"plo.{verb} needs a numeric response, and y is {dtype}. Code it as numbers; "
                    "for classes, make it a pl.Enum in the order in which y_rep numbers them."
                )
        return y

    def _in_order(self, values: pl.Series) -> pl.DataFrame:
        """Values beside the keys, if the observations have an order that they can be in."""
        source = self.source
        if isinstance(source, NoRows):
            return source.lookup([]).with_columns(values.clear())
        if source is None:
            assert self.data
            obs = self.data.table["obs"]
        elif source.keys is not None:
            obs = obs_of(source.keys).sort() if source.positional else obs_of(source.keys)
        elif not are_positions(obs := source.lookup([])["obs"].unique().sort()):
            raise InputError(
                "y= is an array, but the observations have keys and no order to pair it by. Pass "
                "data= with the key and a column y."
            )
        if len(obs) != len(values):
            raise InputError(
                f"y= has {counted(len(values), 'value')} for {counted(len(obs), 'observation')}. "
                "Give one for each, in their order."
            )
        return pl.DataFrame([obs, values])

    def covariates(self, obs: pl.Series, dropped: Sequence[pl.Series] = ()) -> pl.DataFrame:
        """The rows of `data=`; no columns if there is none."""
        if not self.data:
            return pl.DataFrame()
        # Dropped observations count too: without its first, a range from 0 fits one from 1.
        keys = pl.concat([obs, *dropped]) if dropped else obs
        return self.data.rows_for(keys).head(len(obs))

    def _check_data(self, data: KeyedTable, source: Source) -> None:
        """That its rows are those of the observations, as far as can be told."""
        if source.keys is not None:
            data.rows_for(obs_of(source.keys))
        if self._agrees_on_y(data) or not source.positional or source.keys is None:
            return
        if data.table.height > (count := source.keys.height):
            raise InputError(
                f"{source.label} only numbers its {counted(count, 'observation')}, and "
                f"{data.what} has {data.table.height:,} rows. If the fit left out some rows, as "
                "brms and PyMC do with missing values, the later numbers have shifted. Keep just "
                "the rows that were fitted, in order, and number them anew with "
                'with_row_index("obs"), '
                "with offset=1 for Stan's and R's numbering."
            )

    def _agrees_on_y(self, data: KeyedTable) -> bool:
        """Whether the source's response confirms that of `data=`. A contradiction is an error."""
        if "y" not in self._extras or "y" not in data.table.columns:
            return False
        confirmed = True
        for own in self._of_source(("y",)).values():
            obs, y = own.table.sort("obs")["obs", "y"]
            theirs = data.rows_for(obs)["y"]
            if differing(y, theirs).any() and self._y is not None and self.y:
                theirs = self.y.of("", obs) if None in self.y.tables else theirs
            if len(rows := differing(y, theirs).arg_true()):
                assert self.source
                raise InputError(
                    f"{self.source.label} and {data.what} have different y: for observation "
                    f"{shown(obs[rows[0]])} it is {shown(y[rows[0]])} and "
                    f"{shown(theirs[rows[0]])}. If the fit left out or reordered some rows, give "
                    "data= just the fitted ones, under the fit's keys. If the model is of a "
                    "transformed response, give the "
                    'transformation, as in y=pl.col("y").log().'
                )
            confirmed &= confirms_pairing(y, theirs)
        return confirmed


def spelt_as(table: pl.DataFrame, wanted: Iterable[str], owner: str) -> pl.DataFrame:
    """With each wanted column under that name, if it has it in another letter case."""
    absent = [name for name in wanted if name not in table.columns]
    found = {name: find_column(table.columns, [name], owner) for name in absent}
    return table.hstack([table[own].alias(name) for name, own in found.items() if own])
