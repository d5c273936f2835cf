"""Standard errors, `p_worse` and `possibly_best`."""

import numpy as np
import polars as pl
from scipy.signal import lfilter

import polars_loo as plo
from simulations.models import as_data, log_normal, regression, regression_log_lik, with_intercept


def _of(model, comparison):
    return comparison.row(by_predicate=pl.col("model") == model, named=True)


def _pair(pointwise, **options):
    return _of("b", plo.compare(pointwise, baseline="a", weights=None, **options))


def nested(rng, n, slope):
    """With and without a predictor. The truth is how each fit scores on endless new data."""
    x = rng.normal(size=n)
    y, designs = slope * x + rng.normal(size=n), {"a": with_intercept(n), "b": with_intercept(n, x)}
    draws = {name: regression_log_lik(rng, design, y) for name, design in designs.items()}
    new, weights = np.polynomial.hermite_e.hermegauss(20)
    truth = {}
    for name, design in designs.items():
        inverse, points = np.linalg.inv(design.T @ design), with_intercept(20, new)
        points = points[:, : len(inverse)]
        variance = 1 + np.einsum("ij,jk,ik->i", points, inverse, points)
        squares = 1 + (slope * new - points @ inverse @ design.T @ y) ** 2
        truth[name] = -weights @ (np.log(variance) + squares / variance)
    found = _pair(plo.loo(draws))
    is_sure = max(found["p_worse"], 1 - found["p_worse"]) > 0.95
    right = (found["elpd_diff"] > 0) == (truth["b"] > truth["a"])
    flagged = found["diag_diff"] is not None
    return found | {
        "wrong and unflagged": bool(is_sure and not right and not flagged),
        "right if flagged": right if is_sure and flagged else None,
    }


def clustered(rng, sizes):
    """The predictor and part of the noise are shared within each group."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    x, shared = rng.normal(size=(2, len(sizes)))[:, group]
    y, n = x + 0.6 * shared + 0.8 * rng.normal(size=len(group)), len(group)
    designs = {"a": with_intercept(n), "b": with_intercept(n, x)}
    pointwise = plo.loo({k: regression_log_lik(rng, d, y, None) for k, d in designs.items()})
    found = _pair(pointwise, cluster="group", data=as_data(group=group))
    keyed = pointwise.with_columns(
        obs=pl.struct("obs", group=pl.lit(pl.Series(group)).gather("obs"))
    )
    plain = _pair(keyed)
    return found | {
        "plain se_diff": plain["se_diff"],
        "named": "clustered by group" in (plain["diag_diff"] or ""),
    }


def series(rng, correlation, steps=250, history=50):
    """Two models that both ignore the serial dependence of their errors."""
    x, errors = lfilter(
        [(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=(2, steps + 99))
    )[:, 99:]
    y = 0.7 * x + errors

    def refit_of(design):
        def refit(keys):
            past = np.delete(np.arange(steps), keys["obs"].to_numpy())
            return log_normal(y, regression(rng, design[past], y[past])[0] @ design.T)

        return refit

    refits = {"a": refit_of(with_intercept(steps)), "b": refit_of(with_intercept(steps, x))}
    return _pair(plo.lfo(refits, as_data(y=y), history=history))


def subsampled(rng, tail, size=4000, n=400):
    """Normal models of noise with a t distribution. The truth is `loo` of every row."""
    x = rng.normal(size=(2, size))
    y = x[0] + 0.1 * x[1] + rng.standard_t(tail, size)
    designs = {"a": with_intercept(size, x[0]), "b": with_intercept(size, *x)}
    draws = {name: regression_log_lik(rng, d, y, None, 100) for name, d in designs.items()}
    truth = _pair(plo.loo(draws))
    found = _pair(plo.loo_subsample(draws, n=n, seed=int(rng.integers(2**31))))
    return {
        "total": abs(found["elpd"] - truth["elpd"]) <= 2 * found["se_subsample"],
        "difference": abs(found["elpd_diff"] - truth["elpd_diff"])
        <= 2 * found["se_diff_subsample"],
    }


def equal_models(rng, count, n=300):
    """Each model has one of so many predictors, all of which matter equally."""
    x = rng.normal(size=(count, n))
    y = x.sum(axis=0) + rng.normal(size=n)
    draws = {
        f"m{i}": regression_log_lik(rng, with_intercept(n, own), y, None, 100)
        for i, own in enumerate(x)
    }
    table = plo.compare(plo.loo(draws), weights=None)
    return {
        "dropped": not table["possibly_best"].all(),
        "sure loser": table["p_worse"].max() > 0.975,
    }
