"""Long tables: one row per draw of an observation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names, read_errors
from polars_loo.runtime.lazy import origin_of
from polars_loo.runtime.spill import CachedStream
from polars_loo.schema import PRIVATE, as_obs, changes, col
from polars_loo.sources.base import Loader, Source, share_count
from polars_loo.sources.columns import ColumnRoles, not_understood
from polars_loo.sources.doubts import check_key_is_no_parameter, check_not_pooled
from polars_loo.sources.sampler import stat_columns
from polars_loo.sources.tables.batches import read_batches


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
    columns: ColumnRoles
    schema: pl.Schema
    stream: CachedStream | None = None
    """Where the rows come from instead of `parts`, if they can be read only once."""
    local: object = None
    """What owns the temporary storage that the parts lie in. No other process can reach that."""

    def _parts(self) -> list[Part]:
        return [Part(frame) for frame in self.stream.frames()] if self.stream else self.parts

    def loaders(self) -> Iterator[Loader]:
        from polars_loo.sources.tables.runs import run_loaders

        return run_loaders(self)

    def close(self) -> None:
        if self.stream:
            self.stream.close()

    def batches(self) -> Iterator[pl.DataFrame]:
        """The needed columns, checked for nulls in all but the values."""
        self._check_files_differ()
        self._check_not_pooled()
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
                        if not row and self.columns.values.keys() == {"log_lik"}:
                            self._check_pointwise(batch, owner)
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

    def _check_pointwise(self, batch: pl.DataFrame, owner: str) -> None:
        roles = self.columns
        if len(roles.key) == 1 and not self.schema[roles.values["log_lik"]].is_nested():
            draws = [name for name in (roles.model, roles.chain, roles.draw) if name and roles.draw]
            check_key_is_no_parameter(batch.head(2**16), roles.key[0], draws, owner)

    def _check_not_pooled(self) -> None:
        roles = self.columns
        if self.schema[next(iter(roles.values.values()))].is_nested():
            return  # A row is all draws of an observation, so a repeated key shows.
        if unknown := not_understood(dict.fromkeys(roles.extras.values())):
            labels, others = self._first_observation(unknown)
            check_not_pooled(labels, others, self.label, long=True)

    def draw_stats(self) -> pl.DataFrame:
        if not (stats := stat_columns(list(self.columns.extras.values()))):
            return pl.DataFrame()
        labels, found = self._first_observation(list(stats.values()))
        found = found.rename({name: stat for stat, name in stats.items()})
        if nested := [name for name, dtype in found.schema.items() if dtype.is_nested()]:
            return pl.concat([labels, found], how="horizontal").explode(nested)
        return pl.concat([labels, found], how="horizontal")

    def _first_observation(self, columns: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The labels and some other columns of the rows with the table's first key."""
        roles, key = self.columns, [col(name) for name in self.columns.key]
        named = {"model": roles.model, "chain": roles.chain, "draw": roles.draw}
        labels = {role: name for role, name in named.items() if name}
        wanted = list(dict.fromkeys([*roles.key, *labels.values(), *columns]))
        found, first = [pl.DataFrame(schema={name: self.schema[name] for name in wanted})], None
        for part in self._parts():
            with read_errors(part.path) if part.path else nullcontext():
                for rows in (
                    part.read(wanted) if part.read else [part.frame.lazy().select(map(col, wanted))]
                ):
                    if first is None or first.is_empty():
                        first = rows.lazy().select(key).head(1).collect()
                    same = (
                        k.eq_missing(pl.lit(own).first()) for k, own in zip(key, first, strict=True)
                    )
                    found.append(rows.lazy().filter(*same).collect())
        rows = pl.concat(found, how="vertical_relaxed")
        own = pl.DataFrame([rows[name].alias(role) for role, name in labels.items()])
        return own.cast({"model": pl.String} if roles.model else {}), rows[columns]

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
        if not self.parts or not all(origin_of(f).is_cheap for f, *_ in self.parts):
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
        by_key = set(predicate.meta.root_names()) - {"model"}
        if by_key and not self._sizes_agree():
            return self  # An observation lacks draws, which shows only beside the others.
        return self._where(predicate, derived).replace(restricted=True)

    def _sizes_agree(self) -> bool:
        """Whether all observations of a model have equally many draws."""
        roles, value = self.columns, next(iter(self.columns.values.values()))
        model = [roles.model] if roles.model else []
        by, listed = (
            list(dict.fromkeys([*model, *roles.key])),
            isinstance(self.schema[value], pl.List),
        )
        size = (col(value).list.len().sum() if listed else pl.len()).cast(pl.Int64).alias(PRIVATE)
        counts = []
        for part in self.parts:
            with read_errors(part.path) if part.path else nullcontext():
                batches = part.read([*by, value] if listed else by) if part.read else [part.frame]
                counts += [
                    rows.lazy().group_by(map(col, by)).agg(size).collect() for rows in batches
                ]
        sizes = (
            pl.concat(counts, how="vertical_relaxed").group_by(map(col, by)).agg(pl.sum(PRIVATE))
        )
        return sizes[*model, PRIVATE].n_unique() <= (sizes[model].n_unique() if model else 1)

    def _where(self, predicate: pl.Expr, derived: Sequence[pl.Expr] = ()) -> Table:
        keep = partial(_filtered, derived=derived, predicate=predicate)
        return self.replace(
            parts=[narrowed(part, keep, [*self.columns.labels, *self.key]) for part in self.parts]
        )

    def holds(self, values: NDArray[Any]) -> bool:
        # Polars' own memory is read-only; what was joined, regrouped or filled in is not.
        return (
            not (values.flags.writeable or self.stream)
            and all(self.schema[name].is_float() for name in self.columns.values.values())
            and all(not part.path and origin_of(part.frame).in_memory for part in self.parts)
        )

    def can_travel(self) -> bool:
        return self.stream is None and self.local is None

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
    """Times go by their numbers, since Python's own would drop the nanoseconds."""
    some = ascending.slice(start, length)
    ends = some.to_physical() if some.dtype.is_temporal() else some
    low, high = (pl.lit(end, ends.dtype).cast(some.dtype) for end in (ends[0], ends[-1]))
    return col(some.name).is_between(low, high)


def _filtered(
    frame: pl.DataFrame | pl.LazyFrame, derived: Sequence[pl.Expr], predicate: pl.Expr
) -> pl.DataFrame | pl.LazyFrame:
    return (frame.with_columns(derived) if derived else frame).filter(predicate)


def narrowed(part: Part, keep: Callable[..., Any], needed: Sequence[str]) -> Part:
    """The rows that `keep` leaves, which it tells by the `needed` columns."""
    read = partial(_read_narrowed, part.read, keep, needed) if part.read else None
    return Part(keep(part.frame), part.path, read)


def _read_narrowed(
    read: Callable[[list[str]], Iterator[pl.DataFrame]],
    keep: Callable[..., pl.DataFrame],
    needed: Sequence[str],
    columns: list[str],
) -> Iterator[pl.DataFrame]:
    return (keep(batch)[columns] for batch in read(list(dict.fromkeys([*columns, *needed]))))
