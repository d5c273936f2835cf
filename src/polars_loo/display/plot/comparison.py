"""Charts with a row per model: the comparison, and the weights."""

from __future__ import annotations

from typing import Any, Unpack

import polars as pl

from polars_loo.display import cells
from polars_loo.display.plot import look
from polars_loo.display.plot.look import Layout, alt
from polars_loo.display.plot.results import group_columns, has_columns, result, row_names
from polars_loo.display.rows import rereadable
from polars_loo.display.tables import number_format
from polars_loo.errors import InputError
from polars_loo.verbs.compare.compare import compare as compare_models
from polars_loo.verbs.compare.weights import weights as weigh_models

_ROW_HEIGHT = 34
_FIRST_RESULTS = ("rank", "metric", "elpd_diff", "diff", "value", "weight")


def compare(comparison: Any, **layout: Unpack[Layout]) -> alt.ConcatChart:
    """Each model's score, and its difference from the baseline, with intervals and flags.

    Parameters
    ----------
    comparison
        The result of `plo.compare`, also with `by=` or `metric=`; or a pointwise table.
    **layout
        See `Layout`.

    Examples
    --------
    >>> plo.plot.compare(plo.compare(plo.loo(plo.example("milk"))))
    alt.ConcatChart(...)
    """
    look.check_options(layout, Layout)
    comparison = rereadable(comparison)
    if isinstance(comparison, dict) or has_columns(comparison, "obs"):
        comparison = compare_models(comparison, weights=None)
    by_metric = has_columns(comparison, "metric", "value")
    value, diff = ("value", "diff") if by_metric else ("elpd", "elpd_diff")
    table = result(comparison, "plot.compare", [value, "se", diff, "se_diff"], "compare")
    score = cells.text_of(table["metric"][0]) if by_metric else "elpd"
    names = row_names(table, group_columns(table.columns, *_FIRST_RESULTS), "plot.compare")
    is_baseline = (table[diff] == 0) & (table["se_diff"].fill_null(0) == 0)
    baselines = table.filter(is_baseline)["model"].unique()
    baseline = cells.text_of(baselines[0]) if len(baselines) == 1 else "the baseline"
    diagnostics = [pl.col(n).cast(pl.String) for n in ("diag_diff", "diag_elpd") if n in table]
    flags = pl.concat_str(diagnostics or pl.lit(""), separator="; ", ignore_nulls=True)
    rows = pl.DataFrame({"row": names}).with_columns(
        *_interval(table, value, "se", "score"),
        *_interval(table, diff, "se_diff", "difference"),
        flags=cells.texts(table.with_columns(flags=flags)["flags"]),
    )
    size = look.grid(2, {"width": 230, **layout}, height=_ROW_HEIGHT * rows.height)
    chart = alt.concat(
        _panel(rows, size, "score", score if by_metric else "elpd (higher is better)"),
        _panel(rows, size, "difference", f"{score} difference from {baseline}", *_annotations()),
        data=look.inline(rows),
        columns=size.columns,
    )
    notes = [
        "Bars reach one and two standard errors. Judge by the differences: models err on the "
        "same observations, so their own intervals can overlap when one is clearly better.",
        "Flags, in red, are reasons for caution." if (rows["flags"] != "").any() else "",
        "" if table[value].is_finite().all() else "An infinite score has no point.",
    ]
    return look.titled(chart, "Model comparison", notes, size.columns * size.width + 140)


def _panel(rows: pl.DataFrame, size: look.Grid, field: str, title: str, *behind: Any) -> Any:
    named = [alt.Tooltip("row:N", title="model"), *look.tooltip("score", "difference", "flags")]
    is_leftmost = field == "score" or size.columns == 1
    base = alt.Chart().encode(look.on_rows(list(rows["row"]), labels=is_leftmost), tooltip=named)
    bars = [
        base.mark_rule(color=look.BLUE, strokeWidth=thickness).encode(
            x=f"{field}_low{reach}:Q", x2=f"{field}_high{reach}"
        )
        for reach, thickness in ((2, 1.2), (1, 3.5))
    ]
    x = look.on_x(f"{field}_at", title, zero=False, nice=False, padding=10)
    point = base.mark_point(fill="white", stroke=look.INK, size=50, opacity=1).encode(x)
    return alt.layer(*behind, *bars, point, width=size.width, height=size.height)


def _annotations() -> list[alt.Chart]:
    """The line at 0, and each difference and its flags in words beside the panel."""
    beside = alt.Chart().encode(y="row:N", x=alt.value("width"))
    raised = alt.ExprRef("datum.flags ? -6 : 0")
    difference = beside.mark_text(align="left", dx=10, dy=raised, color=look.INK)
    flags = beside.mark_text(align="left", dx=10, dy=7, color="#B34700", fontSize=10)
    return [
        look.rule(x=alt.datum(0)),
        difference.encode(text="difference:N"),
        flags.encode(text="flags:N"),
    ]


def _interval(table: pl.DataFrame, value: str, error: str, field: str) -> list[pl.Series]:
    """The estimate as text, its position, and the ends of its two bars."""
    at, se = (table[name].cast(pl.Float64) for name in (value, error))
    show = number_format(value, se)
    words = [
        cells.true_minus(cells.with_error(show(a), show(b))) for a, b in zip(at, se, strict=True)
    ]
    ends = [
        (at + sign * reach * se).alias(f"{field}_{end}{reach}")
        for reach in (1, 2)
        for end, sign in (("low", -1), ("high", 1))
    ]
    return [pl.Series(field, words), at.alias(f"{field}_at"), *ends]


def weights(weights: Any, **layout: Unpack[Layout]) -> alt.LayerChart:
    """Each model's weight in the combined prediction.

    Parameters
    ----------
    weights
        The result of `plo.weights` or `plo.compare`; or a pointwise table, for stacking weights.
    **layout
        See `Layout`.

    Examples
    --------
    >>> plo.plot.weights(plo.weights(plo.loo(plo.example("milk")), method="pseudo_bma"))
    alt.LayerChart(...)
    """
    look.check_options(layout, Layout)
    table = rereadable(weights)
    if isinstance(table, dict) or has_columns(table, "obs"):
        table = weigh_models(table)
    table = result(table, "plot.weights", ["weight"], "weights")
    if table["weight"].has_nulls():
        raise InputError("Column 'weight' has nulls. Call plo.compare without weights=None.")
    names = row_names(table, group_columns(table.columns, *_FIRST_RESULTS), "plot.weights")
    rows = pl.DataFrame({"row": names, "weight": table["weight"].cast(pl.Float64)})
    size = look.grid(1, {"width": 460, **layout}, height=24 * rows.height)
    base = alt.Chart().encode(
        # Vega's stacking fails on a row called "constructor".
        look.on_x("weight", "weight", domain=[0, 1]).stack(None),
        look.on_rows(list(names)),
        tooltip=[alt.Tooltip("row:N", title="model"), *look.tooltip(weight="weight")],
    )
    chart = alt.layer(
        base.mark_bar(color=look.BLUE, height=alt.RelativeBandSize(0.7)),
        base.mark_text(align="left", dx=5, color=look.INK).encode(
            text=alt.Text("weight:Q", format=".2f")
        ),
        data=look.inline(rows),
        width=size.width,
        height=size.height,
    )
    note = "Each model's share in a combined prediction, not the probability that it is true."
    return look.titled(chart, "Model weights", [note], size.width + 40)
