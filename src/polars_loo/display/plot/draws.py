"""The draws of some parameters, from any source, as the long rows that charts are made from."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import polars as pl

from polars_loo.display.rows import check_models, choose, staged_parameters
from polars_loo.errors import InputError, counted, join_names
from polars_loo.schema import Names, names
from polars_loo.sources import DrawsLike


class Chosen(NamedTuple):
    rows: pl.DataFrame
    """`model`, `parameter`, `chain`, `draw` and a finite `value`, parameter by parameter."""
    models: list[str]
    notes: list[str]
    """On what was left out."""


def parameter_draws(
    posterior: DrawsLike, verb: str, parameters: Names | None, models: Names | None, most: int
) -> Chosen:
    """Without `parameters`, the first few: `most` in all, counting each model's separately."""
    with ExitStack() as cleanup:
        frame = staged_parameters(posterior, cleanup)
        frame = frame.with_columns(pl.col("parameter").cast(pl.String))
        pairs = frame.select("model", "parameter").unique(maintain_order=True).collect()
        check_models(pairs["model"], verb)
        models = choose(pairs["model"].unique(maintain_order=True).to_list(), models, "models")
        of_models = pl.col("model").is_in(models)
        available = pairs.filter(of_models).group_by("parameter", maintain_order=True).len()
        known = available["parameter"].to_list()
        n_fitting = max(1, int((available["len"].cum_sum() <= most).sum()))
        wanted = _matching(known, parameters) or known[:n_fitting]
        rows = frame.filter(of_models, pl.col("parameter").is_in(wanted)).collect()
    rows = _labelled(rows).sort(
        pl.col("parameter").cast(pl.Enum(wanted)),
        pl.col("model").cast(pl.Enum(models)),
        "chain",
        "draw",
    )
    finite = rows.filter(pl.col("value").is_finite())
    if finite.is_empty():
        raise InputError("None of the draws is a finite number. Choose other parameters=.")
    notes = []
    if not names(parameters) and len(wanted) < len(known):
        notes.append(f"The first {len(wanted)} of {len(known):,} parameters; see parameters=.")
    if lost := rows.height - finite.height:
        notes.append(f"Left out: {counted(lost, 'draw')} without a finite value.")
    return Chosen(finite, models, notes)


def _matching(known: Sequence[str], wanted: Names | None) -> list[str]:
    """These parameters, or the elements of the arrays so called."""
    found = []
    for stem in names(wanted):
        elements = [name for name in known if name.startswith((f"{stem}[", f"{stem}."))]
        if stem not in known and not elements:
            raise InputError(
                f"parameters= names {stem!r}, and there are {join_names(known, most=20)}."
            )
        found += [stem] if stem in known else elements
    return list(dict.fromkeys(found))


def _labelled(rows: pl.DataFrame) -> pl.DataFrame:
    """A table without labels is one chain, in the order of its rows."""
    line = ["model", "parameter", "chain"]
    if "chain" not in rows:
        rows = rows.with_columns(chain=0)
    if "draw" not in rows:
        rows = rows.with_columns(draw=pl.int_range(pl.len()).over(line))
    if (repeated := rows.select(*line, "draw").is_duplicated()).any():
        row = rows.filter(repeated).row(0, named=True)
        raise InputError(
            f"Model {row['model']!r} has several values of {row['parameter']!r} for one chain "
            "and draw. Name the columns that tell them apart 'model' or 'chain'."
        )
    return rows
