"""Stacking weights (Yao, Vehtari, Simpson, Gelman 2018), solved to their optimality condition.

With P = exp(elpd) and g = mean(P / mixture) per model, the optimum has every g ≤ 1. This module
is plain NumPy: importing SciPy's optimisers takes longer than solving most problems.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

TOLERANCE = 1e-10
# Few models get any weight, so only those that might are held in memory, this many more at a time.
_ENTRANTS = 32
_IN_CACHE = 2**15


def stack(
    elpd: Callable[[Sequence[int]], Floats], totals: Floats, counts: Floats | None = None
) -> tuple[Floats, float]:
    """The weights, and by how much the largest g exceeds 1.

    `elpd` gives the models × observations matrix of some models, and `totals` their sums. `counts`
    says how many observations each column stands for.
    """
    count = len(totals)
    active, start = np.argsort(-totals, kind="stable")[:_ENTRANTS], np.zeros(count)
    for _ in range(200):
        weights = np.zeros(count)
        weights[active], log_mixture, excess = _solve(elpd(list(active)), start[active], counts)
        gradient = np.zeros(count)
        others = np.delete(np.arange(count), active)
        for first in range(0, len(others), _ENTRANTS):
            chunk = others[first : first + _ENTRANTS]
            with np.errstate(invalid="ignore"):  # Where both are −inf, the ratio counts as 0.
                ratios = np.exp(np.minimum(elpd(list(chunk)) - log_mixture(), 600))
            mass = np.isfinite(log_mixture()) * (1.0 if counts is None else counts)
            gradient[chunk] = np.nan_to_num(ratios, copy=False) @ mass / max(1, mass.sum())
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


def _twins(elpd: Floats) -> list[list[int]]:
    """The models, with those that have the same scores together."""
    kinds: dict[float, list[list[int]]] = {}
    for model, row in enumerate(elpd):
        alike = kinds.setdefault(row.sum(), [])
        if same := [twins for twins in alike if np.array_equal(elpd[twins[0]], row)]:
            same[0].append(model)
        else:
            alike.append([model])
    return sorted(twins for alike in kinds.values() for twins in alike)


def _solve(
    elpd: Floats, start: Floats, counts: Floats | None
) -> tuple[Floats, Callable[[], Floats], float]:
    """The weights of these models alone, the log of their mixture, and its largest g − 1.

    `elpd` is overwritten.
    """
    twins, peak = _twins(elpd), elpd.max(axis=0)
    possible = np.isfinite(peak)
    if not possible.any():
        return np.full(len(elpd), 1 / len(elpd)), lambda: peak, 0.0
    distinct = [models[0] for models in twins]
    densities = elpd if len(distinct) == len(elpd) else elpd[distinct]
    if possible.all():
        densities -= peak
    else:
        densities = densities.compress(possible, axis=1) - peak[possible]
    np.exp(densities, out=densities)
    mass = np.ones(densities.shape[1]) if counts is None else counts[possible]
    shares, excess = _maximise(densities, mass, start[distinct] + 0.05 / len(distinct))
    weights = np.zeros(len(elpd))
    for share, models in zip(shares, twins, strict=True):
        weights[models] = share / len(models)

    @cache
    def log_mixture() -> Floats:
        peak[possible] += np.log(shares @ densities)
        return peak

    return weights, log_mixture, excess


def _maximise(densities: Floats, mass: Floats, weights: Floats) -> tuple[Floats, float]:
    """Newton's method for mean log(w·P) − Σw over w ≥ 0, whose maximum has Σw = 1."""
    count, n = densities.shape
    if n >= 16_000:  # The answer for a sample leaves only the last few steps to take.
        weights = _maximise(densities[:, ::16].copy(), mass[::16], weights)[0] + 1e-3 / count
    mass = mass / mass.sum()
    root = np.sqrt(mass)
    width = max(256, _IN_CACHE // count)
    parts = [slice(start, start + width) for start in range(0, n, width)]
    for _ in range(200):
        weights = weights / weights.sum()
        inverse = np.reciprocal(weights @ densities)
        gradient = densities @ (inverse * mass) - 1
        if gradient.max() <= TOLERANCE and gradient[weights > 0].min() >= -1e3 * TOLERANCE:
            break
        scale = inverse * root
        ratios = (densities[:, part] * scale[part] for part in parts)
        hessian = reduce(np.add, (some @ some.T for some in ratios))
        step = _newton_step(hessian, gradient, weights)
        change = step @ densities
        change *= inverse
        size = _step_size(change, mass, step.sum(), float(gradient @ step))
        weights = np.maximum(weights + size * step, 0)
    return weights / weights.sum(), float(gradient.max())


def _step_size(change: Floats, mass: Floats, growth: float, slope: float) -> float:
    """How much of a step to take that changes each observation's mixture by these fractions."""
    fall = -change.min()
    # A mixture that collapses at one observation would take many steps to recover.
    size = min(1.0, 0.95 / max(fall, 1e-300))
    # While no mixture is halved, the quadratic model is close enough to guarantee a gain.
    while size * fall > 0.5:
        if np.log1p(size * change) @ mass - size * growth >= 1e-4 * size * slope - 1e-15:
            break
        size /= 2
    return size


def _newton_step(hessian: Floats, gradient: Floats, weights: Floats) -> Floats:
    """Maximise the quadratic model over weights + step ≥ 0, by an active-set method."""
    hessian = hessian + np.diag(1e-12 * (hessian.diagonal() + 1))
    step, free = np.zeros(len(weights)), weights > 0
    for _ in range(10 * len(weights)):
        move = np.zeros(len(weights))
        move[free] = np.linalg.solve(hessian[free][:, free], (gradient - hessian @ step)[free])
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
