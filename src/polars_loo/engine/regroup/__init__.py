"""Gathering the draws of each observation from a source in any order, in bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from operator import call
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.engine.checks import Sample, repeated_draw
from polars_loo.engine.regroup.encoder import KeyEncoder
from polars_loo.engine.regroup.segments import Rectangle, Segment, segments_of
from polars_loo.errors import InputError, shown
from polars_loo.frames import as_numbers, repeated
from polars_loo.kernels.layout import BUCKET_BITS, Codes, count_off
from polars_loo.runtime.progress import progress
from polars_loo.runtime.spill import SpillFile
from polars_loo.runtime.threads import threaded_map
from polars_loo.schema import PRIVATE, obs_of
from polars_loo.sources import Block, DrawIndex, Loader, Source, Table
from polars_loo.sources.base import check_draw_count

type _Job = Callable[[], dict[str, list[Segment]]]
# Each job in flight holds a batch, whatever the number of threads.
JOBS_IN_FLIGHT = 3


@dataclass(eq=False, kw_only=True)
class Regrouper(Source):
    """Takes rows or blocks in any order, then is a source of whole observations.

    Variables may come from different sources. With `summing`, blocks of the same key add up.
    """

    summing: bool = False
    surely_whole: bool = True

    def __post_init__(self) -> None:
        self._spill, self._obs, self._draws = SpillFile(), KeyEncoder(), KeyEncoder()
        self._segments: dict[tuple[int, str], list[Segment]] = {}
        self._ordered, self._inlets = True, count()
        self._last_keys: tuple[str, pl.DataFrame, Codes] | None = None
        self._last_draws: tuple[DrawIndex, Codes] | None = None

    @classmethod
    def like(cls, source: Source, **changes: Any) -> Regrouper:
        kept = ("label", "model", "key", "variables", "restricted")
        return cls(**{name: getattr(source, name) for name in kept} | changes)

    def close(self) -> None:
        self._spill.close()

    def size(self) -> int:
        return self._obs.count * self._draws.count

    def inlet(self) -> Inlet:
        return Inlet(self, next(self._inlets))

    def _keep(self, inlet: int, made: dict[str, list[Segment]]) -> None:
        for name, segments in made.items():
            self._segments.setdefault((inlet, name), []).extend(segments)

    def fill(self, source: Source, advance: Callable[[int], None]) -> None:
        jobs = (
            self._row_jobs(source, advance)
            if isinstance(source, Table)
            else self._block_jobs(source, advance)
        )
        for made in threaded_map(call, jobs, most=JOBS_IN_FLIGHT):
            self._keep(0, made)

    def _row_jobs(self, table: Table, advance: Callable[[int], None]) -> Iterator[_Job]:
        columns, counts, chains = table.columns, np.zeros(0, np.int32), KeyEncoder()
        previous, obs, self._ordered = None, counts, columns.draw is not None
        for rows in _rebatched(table.batches(), self._batch_rows):
            keys = rows[list(columns.key)]
            if table.model is None:
                keys = keys.with_columns(rows[str(columns.model)].alias(PRIVATE))
            if not _same_rows(keys, previous):  # A table that comes by draw repeats its keys.
                previous, obs = keys, self._obs.encode(keys)
            ids = {"chain": rows[columns.chain]} if columns.chain else {}
            if columns.draw:
                ids["draw"] = rows[columns.draw]
            else:  # Number the rows of each observation, or of each of its chains.
                runs = chains.encode(pl.DataFrame({"obs": obs, **ids})) if ids else obs
                counts = np.pad(counts, (0, max(self._obs.count, chains.count) - len(counts)))
                count_off(runs, counts, positions := np.empty_like(runs))
                ids["draw"] = pl.Series(positions)
            draws = self._encode_draws(pl.DataFrame(ids))
            values = {role: rows[name] for role, name in columns.values.items()}
            yield partial(self._spill_rows, obs, draws, values)
            advance(rows.height)

    def _batch_rows(self, done: int) -> int:
        """In a table that comes by draw, end with a whole draw: a batch is then one rectangle."""
        size = max(1, settings().batch_bytes // 32)
        return size - (done + size) % self._obs.count if 0 < self._obs.count < size else size

    def _spill_rows(
        self, obs: Codes, draws: Codes, values: dict[str, pl.Series]
    ) -> dict[str, list[Segment]]:
        return {
            name: segments_of(self._spill, obs, draws, as_numbers(column))
            for name, column in values.items()
        }

    def _block_jobs(self, source: Source, advance: Callable[[int], None]) -> Iterator[_Job]:
        for blocks in threaded_map(call, source.loaders(), most=JOBS_IN_FLIGHT):
            for block in blocks:
                if size := block.keys.height * len(block.draws):
                    yield self._block_job(block)
                    advance(size)

    def _block_job(self, block: Block) -> _Job:
        """Consecutive blocks mostly share their keys or their draws."""
        keys, draws = self._last_keys, self._last_draws
        if not keys or keys[0] != block.model or keys[1] is not block.keys:
            keys = block.model, block.keys, self._obs.encode(block.keys, block.model)
        if not draws or draws[0] is not block.draws:
            draws = block.draws, self._encode_draws(block.draws.ids)
            self._ordered &= block.draws.ordered
        self._last_keys, self._last_draws = keys, draws
        return partial(self._spill_block, keys[2], draws[1], block)

    def _spill_block(self, obs: Codes, draws: Codes, block: Block) -> dict[str, list[Segment]]:
        return {
            name: [Rectangle(self._spill, obs, draws, values)]
            for name, values in block.values.items()
        }

    def _encode_draws(self, ids: pl.DataFrame) -> Codes:
        codes = self._draws.encode(ids)
        check_draw_count(self._draws.count, self.label)
        return codes

    def loaders(self) -> Iterator[Loader]:
        if not self.size():
            return
        keys, ids = self._obs.rows(), self._draws.rows()
        draws = DrawIndex.of(
            ids.get_column("chain", default=None), ids["draw"], ordered=self._ordered
        )
        draws, order = draws.in_order
        columns = (np.arange(len(draws)) if order is None else np.argsort(order)).astype(np.int32)
        share = settings().memory_budget // 8 // max(4, settings().workers)
        step = max(1, share // (8 * len(draws) * len({name for _, name in self._segments})))
        if step >> BUCKET_BITS:
            step = step >> BUCKET_BITS << BUCKET_BITS
        for first in range(0, keys.height, step):
            yield partial(self._load, first, keys.slice(first, step), draws, columns)

    def _load(
        self, first: int, keys: pl.DataFrame, draws: DrawIndex, columns: Codes
    ) -> list[Block]:
        shape = keys.height, len(draws)
        values = {name: np.zeros(shape) for _, name in self._segments}
        seen = {name: np.zeros(shape, np.uint8) for _, name in self._segments}
        for (_, name), segments in self._segments.items():
            for segment in segments:
                segment.place(first, columns, values[name], seen[name])
        if PRIVATE in keys.columns:
            models = keys[PRIVATE].cast(pl.String)
            keys = keys[[name for name in keys.columns if name != PRIVATE]]
        else:
            models = repeated("model", self.model, pl.String(), keys.height)
        present = self._check_counts(seen, models, keys, draws)
        if present.all() and models.n_unique() == 1:
            return [Block(models[0], keys, draws, values)]
        # Observations with other draws get blocks of their own; whether that is a fault is
        # decided where blocks are compared.
        kinds: dict[tuple[str, bytes], list[int]] = {}
        for row, kind in enumerate(
            zip(models, map(bytes, np.packbits(present, axis=1)), strict=True)
        ):
            kinds.setdefault(kind, []).append(row)
        blocks = []
        for (model, _), rows in kinds.items():
            held = np.flatnonzero(present[rows[0]])
            own = draws if len(held) == len(draws) else DrawIndex(draws.ids[held], draws.ordered)
            picked = {
                name: array[rows] if own is draws else array[rows].take(held, axis=1)
                for name, array in values.items()
            }
            blocks += [Block(model, keys[rows], own, picked)] if len(held) else []
        return blocks

    def _check_counts(
        self,
        seen: dict[str, NDArray[np.uint8]],
        models: pl.Series,
        keys: pl.DataFrame,
        draws: DrawIndex,
    ) -> NDArray[Any]:
        """Which draws each observation has; no draw twice, and the same for every variable."""
        (lead, present), *others = ((name, counts > 0) for name, counts in seen.items())
        for counts in seen.values():
            if not self.summing and counts.max() > 1:
                row, draw = map(int, np.argwhere(counts > 1)[0])
                raise repeated_draw(models[row], obs_of(keys)[row], draws.describe(draw))
        for name, other in others:
            if not np.array_equal(present, other):
                row, draw = map(int, np.argwhere(present != other)[0])
                has, lacks = (lead, name) if present[row, draw] else (name, lead)
                raise InputError(
                    f"Model {models[row]!r}, observation {shown(obs_of(keys)[row])}: "
                    f"{draws.describe(draw)} has {has!r} but no {lacks!r}. Both must come from "
                    "the same draws and be labelled alike; arrays count from 0, Stan and R from 1."
                )
        return present


class Inlet(NamedTuple):
    """A sink by which the blocks of one run reach a regrouper."""

    regrouper: Regrouper
    number: int

    def add(self, _: Sample, block: Block) -> None:
        if block.keys.height:
            self.regrouper._keep(self.number, self.regrouper._block_job(block)())

    def close(self) -> None:
        segments = self.regrouper._segments
        for key in [key for key in segments if key[0] == self.number]:
            del segments[key]


def regrouped(source: Source, name: str) -> Regrouper:
    with ExitStack() as on_failure, progress(f"Regrouping {name}", source.size) as advance:
        regrouper = on_failure.enter_context(closing(Regrouper.like(source)))
        regrouper.fill(source, advance)
        on_failure.pop_all()
    return regrouper


def _same_rows(a: pl.DataFrame, b: pl.DataFrame | None) -> bool:
    return b is not None and a.head(8).equals(b.head(8)) and a.equals(b)


def _rebatched(
    batches: Iterator[pl.DataFrame], size_after: Callable[[int], int]
) -> Iterator[pl.DataFrame]:
    pending, done = None, 0
    for batch in batches:
        pending = batch if pending is None else pending.vstack(batch)
        while pending.height >= (size := size_after(done)):
            yield pending.head(size)
            pending, done = pending.slice(size), done + size
    if pending is not None and pending.height:
        yield pending
