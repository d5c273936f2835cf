"""Convergence diagnostics of parameter draws."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.engine.derived import need_draw_labels
from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Statistic, empty_table, score
from polars_loo.runtime.lazy import eager_or_deferred
from polars_loo.schema import stack_models
from polars_loo.sources import (
    PARAMETERS,
    Block,
    DrawsLike,
    ReadOptions,
    Request,
    is_lazy,
    open_sources,
)

_REPORTED = ("rhat", "ess_bulk", "ess_tail", "mcse_mean", "mcse_sd")
MAX_RHAT, MIN_ESS_PER_CHAIN = 1.01, 100
# The diagnostics make a dozen arrays of this size, which should all stay in the CPU's cache.
_VALUES_AT_ONCE = 2**17


def _columns(block: Block, variable: str, wanted: Sequence[str]) -> Columns:
    from polars_loo.kernels.rhat import Diagnostics

    need_draw_labels(block, "put its draws in order")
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
    return {**columns, "width": width, "n_chains": np.full(len(draws), float(len(chains)))}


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


def convergence(
    posterior: DrawsLike, *, executor: Executor | None = None, **read: Unpack[ReadOptions]
) -> Any:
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
        1.01 or an ESS is under 100 per chain.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16.

    Examples
    --------
    >>> table = plo.convergence(plo.example("eight_schools", "posterior", models="hierarchical"))
    >>> table.filter(parameter="tau").select(pl.col("ess_bulk").round(), "converged").row(0)
    (2056.0, True)
    """
    sources = open_sources(posterior, Request(read, (PARAMETERS,)))
    statistic = diagnostics(PARAMETERS, _REPORTED, unchecked=True)
    schema = _with_verdict(
        stack_models([empty_table(source, statistic) for source in sources])
    ).schema

    def tables(_: pl.Expr | None) -> Iterator[pl.DataFrame]:
        return (_with_verdict(scored.table) for scored in score(sources, statistic, executor))

    return eager_or_deferred("convergence", schema, tables, lazy=is_lazy(posterior))
