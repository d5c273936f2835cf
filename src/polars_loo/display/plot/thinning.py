"""Choosing the points to draw when there are too many, and saying so."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray

_FINEST_GRID = 256
_FEWEST_PER_PANEL = 60


class Limits(TypedDict, total=False):
    """How many points a chart draws. Plots of observations take these as keywords."""

    max_points: int
    """Unflagged points, over all panels. Default 5,000."""
    max_flagged: int
    """Flagged points, over all panels. Default 100,000, which is about what a browser can draw."""


class Thinner:
    """Thins one panel after another, and keeps count for the chart's note."""

    def __init__(self, n_panels: int, limits: Mapping[str, Any]) -> None:
        self._room = max(_FEWEST_PER_PANEL, limits.get("max_points", 5_000) // n_panels)
        self._n_extreme = self._room // 10
        self._flagged_room = limits.get("max_flagged", 100_000)
        self._panels: list[pl.DataFrame] = []
        self._n_rows = self._n_flagged = 0

    def add(self, rows: pl.DataFrame, score: pl.Expr) -> None:
        """`rows` has `x`, `y` and `flagged`. The highest and lowest `score` are the extremes."""
        rows = rows.with_columns(score=score)
        flagged, rest = rows.filter("flagged"), rows.filter(~pl.col("flagged"))
        self._n_rows += rows.height
        self._n_flagged += flagged.height
        if rest.height > self._room:
            rest = _outline(rest, self._room, self._n_extreme)
        self._panels.append(pl.concat([rest, _most_extreme(flagged, self._flagged_room)]))

    def finish(self) -> tuple[list[pl.DataFrame], str]:
        """The panels' rows, the flagged ones last so that they lie on top; and the note."""
        quota = _fair_share([int(p["flagged"].sum()) for p in self._panels], self._flagged_room)
        panels = [
            pl.concat([p.filter(~pl.col("flagged")), _most_extreme(p.filter("flagged"), quota)])
            for p in self._panels
        ]
        n_drawn = sum(panel.height for panel in panels)
        if n_drawn == self._n_rows:
            return panels, ""
        n_flagged = sum(int(panel["flagged"].sum()) for panel in panels)
        flagged = (
            "every flagged point"
            if n_flagged == self._n_flagged
            else f"{n_flagged:,} of the {self._n_flagged:,} flagged points, with the most extreme"
        )
        return panels, (
            f"Thinned to {n_drawn:,} of {self._n_rows:,} points: {flagged}; the "
            f"{2 * self._n_extreme:,} most extreme others in each panel; and enough to show where "
            "the rest lie, though not how densely."
        )


def _fair_share(counts: list[int], room: int) -> int:
    """The most that any panel may keep, when those with few keep all of theirs."""
    for place, count in enumerate(sorted(counts)):
        if count > (share := room // (len(counts) - place)):
            return max(1, share)
        room -= count
    return max(counts)


def _most_extreme(rows: pl.DataFrame, room: int) -> pl.DataFrame:
    return rows if rows.height <= room else _outline(rows, room, max(1, room // 4))


def _outline(rows: pl.DataFrame, room: int, n_extreme: int) -> pl.DataFrame:
    """Both tails, and one row for each occupied cell of the finest grid that leaves room."""
    score, x, y = (rows[name].cast(pl.Float64).to_numpy() for name in ("score", "x", "y"))
    ranked = np.argpartition(score, [n_extreme - 1, len(score) - n_extreme])
    tails = np.concatenate([ranked[:n_extreme], ranked[-n_extreme:]])
    x, y = unit(x), unit(y)
    rng, kept, cells = np.random.default_rng(0), np.arange(len(x)), _FINEST_GRID
    while len(kept) > max(1, room - len(tails)):
        # Without the shuffle, the row that stands for a cell would always be at one edge of it.
        rng.shuffle(kept)
        column, line = (np.minimum(v[kept] * cells, cells - 1).astype(np.intp) for v in (x, y))
        occupant = np.full(cells**2, -1)
        occupant[column * cells + line] = kept
        kept, cells = occupant[occupant >= 0], max(1, math.floor(cells * 0.75))
    return rows[np.union1d(tails, kept)]


def unit(values: NDArray[Any]) -> NDArray[Any]:
    """Scaled to run from 0 to 1, with the infinite values at the ends."""
    finite = values[np.isfinite(values)] / 2  # Halved, so that the range cannot overflow.
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    return np.nan_to_num((values / 2 - low) / ((high - low) or 1)).clip(0, 1)
