"""The report: one HTML file that works offline."""

import os
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from polars_loo.display import cells, finding, sections
from polars_loo.display.explorer import explorer
from polars_loo.display.rows import model_rows, rereadable
from polars_loo.display.tables import rounded
from polars_loo.display.words import flag_of_lead
from polars_loo.errors import ComparisonWarning, InputError, require, warn
from polars_loo.pointwise.described import Described
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.pointwise.matching import matched
from polars_loo.runtime.files import replacing
from polars_loo.schema import Names
from polars_loo.verbs.compare.compare import FOR_COMPARING
from polars_loo.verbs.compare.compare import comparison as compared
from polars_loo.verbs.compare.sensitivity import trust as trust_of


def report(
    pointwise: Any,
    path: str | os.PathLike[str],
    *,
    baseline: str | None = None,
    cluster: Names | None = None,
    counts: str | None = None,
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
        The file to write. It replaces an earlier report, and no other file.
    baseline, cluster, counts
        As in `compare`.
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
    target = checked_path(path)
    vega = require("vl_convert", "plot").javascript_bundle()
    pointwise, predictions = rereadable(pointwise), rereadable(predictions)
    carried = sections.carried_columns(as_pointwise(pointwise, "report", ["elpd"]))
    optional = ["y", *FOR_COMPARING, *carried]
    described = Described.of(None, cluster, counts)
    with model_rows(
        pointwise, "report", ["elpd"], optional, data=data, described=described
    ) as given:
        table = described.checked(matched(given, ["elpd"]))
        comparison = compared(table, baseline)
        ranking, cautions = comparison["model"].to_list(), table.cautions
        for caution in cautions:
            warn(caution, ComparisonWarning)
        best_two = table.only(*ranking[:2])
        trust = trust_of(best_two, None)
        flag = flag_of_lead(comparison if baseline is None else compared(best_two, None, None))
        pairs = explorer(table, ranking, baseline, carried)
        figures = sections.comparison_figures(table, comparison)
    calibration = None if predictions is None else sections.calibration(predictions, ranking)
    convergence = None if posterior is None else sections.convergence(posterior)
    page = _render(
        title=cells.text_of(title),
        finding=finding.finding(comparison, trust, flag, cautions, calibration, convergence),
        table=rounded(comparison.drop("rank", "n_obs")),
        baseline=cells.text_of(ranking[0] if baseline is None else baseline),
        figures=figures,
        pairs=pairs,
        calibration=calibration,
        convergence=convergence,
        # The only text that is not escaped: the chart library, which holds nothing of the user's.
        vega=Markup(vega),
    )
    with replacing(target) as draft:
        draft.write_text(page, encoding="utf-8")
    return target


def checked_path(path: Any) -> Path:
    """Fail before the work rather than after it."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The report's path is {type(path).__name__}. Give a file name.")
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file, such as report.html.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it first.")
    if target.exists() and not _is_report(target):
        raise InputError(f"{str(target)!r} exists and is not a report. Choose another name.")
    return target


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        text = file.read(2**25)
    return not text.strip() or b"<footer>Made with polars-loo." in text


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
