"""When an estimate can be trusted, and the words for why not."""

import math
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import ReliabilityWarning, counted, join_names, warn
from polars_loo.frames import as_rows

MAX_PENALTY = 0.4
MAX_MCSE = 0.2
"""Past this, a mean of likelihoods rests on under 25 effective draws, and may be far off."""

_FEW = 25
"""The tail of so many draws has five values at most, which no Pareto fit accepts."""

FEW_DRAWS, FIT_FAILED, HIGH_K = "too few draws", "tail fit failed", "k_psis > "
HIGH_PENALTY, HIGH_MCSE = f"p_waic > {MAX_PENALTY}", f"mcse > {MAX_MCSE}"
# A verdict is a position in this list. The first five are the outcomes of the PSIS kernel.
_NOTES = [None, "constant likelihood", "flat tail", FEW_DRAWS, FIT_FAILED, HIGH_PENALTY, HIGH_MCSE]
_FIRST_UNRELIABLE, _FIRST_HIGH_K = _NOTES.index(FEW_DRAWS), len(_NOTES)
_WORDS = pl.Series("note", _NOTES + [f"{HIGH_K}{k / 100:.2f}" for k in range(71)])


def k_threshold(n_draws: int) -> float:
    """The largest Pareto k that so many draws can cope with."""
    return min(1 - 1 / math.log10(n_draws), 0.7) if n_draws > 10 else 0.0


def verdict(
    pareto_k: NDArray[Any], outcome: NDArray[Any], n_draws: int, threshold: float | None = None
) -> NDArray[Any]:
    """A code per row, which `verdict_columns` turns into words."""
    threshold = k_threshold(n_draws) if threshold is None else threshold
    if n_draws == 1:  # One draw looks constant, whatever the likelihood is.
        outcome = np.full_like(outcome, _FIRST_UNRELIABLE)
    elif n_draws <= _FEW:
        outcome = np.where(outcome == _NOTES.index(FIT_FAILED), _FIRST_UNRELIABLE, outcome)
    high = (outcome == 0) & (pareto_k > threshold)
    return np.where(high, _FIRST_HIGH_K + round(100 * threshold), outcome).astype(float)


def flagged(doubtful: NDArray[np.bool_], note: str, otherwise: Any = 0.0) -> NDArray[Any]:
    """Verdicts that give the doubtful rows a note."""
    return np.where(doubtful, float(_NOTES.index(note)), otherwise)


def verdict_columns(verdicts: NDArray[Any]) -> list[pl.Series]:
    """`reliable` and `note`."""
    return [pl.Series("reliable", verdicts < _FIRST_UNRELIABLE), _WORDS[as_rows(verdicts)]]


class Unreliable:
    """Counts unreliable rows as the tables go by, to warn once at the end."""

    def __init__(self) -> None:
        self._rows = self._flagged = 0
        self._models: dict[str, None] = {}
        self._causes: dict[str, None] = {}

    def add(self, table: pl.DataFrame) -> None:
        self._rows += table.height
        if not table["reliable"].all():
            doubtful = ~table["reliable"]
            self._flagged += int(doubtful.sum())
            for seen, name in (self._models, "model"), (self._causes, "note"):
                seen |= dict.fromkeys(table[name].filter(doubtful).to_list())

    def warn(self) -> None:
        if self._flagged:
            warn(
                f"{self._flagged:,} of {counted(self._rows, 'estimate')} cannot be trusted "
                f"({', '.join(map(str, self._causes))}), in model {join_names(self._models)}. The "
                "column `reliable` shows which. Draw more, or repair them with plo.moment_match or "
                "plo.reloo.",
                ReliabilityWarning,
            )
