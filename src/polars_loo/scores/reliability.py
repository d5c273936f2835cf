"""When an importance-sampling estimate can be trusted, and the words for why not."""

import math
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..errors import ReliabilityWarning, counted, listed, warn

FEW_DRAWS, FIT_FAILED, HIGH_K = "too few draws", "tail fit failed", "k_psis > "
# The first five are indexed by the outcomes of the PSIS kernel.
_NOTES = [None, "constant likelihood", "flat tail", FEW_DRAWS, FIT_FAILED]
_FIRST_UNRELIABLE, _FIRST_HIGH_K = _NOTES.index(FEW_DRAWS), len(_NOTES)
_NOTES += [f"{HIGH_K}{hundredths / 100:.2f}" for hundredths in range(71)]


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
    high = (outcome == 0) & (pareto_k > threshold)
    return np.where(high, _FIRST_HIGH_K + round(100 * threshold), outcome).astype(float)


def verdict_columns() -> dict[str, pl.Expr]:
    """`reliable` and `note`, from a column `verdict`."""
    code = pl.col("verdict").cast(pl.UInt32)
    return {"reliable": code < _FIRST_UNRELIABLE, "note": pl.lit(pl.Series(_NOTES)).gather(code)}


class Unreliable:
    """Counts unreliable rows as the tables go by, to warn once at the end."""

    def __init__(self) -> None:
        self._rows = self._flagged = 0
        self._models: dict[str, None] = {}
        self._causes: dict[str, None] = {}

    def add(self, table: pl.DataFrame) -> None:
        self._rows += table.height
        if not table["reliable"].all():
            flagged = ~table["reliable"]
            self._flagged += int(flagged.sum())
            self._models |= dict.fromkeys(
                table["model"].filter(flagged).unique(maintain_order=True)
            )
            self._causes |= dict.fromkeys(table["note"].filter(flagged).unique(maintain_order=True))

    def warn(self) -> None:
        if self._flagged:
            warn(
                f"{self._flagged:,} of {counted(self._rows, 'estimate')} cannot be trusted "
                f"({', '.join(map(str, self._causes))}), in model {listed(self._models)}. See "
                'them with .filter(~pl.col("reliable")); draw more, or repair them with '
                "plo.moment_match or plo.reloo.",
                ReliabilityWarning,
            )
