"""A log-likelihood that is computed a batch of observations at a time."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.frames import as_frame
from polars_loo.schema import Names, names, obs_of
from polars_loo.sources.arrays import arrange, check_one_variable, draws_by_axis
from polars_loo.sources.base import Grid, Source
from polars_loo.sources.request import Request

# Compiled model code often keeps state, so user functions take turns unless they say otherwise.
_one_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Function:
    """What `from_function` returns: a source that every verb takes."""

    function: Callable[..., Any]
    data: pl.DataFrame
    arguments: tuple[Any, ...]
    key: list[str]
    dims: Sequence[str] | None
    n_chains: int | None
    thread_safe: bool

    def keys(self) -> pl.DataFrame:
        return self.data[self.key]

    def evaluate(self, rows: pl.DataFrame, owner: str) -> NDArray[Any]:
        """The function's values for some rows of the data, shaped (obs, chain, draw)."""
        try:
            with nullcontext() if self.thread_safe else _one_at_a_time:
                result = self.function(rows, *self.arguments)
        except Exception as error:
            error.add_note(
                "While computing observation "
                f"{join_names(obs_of(rows[self.key]), rows.height, most=3)}."
            )
            raise
        values, _ = arrange(result, self.dims, self.n_chains, f"{owner}: the function's result")
        if values.shape[:-2] != (rows.height,):
            raise InputError(
                f"{owner}: given {rows.height} rows of data, the function returned shape "
                f"{tuple(result.shape)}. Return one value per draw for each row given, and say "
                "with dims= which axis is which."
            )
        return values


def from_function(
    function: Callable[..., Any],
    data: Any,
    *arguments: Any,
    obs: Names | None = None,
    dims: Sequence[str] | None = None,
    n_chains: int | None = None,
    thread_safe: bool = False,
) -> Function:
    """Draws that are computed a batch of observations at a time, and never held all at once.

    Parameters
    ----------
    function
        Called as `function(rows, *arguments)` with some rows of `data` as a Polars frame.
        Returns their log-likelihood, shaped (chain, draw, obs) unless `dims` says otherwise.
    data
        One row per observation. Its columns can serve as `y=`, `group=` and `folds=`.
    *arguments
        Passed on to the function: typically the parameter draws.
    obs
        The key columns of `data`. Default: `obs`, or else the row number from 0.
    dims, n_chains
        As for arrays. `dims=("obs", "draw")` or `("obs", "chain", "draw")` saves a transpose.
    thread_safe
        Let several threads call the function at once. Plain NumPy code is safe.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> data = pl.DataFrame({"y": rng.normal(size=50)})
    >>> mu = rng.normal(data["y"].mean(), 50**-0.5, size=(4, 1000, 1))
    >>> def log_lik(rows, mu):
    ...     return -0.5 * (rows["y"].to_numpy() - mu) ** 2 - 0.5 * np.log(2 * np.pi)
    >>> plo.loo(plo.from_function(log_lik, data, mu)).height
    50
    """
    table = as_frame(data, "from_function").lazy().collect()
    if obs is None and "obs" not in table.columns:
        table = table.with_columns(obs=pl.int_range(pl.len()))
    key = names(obs) or ["obs"]
    if missing := [name for name in key if name not in table.columns]:
        raise InputError(
            f"The data has no column {join_names(missing)}, which obs= names; it has "
            f"{join_names(table.columns)}."
        )
    if table.is_empty():
        raise InputError("The data is empty. Give it one row per observation.")
    faulty = (
        table[key].is_duplicated()
        | table[key].select(pl.any_horizontal(pl.all().is_null())).to_series()
    )
    if faulty.any():
        raise InputError(
            f"The data's key {join_names(obs_of(table[key].filter(faulty)).head(1))} is null or "
            "repeated. Give it one row per observation, or name the key with obs=."
        )
    return Function(function, table, arguments, key, dims, n_chains, thread_safe)


@dataclass(eq=False, kw_only=True)
class _Computed(Grid):
    function: Function

    def read(self, start: int, stop: int) -> dict[str, NDArray[Any]]:
        values = self.function.evaluate(self.function.data[start:stop], self.label)
        if values[0].size != len(self.draws):
            raise InputError(
                f"{self.label}: the function returned {len(self.draws):,} draws for the first rows "
                f"and {values[0].size:,} from row {start:,} on. Use the same draws throughout, and "
                "check dims=."
            )
        return {self.variables[0]: values.reshape(stop - start, -1)}

    def part(self, start: int, length: int) -> Source:
        return self._only(self.function.data.slice(start, length))

    def restrict(self, predicate: pl.Expr) -> Source:
        """The function is the cost, so it gets just the rows that are wanted, in full batches."""
        narrowed = super().restrict(predicate)
        assert isinstance(narrowed, Grid) and narrowed.chosen is not None
        return self._only(self.function.data[narrowed.chosen]).replace(restricted=True)

    def _only(self, rows: pl.DataFrame) -> Source:
        function = replace(self.function, data=rows)
        observed = pl.DataFrame([rows[name] for name in self.extras])
        return self.replace(function=function, keys=function.keys(), observed=observed)


def open_function(function: Function, request: Request) -> Source:
    check_one_variable(request, request.label)
    probe = function.evaluate(function.data.head(1), request.label)
    return _Computed(
        label=request.label,
        model=request.model,
        variables=request.variables,
        keys=function.keys(),
        draws=draws_by_axis(probe),
        observed=function.data.drop(*function.key, "model", "obs", strict=False),
        function=function,
    )
