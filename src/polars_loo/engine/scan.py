"""Any source as a long table."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from operator import call
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np
import polars as pl

from ..data import Data
from ..errors import InputError, check_choice
from ..schema import cast_key, col, common_key_type, key_parts, names, obs_of
from ..sources import (
    PARAMETERS,
    Block,
    BlockSource,
    DrawsLike,
    Grid,
    ReadOptions,
    Request,
    Source,
    Table,
    open_sources,
)
from ..sources.columns import SPELLINGS, folded, unknown_columns
from ..sources.lists import Lists
from .lazy import conditions_on, deferred
from .threads import threaded_map

Kind: TypeAlias = Literal["log_lik", "y_rep", "y_mean", "parameters"]
_ROLES = {"log_lik": "log_lik", "y_rep": "y_rep", "y_mean": "y_mean", "parameters": PARAMETERS}


def open_variable(
    source: DrawsLike, kind: Kind | None, read: ReadOptions, *, optional: tuple[str, ...] = ()
) -> list[Source]:
    """Open what `kind` and `var=` ask for; the `optional` variables come with a log-likelihood."""

    def opened(role: str, options: Any = read) -> list[Source]:
        return open_sources(
            source, Request(options, (role,), optional if role == "log_lik" else ())
        )

    wanted = names(read.get("var"))
    if kind is not None:
        check_choice("kind", kind, _ROLES)
        return opened(_ROLES[kind])
    if wanted and set(wanted) <= {"log_lik", "y_rep", "y_mean"}:
        options = {name: value for name, value in read.items() if name != "var"}
        return open_sources(source, Request(options, tuple(dict.fromkeys(wanted))))
    for role in "log_lik", "y_rep", "y_mean":
        if all(any(word in folded(name) for word in SPELLINGS[role]) for name in wanted):
            return opened(role)
    parameters = None
    if _may_be_read_twice(source):
        with suppress(InputError):
            parameters = opened(PARAMETERS)
    if parameters is None:
        return opened("log_lik")  # PyMC names a log-likelihood after its response.
    if not any(map(_is_long, parameters)):
        with suppress(InputError):  # The values of a long table, whatever they are called.
            if all(map(_is_long, sources := opened("log_lik"))):
                return sources
    return parameters


def _is_long(source: Source) -> bool:
    """A table of two parameters would pass for one too, with the other as its key."""
    return isinstance(source, Table | Lists) and not any(t.is_float() for t in source.key.values())


def _may_be_read_twice(source: DrawsLike) -> bool:
    members = source.values() if isinstance(source, dict) else [source]
    return not any(hasattr(member, "read_next_batch") for member in members)


class Shared:
    """The key, the response and the variables in which the rows of some sources agree."""

    def __init__(self, sources: Sequence[Source]) -> None:
        first = sources[0]
        self.variables = [v for v in first.variables if all(v in s.variables for s in sources)]
        self._obs, *others = (obs_of(pl.DataFrame(schema=s.key)).dtype for s in sources)
        for other in others:
            self._obs = common_key_type(self._obs, other, "the models")
        # A reader takes `obs`, or the one column that it does not know, for the key.
        key = first.key.names()
        alike = all(set(source.key) == set(key) for source in sources)
        self._parts = key_parts(key) if alike and unknown_columns(key, but=["obs"]) == key else {}
        self._keep_obs = len(self._parts) != 1
        responses = [pl.DataFrame(schema={"y": s.extras["y"]}) for s in sources if "y" in s.extras]
        self._y = pl.concat(responses, how="vertical_relaxed").schema if responses else pl.Schema()
        self._known: dict[Source, dict[str | None, Data]] = {}

    def schema(self) -> dict[str, pl.DataType]:
        empty = pl.Series("obs", [], self._obs)
        return {**self.key_columns(empty).schema, **self._y}

    def key_columns(self, obs: pl.Series) -> pl.DataFrame:
        keys = obs.to_frame("obs").select(cast_key(pl.col("obs"), self._obs).alias("obs"))
        return keys.select(**({"obs": pl.col("obs")} if self._keep_obs else {}) | self._parts)

    def describe(self, source: Source, model: str, keys: pl.DataFrame) -> pl.DataFrame:
        """The key columns and `y` of some observations."""
        rows = self.key_columns(obs := obs_of(keys))
        if not self._y:
            return rows
        if "y" not in source.extras:
            return rows.with_columns(y=pl.lit(None, self._y["y"]))
        if source not in self._known:
            self._known = {source: _responses(source)}
        known = self._known[source]
        y = known[None if None in known else model].rows_for(obs)["y"]
        return rows.with_columns(y.cast(self._y["y"]))


def _responses(source: Source) -> dict[str | None, Data]:
    rows = source.lookup(["y"])
    if "model" not in rows.columns:
        return {None: Data(rows, ["obs"], source.label)}
    parts = rows.partition_by("model", as_dict=True).items()
    return {str(model): Data(part, ["obs"], source.label) for (model,), part in parts}


def _label_types(source: Source) -> dict[str, pl.DataType]:
    """The `chain` and `draw` columns. A table without draw numbers is not given any."""
    if isinstance(source, Table):
        own = {"chain": source.columns.chain, "draw": source.columns.draw}
        found = {role: source.schema[name] for role, name in own.items() if name}
        return found | ({"draw": pl.Int64()} if found.get("draw") == pl.String else {})
    if isinstance(source, Grid):
        return dict(source.draws.ids.schema)
    return {"chain": pl.Int64(), "draw": pl.Int64()}


def _table_rows(table: Table, shared: Shared) -> Iterator[pl.DataFrame]:
    columns = table.columns
    own = {"chain": columns.chain, "draw": columns.draw} | columns.values
    for batch in table.batches():
        by_model = table.model is None
        for rows in batch.partition_by(str(columns.model)) if by_model else [batch]:
            model = table.model_of(rows)
            values = rows.select(col(name).alias(role) for role, name in own.items() if name)
            keys = shared.describe(table, model, rows[list(columns.key)])
            yield keys.hstack(values).with_columns(model=pl.lit(model))


def _block_rows(source: Source, block: Block, shared: Shared) -> pl.DataFrame:
    n_obs, n_draws = block.keys.height, len(block.draws)
    keys = shared.describe(source, block.model, block.keys)[np.repeat(np.arange(n_obs), n_draws)]
    ids = block.draws.ids[np.tile(np.arange(n_draws), n_obs)]
    if not block.draws.ordered:
        raise InputError(
            f"{source.label} has draws in no order, which a draw column would give them. "
            "Read it with Polars and explode its lists instead."
        )
    values = {name: np.asarray(block.values[name], np.float64).ravel() for name in shared.variables}
    return keys.hstack(ids).with_columns(model=pl.lit(block.model), **values)


def _rows(source: Source, shared: Shared) -> Iterator[pl.DataFrame]:
    with closing(source):
        if isinstance(source, Table):
            yield from _table_rows(source, shared)
            return
        assert isinstance(source, BlockSource)
        for blocks in threaded_map(call, source.loaders(), most=2):
            for block in blocks:
                # A row takes several times the room of its value.
                step = max(1, 2**19 // max(1, len(block.draws)))
                for start in range(0, block.keys.height, step):
                    values = {k: v[start : start + step] for k, v in block.values.items()}
                    part = Block(block.model, block.keys.slice(start, step), block.draws, values)
                    yield _block_rows(source, part, shared)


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
    sources = open_variable(source, kind, read)
    shared = Shared(sources)
    schema = _schema(sources, shared)

    def produce(predicate: pl.Expr | None) -> Iterator[pl.DataFrame]:
        on_model = conditions_on(predicate, {"model"})
        for member in sources:
            named = pl.DataFrame({"model": [member.model]})
            if member.model is None or on_model is None or named.filter(on_model).height:
                yield from (_as(schema, rows, member) for rows in _rows(member, shared))

    return deferred("scan", schema, produce)


def _as(schema: pl.Schema, rows: pl.DataFrame, source: Source) -> pl.DataFrame:
    for name in {"chain", "draw"} & set(schema):
        if schema[name].is_integer() and not rows[name].dtype.is_integer():
            raise InputError(f"{source.label}: its {name}s must be whole numbers to be scanned.")
    return rows[schema.names()].cast(schema)
