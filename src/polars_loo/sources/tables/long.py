"""Long tables: one row per draw of an observation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.runtime.spill import CachedStream
from polars_loo.schema import PRIVATE, as_obs, changes, col
from polars_loo.sources.base import Source, share_count
from polars_loo.sources.columns import Columns
from polars_loo.sources.tables.batches import in_memory, is_plain_scan, read_batches, read_errors


class Part(NamedTuple):
    """One frame or file of a table."""

    frame: pl.DataFrame | pl.LazyFrame
    path: str | None = None
    read: Callable[[list[str]], Iterator[pl.DataFrame]] | None = None
    """Reads these columns, where Polars could not do so in bounded memory."""


@dataclass(eq=False, kw_only=True)
class Table(Source):
    """Rows in any order. The engine finds the rectangles in them."""

    parts: list[Part]
    columns: Columns
    schema: pl.Schema
    stream: CachedStream | None = None
    """Where the rows come from instead of `parts`, if they can be read only once."""

    def _parts(self) -> list[Part]:
        return [Part(frame) for frame in self.stream.frames()] if self.stream else self.parts

    def close(self) -> None:
        if self.stream:
            self.stream.close()

    def batches(self) -> Iterator[pl.DataFrame]:
        """The needed columns, checked for nulls in all but the values."""
        self._check_files_differ()
        needed, models = self.columns.needed, set[str]()
        for part in self._parts():
            owner, row = part.path or self.label, 0
            frame = (
                part.frame[needed]
                if isinstance(part.frame, pl.DataFrame)
                else part.frame.select(map(col, needed))
            )
            with read_errors(owner) if part.path else nullcontext():
                for batch in part.read(needed) if part.read else read_batches(frame):
                    if batch.height:
                        yield self._checked(batch, owner, row, models)
                    row += batch.height

    def _checked(self, batch: pl.DataFrame, owner: str, row: int, models: set[str]) -> pl.DataFrame:
        types = zip(batch.columns, batch.dtypes, strict=True)
        if changed := {name: self.schema[name] for name, own in types if own != self.schema[name]}:
            batch = batch.cast(changed)  # type: ignore[arg-type]
        for name in self.columns.labels:
            if batch[name].null_count():
                raise InputError(
                    f"{owner}: column {name!r} is null in row "
                    f"{row + batch[name].is_null().arg_true()[0]:,} (counting from 0). Fill it "
                    "in, or drop such rows."
                )
        if (draw := self.columns.draw) and isinstance(
            self.schema[draw], pl.String | pl.Categorical | pl.Enum
        ):
            numbers = batch[draw].cast(pl.String).cast(pl.Int64, strict=False)
            if numbers.has_nulls():  # As text, draw 10 would come before draw 2.
                text = batch[draw].filter(numbers.is_null())[0]
                raise InputError(f"{owner}: column {draw!r} holds {text!r}. Number the draws.")
            batch = batch.with_columns(numbers)
        if self.model is not None and self.columns.model:
            models.update(batch[self.columns.model].unique().cast(pl.String))
            if len(models) > 1:
                raise InputError(
                    f"{owner} was given as the one model {self.model!r}, but its column "
                    f"{self.columns.model!r} holds {join_names(sorted(models))}. Pass it without a "
                    "name."
                )
        return batch

    def _check_files_differ(self) -> None:
        """With no draw column to clash, the files of two models would pass for one longer fit."""
        first = self.schema[next(iter(self.columns.values.values()))]
        if self.columns.draw or first.is_nested() or sum(bool(p.path) for p in self.parts) < 2:
            return
        labels = self.columns.labels
        held = self._distinct([col(name) for name in labels], per_part=True)
        twice = held.filter(held[labels].is_duplicated()).sort(list(map(col, labels)))
        if twice.height:
            raise InputError(
                f"{join_names(self.parts[i].path for i in twice[PRIVATE][:2])} hold the same "
                "observations. If they are models, pass a dict or model=plo.FILE; if chains, add "
                "a chain column."
            )

    def _distinct(self, columns: Sequence[pl.Expr], *, per_part: bool = False) -> pl.DataFrame:
        found = []
        for number, part in enumerate(self._parts()):
            with read_errors(part.path) if part.path else nullcontext():
                rows = part.frame.lazy().select(columns)
                batches = [_unique(some) for some in (read_batches(rows) if part.read else [rows])]
            found += [
                rows.with_columns(pl.lit(number).alias(PRIVATE)) if per_part else rows
                for rows in batches
            ]
        return pl.concat(
            found or [pl.DataFrame(schema=self.schema).select(columns)], how="vertical_relaxed"
        ).unique()

    def model_of(self, rows: pl.DataFrame, position: int = 0) -> str:
        """The name of the model in one row of a batch."""
        if self.model is not None:
            return self.model
        column = rows[str(self.columns.model)]
        return (
            column[position]
            if column.dtype == pl.String
            else column.slice(position, 1).cast(pl.String)[0]
        )

    def _model(self) -> list[pl.Expr]:
        if self.model is not None or self.columns.model is None:
            return []
        model = col(self.columns.model)
        is_text = self.schema[self.columns.model] == pl.String
        return [(model if is_text else model.cast(pl.String)).alias("model")]

    def lookup(self, columns: Sequence[str]) -> pl.DataFrame:
        wanted = [col(self.columns.extras[name]).alias(name) for name in columns]
        rows = self._distinct([*self._model(), as_obs(self.key), *wanted])
        varying = rows.filter(rows.drop(columns).is_duplicated())
        if varying.height:
            raise InputError(
                f"{self.label}: {join_names(columns)} must have one value per observation, but "
                f"varies within observation {join_names(varying['obs'].sort()[:1])}. Correct, "
                "rename or drop it."
            )
        return rows

    def size(self) -> int | None:
        if not self.parts or not all(
            isinstance(f, pl.DataFrame) or is_plain_scan(f) for f, *_ in self.parts
        ):
            return None
        return sum(part.frame.lazy().select(pl.len()).collect().item() for part in self.parts)

    def restrict(self, predicate: pl.Expr) -> Table:
        if self.stream:
            return self
        origins = {"obs": self.columns.key, "model": (self.columns.model,)}
        made = {expr.meta.output_name(): expr for expr in [as_obs(self.key), *self._model()]}
        made = {name: expr for name, expr in made.items() if name in predicate.meta.root_names()}
        if any(name in self.columns.needed and origins[name] != (name,) for name in made):
            return self  # The table uses that name for something else.
        # A column that is left as it is lets Polars skip files and row groups.
        derived = [
            expr
            for name, expr in made.items()
            if not expr.meta.undo_aliases().meta.eq(pl.col(name))
        ]
        return self._where(predicate, derived).replace(restricted=True)

    def _where(self, predicate: pl.Expr, derived: Sequence[pl.Expr] = ()) -> Table:
        keep = partial(_filtered, derived=derived, predicate=predicate)
        return self.replace(parts=[_narrowed(part, keep) for part in self.parts])

    def holds(self, values: NDArray[Any]) -> bool:
        # Polars' own memory is read-only; what was joined, regrouped or filled in is not.
        return (
            not (values.flags.writeable or self.stream)
            and all(self.schema[name].is_float() for name in self.columns.values.values())
            and all(not part.path and in_memory(part.frame) for part in self.parts)
        )

    def can_travel(self) -> bool:
        return self.stream is None

    def split(self) -> list[Source]:
        self._check_files_differ()
        model, lead = self.columns.model, self.columns.key[0]
        if self.schema[lead].is_nested():
            return [self]
        by = [col(name) for name in (model, lead) if name]
        counts = pl.concat(
            [part.frame.lazy().group_by(by).agg(pl.len().alias(PRIVATE)) for part in self.parts],
            how="vertical_relaxed",
        ).collect()
        if counts.is_empty() or counts.null_count().sum_horizontal().item():
            return [self]  # Its worker reports the fault.
        head = next(self.batches()).head(2**17)
        first_row = head[next(iter(self.columns.values.values()))][:1]
        values_per_row = max(1, int(first_row.estimated_size()) // 8)
        # Unless rows come by observation, no share can skip any of the files: make few.
        rows_per_key = min(counts[PRIVATE].to_numpy().mean(), head.height)
        most = 256 if head.height / head[lead].n_unique() > rows_per_key / 20 else 4
        by_model = model if self.model is None else None
        shares: list[Source] = []
        for rows in counts.partition_by(by_model) if by_model else [counts]:
            own = [_between(rows[by_model], 0, 1)] if by_model else []
            keys = rows[lead].unique().sort()
            step = -(
                -len(keys) // min(most, share_count(int(rows[PRIVATE].sum()) * values_per_row))
            )
            ranges = (_between(keys, start, step) for start in range(0, len(keys), step))
            shares += (self._where(pl.all_horizontal(inside, *own)) for inside in ranges)
        return shares


def _unique(rows: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    """Most rows repeat the one before."""
    return rows.lazy().filter(changes(pl.all())).unique().collect()


def _between(ascending: pl.Series, start: int, length: int) -> pl.Expr:
    some = ascending.slice(start, length)
    return col(some.name).is_between(pl.lit(some[0], some.dtype), pl.lit(some[-1], some.dtype))


def _filtered(
    frame: pl.DataFrame | pl.LazyFrame, derived: Sequence[pl.Expr], predicate: pl.Expr
) -> pl.DataFrame | pl.LazyFrame:
    return (frame.with_columns(derived) if derived else frame).filter(predicate)


def _narrowed(part: Part, keep: Callable[..., Any]) -> Part:
    read = partial(_read_narrowed, part.read, keep) if part.read else None
    return Part(keep(part.frame), part.path, read)


def _read_narrowed(
    read: Callable[[list[str]], Iterator[pl.DataFrame]],
    keep: Callable[..., pl.DataFrame],
    columns: list[str],
) -> Iterator[pl.DataFrame]:
    return (keep(batch)[columns] for batch in read(columns))
