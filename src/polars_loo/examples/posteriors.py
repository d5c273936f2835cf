"""Example models as `Posterior`s: their priors, on top of the likelihoods in `studies`."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_loo.errors import InputError, check_choice, shown
from polars_loo.examples import example
from polars_loo.examples.studies import STUDIES, Continuous, Named, Values
from polars_loo.posterior import Posterior

_MODELS = {"roaches": ["M_1", "M_2", "M_3"], "eight_schools": ["pooled", "hierarchical"]}
_POSITIVE = ("shape", "tau")
_COVARIATES = ("sqrt_roach1", "treatment", "senior")
# So many values at a time stay in the CPU's cache.
_BATCH = 2**15


def example_posterior(name: Literal["roaches", "eight_schools"], model: str) -> Posterior:
    """One of the fits of `example`, with its densities, for `moment_match` and `bridge`.

    Parameters
    ----------
    name, model
        `"roaches"` with `"M_1"` (Poisson), `"M_2"` (negative binomial) or `"M_3"` (zero-inflated);
        or `"eight_schools"` with `"pooled"` or `"hierarchical"`. All keep every constant.

    Examples
    --------
    >>> plo.example_posterior("roaches", "M_2")
    Posterior(chains=4, draws=1000, parameters=5, normalized=True)
    """
    check_choice("name", name, _MODELS)
    check_choice("model", model, _MODELS[name])
    table = (
        example(name, "posterior", models=model)
        .filter(~pl.col("parameter").str.starts_with("theta"))
        .pivot("parameter", index=["chain", "draw"], values="value")
        .sort("chain", "draw")
    )
    free = table.drop("chain", "draw").cast(pl.Float64)
    free = free.with_columns(pl.col(name).log() for name in _POSITIVE if name in free.columns)
    data = {column.name: column.to_numpy()[:, None] for column in example(name, "data")}
    densities = _Densities(name, free.columns, data)
    draws = free.to_numpy().reshape(table["chain"].n_unique(), -1, free.width)
    return Posterior(draws, densities.log_density, densities.log_lik, normalized=True)


@dataclass(frozen=True)
class _Densities:
    study: str
    parameters: list[str]
    data: Named

    def _constrained(self, theta: Values) -> dict[str, Values]:
        p = dict(zip(self.parameters, np.ascontiguousarray(theta.T), strict=True))
        p |= {name: np.exp(p[name]) for name in _POSITIVE if name in p}
        effects = [name for name in p if name.startswith("eta")]
        return p | {f"th{name}": p["mu"] + p["tau"] * p[name] for name in effects}

    def _log_lik(self, theta: Values, x: Named) -> Values:
        x = defaultdict(lambda: np.zeros(1), x)  # These models use no spline columns.
        return STUDIES[self.study](x, self._constrained(theta)).log_density(x["y"]).sum(axis=0)

    def log_lik(self, theta: Values, key: Any) -> Values:
        if not (row := self.data["obs"][:, 0] == key).any():
            raise InputError(f"There is no observation {shown(key)}; they run 1…{len(row)}.")
        return self._log_lik(theta, {name: column[row] for name, column in self.data.items()})

    def log_density(self, theta: Values) -> Values:
        p = self._constrained(theta)
        prior = _roaches_prior(self.data, p) if self.study == "roaches" else _schools_prior(p)
        log_jacobian = sum(np.log(p[name]) for name in _POSITIVE if name in p)
        batches = np.array_split(theta, 1 + len(theta) * len(self.data["y"]) // _BATCH)
        log_lik = np.concatenate([self._log_lik(batch, self.data) for batch in batches])
        return prior + log_jacobian + log_lik


def _prior(value: Values, scale: float, mean: float = 0.0, nu: float | None = None) -> Values:
    degrees = None if nu is None else np.array(nu)
    return Continuous(np.array(mean), np.array(scale), degrees).log_density(value)


def _roaches_prior(x: Named, p: Named) -> Values:
    def centred_intercept(part: str) -> Values:
        """The prior is on the intercept at the covariates' means."""
        slopes = (p[f"b_{part}{name}"] * x[name].mean() for name in _COVARIATES)
        return p[f"b_{part}Intercept"] + sum(slopes)

    total = _prior(centred_intercept(""), 4.4, mean=1.11253848764703, nu=3)
    total += sum(_prior(p[name], 1) for name in p if name.endswith(_COVARIATES))
    if "b_zi_Intercept" in p:
        total += _prior(centred_intercept("zi_"), 1)
    if "shape" in p:
        a, b = 0.4, 0.3  # Inverse gamma.
        total += a * math.log(b) - math.lgamma(a) - (a + 1) * np.log(p["shape"]) - b / p["shape"]
    return total


def _schools_prior(p: Named) -> Values:
    if "tau" not in p:
        return _prior(p["mu"], 1e6)
    effects = sum(_prior(p[name], 1) for name in p if name.startswith("eta"))
    return _prior(p["mu"], 10) + _prior(p["tau"], 10) + math.log(2) + effects
