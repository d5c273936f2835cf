"""The files of a store, and how they change without ever being half written."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_loo.errors import InputError, read_errors
from polars_loo.runtime.files import replacing, reporting_full_disk

FORMAT_VERSION = 1
_MARKER, _METADATA_KEY = "polars-loo.json", "polars_loo"


class Entry(NamedTuple):
    path: Path
    model: str
    schema: pl.Schema
    source: str | None
    """The fingerprint of the files and options that it came from."""
    siblings: int
    """How many models came from that source."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self._tables = path, path / "pointwise"
        self._known: dict[tuple[str, int, int], Entry] = {}
        self._schemas: tuple[int, dict[str, pl.Schema]] | None = None
        self.check_format()

    def file(self, model: str) -> Path:
        """The digest tells names apart, on any file system; the rest is for people."""
        digest = hashlib.sha256(model.encode(errors="surrogatepass")).hexdigest()[:24]
        readable = re.sub(r"[^A-Za-z0-9]+", "_", model)[:40]
        return self._tables / f"{digest}-{readable}.parquet"

    def check_format(self) -> None:
        marker = self.path / _MARKER
        if self.path.is_file() or (self._tables.exists() and not marker.exists()):
            raise InputError(
                f"{str(self.path)!r} holds something other than a store. Choose another folder."
            )
        if not marker.exists():
            return
        try:
            version = int(json.loads(marker.read_bytes())["format_version"])
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise InputError(
                f"{str(marker)!r} is damaged. Restore it from a copy of the store."
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"The store {str(self.path)!r} has format version {version}, and this polars-loo "
                f"reads up to version {FORMAT_VERSION}. Upgrade polars-loo."
            )

    def entries(self) -> list[Entry]:
        """Sorted by model."""
        self.check_format()
        found = map(self.entry, self._tables.glob("*.parquet"))
        return sorted(filter(None, found), key=lambda entry: entry.model)

    def entry(self, path: Path) -> Entry | None:
        """None if the file is not there, as when another process has just removed it."""
        try:
            status = path.stat()
            if (key := (path.name, status.st_ino, status.st_mtime_ns)) in self._known:
                return self._known[key]
            file = path.open("rb")
        except FileNotFoundError:
            return None
        with read_errors(repr(str(path))), file:
            notes = pl.read_parquet_metadata(file).get(_METADATA_KEY)
            file.seek(0)
            schema = pl.scan_parquet(file).collect_schema()
        if notes is None:
            raise InputError(
                f"{str(path)!r} was not written by this store. Move it out, and use add."
            )
        return self._known.setdefault(key, Entry(path, schema=schema, **json.loads(notes)))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The system frees the lock of a process that is killed."""
        from filelock import FileLock

        self.path.mkdir(parents=True, exist_ok=True)
        with reporting_full_disk(self.path), FileLock(self.path / ".lock"):
            self.check_format()
            for leftover in self.path.glob(".incoming-*"):  # Only the lock's holder writes these.
                leftover.unlink()
            if not self._tables.exists():
                marker = json.dumps({"format_version": FORMAT_VERSION}).encode()
                with replacing(self.path / _MARKER) as draft:
                    draft.write_bytes(marker)
                self._tables.mkdir()
            yield

    def write(self, table: pl.DataFrame, source: str | None, siblings: int) -> None:
        model = table["model"][0]
        notes = json.dumps({"model": model, "source": source, "siblings": siblings})
        # Not in the folder of the tables, where other tools would read the draft.
        with (
            replacing(self.file(model), beside=self.path / _MARKER) as draft,
            draft.open("wb") as file,
        ):
            table.write_parquet(file, metadata={_METADATA_KEY: notes})
        if self._schemas:
            self._schemas = self._changed(), self._schemas[1] | {repr(table.schema): table.schema}

    def schemas(self) -> list[pl.Schema]:
        """The distinct ones, perhaps with some that have been replaced since.

        Listing the folder for each new model would take quadratic time.
        """
        if self._schemas is None or self._schemas[0] != self._changed():
            self._schemas = self._changed(), {repr(e.schema): e.schema for e in self.entries()}
        return list(self._schemas[1].values())

    def _changed(self) -> int:
        return self._tables.stat().st_mtime_ns
