"""A statistic for each row of List columns, as Polars hands an expression its groups."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.engine.driver import prepared, screened
from polars_loo.engine.statistic import Columns, Statistic, as_table
from polars_loo.errors import InputError
from polars_loo.runtime.threads import threaded_map
from polars_loo.sources import Block, DrawIndex
from polars_loo.sources.tables.lists import as_matrix, chains_in, lengths, positional_draws

_Part = tuple[NDArray[Any], Columns]


def score_lists(
    statistic: Statistic,
    values: pl.Series,
    chain: pl.Series | None,
    draw: pl.Series | None,
    n_chains: int | None,
    *,
    ordered: bool,
) -> pl.DataFrame:
    """The statistic's columns and `n_draws`. Each row stands alone, so their draws may differ."""
    if not isinstance(values.dtype, pl.List | pl.Array):
        raise InputError(
            f"Column {values.name!r} is {values.dtype}, not a List or an Array. For a long table, "
            "use .loo.psis() in agg."
        )
    if values.is_empty():
        return pl.DataFrame(
            schema={**dict.fromkeys(statistic.columns, pl.Float64), "n_draws": pl.Int64}
        )
    sizes = lengths(values)
    if not sizes.all():
        raise InputError(
            f"Column {values.name!r} has a row or a group with no draws. Filter it out."
        )
    if any(
        not np.array_equal(lengths(labels), sizes) for labels in (chain, draw) if labels is not None
    ):
        raise InputError(
            f"Column {values.name!r} does not have one value for each chain and draw. Filter the "
            "frame instead of the column, or pass chain= and draw= with the same filter."
        )
    work = partial(
        _score_rows, statistic, values, chain, draw, chains_in(values.dtype, n_chains), ordered
    )
    parts = [part for some in threaded_map(work, _equal_rows(sizes)) for part in some]
    table = as_table([columns for _, columns in parts], statistic)
    positions = np.concatenate([rows for rows, _ in parts])
    return table if (np.diff(positions) > 0).all() else table[np.argsort(positions)]


def _equal_rows(sizes: NDArray[np.int64]) -> Iterator[NDArray[np.intp]]:
    order = np.argsort(sizes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        step = max(1, 2 * settings().block_bytes // (8 * int(sizes[rows[0]])))
        yield from (rows[start : start + step] for start in range(0, len(rows), step))


def _take(column: pl.Series, rows: NDArray[np.intp]) -> pl.Series:
    return (
        column.slice(int(rows[0]), len(rows))
        if rows[-1] - rows[0] + 1 == len(rows)
        else column[rows]
    )


def _score_rows(
    statistic: Statistic,
    values: pl.Series,
    chain: pl.Series | None,
    draw: pl.Series | None,
    n_chains: int | None,
    ordered: bool,
    rows: NDArray[np.intp],
) -> list[_Part]:
    matrix = as_matrix(_take(values, rows))
    if matrix.dtype.kind not in "fiu":
        raise InputError(f"Column {values.name!r} does not hold numbers. Cast it to Float64.")
    if draw is None:
        draws = positional_draws(matrix.shape[1], n_chains)
        kinds = [
            (
                np.arange(len(rows)),
                draws if ordered else DrawIndex(draws.ids, ordered=False),
                matrix,
            )
        ]
    else:
        kinds = list(
            _by_pattern(matrix, None if chain is None else _take(chain, rows), _take(draw, rows))
        )
    parts: list[_Part] = []
    for members, draws, array in kinds:
        if (twice := draws.repeated) is not None:
            raise InputError(
                f"A group has {draws.describe(twice)} repeated. Group by every column that tells "
                "observations apart, `model` included."
            )
        block = Block("", pl.DataFrame({"obs": rows[members]}), draws, {"log_lik": array})
        block = prepared(block, statistic.rules)
        faults, done = screened(block, statistic.compute, statistic.rules)
        for fault in faults:
            raise InputError(
                f"Column {values.name!r} is {fault.kind} in {fault.first_draw} of a group. "
                "Fix or filter out that observation; plo.loo on the same table names it."
            )
        assert done
        parts.append((rows[members], {**done.result, "n_draws": np.full(len(members), len(draws))}))
    return parts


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


def _first_draws(labels: list[NDArray[Any]]) -> DrawIndex:
    draw, *chain = (rows[0] for rows in labels)
    return DrawIndex.of(chain[0] if chain else None, draw)


def _by_pattern(
    values: NDArray[Any], chain: pl.Series | None, draw: pl.Series
) -> Iterator[tuple[NDArray[np.intp], DrawIndex, NDArray[Any]]]:
    """Split rows into those that have the same draws; usually that is all of them."""
    from polars_loo.kernels.layout import rows_repeat

    labels = [_labels(draw, numbered=True)]
    labels += [] if chain is None else [_labels(chain, numbered=False)]
    if all(map(rows_repeat, labels)):
        yield np.arange(len(values)), _first_draws(labels), values
        return
    # One sort key per draw is several times faster than a lexical sort.
    span = float(labels[0].max() - labels[0].min()) + 1
    order = np.argsort(labels[0] + span * labels[1] if chain is not None else labels[0], axis=1)
    values, *labels = (np.take_along_axis(array, order, axis=1) for array in (values, *labels))
    left = np.arange(len(values))
    while len(left):
        same = np.all([(label == label[0]).all(axis=1) for label in labels], axis=0)
        yield left[same], _first_draws(labels), values if same.all() else values[same]
        left, values, labels = left[~same], values[~same], [label[~same] for label in labels]
