"""The report's figures and tables, each within its share of the file."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import polars as pl

from polars_loo.display import plot
from polars_loo.display.cells import text_of
from polars_loo.display.markup import Column
from polars_loo.display.rows import model_rows, staged_parameters
from polars_loo.display.tables import rounded
from polars_loo.errors import counted
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.pointwise.table import Pointwise
from polars_loo.schema import POINTWISE
from polars_loo.verbs.check.calibration import calibration as calibration_test
from polars_loo.verbs.check.convergence import convergence as convergence_table
from polars_loo.verbs.compare.compare import FOR_COMPARING

_MOST_ROWS, _MOST_PANELS, _MOST_CHECKED, _MOST_PARAMETERS = 60, 24, 6, 12
_LIMITS: plot.Limits = {"max_points": 3_600, "max_flagged": 6_000}
_CHECK_LIMITS: plot.Limits = {"max_points": 1_600, "max_flagged": 600}
# What the verbs add to a pointwise table. Any other column came from the user's data.
_RESULTS = {"model", "obs", *POINTWISE, *FOR_COMPARING, "pareto_k_original"} - {"y"}


class Figure(NamedTuple):
    """A chart whose heading is set as HTML, which wraps on a narrow screen."""

    title: str
    caption: str
    spec: dict[str, Any]


class Calibration(NamedTuple):
    table: list[Column]
    figures: list[Figure]
    rejected: list[str]


class Convergence(NamedTuple):
    summary: str
    table: list[Column]
    figures: list[Figure]
    unconverged: list[str]


def figure(chart: Any, note: str = "") -> Figure:
    spec = chart.to_dict(validate=False)
    heading = spec.pop("title")
    spec["datasets"] = {name: _packed(rows) for name, rows in spec["datasets"].items()}
    return Figure(heading["text"], " ".join([*heading["subtitle"], note]).strip(), spec)


def _packed(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Each field as its distinct values and a code per row: long names are written only once."""
    fields = {}
    for name in rows[0]:
        levels: dict[Any, int] = {}
        codes = [levels.setdefault(row[name], len(levels)) for row in rows]
        fields[name] = {"levels": list(levels), "codes": codes}
    return fields


def carried_columns(pointwise: pl.LazyFrame) -> list[str]:
    return [name for name in pointwise.collect_schema() if name not in _RESULTS]


def _of_best(shown: int, total: int) -> str:
    return f"The best {shown} of {total:,} models are shown." if shown < total else ""


def comparison_figures(table: Pointwise, comparison: pl.DataFrame) -> dict[str, Figure]:
    total, top = comparison.height, comparison.head(_MOST_ROWS)
    figures = {}
    if total > 1:
        figures["compare"] = figure(plot.compare(top), _of_best(top.height, total))
        weighed = comparison.filter(pl.col("weight") >= 0.005) if total > 10 else comparison
        n_rest = total - weighed.height
        rest = f"The other {counted(n_rest, 'model')}: under 0.005 each." if n_rest else ""
        if weighed.height:
            figures["weights"] = figure(plot.weights(weighed), rest)
    if "pareto_k" in table.columns:
        with_k = table.frame.drop_nulls("pareto_k").select(pl.col("model").unique()).collect()
        ranked = comparison.join(with_k, on="model", how="semi", maintain_order="left")["model"]
        # Many panels of many observations would leave each too few points to show anything.
        room = max(_MOST_CHECKED, _LIMITS["max_points"] // comparison["n_obs"][0])
        if models := ranked.head(min(room, _MOST_PANELS)).to_list():
            chart = plot.pareto_k(table.of(*models), models=models, **_LIMITS)
            figures["pareto_k"] = figure(chart, _of_best(len(models), len(ranked)))
    return figures


def calibration(predictions: Any, ranking: Sequence[str]) -> Calibration:
    columns = as_pointwise(predictions, "report", ["pit"], "predict").collect_schema().names()
    with model_rows(predictions, "report", ["pit"], columns, maker="predict") as table:
        rank = {model: place for place, model in enumerate(ranking)}
        models = sorted(table.models_as_given, key=lambda model: rank.get(model, len(rank)))
        tests = calibration_test(table.frame).collect().sort(pl.col("model").cast(pl.Enum(models)))
        shown = models[:_MOST_CHECKED]
        chart = plot.pit_ecdf(table.of(*shown), models=shown, **_CHECK_LIMITS)
        figures = [figure(chart, _of_best(len(shown), len(models)))]
        if _has_intervals(table, best := models[:2]):
            chart = plot.intervals(table.of(*best), models=best, **_CHECK_LIMITS)
            figures.append(figure(chart, _of_best(len(best), len(models))))
    verdict = pl.when("rejected").then(pl.lit("rejected")).otherwise(pl.lit("not rejected"))
    shown_tests = tests.select("model", "test", "p_value", calibration=verdict)
    return Calibration(rounded(shown_tests), figures, tests.filter("rejected")["model"].to_list())


def _has_intervals(table: Pointwise, models: Sequence[str]) -> bool:
    needed = ["y", "q5", "q50", "q95"]
    if not set(needed) <= table.columns:
        return False
    whole = table.of(*models).drop_nulls(needed).select(pl.col("model").n_unique())
    return bool(whole.collect().item() == len(models))


def convergence(posterior: Any) -> Convergence:
    with ExitStack() as cleanup:
        # A stream can be read only once, and the traces need the draws again.
        return _convergence(staged_parameters(posterior, cleanup))


def _convergence(draws: pl.LazyFrame) -> Convergence:
    table = convergence_table(draws).collect()
    failed = table.filter(~pl.col("converged"))
    worst = table.sort("converged", "rhat", descending=[False, True], nulls_last=True)
    worst = worst.head(_MOST_PARAMETERS)
    share = f"{failed.height:,}" if failed.height else "None"
    checked = counted(table.height, "parameter")
    summary = f"{share} of the {checked} failed the checks of R-hat and effective sample size."
    if worst.height < table.height:
        summary += f" The table has the {worst.height} worst."
    figures = []
    if (traced := worst.drop_nulls("rhat")).height:
        model = traced["model"][0]
        names = traced.filter(pl.col("model") == model)["parameter"].head(3).cast(pl.String)
        chart = plot.trace(draws, models=model, parameters=names.to_list(), max_points=2_400)
        figures.append(figure(chart, f"These parameters of {text_of(model)} fare worst."))
    columns = rounded(worst.select("model", "parameter", "rhat", "ess_bulk", "ess_tail", "note"))
    return Convergence(summary, columns, figures, failed["model"].unique().sort().to_list())
