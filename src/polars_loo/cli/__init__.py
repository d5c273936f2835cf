"""The command `polars-loo`."""

import atexit
import gc
import signal
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from typer import Argument, Option, Typer

from ..comparison.compare import compare as compare_models
from ..comparison.sensitivity import sensitivity
from ..comparison.summary import summary
from ..display import terminal, words
from ..errors import InputError, listed
from ..sources.arguments import models_from_arguments
from ..sources.plain import holds_scores, read_table
from .options import (
    Baseline,
    Format,
    OutputFormat,
    Reading,
    Resources,
    Scoring,
    Sources,
    with_option_groups,
)
from .running import console, pointwise_of, print_frame, running

app = Typer(
    help="Which Bayesian model predicts best, and how far to trust that answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
@with_option_groups
def compare(
    *,
    sources: Sources = None,
    baseline: Baseline = None,
    by: Annotated[
        list[str] | None, Option(help="Compare within each group of this column.")
    ] = None,
    weights: Annotated[
        str, Option(help="stacking, pseudo_bma, pseudo_bma_plus or none.")
    ] = "stacking",
    scale: Annotated[
        str | None, Option(help="Add columns on the log, negative_log or deviance scale.")
    ] = None,
    unmatched: Annotated[
        str, Option(help="'drop' uses the observations that all models share.")
    ] = "raise",
    output: OutputFormat = Format.table,
    reading: Reading,
    scoring: Scoring,
    resources: Resources,
) -> None:
    """Rank models by PSIS-LOO, and say how far to trust the ranking."""
    with running(resources, explains_flags=output == Format.table):
        data = read_table(scoring.data) if scoring.data else None
        pointwise = pointwise_of(sources, reading, scoring, data)
        shared: dict[str, Any] = {"baseline": baseline, "unmatched": unmatched}
        chosen: dict[str, Any] = {"weights": None if weights == "none" else weights, "scale": scale}
        groups: dict[str, Any] = {"by": by, "data": None if scoring.group or not by else data}
        table = compare_models(pointwise, **shared, **chosen, **groups).lazy().collect()
        if output != Format.table:
            return print_frame(table, output)
        sentence = None
        if not by:
            rivals = list(
                dict.fromkeys([*table["model"][:2], *[baseline] * (baseline is not None)])
            )
            # Dropped observations depend on all the models.
            rows = (
                pointwise.filter(pl.col("model").is_in(rivals))
                if unmatched == "raise"
                else pointwise
            )
            sentence = words.trust_sentence(sensitivity(rows, **shared).lazy().collect())
        return terminal.print_comparison(console(), table, sentence)


@app.command()
@with_option_groups
def loo(
    *,
    sources: Sources = None,
    save: Annotated[
        Path | None, Option("--output", "-o", help="Also save the pointwise table as Parquet.")
    ] = None,
    output: OutputFormat = Format.table,
    reading: Reading,
    scoring: Scoring,
    resources: Resources,
) -> None:
    """Score models by PSIS-LOO. The table shows totals; other formats give every observation."""
    with running(resources, explains_flags=output == Format.table):
        if save and save.exists() and not holds_scores(save):
            raise InputError(
                f"{str(save)!r} exists and is not a pointwise table. Choose another name."
            )
        data = read_table(scoring.data) if scoring.data else None
        pointwise = pointwise_of(sources, reading, scoring, data).lazy().collect()
        if save:
            pointwise.write_parquet(save)
        if output != Format.table:
            return print_frame(pointwise, output)
        # Scoring, unlike comparing, does not need the models to share their observations.
        totals = pl.concat([summary(rows) for rows in pointwise.partition_by("model")])
        return terminal.print_scores(console(), totals.drop("n_unreliable"), pointwise)


@app.command()
@with_option_groups
def convert(
    *,
    sources: Annotated[
        list[str], Argument(help="The files of one fit, or of several as NAME=PATH.")
    ],
    save: Annotated[Path, Option("--output", "-o", help="The Parquet file to write.")],
    reading: Reading,
    resources: Resources,
) -> None:
    """Write any source of draws in the layout that is fastest to score."""
    from ..engine.convert import convert as write

    with running(resources):
        options = reading.options()
        models = models_from_arguments(sources, options)  # type: ignore[arg-type]
        if len(models) > 1 and not all(isinstance(model, dict) for model in models):
            raise InputError(
                "A file that names its own models is converted by itself. Give one at a time."
            )
        draws = (
            models[0]
            if len(models) == 1
            else {name: paths for model in models for name, paths in model.items()}
        )
        write(draws, save, **options)


@app.command()
def sql(
    store: Annotated[Path, Argument(help="A folder that --store or plo.Store has filled.")],
    query: Annotated[str, Argument(help="Polars SQL on the tables pointwise and comparison.")],
    table: Annotated[
        list[str] | None, Option(help="Your own table, as NAME=PATH; repeat for more.")
    ] = None,
    output: OutputFormat = Format.table,
) -> None:
    """Query stored results."""
    from ..store import Store

    with running(Resources()):
        pairs = [text.partition("=") for text in table or []]
        if unnamed := [name for name, equals, _ in pairs if not equals]:
            raise InputError(f"--table {listed(unnamed)} has no name. Write it as NAME=PATH.")
        print_frame(
            Store(store).sql(query, {name: read_table(Path(path)) for name, _, path in pairs}),
            output,
        )


@app.command()
@with_option_groups
def report(
    *,
    sources: Sources = None,
    save: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")] = Path(
        "report.html"
    ),
    baseline: Baseline = None,
    title: Annotated[str | None, Option(help="The heading of the page.")] = None,
    calibration: Annotated[
        bool, Option("--calibration", help="Check the sources' predictive draws too.")
    ] = False,
    convergence: Annotated[
        bool, Option("--convergence", help="Check the sources' parameter draws too.")
    ] = False,
    reading: Reading,
    scoring: Scoring,
    resources: Resources,
) -> None:
    """Write the comparison as one HTML file that works offline."""
    from ..checks.predict import predict
    from ..display.report import report as write

    with running(resources, explains_flags=True):
        data = read_table(scoring.data) if scoring.data else None
        pointwise = pointwise_of(sources, reading, scoring, data)
        more: dict[str, Any] = {} if title is None else {"title": title}
        if calibration or convergence:
            options = reading.options()
            models = models_from_arguments(sources or [], options)  # type: ignore[arg-type]
            if not models or not all(isinstance(model, dict) for model in models):
                raise InputError(
                    "--calibration and --convergence need each model's own files. Give those."
                )
            fits = {name: paths for model in models for name, paths in model.items()}
            if calibration:
                more["predictions"] = predict(fits, data=data, y=scoring.y, **options)
            if convergence:
                more["posterior"] = fits
        write(pointwise, save, data=None if scoring.group else data, baseline=baseline, **more)
        console().print(f"Wrote {words.printable(save)}", soft_wrap=True)


def main() -> None:
    # Unwind as for Ctrl-C, so that temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Numba's import makes many lasting objects, and scanning them is a tenth of a small job.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app()
