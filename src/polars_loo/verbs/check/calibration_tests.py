"""The test of calibration that suits one model's predictions."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, shown
from polars_loo.frames import as_rows, counts_up
from polars_loo.pointwise.units import Floats
from polars_loo.runtime.threads import threaded_map
from polars_loo.schema import CLASS_PROBABILITIES, CLASSES_ORDERED

if TYPE_CHECKING:
    from polars_loo.kernels.uniformity import PValues

type Test = Literal["auto", "pot", "prit", "piet"]

FOR_TESTS = (
    "pit_smoothed",
    "n_draws",
    "mean",
    "p_eff",
    "ess",
    CLASS_PROBABILITIES,
    CLASSES_ORDERED,
)
"""What the tests read beside `pit` and `y`, if the table has it."""
COMBINED = "pot+piet+shape"
_SHARES = 0.15, 0.15, 0.35, 0.35
"""Of the level, for "pot", "piet", skew and kurtosis. A fit leaves the first two less to find."""
STEP = 2**15


class Sample(NamedTuple):
    """The rows of one model and group, sorted by the PIT that the test uses."""

    obs: pl.Series
    pit: Floats
    pointwise: PValues
    p_of_pits: float
    """What `pointwise` comes to."""
    test: str
    p_value: float


def tested(rows: pl.DataFrame, test: Test) -> Sample:
    from polars_loo.kernels.uniformity import PValues, combined_p, pointwise_p, shape_p

    rows = rows if counts_up(rows["obs"]) else rows.sort("obs")
    name, of_pits = (_choice(rows), "pot") if test == "auto" else (test, test)
    pit = _tested_pit(rows, name)
    order = np.argsort(pit)
    if (np.diff(pit[order]) == 0).any():
        order = np.argsort(pit, kind="stable")
    pit = pit[order]
    parts = (slice(start, start + STEP) for start in range(0, len(pit), STEP))
    pointwise = PValues(*np.hstack(list(threaded_map(partial(pointwise_p, pit, of_pits), parts))))
    p_value = p_of_pits = combined_p(pointwise.p, of_pits)
    if name == COMBINED:
        tails = combined_p(pointwise_p(pit, "piet", slice(None)).p, "piet")
        p_value = min(1.0, float(np.min(np.r_[p_of_pits, tails, shape_p(pit)] / _SHARES)))
    elif name != of_pits:
        p_value = _p_of_events(rows, name)
    return Sample(rows["obs"][as_rows(order)], pit, pointwise, p_of_pits, name, p_value)


def _choice(rows: pl.DataFrame) -> str:
    if "y" not in rows.columns or rows["y"].has_nulls():
        return "pot"
    if CLASS_PROBABILITIES in rows.columns and not rows[CLASS_PROBABILITIES].has_nulls():
        return (
            "ordered" if CLASSES_ORDERED in rows.columns and rows[CLASSES_ORDERED][0] else "classes"
        )
    y = rows["y"].cast(pl.Float64, strict=False)
    are_chances = "mean" in rows.columns and rows["mean"].is_between(-1e-9, 1 + 1e-9).all(
        ignore_nulls=False
    )
    return "binary" if are_chances and y.is_in([0.0, 1.0]).all(ignore_nulls=False) else COMBINED


def _p_of_events(rows: pl.DataFrame, kind: str) -> float:
    """With Bonferroni's correction, if there are several events to predict."""
    from polars_loo.kernels.chances import chances_p

    def known(name: str, least: float, otherwise: float) -> Floats:
        values = rows[name].to_numpy() if name in rows.columns else np.full(rows.height, np.nan)
        return np.where(np.isfinite(values), np.maximum(values, least), otherwise)

    p_eff, ess = known("p_eff", 0, 2 / rows.height), known("ess", 1, 4000)
    found = [chances_p(happened, p, p_eff, ess) for happened, p in _events(rows, kind)]
    return min(1.0, len(found) * min(found, default=1.0)) if found else 1.0


def _events(rows: pl.DataFrame, kind: str) -> Iterator[tuple[NDArray[np.bool_], Floats]]:
    """Whether each happened, and its probability: each class, or each class or a lower one."""
    if kind == "binary":
        yield rows["y"].cast(pl.Float64).to_numpy() == 1, rows["mean"].to_numpy()
        return
    pairs = (
        rows.select("y", CLASS_PROBABILITIES)
        .explode(CLASS_PROBABILITIES)
        .unnest(CLASS_PROBABILITIES)
    )
    happened = (pairs["y"] == pairs["class"]).to_numpy().reshape(rows.height, -1)
    p = pairs["p"].to_numpy().reshape(rows.height, -1)
    if kind == "ordered" or p.shape[1] == 2:
        happened, p = happened.cumsum(axis=1)[:, :-1] > 0, p.cumsum(axis=1)[:, :-1]
    yield from zip(happened.T, p.T, strict=True)


def _tested_pit(rows: pl.DataFrame, test: str) -> Floats:
    pit = rows["pit"].to_numpy()
    if (outside := (pit < -1e-12) | (pit > 1 + 1e-12)).any():
        model, obs, value = rows["model", "obs", "pit"].row(int(outside.argmax()))
        raise InputError(
            f"Model {model!r}: the pit of observation {shown(obs)} is {value}. "
            "A PIT lies in [0, 1]."
        )
    margin: Any = 0.0
    if test not in ("pot", "prit", "piet") and "n_draws" in rows.columns:
        # A rank among S draws is exactly uniform once it is spread over its step. Fitted tails are
        # not, which many observations would show.
        draws = rows["n_draws"].to_numpy()
        spread = (np.clip(pit, 0, 1) * draws + np.random.default_rng(0).random(len(pit))) / (
            draws + 1
        )
        return np.where(np.isnan(spread), pit, spread)
    if test != "prit" and "pit_smoothed" in rows.columns:
        smoothed = rows["pit_smoothed"].to_numpy()
        pit = np.where(np.isnan(smoothed), pit, smoothed)
    elif "n_draws" in rows.columns:
        # Beyond all S draws, a PIT is within 1/S of its end; at the very end it would reject alone.
        margin = np.nan_to_num(0.5 / rows["n_draws"].to_numpy())
    return np.where(pit <= 0, margin, np.where(pit >= 1 - 1e-12, 1 - margin, pit))
