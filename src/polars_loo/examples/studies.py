"""The likelihood of each example model. Arrays broadcast to observations × draws."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
Named = Mapping[str, Values]


@dataclass
class Continuous:
    """Normal, or Student's t with `nu` degrees of freedom."""

    mean: Values
    scale: Values
    nu: Values | None = None

    def log_density(self, y: Values) -> Values:
        squares = ((y - self.mean) / self.scale) ** 2
        if (nu := self.nu) is None:
            return -squares / 2 - np.log(self.scale) - math.log(2 * math.pi) / 2
        from scipy.special import betaln

        return (
            -(nu + 1) / 2 * np.log1p(squares / nu)
            - np.log(self.scale * np.sqrt(nu))
            - betaln(nu / 2, 0.5)
        )

    def simulate(self, rng: np.random.Generator, shape: tuple[int, int]) -> Values:
        noise = rng.standard_normal(shape) if self.nu is None else rng.standard_t(self.nu, shape)
        return self.mean + self.scale * noise


@dataclass
class Counts:
    """Poisson, or negative binomial with `shape`; with a probability `zero` of an extra 0."""

    rate: Values
    shape: Values | None
    zero: Values

    @property
    def mean(self) -> Values:
        return (1 - self.zero) * self.rate

    def log_density(self, y: Values) -> Values:
        from scipy.special import gammaln

        if (r := self.shape) is None:
            count = y * np.log(self.rate) - self.rate
        else:
            count = (
                gammaln(y + r)
                - gammaln(r)
                - r * np.log1p(self.rate / r)
                - y * np.log1p(r / self.rate)
            )
        count = count - gammaln(y + 1) + np.log1p(-self.zero)
        with np.errstate(divide="ignore"):
            return np.where(y == 0, np.logaddexp(count, np.log(self.zero)), count)

    def simulate(self, rng: np.random.Generator, shape: tuple[int, int]) -> Values:
        rate = self.rate if self.shape is None else rng.gamma(self.shape, self.rate / self.shape)
        return rng.poisson(rate) * (rng.random(shape) >= self.zero)


def _milk(x: Named, p: Named) -> Continuous:
    mean = (
        p["b_Intercept"]
        + p.get("b_neocortex", 0) * x["neocortex"]
        + p.get("b_logmass", 0) * x["log_mass"]
    )
    return Continuous(mean, p["sigma"])


def _sleepstudy(x: Named, p: Named) -> Continuous:
    def coefficient(term: str) -> Values:
        own = (p.get(f"r_Subject[{subject},{term}]", 0) for subject in x["Subject"].flat)
        return np.array([p[f"b_{term}"] + offset for offset in own])

    mean = coefficient("Intercept") + coefficient("Days") * x["Days"]
    return Continuous(mean, p["sigma"], p.get("nu"))


def _roaches(x: Named, p: Named) -> Counts:
    def predictor(part: str) -> Values:
        terms = {f"b_{part}{name}": x[name] for name in ("sqrt_roach1", "treatment", "senior")}
        terms[f"bs_{part}ssqrt_roach1_1"] = x["x"]
        terms |= {f"s_{part}ssqrt_roach1_1[{i}]": x[f"z{i}"] for i in range(1, 9)}
        slopes = sum(p[name] * column for name, column in terms.items() if name in p)
        return p[f"b_{part}Intercept"] + np.log(x["exposure2"]) + slopes

    zero = 1 / (1 + np.exp(-predictor("zi_"))) if "b_zi_Intercept" in p else np.zeros(1)
    return Counts(np.exp(predictor("")), p.get("shape"), zero)


def _eight_schools(x: Named, p: Named) -> Continuous:
    effects = [p.get(f"theta[{obs}]", p["mu"]) for obs in x["obs"].flat]
    return Continuous(np.array(effects), x["sigma"])


STUDIES: dict[str, Callable[[Named, Named], Continuous | Counts]] = {
    "milk": _milk,
    "sleepstudy": _sleepstudy,
    "roaches": _roaches,
    "eight_schools": _eight_schools,
}
