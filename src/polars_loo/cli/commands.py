"""The subcommands. Each imports what it alone needs."""

from pathlib import Path
from typing import Any

import click
import polars as pl

from polars_loo.cli import options
from polars_loo.cli.models import data_of, fits_of, pointwise_of
from polars_loo.cli.options import SECTIONS, Command, Options
from polars_loo.cli.running import print_frame, running
from polars_loo.display import terminal, words
from polars_loo.errors import InputError, join_names
from polars_loo.runtime.files import replacing
from polars_loo.sources.files.plain import holds_scores, read_table
from polars_loo.verbs.compare.compare import compare as compare_models
from polars_loo.verbs.compare.sensitivity import sensitivity
from polars_loo.verbs.compare.summary import summary

_SOURCES = "Each of the SOURCES is a model, as PATH or NAME=PATH, unless a file has a model column."
_SCORES: Options = {"cls": Command, "sections": list(SECTIONS), "epilog": _SOURCES}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="polars-loo")
def app() -> None:
    """Which Bayesian model predicts best, and how far to trust that answer."""


@app.command(short_help="Rank models, and say how far to trust the ranking.", **_SCORES)
@options.sources
@options.baseline
@options.cluster
@options.counts
@click.option("--by", metavar="NAME", multiple=True, help="Compare within groups of this column.")
@click.option(
    "--weights",
    metavar="METHOD",
    default="stacking",
    help="stacking (the default), pseudo_bma, pseudo_bma_plus or none.",
)
@click.option("--scale", help="Add columns on the log, negative_log or deviance scale.")
@click.option(
    "--unmatched",
    metavar="drop",
    default="raise",
    help="'drop' uses the observations that all models share.",
)
@options.output_format
def compare(
    sources: tuple[str, ...],
    output: str,
    reading: Options,
    scoring: Options,
    keeping: Options,
    resources: Options,
    **chosen: Any,
) -> None:
    """Rank models by PSIS-LOO, and say how far to trust the ranking."""
    with running(resources, explains_flags=output == "table"):
        data = data_of(scoring)
        pointwise = pointwise_of(sources, reading, scoring, data, **keeping)
        if chosen["weights"] == "none":
            chosen["weights"] = None
        if (chosen["by"] or chosen["cluster"] or chosen["counts"]) and "group" not in scoring:
            chosen["data"] = data
        table = compare_models(pointwise, **chosen).lazy().collect()
        if output != "table":
            print_frame(table, output)
            return
        trust = None if chosen["by"] else _trust(pointwise, table, chosen)
        terminal.print_comparison(table, trust)


def _trust(pointwise: Any, table: pl.DataFrame, chosen: Options) -> str | None:
    baseline, unmatched = chosen["baseline"], chosen["unmatched"]
    if unmatched == "raise":  # Dropped observations would depend on all the models.
        rivals = {*table["model"][:2], baseline} - {None}
        pointwise = pointwise.filter(pl.col("model").is_in(rivals))
    shared = {name: chosen.get(name) for name in ("cluster", "counts", "data")}
    found = sensitivity(pointwise, baseline=baseline, unmatched=unmatched, **shared)
    return words.trust_sentence(found.lazy().collect(), words.flag_of_lead(table))


@app.command(short_help="Score models, observation by observation.", **_SCORES)
@options.sources
@options.cluster
@options.counts
@options.output_file("Also save the pointwise table as Parquet.")
@options.output_format
def loo(
    sources: tuple[str, ...],
    save: Path | None,
    output: str,
    reading: Options,
    scoring: Options,
    keeping: Options,
    resources: Options,
    **chosen: Any,
) -> None:
    """Score models by PSIS-LOO. The table shows totals; other formats give every observation."""
    with running(resources, explains_flags=output == "table"):
        if save and save.exists() and not holds_scores(save):
            raise InputError(
                f"{str(save)!r} exists and is not a pointwise table. Choose another name."
            )
        data = data_of(scoring)
        if any(chosen.values()) and "group" not in scoring:
            chosen["data"] = data
        scores = pointwise_of(sources, reading, scoring, data, **keeping)
        pointwise = scores.lazy().collect()
        if save:
            with replacing(save) as draft, draft.open("wb") as file:
                pointwise.write_parquet(file)
        if output != "table":
            print_frame(pointwise, output)
            return
        # Scoring, unlike comparing, does not need the models to share their observations.
        totals = pl.concat([summary(rows, **chosen) for rows in pointwise.partition_by("model")])
        terminal.print_scores(totals.drop("n_unreliable"), pointwise)


@app.command(
    short_help="Write draws in the layout that is fastest to score.",
    cls=Command,
    sections=["reading", "resources"],
)
@click.argument("sources", nargs=-1, required=True)
@options.output_file("The Parquet or Arrow file to write.", required=True)
@click.option("--kind", help="log_lik, y_rep, y_mean or parameters. By default --var decides.")
def convert(
    sources: tuple[str, ...], save: Path, kind: Any, reading: Options, resources: Options
) -> None:
    """Write the files of one fit, or of several as NAME=PATH, in the fastest layout."""
    from polars_loo.verbs.read.convert import convert as write

    with running(resources):
        named, self_named = fits_of(sources, reading)
        if len(self_named) + bool(named) > 1:
            raise InputError(
                "A file that names its own models is converted by itself. Give one at a time."
            )
        write(named or self_named[0], save, kind=kind, **reading)


@app.command(short_help="Query stored results.")
@click.argument("store", type=options.PATH)
@click.argument("query")
@click.option("--table", "tables", metavar="NAME=PATH", multiple=True, help="A table of your own.")
@options.output_format
def sql(store: Path, query: str, tables: tuple[str, ...], output: str) -> None:
    """Run a QUERY in Polars SQL on the tables pointwise and comparison of a STORE.

    That is a folder which --store or plo.Store has filled.
    """
    from polars_loo.store import Store

    with running({}):
        pairs = [text.partition("=") for text in tables]
        if unnamed := [name for name, equals, _ in pairs if not equals]:
            raise InputError(f"--table {join_names(unnamed)} has no name. Write it as NAME=PATH.")
        own = {name: read_table(Path(path)) for name, _, path in pairs}
        print_frame(Store(store).sql(query, own), output)


@app.command(short_help="Write the comparison as one HTML file.", **_SCORES)
@options.sources
@options.output_file("The HTML file to write.", default="report.html", show_default=True)
@options.baseline
@options.cluster
@options.counts
@click.option("--title", help="The heading of the page.")
@click.option("--calibration", is_flag=True, help="Check the sources' predictive draws too.")
@click.option("--convergence", is_flag=True, help="Check the sources' parameter draws too.")
def report(
    sources: tuple[str, ...],
    save: Path,
    calibration: bool,
    convergence: bool,
    reading: Options,
    scoring: Options,
    keeping: Options,
    resources: Options,
    **chosen: Any,
) -> None:
    """Write the comparison as one HTML file that works offline."""
    from polars_loo.display.report import checked_path
    from polars_loo.display.report import report as write
    from polars_loo.verbs.check.predict import predict

    with running(resources, explains_flags=True):
        checked_path(save)
        data = data_of(scoring)
        pointwise = pointwise_of(sources, reading, scoring, data, **keeping)
        more = {name: value for name, value in chosen.items() if value is not None}
        if calibration or convergence:
            named, self_named = fits_of(sources, reading)
            if self_named or not named:
                raise InputError(
                    "--calibration and --convergence need each model's own files. Give those."
                )
            if calibration:
                given: Options = reading | scoring | {"data": data}
                more["predictions"] = predict(named, **given)
            if convergence:
                more["posterior"] = named
        write(pointwise, save, data=None if "group" in scoring else data, **more)
        click.echo(f"Wrote {words.printable(save)}")
