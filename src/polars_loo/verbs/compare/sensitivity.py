"""How far a difference in elpd can be trusted."""

from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_loo.pointwise.dependence import each_row
from polars_loo.pointwise.flags import DIAGNOSTIC_COLUMNS, total_mcse
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.subsample import APPROXIMATION
from polars_loo.pointwise.table import Pointwise
from polars_loo.pointwise.totals import FOR_TOTALS, differences, p_worse
from polars_loo.pointwise.units import Floats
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
    cluster: Names | None = None,
    counts: str | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame | pl.LazyFrame:
    """Whether each model's difference from the baseline rests on a few observations.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    baseline, by, cluster, counts, data, unmatched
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
        cluster=cluster,
        counts=counts,
        data=data,
        unmatched=unmatched,
    )


def trust(table: Pointwise, baseline: str | None) -> pl.DataFrame:
    """The table of `sensitivity`."""
    matrix = Matrix(table)
    result = differences(table, baseline, matrix, mcse=total_mcse(table))
    base = table.baseline_rows(result, baseline)
    mcse = (result["mcse"] ** 2 + result["mcse"][base] ** 2).sqrt()
    measures: list[tuple[Any, ...]] = [(None, None, None)] * result.height
    if APPROXIMATION not in table.columns:
        measures = [
            (*_shape(diffs, counts), _to_flip(diffs, counts))
            for columns, diffs in each_row(table, matrix, result, base)
            for counts in [matrix.units(columns).counts]
        ]
    return result.hstack(pl.DataFrame(measures, _OUTLIERS, orient="row")).with_columns(
        p_worse_cautious=p_worse(result["elpd_diff"], result, caution=2),
        mcse_diff=pl.when(pl.int_range(pl.len()) != pl.Series(base)).then(mcse),
    )


def _to_flip(diffs: Floats, counts: Floats | None) -> int | None:
    """Keep the observations that most favour the loser for as long as they outweigh the rest."""
    with np.errstate(invalid="ignore"):
        if counts is None:
            gains, counts = np.sort(diffs * np.sign(diffs.sum())), np.ones(len(diffs))
        else:
            order = np.argsort(gains := diffs * np.sign(diffs @ counts))
            gains, counts = gains[order], counts[order]
        running = np.cumsum(gains * counts)
    if not (whole := np.count_nonzero(running < 0)):
        return None
    kept = counts[:whole].sum()
    if whole < len(gains) and np.isfinite(running[whole]):  # And some copies of the next row.
        kept += np.clip(np.ceil(-running[whole - 1] / gains[whole]) - 1, 0, counts[whole] - 1)
    return int(counts.sum() - kept)


def _shape(diffs: Floats, counts: Floats | None) -> tuple[float | None, float | None]:
    """The skewness, and the share of the three largest squares."""
    if not np.isfinite(diffs).all() or np.ptp(diffs) == 0:
        return None, None
    counts = np.ones(len(diffs)) if counts is None else counts
    n = counts.sum()
    centred = diffs - diffs @ counts / n
    squares = centred**2
    top = np.argpartition(squares, max(len(squares) - 3, 0))[-3:]
    largest = np.sort(np.repeat(squares[top], np.minimum(counts[top], 3).astype(int)))[-3:]
    spread = squares @ counts
    return float((squares * centred) @ counts / n / (spread / n) ** 1.5), float(
        largest.sum() / spread
    )
