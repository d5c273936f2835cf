"""The predictive metrics, each as a value and the influence of one observation on it.

The spread of the influences gives a metric's standard error (the delta method), and that of their
paired differences the standard error of a difference between models.
"""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import polars as pl

from polars_loo.pointwise.table import Pointwise, Tally
from polars_loo.schema import CLASS_PROBABILITIES, PREDICTED_CLASS

_Y = pl.col("y").cast(pl.Float64)
_ERROR = _Y - pl.col("mean")
_CORRECT = ((pl.col("mean") > 0.5) == (_Y == 1)).cast(pl.Float64)


class Measure(NamedTuple):
    needs: tuple[str, ...]
    value: pl.Expr
    """An aggregate."""
    influence: pl.Expr
    """Per row; it may use the `moments` of the row's model and group."""
    sign: int
    """1 if higher is better, else −1."""
    binary: bool = False
    ddof: int = 1

    def se(self, influence: pl.Expr, tally: Tally) -> pl.Expr:
        """If the rows are independent."""
        return (tally.var(influence, self.ddof) / tally.n).sqrt().fill_nan(None)


def are_classes(columns: Collection[str]) -> bool:
    return CLASS_PROBABILITIES in columns or PREDICTED_CLASS in columns


@cache
def moments(tally: Tally) -> dict[str, pl.Expr]:
    return {
        "_mse": tally.mean(_ERROR**2),
        "_bias": tally.mean(_ERROR),
        "_y_mean": tally.mean(_Y),
        "_y_variance": tally.var(_Y, 0),
        "_unexplained": tally.var(_ERROR, 0) / tally.var(_Y, 0),
        "_sensitivity": tally.sum(_CORRECT * _Y) / tally.sum(_Y),
        "_specificity": tally.sum(_CORRECT * (1 - _Y)) / tally.sum(1 - _Y),
        "_binary": ((_Y == 0) | (_Y == 1)).all(),
    }


@cache
def measures(tally: Tally, *, classes: bool) -> dict[str, Measure]:
    """The codes of classes are no numbers, so those have only the metrics that do not say so."""
    c, both, of = pl.col, ("y", "mean"), moments(tally)

    def mean_of(
        loss: pl.Expr, needs: tuple[str, ...], sign: int, binary: bool = False, ddof: int = 1
    ) -> Measure:
        return Measure(needs, tally.strict_sum(loss) / tally.n, loss, sign, binary, ddof)

    log_score = mean_of(c("elpd"), ("elpd",), 1)
    if classes:
        correct = c(PREDICTED_CLASS).eq_missing(c("y")).cast(pl.Float64)
        return {
            "accuracy": mean_of(correct, ("brier",), 1, ddof=0),
            "brier": mean_of(c("brier"), ("brier",), -1),
            "log_score": log_score,
        }
    squares = (_ERROR - c("_bias")) ** 2 - c("_unexplained") * (_Y - c("_y_mean")) ** 2
    balanced = (
        pl.when(_Y == 1).then((_CORRECT - c("_sensitivity")) / c("_y_mean"))
        .otherwise((_CORRECT - c("_specificity")) / (1 - c("_y_mean")))
    )  # fmt: skip
    return {
        "rmse": Measure(
            both, of["_mse"].sqrt(), (_ERROR**2 / (2 * c("_mse").sqrt())).fill_nan(0), -1
        ),
        "mae": mean_of(_ERROR.abs(), both, -1),
        "r2": Measure(
            both,
            pl.when(of["_y_variance"] > 0).then(1 - of["_unexplained"]),
            -squares / c("_y_variance"),
            1,
        ),
        "crps": mean_of(c("crps"), ("crps",), -1),
        "scrps": mean_of(c("scrps"), ("scrps",), 1),
        "accuracy": mean_of(_CORRECT, both, 1, binary=True, ddof=0),
        "balanced_accuracy": Measure(
            both,
            ((of["_sensitivity"] + of["_specificity"]) / 2).fill_nan(None),
            balanced / 2,
            1,
            binary=True,
            ddof=0,
        ),
        "brier": mean_of(_ERROR**2, both, -1, binary=True),
        "log_score": log_score,
    }


METRICS = list(measures(Tally(), classes=False))


def with_moments(table: Pointwise, totals: pl.DataFrame, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Some rows, each with the moments of its model and group."""
    known = totals.lazy().select(
        "model", *table.by, *(name for name in moments(table.tally) if name in totals.columns)
    )
    return rows.join(
        known, on=["model", *table.by], how="left", nulls_equal=True, maintain_order="left"
    )


def with_influence(
    table: Pointwise, totals: pl.DataFrame, measure: Measure, rows: pl.LazyFrame
) -> pl.LazyFrame:
    return with_moments(table, totals, rows).with_columns(influence=measure.influence)
