"""Calibration tests, and the diagnostics of predictions."""

import numpy as np
from scipy import special, stats

import polars_loo as plo
from simulations.models import (
    CHAINS,
    DRAWS,
    as_data,
    log_normal,
    logistic,
    regression,
    with_intercept,
)

NOISE = {
    "normal": stats.norm(),
    "t₅": stats.t(5),
    "skewed": stats.gamma(8, loc=-8),
    "uniform": stats.uniform(-1, 2),
}


def _rejected(log_lik, y_rep, y, **options):
    predictions = plo.predict(log_lik, y_rep, data=as_data(y=y), **options)
    return {"rejected": plo.calibration(predictions, alpha=0.05)["rejected"].item()}


def continuous(rng, noise, n=200, draws=DRAWS):
    design = with_intercept(n, rng.normal(size=n))
    y = design.sum(axis=1) + NOISE[noise].rvs(n, random_state=rng)
    coefficients, sd = regression(rng, design, y, None, draws)
    mean = coefficients @ design.T
    return _rejected(log_normal(y, mean, sd), rng.normal(mean, sd), y)


def binary(rng, slope=1.0, curve=0.0, intercept=-0.5, n=1000):
    """A logistic regression that never has x², and has x only if that matters."""
    x = rng.normal(size=n)
    y = rng.random(n) < special.expit(intercept + slope * x + curve * x**2)
    p = logistic(rng, with_intercept(n, *[x] * bool(slope)), y)
    return _rejected(np.log(np.where(y, p, 1 - p)), 1.0 * (rng.random(p.shape) < p), 1 * y)


def classes(rng, shrinkage, outcome, n=600, groups=12):
    """Four classes whose shares differ by group. The prior is right if `shrinkage` is 1."""
    group = np.arange(n) % groups
    shares = rng.dirichlet(np.ones(4), groups)
    y = (rng.random((n, 1)) > shares[group].cumsum(axis=1)).sum(axis=1)
    seen = np.histogram2d(group, y, (np.arange(groups + 1), np.arange(5)))[0]
    p = rng.gamma(seen + shrinkage, size=(CHAINS, DRAWS, groups, 4))
    p /= p.sum(axis=-1, keepdims=True)
    y_rep = (rng.random((CHAINS, DRAWS, n, 1)) > p.cumsum(axis=-1)[:, :, group, :3]).sum(axis=-1)
    return _rejected(np.log(p[:, :, group, y]), y_rep, y, outcome=outcome)


def counts(rng, rate, n=200):
    """The right Poisson model, whose importance weights are nearly flat."""
    y = rng.poisson(rate, n)
    mean = rng.gamma(y.sum() + 0.5, 1 / n, (CHAINS, 1000, 1))
    y_rep = rng.poisson(mean, (CHAINS, 1000, n))
    predictions = plo.predict(stats.poisson.logpmf(y, mean), y_rep, data=as_data(y=y))
    return {
        "unreliable": plo.metrics(predictions)["n_unreliable"].item() / n,
        "rejected": plo.calibration(predictions, alpha=0.05)["rejected"].item(),
    }
