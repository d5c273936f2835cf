"""Numbering distinct rows as they stream past."""

import numpy as np
import polars as pl

from ..kernels.jit import Ints
from ..kernels.layout import Codes, encode
from ..sources.batches import own_copy

_ODD = np.int64(0x5851F42D4C957F2D)


def _fingerprints(rows: pl.DataFrame) -> Ints:
    """One word per row. Should two keys ever share one, their draws clash and are reported."""
    words = None
    for column in rows:
        exact = column.dtype.is_integer() and column.dtype != pl.Int128
        numbers = (column.fill_null(0) if exact else column.hash()).to_numpy()
        if words is None:
            words = numbers.astype(np.int64)
        else:
            words *= _ODD
            np.add(words, numbers, out=words, dtype=np.int64, casting="unsafe")
    assert words is not None
    return words


class Coder:
    """Gives each distinct row a code, from 0 in order of appearance."""

    def __init__(self) -> None:
        self.count = 0
        self._table = np.full((1024, 2), -1, np.int64)
        self._rows: list[pl.DataFrame] = []

    def encode(self, rows: pl.DataFrame) -> Codes:
        prints, done = _fingerprints(rows), 0
        codes, firsts = np.empty(len(prints), np.int32), np.empty(len(prints) + 1, np.int32)
        firsts[0] = 0
        while True:
            done, self.count = encode(prints, done, self._table, self.count, codes, firsts)
            if done == len(prints):
                break
            self._grow()
        if firsts[0]:
            self._rows.append(pl.DataFrame([own_copy(c) for c in rows[firsts[1 : firsts[0] + 1]]]))
        return codes

    def _grow(self) -> None:
        used = self._table[self._table[:, 1] >= 0]
        prints = used[np.argsort(used[:, 1]), 0]
        self._table = np.full((4 * len(self._table), 2), -1, np.int64)
        encode(
            prints,
            0,
            self._table,
            0,
            np.empty(self.count, np.int32),
            np.zeros(self.count + 1, np.int32),
        )

    def rows(self) -> pl.DataFrame:
        """The distinct rows, by code."""
        return pl.concat(self._rows, how="vertical_relaxed").rechunk()
