"""The look that all charts share.

Users' text is only ever data or a literal title. Vega-Lite pastes field names and the titles of
encodings into expressions, so those are always ours. No chart has a `config`, which leaves
`configure_*`, themes and concatenation to the user.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypedDict

import polars as pl

from polars_loo.errors import InputError, join_names, require

if TYPE_CHECKING:
    import altair as alt
else:

    class _AltairOnFirstUse:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            return getattr(require("altair", "plot"), name)

    alt = _AltairOnFirstUse()

__all__ = ["alt"]

# Okabe and Ito's colours, which stay apart under every common colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
)
INK, GREY, PALE = "#222222", "#666666", "#DDE3E8"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED, INK)
DASHES = [4, 3]
CHARACTER_WIDTH = 5.8
_INHERITED = re.compile(
    r"__\w+__|constructor|to(Locale)?String|valueOf"
    r"|hasOwnProperty|isPrototypeOf|propertyIsEnumerable"
)


class Layout(TypedDict, total=False):
    """The size of a chart. Every plot takes these as keywords."""

    width: int
    """Of one panel, in pixels."""
    height: int
    """Of one panel, in pixels."""
    columns: int
    """Panels in a row."""


@dataclass(frozen=True)
class Grid:
    width: int
    height: int
    columns: int


def check_options(options: Mapping[str, Any], *kinds: type) -> None:
    known = [name for kind in kinds for name in kind.__annotations__]
    for name, value in options.items():
        if name not in known:
            raise TypeError(f"Unexpected keyword {name!r}. Size options are {join_names(known)}.")
        check_count(name, value)


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name}={value!r}: give a whole number, {least} or more.")


def grid(n_panels: int, layout: Mapping[str, Any], *, height: int | None = None) -> Grid:
    columns = min(n_panels, layout.get("columns", 2 if n_panels in (2, 4) else 3))
    width = layout.get("width", {1: 560, 2: 320}.get(columns, 220))
    height = layout.get("height", height or {1: 260, 2: 190}.get(columns, 150))
    return Grid(int(width), int(height), int(columns))


def inline(rows: pl.DataFrame) -> alt.InlineData:
    """Rows as a chart's data, which Altair's row limit leaves alone. JSON has no infinity."""
    floats = [name for name, dtype in rows.schema.items() if dtype.is_float()]
    finite = [
        pl.when(pl.col(name).is_finite()).then(
            pl.col(name).cast(pl.Float64) if name == "x" else _shortened(pl.col(name), rows[name])
        )
        for name in floats
    ]
    data = alt.InlineData(values=[])
    data.values = rows.with_columns(finite).to_dicts()  # The constructor would validate each row.
    return data


def _shortened(value: pl.Expr, values: pl.Series) -> pl.Expr:
    """Six digits keep a file small, unless the values differ only in later ones."""
    finite = values.filter(values.is_finite()).cast(pl.Float64).sort()
    crowded = len(finite) > 1 and finite[-1] - finite[0] < 0.01 * abs(finite[-1])
    return value.cast(pl.Float64).round_sig_figs(12 if crowded else 6)


def literal(text: str) -> str:
    """Vega mistakes these names for the members of its own objects. It draws no trailing space."""
    return f"{text} " if _INHERITED.fullmatch(text) else text


def axis(title: str | None, **more: Any) -> alt.Axis:
    return alt.Axis(
        title=title and literal(title),
        gridColor="#EEF0F2",
        titleFontWeight="normal",
        labelLimit=600,
        **more,
    )


def on_x(field: str, title: str | None, **scale: Any) -> alt.X:
    shown = axis(title, tickCount=5, labelSeparation=6, labelFlush=False)
    return alt.X(f"{field}:Q", axis=shown, scale=alt.Scale(**scale))


def on_y(field: str, title: str | None, **scale: Any) -> alt.Y:
    # A label that stuck out at the top would push its panel out of line.
    shown = axis(title, tickCount=5, labelFlush=6)
    return alt.Y(f"{field}:Q", axis=shown, scale=alt.Scale(**scale))


def on_rows(rows: Sequence[str], **more: Any) -> alt.Y:
    """A row per value of the field `row`, in this order."""
    shown = axis(None, ticks=False, domain=False, labelFontSize=11, labelPadding=8, **more)
    return alt.Y("row:N", scale=alt.Scale(domain=list(rows)), axis=shown)


def legend(title: str | None = None) -> alt.Legend:
    return alt.Legend(
        title=title, orient="bottom", labelLimit=600, symbolOpacity=1, labelFontSize=11
    )


def by_kind(styles: Mapping[str, tuple[str, str]], kinds: pl.Series) -> dict[str, Any]:
    """A colour and a shape for each `kind` that occurs, so that neither has to be seen alone."""
    present = set(kinds.unique())
    domain = [kind for kind in styles if kind in present]
    colours, shapes = ([styles[kind][part] for kind in domain] for part in (0, 1))
    key = None if domain == list(styles)[:1] else legend()
    return {
        "color": alt.Color("kind:N", scale=alt.Scale(domain=domain, range=colours), legend=key),
        "shape": alt.Shape("kind:N", scale=alt.Scale(domain=domain, range=shapes), legend=key),
    }


def by_series(field: str, values: Sequence[str]) -> alt.Color:
    scale = (
        alt.Scale(domain=list(values), range=list(SERIES))
        if len(values) <= len(SERIES)
        else alt.Scale(domain=list(values), scheme="viridis")
    )
    key = legend(field)
    key.columns = 8 if max(map(len, values)) < 8 else 3
    return alt.Color(f"{field}:N", scale=scale, legend=key)


def tooltip(*text: str, **numbers: str) -> list[alt.Tooltip]:
    """Text fields under their own names, then numeric fields under the titles given."""
    return [alt.Tooltip(f"{field}:N") for field in text] + [
        alt.Tooltip(f"{field}:Q", title=title, format=".4~g") for field, title in numbers.items()
    ]


def rule(**position: Any) -> alt.Chart:
    """A dashed reference line, once in each panel."""
    line = alt.Chart().transform_aggregate(count="count()")
    return line.mark_rule(color=GREY, strokeDash=DASHES).encode(**position)


def titled(chart: Any, title: str, notes: Sequence[str], width: float) -> Any:
    """Vega does not wrap text, so the notes are broken into lines that fit."""
    lines = textwrap.wrap(
        " ".join(filter(None, notes)), max(40, int(width / CHARACTER_WIDTH)), break_on_hyphens=False
    )
    heading = alt.Title(
        title, subtitle=lines, anchor="start", fontSize=14, subtitleColor=GREY, offset=12
    )
    heading.subtitleFontSize, heading.subtitleLineHeight = 11.5, 15
    return chart.properties(title=heading)


def panels(
    layers: Sequence[Any],
    rows: pl.DataFrame,
    size: Grid,
    title: str,
    notes: Sequence[str],
    *,
    independent: Sequence[str] = (),
) -> alt.FacetChart:
    """A panel for each value of the field `panel`, in the order of their first rows."""
    safe = {name: literal(name) for name in rows["panel"].unique()}
    ordered = rows.with_columns(pl.col("panel").replace(safe), order=pl.col("panel").rle_id())
    header = alt.Header(
        title=None, labelAnchor="start", labelFontSize=12, labelFontWeight="bold", labelPadding=4
    )
    header.labelLimit = 900
    chart = alt.layer(*layers, data=inline(ordered), width=size.width, height=size.height).facet(
        alt.Facet("panel:N", sort=alt.EncodingSortField("order", op="min"), header=header),
        columns=size.columns,
    )
    # Shared axes would be drawn under the gaps of a last row that is not full.
    chart = chart.resolve_axis(x="independent")
    if independent:
        chart = chart.resolve_scale(**dict.fromkeys(independent, "independent"))
    return titled(chart, title, notes, size.columns * (size.width + 30))
