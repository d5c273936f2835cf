"""The groups that Polars hands an expression: Lists of values, and Lists of their labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.errors import InputError
from polars_loo.schema import DEFAULT_MODEL
from polars_loo.sources.base import Block, DrawIndex, Loader, Source
from polars_loo.sources.tables.lists import as_matrix, chains_in, lengths, positional_draws


@dataclass(eq=False, kw_only=True)
class Groups(Source):
    """The key is the row number. Rows may be of different models, so their draws may differ."""

    values: pl.Series
    chain: pl.Series | None
    draw: pl.Series | None
    n_chains: int | None
    ordered: bool
    surely_whole: bool = True
    restricted: bool = True

    def loaders(self) -> Iterator[Loader]:
        name, sizes = self.values.name, lengths(self.values)
        if not sizes.all():
            raise InputError(f"Column {name!r} has a row or a group with no draws. Filter it out.")
        labels = (labels for labels in (self.chain, self.draw) if labels is not None)
        if any(not np.array_equal(lengths(own), sizes) for own in labels):
            raise InputError(
                f"Column {name!r} does not have one value for each chain and draw. Filter the "
                "frame instead of the column, or pass chain= and draw= with the same filter."
            )
        order = np.argsort(sizes, kind="stable")
        for rows in (
            np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1) if len(order) else []
        ):
            step = max(1, 2 * settings().block_bytes // (8 * int(sizes[rows[0]])))
            yield from (partial(self._load, rows[i : i + step]) for i in range(0, len(rows), step))

    def _load(self, rows: NDArray[np.intp]) -> list[Block]:
        matrix = as_matrix(_take(self.values, rows))
        if matrix.dtype.kind not in "fiu":
            raise InputError(
                f"Column {self.values.name!r} does not hold numbers. Cast it to Float64."
            )
        if self.draw is None:
            draws = positional_draws(matrix.shape[1], self.n_chains)
            kinds = [
                (
                    np.arange(len(rows)),
                    draws if self.ordered else DrawIndex(draws.ids, False),
                    matrix,
                )
            ]
        else:
            chain = None if self.chain is None else _take(self.chain, rows)
            kinds = list(_by_pattern(matrix, chain, _take(self.draw, rows)))
        return [
            Block(DEFAULT_MODEL, pl.DataFrame({"obs": rows[members]}), draws, {"log_lik": values})
            for members, draws, values in kinds
        ]


def open_groups(columns: Mapping[str, pl.Series], n_chains: int | None) -> Groups:
    """From `values` with any `chain` and `draw`; or from `rows`, whose draws are in order."""
    values = next(iter(columns.values()))
    if not isinstance(values.dtype, pl.List | pl.Array):
        raise InputError(
            f"Column {values.name!r} is {values.dtype}, not a List or an Array. For a long table, "
            "use .loo.psis() in agg."
        )
    return Groups(
        label=f"Column {values.name!r}",
        model=DEFAULT_MODEL,
        key=pl.Schema({"obs": pl.Int64}),
        variables=("log_lik",),
        values=values,
        chain=columns.get("chain"),
        draw=columns.get("draw"),
        n_chains=chains_in(values.dtype, n_chains),
        ordered="rows" in columns,
    )


def _take(column: pl.Series, rows: NDArray[np.intp]) -> pl.Series:
    return (
        column.slice(int(rows[0]), len(rows))
        if rows[-1] - rows[0] + 1 == len(rows)
        else column[rows]
    )


def _labels(column: pl.Series, *, numbered: bool) -> NDArray[Any]:
    flat = column.explode()
    if flat.has_nulls():
        raise InputError(f"Column {column.name!r} has nulls. Fill them in, or drop those rows.")
    if not flat.dtype.is_numeric():
        flat = (
            flat.cast(pl.String).cast(pl.Int64)
            if numbered and not flat.dtype.is_temporal()
            else flat.rank("dense")
        )
    return flat.to_numpy().reshape(len(column), -1)


def _by_pattern(
    values: NDArray[Any], chain: pl.Series | None, draw: pl.Series
) -> Iterator[tuple[NDArray[np.intp], DrawIndex, NDArray[Any]]]:
    """Split rows into those that have the same draws; usually that is all of them."""
    from polars_loo.kernels.layout import rows_repeat

    def index(row: int) -> DrawIndex:
        return DrawIndex.of(None if chain is None else labels[1][row].copy(), labels[0][row].copy())

    labels = [_labels(draw, numbered=True)]
    labels += [] if chain is None else [_labels(chain, numbered=False)]
    if not all(map(rows_repeat, labels)):
        # One sort key per draw is several times faster than a lexical sort.
        span = float(labels[0].max() - labels[0].min()) + 1
        order = np.argsort(labels[0] if chain is None else labels[0] + span * labels[1], axis=1)
        values, *labels = (np.take_along_axis(array, order, axis=1) for array in (values, *labels))
    if all(map(rows_repeat, labels)):
        yield np.arange(len(values)), index(0), values
        return
    patterns: dict[bytes, list[int]] = {}
    for row in range(len(values)):
        patterns.setdefault(b"".join(label[row].tobytes() for label in labels), []).append(row)
    for rows in patterns.values():
        yield np.array(rows), index(rows[0]), values[rows]
