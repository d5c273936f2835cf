"""Convergence diagnostics of parameter draws."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.engine.driver import Rules
from polars_loo.engine.results import for_each_source
from polars_loo.engine.statistic import Columns, Statistic, score
from polars_loo.runtime.lazy import is_lazy
from polars_loo.scoring.table import divergences
from polars_loo.sources import PARAMETERS, Block, DrawsLike, ReadOptions, Request, open_sources
from polars_loo.sources.base import Source
from polars_loo.verbs.laziness import lazy_if_input_is

_REPORTED = ("rhat", "ess_bulk", "ess_tail", "mcse_mean", "mcse_sd")
MAX_RHAT, MIN_ESS_PER_CHAIN = 1.01, 100
# The diagnostics make a dozen arrays of this size, which should all stay in the CPU's cache.
_VALUES_AT_ONCE = 2**17


def _columns(block: Block, variable: str, wanted: Sequence[str]) -> Columns:
    from polars_loo.kernels.rhat import Diagnostics

    block.need_draw_order("put its draws in order")
    draws, chains = block.values[variable], block.draws.chain_lengths
    with np.errstate(all="ignore"):
        width = np.ptp(draws, axis=1)
        usable = np.isfinite(width) & (width > 0) & (chains.min() >= 4)
        columns = {name: np.full(len(draws), np.nan) for name in wanted}
        rows, step = np.flatnonzero(usable), max(1, _VALUES_AT_ONCE // draws.shape[1])
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            found = Diagnostics(draws[some], chains)
            for name in wanted:
                columns[name][some] = getattr(found, name)
        if "rhat" in wanted and len(rows) and chains.min() < chains.max():
            columns["rhat"][rows] = np.fmax(
                columns["rhat"][rows], _rhat_of_the_rest(draws[rows], chains)
            )
    return {**columns, "width": width, "n_chains": np.full(len(draws), float(len(chains)))}


def _rhat_of_the_rest(draws: NDArray[np.float64], chains: NDArray[np.int64]) -> NDArray[np.float64]:
    """R-hat needs chains of one length, and cutting them would hide what the longer ones did later.

    So it is also taken of the same number of draws from each, spread over its whole length.
    """
    from polars_loo.kernels.rhat import Diagnostics

    length, starts = int(chains.min()), np.cumsum(chains) - chains
    spread = starts[:, None] + np.linspace(0, chains - 1, length).T.round().astype(np.intp)
    return Diagnostics(draws.take(spread.ravel(), axis=1), np.full(len(chains), length)).rhat


def diagnostics(variable: str, wanted: Sequence[str], *, unchecked: bool = False) -> Statistic:
    compute = partial(_columns, variable=variable, wanted=wanted)
    return Statistic(compute, (*wanted, "width", "n_chains"), Rules(unchecked=unchecked))


def _with_verdict(table: pl.DataFrame) -> pl.DataFrame:
    constant = pl.col("width") == 0
    fault = (
        pl.when(constant).then(None)
        .when(~pl.col("width").is_finite().fill_null(False)).then(pl.lit("not finite"))
        .when(pl.col("ess_bulk").is_null()).then(pl.lit("too few draws"))
        .when(pl.col("rhat") > MAX_RHAT).then(pl.lit(f"rhat > {MAX_RHAT}"))
        .when(pl.min_horizontal("ess_bulk", "ess_tail") < MIN_ESS_PER_CHAIN * pl.col("n_chains"))
        .then(pl.lit(f"ess < {MIN_ESS_PER_CHAIN} per chain"))
    )  # fmt: skip
    note = pl.when(constant).then(pl.lit("constant")).otherwise(fault)
    return table.select(
        "model", pl.col("obs").alias("parameter"), *_REPORTED, converged=fault.is_null(), note=note
    )


@lazy_if_input_is
def convergence(
    posterior: DrawsLike, *, executor: Executor | None = None, **read: Unpack[ReadOptions]
) -> pl.DataFrame | pl.LazyFrame:
    """Whether the chains agree, and how many independent draws they are worth.

    Parameters
    ----------
    posterior
        Parameter draws: a sampler's files or fit, a table with a column per parameter, or a long
        one with `parameter` and `value`. `var=` picks some parameters.
    executor, **read
        As in `loo`.

    Returns
    -------
    DataFrame or LazyFrame
        Per model and `parameter`: the rank-normalised split `rhat`, `ess_bulk`, `ess_tail`,
        `mcse_mean` and `mcse_sd`. `converged` is false, and `note` says why, if R-hat is above
        1.01 or an ESS is under 100 per chain. `diag_sampler` counts the model's divergences.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16.

    Examples
    --------
    >>> table = plo.convergence(plo.example("eight_schools", "posterior", models="hierarchical"))
    >>> table.filter(parameter="tau").select(pl.col("ess_bulk").round(), "converged").row(0)
    (2056.0, True)
    """
    statistic = diagnostics(PARAMETERS, _REPORTED, unchecked=True)

    def checked(source: Source) -> pl.DataFrame:
        table = _with_verdict(score(source, statistic, executor).table)
        return table.with_columns(diag_sampler=divergences(source))

    sources, lazy = open_sources(posterior, Request(read, (PARAMETERS,))), is_lazy(posterior)
    return for_each_source("convergence", sources, checked, lazy=lazy, executor=executor)
