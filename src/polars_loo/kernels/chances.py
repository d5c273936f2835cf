"""Whether events happen as often as their leave-one-out probabilities say."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]

_DEGREE = 3


def chances_p(happened: NDArray[np.bool_], p: Floats, p_eff: Floats, ess: Floats) -> float:
    """A score test of the errors y − p against a cubic in the log odds of p.

    Each p was fitted to the other rows, and so leans away from its own y: where p hardly varies,
    that is all there is to see. The variance allows for it by `p_eff`, and by `ess` for the noise
    of a p that counts draws.
    """
    p = np.clip(p, 0.5 / (ess + 1), 1 - 0.5 / (ess + 1))
    errors, variances, log_odds = happened - p, p * (1 - p), special.logit(p)
    centred = log_odds - np.average(log_odds, weights=variances)
    scale = max(np.sqrt(np.average(centred**2, weights=variances)), 1e-6)
    # Far log odds are drawn in, so that a few rows cannot carry the test.
    shrink = 1 / np.sqrt(1 + (centred / (3 * scale)) ** 2)
    basis = np.vander(centred / scale * shrink, _DEGREE + 1, increasing=True).T
    slopes = np.zeros_like(basis)
    slopes[1:] = np.arange(1, _DEGREE + 1)[:, None] * basis[:-1] * shrink**3 / scale
    # With the observed squares in it, one rare event is no proof by itself.
    covariance = basis * (variances + errors**2) / 2 @ basis.T + slopes * p_eff @ slopes.T
    noise = slopes @ (1 / ess)
    covariance += np.outer(noise, noise)
    spread = np.sqrt(covariance.diagonal()) + 1e-100
    sizes, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    scores, kept = axes.T @ (basis @ errors / spread), sizes > 1e-9
    return float(special.chdtrc(kept.sum(), (scores[kept] ** 2 / sizes[kept]).sum()))
