"""Whether predictive distributions are as sure as they should be."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_loo.errors import InputError, check_choice
from polars_loo.pointwise.inputs import over_pointwise
from polars_loo.pointwise.table import Pointwise
from polars_loo.runtime.threads import threaded_map
from polars_loo.schema import Names
from polars_loo.verbs.check.calibration_tests import FOR_TESTS, STEP, Sample, Test, tested
from polars_loo.verbs.laziness import lazy_if_input_is


def _over_samples(
    verb: str,
    predictions: Any,
    describe: Callable[[Sample], list[pl.Series]],
    schema: Callable[[pl.Schema], dict[str, Any]],
    test: Test,
    alpha: float,
    **options: Any,
) -> Any:
    check_choice("test", test, Test)
    if not 0 < alpha < 1:
        raise InputError(f"alpha={alpha!r}: give a level between 0 and 1, such as 0.01.")
    compute = partial(_each_sample, test=test, describe=describe)
    return over_pointwise(
        verb,
        predictions,
        compute,
        schema,
        ["pit"],
        FOR_TESTS,
        maker="predict",
        comparing=False,
        **options,
    )


def _each_sample(
    rows: Pointwise, test: Test, describe: Callable[[Sample], list[pl.Series]]
) -> pl.DataFrame:
    """The columns that `describe` gives for each model and group, stacked."""

    def groups() -> Iterator[pl.DataFrame]:
        for own in (rows.collect(rows.of(model)) for model in rows.models):
            yield from (
                own.sort(rows.by, nulls_last=True).partition_by(rows.by) if rows.by else [own]
            )

    def table(group: pl.DataFrame) -> pl.DataFrame:
        columns = describe(tested(group, test))
        labels = [group[name].new_from_index(0, len(columns[0])) for name in ("model", *rows.by)]
        return pl.DataFrame([*labels, *columns])

    # Threads share out the samples, unless those are tiny, or have parts to share out.
    together = STEP // 16 <= rows.first.height <= STEP
    return pl.concat(list((threaded_map if together else map)(table, groups())))


@lazy_if_input_is
def calibration(
    predictions: Any,
    *,
    test: Test = "auto",
    alpha: float = 0.01,
    by: Names | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame | pl.LazyFrame:
    """Test whether each model's predictions are as sure as they should be.

    Parameters
    ----------
    predictions
        The result of `predict`, or any table with `obs` and `pit`. `"pot"` and `"piet"` use
        `pit_smoothed` where there is one.
    test
        By default, the one for the kind of outcome. Probabilities are tested against how often
        their events happen: `"binary"`, `"classes"` or `"ordered"`. The PITs of quantities get
        `"pot+piet+shape"`, and PITs without a `y` get `"pot"`. To test the PITs in one way, pass
        `"pot"`, which looks at every order statistic, `"prit"` for ranks (for PITs on a coarse
        grid), or `"piet"` for the tails alone.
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

    def describe(sample: Sample) -> list[pl.Series]:
        row = {
            "test": sample.test,
            "n_obs": len(sample.pit),
            "p_value": sample.p_value,
            "rejected": sample.p_value < alpha,
        }
        return [pl.Series(name, [value]) for name, value in row.items()]

    schema = {
        "model": pl.String,
        "test": pl.String,
        "n_obs": pl.Int64,
        "p_value": pl.Float64,
        "rejected": pl.Boolean,
    }
    return _over_samples(
        "calibration",
        predictions,
        describe,
        lambda _: schema,
        test,
        alpha,
        by=by,
        data=data,
        unmatched=unmatched,
    )


@lazy_if_input_is
def pit_ecdf(
    predictions: Any,
    *,
    test: Test = "auto",
    alpha: float = 0.01,
    at: Literal["observations", "grid"] = "observations",
    by: Names | None = None,
    data: Any = None,
    unmatched: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame | pl.LazyFrame:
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
    from polars_loo.kernels.uniformity import band, grid, shapley

    check_choice("at", at, ["observations", "grid"])

    def describe(sample: Sample) -> list[pl.Series]:
        n, p_value = len(sample.pit), sample.p_value
        z = grid(n) if at == "grid" else sample.pit
        lower, upper = band(n, z, alpha)
        ecdf = np.searchsorted(sample.pit, z, side="right") / n
        columns: dict[str, Any] = {"pit": z, "ecdf": ecdf, "lower": lower, "upper": upper}
        columns["p_value"] = np.full(len(z), p_value)
        if at == "observations":
            shares = shapley(sample.pointwise.mid_p)
            columns |= {"obs": sample.obs, "shapley": shares}
            columns["highlighted"] = (shares > 0) & (max(p_value, sample.p_of_pits) < alpha)
        return [pl.Series(name, values) for name, values in columns.items()]

    def schema(given: pl.Schema) -> dict[str, Any]:
        curve: dict[str, Any] = dict.fromkeys(["pit", "ecdf", "lower", "upper"], pl.Float64)
        if at == "observations":
            curve = {"obs": given["obs"], **curve, "shapley": pl.Float64, "highlighted": pl.Boolean}
        return {"model": pl.String, **curve, "p_value": pl.Float64}

    return _over_samples(
        "pit_ecdf",
        predictions,
        describe,
        schema,
        test,
        alpha,
        by=by,
        data=data,
        unmatched=unmatched,
    )
