"""How far a difference in elpd can be trusted."""

from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.pointwise.flags import DIAGNOSTIC_COLUMNS, total_mcse
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import APPROXIMATION, FOR_TOTALS, differences, p_worse
from polars_loo.schema import Names
from polars_loo.verbs.laziness import lazy_if_input_is

_OUTLIERS = {"skewness": pl.Float64, "top3_share": pl.Float64, "n_to_flip": pl.Int64}
_FLOATS = ["elpd_diff", "se_diff", "p_worse", "p_worse_cautious", "mcse_diff"]


@lazy_if_input_is
def sensitivity(
    pointwise: Any,
    *,
    baseline: str | None = None,
    by: Names | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame | pl.LazyFrame:
    """Whether each model's difference from the baseline rests on a few observations.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    baseline, by, data, unmatched
        As in `compare`.

    Returns
    -------
    DataFrame or LazyFrame
        Per model, the best first: `elpd_diff`, `se_diff` and `p_worse` as in `compare`;
        `p_worse_cautious`, with the standard error doubled; `mcse_diff`, the Monte Carlo error of
        the difference (withheld if a row is unreliable); the `skewness` of the pointwise
        differences; `top3_share`, the share of their variance in the three largest; and
        `n_to_flip`, the fewest observations whose removal reverses the order (null if none do).
        The last three are null for a subsample, which may have missed the outliers.

    Examples
    --------
    >>> trust = plo.sensitivity(plo.loo(plo.example("milk")))
    >>> trust["p_worse_cautious"].round(2).to_list()
    [None, 0.92, 0.8, 0.81]
    """
    schema = {"model": pl.String, **dict.fromkeys(_FLOATS, pl.Float64), **_OUTLIERS}
    optional, compute = (
        ["mcse", *DIAGNOSTIC_COLUMNS, *FOR_TOTALS],
        partial(trust, baseline=baseline),
    )
    return over_pointwise(
        "sensitivity",
        pointwise,
        compute,
        lambda _: schema,
        ["elpd"],
        optional,
        by=by,
        data=data,
        unmatched=unmatched,
    )


def trust(table: Pointwise, baseline: str | None) -> pl.DataFrame:
    """The table of `sensitivity`."""
    result = differences(table, baseline, mcse=total_mcse(table.columns))
    count = len(table.models)
    base = table.baseline_rows(result, baseline)
    mcse = (result["mcse"] ** 2 + result["mcse"][base] ** 2).sqrt()
    measures: list[tuple[Any, ...]] = [(None, None, None)] * result.height
    if APPROXIMATION not in table.columns:
        matrix, positions = Matrix(table), table.positions(result).ravel()
        for group, columns in enumerate(matrix.groups):
            reference = matrix.take([positions[base[group * count]]], columns)[0]
            for row in range(group * count, (group + 1) * count):
                measures[row] = _outliers(matrix.take([positions[row]], columns)[0], reference)
    return result.hstack(pl.DataFrame(measures, _OUTLIERS, orient="row")).with_columns(
        p_worse_cautious=p_worse(result["elpd_diff"], 2 * result["se_diff"]),
        mcse_diff=pl.when(pl.int_range(pl.len()) != pl.Series(base)).then(mcse),
    )


def _outliers(
    elpd: NDArray[np.float64], reference: NDArray[np.float64]
) -> tuple[float | None, float | None, int | None]:
    with np.errstate(invalid="ignore"):
        diffs = np.nan_to_num(elpd - reference, nan=0.0, posinf=np.inf, neginf=-np.inf)
        # Keep the observations that most favour the loser for as long as they outweigh the rest.
        kept = np.count_nonzero(np.cumsum(np.sort(diffs * np.sign(diffs.sum()))) < 0)
    to_flip = len(diffs) - int(kept) if kept else None
    if not np.isfinite(diffs).all() or np.ptp(diffs) == 0:
        return None, None, to_flip
    centred = diffs - diffs.mean()
    squares = centred**2
    largest = np.partition(squares, max(len(squares) - 3, 0))[-3:]
    return (
        float((squares * centred).mean() / squares.mean() ** 1.5),
        float(largest.sum() / squares.sum()),
        to_flip,
    )
