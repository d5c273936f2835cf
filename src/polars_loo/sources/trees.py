"""xarray trees and ArviZ's InferenceData: which variables of which groups are meant."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from ..errors import InputError, listed
from .base import Source
from .columns import SPELLINGS, find_column
from .labelled import Labelled
from .request import PARAMETERS, Request
from .tiles import Cube, Tiles
from .variables import is_parameter, no_variable

_ROOT = ""
# Where each variable belongs. Converters also leave them, by name, in the other groups.
_HOME = {"log_lik": "log_likelihood", "y_rep": "posterior_predictive", PARAMETERS: "posterior"}
_ELSEWHERE = ("posterior", "posterior_predictive", "sample_stats", _ROOT)

_Variables = dict[str, Any]


def is_tree(source: Any) -> bool:
    """Going by what it offers, since neither xarray nor ArviZ need be installed."""
    kind = type(source)
    from_xarray = any(base.__module__.startswith("xarray") for base in kind.__mro__)
    return (from_xarray and hasattr(kind, "coords")) or callable(getattr(kind, "groups", None))


def _groups(tree: Any, lead: str) -> dict[str, _Variables]:
    """The DataArrays of each group by name. A lone dataset is the group that is wanted."""
    if not hasattr(tree, "data_vars") and hasattr(tree, "dims"):
        return {_HOME.get(lead, _ROOT): {str(tree.name or lead): tree}}
    if hasattr(tree, "children"):
        found = {name: node.to_dataset() for name, node in tree.children.items()}
        found[tree.name if tree.name in _HOME.values() else _ROOT] = tree.to_dataset()
    elif hasattr(tree, "data_vars"):
        found = {_ROOT: tree}
    else:
        wanted = {*_HOME.values(), *_ELSEWHERE, "observed_data"}
        found = {name: getattr(tree, name) if name in wanted else {} for name in tree.groups()}
    return {name: {str(key): group[key] for key in group} for name, group in found.items()}


class _Finder:
    def __init__(self, groups: Mapping[str, _Variables], request: Request, label: str) -> None:
        self.groups, self.request, self.label = groups, request, label

    def home(self, role: str) -> _Variables:
        return self.groups.get(_HOME.get(role, "?"), {})

    def by_name(self, role: str, spellings: list[str]) -> Any:
        for group in self.home(role), *(self.groups.get(name, {}) for name in _ELSEWHERE):
            if name := find_column(group, spellings, self.label):
                return group[name]
        return None

    def leading(self) -> _Variables:
        """The variables whose elements are the observations or parameters."""
        role = self.request.variables[0]
        wanted, home = self.request.named(role), self.home(role)
        home = home or (self.groups[_ROOT] if list(self.groups) == [_ROOT] else {})
        if wanted:
            # The predictive draws of `y` are not its log-likelihood, though the name is the same.
            shadowed = self.groups.get("posterior_predictive", {}) if role != "y_rep" else {}
            found = {name: home.get(name, self.by_name(role, [name])) for name in wanted}
            for name, array in found.items():
                if array is None or (role != "y_mean" and array is shadowed.get(name)):
                    raise no_variable(self.label, name, list(home or self.home(PARAMETERS)))
            return found
        if role == PARAMETERS and home:
            kept = pl.DataFrame({"name": list(home)}).filter(is_parameter(pl.first()))["name"]
            if len(kept):
                return {name: home[name] for name in kept}
        elif len(self.home(role)) > 1:
            raise self._several(role, home)
        elif len(home) == 1 and role in _HOME and not self._named_otherwise(role, home):
            return home
        elif (array := self.by_name(role, list(SPELLINGS[role]))) is not None:
            return {str(array.name): array}
        elif len(home) > 1:
            raise self._several(role, home)
        raise self.lacking(role, "var")

    def _named_otherwise(self, role: str, variables: _Variables) -> bool:
        others = [
            name for other in ("log_lik", "y_rep") if other != role for name in SPELLINGS[other]
        ]
        return find_column(variables, others, self.label) is not None

    def _several(self, role: str, home: _Variables) -> InputError:
        return InputError(
            f"{self.label} has several variables for {role}: {listed(sorted(home), most=20)}. "
            "Choose one with var=, or give a list to count them as separate observations."
        )

    def lacking(self, role: str, option: str) -> InputError:
        remedy = {
            "log_lik": "Add it, as pm.compute_log_likelihood does, or name the variable",
            "y_rep": "Add it, as pm.sample_posterior_predictive does, or name the variable",
        }.get(role, "Name the variable")
        what = f"{_HOME[role]} draws that fit" if role in _HOME else f"variable {role!r}"
        groups = listed([name for name in self.groups if name], most=12)
        return InputError(
            f"{self.label} has no {what}; its groups are {groups}. {remedy} with {option}=."
        )

    def beside(self, role: str, name: str, position: int, count: int) -> Any:
        """The variable in another role that goes with a leading one."""
        if wanted := self.request.named(role):
            if len(wanted) != count:
                raise InputError(f"{role}= must name one variable for each of var=, in its order.")
            return self.by_name(role, [wanted[position]])
        home = self.home(role)
        if name in home:
            return home[name]
        if count > 1 or len(self.home(self.request.variables[0])) > 1:
            return None
        found = self.by_name(role, list(SPELLINGS[role]))
        return next(iter(home.values())) if found is None and len(home) == 1 else found

    def observed(self, name: str, count: int) -> Any:
        group = self.groups.get("observed_data", {})
        if name in group:
            return group[name]
        if count > 1 or len(self.home(self.request.variables[0])) > 1:
            return None
        return next(iter(group.values())) if len(group) == 1 else group.get("y")


def open_tree(tree: Any, request: Request, file_label: str | None = None) -> Source:
    label, (lead, *others) = file_label or request.label, request.variables
    finder = _Finder(_groups(tree, lead), request, label)
    leading = finder.leading()
    cubes, facts = [], []
    for position, (name, array) in enumerate(leading.items()):
        labelled = Labelled(array, request, f"{label}: {name!r}")
        arrays = {lead: labelled.array.variable}
        for role in (*others, *request.optional):
            other = finder.beside(role, name, position, len(leading))
            if (aligned := labelled.aligned(other, with_draws=True)) is not None:
                arrays[role] = aligned
            elif role in others or request.named(role):
                raise finder.lacking(role, role)
        keys = labelled.parameter_keys(name) if request.wants_parameters else labelled.keys()
        if len(leading) > 1 and not request.wants_parameters:
            keys = keys.select(pl.lit(name).alias("variable"), pl.all())
        cubes.append(labelled.cube(arrays, keys, in_file=file_label is not None))
        response = None if request.wants_parameters else finder.observed(name, len(leading))
        facts.append(keys.hstack(labelled.facts(response, besides=keys.columns)))
    return _stacked(cubes, facts, request, label, tree if file_label else None)


def _stacked(
    cubes: list[Cube], facts: list[pl.DataFrame], request: Request, label: str, file: Any
) -> Source:
    """Variables with different dimensions share one key, which is null where it does not apply."""
    keys = pl.concat([cube.keys for cube in cubes], how="diagonal_relaxed")
    observed = pl.concat(facts, how="diagonal_relaxed").drop(keys.columns)
    if request.wants_parameters:
        observed = pl.DataFrame()
    roles = [role for role in cubes[0].arrays if all(role in cube.arrays for cube in cubes)]
    start, shared = 0, []
    for cube in cubes:
        arrays = {role: cube.arrays[role] for role in roles}
        shared.append(replace(cube, keys=keys.slice(start, cube.keys.height), arrays=arrays))
        start += cube.keys.height
    return Tiles(
        label=label,
        model=request.model,
        key=keys.schema,
        variables=tuple(roles),
        extras=observed.schema,
        by_observation=all(cube.by_observation for cube in shared),
        cubes=shared,
        observed=observed,
        file=file,
    )
