"""Three views of whether PIT values are uniform."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.display import cells
from polars_loo.display.plot import look
from polars_loo.display.plot.look import Layout, alt
from polars_loo.display.plot.results import group_columns, has_columns, row_names
from polars_loo.display.plot.scatter import Options, dots
from polars_loo.display.plot.thinning import Thinner
from polars_loo.display.rows import choose, model_rows, rereadable
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.schema import Names, col
from polars_loo.verbs.check.calibration import pit_ecdf as ecdf_table

_CURVE = ["pit", "ecdf", "lower", "upper", "highlighted", "p_value"]
_ORDINARY, _DRIVING = "observation", "drives the rejection"
_STYLES = {_ORDINARY: (look.BLUE, "circle"), _DRIVING: (look.RED, "diamond")}
_BAND = "A calibrated model stays within the grey band, roughly; the p-value is the test."


def pit_ecdf(
    predictions: Any, *, models: Names | None = None, **options: Unpack[Options]
) -> alt.FacetChart:
    """How far the distribution of the LOO-PIT values lies from the uniform one, with its test.

    Parameters
    ----------
    predictions
        A table with `obs` and `pit`, such as that of `plo.predict`. To choose the test, its level
        or groups, pass the result of `plo.pit_ecdf`.
    models
        Only these models, in this order.
    **options
        See `Layout` and `Limits`.

    Examples
    --------
    >>> predictive = plo.example("milk", "predictive", models="M_4")
    >>> plo.plot.pit_ecdf(plo.predict(predictive, data=plo.example("milk", "data")))
    alt.FacetChart(...)
    """
    centred = {name: pl.col(name) - pl.col("pit") for name in ("ecdf", "lower", "upper")}
    rows, size, thinned = _points(predictions, "pit_ecdf", models, options, "pit", centred["ecdf"])
    rows = rows.with_columns(lower=centred["lower"], upper=centred["upper"])
    x, y = look.on_x("x", "PIT", domain=[0, 1]), look.on_y("y", "ECDF − uniform")
    layers = [
        alt.Chart().mark_area(color=look.PALE).encode(x, y="lower:Q", y2="upper"),
        look.rule(y=alt.datum(0)),
        alt.Chart().mark_line(color=look.BLUE, strokeWidth=1.2).encode(x, y),
        _marks(rows).encode(x, y),
    ]
    shapes = "Down then up: the predictions are too wide. Up then down: too narrow."
    return look.panels(layers, rows, size, "Calibration: PIT ECDF", [_BAND, shapes, thinned])


def pit_qq(
    predictions: Any, *, models: Names | None = None, **options: Unpack[Options]
) -> alt.FacetChart:
    """The sorted LOO-PIT values against the quantiles of the uniform distribution.

    Parameters
    ----------
    predictions, models, **options
        As in `pit_ecdf`.

    Examples
    --------
    >>> plo.plot.pit_qq(pl.DataFrame({"obs": [1, 2, 3], "pit": [0.2, 0.4, 0.9]}))
    alt.FacetChart(...)
    """
    square = {"width": 250, "height": 250, **options}
    rows, size, thinned = _points(predictions, "pit_qq", models, square, "ecdf", pl.col("pit"))
    x, y = look.on_x("x", "uniform quantile", domain=[0, 1]), look.on_y("y", "PIT", domain=[0, 1])
    layers = [
        alt.Chart()
        .mark_area(color=look.PALE, orient="horizontal")
        .encode(y, x="lower:Q", x2="upper"),
        look.rule(x=alt.datum(0), y=alt.datum(0), x2=alt.datum(1), y2=alt.datum(1)),
        _marks(rows).encode(x, y),
    ]
    return look.panels(layers, rows, size, "Calibration: PIT Q-Q", [_BAND, thinned])


def pit_histogram(
    predictions: Any,
    *,
    bins: int | None = None,
    models: Names | None = None,
    **layout: Unpack[Layout],
) -> alt.FacetChart:
    """A histogram of the LOO-PIT values, which is flat for a calibrated model.

    Parameters
    ----------
    predictions, models
        As in `pit_ecdf`.
    bins
        Default: 5, 10 or 20, by the number of observations.
    **layout
        See `Layout`.

    Examples
    --------
    >>> plo.plot.pit_histogram(pl.DataFrame({"obs": [1, 2, 3], "pit": [0.2, 0.4, 0.9]}))
    alt.FacetChart(...)
    """
    look.check_options(layout, Layout)
    look.check_count("bins", 1 if bins is None else bins)
    parts = []
    for rows, _ in _curves(predictions, "pit_histogram", models):
        n_bins = bins or (5 if rows.height < 50 else 10 if rows.height < 400 else 20)
        counts, edges = np.histogram(rows["pit"].to_numpy(), n_bins, (0, 1))
        bars = pl.DataFrame({"low": edges[:-1], "high": edges[1:], "n": counts})
        parts.append(bars.with_columns(panel=pl.lit(rows["panel"][0]), even=rows.height / n_bins))
    layers = [
        alt.Chart()
        .mark_rect(color=look.SKY, stroke="white")
        .encode(
            look.on_x("low", "PIT", domain=[0, 1]),
            look.on_y("n", "observations"),
            x2="high",
            y2=alt.datum(0),
            tooltip=[*look.tooltip(low="from", high="to"), alt.Tooltip("n:Q", format=",")],
        ),
        alt.Chart()
        .transform_aggregate(even="min(even)")
        .mark_rule(color=look.INK, strokeDash=look.DASHES)
        .encode(y="even:Q"),
    ]
    note = (
        "A calibrated model follows the dashed line. A hump: the predictions are too wide. "
        "A U: too narrow. A slope: biased."
    )
    size = look.grid(len(parts), layout)
    return look.panels(layers, pl.concat(parts), size, "Calibration: PIT histogram", [note])


def _curves(
    predictions: Any, verb: str, models: Names | None
) -> Iterator[tuple[pl.DataFrame, int]]:
    """The rows of `plo.pit_ecdf` for each `panel`, and the number of panels."""
    predictions = rereadable(predictions)
    curves = predictions if has_columns(predictions, *_CURVE) else ecdf_table(predictions)
    by = group_columns(as_pointwise(curves, f"plot.{verb}").collect_schema().names(), "obs")
    with model_rows(curves, f"plot.{verb}", _CURVE, by, maker="pit_ecdf") as table:
        chosen, groups = (
            choose(table.models_as_given, models, "models"),
            [col(name) for name in ("model", *by)],
        )
        n_panels = table.of(*chosen).select(groups).unique().collect().height
        for model in chosen:
            own = table.of(model).sort(*groups, "pit", "ecdf").collect()
            for _, rows in own.group_by(groups, maintain_order=True):
                name = row_names(rows.head(1), by, f"plot.{verb}")[0]
                test = cells.p_value(rows["p_value"][0])
                test = test.replace("<", "< ") if "<" in test else f"= {test or 'unknown'}"
                yield rows.select("obs", *_CURVE, panel=pl.lit(f"{name} (p {test})")), n_panels


def _points(
    predictions: Any,
    verb: str,
    models: Names | None,
    options: Mapping[str, Any],
    x: str,
    y: pl.Expr,
) -> tuple[pl.DataFrame, look.Grid, str]:
    look.check_options(options, Options)
    thinner = None
    for rows, n_panels in _curves(predictions, verb, models):
        thinner = thinner or Thinner(n_panels, options)
        flagged = pl.col("highlighted").fill_null(False)
        thinner.add(rows.with_columns(x=x, y=y, flagged=flagged), pl.col("pit"))
    assert thinner
    panels, note = thinner.finish()
    rows = pl.concat(panels)
    kind = pl.when("flagged").then(pl.lit(_DRIVING)).otherwise(pl.lit(_ORDINARY))
    rows = rows.select(
        "panel", "x", "y", "pit", "lower", "upper", observation=cells.texts(rows["obs"]), kind=kind
    )
    return rows, look.grid(len(panels), options), note


def _marks(rows: pl.DataFrame) -> alt.Chart:
    points = dots(rows["kind"], _STYLES, rows.height / rows["panel"].n_unique(), scale=0.55)
    return points.encode(tooltip=look.tooltip("observation", pit="PIT"))
