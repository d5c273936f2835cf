"""When an estimate can be trusted, and the words for why not."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import ReliabilityWarning, counted, join_names, warn
from polars_loo.frames import as_rows

MAX_PENALTY = 0.4
MAX_MCSE = 0.2
"""Past this, a mean of likelihoods rests on under 25 effective draws, and may be far off."""

_FEW = 25
"""The tail of so many draws has five values at most, which no Pareto fit accepts."""

CONSTANT, FEW_DRAWS, FIT_FAILED = "constant likelihood", "too few draws", "tail fit failed"
HIGH_K, HIGH_PENALTY, HIGH_MCSE = "k_psis > ", f"p_waic > {MAX_PENALTY}", f"mcse > {MAX_MCSE}"
CHAINS_DISAGREE, APPROXIMATE, DRAWS_MISSING = (
    "chains disagree",
    "approximate posterior",
    "draws missing",
)
NOT_LEFT_OUT, MANY_FLAGGED = "not left out by refit", "many others flagged"
# A note's code is its position here. The first five are the outcomes of the PSIS kernel.
_NOTES = [
    None,
    CONSTANT,
    "flat tail",
    FEW_DRAWS,
    FIT_FAILED,
    HIGH_PENALTY,
    HIGH_MCSE,
    CHAINS_DISAGREE,
]
_FIRST_UNRELIABLE, _FIRST_HIGH_K = _NOTES.index(FEW_DRAWS), len(_NOTES)
_WORDS = pl.Series("note", _NOTES + [f"{HIGH_K}{k / 100:.2f}" for k in range(71)])

_REMEDIES = {
    CHAINS_DISAGREE: "Chains that disagree are not draws from the posterior: sample again, "
    "longer or reparameterised. If the draws are an array, check its axes and dims=.",
    APPROXIMATE: "Score the draws of an approximation with plo.loo_approximate.",
    DRAWS_MISSING: "Some observations lack draws that others have: restore those rows.",
    NOT_LEFT_OUT: "The refit seems to ignore its keys, so its scores are in-sample and too good. "
    "Make it fit the model without the observations in keys.",
    MANY_FLAGGED: "Where so many fail, the rest are too high as well: refit for all of them with "
    "plo.reloo, or use plo.cross_validate.",
    FEW_DRAWS: "Draw more.",
    HIGH_MCSE: "Draw more.",
    HIGH_PENALTY: "Use plo.loo, which copes with more than WAIC does.",
}
_REPAIR = "Repair them with plo.moment_match or plo.reloo."


def k_threshold(n_draws: int) -> float:
    """The largest Pareto k that so many draws can cope with."""
    return min(1 - 1 / math.log10(n_draws), 0.7) if n_draws > 10 else 0.0


def are_too_many(failed: Any, rows: Any) -> Any:
    """Whether so many of a model's rows have a high k that the others cannot be trusted either."""
    return (failed >= 5) & (failed > 0.2 * rows)


def note_code(
    pareto_k: NDArray[Any], outcome: NDArray[Any], n_draws: int, threshold: float | None = None
) -> NDArray[Any]:
    """A code per row, which `note_columns` turns into words."""
    threshold = k_threshold(n_draws) if threshold is None else threshold
    if n_draws == 1:  # One draw looks constant, whatever the likelihood is.
        outcome = np.full_like(outcome, _FIRST_UNRELIABLE)
    elif n_draws <= _FEW:
        outcome = np.where(outcome == _NOTES.index(FIT_FAILED), _FIRST_UNRELIABLE, outcome)
    high = (outcome == 0) & (pareto_k > threshold)
    return np.where(high, _FIRST_HIGH_K + round(100 * threshold), outcome).astype(float)


def flagged(doubtful: NDArray[np.bool_], note: str, otherwise: Any = 0.0) -> NDArray[Any]:
    """Codes that give the doubtful rows a note."""
    return np.where(doubtful, float(_NOTES.index(note)), otherwise)


def note_columns(codes: NDArray[Any]) -> list[pl.Series]:
    """`reliable` and `note`."""
    return [pl.Series("reliable", codes < _FIRST_UNRELIABLE), _WORDS[as_rows(codes)]]


def distrusted(table: pl.DataFrame, where: pl.Expr, note: str) -> pl.DataFrame:
    return table.with_columns(
        reliable=pl.col("reliable") & ~where,
        note=pl.when(where).then(pl.lit(note)).otherwise("note"),
    )


def warning_of_unreliable(tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Pass on pointwise tables, and warn once, at the end, of what cannot be trusted."""
    rows, flagged, samplers, crowded = 0, [], [], False
    with suppress(GeneratorExit):  # A query with a limit does not wait for the end.
        for table in tables:
            rows += table.height
            if not table["reliable"].all():
                flagged.append(table.filter(~table["reliable"]).group_by("model", "note").len())
                failed = pl.col("note").str.starts_with(HIGH_K).sum()
                crowded |= table.group_by("model").agg(x=are_too_many(failed, pl.len()))["x"].any()
            if table["diag_sampler"].count():
                samplers += table["model", "diag_sampler"].drop_nulls().unique().rows()
            yield table
    sentences = []
    if flagged:
        found = pl.concat(flagged).sort("model", "note")
        causes = found["note"].unique(maintain_order=True).to_list()
        sentences += [
            f"{found['len'].sum():,} of {counted(rows, 'estimate')} cannot be trusted "
            f"({', '.join(map(str, causes))}), in model "
            f"{join_names(found['model'].unique(maintain_order=True))}. The column `reliable` "
            "shows which.",
            *dict.fromkeys(
                _REMEDIES.get(cause, _REPAIR) for cause in [*causes, *[MANY_FLAGGED] * crowded]
            ),
        ]
    if samplers:
        model, fault = min(samplers)
        others = len({model for model, _ in samplers}) - 1
        more = f", and those of {counted(others, 'more model')} have faults too" if others else ""
        sentences.append(
            f"The draws of model {model!r} may not be from its posterior ({fault}){more}: see the "
            "column `diag_sampler`."
        )
    if sentences:
        warn(" ".join(sentences), ReliabilityWarning)


def warned_of(table: pl.DataFrame) -> pl.DataFrame:
    (table,) = warning_of_unreliable([table])
    return table
