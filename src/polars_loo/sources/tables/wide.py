"""Tables with a row per draw and a column per observation or parameter."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.errors import InputError, join_names, read_errors
from polars_loo.runtime.lazy import origin_of
from polars_loo.runtime.spill import CachedStream, SpilledFrames
from polars_loo.schema import col
from polars_loo.sources.base import Block, DrawIndex, Loader, Source, check_draw_count
from polars_loo.sources.columns import check_numbers
from polars_loo.sources.doubts import check_not_pooled, last_axis_is_chains
from polars_loo.sources.request import Request, split_into_chains
from polars_loo.sources.sampler import Sampler
from polars_loo.sources.tables.batches import read_batches
from polars_loo.sources.tables.long import Part
from polars_loo.sources.tables.variables import Selection, side_by_side


class RowsOfModel(NamedTuple):
    """The rows of a wide table that belong to one model."""

    model: str
    draws: DrawIndex
    positions: NDArray[Any] | slice

    def block(self, keys: pl.DataFrame, values: Mapping[str, NDArray[Any]]) -> Block:
        """From arrays with a row for each row of the table."""
        picked = {name: array[self.positions].T for name, array in values.items()}
        return Block(self.model, keys, self.draws, picked)


def numbered(
    labels: Mapping[str, pl.Series], rows: range, chain_length: int | None = None
) -> pl.DataFrame:
    """The label columns of some rows; position stands in for a missing `chain` or `draw`."""
    chain, draw = np.divmod(np.arange(rows.start, rows.stop), chain_length or rows.stop + 1)
    return pl.DataFrame({"chain": chain, "draw": draw, **labels})


def chain_length(selection: Selection, n_chains: int, n_rows: int, owner: str) -> int | None:
    if "chain" in selection.labels:
        return None
    return len(split_into_chains(n_rows, n_chains, owner)[1])


def rows_by_model(labels: pl.DataFrame, model: str | None, owner: str) -> list[RowsOfModel]:
    for column in labels:
        if column.has_nulls():
            raise InputError(f"{owner}: a row has no {column.name}. Fill it in, or drop the row.")
    if not labels["draw"].dtype.is_numeric():
        labels = labels.with_columns(pl.col("draw").cast(pl.String).cast(pl.Int64, strict=False))
        if labels["draw"].has_nulls():
            raise InputError(f"{owner}: the draw column holds text. Number the draws.")
    held = labels.get_column("model", default=pl.Series([model])).cast(pl.String)
    models = held.unique(maintain_order=True).to_list()
    if model is not None and len(models) > 1:
        raise InputError(
            f"{owner} was given as the one model {model!r}, but holds {join_names(models)}. "
            "Pass it without a name."
        )
    found = []
    for name in models:
        positions = slice(None) if len(models) == 1 else (held == name).arg_true().to_numpy()
        own = labels[positions]
        check_draw_count(own.height, owner)
        draws = DrawIndex.of(own["chain"], own["draw"])
        found.append(RowsOfModel(name if model is None else model, draws, positions))
    return found


def check_chains_not_side_by_side(rows: NDArray[Any], owner: str) -> None:
    """`rows` are the first draws of columns that R has only numbered."""
    for n_chains in range(2, 17):
        if rows.shape[1] % n_chains == 0 and rows.shape[1] > 2 * n_chains:
            by_chain = rows.reshape(len(rows), -1, n_chains).transpose(1, 0, 2)
            if last_axis_is_chains(by_chain):
                raise side_by_side(
                    owner, "Its neighbouring columns agree as chains do, so it seems that"
                )


@dataclass(eq=False, kw_only=True)
class Wide(Source):
    """Frames or columnar files, read some columns at a time."""

    parts: list[Part]
    schema: pl.Schema
    selection: Selection
    n_chains: int | None
    stream: CachedStream | None = None
    _staged: SpilledFrames | None = field(default=None, init=False)

    def _put_aside(self) -> SpilledFrames | None:
        """What can be read only once, or only slowly."""
        if self.stream:
            return self.stream.frames()
        if all(map(_is_cheap_to_reread, self.parts)):
            return None
        if (staged := self._staged) is None:
            staged = self._staged = SpilledFrames(read_batches(self.parts[0].frame))
        return staged

    def _readable(self) -> tuple[list[Part], SpilledFrames | None]:
        staged = self._put_aside()
        return self.parts if staged is None else [Part(staged.as_frame(self.schema))], staged

    def _per_draw(self, parts: list[Part], positions: Mapping[str, int]) -> pl.DataFrame:
        names = self.schema.names()
        found = [_columns(part, [names[i] for i in positions.values()]) for part in parts]
        rows = pl.concat(found, how="vertical_relaxed")
        return pl.DataFrame(
            [column.alias(name) for name, column in zip(positions, rows, strict=True)]
        )

    def draw_stats(self) -> pl.DataFrame:
        if not self.selection.stats:
            return pl.DataFrame()
        parts, _ = self._readable()
        labels = pl.concat(self._labels(part, self.schema.names()) for part in parts)
        return labels.hstack(self._per_draw(parts, self.selection.stats))

    def loaders(self) -> Iterator[Loader]:
        (parts, staged), names = self._readable(), self.schema.names()
        labels = pl.concat(self._labels(part, names) for part in parts)
        if not (n_rows := labels.height):
            return
        if unknown := self.selection.unknown:
            given = labels.select(list(self.selection.labels))
            check_not_pooled(given, self._per_draw(parts, unknown), self.label, long=False)
        if self.selection.unnamed:
            first = [names[i] for i in next(iter(self.selection.values.values()))]
            rows = parts[0].frame.lazy().select(map(col, first)).head(200).collect()
            check_chains_not_side_by_side(_as_array(rows), self.label)
        groups = rows_by_model(labels, self.model, self.label)
        # Each query of a file pays for the description of all its columns.
        in_memory = all(isinstance(part.frame, pl.DataFrame) for part in parts)
        size = settings().block_bytes if in_memory else settings().batch_bytes
        step = max(1, size // (8 * n_rows * len(self.variables)))
        for start in range(0, self.selection.keys.height, step):
            yield partial(self._load, parts, names, groups, slice(start, start + step), staged)

    def _labels(self, part: Part, names: list[str]) -> pl.DataFrame:
        wanted = {role: names[position] for role, position in self.selection.labels.items()}
        with read_errors(part.path) if part.path else nullcontext():
            n_rows = part.frame.lazy().select(pl.len()).collect().item()
        found = _columns(part, list(wanted.values()))
        labels = {role: found[name].cast(self.schema[name]) for role, name in wanted.items()}
        length = self.n_chains and chain_length(self.selection, self.n_chains, n_rows, self.label)
        return numbered(labels, range(n_rows), length)

    def _load(
        self,
        parts: list[Part],
        names: list[str],
        groups: list[RowsOfModel],
        span: slice,
        _: SpilledFrames | None,
    ) -> list[Block]:
        """Each task holds on to what was staged: another run of the source may close it."""
        values = {}
        for role, positions in self.selection.values.items():
            wanted = [names[position] for position in positions[span]]
            pieces = [_as_array(_columns(part, wanted)) for part in parts]
            values[role] = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return [rows.block(self.selection.keys[span], values) for rows in groups]

    def can_travel(self) -> bool:
        return self.stream is None and self._staged is None

    def close(self) -> None:
        self._staged = None
        if self.stream:
            self.stream.close()


def _is_cheap_to_reread(part: Part) -> bool:
    return bool(part.path) or origin_of(part.frame).is_cheap


def _columns(part: Part, names: list[str]) -> pl.DataFrame:
    if isinstance(part.frame, pl.DataFrame):
        return pl.DataFrame([part.frame.get_column(name) for name in names])
    with read_errors(part.path) if part.path else nullcontext():
        return part.frame.select(map(col, names)).collect()


def _as_array(frame: pl.DataFrame) -> NDArray[Any]:
    return (frame if set(frame.dtypes) == {pl.Float64} else frame.cast(pl.Float64)).to_numpy()


def wide_fields(selection: Selection, request: Request, label: str) -> dict[str, Any]:
    """What every source with these columns says of itself."""
    return {
        "label": label,
        "model": request.name if "model" in selection.labels else request.model,
        "key": selection.keys.schema,
        "keys": selection.keys,
        "positional": selection.positional,
        "sampler": Sampler("an approximation" if "log_q" in selection.stats else None),
        "variables": tuple(selection.values),
        "keeps_order": request.wants_parameters,
    }


def open_wide(
    parts: list[Part],
    schema: pl.Schema,
    selection: Selection,
    request: Request,
    label: str,
    unread: Iterator[pl.DataFrame] | None,
) -> Source:
    names = schema.names()
    for positions in selection.values.values():
        for position in positions:
            check_numbers(schema, names[position], label, nested=False)
    return Wide(
        parts=parts,
        schema=schema,
        selection=selection,
        n_chains=request.options.get("n_chains"),
        stream=None if unread is None else CachedStream(unread, label, lasting=request.lazy),
        **wide_fields(selection, request, label),
    )
