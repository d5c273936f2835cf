"""Importance-weighted moment matching (Paananen, Piironen, Bürkner, Vehtari 2021)."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from polars_loo.kernels.importance import Estimate, Weights, estimate, smoothed
from polars_loo.kernels.jit import Floats

Density = Callable[[Floats], Floats]
_DRAWS_PER_DIMENSION = 10
_ENOUGH_EFFICIENCY = 0.25
_WORTHWHILE_GAIN = 1.03


class Affine(NamedTuple):
    """θ ↦ A(θ − old_mean) + new_mean. `factor` is a lower triangular A, or just its diagonal."""

    old_mean: Floats
    factor: Floats
    new_mean: Floats

    def __call__(self, theta: Floats) -> Floats:
        centred = theta - self.old_mean
        scaled = centred * self.factor if self.factor.ndim == 1 else centred @ self.factor.T
        return scaled + self.new_mean

    def inverse(self) -> Affine:
        factor = 1 / self.factor if self.factor.ndim == 1 else np.linalg.inv(self.factor)
        return Affine(self.new_mean, np.asarray(factor, float), self.old_mean)

    def log_det(self) -> float:
        return float(np.log(self.factor if self.factor.ndim == 1 else self.factor.diagonal()).sum())


class Proposal(NamedTuple):
    """The posterior draws after some maps, with their weights as draws without the observation."""

    maps: tuple[Affine, ...]
    theta: Floats
    log_density: Floats
    log_lik: Floats
    weights: Weights

    def falls_short(self) -> bool:
        """Whether the weights still put some parameter's mean over one sd from the draws'."""
        centred = (self.theta - self.theta.mean(axis=0))[:, np.ptp(self.theta, axis=0) > 0]
        return bool((np.abs(np.exp(self.weights.log) @ centred) > centred.std(axis=0)).any())


def candidate_maps(theta: Floats, weights: Floats) -> Iterator[Affine]:
    """Maps that give the draws their weighted mean; then variances too; then covariances too."""
    count, dimension = theta.shape
    mean, weighted_mean = theta.mean(axis=0), weights @ theta
    yield Affine(mean, np.ones(dimension), weighted_mean)

    plain, weighted = theta - mean, theta - weighted_mean
    ratio = np.ones(dimension)
    varies = np.ptp(theta, axis=0) > 0
    np.divide(weights @ weighted**2, (plain**2).mean(axis=0), out=ratio, where=varies)
    if (ratio > 0).all():
        yield Affine(mean, np.sqrt(ratio), weighted_mean)

    divisor = 1 - weights @ weights
    if count < _DRAWS_PER_DIMENSION * dimension or divisor <= 0:
        return
    try:
        old = np.linalg.cholesky(plain.T @ plain / (count - 1))
        new = np.linalg.cholesky((weighted.T * weights) @ weighted / divisor)
    except np.linalg.LinAlgError:
        return
    yield Affine(mean, new @ np.linalg.inv(old), weighted_mean)


def _improves(new: Weights, old: Weights, k_threshold: float) -> bool:
    lowers_k = old.exceed(k_threshold) and not new.pareto_k >= old.pareto_k
    return lowers_k or _WORTHWHILE_GAIN * new.log_variance() < old.log_variance()


def adapt(
    start: Proposal,
    log_density: Density,
    log_lik: Density,
    r_eff: float,
    k_threshold: float,
    max_steps: int,
) -> Proposal:
    """Take the first map that lowers k, again and again, until k is low enough or none helps.

    The paper stops there. But draws that are still several sd short of their target can show a low
    k, and give an estimate that is off by many times its error. So while a few draws hold most of
    the weight, maps that even out the log weights are taken too.
    """

    def is_done(weights: Weights) -> bool:
        return not weights.exceed(k_threshold) and weights.efficiency() >= _ENOUGH_EFFICIENCY

    def moved(current: Proposal, move: Affine) -> Proposal:
        theta = move(current.theta)
        density, likelihood = log_density(theta), log_lik(theta)
        with np.errstate(invalid="ignore"):
            weights = smoothed(density - likelihood - start.log_density, r_eff)
        return Proposal((*current.maps, move), theta, density, likelihood, weights)

    current = start
    while not is_done(current.weights) and len(current.maps) < max_steps:
        for move in candidate_maps(current.theta, np.exp(current.weights.log)):
            tried = moved(current, move)
            if _improves(tried.weights, current.weights, k_threshold):
                current = tried
                break
        else:
            break
    return current


def split_estimate(start: Proposal, end: Proposal, log_density: Density, r_eff: float) -> Estimate:
    """Use half of the draws moved and half as they were, as draws from the mixture of both.

    The moved draws suit the denominator of the estimate, and the others its numerator.
    """
    half = len(start.theta) // 2
    origins = start.theta[half:]
    for move in reversed(end.maps):
        origins = move.inverse()(origins)
    # Every other density is known already: a moved draw came from a posterior draw.
    at_origin = np.concatenate([start.log_density[:half], log_density(origins)])
    density = np.concatenate([end.log_density[:half], start.log_density[half:]])
    log_lik = np.concatenate([end.log_lik[:half], start.log_lik[half:]])
    log_det = sum(move.log_det() for move in end.maps)
    with np.errstate(invalid="ignore"):
        log_ratios = density - log_lik - np.logaddexp(density, at_origin - log_det)
    return estimate(smoothed(log_ratios, r_eff).log, log_lik, r_eff)
