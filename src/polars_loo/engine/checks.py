"""What can be wrong with draws, and how it is told."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_loo.errors import InputError, join_names, shown
from polars_loo.schema import obs_of
from polars_loo.sources import Block, DrawIndex


class NeedsRegroup(Exception):
    """The guess that each block holds whole observations was wrong."""


def repeated_draw(model: str, key: object, draw: str) -> InputError:
    return InputError(
        f"Model {model!r}, observation {shown(key)}: {draw} is repeated. If the input holds "
        "several models, name their column with model=, or pass a dict or model=plo.FILE. If it "
        "takes more columns to tell observations or chains apart, name them with obs= or chain=."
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


def check_finite(faults: Sequence[NotFinite], *, drop_nan: bool) -> None:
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
        raise InputError(
            f"Model {first.model!r}: {first.variable!r} is {first.kind} for observation "
            f"{join_names(obs, len(obs))}, as in {first.first_draw}{whose}. "
            + _REMEDIES[first.kind]
        )
