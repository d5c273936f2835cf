"""Whether predictive distributions are as sure as they should be."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from ..comparison.inputs import Input
from ..comparison.rows import Rows
from ..errors import InputError, check_choice, shown
from ..schema import Names

Test: TypeAlias = Literal["pot", "prit", "piet"]


def _read(verb: str, predictions: Any, test: Test, alpha: float, **options: Any) -> Input:
    check_choice("test", test, get_args(Test))
    if not 0 < alpha < 1:
        raise InputError(f"alpha={alpha!r}: give a level between 0 and 1, such as 0.01.")
    return Input(
        verb, predictions, ["pit"], ["pit_smoothed", "n_draws"], maker="predict", **options
    )


def _each_sample(
    rows: Rows, test: Test, describe: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    """Apply `describe` to each model's and group's rows, sorted by the PIT that the test uses."""
    rows.totals()
    smoothed = test != "prit" and "pit_smoothed" in rows.columns
    tables = []
    for model in rows.models:
        own = rows.of(model)
        if (outside := own.filter(~pl.col("pit").is_between(-1e-12, 1 + 1e-12))).height:
            raise InputError(
                f"Model {model!r}: the pit of observation {shown(outside['obs'][0])} is "
                f"{outside['pit'][0]}. A PIT lies in [0, 1]."
            )
        pit = pl.coalesce("pit_smoothed", "pit") if smoothed else pl.col("pit")
        # Beyond all S draws, a PIT is within 1/S of its end; at the very end it would reject alone.
        margin = (
            0.5 / pl.col("n_draws") if not smoothed and "n_draws" in rows.columns else pl.lit(0.0)
        )
        pit = (
            pl.when(pit <= 0)
            .then(margin)
            .when(pit >= 1 - 1e-12)
            .then(1 - margin)
            .otherwise(pit)
            .fill_null(pit)
        )
        own = own.with_columns(pit=pit.clip(0, 1)).sort(*rows.by, "pit", "obs", nulls_last=True)
        for sample in own.partition_by(rows.by) if rows.by else [own]:
            labels = [pl.lit(sample[name][:1]).first() for name in ("model", *rows.by)]
            tables.append(describe(sample).with_columns(labels))
    return pl.concat(tables)


def calibration(
    predictions: Any,
    *,
    test: Test = "pot",
    alpha: float = 0.01,
    by: Names | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> Any:
    """Test whether each model's PITs are uniform, allowing for their dependence.

    Parameters
    ----------
    predictions
        The result of `predict`, or any table with `obs` and `pit`. `"pot"` and `"piet"` use
        `pit_smoothed` where there is one.
    test
        `"pot"` looks at every order statistic, `"prit"` at ranks (for PITs on a coarse grid), and
        `"piet"` at the tails alone.
    alpha
        The level below which a model is `rejected`.
    by, data, unmatched
        As in `compare`.

    Returns
    -------
    DataFrame or LazyFrame
        Per model: `test`, `n_obs`, `p_value` and `rejected`. `pit_ecdf` shows where a model fails.

    References
    ----------
    Tesso and Vehtari (2026), arXiv:2603.02928.

    Examples
    --------
    >>> pit = [0.01, 0.02, 0.04, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 0.97]
    >>> plo.calibration(pl.DataFrame({"obs": range(10), "pit": pit}))["p_value"].round(4).item()
    0.0532
    """
    from ..kernels.uniformity import uniformity

    def describe(sample: pl.DataFrame) -> pl.DataFrame:
        p_value = uniformity(sample["pit"].to_numpy(), test).p_value
        return pl.DataFrame(
            {"test": test, "n_obs": sample.height, "p_value": p_value, "rejected": p_value < alpha}
        )

    table = _read("calibration", predictions, test, alpha, by=by, data=data, unmatched=unmatched)
    schema = {
        "model": pl.String,
        "test": pl.String,
        "n_obs": pl.Int64,
        "p_value": pl.Float64,
        "rejected": pl.Boolean,
    }
    return table.run(lambda rows: _each_sample(rows, test, describe), schema)


def pit_ecdf(
    predictions: Any,
    *,
    test: Test = "pot",
    alpha: float = 0.01,
    at: Literal["observations", "grid"] = "observations",
    by: Names | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> Any:
    """The table behind the ECDF plot of the PITs.

    The band holds with probability 1 − alpha for independent PITs, at up to 100 evenly spaced
    points together. LOO-PITs are dependent, so it is a guide, and `p_value` the test.

    Parameters
    ----------
    predictions, test, alpha, by, data, unmatched
        As in `calibration`.
    at
        `"grid"` gives a row for each of those points, instead of each observation.

    Returns
    -------
    DataFrame or LazyFrame
        Sorted by `pit`: its `ecdf`, the band's `lower` and `upper` limit, and the model's
        `p_value`. Per observation also `shapley`, its share in the test statistic, and
        `highlighted` for those that drive a rejection.

    Examples
    --------
    >>> too_high = pl.DataFrame({"obs": range(50), "pit": np.linspace(0.5, 0.99, 50)})
    >>> plo.pit_ecdf(too_high)["highlighted"].any()
    True
    """
    from ..kernels.uniformity import band, grid, uniformity

    check_choice("at", at, ["observations", "grid"])

    def describe(sample: pl.DataFrame) -> pl.DataFrame:
        u, n = sample["pit"].to_numpy(), sample.height
        p_value, shapley = uniformity(u, test)
        z = grid(n) if at == "grid" else u
        lower, upper = band(n, z, alpha)
        curve = pl.DataFrame(
            {
                "pit": z,
                "ecdf": np.searchsorted(u, z, side="right") / n,
                "lower": lower,
                "upper": upper,
                "p_value": p_value,
            }
        )
        if at == "grid":
            return curve
        return curve.with_columns(
            sample["obs"], shapley=shapley, highlighted=(shapley > 0) & (p_value < alpha)
        )

    table = _read("pit_ecdf", predictions, test, alpha, by=by, data=data, unmatched=unmatched)
    schema: dict[str, Any] = {"model": pl.String, "obs": table.obs_type} | dict.fromkeys(
        ["pit", "ecdf", "lower", "upper", "shapley"], pl.Float64
    )
    schema |= {"highlighted": pl.Boolean, "p_value": pl.Float64}
    if at == "grid":
        schema = {
            name: dtype
            for name, dtype in schema.items()
            if name not in ("obs", "shapley", "highlighted")
        }
    return table.run(lambda rows: _each_sample(rows, test, describe), schema)
