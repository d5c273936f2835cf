"""Text files with a row per draw, as R and pandas write them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from polars_loo.errors import InputError, join_names, warn
from polars_loo.sources.base import Block, BlockSource, Loader, Source
from polars_loo.sources.paths import label_of, partitions
from polars_loo.sources.request import Request
from polars_loo.sources.tables.variables import Selection
from polars_loo.sources.tables.wide import (
    RowsOfModel,
    chain_length,
    numbered,
    rows_by_model,
    wide_fields,
)
from polars_loo.sources.text.chains import Lengths, Tally
from polars_loo.sources.text.header import CsvHeader, Line, batched, no_rows
from polars_loo.sources.text.wide_rows import RowParser

ADAPTED = b"Adaptation terminated"


def warm_up_above(head: CsvHeader, line: Line, count: int) -> InputError:
    return InputError(
        f"{head.at(line.number)} marks the end of warm-up after {count:,} rows, which the comments "
        "at the top of the file do not account for. Use the file as Stan wrote it, or delete "
        "its warm-up rows together with those comments."
    )


def _rows(head: CsvHeader, *, keep_truncated: bool) -> Iterator[Line]:
    count = 0
    for line in head.body(may_be_cut=keep_truncated):
        if head.is_row(line):
            if not line.ended:
                if keep_truncated:
                    break
                head.cells(line)  # Raises if whole cells are missing.
                warn(
                    f"{head.at(line.number)} has no line end. If the file was cut short there, "
                    "its last number has lost digits and draws are missing.",
                    UserWarning,
                )
            count += 1
            yield line
        elif count and ADAPTED in line.text:
            raise warm_up_above(head, line, count)
    if not count:
        raise no_rows(head)


@dataclass(eq=False, kw_only=True)
class WideText(BlockSource):
    parsers: Sequence[RowParser]
    n_chains: int | None
    keep_truncated: bool
    by_observation: bool = False

    def loaders(self) -> Iterator[Loader]:
        tally = Tally(self.label)
        for parser in self.parsers:
            length, first = self._chain_length(parser), 0
            for lines in batched(_rows(parser.head, keep_truncated=self.keep_truncated)):
                rows = range(first, first + len(lines))
                tally.expect_batch()
                yield partial(self._load, parser, lines, rows, length, tally)
                first = rows.stop
        tally.finish()

    def _chain_length(self, parser: RowParser) -> int | None:
        if not self.n_chains:
            return None
        n_rows = sum(1 for _ in _rows(parser.head, keep_truncated=self.keep_truncated))
        return chain_length(parser.selection, self.n_chains, n_rows, parser.head.label)

    def _load(
        self, parser: RowParser, lines: list[Line], rows: range, length: int | None, tally: Tally
    ) -> list[Block]:
        values, labels = parser.parse(lines)
        if (chain := partitions(parser.head.path).get("chain")) and "chain" not in labels:
            labels["chain"] = pl.Series([int(chain) if chain.isdecimal() else chain] * len(lines))
        groups = rows_by_model(numbered(labels, rows, length), self.model, parser.head.label)
        tally.add({} if self.keep_truncated else _lengths(groups))
        return [group.block(parser.selection.keys, values) for group in groups]


def _lengths(groups: list[RowsOfModel]) -> Lengths:
    return {
        (group.model, chain): count
        for group in groups
        for chain, count in group.draws.ids["chain"].value_counts().iter_rows()
    }


def _outline(selection: Selection) -> tuple[pl.Schema, set[str], set[str]]:
    return selection.keys.schema, set(selection.values), set(selection.labels)


def open_wide_text(selections: Mapping[CsvHeader, Selection], request: Request) -> Source:
    (first, lead), *others = selections.items()
    for head, other in others:
        names = join_names([str(first.path), str(head.path)])
        if _outline(lead) != _outline(other):
            raise InputError(
                f"{names} have different kinds of columns. If they are different models, pass a "
                "dict or model=plo.FILE."
            )
        told_apart = {"chain", "model"} & {*lead.labels, *partitions(head.path)}
        shared = lead.keys.join(other.keys, on=lead.keys.columns, nulls_equal=True)
        if not told_apart and "draw" not in lead.labels and shared.height:
            raise InputError(
                f"{names} hold the same observations. If they are models, pass a dict or "
                "model=plo.FILE; if chains, add a chain column."
            )
    return WideText(
        parsers=[RowParser(head, selection) for head, selection in selections.items()],
        n_chains=request.options.get("n_chains"),
        keep_truncated=request.keep_truncated,
        **wide_fields(lead, request, label_of([head.path for head in selections])),
    )
