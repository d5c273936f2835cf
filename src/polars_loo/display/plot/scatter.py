"""Observations as points along the key or a covariate: the axis, the names and the labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_loo.display.cells import text_of, texts
from polars_loo.display.plot import look
from polars_loo.display.plot.look import Layout, alt
from polars_loo.display.plot.tags import place_tags
from polars_loo.display.plot.thinning import Limits, Thinner, unit
from polars_loo.errors import InputError, counted
from polars_loo.pointwise.table import Pointwise

_MOST_CATEGORIES, _LONGEST_CATEGORY = 30, 28


class Options(Layout, Limits, total=False):
    """`Layout` and `Limits` together."""


class Scatter:
    """Collects the panels of a chart. Rows carry the user's columns as `along` and `label`."""

    def __init__(
        self, table: Pointwise, x: str | None, n_panels: int, options: Mapping[str, Any]
    ) -> None:
        look.check_options(options, Options)
        self.size = look.grid(n_panels, options)
        self._thinner = Thinner(n_panels, options)
        self._source, self._x = "obs" if x is None else "along", x
        self._dtype = table.frame.collect_schema()[self._source]
        self._is_time = isinstance(self._dtype, pl.Date | pl.Datetime)
        self._levels: pl.DataFrame | None = None
        self._categories: list[str] = []
        self._n_unplaced = 0
        if not (self._dtype.is_numeric() or self._is_time):
            levels = table.frame.select(pl.col(self._source).unique().sort(nulls_last=True))
            self._levels = levels.with_row_index("x", offset=1).collect()
            if self._levels.height <= _MOST_CATEGORIES:
                names = texts(self._levels[self._source]).to_list()
                self._categories = names if max(map(len, names)) <= _LONGEST_CATEGORY else []

    def add(self, model: str, rows: pl.DataFrame, score: pl.Expr) -> None:
        """`rows` has `y` and `flagged`."""
        value = pl.col(self._source)
        if self._levels is not None:
            rows = rows.join(self._levels, on=self._source, how="left", nulls_equal=True)
            value = pl.col("x")
        elif self._is_time:
            local = value.dt.replace_time_zone(None) if self._dtype == pl.Datetime else value
            value = local.dt.epoch("ms")
        placed = rows.with_columns(x=value.cast(pl.Float64)).filter(pl.col("x").is_finite())
        self._n_unplaced += rows.height - placed.height
        placed = placed.sort("x", "y").with_columns(panel=pl.lit(text_of(model)))
        self._thinner.add(placed, score)

    def finish(self) -> tuple[list[pl.DataFrame], list[str]]:
        """The panels, with `observation`, `name` and `at` as text; and the notes on them."""
        panels, thinned = self._thinner.finish()
        if not any(panel.height for panel in panels):
            raise InputError(f"x={self._x!r} has no finite value to plot. Choose another column.")
        unplaced = f"Not drawn: {counted(self._n_unplaced, 'point')} without a finite x."
        notes = [thinned, unplaced if self._n_unplaced else ""]
        return [self._named(panel) for panel in panels if panel.height], notes

    def _named(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(observation=texts(rows["obs"]))
        if "label" in rows.columns:
            rows = rows.with_columns(name=texts(rows["label"]))
        if self._x is not None:
            rows = rows.with_columns(at=f"{text_of(self._x)} = " + texts(rows["along"]))
        if self._categories:
            rows = rows.with_columns(category=texts(rows[self._source]))
        return rows

    def fields(self, rows: pl.DataFrame, *more: str) -> pl.DataFrame:
        """Only what the chart reads."""
        shared = ("panel", "observation", "name", "at", "x", "category", "y", "kind")
        wanted = (*shared, "tag", "align", "dx", "dy", *more)
        return rows.select(name for name in wanted if name in rows.columns)

    def tooltip(self, rows: pl.DataFrame, *text: str, **numbers: str) -> list[alt.Tooltip]:
        named = [name for name in ("observation", "name", "at", *text) if name in rows.columns]
        return look.tooltip(*named, **numbers)

    def marks(
        self, rows: pl.DataFrame, styles: Mapping[str, tuple[str, str]], y: alt.Y, tooltip: Any
    ) -> list[alt.Chart]:
        points = dots(rows["kind"], styles, rows.height / rows["panel"].n_unique())
        return [points.encode(self.x(), y, tooltip=tooltip), *self._tags(y)]

    def x(self) -> alt.X:
        title = "observation" if self._x is None else text_of(self._x)
        if self._categories:
            room = self.size.width / len(self._categories)
            fits = max(map(len, self._categories)) * look.CHARACTER_WIDTH < room
            shown = look.axis(title, labelAngle=0 if fits else -60, labelOverlap=room < 11)
            return alt.X("category:N", scale=alt.Scale(domain=self._categories), axis=shown)
        if self._is_time:
            scale = alt.Scale(type="utc", padding=8)
            return alt.X("x:T", scale=scale, axis=look.axis(title, tickCount=4, grid=False))
        if self._levels is not None:
            title += ", in sorted order"
        shown = look.axis(title, tickCount=max(2, self.size.width // 65), grid=False)
        if self._levels is not None or self._dtype.is_integer():
            shown.tickMinStep = 1
        return alt.X("x:Q", scale=alt.Scale(zero=False, nice=False, padding=8), axis=shown)

    def tagged(
        self, rows: pl.DataFrame, priority: pl.Expr, most: int, span: Sequence[float] = ()
    ) -> pl.DataFrame:
        """Add a `tag` and its place to the rows of highest priority, where the text has room.

        Rows whose priority is null get none. `span` holds other values that the y axis covers.
        """
        look.check_count("n_labels", most, 0)
        across = unit(rows["x"].to_numpy()) * self.size.width
        down = 1 - unit(np.append(rows["y"].to_numpy(), span))[: rows.height]
        names = rows["name" if "name" in rows.columns else "observation"]
        ranked = rows.select(priority=priority).with_row_index().drop_nulls()
        wanted = ranked.sort("priority", descending=True, maintain_order=True)["index"][:most]
        words = {row: names[row] for row in wanted}
        tags = place_tags(words, across, down * self.size.height, self.size)
        return rows.with_row_index().join(tags, on="index", how="left", maintain_order="left")

    def _tags(self, y: alt.Y) -> list[alt.Chart]:
        """The labels, each on a white outline that hides the lines behind it."""
        where: Any = {name: alt.ExprRef(f"datum.{name}") for name in ("align", "dx", "dy")}
        text = alt.Chart().transform_filter("isValid(datum.tag)")
        text = text.encode(x=self.x(), y=y, text="tag:N")
        styles: list[dict[str, Any]] = [
            {"stroke": "white", "strokeWidth": 3, "strokeJoin": "round", "aria": False},
            {"color": look.INK},
        ]
        return [text.mark_text(fontSize=10, **where | style) for style in styles]


def dots(
    kinds: pl.Series, styles: Mapping[str, tuple[str, str]], crowd: float, scale: float = 1
) -> alt.Chart:
    """Points that are smaller the more of them share a panel. The first style is the ordinary."""
    size = 45 if crowd < 50 else 26 if crowd < 600 else 14
    ordinary = alt.FieldEqualPredicate(field="kind", equal=next(iter(styles)))
    return (
        alt.Chart()
        .mark_point(filled=True, opacity=0.85)
        .encode(
            size=alt.when(ordinary).then(alt.value(scale * size)).otherwise(alt.value(2.2 * size)),
            **look.by_kind(styles, kinds),
        )
    )


def at_edges(rows: pl.DataFrame, *span: float) -> pl.DataFrame:
    """Move each infinite `y` to just beyond the finite ones and `span`."""
    y = rows["y"]
    finite = [*y.filter(y.is_finite()), *span]
    low, high = min(finite), max(finite)
    margin = 0.12 * (high - low) or 1
    return rows.with_columns(y=pl.col("y").clip(low - margin, high + margin))
