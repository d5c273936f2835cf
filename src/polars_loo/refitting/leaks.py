"""Noticing a `refit` that does not leave its keys out, and so gives in-sample scores.

Fits are taken in pairs. A fit's *contrast* is, at each draw, the log-likelihood of what it left out
minus that of what its partner left out. That is the log ratio of their two posteriors, so the
centres of the two contrasts add up to about minus their variance. From one and the same posterior
they add up to 0. Equal draws alone prove nothing: two folds may hold the same data.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from polars_loo.pointwise.reliability import NOT_LEFT_OUT, distrusted
from polars_loo.posterior import Floats
from polars_loo.schema import PRIVATE

CONTRAST = f"{PRIVATE}contrast"
_BATCHES = 20
_NORMAL_IQR = 1.349


def partners(left_out: Sequence[pl.Series]) -> Iterator[tuple[int, pl.Series | None]]:
    """For each fit, the number of its pair and what the other fit of that pair leaves out."""
    for place in range(len(left_out)):
        other = place - 1 if place % 2 else place + 1
        yield place // 2, left_out[other] if other < len(left_out) else None


def summarised(contrast: Floats, model: str, pair: int) -> pl.Expr:
    """A column for a task's rows; from quantiles, as held-out log-likelihoods have long tails."""
    batches = np.array_split(contrast, min(_BATCHES, len(contrast)))
    with np.errstate(all="ignore"):
        low, centre, high = np.quantile(contrast, [0.25, 0.5, 0.75])
        numbers = {
            "centre": centre,
            "variance": ((high - low) / _NORMAL_IQR) ** 2,
            "squared_error": np.var([np.median(batch) for batch in batches]) / len(batches),
        }
    fields = {"model": model, "pair": pair} | numbers
    return pl.struct(pl.lit(value).alias(name) for name, value in fields.items()).alias(CONTRAST)


def flag_leaks(rows: pl.DataFrame) -> pl.DataFrame:
    """Distrust the rows of each model whose fits should differ and do not; drop the contrasts."""
    if CONTRAST not in rows.columns:
        return rows
    fits = rows[CONTRAST].drop_nulls().unique().struct.unnest()
    fits = fits.filter(pl.col("squared_error").is_finite(), pl.col("variance").is_finite())
    pairs = (
        fits.filter(pl.len().over("model", "pair") == 2)
        .group_by("model", "pair")
        .agg(pl.sum("centre", "squared_error"), pl.min("variance"))
    )
    totals = pairs.group_by("model").agg(pl.sum("centre", "squared_error", "variance"))
    gap, expected = pl.col("centre").abs(), pl.col("variance")
    error = pl.col("squared_error").sqrt()
    same_draws = (gap < 1e-6 * expected.sqrt()) & (expected > 1e-4)
    near_zero = (gap < 4 * error) & (gap < 0.4 * expected)
    same_posterior = near_zero & (expected - gap > 4.5 * error) & (expected > 1e-2)
    models = totals.filter(same_draws | same_posterior)["model"].to_list()
    leaked = pl.col(CONTRAST).struct["model"].is_in(models).fill_null(False)
    return distrusted(rows, leaked, NOT_LEFT_OUT).drop(CONTRAST)
