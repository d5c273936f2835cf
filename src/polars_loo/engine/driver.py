"""One pass over a source: checked blocks of whole observations, worked on by all threads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.engine.checks import (
    NeedsRegroup,
    NotFinite,
    Sample,
    check_finite,
    different_draws,
    find_not_finite,
    repeated_draw,
)
from polars_loo.errors import InputError
from polars_loo.frames import all_distinct, stacked
from polars_loo.runtime.progress import progress
from polars_loo.runtime.threads import threaded_map
from polars_loo.schema import check_model_count, obs_of
from polars_loo.sources import Block, BlockSource, Loader, Source, Table

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


@dataclass(frozen=True)
class Rules:
    drop_nan: bool = False
    ragged: bool = False
    """Let observations have different draws, as those of different folds do."""
    unchecked: bool = False
    """Pass on values that are not finite."""
    marks: str | None = None
    """A column in which the work itself gives NaN for rows that are not finite, saving a pass."""
    any_layout: bool = False
    """Leave blocks as large as they come, and floats as they lie in memory."""


class Done[T](NamedTuple):
    model: str
    keys: pl.DataFrame
    result: T


@dataclass
class SeenDraws:
    """What has been seen of a source, for the checks that no single block can make."""

    samples: dict[str, Sample] = field(default_factory=dict)
    faults: list[NotFinite] = field(default_factory=list)

    def note(self, sample: Sample, rules: Rules) -> None:
        first = self.samples.setdefault(sample.model, sample)
        if not (rules.ragged or first.draws.same_as(sample.draws)):
            raise different_draws(first, sample)
        check_model_count(len(self.samples))


def fold[T, R](
    source: Source,
    work: Callable[[Block], T],
    gather: Callable[[Iterator[Done[T]]], R],
    rules: Rules,
) -> tuple[R, SeenDraws]:
    """Apply `work` to every block and `gather` to the results.

    Blocks are first taken as they come. Should they turn out not to be whole, which may show
    only at the very end, `gather` is abandoned and called again on regrouped blocks.
    """
    from polars_loo.sources.tables.runs import run_loaders

    if source.by_observation:
        try:
            loaders = run_loaders(source) if isinstance(source, Table) else _loaders(source)
            return _pass(source, loaders, source.size, work, gather, rules, trusted=False)
        except NeedsRegroup:
            pass
    from polars_loo.engine.regroup import Regrouper

    with closing(Regrouper(source.label)) as regrouper:
        with progress(f"Regrouping {_name(source)}", source.size) as advance:
            if isinstance(source, Table):
                regrouper.add_rows(source, advance)
            else:
                regrouper.add_blocks(source, _blocks(source, advance))
        return _pass(source, regrouper.loaders(), regrouper.size, work, gather, rules, trusted=True)


def _name(source: Source) -> str:
    return "the draws" if source.model is None else repr(source.model)


def _loaders(source: Source) -> Iterator[Loader]:
    assert isinstance(source, BlockSource)
    return source.loaders()


def _blocks(source: Source, advance: Callable[[int], None]) -> Iterator[Block]:
    for blocks in threaded_map(call, _loaders(source), most=3):
        for block in blocks:
            yield block
            advance(block.keys.height * len(block.draws))


def _pass[T, R](
    source: Source,
    loaders: Iterator[Loader],
    size: Callable[[], int | None],
    work: Callable[[Block], T],
    gather: Callable[[Iterator[Done[T]]], R],
    rules: Rules,
    *,
    trusted: bool,
) -> tuple[R, SeenDraws]:
    ledger, keys = SeenDraws(), _KeyLog()

    def results(outcomes: Iterable[list[_Outcome[T]]]) -> Iterator[Done[T]]:
        for outcome in (outcome for some in outcomes for outcome in some):
            if not trusted:
                first = ledger.samples.get(outcome.sample.model, outcome.sample)
                if not first.draws.same_as(outcome.sample.draws):
                    raise NeedsRegroup
                keys.add(outcome.sample.model, outcome.keys)
            ledger.note(outcome.sample, rules)
            ledger.faults += outcome.faults
            advance(outcome.keys.height * len(outcome.sample.draws))
            if outcome.done:
                yield outcome.done
        keys.check_distinct()
        if not ledger.samples and not source.restricted:
            raise InputError(
                f"{source.label} is empty: it has no rows of draws. Check the path and any filter."
            )
        check_finite(ledger.faults, drop_nan=rules.drop_nan)

    task = partial(_task, work=work, rules=rules, block_bytes=settings().block_bytes)
    with (
        progress(f"Scoring {_name(source)}", size) as advance,
        closing(threaded_map(task, loaders)) as outcomes,
    ):
        return gather(results(outcomes)), ledger


class _KeyLog:
    """Notices a key that comes in two blocks: soon if many do, and else at the end."""

    def __init__(self) -> None:
        self._keys: dict[str, list[pl.DataFrame]] = {}
        self._count, self._next_check = 0, 2**17

    def add(self, model: str, keys: pl.DataFrame) -> None:
        self._keys.setdefault(model, []).append(keys)
        self._count += keys.height
        if self._count > self._next_check:
            self._next_check = 4 * self._count
            self.check_distinct()

    def check_distinct(self) -> None:
        for frames in self._keys.values():
            if not all_distinct(obs_of(stacked(frames))):
                raise NeedsRegroup


class _Outcome[T](NamedTuple):
    sample: Sample
    keys: pl.DataFrame
    faults: list[NotFinite]
    done: Done[T] | None


def _task[T](
    load: Loader, work: Callable[[Block], T], rules: Rules, block_bytes: int
) -> list[_Outcome[T]]:
    outcomes = []
    for loaded in load():
        if loaded.keys.is_empty() or not len(loaded.draws):
            continue
        sample = Sample(loaded.model, loaded.keys, loaded.draws.in_order[0])
        if (twice := loaded.draws.repeated) is not None:
            raise repeated_draw(loaded.model, sample.key, loaded.draws.describe(twice))
        for part in [loaded] if rules.any_layout else _parts(loaded, 2 * block_bytes):
            block = prepared(part, rules)
            outcomes.append(_Outcome(sample, block.keys, *screened(block, work, rules)))
    return outcomes


def _parts(block: Block, most_bytes: int) -> list[Block]:
    count = block.keys.height
    step = max(1, most_bytes // (8 * len(block.draws) * len(block.values)))
    if step >= count:
        return [block]
    return [_rows(block, slice(start, start + step)) for start in range(0, count, step)]


def _rows(block: Block, rows: slice | NDArray[np.intp]) -> Block:
    values = {name: array[rows] for name, array in block.values.items()}
    return replace(block, keys=block.keys[rows], values=values)


def prepared(block: Block, rules: Rules) -> Block:
    """A block as kernels take it: contiguous doubles, with the draws in order."""
    from polars_loo.kernels.layout import contiguous

    draws, order = block.draws.in_order
    values = {
        name: array if rules.any_layout and array.dtype in _FLOATS else contiguous(array)
        for name, array in block.values.items()
    }
    if order is not None:
        values = {name: array.take(order, axis=1) for name, array in values.items()}
    return Block(block.model, block.keys, draws, values)


def screened(
    block: Block, work: Callable[[Block], Any], rules: Rules
) -> tuple[list[NotFinite], Done[Any] | None]:
    """Work on the finite rows, and report the others."""
    if rules.marks:
        result = work(block)
        if not np.isnan(result[rules.marks]).any():
            return [], Done(block.model, block.keys, result)
    faults = []
    if not (rules.unchecked or all(map(_sums_to_finite, block.values.values()))):
        finite = np.all([np.isfinite(array).all(axis=1) for array in block.values.values()], axis=0)
        if not finite.all():
            faults = find_not_finite(block)
            block = _rows(block, np.flatnonzero(finite))
    return faults, Done(block.model, block.keys, work(block)) if block.keys.height else None


def _sums_to_finite(values: NDArray[Any]) -> bool:
    """A quick proof that every value is finite."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum("ij->", values)))
