"""Charts of parameter draws: traces and intervals."""

from __future__ import annotations

from typing import Unpack

import polars as pl

from polars_loo.display.cells import text_of, texts
from polars_loo.display.plot import look
from polars_loo.display.plot.draws import parameter_draws
from polars_loo.display.plot.look import Layout, alt
from polars_loo.schema import Names
from polars_loo.sources import DrawsLike

_QUANTILES = {"q5": 0.05, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q95": 0.95}
_MOST_TRACES, _MOST_ROWS = 12, 48


def trace(
    posterior: DrawsLike,
    *,
    parameters: Names | None = None,
    models: Names | None = None,
    max_points: int = 20_000,
    **layout: Unpack[Layout],
) -> alt.FacetChart:
    """Each chain's draws in their order. Chains that have converged cannot be told apart.

    Parameters
    ----------
    posterior
        Parameter draws, as for `plo.convergence`: a sampler's files or fit, a table with a column
        per parameter, or a long one with `parameter` and `value`.
    parameters
        Names, in this order; `"theta"` also stands for `theta[1]`, `theta[2]` and so on.
        Default: the first few.
    models
        Only these models, in this order.
    max_points
        Over all panels. Beyond it, each stretch of a chain is drawn by its highest and lowest draw.
    **layout
        See `Layout`.

    Examples
    --------
    >>> posterior = plo.example("eight_schools", "posterior", models="hierarchical")
    >>> plo.plot.trace(posterior, parameters=["mu", "tau"])
    alt.FacetChart(...)
    """
    look.check_options(layout, Layout)
    look.check_count("max_points", max_points)
    rows, models, notes = parameter_draws(posterior, "plot.trace", parameters, models, _MOST_TRACES)
    line, value = ["model", "parameter", "chain"], pl.col("value")
    n_draws = rows.height
    if n_draws > max_points:
        stretches = max(10, max_points // (2 * rows.select(line).n_unique()))
        place = pl.int_range(pl.len())
        rows = rows.with_columns(stretch=(place * stretches // pl.len()).over(line)).filter(
            ((place == value.arg_min()) | (place == value.arg_max())).over(*line, "stretch")
        )
    prefix = "" if len(models) == 1 else texts(rows["model"]) + ": "
    chains = texts(rows["chain"].unique().sort()).to_list()
    rows = rows.select(
        "draw", "value", panel=prefix + texts(rows["parameter"]), chain=texts(rows["chain"])
    )
    lines = (
        alt.Chart()
        .mark_line(strokeWidth=0.7, opacity=0.7)
        .encode(
            look.on_x("draw", "draw", zero=False, nice=False),
            look.on_y("value", None, zero=False),
            look.by_series("chain", chains),
            tooltip=[*look.tooltip("chain"), alt.Tooltip("draw:Q"), *look.tooltip(value="value")],
        )
    )
    notes = ["Chains that have converged cover the same range and do not drift.", *notes]
    if rows.height < n_draws:
        kept = f"{rows.height:,} of {n_draws:,} draws"
        notes.append(f"Thinned to {kept}: the highest and lowest of each stretch.")
    size = look.grid(rows["panel"].n_unique(), layout, height=110)
    return look.panels([lines], rows, size, "Traces", notes, independent=["x", "y"])


def forest(
    posterior: DrawsLike,
    *,
    parameters: Names | None = None,
    models: Names | None = None,
    **layout: Unpack[Layout],
) -> alt.LayerChart:
    """Each parameter's median with its 50% and 90% intervals, the models side by side.

    Parameters
    ----------
    posterior, parameters, models, **layout
        As in `trace`.

    Examples
    --------
    >>> plo.plot.forest(plo.example("eight_schools", "posterior"), parameters=["mu", "theta"])
    alt.LayerChart(...)
    """
    look.check_options(layout, Layout)
    rows, models, notes = parameter_draws(posterior, "plot.forest", parameters, models, _MOST_ROWS)
    rows = rows.group_by("parameter", "model", maintain_order=True).agg(
        pl.col("value").quantile(level, "linear").alias(name) for name, level in _QUANTILES.items()
    )
    shown = {model: look.literal(text_of(model)) for model in models}
    rows = rows.with_columns(pl.col("model").replace(shown), row=texts(rows["parameter"]))
    names = rows["row"].unique(maintain_order=True).to_list()
    present = [name for name in shown.values() if name in set(rows["model"])]
    # A row's models are spread about its middle, however many of them have that parameter.
    offset = pl.int_range(pl.len()) - (pl.len() - 1) / 2
    rows = rows.with_columns(offset=offset.over("row")).drop("parameter")
    most = int(rows["row"].unique_counts().sort()[-1])
    size = look.grid(1, {"width": 460, **layout}, height=len(names) * (12 + 10 * most))
    spread = alt.Scale(domain=[-most / 2 - 0.5, most / 2 + 0.5])
    titles = {name: "median" if name == "q50" else f"{name[1:]}%" for name in _QUANTILES}
    base = alt.Chart().encode(
        look.on_rows(names, grid=True, tickBand="extent"),
        alt.YOffset("offset:Q", scale=spread),
        color=look.by_series("model", present) if len(present) > 1 else alt.value(look.BLUE),
        tooltip=[alt.Tooltip("row:N", title="parameter"), *look.tooltip("model", **titles)],
    )
    chart = alt.layer(
        base.mark_rule(strokeWidth=1.2).encode(x="q5:Q", x2="q95"),
        base.mark_rule(strokeWidth=3.5).encode(x="q25:Q", x2="q75"),
        base.mark_circle(size=55, opacity=1, stroke="white", strokeWidth=1).encode(
            look.on_x("q50", "value", zero=False)
        ),
        data=look.inline(rows),
        width=size.width,
        height=size.height,
    )
    notes = ["Medians, with central 50% (thick) and 90% (thin) intervals.", *notes]
    return look.titled(chart, "Posterior intervals", notes, size.width + 40)
