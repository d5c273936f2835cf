"""Stan CSV files: one per chain, with warm-up left out and completeness checked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_loo.errors import InputError, counted
from polars_loo.sources.base import Block, DrawIndex, Loader, Source, check_draw_count
from polars_loo.sources.paths import label_of
from polars_loo.sources.request import Request
from polars_loo.sources.sampler import stat_columns
from polars_loo.sources.stan.settings import Chain, Difference
from polars_loo.sources.tables.variables import Selection, no_variable, select_columns, variables_of
from polars_loo.sources.tables.wide import wide_fields
from polars_loo.sources.text.cells import few_columns
from polars_loo.sources.text.header import CsvHeader, Line, batched
from polars_loo.sources.text.wide import ADAPTED, warm_up_above
from polars_loo.sources.text.wide_rows import RowParser

_KEEP = 'Run the chain again, or pass on_truncated="keep" to use the whole draws before it.'
# These methods do not say how many rows they write, but are known to end with the time taken.
_TIMED_METHODS, _TIMED_SINCE = ("generate_quantities", "pathfinder"), (2, 39)
_FOOTER = b"Elapsed Time"


class _File(NamedTuple):
    chain: Chain
    number: int
    n_leading: int
    """How many rows come before the draws."""
    n_draws: int | None
    """How many draws there should be, if that is known."""


@dataclass(eq=False, kw_only=True)
class Run(Source):
    model: str
    files: Sequence[_File]
    selection: Selection
    keep_truncated: bool
    by_observation: bool = False
    _starts: Mapping[Chain, list[Line]] = field(default_factory=dict)
    """Those of the lines that were read last, which spares `draw_stats` a pass of its own."""

    def size(self) -> int | None:
        return sum(file.n_draws or 0 for file in self.files) * self.selection.keys.height or None

    def draw_stats(self) -> pl.DataFrame:
        """They stand first in each line, so only that much of it is parsed."""
        found = []
        for file in self.files:
            fit = file.chain.fit if file.chain.method == "generate_quantities" else None
            own = _File(fit, file.number, *_extent(fit)) if fit else file
            head = own.chain.head
            stats = {s: head.names.index(name) for s, name in stat_columns(head.names[:20]).items()}
            if stats:
                starts = self._starts.get(own.chain) or list(
                    map(_start, _draws(own, keep_truncated=True))
                )
                labels = {
                    "chain": pl.lit(file.number, pl.Int64),
                    "draw": pl.int_range(1, pl.len() + 1),
                }
                found.append(few_columns(head, starts, stats).with_columns(**labels))
        return pl.concat(found, how="diagonal_relaxed") if found else pl.DataFrame()

    def loaders(self) -> Iterator[Loader]:
        ends, starts = [], {file.chain: list[Line]() for file in self.files}
        for file in self.files:
            head, count, last = file.chain.head, 0, 0
            parser = RowParser(head, self.selection)
            for lines in batched(_draws(file, keep_truncated=self.keep_truncated)):
                yield partial(self._load, parser, lines, file.number, count + 1)
                starts[file.chain] += map(_start, lines)
                count, last = count + len(lines), lines[-1].number
                check_draw_count(count, self.label)
            ends.append((count, head.at(last)))
        self._starts = starts
        (fewest, place), (most, _) = min(ends), max(ends)
        if fewest < most and not self.keep_truncated:
            raise InputError(
                f"{place}: the draws end after {fewest:,}, and another chain has {most:,}. "
                f"The file is truncated, or from another run. {_KEEP}"
            )

    def _load(self, parser: RowParser, lines: list[Line], chain: int, first: int) -> list[Block]:
        values, _ = parser.parse(lines)
        draws = DrawIndex.grid([chain], np.arange(first, first + len(lines)))
        return [Block(self.model, self.selection.keys, draws, {k: v.T for k, v in values.items()})]


def _start(line: Line) -> Line:
    return line._replace(text=line.text[:512])


def _draws(file: _File, *, keep_truncated: bool) -> Iterator[Line]:
    head, count, footer = file.chain.head, 0, False
    last, cut_in_line = head.header, False
    total = None if file.n_draws is None else file.n_leading + file.n_draws
    for last in head.body(may_be_cut=keep_truncated):
        if not head.is_row(last):
            footer |= _FOOTER in last.text
            if count > file.n_leading and ADAPTED in last.text:
                raise warm_up_above(head, last, count)
            continue
        # Stan ends every line, so one without an end may have lost digits.
        if not last.ended:
            cut_in_line = True
            break
        count += 1
        if total is not None and count > total:
            raise InputError(
                f"{head.at(last.number)} is a row more than the {total:,} that its run wrote. "
                "Give each chain its own file, as Stan wrote it."
            )
        if count > file.n_leading:
            yield last
    ends_early = _has_footer(file.chain) and not footer if total is None else count < total
    cut = cut_in_line or ends_early
    n_draws = max(0, count - file.n_leading)
    if not n_draws and not (cut and keep_truncated):
        raise InputError(f"{head.at(last.number)}: the file ends before any draw. Run it again.")
    if cut and not keep_truncated:
        expected = "" if file.n_draws is None else f" of {file.n_draws:,}"
        raise InputError(
            f"{head.at(last.number)}: the file is truncated, after "
            f"{counted(n_draws, 'whole draw')}{expected}. {_KEEP}"
        )


def _has_footer(chain: Chain) -> bool:
    return chain.method in _TIMED_METHODS and chain.version >= _TIMED_SINCE


def _extent(chain: Chain) -> tuple[int, int | None]:
    """How many rows come before the draws, and how many draws there should be."""
    if chain.method == "optimize":
        raise InputError(
            f"{chain.head.label} holds the result of optimization, which has no draws. "
            "Use Stan's sample method."
        )
    if chain.method != "generate_quantities":
        return chain.n_leading, chain.n_draws
    if not (fitted := chain.settings.get("fitted_params")):
        return 0, None
    if chain.fit is None:
        raise InputError(
            f"{chain.head.at(chain.lines['fitted_params'])}: these quantities were generated from "
            f"{fitted!r}, which is not found, and only that file says whether the first rows are "
            "warm-up. Put it beside this file, or correct its path in this line. If that fit "
            "saved no warm-up, delete the line."
        )
    n_leading, n_draws = chain.fit.n_leading, chain.fit.n_draws
    # Only the count tells whether quantities were generated for the leading rows too.
    if n_leading and _count_if_whole(chain) == n_draws:
        return 0, n_draws
    return n_leading, n_draws


def _count_if_whole(chain: Chain) -> int | None:
    count, whole = 0, not _has_footer(chain)
    for line in chain.head.body(may_be_cut=True):
        if chain.head.is_row(line):
            count += line.ended
            whole &= line.ended
        else:
            whole |= _FOOTER in line.text
    return count if whole else None


def _chain_numbers(chains: Sequence[Chain]) -> list[int]:
    """The number of each file's chain. Raises unless they are the chains of one run."""
    for chain in chains[1:]:
        if difference := chains[0].difference(chain):
            raise _different_runs(chains[0], chain, difference)
    ids = [chain.id for chain in chains]
    if len(set(ids)) == len(ids) and None not in ids:
        return [number or 0 for number in ids]
    # A loop in a shell leaves `id` at its default, and `num_chains` did so up to CmdStan 2.34.
    for a, b in combinations(chains, 2):
        if a.id == b.id and (len(set(ids)) > 1 or _copied_or_run_twice(a, b)):
            line = b.lines.get("id", b.head.header.number)
            raise _different_runs(a, b, Difference(f"id is {a.id} in both", line))
    # Shorter names first, so that `fit_10` follows `fit_9`.
    by_name = sorted(chains, key=lambda chain: (len(str(chain.head.path)), chain.head.path))
    return [by_name.index(chain) + 1 for chain in chains]


def _copied_or_run_twice(a: Chain, b: Chain) -> bool:
    if a.settings.get("seed") == b.settings.get("seed"):
        return a.head.first_row == b.head.first_row
    return (a.count("num_chains") or 1) > 1  # The chains of one process have one seed.


def _different_runs(first: Chain, other: Chain, difference: Difference) -> InputError:
    return InputError(
        f"{first.head.label} and {other.head.at(difference.line)} are not chains of one run: "
        f"{difference.text}. Pass the files of one run; for several models, a dict of name → files."
    )


def open_run(heads: Sequence[CsvHeader], request: Request) -> Source:
    chains, label = (
        [Chain(head, request.fits.get(head.path)) for head in heads],
        label_of([head.path for head in heads]),
    )
    numbers, first = _chain_numbers(chains), chains[0].head
    # A Stan program may have variables of its own called `chain`, `draw` or `model`.
    selection = select_columns(first.names, request, label, labelled=False)
    if selection is None:
        lead = request.variables[0]
        owner = f"{label} (line {first.header.number})"
        raise no_variable(owner, (request.named(lead) or [lead])[0], variables_of(first.names))
    return Run(
        files=[_File(c, number, *_extent(c)) for c, number in zip(chains, numbers, strict=True)],
        selection=selection,
        keep_truncated=request.keep_truncated,
        **wide_fields(selection, request, label),
    ).replace(sampler=chains[0].sampler)
