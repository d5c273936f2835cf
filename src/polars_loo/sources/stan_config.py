"""What the comments of a Stan CSV file say about its run."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ..errors import InputError, shown
from .text import Head, read_head

_SETTING = re.compile(r"\s*(\w+)\s*=\s*(.*?)\s*(?:\(Default\))?", re.IGNORECASE)
_SECTIONS = ("data", "output")
# Chains that differ in one of these come from different runs. RStan says `iter` and `warmup`.
_OF_THE_RUN = (
    "model",
    "method",
    "algorithm",
    "data file",
    "num_samples",
    "num_warmup",
    "iter",
    "warmup",
    "thin",
    "stan_version_major",
    "stan_version_minor",
)


def is_stan(head: Head) -> bool:
    found = _settings(head)
    return "stan_version_major" in found or {"method", "num_samples"} <= set(found)


def _settings(head: Head) -> dict[str, str]:
    found: dict[str, str] = {}
    section = ""
    for comment in head.comments.values():
        if comment.strip() in _SECTIONS:
            section = comment.strip()
        elif match := _SETTING.fullmatch(comment[:4096]):
            name = match[1].lower()
            found.setdefault(f"{section} file" if name == "file" else name, match[2])
    return found


@dataclass(frozen=True, eq=False)
class Chain:
    """One file of a run."""

    head: Head

    @cached_property
    def settings(self) -> dict[str, str]:
        return _settings(self.head)

    def count(self, *spellings: str, default: int | None = None) -> int | None:
        name = next((name for name in spellings if name in self.settings), None)
        if name is None:
            return default
        text = self.settings[name].lower()
        text = {"true": "1", "false": "0"}.get(text, text)
        if not re.fullmatch(r"[0-9]{1,18}", text) or (name == "thin" and not int(text)):
            raise InputError(
                f"{self.head.label} says {name} = {text[:40]!r} in its comments, which Stan "
                "does not write. Use the file as Stan wrote it."
            )
        return int(text)

    @property
    def method(self) -> str:
        return self.settings.get("method", "sample").lower()

    @property
    def id(self) -> int | None:
        return self.count("id", "chain_id")

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(self.count(f"stan_version_{part}") or 0 for part in ("major", "minor"))

    def _thinned(self, iterations: int) -> int:
        """Stan saves the first iteration of each phase, and then every `thin`th."""
        return -(-iterations // (self.count("thin") or 1))

    @property
    def n_leading(self) -> int:
        """How many rows at the start are not draws: warm-up, or an approximation's mean."""
        if self.method == "variational":
            return 1
        # RStan writes warm-up unless told not to; without parameters there is none to write.
        saved = self.count("save_warmup", default=int("warmup" in self.settings))
        if not saved or self.settings.get("algorithm", "").lower() == "fixed_param":
            return 0
        return self._thinned(self.count("num_warmup", "warmup") or 0)

    @property
    def n_draws(self) -> int | None:
        """How many draws a whole file has, if it says so."""
        if self.method == "variational":
            return self.count("output_samples")
        if self.method != "sample":
            return None
        if (total := self.count("iter")) is not None:
            return self._thinned(total - (self.count("warmup") or 0))
        samples = self.count("num_samples")
        return None if samples is None else self._thinned(samples)

    @cached_property
    def fit(self) -> "Chain | None":
        """The file that generated quantities were computed from, if it is at hand."""
        for path in self._places_of_fit():
            if path.is_file() and not path.samefile(self.head.path):
                return Chain(read_head(path))
        return None

    def _places_of_fit(self) -> list[Path]:
        if self.method != "generate_quantities" or not (
            given := self.settings.get("fitted_params")
        ):
            return []
        names = [Path(PureWindowsPath(name).as_posix()) for name in [given, *given.split(",")]]
        if (self.count("num_chains") or 1) > 1:  # One name may stand for `name_1.csv` and so on.
            names += [name.with_stem(f"{name.stem}_{self.id}") for name in names if name.stem]
        folder = self.head.path.parent
        places = [place for name in names for place in (folder / name, folder / name.name, name)]
        return [Path(f"{place}{suffix}") for place in places for suffix in ("", ".gz")]

    def difference(self, other: "Chain") -> str | None:
        """What shows that another file is from another run."""
        for name in _OF_THE_RUN:
            ours, theirs = (chain.settings.get(name) for chain in (self, other))
            if ours != theirs:
                return f"{name} is {shown(ours)} in one and {shown(theirs)} in the other"
        if self.head.names != other.head.names:
            lines = self.head.header.number, other.head.header.number
            return "their columns, on lines {} and {}, differ".format(*lines)
        if self.fit and other.fit and (difference := self.fit.difference(other.fit)):
            return f"they come from different fits, where {difference}"
        return None

    def line_of(self, difference: str) -> int:
        """The line of the setting that a `difference` starts with."""
        name = difference.split(" is ")[0].split()[-1]
        found = (n for n, text in self.head.comments.items() if text.split("=")[0].strip() == name)
        return next(found, self.head.header.number)
