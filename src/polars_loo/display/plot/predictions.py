"""The chart of observations beside their leave-one-out intervals."""

from __future__ import annotations

from typing import Any, Unpack

import polars as pl

from polars_loo.display.cells import text_of
from polars_loo.display.plot import look
from polars_loo.display.plot.look import alt
from polars_loo.display.plot.scatter import Options, Scatter
from polars_loo.display.rows import choose, model_rows
from polars_loo.errors import InputError, counted
from polars_loo.pointwise.flags import DIAGNOSTIC_COLUMNS, unreliable
from polars_loo.schema import Names

_INSIDE, _OUTSIDE, _DOUBTFUL = "observed, inside", "observed, outside", "interval unreliable"
_INTERVAL_STYLES = {
    _INSIDE: (look.INK, "circle"),
    _OUTSIDE: (look.ORANGE, "square"),
    _DOUBTFUL: (look.RED, "diamond"),
}


def intervals(
    predictions: Any,
    *,
    x: str | None = None,
    label: str | None = None,
    n_labels: int = 3,
    models: Names | None = None,
    data: Any = None,
    **options: Unpack[Options],
) -> alt.FacetChart:
    """Each observation beside the 90% interval that was predicted without it.

    Parameters
    ----------
    predictions
        The result of `plo.predict`: `obs`, `y`, `q5`, `q50` and `q95`.
    x, label, n_labels, models, data, **options
        As in `pareto_k`.

    Examples
    --------
    >>> predictive = plo.example("milk", "predictive", models="M_4")
    >>> plo.plot.intervals(plo.predict(predictive, data=plo.example("milk", "data")))
    alt.FacetChart(...)
    """
    needed = ["y", "q5", "q50", "q95"]
    miss = pl.max_horizontal(pl.col("q5") - pl.col("y"), pl.col("y") - pl.col("q95"))
    outside = []
    with model_rows(
        predictions,
        "plot.intervals",
        needed,
        DIAGNOSTIC_COLUMNS,
        x=x,
        label=label,
        data=data,
        maker="predict",
    ) as table:
        chosen, n_without = choose(table.models_as_given, models, "models"), 0
        wide = {"columns": 1, "height": 260 if len(chosen) == 1 else 170} if len(chosen) < 4 else {}
        scatter = Scatter(table, x, len(chosen), wide | dict(options))
        for model in chosen:
            rows = table.of(model).with_columns(pl.col(needed).cast(pl.Float64)).collect()
            whole = rows.filter(pl.all_horizontal(pl.col(needed).is_finite()))
            if whole.is_empty():
                raise InputError(
                    f"Model {model!r} has no row with y and its interval. Give plo.predict draws "
                    "of y_rep, and the response as data= or y=."
                )
            n_without += rows.height - whole.height
            whole = whole.with_columns(flagged=unreliable(table.columns))
            outside.append(f"{whole.select((miss > 0).mean()).item():.1%} in {text_of(model)}")
            scatter.add(model, whole, pl.col("y") - pl.col("q50"))
    panels, notes = scatter.finish()
    kind = (
        pl.when("flagged").then(pl.lit(_DOUBTFUL))
        .when(miss > 0).then(pl.lit(_OUTSIDE))
        .otherwise(pl.lit(_INSIDE))
    )  # fmt: skip
    span = pl.concat(panels).select(
        low=pl.min_horizontal("y", "q5").min(), high=pl.max_horizontal("y", "q95").max()
    )
    rows = pl.concat(
        scatter.tagged(panel, pl.when(miss > 0).then(miss), n_labels, span.row(0))
        for panel in panels
    ).with_columns(kind=kind)
    y = look.on_y("y", "y", zero=False, nice=False, padding=8)
    thickness = min(6, max(1, 0.6 * scatter.size.width / panels[0].height))
    named = scatter.tooltip(rows, y="y", q5="5%", q50="median", q95="95%")
    base = alt.Chart().encode(scatter.x(), tooltip=named)
    bars = base.mark_rule(color=look.SKY, opacity=0.55, strokeWidth=thickness)
    medians = base.mark_tick(color=look.BLUE, size=thickness + 2, orient="horizontal")
    layers = [
        bars.encode(y="q5:Q", y2="q95"),
        medians.encode(y="q50:Q"),
        *scatter.marks(rows, _INTERVAL_STYLES, y, named),
    ]
    notes = [
        "Blue bars: the 90% interval and median predicted with the observation left out. "
        # Thinning draws too many of those outside to judge their share by eye.
        f"About 10% should fall outside; {', '.join(outside)} do.",
        f"Not drawn: {counted(n_without, 'row')} without y or an interval." if n_without else "",
        *notes,
    ]
    fields = scatter.fields(rows, "q5", "q50", "q95")
    return look.panels(layers, fields, scatter.size, "Predictive intervals", notes)
