"""From the arguments of the command to models."""

import os
from collections.abc import Sequence
from pathlib import Path

from . import DrawsLike
from .paths import expand, file_names
from .request import ReadOptions


def models_from_arguments(arguments: Sequence[str], read: ReadOptions) -> list[DrawsLike]:
    """One item per model, or per set of files that name their own models."""
    named: dict[str, list[Path]] = {}
    bare = [text for text in arguments if "=" not in text or os.path.exists(text)]
    for text in arguments:
        if text not in bare:
            name, _, path = text.partition("=")
            named.setdefault(name, []).extend(expand(path))
    if bare:
        named |= dict(zip(file_names(list(map(Path, bare))), map(expand, bare), strict=True))
    return [{name: paths} for name, paths in named.items()]
