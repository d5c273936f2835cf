"""Writing any source in the layout that is fastest to read."""

import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from polars_loo.config import settings
from polars_loo.engine.checks import NeedsRegroup
from polars_loo.engine.driver import Done, Rules, fold
from polars_loo.errors import InputError
from polars_loo.runtime.spill import reporting_full_disk
from polars_loo.schema import DEFAULT_MODEL
from polars_loo.sources import Block, DrawsLike, ReadOptions, Source
from polars_loo.sources.columns import DRAW_LABELS
from polars_loo.sources.kinds import Kind, open_variable
from polars_loo.sources.paths import files_among
from polars_loo.sources.tables.packed import describe
from polars_loo.verbs.read.scan import Describer, Shared

_PARQUET, _IPC = (".parquet", ".pq"), (".arrow", ".ipc", ".feather")


class _StartAgain(Exception):
    """What was written turned out not to be whole observations."""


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
    It appears only once it is complete.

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
    sources = open_variable(source, kind, read, optional=("y_rep", "y_mean"))
    drop_nan = read.get("on_nan") == "drop"
    rules = Rules(drop_nan=drop_nan, unchecked=not drop_nan)
    try:
        with _replacing(target) as draft:
            try:
                _write(sources, draft, rules)
            except _StartAgain:
                for member in sources:
                    member.by_observation = False
                _write(sources, draft, rules)
    finally:
        for member in sources:
            member.close()
    return target


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    """A hidden file beside the target, which takes its place if all goes well."""
    draft = target.with_name(f".{secrets.token_hex(8)}{target.suffix.lower()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(exist_ok=False)
    except OSError as error:
        raise InputError(
            f"{str(target)!r} cannot be written ({error.strerror}). Choose another place."
        ) from error
    try:
        with reporting_full_disk(target.parent):
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write(sources: Sequence[Source], path: Path, rules: Rules) -> None:
    shared = Shared(sources)
    # Without the column, the file is a model that takes its name from wherever it is used.
    named = [source.model for source in sources] != [DEFAULT_MODEL]
    lists = dict.fromkeys(shared.variables, pl.List(pl.Float64))
    columns: dict[str, Any] = {**shared.schema(), DRAW_LABELS: pl.String, **lists}
    empty = pl.DataFrame(schema={"model": pl.String, **columns} if named else columns)
    described = lru_cache(maxsize=8)(describe)

    def rows(describer: Describer, block: Block) -> pl.DataFrame:
        return describer(block.model, block.keys).with_columns(
            *(pl.Series(name, block.values[name]).arr.to_list() for name in shared.variables),
            pl.lit(described(block.draws)).alias(DRAW_LABELS),
            pl.lit(block.model).alias("model"),
        )[empty.columns]

    with closing(_writer(path, empty)) as writer:
        for source in sources:
            gather = partial(_append, writer=writer, rows=partial(rows, shared.describer(source)))
            fold(source, lambda block: block, gather, rules)


def _append(
    results: Iterator[Done[Block]], writer: Any, rows: Callable[[Block], pl.DataFrame]
) -> None:
    """Each write is a row group, which Polars decodes at once: so a few MB, and no more."""
    held: list[pl.DataFrame] = []
    try:
        for done in results:
            held.append(rows(done.result))
            if sum(frame.estimated_size() for frame in held) >= settings().block_bytes:
                writer.write_table(pl.concat(held, rechunk=True).to_arrow())
                held = []
    except NeedsRegroup:
        raise _StartAgain from None
    if held:
        writer.write_table(pl.concat(held, rechunk=True).to_arrow())


def _writer(path: Path, empty: pl.DataFrame) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = empty.to_arrow().schema
    if path.suffix in _IPC:
        return pa.ipc.new_file(str(path), schema)
    # Draws hardly compress, and unpacking them would double the time to read them.
    plain = [name for name, kind in empty.schema.items() if not kind.is_nested()]
    return pq.ParquetWriter(
        path, schema, compression="none", use_dictionary=plain, write_statistics=plain
    )
