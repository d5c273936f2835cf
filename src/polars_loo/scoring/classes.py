"""Predictions of classes: from the share of draws with each code to the columns of `predict`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.observations import Column
from polars_loo.pointwise.units import Floats
from polars_loo.schema import CLASS_PROBABILITIES, CLASSES_ORDERED, PREDICTED_CLASS, PRIVATE

_MOST_CLASSES = 1000
_ROUNDING = 1e-9


def is_enum(y: Column | None) -> bool:
    return y is not None and any(t.table[PRIVATE].dtype == pl.Enum for t in y.tables.values())


@dataclass(frozen=True)
class Classes:
    labels: pl.Series
    """In order, as `y` has them."""
    codes: Floats
    """The values to look for in `y_rep`. An Enum has one more, as it may count from 0 or 1."""
    ordered: bool

    @classmethod
    def of(cls, y: Column, *, ordered: bool) -> Classes:
        if not y.tables:
            raise InputError("Classes need a y of their own, not one of the key. Put it in data=.")
        values = pl.concat(table.table[PRIVATE] for table in y.tables.values())
        if isinstance(values.dtype, pl.Enum):
            labels = values.dtype.categories.cast(values.dtype)
            codes = np.arange(len(labels) + 1.0)
        else:
            labels = values.drop_nulls().unique().sort()
            codes = labels.cast(pl.Float64).to_numpy()
        if len(labels) > _MOST_CLASSES or (codes != np.floor(codes)).any():
            raise InputError(
                f"y has the values {join_names(labels, len(labels))}. Classes are whole numbers or "
                f"an Enum, and {_MOST_CLASSES:,} at most. Leave outcome= out for a quantity."
            )
        return cls(labels, codes, ordered)

    @property
    def shares(self) -> list[str]:
        """The names of a statistic's columns, one for each code."""
        return [f"{PRIVATE} share {place}" for place in range(len(self.codes))]

    def predictions(self, rows: pl.DataFrame, uniforms: Floats) -> pl.DataFrame:
        """One model's rows, with `y` and the `shares`, which make way for what they predict."""
        count, n = len(self.labels), rows.height
        p = self._probabilities(rows) if n else np.zeros((0, max(1, count)))
        if rows["y"].has_nulls():
            lacking = rows.filter(pl.col("y").is_null())["obs"]
            raise InputError(
                f"y is null for observation {join_names(lacking, len(lacking))}. Give each a class."
            )
        own: Any = self.labels.to_physical().search_sorted(rows["y"].to_physical()).to_numpy()
        # Draws of classes that nobody was observed in count as one more.
        chance, unseen = p[np.arange(n), own], np.maximum(0, 1 - p.sum(axis=1))
        brier = (p**2).sum(axis=1) + unseen**2 - 2 * chance + 1
        below = p.cumsum(axis=1)[np.arange(n), own] - chance
        likeliest = self.labels.gather(p.argmax(axis=1))
        pairs = pl.DataFrame(
            {"class": self.labels.gather(np.tile(np.arange(count), n)), "p": p.ravel()}
        )
        return rows.drop(self.shares).with_columns(
            pl.Series("pit", np.clip(below + uniforms * chance, 0, 1)),
            pl.when(pl.Series(p.max(axis=1) >= unseen)).then(likeliest).alias(PREDICTED_CLASS),
            _in_lists(pairs, n, count).alias(CLASS_PROBABILITIES),
            pl.Series("brier", brier / 2 if count == 2 else brier),
            pl.repeat(self.ordered, n, eager=True).alias(CLASSES_ORDERED),
        )

    def _probabilities(self, rows: pl.DataFrame) -> Floats:
        """Observations × classes."""
        p = rows[self.shares].to_numpy()
        drawn, elsewhere = p.any(axis=0), (p.sum(axis=1) < 1 - _ROUNDING).any()
        model = rows["model"][0]
        if self.labels.dtype == pl.Enum:
            if elsewhere or drawn[0] == drawn[-1]:
                raise InputError(
                    f"Model {model!r}: y is an Enum of {len(self.labels)} classes, so y_rep must "
                    "number them in that order, from 0 or from 1, and it does not show which. Code "
                    'y with the numbers of y_rep, and pass outcome="classes".'
                )
            return p[:, :-1] if drawn[0] else p[:, 1:]
        if elsewhere and not drawn.all():
            never = self.labels.filter(pl.Series(~drawn))
            raise InputError(
                f"Model {model!r}: y has the class {join_names(never, len(never))}, which y_rep "
                "never takes, and y_rep has values that y lacks. Code both alike: Stan counts "
                "classes from 1, and PyMC from 0."
            )
        return p


def _in_lists(pairs: pl.DataFrame, n: int, count: int) -> pl.Series:
    """So many lists of so many of the rows each."""
    members = pairs.to_struct()
    if not n:
        return pl.Series([], dtype=pl.List(members.dtype))
    return members.reshape((n, count)).arr.to_list()
