"""Stacking weights (Yao, Vehtari, Simpson, Gelman 2018), solved to their optimality condition.

With P = exp(elpd) and g = mean(P / mixture) per model, the optimum has every g ≤ 1. This module
is plain NumPy: importing SciPy's optimisers takes longer than solving most problems.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

TOLERANCE = 1e-10
# Few models get any weight, so only those that might are held in memory, this many more at a time.
_ENTRANTS = 32


def stack(elpd: Callable[[Sequence[int]], Floats], totals: Floats) -> tuple[Floats, float]:
    """The weights, and by how much the largest g exceeds 1.

    `elpd` gives the models × observations matrix of some models, and `totals` their sums.
    """
    count = len(totals)
    active, start = np.argsort(-totals, kind="stable")[:_ENTRANTS], np.zeros(count)
    for _ in range(200):
        weights = np.zeros(count)
        weights[active], log_mixture, excess = _solve(elpd(list(active)), start[active])
        gradient = np.zeros(count)
        others = np.delete(np.arange(count), active)
        for first in range(0, len(others), _ENTRANTS):
            chunk = others[first : first + _ENTRANTS]
            with np.errstate(invalid="ignore"):  # Where both are −inf, the ratio counts as 0.
                ratios = np.exp(np.minimum(elpd(list(chunk)) - log_mixture, 600))
            gradient[chunk] = np.nansum(ratios, axis=1) / max(1, np.isfinite(log_mixture).sum())
        # The twin of a model with weight has g = 1, and must come in to get its share.
        entrants = np.argsort(-gradient, kind="stable")[: max(_ENTRANTS, len(active) // 2)]
        entrants = entrants[gradient[entrants] > 1 - 10 * TOLERANCE]
        if not len(entrants):
            break
        # While the objective rises, models without weight can go; after that nothing may cycle.
        rising = gradient.max() > 1 + 10 * TOLERANCE
        active, start = (
            np.concatenate([active[weights[active] > 0] if rising else active, entrants]),
            weights,
        )
    return weights, max(excess, gradient.max() - 1)


def _solve(elpd: Floats, start: Floats) -> tuple[Floats, Floats, float]:
    """The weights of these models alone, the log of their mixture, and its largest g − 1."""
    twins: dict[int, list[int]] = {}
    for model, row in enumerate(elpd):
        twins.setdefault(hash((row + 0.0).tobytes()), []).append(model)
    peak = elpd.max(axis=0)
    possible = np.isfinite(peak)
    if not possible.any():
        return np.full(len(elpd), 1 / len(elpd)), peak, 0.0
    distinct = [models[0] for models in twins.values()]
    densities = elpd[distinct] if possible.all() else elpd[np.ix_(distinct, possible)]
    densities -= peak[possible]
    np.exp(densities, out=densities)
    shares, excess = _maximise(densities, start[distinct] + 0.05 / len(distinct))
    weights = np.zeros(len(elpd))
    for share, models in zip(shares, twins.values(), strict=True):
        weights[models] = share / len(models)
    peak[possible] += np.log(shares @ densities)
    return weights, peak, excess


def _maximise(densities: Floats, weights: Floats) -> tuple[Floats, float]:
    """Newton's method for mean log(w·P) − Σw over w ≥ 0, whose maximum has Σw = 1."""
    n = densities.shape[1]
    ratios = np.empty_like(densities)
    for _ in range(200):
        weights = weights / weights.sum()
        mixture = weights @ densities
        np.multiply(densities, 1 / mixture, out=ratios)
        gradient = ratios.mean(axis=1) - 1
        if gradient.max() <= TOLERANCE and gradient[weights > 0].min() >= -1e3 * TOLERANCE:
            break
        step = _newton_step(ratios @ ratios.T / n, gradient, weights)
        change = step @ ratios
        # A mixture that collapses at one observation would take many steps to recover.
        size = min(1.0, 0.95 / max(-change.min(), 1e-300))
        while (
            size > 1e-12
            and np.log1p(size * change).mean() - size * step.sum()
            < 1e-4 * size * (gradient @ step) - 1e-15
        ):
            size /= 2
        weights = np.maximum(weights + size * step, 0)
    return weights / weights.sum(), float(gradient.max())


def _newton_step(hessian: Floats, gradient: Floats, weights: Floats) -> Floats:
    """Maximise the quadratic model over weights + step ≥ 0, by an active-set method."""
    hessian = hessian + np.diag(1e-12 * (hessian.diagonal() + 1))
    step, free = np.zeros(len(weights)), weights > 0
    for _ in range(10 * len(weights)):
        move = np.zeros(len(weights))
        move[free] = np.linalg.solve(hessian[np.ix_(free, free)], (gradient - hessian @ step)[free])
        falling = np.flatnonzero(weights + step + move < 0)
        if len(falling):
            reach = (weights + step)[falling] / -move[falling]
            step += reach.min() * move
            blocked = falling[reach.argmin()]
            step[blocked], free[blocked] = -weights[blocked], False
            step = np.maximum(step, -weights)
            continue
        step += move
        pull = np.where(free, 0, gradient - hessian @ step)
        if pull.max() <= TOLERANCE / 10:
            break
        free[pull.argmax()] = True
    return step
