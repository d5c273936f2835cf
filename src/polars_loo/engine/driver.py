"""The one road from a source to a result: checked blocks of whole observations, on all threads."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.engine.checks import (
    NotFinite,
    Sample,
    SeenDraws,
    find_not_finite,
    probes,
    repeated_draw,
)
from polars_loo.errors import InputError
from polars_loo.runtime.progress import progress
from polars_loo.runtime.threads import threaded_map
from polars_loo.sources.base import Block, Loader, NeedsRegroup, Source

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


@dataclass(frozen=True)
class Rules:
    drop_nan: bool = False
    ragged: bool = False
    """Let observations have different draws, as those of different folds do."""
    unchecked: bool = False
    """Pass on values that are not finite."""
    nan_column: str | None = None
    """A column in which the work itself gives NaN for rows that are not finite, saving a pass."""
    any_layout: bool = False
    """Leave blocks as large as they come, and floats as they lie in memory."""


class Sink[T](Protocol):
    """Takes each block's result, in order and on one thread."""

    def add(self, sample: Sample, result: T, /) -> None: ...

    def close(self) -> None:
        """Called if the run fails or starts again. After a success, that is left to the caller."""


def as_it_is(block: Block) -> Block:
    return block


def run[T, S: Sink[Any]](
    source: Source, work: Callable[[Block], T], new_sink: Callable[[], S], rules: Rules
) -> tuple[S, SeenDraws]:
    """Apply `work` to every block, and pour the results into a sink.

    Blocks are first taken as they come. Should they turn out not to be whole, which may show only
    at the very end, they are regrouped and poured into a new sink.
    """
    task = partial(_work_on, work=work, rules=rules, block_bytes=settings().block_bytes)
    name = "the draws" if source.model is None else repr(source.model)
    for regroup in (False, True) if source.by_observation else (True,):
        with ExitStack() as cleanup, ExitStack() as on_failure, suppress(NeedsRegroup):
            if regroup:
                from polars_loo.engine.regroup import regrouped

                source = cleanup.enter_context(closing(regrouped(source, name)))
            sink, seen = on_failure.enter_context(closing(new_sink())), SeenDraws()
            guess = None if source.surely_whole else _Guess(seen)
            with (
                progress(f"Scoring {name}", source.size) as advance,
                closing(threaded_map(task, source.loaders())) as finished,
            ):
                for outcome in chain.from_iterable(finished):
                    if guess:
                        guess.check(outcome.sample)
                    seen.add(outcome.sample, outcome.probed, ragged=rules.ragged)
                    seen.faults += outcome.faults
                    if outcome.kept.keys.height:
                        sink.add(outcome.kept, outcome.result)
                    advance(outcome.sample.keys.height * len(outcome.sample.draws))
            if guess and seen.keys_repeat():
                raise NeedsRegroup
            if not seen.samples and not source.restricted:
                raise InputError(
                    f"{source.label} is empty: it has no rows of draws. Check the path and any "
                    "filter."
                )
            seen.check(drop_nan=rules.drop_nan)
            on_failure.pop_all()
            return sink, seen
    raise AssertionError("Regrouped blocks are whole.")


class _Guess:
    """That blocks hold whole observations. A key in two blocks is noticed soon, if many are."""

    def __init__(self, seen: SeenDraws) -> None:
        self._seen, self._count, self._next_check = seen, 0, 2**17

    def check(self, sample: Sample) -> None:
        if not self._seen.samples.get(sample.model, sample).draws.same_as(sample.draws):
            raise NeedsRegroup
        self._count += sample.keys.height
        if self._count > self._next_check:
            self._next_check = 4 * self._count
            if self._seen.keys_repeat():
                raise NeedsRegroup


class _Outcome(NamedTuple):
    sample: Sample
    probed: NDArray[np.float32] | None
    faults: list[NotFinite]
    kept: Sample
    """The observations that are finite, which `result` is of."""
    result: Any


def _work_on(
    load: Loader, work: Callable[[Block], Any], rules: Rules, block_bytes: int
) -> list[_Outcome]:
    outcomes = []
    for block in _prepared(load, rules, block_bytes):
        sample = kept = Sample(block.model, block.keys, block.draws)
        result, faults, finite = work(block) if rules.nan_column else None, [], block
        if result is None or np.isnan(result[rules.nan_column]).any():
            if not (rules.unchecked or all(map(_sums_to_finite, block.values.values()))):
                faults, finite = find_not_finite(block), _finite_rows(block)
                kept = sample._replace(keys=finite.keys)
            result = work(finite) if finite.keys.height else None
        outcomes.append(_Outcome(sample, probes(block), faults, kept, result))
    return outcomes


def _prepared(load: Loader, rules: Rules, block_bytes: int) -> Iterator[Block]:
    """Blocks as kernels take them: a few MB of contiguous doubles, with the draws in order."""
    from polars_loo.kernels.layout import contiguous

    for block in load():
        if not ((count := block.keys.height) and len(block.draws)):
            continue
        if (twice := block.draws.repeated) is not None:
            raise repeated_draw(block.model, block.obs[0], block.draws.describe(twice))
        draws, order = block.draws.in_order
        fitting = max(1, 2 * block_bytes // (8 * len(draws) * len(block.values)))
        step = count if rules.any_layout else fitting
        for start in range(0, count, step):
            values = {}
            for name, array in block.values.items():
                rows = array[start : start + step]
                rows = rows if rules.any_layout and rows.dtype in _FLOATS else contiguous(rows)
                values[name] = rows if order is None else rows.take(order, axis=1)
            yield Block(block.model, block.keys.slice(start, step), draws, values)


def _finite_rows(block: Block) -> Block:
    finite = np.all([np.isfinite(array).all(axis=1) for array in block.values.values()], axis=0)
    values = {name: array[finite] for name, array in block.values.items()}
    return replace(block, keys=block.keys.filter(finite), values=values)


def _sums_to_finite(values: NDArray[Any]) -> bool:
    """A quick proof that every value is finite."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum("ij->", values)))
