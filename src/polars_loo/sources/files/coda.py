"""CODA, as JAGS and BUGS write it: an index of line ranges, and a file of values for each chain."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.errors import InputError, read_errors
from polars_loo.sources.base import Block, DrawIndex, Loader, Source
from polars_loo.sources.paths import coda_files, is_coda_index, only_file
from polars_loo.sources.request import Request
from polars_loo.sources.tables.variables import no_variable, select_columns, variables_of
from polars_loo.sources.tables.wide import wide_fields
from polars_loo.sources.text.header import decoded, lines, place

_ENTRY = re.compile(r"\s*(\S.*?)\s+(\d+)\s+(\d+)\s*")


def coda_index_of(path: Path) -> Path | None:
    """The index that a file is, or belongs to."""
    if path.suffix.lower() not in (".txt", ".out", ".ind"):
        return None
    indexes = filter(is_coda_index, path.parent.iterdir())
    return next((index for index in indexes if path in coda_files(index)), None)


@dataclass(eq=False, kw_only=True)
class _Coda(Source):
    model: str
    chains: Sequence[Path]
    spans: Mapping[str, NDArray[np.int64]]
    """For each variable, the first and last line of each key's values."""
    keys: pl.DataFrame = field()

    def loaders(self) -> Iterator[Loader]:
        lead = self.spans[self.variables[0]]
        order, length = np.argsort(lead[:, 0]), int(lead[0, 1] - lead[0, 0]) + 1
        step = max(1, settings().block_bytes // (32 * length * len(self.chains) * len(self.spans)))
        with ExitStack() as cleanup:
            cursors = {
                name: [cleanup.enter_context(closing(_Cursor(path))) for path in self.chains]
                for name in self.spans
            }
            for start in range(0, len(order), step):
                rows = order[start : start + step]
                found = {
                    name: [cursor.read(spans[rows]) for cursor in cursors[name]]
                    for name, spans in self.spans.items()
                }
                yield partial(self._block, rows, found)

    def _block(self, rows: NDArray[np.intp], found: dict[str, list[NDArray[Any]]]) -> list[Block]:
        """Each array is observations × draws × (iteration, value)."""
        chains = found[self.variables[0]]
        for own in found.values():
            if any(
                (ours[..., 0] != theirs[0, :, 0]).any()
                for ours, theirs in zip(own, chains, strict=True)
            ):
                raise InputError(
                    f"{self.label}: its variables were not monitored at the same iterations, or "
                    "the index is of another run. Monitor them together, and write the files again."
                )
        numbers = np.repeat(np.arange(len(chains)) + 1, chains[0].shape[1])
        draws = DrawIndex.of(numbers, np.concatenate([chain[0, :, 0] for chain in chains]))
        values = {name: np.hstack([chain[..., 1] for chain in own]) for name, own in found.items()}
        return [Block(self.model, self.keys[rows], draws, values)]


class _Cursor:
    """Reads ranges of the lines of a chain, which mostly come in order."""

    def __init__(self, path: Path) -> None:
        self._path, self._lines, self._done = path, lines(path), 0

    def read(self, spans: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.stack([self._range(first, last) for first, last in spans.tolist()])

    def _range(self, first: int, last: int) -> NDArray[np.float64]:
        if first <= self._done:
            self.close()
            self._lines, self._done = lines(self._path), 0
        found = list(islice(self._lines, first - 1 - self._done, last - self._done))
        self._done = last
        if len(found) <= last - first or not found[-1].ended:
            raise InputError(
                f"{str(self._path)!r} ends before the end of line {last:,}, which its index names. "
                "The file is cut short: write it again."
            )
        with read_errors(f"{str(self._path)!r}, lines {first:,} to {last:,},", (ValueError,)):
            texts = [decoded(self._path, line).replace("NA", "nan") for line in found]
            return np.loadtxt(texts, ndmin=2, comments=None).reshape(len(found), 2)

    def close(self) -> None:
        self._lines.close()


def open_coda(files: Sequence[Path], request: Request) -> Source:
    index = only_file(list(dict.fromkeys(filter(None, map(coda_index_of, files)))))
    label, entries = repr(str(index)), []
    for line in lines(index):
        if text := decoded(index, line).strip():
            if not (entry := _ENTRY.fullmatch(text)) or not 0 < int(entry[2]) <= int(entry[3]):
                raise InputError(
                    f"{place(index, line.number)} is not a name with its first and last line, as "
                    "in a CODA index. Write the files again."
                )
            entries.append((entry[1], int(entry[2]), int(entry[3])))
    names = [name for name, _, _ in entries]
    if (selection := select_columns(names, request, label, labelled=False)) is None:
        lead = request.variables[0]
        raise no_variable(label, (request.named(lead) or [lead])[0], variables_of(names))
    ranges = np.array([span for _, *span in entries])
    spans = {name: ranges[positions] for name, positions in selection.values.items()}
    if len(np.unique(np.diff(np.concatenate(list(spans.values()))))) > 1:
        raise InputError(
            f"{label}: its variables have different numbers of draws. Choose some with var=, or "
            "monitor them together."
        )
    chains = [file for file in coda_files(index)[1:] if file in files] or coda_files(index)[1:]
    absolute = [chain.absolute() for chain in chains]
    return _Coda(chains=absolute, spans=spans, **wide_fields(selection, request, label))
