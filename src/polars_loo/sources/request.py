"""What a verb wants from a source, and the options that say how to read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, Literal, TypedDict

from polars_loo.errors import InputError, check_choice, join_names
from polars_loo.schema import DEFAULT_MODEL, Names, names
from polars_loo.sources.paths import partitions


class ModelFrom(Enum):
    FILE = "file"

    def __repr__(self) -> str:
        return "plo.FILE"


FILE = ModelFrom.FILE
"""Pass as `model=` to make each file a model, named after it."""

PARAMETERS = "value"
"""Asking for this variable asks for the posterior draws, with the key `parameter`."""


class ReadOptions(TypedDict, total=False):
    """The options of every verb that takes draws.

    Attributes
    ----------
    obs
        The column, or columns, that identify an observation. For an array or a wide table, the
        names to give its indices; for xarray, coordinates.
    model
        The column that names the model, or `plo.FILE` for one model per file.
    chain, draw
        The columns that number the chain, and the draw within it. None: there is no such column.
    log_lik, y_rep, y_mean
        The column or variable that holds the log-likelihood, the predictive draws and the draws
        of the expected response.
    var
        The variable to read. Several count as separate observations, with `variable` in the key.
    dims
        What the axes of an array are, such as `("draw", "obs")`.
    n_chains
        How many equal chains lie end to end in a List, or along an axis, that has no chain labels.
    on_nan
        `"drop"` leaves out observations that have a NaN or a null, instead of raising.
    on_truncated
        `"keep"` uses the whole draws of a file that was cut short, instead of raising.
    """

    obs: Names | None
    model: str | ModelFrom | None
    chain: str | None
    draw: str | None
    log_lik: str | None
    y_rep: Names | None
    y_mean: Names | None
    var: Names | None
    dims: Sequence[str] | None
    n_chains: int | None
    on_nan: Literal["raise", "drop"]
    on_truncated: Literal["raise", "keep"]


@dataclass(frozen=True)
class Request:
    options: Mapping[str, Any] = field(default_factory=dict)
    variables: tuple[str, ...] = ("log_lik",)
    """What blocks hold: `log_lik`, `y_rep`, `y_mean` or PARAMETERS; `var=` names the first."""
    optional: tuple[str, ...] = ()
    """What they should hold too, if the source has it."""
    name: str | None = None
    """The model's name, when a dict gave one."""
    lazy: bool = False
    """Whether the result is, so that the source may be read again."""
    totals_allowed: bool = False
    """Whether one log-likelihood for all of the data will do."""
    root: Path | None = None
    """For files: only the folders below this can be partitions."""
    fits: Mapping[Path, Path] = field(default_factory=dict)
    """For files of generated quantities: their fits, if the caller knows where those are."""

    def __post_init__(self) -> None:
        if unknown := set(self.options) - set(ReadOptions.__annotations__):
            raise TypeError(f"unexpected keyword argument {join_names(sorted(unknown))}")
        check_choice("on_nan", self.options.get("on_nan", "raise"), ["raise", "drop"])
        check_choice("on_truncated", self.options.get("on_truncated", "raise"), ["raise", "keep"])

    def named(self, role: str) -> list[str]:
        """What the user calls one of the variables; empty if that is left to the source."""
        own, var = names(self.options.get(role)), names(self.options.get("var"))
        return list(dict.fromkeys((var or own) if role == self.variables[0] else own))

    def partitions(self, path: Path) -> dict[str, str]:
        return partitions(path, self.root)

    @property
    def wants_parameters(self) -> bool:
        return self.variables[0] == PARAMETERS

    @property
    def keep_truncated(self) -> bool:
        return self.options.get("on_truncated") == "keep"

    @property
    def drop_nan(self) -> bool:
        return self.options.get("on_nan") == "drop"

    @property
    def model(self) -> str:
        return DEFAULT_MODEL if self.name is None else self.name

    @property
    def label(self) -> str:
        return "The input" if self.name is None else f"Model {self.name!r}"


def index_names(count: int, given: Sequence[str], owner: str) -> list[str]:
    """The key columns for indices that have no names of their own; `given` is from `obs=`."""
    if given and len(given) != count:
        raise InputError(
            f"{owner} numbers its observations with {count} "
            f"{'index' if count == 1 else 'indices'}, and obs= gives {join_names(given)}. "
            "Give one name for each."
        )
    return list(given) or (["obs"] if count == 1 else [f"obs_{i}" for i in range(count)])


def split_into_chains(n_draws: int, n_chains: int | None, owner: str) -> tuple[range, range]:
    """The chain and draw numbers of so many draws that lie chain after chain."""
    n_chains = 1 if n_chains is None else n_chains
    if n_chains < 1 or n_draws % n_chains:
        raise InputError(
            f"{owner} has {n_draws:,} draws, which do not make n_chains={n_chains} equal chains. "
            "Correct n_chains=, or give a long table with a chain column."
        )
    return range(n_chains), range(n_draws // n_chains)
