"""Monte Carlo errors, and the diagnostics of draws."""

import numpy as np
import polars as pl
from scipy import stats
from scipy.signal import lfilter

import polars_loo as plo
from simulations.models import CHAINS, DRAWS, log_normal


def _chains(rng, correlation, draws, *shape):
    """Standard normal draws, each of which follows the last."""
    noise = rng.normal(size=(CHAINS, draws, *shape))
    noise[:, 1:] *= (1 - correlation**2) ** 0.5
    return lfilter([1], [1, -correlation], noise, axis=1)


def monte_carlo(rng, conflict=0.0, correlation=0.0, n=50):
    """The mean of normal data, under a prior that is worth n observations `conflict` away."""
    y, weight = rng.normal(size=n), n if conflict else 0.01
    total, precision = y.sum() + weight * conflict, n + weight
    mean = total / precision + _chains(rng, correlation, 1000, 1) / precision**0.5
    exact = log_normal(y, (total - y) / (precision - 1), (1 + 1 / (precision - 1)) ** 0.5)
    pointwise = plo.loo(log_normal(y, mean))
    errors = pointwise["elpd"].to_numpy() - exact
    return {
        "rows": (abs(errors) <= 2 * pointwise["mcse"].to_numpy()).mean(),
        "total": bool(abs(errors.sum()) <= 2 * (plo.summary(pointwise)["mcse"].item() or np.inf)),
    }


def bridge(rng, correlation, size=5):
    """Log-gamma parameters, whose normalised density has the log marginal likelihood 0."""
    draws = stats.loggamma.ppf(stats.norm.cdf(_chains(rng, correlation, DRAWS * 2, size)), 3)
    posterior = plo.Posterior(
        draws, lambda x: (3 * x - np.exp(x) - np.log(2)).sum(axis=-1), normalized=True
    )
    found = plo.bridge(posterior, seed=int(rng.integers(2**31))).row(0, named=True)
    return {"covered": abs(found["log_marginal"]) <= 2 * found["mcse"]}


def healthy_chains(rng, draws, correlation, n=20_000):
    """Every observation has a parameter of its own, so each is another chance of a false alarm."""
    log_lik = log_normal(rng.normal(size=n), 0.3 * _chains(rng, correlation, draws, n))
    return {"alarms": (plo.loo(log_lik)["note"] == "chains disagree").sum() / n}


def repaired(rng, spread, n=30):
    """An effect for each observation. Without its observation, it is drawn from its prior."""
    y = rng.normal(0, (1 + spread**2) ** 0.5, n)
    kept = spread**2 / (1 + spread**2)

    def refit(keys):
        seen = ~np.isin(np.arange(n), keys["obs"].to_list())
        noise = rng.normal(size=(CHAINS, 1000, n))
        return log_normal(y, np.where(seen, kept * y + kept**0.5 * noise, spread * noise))

    table = plo.reloo(plo.loo(refit(pl.DataFrame({"obs": []}))), refit).sort("obs")
    errors = table["elpd"].to_numpy() - log_normal(y, 0, (1 + spread**2) ** 0.5)
    return {"error": errors.sum(), "refitted": (table["method"] == "refit").mean()}
