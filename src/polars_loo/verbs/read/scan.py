"""Any source as a long table."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Unpack

import numpy as np
import polars as pl

from polars_loo.engine.checks import Sample
from polars_loo.engine.driver import Rules, as_it_is, run
from polars_loo.errors import InputError
from polars_loo.frames import as_rows, from_numbers
from polars_loo.runtime.lazy import deferred, excludes_model
from polars_loo.runtime.spill import Spilled, SpillFile
from polars_loo.sources import Block, DrawsLike, Grid, ReadOptions, Source, Table
from polars_loo.sources.kinds import Kind, open_variable
from polars_loo.verbs.read.columns import Describer, SharedColumns

# A row takes several times the room of its value, so a block is cut into frames.
_ROWS_PER_FRAME = 2**19


def _label_types(source: Source) -> dict[str, pl.DataType]:
    """The `chain` and `draw` columns. A table without draw numbers is not given any."""
    if isinstance(source, Table):
        own = {"chain": source.columns.chain, "draw": source.columns.draw}
        found = {role: source.schema[name] for role, name in own.items() if name}
        if "draw" in found and not found["draw"].is_numeric() and not found["draw"].is_temporal():
            found["draw"] = pl.Int64()  # The table parses draws that are given as text.
        return found
    if isinstance(source, Grid):
        return dict(source.draws.ids.schema)
    return {"chain": pl.Int64(), "draw": pl.Int64()}


class _Blocks:
    """Blocks put aside until the whole source has passed its checks."""

    def __init__(self) -> None:
        self._spill = SpillFile()
        self._kept: list[tuple[Sample, dict[str, Spilled]]] = []

    def add(self, sample: Sample, block: Block) -> None:
        self._kept.append((sample, {n: self._spill.put(a) for n, a in block.values.items()}))

    def close(self) -> None:
        self._spill.close()

    def rows(self, describe: Describer) -> Iterator[pl.DataFrame]:
        for (model, keys, draws), values in self._kept:
            step = max(1, _ROWS_PER_FRAME // len(draws))
            for start in range(0, keys.height, step):
                labels = describe(model, keys.slice(start, step))
                which_key, which_draw = np.indices((labels.height, len(draws))).reshape(2, -1)
                span = start * len(draws), (start + labels.height) * len(draws)
                numbers = {
                    name: from_numbers(self._spill.get(place, *span))
                    for name, place in values.items()
                }
                labels = labels[as_rows(which_key)].hstack(draws.ids[as_rows(which_draw)])
                yield labels.with_columns(model=pl.lit(model), **numbers)


def _rows(source: Source, shared: SharedColumns, *, numbered: bool) -> Iterator[pl.DataFrame]:
    with closing(source.for_run()) as source:
        # Folds have different draws, and values that are not finite are there to be inspected.
        blocks, seen = run(source, as_it_is, _Blocks, Rules(unchecked=True, ragged=True))
        with closing(blocks):
            if numbered and not all(sample.draws.ordered for sample in seen.samples.values()):
                raise InputError(
                    f"{source.label} has draws in no order, which a draw column would give them. "
                    "Read it with Polars and explode its lists instead."
                )
            yield from blocks.rows(shared.describer(source))


def _schema(sources: Sequence[Source], shared: SharedColumns) -> pl.Schema:
    labels = [_label_types(source) for source in sources]
    if any(set(types) != set(labels[0]) for types in labels):
        raise InputError(
            "Only some of the models have chain and draw columns, so they do not make one table. "
            "Scan them one at a time."
        )
    common = pl.concat([pl.DataFrame(schema=types) for types in labels], how="vertical_relaxed")
    described = shared.schema()
    y = {"y": described.pop("y")} if "y" in described else {}
    values = dict.fromkeys(shared.variables, pl.Float64())
    return pl.Schema({"model": pl.String(), **common.schema, **described, **values, **y})


def scan(
    source: DrawsLike, *, kind: Kind | None = None, **read: Unpack[ReadOptions]
) -> pl.LazyFrame:
    """Read any source lazily as a long table, with a row per draw of each observation.

    The verbs take sources directly, and are faster that way. Use `scan` to filter, join or
    inspect draws with Polars. A repeated draw is refused here too, but missing draws and values
    that are not finite are left for you to see.

    Parameters
    ----------
    source
        Anything that `loo` takes.
    kind
        What to read: `"log_lik"`, `"y_rep"`, `"y_mean"` or `"parameters"`. By default `var=`
        decides: none means the log-likelihood, and a name such as `"y_rep"` or `"log_lik_x"` says
        what it is. Any other name is a parameter if the source has one so called, and otherwise
        a log-likelihood.
    **read
        How to read it; see `ReadOptions`.

    Returns
    -------
    LazyFrame
        `model`, `chain`, `draw`, the key, a column named after the kind, and `y` if the source
        has it. Parameters come as `parameter` and `value`. The rows are in no promised order.

    Examples
    --------
    >>> wide = pl.DataFrame({"mu": [0.1, 0.2], "log_lik[1]": [-1, -2], "log_lik[2]": [-3, -4]})
    >>> plo.scan(wide).filter(obs=2).select("draw", "log_lik").collect().rows()
    [(0, -3.0), (1, -4.0)]
    >>> plo.scan(wide, var="mu").select("parameter", "value").collect().rows()
    [('mu', 0.1), ('mu', 0.2)]
    """
    sources = open_variable(source, kind, read, lazy=True)
    shared = SharedColumns(sources)
    schema = _schema(sources, shared)

    def produce(predicate: pl.Expr | None) -> Iterator[pl.DataFrame]:
        for member in sources:
            if not excludes_model(predicate, member.model):
                found = _rows(member, shared, numbered="draw" in schema)
                yield from (_as(schema, rows, member) for rows in found)

    return deferred("scan", schema, produce)


def _as(schema: pl.Schema, rows: pl.DataFrame, source: Source) -> pl.DataFrame:
    for name in {"chain", "draw"} & set(schema):
        if schema[name].is_integer() and not rows[name].dtype.is_integer():
            raise InputError(f"{source.label}: its {name}s must be whole numbers to be scanned.")
    return rows[schema.names()].cast(schema)
