"""Totals, their differences, and the standard errors of both."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, check_choice
from polars_loo.pointwise.dependence import (
    are_dependent,
    clusters,
    gaps,
    horizons,
    variance_of,
    variances,
)
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.subsample import (
    APPROXIMATION,
    INFLUENTIAL,
    RANDOM,
    estimated_sum,
    subsample_of,
    subsample_total,
    with_estimates,
)
from polars_loo.pointwise.table import Pointwise, Tally
from polars_loo.schema import N_PAST

FOR_TOTALS = ("target", N_PAST, APPROXIMATION, RANDOM, INFLUENTIAL, "method")
"""The columns that say how `elpd` is to be added up."""

type Scale = Literal["log", "negative_log", "deviance"]
_SCALES = {"log": 1, "negative_log": -1, "deviance": -2}


def scale_factor(scale: str | None) -> int | None:
    if scale is None:
        return None
    check_choice("scale", scale, _SCALES)
    return _SCALES[scale]


def total(value: pl.Expr, tally: Tally) -> tuple[pl.Expr, pl.Expr]:
    """Aggregates for a sum, and its standard error if the rows are independent."""
    return tally.sum(value), (tally.var(value) * tally.n).sqrt().fill_nan(None)


def model_totals(table: Pointwise) -> dict[str, pl.Expr]:
    """Aggregates for `n_obs`, `elpd`, `se`, `p_eff` and, for a subsample, `se_subsample`."""
    tally = table.tally
    p_eff = pl.col("p_eff") if "p_eff" in table.columns else pl.col("elpd") * None
    if APPROXIMATION not in table.columns:
        elpd, se = total(pl.col("elpd"), tally)
        return {"n_obs": tally.n, "elpd": elpd, "se": se, "p_eff": tally.strict_sum(p_eff)}
    sample = subsample_of(table.columns)
    elpd, se, sampling = subsample_total(
        pl.col("elpd"), sample.approximation, sample.sampled, tally
    )
    p_eff = estimated_sum(p_eff, sample, tally)
    return {"n_obs": tally.n, "elpd": elpd, "se": se, "p_eff": p_eff, "se_subsample": sampling}


def ranked_by_elpd(table: Pointwise, **more: pl.Expr) -> pl.DataFrame:
    return table.ranked(table.per_model(**model_totals(table), **more), pl.col("elpd"))


def allowing_for_dependence(
    table: Pointwise, totals: pl.DataFrame, matrix: Matrix, base: NDArray[np.intp] | None = None
) -> pl.DataFrame:
    """Correct `se`, and `se_diff` from the `base` rows, of totals of the values in `matrix`."""
    if not are_dependent(table, totals):
        return totals
    if is_subsample := APPROXIMATION in table.columns:
        matrix = Matrix(table, "estimate", partial(with_estimates, table))
    errors = {}
    for name, rows in [("se", None), *[("se_diff", base)] * (base is not None)]:
        found = variances(table, matrix, totals, rows)
        errors[name] = (found.added_to if is_subsample else found.widened)(totals[name])
    totals = totals.with_columns(**errors)
    return totals.hstack(clusters(table, matrix)) if table.cluster else totals


def whole_error(differences: pl.DataFrame) -> pl.Series:
    """`se_diff`, with any error of subsampling."""
    if "se_diff_subsample" not in differences.columns:
        return differences["se_diff"]
    return (differences["se_diff"] ** 2 + differences["se_diff_subsample"] ** 2).sqrt()


def p_worse(gain: pl.Series, differences: pl.DataFrame, caution: float = 1) -> pl.Series:
    """The probability that a model is worse, given by how much it leads the baseline.

    It is normal, or with clusters from a t distribution. `caution` multiplies the error.
    """
    ahead, error = gain.to_numpy(), caution * whole_error(differences).to_numpy()
    with np.errstate(invalid="ignore", divide="ignore"):
        behind = np.where(np.isinf(ahead), -ahead, -ahead / error)
    behind[ahead == 0] = np.nan
    if "n_clusters" in differences.columns:
        from scipy.special import stdtr

        found = stdtr(np.maximum(differences["n_clusters"].to_numpy() - 1.0, 1), behind)
    else:  # Importing SciPy takes longer than most comparisons.
        found = np.array([0.5 * math.erfc(-z / math.sqrt(2)) for z in behind.tolist()])
    return pl.Series("p_worse", found, nan_to_null=True)


def difference() -> pl.Expr:
    """Two models that both rule an observation out do not differ on it."""
    return (pl.col("elpd") - pl.col("base_elpd")).fill_nan(0.0)


def differences(
    table: Pointwise, baseline: str | None, matrix: Matrix, **more: pl.Expr
) -> pl.DataFrame:
    """Ranked totals with `elpd_diff`, `se_diff`, `p_worse` and more aggregates."""
    ranking = ranked_by_elpd(table, **more)
    if APPROXIMATION in table.columns:
        paired = _subsample_differences(table, ranking, baseline)
    else:
        diff, se = total(pl.col("diff"), table.tally)
        pairs = table.beside_baseline(ranking, baseline, ["elpd"]).with_columns(diff=difference())
        paired = table.per_model(pairs, elpd_diff=diff, se_diff=se)
    base = table.baseline_rows(ranking, baseline)
    result = allowing_for_dependence(table, table.join(ranking, paired), matrix, base)
    return result.hstack([p_worse(result["elpd_diff"], result)])


def _subsample_differences(
    table: Pointwise, ranking: pl.DataFrame, baseline: str | None
) -> pl.DataFrame:
    sample = subsample_of(table.columns)
    pairs = table.beside_baseline(
        ranking,
        baseline,
        ["elpd", "guess", "sampled"],
        lambda rows: rows.with_columns(guess=sample.approximation, sampled=sample.sampled),
    )
    own, base = pl.col("sampled"), pl.col("base_sampled")
    guess = pl.col("guess") - pl.col("base_guess")
    diff, se, sampling = subsample_total(difference(), guess, own & base, table.tally)
    unrelated = (own & base).sum() < pl.min_horizontal(own.sum(), base.sum())
    paired = table.per_model(
        pairs, elpd_diff=diff, se_diff=se, se_diff_subsample=sampling, unrelated=unrelated
    )
    if paired["unrelated"].any():
        raise InputError(
            f"Model {paired.filter('unrelated')['model'].sort()[0]!r} and the baseline have "
            "different subsamples. Pass all models to one call of plo.loo_subsample, or give "
            "each the same seed."
        )
    return paired.drop("unrelated")


def differences_of_pairs(table: Pointwise, pairs: Sequence[tuple[str, str]]) -> pl.DataFrame:
    """The `differences` of each first model from the second, for a table without groups."""
    if APPROXIMATION in table.columns:
        found = {base: differences(table, base, Matrix(table)) for base in {b for _, b in pairs}}
        return pl.concat(found[base].filter(model=model) for model, base in pairs)
    matrix, (horizon,) = Matrix(table), horizons(table, table.first.head(1))
    (columns,) = matrix.groups
    units, rows = matrix.units(columns), []
    for pair in pairs:
        values = gaps(*(matrix.row(table.models.index(model), columns) for model in pair))
        with np.errstate(invalid="ignore"):
            rows.append((units.sums(values).sum(), variance_of(units, values, horizon)[1] ** 0.5))
    result = pl.DataFrame(rows, ["elpd_diff", "se_diff"], orient="row").fill_nan(None)
    shared = clusters(table, matrix).row(0, named=True) if table.cluster else {}
    return result.with_columns(n_obs=units.n_obs, **shared)
