"""The optimal bridge between a posterior and a normal (Meng and Wong 1996; Gronau et al. 2017)."""

import math
from typing import NamedTuple

import numpy as np

from polars_loo.kernels.ess import ess
from polars_loo.kernels.importance import log_mean_exp, smoothed
from polars_loo.kernels.jit import Floats, Ints
from polars_loo.kernels.matching import Affine, Density

MAX_STEPS = 1000


class Bridge(NamedTuple):
    log_marginal: float
    mcse: float
    pareto_k_proposal: float
    pareto_k_posterior: float
    ess: float
    iterations: int
    converged: bool


class _Ratios(NamedTuple):
    """log(posterior / normal) at the draws from each, and the posterior's share of the draws."""

    at_posterior: Floats
    at_proposal: Floats
    share: float

    def terms(self, log_r: float) -> tuple[Floats, Floats]:
        """The logs of the terms in the numerator and in the denominator of the next r."""
        log_share, rest = math.log(self.share), math.log1p(-self.share) + log_r
        return (
            self.at_proposal - np.logaddexp(log_share + self.at_proposal, rest),
            -np.logaddexp(log_share + self.at_posterior, rest),
        )

    def iterate(self, log_r: float, tolerance: float) -> tuple[float, int, bool]:
        """The fixed point; failing that, the geometric mean of the last two values."""
        for count in range(1, MAX_STEPS + 1):
            numerator, denominator = self.terms(log_r)
            previous, log_r = log_r, log_mean_exp(numerator) - log_mean_exp(denominator)
            if abs(log_r - previous) < tolerance or not math.isfinite(log_r):
                return log_r, count, math.isfinite(log_r)
        return (previous + log_r) / 2, MAX_STEPS, False


def fit_normal(theta: Floats) -> Affine:
    """The map from a standard normal to the draws' moments. LinAlgError if they are collinear."""
    if not np.ptp(theta, axis=0).all():
        raise np.linalg.LinAlgError
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(theta, rowvar=False)))
    if (factor.diagonal() < 1e-6 * theta.std(axis=0)).any():
        raise np.linalg.LinAlgError
    return Affine(np.zeros(theta.shape[1]), factor, theta.mean(axis=0))


def _effective(rows: Floats, chains: Ints) -> float:
    sizes = ess(np.ascontiguousarray(rows), chains)
    return float(np.median(np.nan_to_num(sizes, nan=rows.shape[1])))


def bridge(
    draws: Floats, at_draws: Floats, normal: Affine, log_density: Density, rng: np.random.Generator
) -> Bridge:
    """From (chain, draw, parameter) draws that played no part in fitting the normal."""
    theta, chains = draws.reshape(-1, draws.shape[2]), np.full(len(draws), draws.shape[1])
    count, dimension = theta.shape

    def log_normal(z: Floats) -> Floats:
        return -((z**2).sum(axis=1) + dimension * math.log(2 * math.pi)) / 2 - normal.log_det()

    noise = rng.standard_normal(theta.shape)
    at_posterior = at_draws.ravel() - log_normal(normal.inverse()(theta))
    at_proposal = log_density(normal(noise)) - log_normal(noise)
    centre, size = float(np.median(at_posterior)), _effective(theta.T, chains)
    ratios = _Ratios(at_posterior - centre, at_proposal - centre, size / (size + count))

    log_r, steps, converged = ratios.iterate(math.log(0.5), 1e-10)
    if not math.isfinite(log_r):
        return Bridge(math.nan, math.nan, math.inf, math.inf, size, steps, False)
    if not converged:
        log_r, more, converged = ratios.iterate(log_r, 1e-4)
        steps += more

    # The error is that of Frühwirth-Schnatter (2004), with each term relative to its mean.
    logs = ratios.terms(log_r)
    numerator, denominator = (np.exp(terms - log_mean_exp(terms)) for terms in logs)
    denominator_size = _effective(denominator[None], chains)
    variance = numerator.var(ddof=1) / count + denominator.var(ddof=1) / denominator_size
    return Bridge(
        log_marginal=log_r + centre,
        mcse=math.sqrt(math.log1p(variance)),
        pareto_k_proposal=smoothed(logs[0]).pareto_k,
        pareto_k_posterior=smoothed(logs[1], denominator_size / count).pareto_k,
        ess=size,
        iterations=steps,
        converged=converged,
    )
