"""From the arguments of the command to models."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from polars_loo.errors import InputError, join_names
from polars_loo.sources import DrawsLike
from polars_loo.sources.files.coda import coda_index_of
from polars_loo.sources.files.contents import Contents
from polars_loo.sources.paths import expand, file_names, stem_of
from polars_loo.sources.request import FILE, ReadOptions, Request

_CHAIN_IN_NAME = re.compile(r"(?i)(?<![a-z])chain[-_ .=]?\d+")
_TRAILING_NUMBER = re.compile(r"(?i)[-_ .]*(chain[-_ .]?)?\d+$")


@dataclass(eq=False)
class _Item:
    """Arguments that are read together."""

    texts: list[str]
    files: list[Contents]
    models: frozenset[str] = frozenset()
    """Those that the files name themselves."""
    name: str | None = None

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(file.path for file in self.files))

    def absorb(self, other: _Item) -> None:
        self.texts += other.texts
        self.files += other.files
        self.models |= other.models


def models_from_arguments(arguments: Sequence[str], read: ReadOptions) -> list[DrawsLike]:
    """A `{name: paths}` for each model, and bare paths for files that name their own models."""
    request, items = Request(read), list[_Item]()
    parsed = [_parse(text) for text in arguments]
    for text, (name, pattern) in zip(arguments, parsed, strict=True):
        files = [Contents(path, request) for path in expand(pattern)]
        if name is None and read.get("model") is FILE:
            items += [_Item([str(file.path)], [file]) for file in files]
            continue
        # With nothing to clash with, it is enough to know that the files name their models.
        look = Contents.labels if len(arguments) > 1 else Contents.first_label
        models = [look(file, "model") for file in files if name is None]
        items.append(_Item([text], files, frozenset().union(*models), name))
    items = _joined(items, by_file=read.get("model") is FILE)
    unnamed = [item for item in items if item.name is None and not item.models]
    if read.get("model") is not FILE:
        _refuse_chains(unnamed)
    for item, name in zip(unnamed, _default_names(unnamed), strict=True):
        item.name = name
    _check_names_differ(items)
    return [item.paths if item.name is None else {item.name: item.paths} for item in items]


def _parse(text: str) -> tuple[str | None, str]:
    """A name, if one is given, and the path. A path may have an `=` of its own."""
    name, equals, pattern = text.partition("=")
    whole = os.path.expanduser(text)
    if not equals or os.path.exists(whole) or glob.glob(whole, recursive=True):
        return None, text
    if not (name and pattern):
        raise InputError(f"The argument {text!r} is neither a path nor name=path.")
    return (None, text) if os.sep in name and not glob.glob(pattern) else (name, pattern)


def _joined(items: list[_Item], *, by_file: bool) -> list[_Item]:
    """Join the arguments of one name, the parts of one model, and the chains of one run."""
    joined: list[_Item] = []
    loose = {item for item in items if _is_chain(item) and not by_file}
    for item in items:
        partners = [
            earlier
            for earlier in joined
            if (item.name is not None and item.name == earlier.name)
            or item.models & earlier.models
            or (item.name is earlier.name is None and _same_coda(item, earlier))
            or (item in loose and earlier in loose and _same_run(earlier, item, loose))
        ]
        for later in [*partners[1:], item] if partners else ():
            partners[0].absorb(later)
        joined = [kept for kept in joined if kept not in partners[1:]] + (
            [] if partners else [item]
        )
    return joined


def _same_coda(a: _Item, b: _Item) -> bool:
    index = coda_index_of(a.paths[0])
    return index is not None and index == coda_index_of(b.paths[0])


def _is_chain(item: _Item) -> bool:
    return (
        item.name is None and not item.models and len(item.files) == 1 and bool(item.files[0].stan)
    )


def _family(path: Path) -> tuple[Path, str]:
    """What the names of a run's files have in common."""
    return path.absolute().parent, _TRAILING_NUMBER.sub("", stem_of(path))


def _same_run(a: _Item, b: _Item, loose: set[_Item]) -> bool:
    ours, theirs = a.files[0].stan, b.files[0].stan
    assert ours and theirs
    if _family(ours.head.path) == _family(theirs.head.path):
        # Named as chains are: if they differ after all, the reader says how.
        return ours.id != theirs.id or not ours.difference(theirs)
    if ours.difference(theirs):
        return False
    # Two runs with the same settings each have a chain 1, and then only names tell them apart.
    alike = [c for item in loose if (c := item.files[0].stan) and not ours.difference(c)]
    return len({chain.id for chain in alike}) == len(alike)


def _refuse_chains(items: list[_Item]) -> None:
    """Comparing the chains of one fit as models would give a table that looks right."""
    single = [item for item in items if len(item.files) == 1]
    if len(single) < 2:
        return
    files = [item.files[0] for item in single]
    firsts = [file.first_label("chain") for file in files]
    bare = [_CHAIN_IN_NAME.sub("", str(item.paths[0])) for item in single]
    for a, b in combinations(range(len(single)), 2):
        apart = firsts[a] and firsts[b] and firsts[a] != firsts[b]
        apart = apart and not files[a].labels("chain") & files[b].labels("chain")
        if apart or (bare[a] == bare[b] and single[a].paths != single[b].paths):
            first, second = single[a].texts[0], single[b].texts[0]
            raise InputError(
                f"{first!r} and {second!r} look like chains of one fit, and each argument is a "
                f"model. Give them one name, as in fit={first} fit={second}, or quote a pattern, "
                "as in fit='folder/*'. If they are models, give each its own name."
            )


def _default_names(items: list[_Item]) -> list[str]:
    """The file's name; for several files, that of the first without its number."""
    stand_ins = []
    for item in items:
        first, *others = item.paths
        if len(item.texts) == 1 and os.path.isdir(item.texts[0]) and first != Path(item.texts[0]):
            folder = Path(os.path.abspath(item.texts[0]))
            stand_ins.append(folder.parent / f"{folder.name or 'model'}.folder")
        elif others:
            name = _family(first)[1] or first.absolute().parent.name
            stand_ins.append(first.parent / f"{name or 'model'}.files")
        else:
            stand_ins.append(first)
    return file_names(stand_ins) if stand_ins else []


def _check_names_differ(items: list[_Item]) -> None:
    held = [item.models if item.name is None else {item.name} for item in items]
    for name, count in Counter(name for names in held for name in names).items():
        if count > 1:
            texts = [
                item.texts[0] for item, names in zip(items, held, strict=True) if name in names
            ]
            raise InputError(
                f"{join_names(texts)} would both be the model {name!r}. Name them with name=path, "
                "or leave one out."
            )
