"""Files that hold an ordinary table instead of draws: data, or saved scores."""

from pathlib import Path

import polars as pl

from polars_loo.errors import InputError, read_errors
from polars_loo.sources.columns import find_column
from polars_loo.sources.tables.oversized import IPC, PARQUET, is_parquet, scan_file
from polars_loo.sources.text.cells import is_missing
from polars_loo.sources.text.dialect import is_number
from polars_loo.sources.text.header import CsvHeader, read_header
from polars_loo.sources.text.typed import ParsedFile, Roles, types_of


def read_table(path: Path) -> pl.DataFrame:
    """A Parquet, Arrow or CSV file."""
    with read_errors(label := repr(str(path))):
        with path.open("rb") as file:
            is_columnar = file.read(len(IPC)).startswith((PARQUET, IPC))
        if is_columnar:
            return scan_file(path).collect()
        parsed = ParsedFile(head := read_header(path), Roles(), {})
        table = parsed.as_part(types_of([parsed], Roles())).frame.lazy().collect()
    _check_first_row(head, table)
    spelt = {find_column(table.columns, [name], label): name for name in ("obs", "y")}
    return table.rename({found: name for found, name in spelt.items() if found})


def _check_first_row(head: CsvHeader, table: pl.DataFrame) -> None:
    """A row of units below the header would turn every column of numbers into text."""
    if table.height < 3 or any(map(is_number, head.first_row)):
        return
    for column in table.select(pl.col(pl.String)):
        first, below = column[0], column[1:].to_frame().remove(is_missing(pl.first())).to_series()
        if first is not None and len(below) > 1 and all(map(is_number, below)):
            line = next(filter(head.is_row, head.body()))
            raise InputError(
                f"{head.at(line.number)} holds no numbers, and has {first!r} above those of column "
                f"{column.name!r}. If it gives units or continues the header, remove the line."
            )


def holds_scores(path: Path) -> bool:
    """Whether a path is a pointwise table in Parquet."""
    with read_errors(repr(str(path))):
        return (
            path.is_file()
            and is_parquet(path)
            and {"obs", "elpd"} <= set(scan_file(path).collect_schema())
        )
