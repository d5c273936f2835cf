"""Text files with a row per draw, as R and pandas write them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.sources.base import Block, Loader, Source
from polars_loo.sources.doubts import check_not_pooled
from polars_loo.sources.paths import label_of
from polars_loo.sources.request import Request
from polars_loo.sources.tables.variables import Selection
from polars_loo.sources.tables.wide import (
    RowsOfModel,
    chain_length,
    check_chains_not_side_by_side,
    numbered,
    rows_by_model,
    wide_fields,
)
from polars_loo.sources.text.cells import few_columns, warn_of_open_line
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
                warn_of_open_line(head, line)
            count += 1
            yield line
        elif count and ADAPTED in line.text:
            raise warm_up_above(head, line, count)
    if not count:
        raise no_rows(head)


@dataclass(eq=False, kw_only=True)
class WideText(Source):
    parsers: Sequence[RowParser]
    folders: Sequence[Mapping[str, str]]
    """The partitions of each file."""
    n_chains: int | None
    keep_truncated: bool
    by_observation: bool = False

    def _per_draw(
        self, wanted: Callable[[RowParser], Mapping[str, int]]
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The labels and some other columns, by a pass of their own. Few files have any."""
        labels, others = [], []
        for parser in self.parsers:
            length, first = self._chain_length(parser), 0
            for lines in batched(_rows(parser.head, keep_truncated=self.keep_truncated)):
                rows = range(first, first := first + len(lines))
                labels.append(
                    numbered(self._labels(parser, parser.parse(lines)[1], len(lines)), rows, length)
                )
                others.append(few_columns(parser.head, lines, wanted(parser)))
        return pl.concat(labels, how="vertical_relaxed"), pl.concat(others, how="diagonal_relaxed")

    def draw_stats(self) -> pl.DataFrame:
        if not self.parsers[0].selection.stats:
            return pl.DataFrame()
        return pl.concat(self._per_draw(lambda parser: parser.selection.stats), how="horizontal")

    def loaders(self) -> Iterator[Loader]:
        if _doubtful(first_parser := self.parsers[0]):
            labels, others = self._per_draw(_doubtful)
            given = labels.select(
                list({*first_parser.selection.labels, *({"chain"} & set(self.folders[0]))})
            )
            check_not_pooled(given, others, self.label, long=False)
        tally = Tally(self.label)
        for parser in self.parsers:
            length, first = self._chain_length(parser), 0
            for lines in batched(_rows(parser.head, keep_truncated=self.keep_truncated)):
                rows = range(first, first + len(lines))
                tally.expect_batch()
                yield partial(self._load, parser, lines, rows, length, tally)
                first = rows.stop
        tally.finish()

    def _labels(
        self, parser: RowParser, labels: dict[str, pl.Series], count: int
    ) -> dict[str, pl.Series]:
        if (
            chain := self.folders[self.parsers.index(parser)].get("chain")
        ) and "chain" not in labels:
            return labels | {
                "chain": pl.Series([int(chain) if chain.isdecimal() else chain] * count)
            }
        return labels

    def _chain_length(self, parser: RowParser) -> int | None:
        if not self.n_chains:
            return None
        n_rows = sum(1 for _ in _rows(parser.head, keep_truncated=self.keep_truncated))
        return chain_length(parser.selection, self.n_chains, n_rows, parser.head.label)

    def _load(
        self, parser: RowParser, lines: list[Line], rows: range, length: int | None, tally: Tally
    ) -> list[Block]:
        values, labels = parser.parse(lines)
        labels = self._labels(parser, labels, len(lines))
        if parser.selection.unnamed and not rows.start:
            check_chains_not_side_by_side(next(iter(values.values()))[:200], parser.head.label)
        groups = rows_by_model(numbered(labels, rows, length), self.model, parser.head.label)
        tally.add({} if self.keep_truncated else _lengths(groups))
        return [group.block(parser.selection.keys, values) for group in groups]


def _doubtful(parser: RowParser) -> dict[str, int]:
    """The unknown columns that could be labels: those that do not start with a fraction."""
    first = parser.head.first_row
    fraction = re.compile(r"\s*[-−]?\d*[.,]\d{3}")
    unknown = parser.selection.unknown.items()
    return {name: at for name, at in unknown if at < len(first) and not fraction.match(first[at])}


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
        told_apart = {"chain", "model"} & {*lead.labels, *request.partitions(head.path)}
        shared = lead.keys.join(other.keys, on=lead.keys.columns, nulls_equal=True)
        if not told_apart and "draw" not in lead.labels and shared.height:
            raise InputError(
                f"{names} hold the same observations. If they are models, pass a dict or "
                "model=plo.FILE; if chains, add a chain column."
            )
    keys = pl.concat(selection.keys for selection in selections.values()).unique(
        maintain_order=True
    )
    of_all: dict[str, Any] = {
        "keys": keys,
        "positional": lead.positional and keys.height == lead.keys.height,
    }
    return WideText(
        parsers=[RowParser(head, selection) for head, selection in selections.items()],
        folders=[request.partitions(head.path) for head in selections],
        n_chains=request.options.get("n_chains"),
        keep_truncated=request.keep_truncated,
        **wide_fields(lead, request, label_of([head.path for head in selections])) | of_all,
    )
