"""A PyMC model as functions of one flat, unconstrained vector."""

import math
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.posterior import Floats

# Compiled functions keep their buffers, and compiling changes global settings.
one_at_a_time = threading.RLock()

_UNNORMALIZED = {"Flat", "HalfFlat", "CAR", "ICAR", "CustomDist", "CustomSymbolicDist"}


class FlatModel:
    """A copy of the model as it is now, which can be pickled. It compiles on first use."""

    def __init__(self, model: Any, observed: Sequence[str]) -> None:
        import cloudpickle

        self._pickled, self._observed = cloudpickle.dumps(model), list(observed)
        self._shapes: list[tuple[int, ...]] = []
        self._compiled: dict[str, Callable[[Floats], Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}

    def copy(self) -> Any:
        return pickle.loads(self._pickled)

    def unconstrained(self, posterior: Any) -> Floats:
        """The (chain, draw, parameter) draws of a posterior group, on the sampler's own scale."""
        model = self.copy()
        if missing := [rv.name for rv in model.free_RVs if rv.name not in posterior]:
            raise InputError(
                f"The trace has no draws of {join_names(missing)}. Pass the trace of this model, "
                "sampled without var_names=."
            )
        arrays = [
            posterior[rv.name].transpose("chain", "draw", ...).to_numpy().astype(rv.dtype)
            for rv in model.free_RVs
        ]
        chains, draws = arrays[0].shape[:2]
        with one_at_a_time, np.errstate(all="ignore"):
            forward = _forward(model)
            rows = [forward(*(np.asarray(a[i]) for a in arrays)) for i in np.ndindex(chains, draws)]
        self._shapes = [np.shape(value) for value in rows[0]]
        flat = [np.concatenate([np.ravel(value) for value in row]) for row in rows]
        return np.array(flat, dtype=float).reshape(chains, draws, -1)

    def log_density(self, theta: Floats) -> Floats:
        return self._rows("density", theta, slice(None))[:, 0]

    def log_lik(self, theta: Floats, positions: Any = slice(None)) -> Floats:
        """Of the observed variables' elements, laid end to end: a row for each row of theta."""
        return self._rows("terms", theta, positions)

    def _rows(self, name: str, theta: Floats, positions: Any) -> Floats:
        with one_at_a_time:
            if name not in self._compiled:
                model = self.copy()
                output = model.logp().ravel() if name == "density" else self._terms(model)
                self._compiled[name] = self._compile(model, output)
            function = self._compiled[name]
            return np.array([function(row)[positions] for row in np.array(theta, float, order="C")])

    def _terms(self, model: Any) -> Any:
        import pytensor.tensor as pt

        terms = model.logp([model[name] for name in self._observed], sum=False)
        return pt.concatenate([_plain(term).ravel() for term in terms])

    def _compile(self, model: Any, output: Any) -> Callable[[Floats], Any]:
        import pytensor.tensor as pt
        from pymc.pytensorf import compile as compile_function
        from pytensor.graph.replace import graph_replace

        theta, start, parts = pt.dvector("theta"), 0, {}
        for rv, shape in zip(model.free_RVs, self._shapes, strict=True):
            value, stop = model.rvs_to_values[rv], start + math.prod(shape)
            part = theta[start:stop].reshape(shape).astype(value.dtype)
            parts[value], start = _like(value, part), stop
        output = graph_replace(output, parts, strict=False)
        return compile_function([theta], output, on_unused_input="ignore")

    def without(self, left_out: NDArray[np.bool_]) -> Any:
        """A model in which a potential cancels these elements' terms of the log density."""
        import pymc as pm
        import pytensor
        import pytensor.tensor as pt

        # As a shared variable, the mask leaves the compiled code the same for every refit.
        mask = pytensor.shared(left_out, shape=left_out.shape)
        with self.copy() as model:
            pm.Potential("polars_loo_left_out", -pt.where(mask, self._terms(model), 0).sum())
        return model


def _plain(variable: Any) -> Any:
    """Variables from `pymc.dims` have named axes."""
    return variable.values if hasattr(variable.type, "dims") else variable


def _like(value: Any, tensor: Any) -> Any:
    if not hasattr(value.type, "dims"):
        return tensor
    from pytensor.xtensor import as_xtensor

    return as_xtensor(tensor, dims=value.type.dims)


def _forward(model: Any) -> Callable[..., Any]:
    """From the free variables' values to unconstrained ones. Bounds may depend on other values."""
    from pymc.pytensorf import compile as compile_function
    from pytensor.graph.replace import clone_replace

    given = {rv: rv.type() for rv in model.free_RVs}
    outputs = []
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        outputs.append(_plain(rv if transform is None else transform.forward(rv, *rv.owner.inputs)))
    known = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    outputs = clone_replace(outputs, given | known, rebuild_strict=False)
    return compile_function(list(given.values()), outputs, on_unused_input="ignore")


def keeps_every_constant(model: Any) -> bool:
    """Whether the log density is known to integrate to the marginal likelihood."""
    return (
        not model.potentials
        and not _UNNORMALIZED & _distributions_within(model.basic_RVs)
        and all(_is_transformed_as_usual(model, rv) for rv in model.free_RVs)
    )


def _distributions_within(variables: Sequence[Any]) -> set[str]:
    """Components count too, such as the first step of a random walk."""
    from pytensor.graph import ancestors

    ops = [variable.owner.op for variable in ancestors(variables) if variable.owner]
    kinds = {kind for op in ops for kind in type(getattr(op, "core_op", op)).__mro__}
    return {kind.__name__.removesuffix("RV") for kind in kinds}


def _is_transformed_as_usual(model: Any, rv: Any) -> bool:
    """One like `ordered` cuts the prior without renormalising; a circular one repeats it."""
    from pymc.distributions.transforms import _default_transform

    if (transform := model.rvs_to_transforms[rv]) is None:
        return True
    usual = _default_transform(rv.owner.op, rv)
    return type(transform) is type(usual) and transform.name != "circular"


def randomly_scored(model: Any) -> str | None:
    """Why the model's log density is not the likelihood of its data, if it is not."""
    kinds = _distributions_within(
        [*model.basic_RVs, *map(model.rvs_to_values.get, model.observed_RVs)]
    )
    causes = {
        "Simulator": "pm.Simulator has no likelihood, only a random distance to the data",
        "MinibatchOp": "pm.Minibatch scores a random part of the data at each evaluation",
        "MinibatchRandomVariable": "total_size= scales the likelihood up to data that it has not "
        "seen",
    }
    return next((cause for kind, cause in causes.items() if kind in kinds), None)
