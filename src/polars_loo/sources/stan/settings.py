"""What the comments of a Stan CSV file say about its run."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from polars_loo.errors import InputError, shown
from polars_loo.sources.sampler import Sampler
from polars_loo.sources.text.dialect import count_filled
from polars_loo.sources.text.header import CsvHeader, read_header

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


class Setting(NamedTuple):
    value: str
    line: int


class Difference(NamedTuple):
    """What shows that a file is from another run, and in which of its lines."""

    text: str
    line: int


def is_stan(head: CsvHeader) -> bool:
    found = _settings(head)
    return "stan_version_major" in found or {"method", "num_samples"} <= set(found)


def _settings(head: CsvHeader) -> dict[str, Setting]:
    found: dict[str, Setting] = {}
    section = ""
    for line, comment in head.comments.items():
        if comment.strip() in _SECTIONS:
            section = comment.strip()
        elif match := _SETTING.fullmatch(comment[:4096]):
            name = match[1].lower()
            found.setdefault(f"{section} file" if name == "file" else name, Setting(match[2], line))
    return found


class Chain:
    """One file of a run."""

    def __init__(self, head: CsvHeader, fit_file: Path | None = None) -> None:
        self._fit_file, found = fit_file, _settings(head)
        self.settings = {name: setting.value for name, setting in found.items()}
        self.lines = {name: setting.line for name, setting in found.items()}
        self.head = replace(head, names=[""] * self._n_unnamed(head) + head.names)

    def _n_unnamed(self, head: CsvHeader) -> int:
        """With several chains in one process, CmdStan puts the parameters before the quantities."""
        if self.method != "generate_quantities" or self.settings.get("num_chains", "1") == "1":
            return 0
        return max(0, count_filled(head.first_row) - len(head.names))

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
        # RStan's vb() names only its algorithm.
        by_vb = self.settings.get("algorithm", "").lower() in ("meanfield", "fullrank")
        return self.settings.get("method", "variational" if by_vb else "sample").lower()

    @property
    def sampler(self) -> Sampler:
        if self.method == "generate_quantities" and self.fit:
            return self.fit.sampler
        if self.method != "pathfinder":
            return Sampler(
                {"variational": "ADVI", "laplace": "the Laplace method"}.get(self.method)
            )
        steps = (self.count(name, default=1) for name in ("psis_resample", "calculate_lp"))
        return Sampler("Pathfinder", self.count("num_paths", default=4) != 1 and all(steps))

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
        if self.method == "laplace":
            return self.count("draws")
        if self.method != "sample":
            return None
        if (total := self.count("iter")) is not None:
            return self._thinned(total - (self.count("warmup") or 0))
        samples = self.count("num_samples")
        return None if samples is None else self._thinned(samples)

    @cached_property
    def fit(self) -> Chain | None:
        """The file that generated quantities were computed from, if it is at hand."""
        found = (Chain(read_header(path)) for path in self._places_of_fit() if path.is_file())
        # cmdstanpy may give the quantities the same file name as their fit.
        return next((chain for chain in found if chain.method != "generate_quantities"), None)

    def _places_of_fit(self) -> list[Path]:
        if not (given := self.settings.get("fitted_params")):
            return []
        names = [Path(PureWindowsPath(name).as_posix()) for name in [given, *given.split(",")]]
        if (self.count("num_chains") or 1) > 1:  # One name may stand for `name_1.csv` and so on.
            names += [name.with_stem(f"{name.stem}_{self.id}") for name in names if name.stem]
        folder = self.head.path.parent
        places = [place for name in names for place in (folder / name, folder / name.name, name)]
        found = [Path(f"{place}{suffix}") for place in places for suffix in ("", ".gz")]
        return [self._fit_file, *found] if self._fit_file else found

    def difference(self, other: Chain) -> Difference | None:
        header = other.head.header.number
        for name in _OF_THE_RUN:
            ours, theirs = self.settings.get(name), other.settings.get(name)
            if ours != theirs:
                text = f"{name} is {shown(ours)} in one and {shown(theirs)} in the other"
                return Difference(text, other.lines.get(name, header))
        if self.head.names != other.head.names:
            text = f"their columns, on lines {self.head.header.number} and {header}, differ"
            return Difference(text, header)
        if self.fit and other.fit and (of_fits := self.fit.difference(other.fit)):
            text = f"they come from different fits, where {of_fits.text}"
            return Difference(text, other.lines["fitted_params"])
        return None
