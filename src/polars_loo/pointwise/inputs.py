"""Taking in a pointwise table, lazily if it is lazy, and computing it only once."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import polars as pl

from polars_loo.config import settings
from polars_loo.errors import ComparisonWarning, InputError, by_name, check_choice, join_names, warn
from polars_loo.frames import as_frame, row_bytes
from polars_loo.keys import KeyedTable, key_of
from polars_loo.observations import spelt_as
from polars_loo.pointwise.described import Described
from polars_loo.pointwise.matching import matched
from polars_loo.pointwise.subsample import INFLUENTIAL, RANDOM
from polars_loo.pointwise.table import Pointwise
from polars_loo.runtime.lazy import eager_or_deferred, is_lazy, origin_of, stream
from polars_loo.runtime.spill import SpilledFrames
from polars_loo.schema import (
    CLASS_PROBABILITIES,
    DEFAULT_MODEL,
    N_PAST,
    POINTWISE,
    PREDICTED_CLASS,
    Names,
    common_obs_type,
    stack_models,
)

_TYPES = {"model": pl.String(), **POINTWISE, RANDOM: pl.Boolean(), INFLUENTIAL: pl.Boolean()}


def _is_store(table: Any) -> bool:
    return callable(getattr(table, "pointwise", None))


def _one_table(table: Any, verb: str, maker: str, needed: Sequence[str]) -> pl.LazyFrame:
    meant = f"plo.{verb} takes a pointwise table, not draws. Call plo.{verb}(plo.{maker}(draws))."
    if isinstance(table, Pointwise):
        table = table.frame
    elif _is_store(table):
        table = table.pointwise()
    is_table = isinstance(table, pl.LazyFrame) or hasattr(table, "__arrow_c_stream__")
    if isinstance(table, str | os.PathLike):
        raise InputError(f"{meant} A saved pointwise table is read with pl.scan_parquet(path).")
    if not is_table:
        raise InputError(meant)
    frame = as_frame(table, f"plo.{verb}")
    schema = frame.collect_schema()
    if missing := [name for name in ("obs", *needed) if name not in schema]:
        if any(name.lower().startswith(("log_lik", "y_rep")) for name in schema):
            raise InputError(meant)
        raise InputError(
            f"plo.{verb} needs the column {join_names(missing)}, and the table has "
            f"{join_names(schema, most=12)}. Pass the result of plo.{maker}, or rename your "
            "columns."
        )
    for name in needed:
        if not (schema[name].is_numeric() or schema[name] in (pl.Boolean, pl.Null)):
            raise InputError(f"Column {name!r} is {schema[name]}, not numbers. Cast it to Float64.")
    return frame.lazy()


def as_pointwise(
    pointwise: Any, verb: str, needed: Sequence[str] = (), maker: str = "loo"
) -> pl.LazyFrame:
    """One table with a String `model`, from a table, a store or a dict of name → table."""
    if isinstance(pointwise, dict):
        if not pointwise:
            raise InputError(f"plo.{verb} was given an empty dict. Give it some models.")
        tables = {
            name: _one_table(table, verb, maker, needed)
            for name, table in by_name(pointwise).items()
        }
        common_obs_type(
            _some_keys(name, given, tables[name]) for name, given in by_name(pointwise).items()
        )
        return stack_models(
            [table.with_columns(model=pl.lit(name)) for name, table in tables.items()]
        )
    frame = _one_table(pointwise, verb, maker, needed)
    dtype = frame.collect_schema().get("model")
    if dtype == pl.String:
        return frame
    return frame.with_columns(
        model=pl.lit(DEFAULT_MODEL) if dtype is None else pl.col("model").cast(pl.String)
    )


def _some_keys(name: str, given: Any, frame: pl.LazyFrame) -> tuple[str, pl.Series]:
    rows = given if isinstance(given, pl.DataFrame) else pl.DataFrame(schema=frame.collect_schema())
    return f"model {name!r}", rows["obs"].head(3)


def opened(
    given: Any,
    frame: pl.LazyFrame,
    cleanup: ExitStack,
    data: KeyedTable | None = None,
    joined: Mapping[str, pl.Expr] | None = None,
) -> Pointwise:
    """`frame`, some columns of what was `given`, with some that are `joined` from `data`."""
    members = list(given.values()) if isinstance(given, dict) else [given]
    frames = [m.rows if isinstance(m, Pointwise) else m for m in members]
    origins = [origin_of(m) for m in frames if isinstance(m, pl.LazyFrame)]
    held = all(origin.in_memory for origin in origins) and not any(map(_is_store, members))
    if not all(origin.is_cheap for origin in origins) and not isinstance(given, Pointwise):
        # PSIS, or any other real work, must run once.
        parts = cleanup.enter_context(closing(SpilledFrames(stream(frame))))
        held = all(isinstance(part, pl.DataFrame) for part in parts)
        frame = parts.as_frame(frame.collect_schema())
    elif not held:
        most = settings().memory_budget // 4 // row_bytes(frame)
        held = frame.head(most + 1).select(pl.len()).collect().item() <= most
    if data:
        keys = frame.select(pl.col("obs").drop_nulls().unique().sort()).collect()
        rows = data.rows_for(keys["obs"])
        if joined:
            known = keys.hstack(rows.select(**joined)).lazy()
            frame = frame.join(known, on="obs", how="left", maintain_order="left")
    return Pointwise(frame.collect(engine="in-memory") if held else frame, cleanup, data=data)


def keyed_data(data: Any, pointwise: pl.Schema, wanted: Iterable[str] = ()) -> KeyedTable | None:
    """`data=`, read now, under the key of a pointwise table."""
    if data is None:
        return None
    table = spelt_as(as_frame(data).lazy().collect(), wanted, "data=")
    key = key_of(pointwise, table.columns)
    return KeyedTable(spelt_as(table, key, "data="), key)


def over_pointwise(
    verb: str,
    given: Any,
    compute: Callable[[Pointwise], pl.DataFrame | pl.LazyFrame],
    schema: Callable[[pl.Schema], Mapping[str, Any]],
    needs: Sequence[str] | Callable[[pl.Schema], Sequence[str]],
    optional: Sequence[str] = (),
    *,
    by: Names | None,
    data: Any,
    unmatched: str,
    cluster: Names | None = None,
    counts: str | None = None,
    maker: str = "loo",
    comparing: bool = True,
) -> Any:
    """`compute` on the checked table, now or when collected.

    `schema` gives the result's columns from the table's; those of `by` follow the first. The
    columns that the verb `needs` may depend on the table's too.
    """
    check_choice("unmatched", unmatched, ["raise", "drop"])
    described = Described.of(by, cluster, counts)
    data = None if data is None else as_frame(data)
    offered = pl.DataFrame(schema={} if data is None else data.collect_schema())
    offered = spelt_as(offered, described.names, "data=")
    members = given
    if callable(needs):
        members = as_pointwise(given, verb, (), maker)
        needs = needs(members.collect_schema())
    needed = needs
    frame = as_pointwise(members, verb, [name for name in needed if name not in offered], maker)
    own = frame.collect_schema()
    selected, joined = described.columns(own, offered.schema)
    types = {
        **frame.select(**selected).collect_schema(),
        **offered.lazy().select(**joined).collect_schema(),
    }
    first, *rest = schema(own).items()
    if clash := [name for name in described.by.values() if name in dict([first, *rest])]:
        raise InputError(
            f"by= names {join_names(clash)}, which is also a result column. Rename it."
        )
    full = pl.Schema(
        [first, *((name, types[alias]) for alias, name in described.by.items()), *rest]
    )

    wanted = dict.fromkeys(["model", "obs", *needed, *optional, "y", "elpd", "note"])
    joined |= {n: _typed(n) for n in needed if n not in own and n in offered}
    selected |= {name: _typed(name) for name in wanted if name in own}
    selected |= described.groupings(own) if comparing else {}

    def results(_: pl.Expr | None) -> Iterator[pl.DataFrame]:
        with ExitStack() as cleanup:
            keyed = keyed_data(data, own, described.names)
            table = opened(given, frame.select(**selected), cleanup, keyed, joined)
            table = matched(
                replace(table, by=list(described.by)),
                needed,
                list(described.by.values()),
                drop_unmatched=unmatched == "drop",
                comparing=comparing,
            )
            table = described.checked(table)
            result = compute(table)
            for caution in table.cautions:
                warn(caution, ComparisonWarning)
            aliases = {name: alias for alias, name in described.by.items()}
            for part in [result] if isinstance(result, pl.DataFrame) else stream(result):
                yield pl.DataFrame(
                    [part[aliases.get(n, n)].cast(t).alias(n) for n, t in full.items()]
                )

    return eager_or_deferred(verb, full, results, lazy=is_lazy(given))


def _typed(name: str) -> pl.Expr:
    if name in ("obs", "y", N_PAST, PREDICTED_CLASS, CLASS_PROBABILITIES):
        return pl.col(name)
    return pl.col(name).cast(_TYPES.get(name, pl.Float64()))
