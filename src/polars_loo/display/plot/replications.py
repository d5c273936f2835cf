"""The chart of posterior predictive checks."""

from __future__ import annotations

import math
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.display import cells
from polars_loo.display.plot import look
from polars_loo.display.plot.look import Layout, alt
from polars_loo.display.plot.results import group_columns, result, row_names
from polars_loo.errors import InputError, counted

_BINS = 30
_REPLICATED, _OBSERVED = "replicated data", "observed data"


def ppc(checks: Any, **layout: Unpack[Layout]) -> alt.FacetChart:
    """Each statistic of the observed data, against its values in data that the model simulates.

    Parameters
    ----------
    checks
        The result of `plo.ppc`. Each row becomes a panel.
    **layout
        See `Layout`.

    Examples
    --------
    >>> predictive = plo.example("milk", "predictive", models="M_4")
    >>> data = plo.example("milk", "data")
    >>> plo.plot.ppc(plo.ppc(predictive, {"largest": pl.col("y").max()}, data=data))
    alt.FacetChart(...)
    """
    look.check_options(layout, Layout)
    table = result(checks, "plot.ppc", ["statistic", "observed", "p_value", "replicated"], "ppc")
    names = row_names(table, group_columns(table.columns, "statistic"), "plot.ppc", "statistic")
    parts, trimmed, n_lost = [], False, 0
    for name, observed, p, replicated in zip(
        names, table["observed"], table["p_value"], table["replicated"], strict=True
    ):
        values = np.array([] if replicated is None else replicated.cast(pl.Float64))
        finite = values[np.isfinite(values)]
        if not len(finite):
            raise InputError(f"{name!r} has no finite replicated value. Filter that row out.")
        edges = _edges(finite, observed)
        counts, _ = np.histogram(finite, edges)
        trimmed |= bool(counts.sum() < len(finite))
        n_lost += len(values) - len(finite)
        bars = pl.DataFrame({"low": edges[:-1], "high": edges[1:], "share": counts / len(finite)})
        parts.append(
            bars.with_columns(
                panel=pl.lit(name if p is None else f"{name} (p = {cells.fixed(p, 3)})"),
                observed=pl.lit(observed, pl.Float64),
            )
        )
    scale = alt.Scale(domain=[_REPLICATED, _OBSERVED], range=[look.SKY, look.INK])
    colour = alt.Color("kind:N", scale=scale, legend=look.legend())
    histogram = (
        alt.Chart()
        .transform_calculate(kind=repr(_REPLICATED))
        .mark_rect()
        .encode(
            look.on_x("low", "value of the statistic", zero=False, nice=False, padding=10),
            look.on_y("share", "share of draws"),
            x2="high",
            y2=alt.datum(0),
            color=colour,
            tooltip=look.tooltip(low="from", high="to", share="share of draws"),
        )
    )
    line = (
        alt.Chart()
        .transform_aggregate(observed="min(observed)")
        .transform_calculate(kind=repr(_OBSERVED))
        .mark_rule(strokeWidth=2)
        .encode(x="observed:Q", color=colour, tooltip=look.tooltip(observed="observed"))
    )
    notes = [
        "If the model fits, the observed value lies among the replicated ones; a tail "
        "probability p near 0 or 1 says that it does not.",
        "Long tails are cut at 1% and 99%." if trimmed else "",
        f"Left out: {counted(n_lost, 'replication')} without a finite value." if n_lost else "",
    ]
    # Each statistic gets a column of its own, where they fit.
    if 1 < (n_statistics := table["statistic"].n_unique()) <= 4:
        layout = {"columns": n_statistics, **layout}
    size = look.grid(table.height, layout, height=200 if table.height == 1 else 140)
    title, rows = "Posterior predictive checks", pl.concat(parts)
    return look.panels([histogram, line], rows, size, title, notes, independent=["x", "y"])


def _edges(values: NDArray[Any], observed: float | None) -> NDArray[Any]:
    ordered = np.sort(values)
    low, high = ordered[len(ordered) // 100], ordered[-1 - len(ordered) // 100]
    if ordered[-1] - ordered[0] <= 3 * (high - low) or low == high:
        low, high = ordered[0], ordered[-1]
    if low == high:
        gap = abs(observed - low) if observed is not None and math.isfinite(observed) else 0
        return low + np.array([-1, 1]) * (gap or abs(low) or 1) / (2 * _BINS)
    # Counts and shares lie on a lattice; bins that ignore it would show teeth that are not there.
    gaps = np.diff(np.unique(values))
    step = gaps[gaps > gaps.max() * 1e-6].min()
    if np.allclose(gaps / step, np.round(gaps / step), rtol=0, atol=1e-3):
        width = step * math.ceil((high - low) / step / _BINS)
        return low - step / 2 + width * np.arange(math.ceil((high - low + step / 2) / width) + 1)
    return np.linspace(low, high, _BINS + 1)
