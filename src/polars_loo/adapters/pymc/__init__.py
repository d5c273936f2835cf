"""A `Posterior` and a `refit` from a PyMC model and its trace."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import polars as pl

from polars_loo.adapters.pymc.model import (
    FlatModel,
    keeps_every_constant,
    one_at_a_time,
    randomly_scored,
)
from polars_loo.adapters.pymc.refit import Elements, PymcRefit, group_of
from polars_loo.engine.driver import Rules as Rules
from polars_loo.engine.statistic import Columns, Statistic, score
from polars_loo.errors import InputError, join_names, require
from polars_loo.observations import Observations
from polars_loo.posterior import Floats, Posterior, Refit
from polars_loo.schema import PRIVATE, Names, names
from polars_loo.schema import obs_of as obs_of
from polars_loo.sources import Request, open_sources
from polars_loo.sources.base import Block

_PROBE_DRAWS = 4


class FromPymc(NamedTuple):
    posterior: Posterior
    refit: Refit


def from_pymc(
    model: Any,
    trace: Any,
    *,
    var: Names | None = None,
    obs: Names | None = None,
    normalized: bool | None = None,
    seed: int | None = 0,
    **sample: Any,
) -> FromPymc:
    """Everything that the repairs, the refits and `bridge` need, from a PyMC fit.

    Parameters
    ----------
    model, trace
        The model, and what `pm.sample` returned for it. The model is copied as it is now.
    var, obs
        The same as for `loo(trace)`, so that the observations have the same keys.
    normalized
        Whether the log density keeps every constant. Default: yes, unless the model has a
        potential, an improper or custom distribution, or a transform that is not the default.
    seed
        For the refits. Each gets a seed of its own, from this and from what it leaves out.
    **sample
        Passed to `pm.sample` in each refit. The numbers of chains and draws default to the trace's.

    Returns
    -------
    posterior, refit
        A named tuple. Both can be pickled, and so be sent to an executor's processes.

    Examples
    --------
    >>> posterior, refit = plo.from_pymc(model, trace, target_accept=0.9)  # doctest: +SKIP
    >>> pointwise = plo.reloo(plo.moment_match(plo.loo(trace), posterior), refit)  # doctest: +SKIP
    """
    require("pymc", "pymc")
    if not hasattr(model, "free_RVs") or (draws := group_of(trace, "posterior")) is None:
        raise InputError(
            "plo.from_pymc takes a pm.Model and then the trace that pm.sample returned, with its "
            f"posterior group. It was given {type(model).__name__} and {type(trace).__name__}."
        )
    if random := randomly_scored(model):
        refuse = partial(_refuse, f"{random}. Fit a model of all the data with an exact likelihood")
        # Draws that pass every check, so that a verb gets as far as the refusal.
        stand_in = np.random.default_rng(0).normal(size=(4, 1000, 1))
        return FromPymc(Posterior(stand_in, refuse, refuse, True), refuse)
    stored = _log_likelihood(model, trace, names(var))
    flat = FlatModel(model, list(stored))
    theta = flat.unconstrained(draws)
    if stored:
        _check_same_model(flat, theta, stored)
    elements = Elements(flat, _positions(trace, stored, var, obs) if stored else None)
    if obstacle := _obstacle(model, theta):
        refuse = partial(
            _refuse, f"{obstacle} for moment matching or bridge sampling, or use plo.reloo"
        )
        posterior = Posterior(np.nan_to_num(theta, posinf=0, neginf=0), refuse, refuse, True)
    else:
        normalized = keeps_every_constant(model) if normalized is None else normalized
        posterior = Posterior(theta, flat.log_density, elements.log_lik, normalized)
    defaults = {"chains": len(theta), "draws": theta.shape[1], "progressbar": False}
    if tune := draws.attrs.get("tuning_steps"):
        defaults["tune"] = int(tune)
    return FromPymc(posterior, PymcRefit(elements, defaults | sample, seed))


def _log_likelihood(model: Any, trace: Any, wanted: Sequence[str]) -> dict[str, Any]:
    """The first few draws of each variable's log-likelihood, labelled as PyMC labels them."""
    import pymc as pm

    first = {"chain": slice(1), "draw": slice(_PROBE_DRAWS)}
    observed, stored = [rv.name for rv in model.observed_RVs], group_of(trace, "log_likelihood")
    wanted = wanted or (observed if stored is None else list(stored.data_vars))
    if unknown := [name for name in wanted if name not in observed]:
        raise InputError(
            f"The model has no observed variable {join_names(unknown)}; it has "
            f"{join_names(observed)}. Choose among those with var=."
        )
    if wanted and (stored is None or not set(wanted) <= set(stored.data_vars)):
        with one_at_a_time:
            stored = pm.compute_log_likelihood(
                trace.isel(**first),
                var_names=wanted,
                model=model,
                extend_inferencedata=False,
                progressbar=False,
            )
    return {name: stored[name].isel(first).transpose("chain", "draw", ...) for name in wanted}


def _check_same_model(flat: FlatModel, theta: Floats, stored: dict[str, Any]) -> None:
    rows = theta[0, :_PROBE_DRAWS]
    ours = flat.log_lik(rows)
    theirs = np.hstack([array.to_numpy().reshape(array.shape[1], -1) for array in stored.values()])
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-4, 1e-3, equal_nan=True):
        raise InputError(
            f"The model does not give back the trace's log-likelihood of {join_names(stored)}. "
            "Pass the model that was sampled, with the data it had then: undo any pm.set_data."
        )


def _positions(
    trace: Any, stored: dict[str, Any], var: Names | None, obs: Names | None
) -> pl.DataFrame:
    """Each element's `obs` and `y`, in the order of `FlatModel.log_lik`.

    The reader of traces is given positions in place of values, so the keys are those of `loo`.
    """
    import xarray as xr

    numbered, start = {}, 0
    for name, array in stored.items():
        positions = start + np.arange(array[0, 0].size, dtype=float).reshape(array.shape[2:])
        numbered[name] = array.copy(data=np.broadcast_to(positions, array.shape))
        start += positions.size
    groups = {name: group_of(trace, name) for name in ("observed_data", "constant_data")}
    tree = xr.DataTree.from_dict(
        {name: group for name, group in groups.items() if group is not None}
        | {"log_likelihood": xr.Dataset(numbered)}
    )
    var = list(stored) if var is None and len(stored) > 1 else var
    options = {name: value for name, value in {"var": var, "obs": obs}.items() if value}

    (source,) = open_sources(tree, Request(options, totals_allowed=True))
    with closing(source):
        table = score(source, Statistic(_first_draw, [PRIVATE])).table.sort(PRIVATE)
        y = Observations.of_source(source, None).y
        return table[["obs"]].with_columns(*[y.beside(table).alias("y")] if y else [])


def _first_draw(block: Block) -> Columns:
    return {PRIVATE: block["log_lik"][:, 0].copy()}


def _obstacle(model: Any, theta: Floats) -> str | None:
    """Why the model has no density on an unconstrained scale."""
    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        return f"The parameter {join_names(discrete)} is discrete. Sum it out of the model"
    if not np.isfinite(theta).all():
        return "Some draws lie exactly on their parameter's bound. Choose a prior that avoids it"
    return None


def _refuse(obstacle: str, *_: Any) -> NoReturn:
    raise InputError(f"{obstacle}.")
