"""A predictive density by PSIS, for ratios that are not simply one over the likelihood."""

import math
from typing import NamedTuple

import numpy as np

from polars_loo.kernels import psis
from polars_loo.kernels.jit import Floats

_UNDERFLOW = 1e-280


class Weights(NamedTuple):
    log: Floats
    """Normalised."""
    pareto_k: float
    """NaN when none is called for."""
    outcome: float

    def exceed(self, limit: float) -> bool:
        return self.pareto_k > limit

    def log_variance(self) -> float:
        """Steadier than k or the efficiency, which rest on the few largest weights."""
        return float(self.log.var()) if np.isfinite(self.log).all() else math.inf

    def efficiency(self) -> float:
        """The share of the draws that the weights leave effective."""
        return float(1 / (len(self.log) * np.exp(2 * self.log).sum()))


class Estimate(NamedTuple):
    elpd: float
    mcse: float
    ess: float


def log_sum_exp(x: Floats) -> float:
    high = float(x.max())
    return high + math.log(np.exp(x - high).sum()) if math.isfinite(high) else high


def log_mean_exp(x: Floats) -> float:
    return log_sum_exp(x) - math.log(len(x))


def smoothed(log_ratios: Floats, r_eff: float = 1.0) -> Weights:
    """PSIS in logs. A ratio that is not finite gets no weight."""
    finite = np.isfinite(log_ratios)
    if not finite.any():
        return Weights(np.full(len(log_ratios), np.nan), math.inf, psis.FIT_FAILED)
    log_ratios = np.where(finite, log_ratios, -np.inf)
    (weights,), (k,), (outcome,) = psis.smooth(log_ratios[None], r_eff)
    # A weight that underflows still counts when its likelihood is as large as it is small.
    held = weights > _UNDERFLOW
    least = np.where(held, weights, np.inf).argmin()
    log_weights = log_ratios - log_ratios[least] + math.log(weights[least])
    np.log(weights, out=log_weights, where=held)
    return Weights(log_weights, float(k), float(outcome))


def estimate(log_weights: Floats, log_lik: Floats, r_eff: float) -> Estimate:
    """The log of the weighted mean likelihood, and its Monte Carlo error."""
    terms = np.full(len(log_lik), -np.inf)
    np.add(log_weights, log_lik, out=terms, where=log_weights > -np.inf)
    elpd, weights = log_sum_exp(terms), np.exp(log_weights)
    variance = ((np.exp(terms - elpd) - weights) ** 2).sum() / r_eff
    return Estimate(elpd, math.sqrt(math.log1p(variance)), r_eff / (weights**2).sum())
