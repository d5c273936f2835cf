"""The pointwise columns of importance sampling."""

import math
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Statistic
from polars_loo.errors import InputError
from polars_loo.pointwise.reliability import CHAINS_DISAGREE, flagged, k_threshold, note_code
from polars_loo.sources.base import Block, DrawIndex

type REff = Literal["auto"] | float

PSIS_COLUMNS = ("elpd", "p_eff", "lpd", "mcse", "pareto_k", "ess", "r_eff", "note_code")


def checked_r_eff(r_eff: Any) -> float | None:
    """None stands for "auto"."""
    if isinstance(r_eff, str) and r_eff == "auto":
        return None
    if not isinstance(r_eff, Real) or not 0 < float(r_eff) < math.inf:
        raise InputError(
            f'r_eff={r_eff!r}: give "auto" or one positive number; 1 means independent draws.'
        )
    return float(r_eff)


def unless_chains_disagree(codes: Any, scatter: NDArray[Any], draws: DrawIndex) -> NDArray[Any]:
    """No other diagnostic means anything if the draws are not from the posterior."""
    from polars_loo.kernels.agreement import limit

    return flagged(scatter > limit(draws.pieces), CHAINS_DISAGREE, codes)


def psis_columns(
    block: Block,
    r_eff: float | None,
    *,
    smoothing: bool = True,
    weights: NDArray[np.float64] | None = None,
) -> Columns:
    from polars_loo.kernels import psis

    draws = block.draws
    found = psis.loo(
        block["log_lik"],
        draws.chain_lengths,
        r_eff or (None if draws.ordered else 1.0),
        edges=draws.pieces,
        smoothing=smoothing,
        weights=weights,
    )
    # Raw ratios have infinite variance from k = 0.5.
    threshold = min(k_threshold(len(draws)), 1.0 if smoothing else 0.5)
    codes = note_code(found.pareto_k, found.outcome, len(draws), threshold)
    return {
        **found._asdict(),
        "p_eff": found.lpd - found.elpd,
        "note_code": unless_chains_disagree(codes, found.scatter, draws),
    }


def psis_statistic(r_eff: REff, *, drop_nan: bool = False, smoothing: bool = True) -> Statistic:
    compute = partial(psis_columns, r_eff=checked_r_eff(r_eff), smoothing=smoothing)
    return Statistic(compute, PSIS_COLUMNS, Rules(drop_nan=drop_nan, nan_column="elpd"))


def weighted_columns(
    log_lik: NDArray[np.float64], weights: NDArray[np.float64], r_eff: Any
) -> Columns:
    """The scores under weights that come from elsewhere than each row's own likelihood."""
    from polars_loo.kernels.means import means
    from polars_loo.kernels.weighted import scores

    found, lpd = scores(log_lik, weights, r_eff), means(log_lik).lpd
    return {**found._asdict(), "lpd": lpd, "p_eff": lpd - found.elpd}
