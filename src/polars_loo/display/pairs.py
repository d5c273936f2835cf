"""How every two models differ: in total, and on which observations most."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.display import cells
from polars_loo.display.rows import ModelRows
from polars_loo.errors import counted
from polars_loo.pointwise.flags import diag_diff, unreliable
from polars_loo.pointwise.totals import APPROXIMATION, overlap
from polars_loo.verbs.compare.sensitivity import sensitivity

_TOTALS = {"better": pl.String, "elpd_diff": pl.Float64, "se_diff": pl.Float64}


class Pairs:
    """The scores of some models, the best first, side by side in the order of their keys.

    `compare` must have checked the table.
    """

    def __init__(self, table: ModelRows, models: Sequence[str]) -> None:
        self._table, self._models = table, models
        self._elpd: dict[str, NDArray[np.float64]] = {}
        self._flagged: Any = False
        for model in models:
            rows = table.of(model).select("obs", "elpd", bad=unreliable(table.columns))
            scores = rows.collect().sort("obs")
            self._elpd[model] = scores["elpd"].cast(pl.Float64).to_numpy()
            self._flagged |= scores["bad"].to_numpy()
        self._n_obs = len(self._flagged)
        target = pl.col("target") if "target" in table.columns else pl.lit(None)
        self._overlap = overlap(table.of(models[0]).head(1).select(target).collect().item())

    def _differences(self) -> Iterator[tuple[str, NDArray[np.float64]]]:
        """The better model of each pair, and the other's scores minus its own."""
        for better, worse in combinations(self._models, 2):
            with np.errstate(invalid="ignore"):
                difference = self._elpd[worse] - self._elpd[better]
            # Two models that both rule an observation out do not differ on it.
            difference[np.isnan(difference)] = 0
            yield better, difference

    def totals(self) -> list[list[list[str]]]:
        """For each model, and each that ranks below it: the lead, its error and the flag."""
        rows = self._estimated() if APPROXIMATION in self._table.columns else self._added_up()
        table = pl.DataFrame(list(rows), _TOTALS, orient="row").with_columns(n_obs=self._n_obs)
        table = table.select("better", -pl.col("elpd_diff"), "se_diff", flag=diag_diff())
        return [
            [[cells.fixed(lead), cells.fixed(se), flag or ""] for _, lead, se, flag in own.rows()]
            for own in table.partition_by("better")
        ]

    def _added_up(self) -> Iterator[tuple[str, float, float | None]]:
        for better, difference in self._differences():
            with np.errstate(invalid="ignore"):
                total = float(difference.sum())
            has_error = self._n_obs > 1 and math.isfinite(total)
            error = math.sqrt(self._n_obs * difference.var(ddof=1)) if has_error else None
            yield better, total, error and error * self._overlap

    def _estimated(self) -> Iterator[tuple[str, float, float | None]]:
        """The totals of a subsample are not sums of its rows."""
        for place, better in enumerate(self._models[:-1]):
            rows = self._table.of(*self._models[place:])
            rows = rows.select("model", "obs", "elpd", "method", APPROXIMATION)
            found = sensitivity(rows, baseline=better).collect()
            for model in self._models[place + 1 :]:
                total, error = found.filter(model=model)["elpd_diff", "se_diff"].row(0)
                yield better, total, error

    def telling_rows(self, room: int) -> tuple[NDArray[np.intp], str]:
        """The rows on which any two models differ most, the unreliable ones, and an even sample."""
        n_obs, flagged = self._n_obs, self._flagged
        kept, n_each = self._most_different(room // 2)
        _keep_evenly(kept, flagged, up_to=int(room * 0.85))
        _keep_evenly(kept, np.ones(n_obs, bool), up_to=room)
        n_flagged, n_kept = int(flagged.sum()), int((flagged & kept).sum())
        share_kept = "all" if n_kept == n_flagged else f"{n_kept:,} of the"
        doubtful = f"{share_kept} {counted(n_flagged, 'unreliable one')}, " if n_flagged else ""
        return np.flatnonzero(kept), (
            f"This page holds {kept.sum():,} of the {n_obs:,} observations: the {n_each:,} on "
            f"which each pair of models differs most, {doubtful}and an even sample of the rest. "
            "The plot and the search cover these; the totals cover all."
        )

    def _most_different(self, room: int) -> tuple[NDArray[np.bool_], int]:
        """The same number of each pair's largest differences, as many as fit; and that number."""
        # Each row's best place in any pair's list of largest differences.
        best_place = np.full(self._n_obs, self._n_obs)
        for _, difference in self._differences():
            top = _largest(np.abs(difference), room)
            best_place[top] = np.minimum(best_place[top], np.arange(room))
        n_rows_by_depth = np.cumsum(np.bincount(best_place[best_place < room], minlength=room))
        n_each = max(1, int((n_rows_by_depth <= room).sum()))
        return best_place < n_each, n_each


def _keep_evenly(kept: NDArray[np.bool_], candidates: NDArray[np.bool_], *, up_to: int) -> None:
    """Add an even sample of the candidates to `kept`, until it holds so many rows."""
    free = np.flatnonzero(candidates & ~kept)
    count = min(len(free), max(0, up_to - int(kept.sum())))
    kept[free[np.linspace(0, len(free) - 1, count).astype(np.intp)]] = True


def _largest(values: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Their positions, the largest first."""
    # Selecting among values is several times faster than among positions.
    least = np.partition(values, -count)[-count]
    above = np.flatnonzero(values >= least)
    return above[np.argsort(-values[above], kind="stable")[:count]]
