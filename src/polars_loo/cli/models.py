"""From the command's arguments to the models' files and their scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from polars_loo.cli.options import Options
from polars_loo.errors import InputError
from polars_loo.schema import stack_models
from polars_loo.sources.files.arguments import models_from_arguments
from polars_loo.sources.files.plain import holds_scores, read_table
from polars_loo.verbs.score.loo import loo


def data_of(scoring: Options) -> pl.DataFrame | None:
    return read_table(scoring["data"]) if "data" in scoring else None


def fits_of(arguments: Sequence[str], reading: Any) -> tuple[dict[str, Any], list[Any]]:
    """The paths of each model by name, and those of files that name their own models."""
    models = models_from_arguments(arguments, reading)
    named = [model for model in models if isinstance(model, dict)]
    return (
        {name: paths for model in named for name, paths in model.items()},
        [model for model in models if not isinstance(model, dict)],
    )


def _saved_scores(argument: str) -> pl.DataFrame | None:
    """The table, if an argument is a pointwise table such as `loo -o` writes."""
    name, _, rest = ("", "", argument) if Path(argument).exists() else argument.partition("=")
    if not holds_scores(path := Path(rest)):
        return None
    table = read_table(path)
    if "model" in table.columns and not name:
        return table
    return table.with_columns(model=pl.lit(name or path.stem))


def pointwise_of(
    sources: Sequence[str],
    reading: Options,
    scoring: Options,
    data: pl.DataFrame | None,
    *,
    store: Path | None = None,
    replace: bool = False,
) -> pl.DataFrame | pl.LazyFrame:
    """The scores of the sources; with a store, those of all its models."""
    if not sources and store is None:
        raise InputError("Give some files of draws, or a folder of results with --store.")
    saved = {argument: _saved_scores(argument) for argument in sources}
    tables = [table for table in saved.values() if table is not None]
    named, self_named = fits_of([text for text in saved if saved[text] is None], reading)
    fits = [named, *self_named] if named else self_named
    options: Options = reading | scoring | ({} if data is None else {"data": data})
    if options.get("r_eff") == "auto":  # To a store, naming the default would be a change.
        del options["r_eff"]
    if store is None:
        return stack_models([*tables, *(loo(draws, **options) for draws in fits)])

    from polars_loo.store import Store

    kept = Store(store)
    for table in tables:
        kept.add_models(table, replace=replace)
    for draws in fits:
        kept.add_models(draws, replace=replace, **options)
    return kept.pointwise()
