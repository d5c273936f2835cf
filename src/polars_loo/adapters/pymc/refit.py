"""Leaving observations out of a PyMC model, by their keys."""

import multiprocessing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_loo.adapters.pymc.model import FlatModel, one_at_a_time
from polars_loo.errors import InputError, join_names, shown
from polars_loo.posterior import Floats
from polars_loo.schema import PRIVATE, obs_of
from polars_loo.sources import DrawsLike
from polars_loo.sources.function import from_function


def group_of(trace: Any, name: str) -> Any:
    """A group of a DataTree or of an InferenceData, as a Dataset."""
    group: Any = getattr(trace, name, None)
    return group.to_dataset() if hasattr(group, "to_dataset") else group


@dataclass(frozen=True)
class Elements:
    """The elements of the observed variables, by key."""

    flat: FlatModel
    keys: pl.DataFrame | None

    def table(self) -> pl.DataFrame:
        if self.keys is None:
            raise InputError(
                "The model has no observed variable, so nothing can be left out. Write its "
                "likelihood with observed=, not as a pm.Potential."
            )
        return self.keys.with_row_index("position")

    @cached_property
    def _index(self) -> dict[Any, int]:
        return {_hashable(key): at for at, key in enumerate(self.table()["obs"].to_list())}

    def position(self, key: Any) -> int:
        if (found := self._index.get(_hashable(key))) is None:
            raise InputError(
                f"The model has no observation {shown(key)}; its keys are "
                f"{join_names(self.table()['obs'], len(self._index), most=3)}. Give plo.from_pymc "
                "the same var= and obs= as plo.loo, and use those keys."
            )
        return found

    def log_lik(self, theta: Floats, key: Any) -> Floats:
        return self.flat.log_lik(theta, [self.position(key)])[:, 0]


def _hashable(key: Any) -> Any:
    return frozenset(key.items()) if isinstance(key, dict) else key


@dataclass(frozen=True)
class PymcRefit:
    elements: Elements
    sample: dict[str, Any]
    seed: int | None

    def __call__(self, keys: pl.DataFrame) -> DrawsLike:
        import pymc as pm

        table, flat = self.elements.table(), self.elements.flat
        obs = keys["obs"] if "obs" in keys and keys["obs"].dtype == pl.Struct else obs_of(keys)
        positions = np.array(sorted({self.elements.position(key) for key in obs.to_list()}), int)
        left_out = np.isin(np.arange(table.height), positions)
        rng = np.random.default_rng(None if self.seed is None else [self.seed, *(positions + 1)])
        # A daemon, such as a worker of Dask, may not start processes.
        defaults = {"cores": 1} if multiprocessing.current_process().daemon else {}
        with one_at_a_time:
            options = {"random_seed": int(rng.integers(2**30)), **defaults, **self.sample}
            trace = pm.sample(model=flat.without(left_out), **options)
        draws = group_of(trace, "posterior")
        # PyMC swallows Ctrl-C, and returns the draws that it has.
        if any(draws.sizes[axis] < (options[f"{axis}s"] or 0) for axis in ("chain", "draw")):
            raise KeyboardInterrupt
        theta = flat.unconstrained(draws)
        stacked = theta.reshape(-1, theta.shape[2])
        self._check_no_bound_stayed(stacked, left_out)
        log_lik = flat.log_lik(stacked).reshape(*theta.shape[:2], -1)
        rows = table.rename({"position": PRIVATE})
        return from_function(_columns, rows, log_lik, dims=("chain", "draw", "obs"))

    def _check_no_bound_stayed(self, theta: Floats, left_out: Any) -> None:
        """A term of −inf cannot be cancelled: look for one just beyond the draws."""
        with np.errstate(all="ignore"):
            beyond = self.elements.flat.log_lik(theta + (theta - theta.mean(axis=0)) / 2)
        possible = np.isfinite(beyond[:, ~left_out]).all(axis=1)
        if len(bounding := np.flatnonzero(np.isneginf(beyond[possible]).any(axis=0))):
            raise InputError(
                f"Observation {join_names(self.elements.table()['obs'][bounding])} is impossible "
                "under some parameters that the other observations allow, so cancelling its term "
                "does not leave it out. Write a refit that drops it from the data."
            )


def _columns(rows: pl.DataFrame, log_lik: Floats) -> Floats:
    return log_lik[..., rows[PRIVATE].to_numpy()]
