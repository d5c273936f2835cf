"""Text files with a row per draw, as R and pandas write them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from ..errors import InputError, listed, warn
from .base import Block, BlockSource, Loader, Source
from .paths import label_of, partitions
from .request import Request
from .rows import RowParser, batches
from .text import Head, Line, no_rows
from .variables import Selection
from .wide import chain_length, numbered, rows_by_model, wide_fields

ADAPTED = b"Adaptation terminated"


def warm_up_above(head: Head, line: Line, count: int) -> InputError:
    return InputError(
        f"{head.at(line.number)} marks the end of warm-up after {count:,} rows, which the comments "
        "at the top of the file do not account for. Use the file as Stan wrote it, or delete "
        "its warm-up rows together with those comments."
    )


def _rows(head: Head, *, keep_truncated: bool) -> Iterator[Line]:
    count = 0
    for line in head.body(may_be_cut=keep_truncated):
        if head.is_row(line):
            if not line.ended:
                if keep_truncated:
                    break
                head.cells(line)
                warn(
                    f"{head.at(line.number)} has no line end. If the file was cut short there, "
                    "draws are missing.",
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
        for parser in self.parsers:
            head, length, first = parser.head, None, 0
            rows = partial(_rows, head, keep_truncated=self.keep_truncated)
            if self.n_chains:
                n_rows = sum(1 for _ in rows())
                length = chain_length(parser.selection, self.n_chains, n_rows, head.label)
            for lines in batches(rows()):
                yield partial(self._load, parser, lines, range(first, first + len(lines)), length)
                first += len(lines)

    def _load(
        self, parser: RowParser, lines: list[Line], rows: range, length: int | None
    ) -> list[Block]:
        values, labels = parser.parse(lines)
        if (chain := partitions(parser.head.path).get("chain")) and "chain" not in labels:
            labels["chain"] = pl.Series([int(chain) if chain.isdecimal() else chain] * len(lines))
        groups = rows_by_model(numbered(labels, rows, length), self.model, parser.head.label)
        return [group.block(parser.selection.keys, values) for group in groups]


def open_wide_text(selections: Mapping[Head, Selection], request: Request) -> Source:
    (first, lead), *others = selections.items()
    for head, other in others:
        names = listed([str(first.path), str(head.path)])
        shapes = [(s.keys.schema, set(s.values), set(s.labels)) for s in (lead, other)]
        if shapes[0] != shapes[1]:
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
