"""Files that hold an ordinary table instead of draws: data, or saved scores."""

from pathlib import Path

import polars as pl

from .batches import naming
from .columns import find_column
from .long_text import read_plain_text
from .oversized import IPC, PARQUET, is_parquet
from .text import read_head


def read_table(path: Path) -> pl.DataFrame:
    """A Parquet, Arrow or CSV file."""
    with naming(label := repr(str(path))), path.open("rb") as file:
        start = file.peek(len(IPC))
        if start.startswith((PARQUET, IPC)):
            return (pl.read_parquet if start.startswith(PARQUET) else pl.read_ipc)(file)
        table = read_plain_text(read_head(path))
    spelt = {find_column(table.columns, [name], label): name for name in ("obs", "y")}
    return table.rename({found: name for found, name in spelt.items() if found})


def holds_scores(path: Path) -> bool:
    """Whether a path is a pointwise table in Parquet."""
    with naming(repr(str(path))):
        return (
            path.is_file()
            and is_parquet(path)
            and "elpd" in pl.scan_parquet(path, glob=False).collect_schema()
        )
