"""Writing a file so that it appears whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from polars_loo.errors import DiskFullError, InputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reporting_full_disk(
    folder: Path, remedy: str = "Free some space and try again."
) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        # Polars passes on the system's error as text alone.
        in_text = any(f"(os error {code})" in str(error) for code in _NO_ROOM)
        if in_text or getattr(error, "errno", None) in _NO_ROOM:
            raise DiskFullError(errno.ENOSPC, f"The disk of {folder} is full. {remedy}") from error
        raise


@contextmanager
def draft_beside(target: Path) -> Iterator[Path]:
    """An empty hidden file in the target's folder, which is removed afterwards."""
    draft = target.with_name(f".incoming-{secrets.token_hex(8)}")
    try:
        with reporting_full_disk(target.parent):
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.touch(exist_ok=False)
    except DiskFullError:
        raise
    except OSError as error:
        raise InputError(
            f"{str(target)!r} cannot be written ({error.strerror}). Choose another place."
        ) from error
    try:
        with reporting_full_disk(target.parent):
            yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(target: Path, *, beside: Path | None = None) -> Iterator[Path]:
    """A draft that takes the target's place if all goes well."""
    with draft_beside(beside or target) as draft:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
