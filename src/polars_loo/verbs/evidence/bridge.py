"""The log marginal likelihood, by bridge sampling."""

from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polars_loo.errors import InputError, ReliabilityWarning, warn
from polars_loo.pointwise.reliability import (
    CHAINS_DISAGREE,
    FEW_DRAWS,
    HIGH_MCSE,
    MAX_MCSE,
    k_threshold,
)
from polars_loo.posterior import A_POSTERIOR, Posterior, density_of, is_posterior
from polars_loo.refitting.tasks import Task, by_model, run_tasks

if TYPE_CHECKING:
    from polars_loo.kernels.bridge import Bridge

EVIDENCE = pl.Schema(
    {
        "model": pl.String,
        "log_marginal": pl.Float64,
        "mcse": pl.Float64,
        "pareto_k_proposal": pl.Float64,
        "pareto_k_posterior": pl.Float64,
        "ess": pl.Float64,
        "n_draws": pl.Int64,
        "iterations": pl.Int64,
        "reliable": pl.Boolean,
        "note": pl.String,
    }
)
OTHER_DENSITY = "draws are not from log_density"
NOT_CONVERGED, HEAVY_TAIL = "iteration did not converge", "heavy-tailed terms"
_MIN_ESS = 50


def bridge(
    posterior: Posterior | dict[str, Posterior],
    *,
    seed: int | None = 0,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """Estimate the log marginal likelihood, log p(y), by bridge sampling.

    A normal is fitted to the first half of each chain, and bridged to the second halves.

    Parameters
    ----------
    posterior
        A `Posterior` with `normalized=True`, or a dict of name → `Posterior`.
    seed
        For the draws from the normal.
    executor
        Any `concurrent.futures.Executor`, to work on several models at once.

    Returns
    -------
    DataFrame
        A row per model: `log_marginal` and its `mcse`; the Pareto k of the terms that are averaged
        over the normal's draws (`pareto_k_proposal`) and the posterior's (`pareto_k_posterior`);
        the `ess` of the second halves; `n_draws`, `iterations`, `reliable` and `note`.

    References
    ----------
    Meng and Wong (1996), Statistica Sinica 6.
    Gronau et al. (2017), Journal of Mathematical Psychology 81.

    Examples
    --------
    >>> evidence = plo.bridge(plo.example_posterior("eight_schools", "pooled"))
    >>> evidence["log_marginal"].round(1).item()
    -42.1
    """
    models = by_model(posterior, is_posterior, A_POSTERIOR, "bridge")
    for name, model in models.items():
        if not model.normalized:
            raise InputError(
                f"Model {name!r} is not marked as normalized. A marginal likelihood needs proper "
                "priors and a log_density with every constant and Jacobian; Stan's lp__ drops "
                "constants. If yours has them all, pass normalized=True to plo.Posterior or "
                "plo.from_pymc."
            )
    order = pl.col("model").cast(pl.Enum(list(models)))
    table = run_tasks(
        "plo.bridge",
        [
            Task(f"bridge sampling model {name!r}", partial(_evidence, name, model, seed))
            for name, model in models.items()
        ],
        lambda parts: pl.concat(parts).sort(order),
        executor=executor,
        advice="Call plo.bridge for the other models, and concatenate.",
    )
    return warn_of_doubtful(table)


def warn_of_doubtful(evidence: pl.DataFrame) -> pl.DataFrame:
    if (doubtful := evidence.filter(~pl.col("reliable"))).height:
        causes = (f"{model!r} ({note})" for model, note in doubtful["model", "note"].iter_rows())
        warn(
            f"The marginal likelihood of model {', '.join(causes)} cannot be trusted. Check that "
            "log_density is the density of the draws, with its Jacobian, and then draw more.",
            ReliabilityWarning,
        )
    return evidence


def _evidence(model: str, posterior: Posterior, seed: int | None) -> pl.DataFrame:
    from polars_loo.kernels import agreement
    from polars_loo.kernels import bridge as kernel
    from polars_loo.kernels.density_check import disagreement

    draws, log_density = posterior.draws, density_of(posterior, model)
    chains, length, dimension = draws.shape
    half = length // 2
    if chains * half <= dimension:
        raise InputError(
            f"Model {model!r} has {chains * length:,} draws of {dimension:,} parameters, too few "
            "to fit a normal to half of them. Draw many times more."
        )
    try:
        normal = kernel.fit_normal(draws[:, :half].reshape(-1, dimension))
    except np.linalg.LinAlgError:
        raise InputError(
            f"Model {model!r}: a parameter is constant, or a linear function of the others. Keep "
            "only the free parameters in the draws, on the unconstrained scale."
        ) from None
    at_draws = log_density.at_draws(posterior).reshape(chains, length)
    # A stream of its own, in case the draws were simulated with the same seed.
    (rng,) = np.random.default_rng(seed).spawn(1)
    found = kernel.bridge(draws[:, half:], at_draws[:, half:], normal, log_density, rng)
    other_density = disagreement(draws, at_draws, log_density)
    note = OTHER_DENSITY if other_density else _doubt(found, chains * (length - half))
    if agreement.disagree(
        posterior.theta.T, agreement.pieces(np.full(chains, length), split=True)
    ).any():
        note = CHAINS_DISAGREE
    row = {"model": model, "n_draws": chains * length, "reliable": note is None, "note": note}
    return pl.DataFrame([row | found._asdict()], EVIDENCE).fill_nan(None)


def _doubt(found: Bridge, n_terms: int) -> str | None:
    limit = k_threshold(n_terms)
    causes = {
        NOT_CONVERGED: not found.converged,
        FEW_DRAWS: found.ess < _MIN_ESS,
        HIGH_MCSE: found.mcse > MAX_MCSE,
        HEAVY_TAIL: found.pareto_k_proposal > limit or found.pareto_k_posterior > limit,
    }
    return next((cause for cause, applies in causes.items() if applies), None)
