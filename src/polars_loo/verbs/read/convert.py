"""Writing any source in the layout that is fastest to read."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from polars_loo.config import settings
from polars_loo.engine.checks import Sample
from polars_loo.engine.driver import Rules, as_it_is, run
from polars_loo.errors import InputError
from polars_loo.runtime.files import draft_beside, replacing
from polars_loo.schema import DEFAULT_MODEL
from polars_loo.sources import Block, DrawsLike, ReadOptions
from polars_loo.sources.columns import DRAW_LABELS
from polars_loo.sources.kinds import Kind, open_variable
from polars_loo.sources.paths import files_among
from polars_loo.sources.tables.batches import read_batches
from polars_loo.sources.tables.oversized import scan_file
from polars_loo.sources.tables.packed import describe_draws, is_packed
from polars_loo.verbs.read.columns import Describer, SharedColumns

_PARQUET, _IPC = (".parquet", ".pq"), (".arrow", ".ipc", ".feather")


def convert(
    source: DrawsLike,
    path: str | os.PathLike[str],
    *,
    kind: Kind | None = None,
    **read: Unpack[ReadOptions],
) -> Path:
    """Write any source to one file, in the layout that the verbs read fastest.

    The file has a row per model and observation, with its draws as an uncompressed List. It keeps
    the keys, the chain and draw numbers, `y`, and `y_rep` and `y_mean` if the source has them.
    It appears only once it is complete, and replaces only a file that `convert` wrote.

    Parameters
    ----------
    source
        Anything that `loo` takes.
    path
        Where to write: a name that ends in `.parquet`, or in `.arrow` for Arrow IPC.
    kind
        What to write, as in `scan`.
    **read
        How to read the source; see `ReadOptions`.

    Returns
    -------
    Path
        The file, which every verb takes as draws.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = plo.convert(plo.example("eight_schools"), f"{folder}/draws.parquet")
    ...     plo.loo(path).height
    16
    """
    target = Path(path).expanduser()
    if target.suffix.lower() not in (*_PARQUET, *_IPC) or target.is_dir():
        raise InputError(f"{str(target)!r} must be a file name that ends in .parquet or .arrow.")
    if target.exists() and any(target.samefile(file) for file in files_among(source)):
        raise InputError(f"{str(target)!r} is also what is being converted. Choose another name.")
    if target.exists() and not _was_converted(target):
        raise InputError(
            f"{str(target)!r} exists, and is not a file that convert wrote. Choose another name."
        )
    sources = open_variable(source, kind, read, optional=("y_rep", "y_mean"))
    drop_nan, shared = read.get("on_nan") == "drop", SharedColumns(sources)
    rules = Rules(drop_nan=drop_nan, unchecked=not drop_nan)
    # Without the column, the file is a model that takes its name from wherever it is used.
    named = {"model": pl.String} if [s.model for s in sources] != [DEFAULT_MODEL] else {}
    lists = dict.fromkeys(shared.variables, pl.List(pl.Float64))
    columns: dict[str, Any] = {**named, **shared.schema(), DRAW_LABELS: pl.String, **lists}
    with ExitStack() as cleanup:
        for member in sources:
            cleanup.callback(member.close)
        draft = cleanup.enter_context(replacing(target))
        parts = (
            [draft]
            if len(sources) == 1
            else [cleanup.enter_context(draft_beside(target)) for _ in sources]
        )
        for member, part in zip(sources, parts, strict=True):
            writer = partial(
                _Writer, part, target.suffix, pl.Schema(columns), shared.describer(member)
            )
            written, _ = run(member, as_it_is, writer, rules)
            written.finish()
        if len(parts) > 1:  # A source that starts again must not cost the others their work.
            with closing(_Writer(draft, target.suffix, pl.Schema(columns))) as whole:
                whole.copy(parts)
    return target


def _was_converted(path: Path) -> bool:
    try:
        return not path.stat().st_size or is_packed(scan_file(path).collect_schema())
    except pl.exceptions.PolarsError, OSError:
        return False


class _Writer:
    """Each write is a row group, which Polars decodes at once: so a few MB, and no more."""

    def __init__(
        self, path: Path, suffix: str, schema: pl.Schema, describe: Describer | None = None
    ) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        self._schema, self._describe, self._held = schema, describe, list[pl.DataFrame]()
        self._labels, self._is_ipc = lru_cache(maxsize=8)(describe_draws), suffix.lower() in _IPC
        arrow = pl.DataFrame(schema=schema).to_arrow().schema
        # Draws hardly compress, and unpacking them would double the time to read them.
        plain = [name for name, kind in schema.items() if not kind.is_nested()]
        self._file = (
            pa.ipc.new_file(str(path), arrow)
            if self._is_ipc
            else pq.ParquetWriter(
                path, arrow, compression="none", use_dictionary=plain, write_statistics=plain
            )
        )

    def add(self, _: Sample, block: Block) -> None:
        assert self._describe
        rows = self._describe(block.model, block.keys).with_columns(
            *(pl.Series(name, array).arr.to_list() for name, array in block.values.items()),
            pl.lit(self._labels(block.draws)).alias(DRAW_LABELS),
            pl.lit(block.model).alias("model"),
        )
        self._held.append(rows[self._schema.names()])
        if sum(frame.estimated_size() for frame in self._held) >= settings().block_bytes:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._file.write_table(pl.concat(self._held, rechunk=True).to_arrow())
            self._held.clear()

    def copy(self, parts: Sequence[Path]) -> None:
        for part in parts:
            for batch in read_batches(scan_file(part)):
                step = max(
                    1, settings().block_bytes * batch.height // int(batch.estimated_size() or 1)
                )
                for rows in batch.iter_slices(step):
                    self._held.append(rows)
                    self._flush()

    def finish(self) -> None:
        with closing(self):
            self._flush()

    def close(self) -> None:
        self._file.close()
