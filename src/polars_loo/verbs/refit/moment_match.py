"""Repairing high Pareto k by moving the draws, without a refit."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_loo.errors import InputError, join_names, shown
from polars_loo.observations import Observations
from polars_loo.pointwise import reliability
from polars_loo.pointwise.reliability import APPROXIMATE, CHAINS_DISAGREE, DRAWS_MISSING, distrusted
from polars_loo.posterior import (
    A_POSTERIOR,
    Floats,
    Posterior,
    density_of,
    is_posterior,
    likelihood_of,
)
from polars_loo.refitting.repair import Flagged, Repair
from polars_loo.refitting.tasks import Task, working_on
from polars_loo.refitting.verdicts import REFIT, checked_threshold, weighted_scores
from polars_loo.schema import Names
from polars_loo.verbs.laziness import lazy_if_input_is

METHOD = "moment_match"
NOT_MATCHED = "moments not matched"
_DRAWS_TO_TEST = 1000


@lazy_if_input_is
def moment_match(
    pointwise: Any,
    posterior: Posterior | dict[str, Posterior],
    *,
    k_threshold: float | None = None,
    max_steps: int = 30,
    group: Names | None = None,
    data: Any = None,
    obs: Names | None = None,
    executor: Executor | None = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Repair unreliable rows by moving the draws towards the posterior without the observation.

    Parameters
    ----------
    pointwise
        The table from `loo`.
    posterior
        The `Posterior` that the table came from, with `log_lik`; or a dict of them, for the
        models to repair.
    k_threshold
        Repair the rows whose k is above this. Default: those that are not `reliable`. If over a
        fifth of a model's rows have a high k, the others are flagged too, and left to `reloo`.
    max_steps
        The most maps to apply for one row.
    group, data, obs
        For a table from `loo(group=...)`: the same columns, the table that has them, and its key.
    executor
        Any `concurrent.futures.Executor`, to repair several rows at once.

    Returns
    -------
    DataFrame or LazyFrame
        The table, with `pareto_k_original`. A row whose draws were moved has the `method`
        `"moment_match"`. One whose k is still high stays unreliable: pass the table to `reloo`.
        After a failure or Ctrl-C, the exception's `partial` is the table as far as repaired.

    References
    ----------
    Paananen, Piironen, Bürkner and Vehtari (2021), Statistics and Computing 31.

    Examples
    --------
    >>> pointwise = plo.loo(plo.example("roaches", models="M_2"))
    >>> repaired = plo.moment_match(pointwise, plo.example_posterior("roaches", "M_2"))
    >>> row = repaired.row(by_predicate=pl.col("method") == "moment_match", named=True)
    >>> row["obs"], round(row["pareto_k_original"], 2), row["reliable"]
    (261, 0.97, True)
    """
    if not isinstance(max_steps, int | np.integer) or max_steps < 1:
        raise InputError(f"max_steps={max_steps!r}: give a whole number from 1.")
    k_threshold = checked_threshold(k_threshold)
    return Repair(
        verb=METHOD,
        what=A_POSTERIOR,
        accepts=is_posterior,
        plan=partial(_plan, k_threshold=k_threshold, max_steps=max_steps),
        k_threshold=k_threshold,
        group=group,
        data=data,
        obs=obs,
        executor=executor,
    )(pointwise, posterior)


def _plan(
    model: str,
    posterior: Posterior,
    _: Observations,
    flagged: list[Flagged],
    k_threshold: float | None,
    max_steps: int,
) -> Iterator[Task]:
    # Moving draws that are not from the posterior would only hide that.
    flagged = [
        one
        for one in flagged
        if one.row["note"] not in (CHAINS_DISAGREE, APPROXIMATE, DRAWS_MISSING)
    ]
    if not (flagged := [one for one in flagged if one.row["method"] != REFIT]):
        return
    if other := {one.row["method"] for one in flagged} - {"psis", METHOD, None}:
        raise InputError(
            f"Model {model!r} was scored by {join_names(sorted(other))}, and moment matching "
            "continues from PSIS on posterior draws. Score it with plo.loo, or use plo.reloo."
        )
    if posterior.log_lik is None:
        raise InputError(
            f"The Posterior of model {model!r} has no log_lik. Give it log_lik(theta, key)."
        )
    with working_on(f"evaluating log_density of model {model!r} at its draws"):
        at_draws = density_of(posterior, model).at_draws(posterior)
        _check_density(model, posterior, at_draws)
    goal = reliability.k_threshold(len(at_draws))
    goal = goal if k_threshold is None else min(goal, k_threshold)
    matcher = _Matcher(model, posterior, at_draws, goal, max_steps)
    for one in flagged:
        place = f"moment matching observation {shown(one.row['obs'])} of model {model!r}"
        yield Task(place, partial(matcher.repair, one))


def _check_density(model: str, posterior: Posterior, at_draws: Floats) -> None:
    from polars_loo.kernels.density_check import disagreement

    every = max(1, len(at_draws) // _DRAWS_TO_TEST)
    thinned = at_draws.reshape(len(posterior.draws), -1)[:, ::every]
    if subject := disagreement(posterior.draws[:, ::every], thinned, density_of(posterior, model)):
        raise InputError(
            f"Model {model!r}: the draws are not from log_density; the two disagree on {subject}. "
            "It must add up the log prior, every observation's log-likelihood and the log Jacobian "
            "of the constraining transform. If it does, check that the sampler converged."
        )


@dataclass(frozen=True)
class _Matcher:
    model: str
    posterior: Posterior
    at_draws: Floats
    k_threshold: float
    max_steps: int

    def repair(self, flagged: Flagged) -> pl.DataFrame:
        """The new row, or none if no map helps."""
        from polars_loo.kernels import matching
        from polars_loo.kernels.importance import smoothed

        posterior, row = self.posterior, flagged.row
        log_density = density_of(posterior, self.model)
        log_lik = likelihood_of(posterior, self.model, row["obs"], flagged.members.to_list())
        values = log_lik.at_draws(posterior)
        r_eff = self._r_eff_if_same_fit(row, values)
        weights = smoothed(-values, r_eff)
        start = matching.Proposal((), posterior.theta, self.at_draws, values, weights)
        end = matching.adapt(start, log_density, log_lik, r_eff, self.k_threshold, self.max_steps)
        if not end.maps:
            return pl.DataFrame()
        found = matching.split_estimate(start, end, log_density, r_eff)
        tail = {"pareto_k": end.weights.pareto_k, "outcome": end.weights.outcome}
        new = {"method": METHOD, "r_eff": r_eff, "n_draws": len(values)}
        scores = weighted_scores([found._asdict() | tail | new])
        if end.falls_short():
            scores = distrusted(scores, pl.col("reliable"), NOT_MATCHED)
        return flagged.replaced(scores)

    def _r_eff_if_same_fit(self, row: dict[str, Any], log_lik: Floats) -> float:
        """Check that `log_lik` at the draws gives back the row."""
        from polars_loo.kernels import psis

        chains, length, _ = self.posterior.draws.shape
        own = psis.loo(log_lik[None], np.full(chains, length), row["r_eff"])
        name = "elpd" if row["lpd"] is None else "lpd"
        found = float(getattr(own, name)[0])
        # Enough for draws that were stored in single precision, or as text with six digits.
        tolerance = 2e-3 + 1e-4 * abs(found)
        if name == "elpd":  # Which depends on the length of the tail.
            tolerance += 3 * own.mcse[0]
        elif row["n_draws"] not in (None, len(log_lik)):  # One of the two was thinned.
            fewer = min(row["n_draws"], len(log_lik)) * own.r_eff[0]
            tolerance += 5 * np.exp(log_lik - found).std() / math.sqrt(fewer)
        if row[name] is None or not abs(found - row[name]) <= tolerance:
            raise InputError(
                f"Model {self.model!r}, observation {shown(row['obs'])}: log_lik at the "
                f"Posterior's draws gives {name} = {found:.6g}, but the table has {row[name]}. "
                "Use the draws that the table came from, keep every constant in log_lik, and "
                "check that it counts observations from the same number as the table."
            )
        return float(own.r_eff[0])
