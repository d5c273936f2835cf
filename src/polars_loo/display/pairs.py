"""How every two models differ: in total, and on which observations most."""

from collections.abc import Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.display import cells
from polars_loo.errors import counted
from polars_loo.pointwise.flags import diag_diff, unreliable
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import differences_of_pairs


def leads(table: Pointwise, models: Sequence[str]) -> list[list[list[str]]]:
    """For each model, and each that ranks below it: the lead, its error and the flag."""
    pairs = differences_of_pairs(table.only(*models), [(b, a) for a, b in combinations(models, 2)])
    rows = pairs.select(-pl.col("elpd_diff"), "se_diff", diag_diff(pairs)).iter_rows()
    texts = ([cells.fixed(lead), cells.fixed(se), flag or ""] for lead, se, flag in rows)
    return [list(islice(texts, n_below)) for n_below in range(len(models) - 1, 0, -1)]


class Telling:
    """Chooses the observations to show, in the order of their keys, when not all fit."""

    def __init__(self, table: Pointwise, models: Sequence[str]) -> None:
        self._elpd: list[NDArray[np.float64]] = []
        self._flagged: Any = False
        for model in models:
            scores = (
                table.of(model)
                .select("obs", "elpd", bad=unreliable(table.columns))
                .collect()
                .sort("obs")
            )
            self._elpd.append(scores["elpd"].cast(pl.Float64).clip(-1e300).to_numpy())
            self._flagged |= scores["bad"].to_numpy()
        self._n_obs = len(self._flagged)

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
        for a, b in combinations(self._elpd, 2):
            top = _largest(np.abs(a - b), room)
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
