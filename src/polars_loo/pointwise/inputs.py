"""Taking in a pointwise table, lazily if it is lazy, and computing it only once."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import polars as pl

from polars_loo.config import settings
from polars_loo.errors import InputError, check_choice, join_names
from polars_loo.keys import KeyedTable, as_frame, key_of
from polars_loo.pointwise.table import Rows
from polars_loo.runtime.lazy import deferred
from polars_loo.schema import DEFAULT_MODEL, POINTWISE, Names, col, names, stack_models
from polars_loo.sources import is_lazy
from polars_loo.sources.tables.batches import in_memory, row_bytes, staged, stream

_COSTLY = re.compile(r"python|aggregate|join|sort|csv|sample|shuffle", re.IGNORECASE)
_TYPES = {"model": pl.String(), **POINTWISE}


def _is_store(table: Any) -> bool:
    return callable(getattr(table, "pointwise", None))


def _fits_budget(frame: pl.LazyFrame) -> bool:
    """Whether the rows may be held, instead of being read again for each pass."""
    most = settings().memory_budget // 4 // row_bytes(frame)
    return frame.head(most + 1).select(pl.len()).collect().item() <= most


def _one_table(table: Any, verb: str, maker: str, needed: Sequence[str]) -> pl.LazyFrame:
    meant = f"plo.{verb} takes a pointwise table, not draws. Call plo.{verb}(plo.{maker}(draws))."
    if _is_store(table):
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
            str(name): _one_table(table, verb, maker, needed) for name, table in pointwise.items()
        }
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


class Input:
    """The columns of a pointwise table that a verb uses. Nothing is read until `run`."""

    def __init__(
        self,
        verb: str,
        pointwise: Any,
        needed: Sequence[str],
        optional: Sequence[str] = (),
        *,
        by: Names | None = None,
        data: Any = None,
        unmatched: str = "raise",
        maker: str = "loo",
    ) -> None:
        check_choice("unmatched", unmatched, ["raise", "drop"])
        self._verb, self._needed, self._drop = verb, needed, unmatched == "drop"
        self._lazy, self.by = is_lazy(pointwise), list(dict.fromkeys(names(by)))
        members = pointwise.values() if isinstance(pointwise, dict) else [pointwise]
        self._stored = any(map(_is_store, members))
        data = None if data is None else as_frame(data)
        offered = pl.Schema() if data is None else data.collect_schema()
        frame = as_pointwise(
            pointwise, verb, [name for name in needed if name not in offered], maker
        )
        own = frame.collect_schema()
        self._data = None if data is None else KeyedTable(data, key_of(own, data))
        if missing := [name for name in self.by if name not in own and name not in offered]:
            raise InputError(
                f"by= names {join_names(missing)}, but the table has no such column. "
                "Pass data= with one row per observation and that column."
            )
        if "model" in self.by:
            raise InputError("by= divides the observations, so it cannot be 'model'. Leave it out.")
        wanted = list(dict.fromkeys(["model", "obs", *needed, *optional]))
        self._joined = [
            name
            for name in dict.fromkeys([*self.by, *needed, "y"])
            if name in (*wanted, *self.by) and name not in own and name in offered
        ]
        known = {**offered, **own}
        self.columns = [name for name in wanted if name in own or name in self._joined]
        self._frame = frame.select(
            col(name) for name in dict.fromkeys([*self.columns, *self.by]) if name in own
        )
        self.by_schema = {name: known[name] for name in self.by}
        self.obs_type = own["obs"]

    def run(
        self, compute: Callable[[Rows], pl.DataFrame | pl.LazyFrame], schema: Mapping[str, Any]
    ) -> Any:
        """`compute` on the rows, now or when collected. `by` columns follow the result's first."""
        first, *rest = schema.items()
        if clash := [name for name in self.by if name in schema]:
            raise InputError(
                f"by= names {join_names(clash)}, which is also a result column. Rename it."
            )
        full = pl.Schema([first, *self.by_schema.items(), *rest])

        def results(_: pl.Expr | None = None) -> Iterator[pl.DataFrame]:
            with ExitStack() as cleanup:
                rows = self._rows(cleanup)
                named = dict(zip(self.by, rows.by, strict=True))
                result = compute(rows)
                if isinstance(result, pl.DataFrame):
                    parts: Iterable[pl.DataFrame] = [result]
                else:
                    parts = stream(result) if self._lazy else [rows.collect(result)]
                for part in parts:
                    yield pl.DataFrame(
                        [part[named.get(n, n)].cast(dtype).alias(n) for n, dtype in full.items()]
                    )

        return deferred(self._verb, full, results) if self._lazy else pl.concat(list(results()))

    def _settled(self, cleanup: ExitStack) -> tuple[pl.LazyFrame, bool]:
        """A frame that is cheap to pass over several times, and whether it may be held."""
        frame = self._frame
        if not self._stored and (not self._lazy or in_memory(frame)):
            return frame, True
        if not _COSTLY.search(re.sub(r'"[^"]*"|SCAN \[.*', "", frame.explain())):
            return frame, _fits_budget(frame)
        # PSIS, or any other real work, must run once.
        parts = staged(frame, cleanup)
        held = all(isinstance(part, pl.DataFrame) for part in parts)
        return parts.as_frame(frame.collect_schema()), held

    def _with_data(self, frame: pl.LazyFrame, data: KeyedTable) -> pl.LazyFrame:
        keys = frame.select(pl.col("obs").drop_nulls().unique().sort()).collect()
        known = data.rows_for(keys["obs"])
        if not self._joined:
            return frame
        rows = keys.hstack([known[name] for name in self._joined])
        return frame.join(rows.lazy(), on="obs", how="left", maintain_order="left")

    def _rows(self, cleanup: ExitStack) -> Rows:
        frame, held = self._settled(cleanup)
        if self._data:
            frame = self._with_data(frame, self._data)
        schema, columns = frame.collect_schema(), []
        for name in self.columns:
            dtype = schema[name] if name in ("obs", "y") else _TYPES.get(name, pl.Float64())
            columns.append(pl.col(name) if schema[name] == dtype else pl.col(name).cast(dtype))
        # Under private names, `by` may name any column, even one that the verb computes with.
        by = {f"by {number}": col(name) for number, name in enumerate(self.by)}
        typed = frame.select(*columns, **by)
        return Rows(
            typed.collect(engine="in-memory") if held else typed,
            dict(zip(by, self.by, strict=True)),
            self._needed,
            drop_unmatched=self._drop,
            cleanup=cleanup,
        )
