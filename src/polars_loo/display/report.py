"""The report: one HTML file that works offline."""

import os
import threading
import warnings
from pathlib import Path
from typing import Any

import jinja2
import polars as pl
from markupsafe import Markup
from polars.selectors import by_name

from polars_loo.display import cells, finding, sections
from polars_loo.display.explorer import explorer
from polars_loo.display.rows import FOR_COMPARING, ModelRows, model_rows, rereadable
from polars_loo.display.tables import rounded
from polars_loo.errors import ComparisonWarning, InputError, require
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.runtime.spill import reporting_full_disk
from polars_loo.verbs.compare.compare import compare
from polars_loo.verbs.compare.sensitivity import sensitivity

# Python has one hook for the warnings of all threads.
_catching_warnings = threading.Lock()


def report(
    pointwise: Any,
    path: str | os.PathLike[str],
    *,
    baseline: str | None = None,
    data: Any = None,
    predictions: Any = None,
    posterior: Any = None,
    title: str = "Model comparison",
) -> Path:
    """Write a comparison as one HTML file, to pass on. It needs no network to open.

    The page opens with the finding in plain words. Then come the table and the plots, and a part
    where the reader picks two models and searches the observations that separate them.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    path
        The file to write. One that exists is replaced.
    baseline
        The model that differences are taken from. Default: the best.
    data
        One row per observation. Its columns are written into the page, to search and plot against.
    predictions
        The result of `predict`. Adds calibration.
    posterior
        Parameter draws, as for `convergence`. Adds convergence.
    title
        The page's heading.

    Returns
    -------
    Path
        The file written.

    Examples
    --------
    >>> import tempfile
    >>> pointwise = plo.loo(plo.example("milk"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     plo.report(pointwise, f"{folder}/milk.html", data=plo.example("milk", "data")).name
    'milk.html'
    """
    target = _checked(path)
    vega = require("vl_convert", "plot").javascript_bundle()
    pointwise, predictions = rereadable(pointwise), rereadable(predictions)
    carried = sections.carried_columns(as_pointwise(pointwise, "report", ["elpd"]))
    optional = [*FOR_COMPARING, *carried]
    with model_rows(pointwise, "report", ["elpd"], optional, data=data) as table:
        comparison, cautions = _compared(table, baseline)
        ranking = comparison["model"].to_list()
        trust = _trust(table, ranking[:2])
        pairs = explorer(table, ranking, baseline, carried)
        figures = sections.comparison_figures(table, comparison)
    calibration = None if predictions is None else sections.calibration(predictions, ranking)
    convergence = None if posterior is None else sections.convergence(posterior)
    page = _render(
        title=cells.text_of(title),
        finding=finding.finding(comparison, trust, cautions, calibration, convergence),
        table=rounded(comparison.drop("rank", "n_obs")),
        baseline=cells.text_of(ranking[0] if baseline is None else baseline),
        figures=figures,
        pairs=pairs,
        calibration=calibration,
        convergence=convergence,
        # The only text that is not escaped: the chart library, which holds nothing of the user's.
        vega=Markup(vega),
    )
    with reporting_full_disk(target.parent):
        target.write_text(page, encoding="utf-8")
    return target


def _checked(path: Any) -> Path:
    """Fail before the work rather than after it."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The report's path is {type(path).__name__}. Give a file name.")
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file, such as report.html.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it first.")
    return target


def _compared(table: ModelRows, baseline: str | None) -> tuple[pl.DataFrame, list[str]]:
    """The comparison, and its warnings: the page's readers need them as much as its author."""
    caught: list[Warning | str] = []
    author = threading.get_ident()

    def catch(message: Warning | str, *details: Any) -> None:
        if threading.get_ident() == author:
            caught.append(message)
        else:
            show(message, *details)

    with _catching_warnings, warnings.catch_warnings(action="always", category=ComparisonWarning):
        show, warnings.showwarning = warnings.showwarning, catch  # type: ignore[assignment]
        comparison = compare(table, baseline=baseline)
    for message in caught:
        warnings.warn(message, stacklevel=3)
    return comparison, [str(one) for one in caught if isinstance(one, ComparisonWarning)]


def _trust(table: ModelRows, models: list[str]) -> pl.DataFrame:
    """Their rows are held, since `sensitivity` passes over them several times."""
    rows = table.of(*models).select("model", "obs", by_name(FOR_COMPARING, require_all=False))
    # With one target for both, the comparison's warning of a mix is not repeated.
    rows = rows.with_columns(by_name("target", require_all=False).first())
    return sensitivity(rows.collect())


def _render(**context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    compact = {"separators": (",", ":"), "allow_nan": False, "ensure_ascii": False}
    environment.policies["json.dumps_kwargs"] = compact
    environment.filters["true_minus"] = cells.true_minus
    return environment.get_template("report.html").render(context)
