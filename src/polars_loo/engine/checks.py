"""What can be wrong with draws, and how it is told."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names, shown
from polars_loo.frames import all_distinct
from polars_loo.schema import check_model_count, obs_of
from polars_loo.sources import Block, DrawIndex

_PROBES = 6


def _fault(place: str, problem: str, remedy: str, kind: str) -> InputError:
    """An expression has other places and remedies, and so words `problem` anew."""
    error = InputError(f"{place}: {problem}. {remedy}")
    vars(error).update(problem=problem, kind=kind)
    return error


def repeated_draw(model: str, key: object, draw: str) -> InputError:
    return _fault(
        f"Model {model!r}, observation {shown(key)}",
        f"{draw} is repeated",
        "If the input holds several models, name their column with model=, or pass a dict or "
        "model=plo.FILE. If it takes more columns to tell observations or chains apart, name them "
        "with obs= or chain=.",
        "repeated",
    )


class Sample(NamedTuple):
    """The draws of a model, and some observations that have them."""

    model: str
    keys: pl.DataFrame
    draws: DrawIndex

    @property
    def key(self) -> object:
        return obs_of(self.keys)[0]


def different_draws(a: Sample, b: Sample) -> InputError:
    if len(a.draws) < len(b.draws):
        a, b = b, a
    problem = f"has {len(b.draws):,} draws, and observation {shown(a.key)} has {len(a.draws):,}"
    if a.draws.ordered:
        held = set(b.draws.ids.iter_rows())
        lacking = next((i for i, row in enumerate(a.draws.ids.iter_rows()) if row not in held), 0)
        problem = f"is missing {a.draws.describe(lacking)}: it {problem}"
    return InputError(
        f"Model {a.model!r}, observation {shown(b.key)} {problem}. Every observation of a model "
        "needs the same draws: restore the missing rows, or drop those draws for all."
    )


class NotFinite(NamedTuple):
    """Observations of one block with values that no statistic can use."""

    model: str
    variable: str
    kind: str
    obs: pl.Series
    first_draw: str


_KINDS: dict[str, Any] = {"NaN or null": np.isnan, "-inf": np.isneginf, "+inf": np.isposinf}
_REMEDIES = {
    "NaN or null": 'Fix the values, or pass on_nan="drop" if these observations were masked.',
    "-inf": "If that is an underflow, compute on the log scale; if the model gives the data zero "
    "probability there, change the model.",
    "+inf": "That points to a degenerate fit, such as a scale of 0. Fix the model or the values.",
}


def find_not_finite(block: Block) -> list[NotFinite]:
    found = []
    for variable, values in block.values.items():
        for kind, test in _KINDS.items():
            marks = test(values)
            if (rows := marks.any(axis=1)).any():
                draw = block.draws.describe(int(marks[rows.argmax()].argmax()))
                found.append(
                    NotFinite(block.model, variable, kind, obs_of(block.keys).filter(rows), draw)
                )
    return found


def _check_finite(faults: Sequence[NotFinite], *, drop_nan: bool) -> None:
    """Raise one error that lists the observations of the first model and kind at fault."""
    if drop_nan:
        dropped = {
            (f.model, shown(key)) for f in faults if f.kind.startswith("NaN") for key in f.obs
        }
        faults = [f for f in faults if any((f.model, shown(key)) not in dropped for key in f.obs)]
    if faults:
        first = faults[0]
        obs = pl.concat([fault.obs for fault in faults if fault[:3] == first[:3]]).sort()
        whose = f" of observation {shown(first.obs[0])}" if len(obs) > 1 else ""
        raise _fault(
            f"Model {first.model!r}",
            f"{first.variable!r} is {first.kind} for observation {join_names(obs, len(obs))}, "
            f"as in {first.first_draw}{whose}",
            _REMEDIES[first.kind],
            "not finite",
        )


def probes(block: Block) -> NDArray[np.float32] | None:
    """A few draws of each log-likelihood: enough to see that one row is made of the others."""
    if "log_lik" not in block.values or len(block.draws) < _PROBES:
        return None
    values = block["log_lik"][:, :: len(block.draws) // _PROBES][:, :_PROBES]
    return values.clip(-1e30, 1e30).astype(np.float32)


def _check_no_total(model: str, keys: list[pl.DataFrame], parts: list[NDArray[Any]]) -> None:
    values = np.concatenate(parts).T.copy()
    if (count := values.shape[1]) < 3:
        return
    with np.errstate(invalid="ignore"):
        total, tolerance = np.nansum(values, 1, float), np.ptp(values, axis=0) / 20
    factors = {"the sum": 1.0, "−2 times the sum": -2.0}
    if keys[0].dtypes == [pl.String]:  # Only a name such as "Mean" can have been added by hand.
        factors["the mean"] = 1 / (count - 1)
    for words, factor in factors.items():
        rows = np.arange(count)
        for draw, whole in zip(values, total, strict=True):
            own = draw[rows]
            rows = rows[abs(own - factor * (whole - own)) < tolerance[rows]]
        if len(rows) == 1:
            raise _fault(
                f"Model {model!r}, observation {shown(obs_of(pl.concat(keys))[int(rows[0])])}",
                f"its log-likelihood is {words} of all the others",
                "It is a total, which would be counted as one more observation. Remove it.",
                "total",
            )


@dataclass
class SeenDraws:
    """What has been seen of a source, for the checks that no single block can make."""

    samples: dict[str, Sample] = field(default_factory=dict)
    faults: list[NotFinite] = field(default_factory=list)
    _keys: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    _probes: dict[str, list[NDArray[np.float32] | None]] = field(default_factory=dict)

    def add(self, sample: Sample, probed: NDArray[np.float32] | None, *, ragged: bool) -> None:
        first = self.samples.setdefault(sample.model, sample)
        if not first.draws.same_as(sample.draws):
            if not ragged:
                raise different_draws(first, sample)
            probed = None
        self._keys.setdefault(sample.model, []).append(sample.keys)
        self._probes.setdefault(sample.model, []).append(probed)
        check_model_count(len(self.samples))

    def merge(self, share: SeenDraws, *, ragged: bool) -> None:
        """Take in what an executor's worker saw."""
        self.faults += share.faults
        for model, sample in share.samples.items():
            for keys, probed in zip(share._keys[model], share._probes[model], strict=True):
                self.add(sample._replace(keys=keys), probed, ragged=ragged)

    def keys_repeat(self) -> bool:
        return not all(all_distinct(obs_of(pl.concat(keys))) for keys in self._keys.values())

    def check(self, *, drop_nan: bool) -> None:
        _check_finite(self.faults, drop_nan=drop_nan)
        for model, parts in self._probes.items():
            if len(probed := [part for part in parts if part is not None]) == len(parts):
                _check_no_total(model, self._keys[model], probed)

    def dropped(self) -> list[pl.Series]:
        """The keys that `on_nan="drop"` has left out."""
        return [fault.obs for fault in self.faults]
