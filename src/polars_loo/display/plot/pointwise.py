"""Charts with a point per observation: Pareto k, and the differences between models."""

from __future__ import annotations

from typing import Any, Unpack

import polars as pl

from polars_loo.display.cells import significant, text_of, true_minus
from polars_loo.display.plot import look
from polars_loo.display.plot.look import alt
from polars_loo.display.plot.scatter import Options, Scatter, at_edges
from polars_loo.display.rows import choose, model_rows, rereadable
from polars_loo.errors import InputError, check_choice, counted
from polars_loo.pointwise.flags import DIAGNOSTIC_COLUMNS, threshold, unreliable
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.pointwise.table import Pointwise
from polars_loo.schema import Names, names
from polars_loo.verbs.compare.compare import FOR_COMPARING
from polars_loo.verbs.compare.diffs import diffs as pointwise_diffs
from polars_loo.verbs.compare.summary import summary

_GOOD, _BAD, _VERY_BAD, _NO_FIT = "good", "above the threshold", "above 1", "infinite (at the top)"
_K_STYLES = {
    _GOOD: (look.BLUE, "circle"),
    _BAD: (look.ORANGE, "diamond"),
    _VERY_BAD: (look.RED, "square"),
    _NO_FIT: (look.INK, "triangle-up"),
}
RELIABLE, UNRELIABLE, INFINITE = "reliable", "unreliable in either model", "infinite (at the edge)"
DIFF_STYLES = {
    RELIABLE: (look.BLUE, "circle"),
    UNRELIABLE: (look.RED, "diamond"),
    INFINITE: (look.INK, "square"),
}


def pareto_k(
    pointwise: Any,
    *,
    x: str | None = None,
    label: str | None = None,
    n_labels: int = 3,
    models: Names | None = None,
    data: Any = None,
    **options: Unpack[Options],
) -> alt.FacetChart:
    """Each observation's Pareto k, with the thresholds above which its estimate is unreliable.

    Parameters
    ----------
    pointwise
        A table with `obs` and `pareto_k`, or a dict of them.
    x
        The column, of the table or of `data`, to plot against. Default: the key.
    label
        A column that names the observations. Default: the key.
    n_labels
        How many of a panel's worst points to label, where there is room.
    models
        Only these models, in this order.
    data
        One row per observation, for `x` and `label`.
    **options
        See `Layout` and `Limits`.

    Examples
    --------
    >>> plo.plot.pareto_k(plo.loo(plo.example("eight_schools")))
    alt.FacetChart(...)
    """
    k = pl.col("pareto_k").cast(pl.Float64).fill_nan(float("inf"))
    with model_rows(
        pointwise, "plot.pareto_k", ["pareto_k"], DIAGNOSTIC_COLUMNS, x=x, label=label, data=data
    ) as table:
        chosen, n_with, n_without = choose(table.models_as_given, models, "models"), 0, 0
        scatter = Scatter(table, x, len(chosen), options)
        for model in chosen:
            rows = table.of(model).with_columns(y=k, limit=threshold(table.columns)).collect()
            n_with += rows["y"].count()
            n_without += rows["y"].null_count()
            rows = rows.drop_nulls("y").with_columns(flagged=pl.col("y") > pl.col("limit"))
            scatter.add(model, rows, pl.col("y"))
        if not n_with:
            raise InputError("No row has a Pareto k. It comes from plo.loo, not WAIC or K-fold.")
    panels, notes = scatter.finish()
    kind = (
        pl.when(~pl.col("flagged")).then(pl.lit(_GOOD))
        .when(pl.col("y") <= 1).then(pl.lit(_BAD))
        .when(pl.col("y").is_finite()).then(pl.lit(_VERY_BAD))
        .otherwise(pl.lit(_NO_FIT))
    )  # fmt: skip
    rows = at_edges(pl.concat(panels).with_columns(kind=kind, k=_as_text(pl.col("y"))), 0, 1)
    span = [0, 1, *rows["y"].sort().gather([0, -1])]
    rows = pl.concat(
        scatter.tagged(panel, pl.when("flagged").then("score"), n_labels, span)
        for panel in rows.partition_by("panel")
    )
    y = look.on_y("y", "Pareto k", nice=False, padding=8)
    limits = alt.Chart().transform_aggregate(count="count()", groupby=["limit"])
    layers = [
        limits.mark_rule(color=look.GREY, strokeDash=look.DASHES).encode(y="limit:Q"),
        look.rule(y=alt.datum(1), strokeDash=alt.value([1, 0])),
        *scatter.marks(rows, _K_STYLES, y, scatter.tooltip(rows, "k")),
    ]
    values = rows["limit"].round(2).unique()
    value = f" ({values[0]:g})" if len(values) == 1 else ""
    notes = [
        f"Estimates above the dashed threshold{value} are unreliable.",
        "Above the solid line at 1, more draws will not help.",
        f"Not drawn: {counted(n_without, 'estimate')} with no k." if n_without else "",
        *notes,
    ]
    return look.panels(layers, scatter.fields(rows, "k", "limit"), scatter.size, "Pareto k", notes)


def diffs(
    pointwise: Any,
    *,
    baseline: str | None = None,
    x: str | None = None,
    label: str | None = None,
    n_labels: int = 3,
    models: Names | None = None,
    data: Any = None,
    **options: Unpack[Options],
) -> alt.FacetChart:
    """Where each model gains on the baseline and where it loses, with the outliers labelled.

    Parameters
    ----------
    pointwise
        A pointwise table or a dict of them; or the result of `plo.diffs`, which has no flags.
    baseline
        The model that differences are taken from. Default: the best.
    x, label, n_labels, models, data, **options
        As in `pareto_k`.

    Examples
    --------
    >>> pointwise = plo.loo(plo.example("milk"))
    >>> plo.plot.diffs(pointwise, x="log_mass", label="species", data=plo.example("milk", "data"))
    alt.FacetChart(...)
    """
    pointwise = rereadable(pointwise)
    given = as_pointwise(pointwise, "plot.diffs").collect_schema()
    needed = "elpd_diff" if "elpd_diff" in given and "elpd" not in given else "elpd"
    with model_rows(
        pointwise, "plot.diffs", [needed], FOR_COMPARING, x=x, label=label, data=data
    ) as table:
        ranking = _best_first(table, needed)
        if needed == "elpd_diff":
            baseline = _baseline_of_diffs(table, baseline)
        baseline = ranking[0] if baseline is None else str(baseline)
        check_choice("baseline", baseline, ranking)
        chosen = [
            m
            for m in (choose(table.models_as_given, models, "models") if names(models) else ranking)
            if m != baseline
        ]
        if not chosen:
            raise InputError(f"There is no model besides {baseline!r}. Differences need two.")
        scatter = Scatter(table, x, len(chosen), options)
        for model in chosen:
            scatter.add(model, _differences(table, model, baseline), pl.col("y"))
    panels, notes = scatter.finish()
    kind = (
        pl.when(pl.col("y").is_infinite()).then(pl.lit(INFINITE))
        .when("flagged").then(pl.lit(UNRELIABLE))
        .otherwise(pl.lit(RELIABLE))
    )  # fmt: skip
    size = pl.col("score").abs()
    rows = pl.concat(
        scatter.tagged(
            at_edges(panel.with_columns(kind=kind, elpd_diff=_as_text(pl.col("y"))), 0),
            pl.when(size > 0).then(size),
            n_labels,
            [0],
        )
        for panel in panels
    )
    y = look.on_y("y", "elpd difference", nice=False, padding=10)
    marks = scatter.marks(rows, DIFF_STYLES, y, scatter.tooltip(rows, "elpd_diff"))
    meaning = f"Below the dashed line, {text_of(baseline)} predicts the observation better."
    return look.panels(
        [look.rule(y=alt.datum(0)), *marks],
        scatter.fields(rows, "elpd_diff"),
        scatter.size,
        f"Pointwise differences from {text_of(baseline)}",
        [meaning, "Each panel has its own scale." if len(panels) > 1 else "", *notes],
        independent=["y"],
    )


def _best_first(table: Pointwise, column: str) -> list[str]:
    if column == "elpd_diff":
        return table.models_as_given
    totals = summary(table.frame).collect()
    return totals.sort("elpd", "model", descending=[True, False])["model"].to_list()


def _baseline_of_diffs(table: Pointwise, baseline: str | None) -> str:
    """The model whose differences are all 0."""
    flat = table.frame.group_by("model").agg(flat=(pl.col("elpd_diff") == 0).all()).collect()
    candidates = flat.filter("flat")["model"].sort().to_list()
    if not candidates or baseline not in (None, *candidates):
        raise InputError(
            "These differences do not hold the baseline's own rows of 0. "
            "Pass the pointwise table instead, and choose panels with models=."
        )
    return str(baseline or candidates[0])


def _differences(table: Pointwise, model: str, baseline: str) -> pl.DataFrame:
    pair = table.of(model, baseline).with_columns(flagged=unreliable(table.columns)).collect()
    rows = pair.filter(pl.col("model") == model)
    if "elpd" in table.columns:
        found = pointwise_diffs(pair, baseline=baseline).filter(pl.col("model") == model)
        either = pair.group_by("obs").agg(pl.col("flagged").any())
        rows = rows.drop("flagged").join(found.drop("model"), on="obs").join(either, on="obs")
    y = pl.col("elpd_diff").cast(pl.Float64)
    return rows.with_columns(y=y, flagged=pl.col("flagged") | y.is_infinite())


def _as_text(value: pl.Expr) -> pl.Expr:
    """For a tooltip, since a point at the edge is not drawn at its value."""
    return value.map_elements(lambda number: true_minus(significant(number)), pl.String)
