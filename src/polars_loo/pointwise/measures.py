"""The predictive metrics, each as a value and the influence of one observation on it.

The spread of the influences gives a metric's standard error (the delta method), and that of their
paired differences the standard error of a difference between models.
"""

from typing import NamedTuple

import polars as pl

from polars_loo.pointwise.table import Pointwise

_Y = pl.col("y").cast(pl.Float64)
_ERROR = _Y - pl.col("mean")
_CORRECT = ((pl.col("mean") > 0.5) == (_Y == 1)).cast(pl.Float64)


class Measure(NamedTuple):
    needs: tuple[str, ...]
    value: pl.Expr
    """An aggregate."""
    influence: pl.Expr
    """Per row; it may use the MOMENTS of the row's model and group."""
    sign: int
    """1 if higher is better, else −1."""
    binary: bool = False
    ddof: int = 1

    def se(self, influence: pl.Expr) -> pl.Expr:
        return (influence.var(ddof=self.ddof) / pl.len()).sqrt().fill_nan(None)


MOMENTS = {
    "_mse": (_ERROR**2).mean(),
    "_bias": _ERROR.mean(),
    "_y_mean": _Y.mean(),
    "_y_variance": _Y.var(ddof=0),
    "_unexplained": _ERROR.var(ddof=0) / _Y.var(ddof=0),
    "_sensitivity": (_CORRECT * _Y).sum() / _Y.sum(),
    "_specificity": (_CORRECT * (1 - _Y)).sum() / (1 - _Y).sum(),
    "_binary": ((_Y == 0) | (_Y == 1)).all(),
}


def _mean_of(
    loss: pl.Expr, needs: tuple[str, ...], sign: int, binary: bool = False, ddof: int = 1
) -> Measure:
    return Measure(
        needs, pl.when(loss.null_count() == 0).then(loss.mean()), loss, sign, binary, ddof
    )


def _measures() -> dict[str, Measure]:
    c, both = pl.col, ("y", "mean")
    squares = (_ERROR - c("_bias")) ** 2 - c("_unexplained") * (_Y - c("_y_mean")) ** 2
    balanced = (
        pl.when(_Y == 1).then((_CORRECT - c("_sensitivity")) / c("_y_mean"))
        .otherwise((_CORRECT - c("_specificity")) / (1 - c("_y_mean")))
    )  # fmt: skip
    return {
        "rmse": Measure(
            both, MOMENTS["_mse"].sqrt(), (_ERROR**2 / (2 * c("_mse").sqrt())).fill_nan(0), -1
        ),
        "mae": _mean_of(_ERROR.abs(), both, -1),
        "r2": Measure(
            both,
            pl.when(_Y.var() > 0).then(1 - MOMENTS["_unexplained"]),
            -squares / c("_y_variance"),
            1,
        ),
        "crps": _mean_of(c("crps"), ("crps",), -1),
        "scrps": _mean_of(c("scrps"), ("scrps",), 1),
        "accuracy": _mean_of(_CORRECT, both, 1, binary=True, ddof=0),
        "balanced_accuracy": Measure(
            both,
            ((MOMENTS["_sensitivity"] + MOMENTS["_specificity"]) / 2).fill_nan(None),
            balanced / 2,
            1,
            binary=True,
            ddof=0,
        ),
        "brier": _mean_of(_ERROR**2, both, -1, binary=True),
    }


MEASURES = _measures()


def with_moments(table: Pointwise, totals: pl.DataFrame, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Some rows, each with the moments of its model and group."""
    moments = totals.lazy().select(
        "model", *table.by, *(name for name in MOMENTS if name in totals.columns)
    )
    return rows.join(
        moments, on=["model", *table.by], how="left", nulls_equal=True, maintain_order="left"
    )
