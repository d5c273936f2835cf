"""Numbering distinct rows as they stream past."""

import numpy as np
import polars as pl

from polars_loo.frames import as_rows, is_plain_integer, own_copy, repeated
from polars_loo.kernels.jit import Ints, readonly
from polars_loo.kernels.layout import Codes, encode, mix_in
from polars_loo.schema import PRIVATE

_NULL = -0x61C8864680B583EB
"""Stands in for a null, which must not be taken for a 0."""


def _fingerprints(rows: pl.DataFrame) -> Ints:
    """One word per row. Should two keys ever share one, their draws clash and are reported."""
    words = np.empty(rows.height, np.int64)
    for number, column in enumerate(rows.get_columns()):
        if not is_plain_integer(column):
            column = column.hash()
        elif column.has_nulls():
            column = column.cast(pl.Int64, wrap_numerical=True).fill_null(_NULL)
        start = 0
        for chunk in column.get_chunks():
            mix_in(words[start:], readonly(chunk.to_numpy()), number == 0)
            start += len(chunk)
    return words


class KeyEncoder:
    """Gives each distinct row a code, from 0 in order of appearance."""

    def __init__(self) -> None:
        self.count = 0
        self._table = np.zeros(2**17, np.int64)
        self._rows: list[pl.DataFrame] = []

    def encode(self, rows: pl.DataFrame, owner: str | None = None) -> Codes:
        """An `owner` counts as one more column, PRIVATE, that all these rows share."""
        prints, done = _fingerprints(rows), 0
        if owner is not None:
            prints += hash(owner)
        codes, firsts = np.empty(len(prints), np.int32), np.empty(len(prints) + 1, np.int32)
        firsts[0] = 0
        while True:
            done, self.count = encode(prints, done, self._table, self.count, codes, firsts)
            if done == len(prints):
                break
            self._grow()
        if firsts[0]:
            new = as_rows(firsts[1 : firsts[0] + 1])
            columns = [own_copy(column, new) for column in rows.get_columns()]
            if owner is not None:
                columns.append(repeated(PRIVATE, owner, pl.String(), len(new)))
            self._rows.append(pl.DataFrame(columns))
        return codes

    def _grow(self) -> None:
        prints, codes = self._table.reshape(-1, 2).T
        in_order = np.empty(self.count, np.int64)
        in_order[codes[codes > 0] - 1] = prints[codes > 0]
        self._table = np.zeros(4 * len(self._table), np.int64)
        unused = np.empty(self.count, np.int32), np.zeros(self.count + 1, np.int32)
        encode(in_order, 0, self._table, 0, *unused)

    def rows(self) -> pl.DataFrame:
        """The distinct rows, by code."""
        return pl.concat(self._rows, how="vertical_relaxed").rechunk()
