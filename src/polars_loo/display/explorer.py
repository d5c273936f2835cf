"""The observations behind the report's model picker: all if they fit, else those that matter."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_loo.display import cells
from polars_loo.display.pairs import Telling, leads
from polars_loo.display.plot import look
from polars_loo.display.plot.look import alt
from polars_loo.display.plot.pointwise import DIFF_STYLES
from polars_loo.display.plot.scatter import dots
from polars_loo.pointwise.flags import unreliable
from polars_loo.pointwise.table import Pointwise
from polars_loo.schema import col

_MOST_MODELS, _MOST_COLUMNS, _MOST_ROWS = 30, 12, 20_000
_BUDGET = 1_500_000
"""Bytes of the page."""
_BYTES_PER_SCORE = 15
_LONGEST_TEXT = 200


def explorer(
    table: Pointwise, ranking: Sequence[str], baseline: str | None, carried: Sequence[str]
) -> dict[str, Any] | None:
    """What the page's script needs; None for one model."""
    if len(ranking) < 2:
        return None
    wanted = {*ranking[:_MOST_MODELS], str(baseline)}
    models = [model for model in ranking if model in wanted]
    about, n_columns = _describe(table, models[0], carried)
    room = _room(about, len(models))
    rows, notes = np.arange(about.height), []
    if about.height > room:
        rows, note = Telling(table, models).telling_rows(room)
        notes.append(note)
    if len(models) < len(ranking):
        notes.append(f"The best {_MOST_MODELS} of {len(ranking):,} models can be picked.")
    if n_columns > _MOST_COLUMNS:
        notes.append(f"The first {_MOST_COLUMNS} of the data's {n_columns:,} columns are shown.")
    columns = [_column(series) for series in about[rows]]
    if not columns[0]["numeric"]:
        columns[0]["places"] = (rows + 1).tolist()
    other = models.index(str(baseline)) if baseline is not None else 0
    keys = about[rows].select("obs")
    k = pl.col("pareto_k") if "pareto_k" in table.columns else pl.lit(None)
    scores = table.frame.select("model", "obs", "elpd", k=k, bad=unreliable(table.columns))
    held = scores.join(keys.lazy(), on="obs", how="semi").collect()
    return {
        "note": " ".join(notes),
        "models": [_scores(held, model, keys) for model in models],
        "picked": [0, other or 1],
        "totals": leads(table, models),
        "columns": columns,
        "kinds": list(DIFF_STYLES),
        "spec": _chart(len(rows)),
    }


def _describe(table: Pointwise, model: str, carried: Sequence[str]) -> tuple[pl.DataFrame, int]:
    """The keys in order, beside the columns that describe them; and how many there were."""
    about = table.of(model).select("obs", *map(col, carried)).sort("obs").collect()
    # A column that differs between the models, such as a prediction, describes no observation.
    sums = [
        (pl.struct("obs", col(name).alias("value")).hash() & 0xFFFFFFFF).sum().alias(name)
        for name in carried
    ]
    checksums = table.frame.group_by("model").agg(sums).collect() if sums else pl.DataFrame()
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


def _room(about: pl.DataFrame, n_models: int) -> int:
    """How many observations fit the budget."""
    sample = about.gather_every(max(1, about.height // 200))
    text_bytes = sum(len(text.encode()) + 4 for column in sample for text in _texts(column))
    row_bytes = _BYTES_PER_SCORE * n_models + text_bytes / sample.height + 8
    return max(20, min(int(_BUDGET / row_bytes), _MOST_ROWS))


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


def _scores(held: pl.DataFrame, model: str, keys: pl.DataFrame) -> dict[str, Any]:
    rows = keys.join(held.filter(model=model), on="obs", how="left", maintain_order="left")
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
        for v in values.cast(pl.Float64).round(digits).to_list()
    ]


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
