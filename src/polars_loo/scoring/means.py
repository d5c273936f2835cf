"""The columns of a plain mean likelihood: under the full fit, or a fit without the row."""

from functools import partial

import numpy as np

from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Statistic
from polars_loo.pointwise.reliability import CONSTANT, HIGH_MCSE, MAX_MCSE, flagged
from polars_loo.scoring.psis import REff, checked_r_eff, unless_chains_disagree
from polars_loo.sources.base import Block

HELD_OUT_COLUMNS = ("elpd", "mcse", "ess", "r_eff", "note_code", "draws_checksum")


def _lpd(block: Block) -> Columns:
    from polars_loo.kernels.means import means

    return means(block["log_lik"])._asdict()


def lpd_statistic(*, drop_nan: bool = False) -> Statistic:
    return Statistic(_lpd, ["lpd", "variance"], Rules(drop_nan=drop_nan, nan_column="lpd"))


def held_out_columns(block: Block, r_eff: float | None) -> Columns:
    """The log mean likelihood under a fit that did not see the observation, and its error."""
    from polars_loo.kernels.ess import ess
    from polars_loo.kernels.means import means

    log_lik, chains = block["log_lik"], block.chain_lengths
    count, found = len(block.draws), means(log_lik, block.draws.pieces)
    efficiency = np.full(len(log_lik), r_eff or 1.0)
    if r_eff is None and block.draws.ordered:
        sizes = ess(np.exp(log_lik - found.lpd[:, None]), chains)
        efficiency = np.nan_to_num(sizes / (len(chains) * chains.min()), nan=1.0)
    variance = np.maximum(found.squared_weights - 1 / count, 0) / efficiency
    mcse = np.sqrt(np.log1p(variance))
    codes = flagged(mcse > MAX_MCSE, HIGH_MCSE, flagged(found.variance == 0, CONSTANT))
    return {
        "elpd": found.lpd,
        "mcse": mcse,
        "ess": efficiency * count,
        "r_eff": efficiency,
        "note_code": unless_chains_disagree(codes, found.scatter, block.draws),
        "draws_checksum": np.full(len(log_lik), float(block.draws.checksum)),
    }


def held_out_statistic(r_eff: REff = "auto", *, drop_nan: bool = False) -> Statistic:
    compute = partial(held_out_columns, r_eff=checked_r_eff(r_eff))
    rules = Rules(drop_nan=drop_nan, ragged=True, nan_column="elpd")
    return Statistic(compute, HELD_OUT_COLUMNS, rules)
