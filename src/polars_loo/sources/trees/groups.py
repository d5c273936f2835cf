"""Which variables of which groups of an xarray tree are meant."""

from typing import Any

import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.sources.columns import SPELLINGS, find_column
from polars_loo.sources.request import PARAMETERS, Request
from polars_loo.sources.sampler import stat_columns
from polars_loo.sources.tables.variables import is_parameter, no_variable

_ROOT = ""
# Where each variable belongs. Converters also leave them, by name, in the other groups.
_HOME = {"log_lik": "log_likelihood", "y_rep": "posterior_predictive", PARAMETERS: "posterior"}
_ELSEWHERE = ("posterior", "posterior_predictive", "sample_stats", _ROOT)

_Variables = dict[str, Any]


def _by_group(tree: Any, lead: str) -> dict[str, _Variables]:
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
    return {
        name: {str(key): _array(group, key, tree) for key in group} for name, group in found.items()
    }


def _array(group: Any, name: Any, tree: Any) -> Any:
    """ArviZ says on a group, or on the tree, which dimensions its draws have."""
    declared = group.attrs.get(
        "sample_dims", (getattr(tree, "attrs", None) or {}).get("sample_dims")
    )
    array = group[name]
    return array if declared is None else array.assign_attrs(sample_dims=declared)


class Groups:
    def __init__(self, tree: Any, request: Request, label: str) -> None:
        self.groups = _by_group(tree, request.variables[0])
        self.request, self.label = request, label

    def home(self, role: str) -> _Variables:
        """The group that a role belongs in."""
        return self.groups.get(_HOME[role], {}) if role in _HOME else {}

    def by_name(self, role: str, spellings: list[str]) -> Any:
        for group in self.home(role), *(self.groups.get(name, {}) for name in _ELSEWHERE):
            if name := find_column(group, spellings, self.label):
                return group[name]
        return None

    def leading(self) -> _Variables:
        """The variables whose elements are the observations or parameters."""
        role = self.request.variables[0]
        home = self.groups[_ROOT] if list(self.groups) == [_ROOT] else self.home(role)
        if wanted := self.request.named(role):
            return {name: self._named(role, name, home) for name in wanted}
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
        raise self.lacking(role, role if role == "y_mean" else "var")

    def _named(self, role: str, name: str, home: _Variables) -> Any:
        array = home.get(name, self.by_name(role, [name]))
        # The predictive draws of `y` are not its log-likelihood, though the name is the same.
        predictive = role not in ("y_rep", "y_mean") and array is self.home("y_rep").get(name)
        if array is None or predictive:
            raise no_variable(self.label, name, list(home or self.home(PARAMETERS)))
        return array

    def _named_otherwise(self, role: str, variables: _Variables) -> bool:
        other = "y_rep" if role == "log_lik" else "log_lik"
        return find_column(variables, SPELLINGS[other], self.label) is not None

    def _several(self, role: str, home: _Variables) -> InputError:
        return InputError(
            f"{self.label} has several variables for {role}: {join_names(sorted(home), most=20)}. "
            "Choose one with var=, or give a list to count them as separate observations."
        )

    def lacking(self, role: str, option: str) -> InputError:
        remedy = {
            "log_lik": "Add it, as pm.compute_log_likelihood does, or name the variable",
            "y_rep": "Add it, as pm.sample_posterior_predictive does, or name the variable",
            "y_mean": "Name the expected response, which Bambi's predict adds as 'mu' or 'p',",
        }.get(role, "Name the variable")
        what = f"{_HOME[role]} draws that fit" if role in _HOME else f"variable {role!r}"
        groups = join_names([name for name in self.groups if name], most=12)
        return InputError(
            f"{self.label} has no {what}; its groups are {groups}. {remedy} with {option}=."
        )

    def _pairs_by_name_only(self, count: int) -> bool:
        """With several likelihoods, a lone variable of another name may go with any of them."""
        return count > 1 or len(self.home(self.request.variables[0])) > 1

    def beside(self, role: str, name: str, position: int, count: int) -> Any:
        """The variable in another role that goes with a leading one."""
        if wanted := self.request.named(role):
            if len(wanted) != count:
                raise InputError(f"{role}= must name one variable for each of var=, in its order.")
            return self.by_name(role, [wanted[position]])
        home = self.home(role)
        if name in home:
            return home[name]
        if self._pairs_by_name_only(count):
            return None
        found = self.by_name(role, list(SPELLINGS[role]))
        return next(iter(home.values())) if found is None and len(home) == 1 else found

    def observed(self, name: str, count: int) -> Any:
        """The response that goes with one of so many leading variables."""
        group = self.groups.get("observed_data", {})
        if name in group:
            return group[name]
        if self._pairs_by_name_only(count):
            return None
        return next(iter(group.values())) if len(group) == 1 else group.get("y")

    def divergent(self) -> Any:
        stats = self.groups.get("sample_stats", {})
        return stats.get(stat_columns(stats).get("divergent", ""))
