"""A model as draws and two functions, and the checks that they belong together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, shown
from polars_loo.sources.arrays import MAX_CHAINS

Floats = NDArray[np.float64]
type Refit = Callable[[pl.DataFrame], Any]
"""Fits the model without some keys, and returns every observation's log-likelihood."""

A_POSTERIOR = "a plo.Posterior"


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """What `moment_match` and `bridge` need to know of a model. `from_pymc` builds one for you.

    Parameters
    ----------
    draws
        Draws on the unconstrained scale (log σ, not σ), shaped (chain, draw, parameter).
    log_density
        `log_density(theta)` gives log prior + log-likelihood + the log Jacobian of the
        constraining transform, for each row of the (n, parameter) array `theta`.
    log_lik
        `log_lik(theta, key)` gives the log-likelihood of one observation for each row. `key` is
        its `obs` in the pointwise table: a dict if that is a Struct. Only `moment_match` needs it.
    normalized
        Your word that the priors are proper and that `log_density` drops no constant. Only
        `bridge` needs it.

    Examples
    --------
    A normal mean with a standard normal prior:

    >>> y = np.array([0.3, -0.4, 1.2, 0.8])
    >>> def log_lik(theta, key):
    ...     return -0.5 * (y[key] - theta[:, 0]) ** 2 - 0.5 * np.log(2 * np.pi)
    >>> def log_density(theta):
    ...     prior = -0.5 * theta[:, 0] ** 2 - 0.5 * np.log(2 * np.pi)
    ...     return prior + sum(log_lik(theta, key) for key in range(4))
    >>> draws = np.random.default_rng(1).normal(y.sum() / 5, 5**-0.5, size=(4, 1000, 1))
    >>> plo.Posterior(draws, log_density, log_lik, normalized=True)
    Posterior(chains=4, draws=1000, parameters=1, normalized=True)
    """

    draws: Floats
    log_density: Callable[[Floats], Any]
    log_lik: Callable[[Floats, Any], Any] | None = None
    normalized: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "draws", _checked_draws(self.draws))
        if not callable(self.log_density) or not (self.log_lik is None or callable(self.log_lik)):
            raise InputError(
                "log_density and log_lik must be functions, log_density(theta) and "
                "log_lik(theta, key), since they are evaluated away from the draws."
            )
        if not isinstance(self.normalized, bool | np.bool_):
            raise InputError(f"normalized={self.normalized!r}: give True or False.")

    def __repr__(self) -> str:
        chains, draws, parameters = self.draws.shape
        return f"Posterior({chains=}, {draws=}, {parameters=}, normalized={self.normalized})"

    @property
    def theta(self) -> Floats:
        """The draws as rows, chain after chain."""
        return self.draws.reshape(-1, self.draws.shape[2])


def is_posterior(model: Any) -> bool:
    return isinstance(model, Posterior)


def _checked_draws(given: Any) -> Floats:
    try:
        draws = np.array(given, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A Posterior's draws are an array of numbers, not {type(given).__name__}. Stack the "
            "parameters into the shape (chain, draw, parameter)."
        ) from error
    if draws.ndim != 3 or not draws.size or len(draws) > min(MAX_CHAINS, draws.shape[1] - 1):
        raise InputError(
            f"A Posterior's draws have shape {draws.shape}, which is not (chain, draw, parameter), "
            f"with at most {MAX_CHAINS} chains and more draws than chains. For one chain pass "
            "draws[None]; for one parameter, draws[..., None]."
        )
    if len(odd := np.argwhere(~np.isfinite(draws))):
        chain, draw, parameter = odd[0]
        raise InputError(
            f"Parameter {parameter} is {draws[chain, draw, parameter]} in chain {chain}, draw "
            f"{draw}. Draws must be finite: check the transform to the unconstrained scale."
        )
    draws.flags.writeable = False
    return draws


@dataclass(frozen=True)
class Checked:
    """One of the user's functions, held to its contract."""

    function: Callable[[Floats], Any]
    name: str

    def _values(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            values = np.array(self.function(theta.copy()), dtype=float)
        if values.shape != (len(theta),):
            raise InputError(
                f"{self.name} returned shape {values.shape} for theta of shape {theta.shape}. "
                f"Return one value for each row of theta: shape ({len(theta)},)."
            )
        return values

    def __call__(self, theta: Floats) -> Floats:
        """Away from the draws, a value that is not finite means that the point is impossible."""
        values = self._values(theta)
        return np.where(np.isfinite(values), values, -np.inf)

    def at_draws(self, posterior: Posterior) -> Floats:
        theta = posterior.theta
        values = self._values(theta)
        if len(odd := np.flatnonzero(~np.isfinite(values))):
            chain, draw = divmod(int(odd[0]), posterior.draws.shape[1])
            raise InputError(
                f"{self.name} is {values[odd[0]]} at chain {chain}, draw {draw}, and must be "
                "finite at every draw. Check that it takes the unconstrained parameters, in the "
                "order of the draws' last axis."
            )
        some = np.array([values.argmax(), 0, values.argmin()])
        if not np.allclose(self._values(theta[some]), values[some], rtol=1e-4, atol=1e-3):
            raise InputError(
                f"{self.name} gave different values for the same rows of theta. Compute each "
                "value from its own row alone, with nothing random."
            )
        return values


def density_of(posterior: Posterior, model: str) -> Checked:
    return Checked(posterior.log_density, f"Model {model!r}: log_density")


def likelihood_of(posterior: Posterior, model: str, obs: Any, members: list[Any]) -> Checked:
    """The log-likelihood of a row of a pointwise table: one observation, or a group's sum."""
    log_lik = posterior.log_lik
    assert log_lik is not None
    return Checked(
        lambda theta: sum(np.asarray(log_lik(theta.copy(), key), float) for key in members),
        f"Model {model!r}: log_lik of observation {shown(obs)}",
    )
