"""The observations behind the report's model picker: all if they fit, else those that matter."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..comparison.compare import compare
from ..comparison.flags import unreliable
from ..errors import counted
from ..schema import col
from . import cells
from .observations import Observations
from .plot import look
from .plot.look import alt
from .plot.pointwise import DIFF_STYLES
from .plot.scatter import dots

_MOST_MODELS, _MOST_COLUMNS, _MOST_ROWS = 30, 12, 20_000
_BUDGET = 1_500_000
"""Bytes of the page."""
_BYTES_PER_SCORE = 15
_LONGEST_TEXT = 200


def explorer(
    table: Observations,
    ranking: Sequence[str],
    baseline: str | None,
    carried: Sequence[str],
) -> dict[str, Any] | None:
    """What the page's script needs; None for one model."""
    if len(ranking) < 2:
        return None
    wanted = {*ranking[:_MOST_MODELS], str(baseline)}
    models = [model for model in ranking if model in wanted]
    about, n_columns = _describe(table, models[0], carried)
    rows = np.arange(about.height)
    sample = about.gather_every(max(1, about.height // 200))
    text_bytes = sum(len(text.encode()) + 4 for column in sample for text in _texts(column))
    room = _BUDGET / (_BYTES_PER_SCORE * len(models) + text_bytes / sample.height + 8)
    notes = []
    if about.height > min(room, _MOST_ROWS):
        rows, note = _select(table, models, about.height, max(20, int(min(room, _MOST_ROWS))))
        notes.append(note)
    if len(models) < len(ranking):
        notes.append(f"The best {_MOST_MODELS} of {len(ranking):,} models can be picked.")
    if n_columns > _MOST_COLUMNS:
        notes.append(f"The first {_MOST_COLUMNS} of the data's {n_columns:,} columns are shown.")
    columns = [_column(series) for series in about[rows]]
    if not columns[0]["numeric"]:
        columns[0]["places"] = (rows + 1).tolist()
    other = models.index(str(baseline)) if baseline is not None else 0
    keys = about[rows].select("obs").lazy()
    held = table.frame.join(keys, on="obs", how="semi").collect()
    return {
        "note": " ".join(notes),
        "models": [_scores(Observations(held.lazy(), models), model, keys) for model in models],
        "picked": [0, other or 1],
        "totals": _totals(table, models),
        "columns": columns,
        "kinds": list(DIFF_STYLES),
        "spec": _chart(len(rows)),
    }


def _describe(table: Observations, model: str, carried: Sequence[str]) -> tuple[pl.DataFrame, int]:
    """The keys in order, beside the columns that describe them; and how many there were."""
    about = table.of(model).select("obs", *map(col, carried)).sort("obs").collect()
    # A column that differs between the models, such as a prediction, describes no observation.
    sums = [
        (pl.struct("obs", col(name).alias("value")).hash() & 0xFFFFFFFF).sum().alias(name)
        for name in carried
    ]
    checksums = table.frame.group_by("model").agg(sums).collect()
    columns = {name: about[name] for name in carried if checksums[name].n_unique() == 1}
    if table.data is not None:
        matched = table.data.rows_for(about["obs"])
        columns |= {series.name: series for series in matched}
    key = about["obs"]
    parts = set(key.struct.fields) if key.dtype == pl.Struct else set()
    shown = [
        series
        for name, series in columns.items()
        if name != "obs" and name not in parts and not series.equals(key, check_dtypes=True)
    ]
    return pl.DataFrame([key, *shown[:_MOST_COLUMNS]]), len(shown)


def _select(
    table: Observations, models: Sequence[str], n_obs: int, room: int
) -> tuple[NDArray[Any], str]:
    """The rows on which any two models differ most, the unreliable ones, and an even sample."""
    elpd, flagged = np.empty((len(models), n_obs)), np.zeros(n_obs, bool)
    for place, model in enumerate(models):
        rows = table.of(model).select("obs", "elpd", bad=unreliable(table.columns)).sort("obs")
        scores = rows.collect()
        elpd[place] = scores["elpd"].cast(pl.Float64).to_numpy()
        flagged |= scores["bad"].to_numpy()
    # Each row's best place in any pair's list of largest differences.
    depth, best_place = room // 2, np.full(n_obs, n_obs)
    for a, b in combinations(elpd, 2):
        with np.errstate(invalid="ignore"):
            gap = np.where(a == b, 0, -np.abs(a - b))
        top = np.argpartition(gap, depth)[:depth]
        top = top[np.argsort(gap[top], kind="stable")]
        best_place[top] = np.minimum(best_place[top], np.arange(depth))
    fitting = np.cumsum(np.bincount(best_place[best_place < depth], minlength=depth))
    n_each = max(1, int((fitting <= room // 2).sum()))
    kept = best_place < n_each
    for candidates, share in (flagged, 0.85), (np.ones(n_obs, bool), 1):
        free, left = np.flatnonzero(candidates & ~kept), max(0, int(room * share) - kept.sum())
        kept[free[np.linspace(0, len(free) - 1, min(left, len(free))).astype(np.intp)]] = True
    n_flagged, n_kept = int(flagged.sum()), int((flagged & kept).sum())
    share_kept = "all" if n_kept == n_flagged else f"{n_kept:,} of the"
    unreliable_ones = f"{share_kept} {counted(n_flagged, 'unreliable one')}, " if n_flagged else ""
    return np.flatnonzero(kept), (
        f"This page holds {kept.sum():,} of the {n_obs:,} observations: the {n_each:,} on which "
        f"each pair of models differs most, {unreliable_ones}and an even sample of the rest. "
        "The plot and the search cover these; the totals cover all."
    )


def _texts(values: pl.Series) -> list[str]:
    """Keys in full; other long text is cut."""
    words = cells.texts(values).to_list()
    if values.name == "obs":
        return words
    return [text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…" for text in words]


def _column(values: pl.Series) -> dict[str, Any]:
    """Numbers travel as text too, since JavaScript's cannot hold every key."""
    is_key = values.name == "obs"
    if values.dtype.is_float() and not is_key:
        values = values.cast(pl.Float64).round_sig_figs(7)
    return {
        "name": "observation" if is_key else cells.text_of(values.name),
        "numeric": values.dtype.is_numeric(),
        "text": _texts(values),
    }


def _scores(table: Observations, model: str, keys: pl.LazyFrame) -> dict[str, Any]:
    k = pl.col("pareto_k") if "pareto_k" in table.columns else pl.lit(None)
    own = table.of(model).select("obs", "elpd", k=k, bad=unreliable(table.columns))
    rows = keys.join(own, on="obs", how="left", maintain_order="left").collect()
    return {
        "name": cells.text_of(model),
        "elpd": _numbers(rows["elpd"], 4),
        "k": _numbers(rows["k"], 2),
        "unreliable": rows["bad"].arg_true().to_list(),
    }


def _numbers(values: pl.Series, digits: int) -> list[float | str | None]:
    """JSON has no infinity, but JavaScript's `Number` reads its name."""
    return [
        v if v is None or math.isfinite(v) else "-Infinity" if v < 0 else "Infinity"
        for v in values.cast(pl.Float64).round(digits)
    ]


def _totals(table: Observations, models: Sequence[str]) -> list[list[list[str]]]:
    """For each model, and each that ranks below it: the lead, its error and the flag, as text."""
    totals = []
    # The checks of `y` and `target`, and the counts of flags, were made for the main table.
    needed = table.columns - {"y", "target", "reliable", "note", "pareto_k", "n_draws", "p_eff"}
    for place, model in enumerate(models[:-1]):
        rows = table.of(*models[place:]).select(map(col, needed))
        found = compare(rows, baseline=model, weights=None).collect()
        by_model = found.rows_by_key("model", named=True, unique=True)
        totals.append(
            [
                [
                    cells.fixed(-row["elpd_diff"]),
                    cells.fixed(row["se_diff"]),
                    row["diag_diff"] or "",
                ]
                for row in map(by_model.__getitem__, models[place + 1 :])
            ]
        )
    return totals


def _chart(crowd: int) -> dict[str, Any]:
    """The script fills in the rows and the axes' titles."""
    points = dots(pl.Series(list(DIFF_STYLES)), DIFF_STYLES, crowd).encode(
        look.on_x("x", "", zero=False, nice=False, padding=10),
        look.on_y("y", "", nice=False, padding=10),
        tooltip=look.tooltip("observation", "at", "difference"),
    )
    chart = alt.layer(
        look.rule(y=alt.datum(0)), points, data=alt.NamedData("points"), width=760, height=260
    )
    spec: dict[str, Any] = chart.to_dict(validate=False)
    return spec
