"""Stan CSV files: one per chain, with warm-up left out and completeness checked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, counted, warn
from .base import Block, BlockSource, Draws, Loader, Source, check_draw_count
from .paths import label_of
from .request import Request
from .rows import RowParser, batches
from .stan_config import Chain
from .text import Head, Line
from .variables import Selection, no_variable, select_columns, variables_of
from .wide import wide_fields
from .wide_text import ADAPTED, warm_up_above

_KEEP = 'Run the chain again, or pass on_truncated="keep" to use the whole draws before it.'
# From this version on, generated quantities are known to end with a comment on the time taken.
_TIMES_QUANTITIES = (2, 39)


def files_of_fit(fit: Any) -> list[str] | None:
    """The files of a cmdstanpy fit; None for any other object."""
    for holder in getattr(fit, "runset", None), getattr(fit, "_runset", None), fit:
        if isinstance(files := getattr(holder, "csv_files", None), list):
            return files
    return [file] if isinstance(file := getattr(fit, "csv_file", None), str) else None


class _File(NamedTuple):
    chain: Chain
    number: int
    n_leading: int
    n_draws: int | None


@dataclass(eq=False, kw_only=True)
class Run(BlockSource):
    model: str
    files: Sequence[_File]
    selection: Selection
    keep_truncated: bool
    by_observation: bool = False

    def size(self) -> int | None:
        return sum(file.n_draws or 0 for file in self.files) * self.selection.keys.height or None

    def loaders(self) -> Iterator[Loader]:
        ends = []
        for file in self.files:
            head, count, last = file.chain.head, 0, 0
            parser = RowParser(head, self.selection)
            for lines in batches(_draws(file, keep_truncated=self.keep_truncated)):
                yield partial(self._load, parser, lines, file.number, count + 1)
                count, last = count + len(lines), lines[-1].number
                check_draw_count(count, self.label)
            ends.append((count, head.at(last)))
        (fewest, place), (most, _) = min(ends), max(ends)
        if fewest < most and not self.keep_truncated:
            raise InputError(
                f"{place}: the draws end after {fewest:,}, and another chain has {most:,}. "
                f"The file is truncated, or from another run. {_KEEP}"
            )

    def _load(self, parser: RowParser, lines: list[Line], chain: int, first: int) -> list[Block]:
        values, _ = parser.parse(lines)
        draws = Draws.grid([chain], np.arange(first, first + len(lines)))
        return [Block(self.model, self.selection.keys, draws, {k: v.T for k, v in values.items()})]


def _draws(file: _File, *, keep_truncated: bool) -> Iterator[Line]:
    head, count, footer = file.chain.head, 0, False
    last, held = head.header, None
    total = None if file.n_draws is None else file.n_leading + file.n_draws
    for last in head.body(may_be_cut=keep_truncated):
        if not head.is_row(last):
            footer |= b"Elapsed Time" in last.text
            if count > file.n_leading and ADAPTED in last.text:
                raise warm_up_above(head, last, count)
            continue
        # Stan ends every line, so one without an end may have lost digits.
        if not last.ended:
            held = last
            break
        count += 1
        if total is not None and count > total:
            raise InputError(
                f"{head.at(last.number)} is a row more than the {total:,} that its run wrote. "
                "Give each chain its own file, as Stan wrote it."
            )
        if count > file.n_leading:
            yield last
    timed = file.chain.version >= _TIMES_QUANTITIES and file.chain.method == "generate_quantities"
    cut = held or (count < total if total is not None else timed and not footer)
    n_draws = max(0, count - file.n_leading)
    if not n_draws and not (cut and keep_truncated):
        raise InputError(f"{head.at(last.number)}: the file ends before any draw. Run it again.")
    if cut and not keep_truncated:
        expected = "" if file.n_draws is None else f" of {file.n_draws:,}"
        raise InputError(
            f"{head.at(last.number)}: the file is truncated, after "
            f"{counted(n_draws, 'whole draw')}{expected}. {_KEEP}"
        )


def _extent(chain: Chain) -> tuple[int, int | None]:
    """How many rows come before the draws, and how many draws there should be."""
    if chain.method == "optimize":
        raise InputError(
            f"{chain.head.label} holds the result of optimization, which has no draws. "
            "Use Stan's sample method."
        )
    if chain.method != "generate_quantities":
        return chain.n_leading, chain.n_draws
    if chain.fit is None:
        warn(
            f"{chain.head.label} was generated from {chain.settings.get('fitted_params')!r}, which "
            "is not found. If that fit saved its warm-up, those rows are being taken for draws: "
            "put it beside this file so that they can be left out.",
            UserWarning,
        )
        return 0, None
    n_leading, n_draws = chain.fit.n_leading, chain.fit.n_draws
    # Only the count tells whether quantities were generated for the leading rows too.
    if n_leading and _count_if_whole(chain) == n_draws:
        return 0, n_draws
    return n_leading, n_draws


def _count_if_whole(chain: Chain) -> int | None:
    count, whole = 0, chain.version < _TIMES_QUANTITIES
    for line in chain.head.body(may_be_cut=True):
        if chain.head.is_row(line):
            count += line.ended
            whole &= line.ended
        else:
            whole |= b"Elapsed Time" in line.text
    return count if whole else None


def chain_numbers(chains: Sequence[Chain]) -> list[int]:
    """The number of each file's chain. Raises unless they are the chains of one run."""
    for chain in chains[1:]:
        if difference := chains[0].difference(chain):
            raise _different_runs(chains[0], chain, difference)
    ids = [chain.id for chain in chains]
    if len(set(ids)) == len(ids) and None not in ids:
        return [number or 0 for number in ids]
    # A loop in a shell leaves `id` at its default, and `num_chains` did so up to CmdStan 2.34.
    for a, b in combinations(chains, 2):
        seeds = {chain.settings.get("seed") for chain in (a, b)}
        one_process = (a.count("num_chains") or 1) > 1
        copy = a.head.first_row == b.head.first_row and len(seeds) == 1
        if a.id == b.id and (copy or len(set(ids)) > 1 or (one_process and len(seeds) > 1)):
            raise _different_runs(a, b, f"id is {a.id} in both")
    order = sorted(
        range(len(chains)), key=lambda i: (len(str(chains[i].head.path)), chains[i].head.path)
    )
    return [order.index(i) + 1 for i in range(len(chains))]


def _different_runs(first: Chain, other: Chain, difference: str) -> InputError:
    return InputError(
        f"{first.head.label} and {other.head.at(other.line_of(difference))} are not chains of one "
        f"run: {difference}. Pass the files of one run; for several models, a dict of name → files."
    )


def open_run(heads: Sequence[Head], request: Request) -> Source:
    chains, label = [Chain(head) for head in heads], label_of([head.path for head in heads])
    numbers = chain_numbers(chains)
    # A Stan program may have variables of its own called `chain`, `draw` or `model`.
    selection = select_columns(heads[0].names, request, label, labelled=False)
    if selection is None:
        lead = request.variables[0]
        owner = f"{label} (line {heads[0].header.number})"
        raise no_variable(owner, (request.named(lead) or [lead])[0], variables_of(heads[0].names))
    return Run(
        files=[_File(c, number, *_extent(c)) for c, number in zip(chains, numbers, strict=True)],
        selection=selection,
        keep_truncated=request.keep_truncated,
        **wide_fields(selection, request, label),
    )
