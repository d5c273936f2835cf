"""Which models and chains some files hold, found without reading their draws."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from polars_loo.errors import read_errors
from polars_loo.schema import col
from polars_loo.sources.columns import label_columns
from polars_loo.sources.files import open_text, reader_of
from polars_loo.sources.paths import partitions
from polars_loo.sources.request import Request
from polars_loo.sources.stan.settings import Chain, is_stan
from polars_loo.sources.tables.columnar import open_columnar
from polars_loo.sources.tables.oversized import scan_file
from polars_loo.sources.text.cells import tidy
from polars_loo.sources.text.header import CsvHeader, read_header
from polars_loo.sources.text.records import read_records


class Contents:
    def __init__(self, path: Path, request: Request) -> None:
        self.path, self._request, self._label = path, request, repr(str(path))
        self._reader = reader_of(path)
        head = read_header(path) if self._reader is open_text else None
        self.stan = Chain(head) if head and is_stan(head) else None
        self._head = None if self.stan else head
        self._labels: dict[str, frozenset[str]] = {}

    def labels(self, role: str) -> frozenset[str]:
        """The values of the `model` or `chain` column or partition; none if there is neither."""
        if role not in self._labels:
            self._labels[role] = self._read(role, first_only=False)
        return self._labels[role]

    def first_label(self, role: str) -> frozenset[str]:
        """Only that of the first row, which costs next to nothing."""
        return self._read(role, first_only=True)

    def _read(self, role: str, *, first_only: bool) -> frozenset[str]:
        if value := partitions(self.path, None).get(self._request.options.get(role) or role):
            return frozenset([value])
        with read_errors(self._label):
            if self._head:
                return self._in_text(self._head, role, first_only=first_only)
            if self._reader is not open_columnar:
                return frozenset()
            frame = scan_file(self.path)
            schema = frame.collect_schema()
            name = self._column(schema.names(), role)
            if name is None or schema[name].is_nested():
                return frozenset()
            rows = frame.head(1) if first_only else frame
            found = rows.select(col(name).unique().cast(pl.String)).collect()
        return frozenset(found.to_series().drop_nulls())

    def _column(self, columns: Sequence[str], role: str) -> str | None:
        return label_columns(columns, self._request, self._label).get(role)

    def _in_text(self, head: CsvHeader, role: str, *, first_only: bool) -> frozenset[str]:
        if (name := self._column(head.names, role)) is None:
            return frozenset()
        position = head.names.index(name)
        if first_only:
            return frozenset(cell.strip() for cell in head.first_row[position : position + 1])
        if len(head.names) > 100:  # Too wide for a column at a time to be quick.
            rows = filter(head.is_row, head.body())
            return frozenset(head.cells(line)[position].strip() for line in rows)
        found = (tidy(batch[str(position)].unique()) for batch in read_records(head))
        return frozenset(cell for cells in found for cell in cells.drop_nulls())
