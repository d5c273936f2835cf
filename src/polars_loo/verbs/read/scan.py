"""Any source as a long table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache
from operator import call
from typing import Unpack

import numpy as np
import polars as pl

from polars_loo.errors import InputError
from polars_loo.keys import as_key_type, data_by_model
from polars_loo.runtime.lazy import deferred, excludes_model
from polars_loo.runtime.threads import threaded_map
from polars_loo.schema import col, common_obs_type, key_columns, obs_of
from polars_loo.sources import Block, BlockSource, DrawsLike, Grid, ReadOptions, Source, Table
from polars_loo.sources.columns import unknown_columns
from polars_loo.sources.kinds import Kind, open_variable

# A row takes several times the room of its value, so a block is cut into frames.
_ROWS_PER_FRAME = 2**19

Describer = Callable[[str, pl.DataFrame], pl.DataFrame]
"""Gives the key columns and `y` for some keys of a model."""


class Shared:
    """The key, the response and the variables in which the rows of some sources agree."""

    def __init__(self, sources: Sequence[Source]) -> None:
        first = sources[0]
        self.variables = [v for v in first.variables if all(v in s.variables for s in sources)]
        self._obs = common_obs_type([source.key for source in sources], "the models")
        # A reader takes `obs`, or the one column that it does not know, for the key.
        key = first.key.names()
        alike = all(set(source.key) == set(key) for source in sources)
        self._key = key if alike and unknown_columns(key, but=["obs"]) == key else []
        responses = [pl.DataFrame(schema={"y": s.extras["y"]}) for s in sources if "y" in s.extras]
        self._y = pl.concat(responses, how="vertical_relaxed").schema if responses else pl.Schema()

    def schema(self) -> dict[str, pl.DataType]:
        empty = pl.Series("obs", [], self._obs)
        return {**self._key_columns(empty).schema, **self._y}

    def _key_columns(self, obs: pl.Series) -> pl.DataFrame:
        obs = as_key_type(obs, self._obs)
        parts = key_columns(obs, self._key) if self._key else {}
        return pl.DataFrame(parts if len(parts) == 1 else {"obs": obs, **parts})

    def describer(self, source: Source) -> Describer:
        """For one pass over a source, on one thread."""
        responses = cache(lambda: data_by_model(source.lookup(["y"]), source.label))

        def describe(model: str, keys: pl.DataFrame) -> pl.DataFrame:
            rows = self._key_columns(obs := obs_of(keys))
            if not self._y:
                return rows
            if "y" not in source.extras:
                return rows.with_columns(y=pl.lit(None, self._y["y"]))
            by_model = responses()
            y = by_model[None if None in by_model else model].rows_for(obs)["y"]
            return rows.with_columns(y.cast(self._y["y"]))

        return describe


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


def _table_rows(table: Table, describe: Describer) -> Iterator[pl.DataFrame]:
    columns = table.columns
    own = {"chain": columns.chain, "draw": columns.draw} | columns.values
    for batch in table.batches():
        by_model = table.model is None
        for rows in batch.partition_by(str(columns.model)) if by_model else [batch]:
            model = table.model_of(rows)
            values = rows.select(col(name).alias(role) for role, name in own.items() if name)
            keys = describe(model, rows[list(columns.key)])
            yield keys.hstack(values).with_columns(model=pl.lit(model))


def _block_rows(source: Source, block: Block, describe: Describer) -> Iterator[pl.DataFrame]:
    if not block.draws.ordered:
        raise InputError(
            f"{source.label} has draws in no order, which a draw column would give them. "
            "Read it with Polars and explode its lists instead."
        )
    n_draws = len(block.draws)
    step = max(1, _ROWS_PER_FRAME // max(1, n_draws))
    for start in range(0, block.keys.height, step):
        keys = describe(block.model, block.keys.slice(start, step))
        which_key, which_draw = np.indices((keys.height, n_draws)).reshape(2, -1)
        values = {
            name: np.asarray(array[start : start + step], np.float64).ravel()
            for name, array in block.values.items()
        }
        labels = keys[which_key].hstack(block.draws.ids[which_draw])
        yield labels.with_columns(model=pl.lit(block.model), **values)


def _rows(source: Source, shared: Shared) -> Iterator[pl.DataFrame]:
    # On a copy, since a frame may be collected several times at once, as in a join with itself.
    with closing(source.replace()) as source:
        describe = shared.describer(source)
        if isinstance(source, Table):
            yield from _table_rows(source, describe)
            return
        assert isinstance(source, BlockSource)
        for blocks in threaded_map(call, source.loaders(), most=2):
            for block in blocks:
                yield from _block_rows(source, block, describe)


def _schema(sources: Sequence[Source], shared: Shared) -> pl.Schema:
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
    inspect draws with Polars.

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
    shared = Shared(sources)
    schema = _schema(sources, shared)

    def produce(predicate: pl.Expr | None) -> Iterator[pl.DataFrame]:
        for member in sources:
            if not excludes_model(predicate, member.model):
                yield from (_as(schema, rows, member) for rows in _rows(member, shared))

    return deferred("scan", schema, produce)


def _as(schema: pl.Schema, rows: pl.DataFrame, source: Source) -> pl.DataFrame:
    for name in {"chain", "draw"} & set(schema):
        if schema[name].is_integer() and not rows[name].dtype.is_integer():
            raise InputError(f"{source.label}: its {name}s must be whole numbers to be scanned.")
    return rows[schema.names()].cast(schema)
