"""NumPy arrays, and anything that converts to one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.errors import ANY_ERROR, InputError, counted, read_errors
from polars_loo.schema import names
from polars_loo.sources.base import DrawIndex, Grid, Source, check_draw_count
from polars_loo.sources.doubts import seems_transposed
from polars_loo.sources.paths import only_file
from polars_loo.sources.request import Request, index_names, split_into_chains

MAX_CHAINS = 64


class Arranged(NamedTuple):
    values: NDArray[Any]
    """Shaped (observation axes..., chain, draw)."""
    key: list[str]


def arrange(
    array: Any, dims: Sequence[str] | None, n_chains: int | None, owner: str, *, guard: bool = False
) -> Arranged:
    """View an array with its observations first. A `guard` refuses one that seems transposed."""
    values = (
        np.ma.filled(array.astype(float), np.nan)
        if hasattr(array, "mask") and isinstance(array, np.ndarray)
        else np.asarray(array)
    )
    if not np.can_cast(values.dtype, np.longdouble):
        raise InputError(f"{owner} is an array of {values.dtype}, not of real numbers. Convert it.")
    if dims is None:
        if values.ndim < 3 or not values.shape[0] <= min(MAX_CHAINS, values.shape[1] - 1):
            raise InputError(
                f"{owner} is an array of shape {values.shape}, which is not clearly (chain, draw, "
                f"obs), with at most {MAX_CHAINS} chains and more draws than chains. "
                "Say what its axes are"
                f"{_choices(values.shape)}."
            )
        if guard and seems_transposed(values):
            raise InputError(
                f"{owner} is an array of shape {values.shape}, which would be read as (chain, "
                "draw, obs), but its first axis differs as observations do and its last agrees as "
                "chains "
                'do. If it is from Julia, pass dims=("obs", "draw", "chain"); otherwise say with '
                "dims= what its axes are."
            )
        dims = ["chain", "draw", *index_names(values.ndim - 2, [], owner)]
    dims = list(dims)
    key = [name for name in dims if name not in ("chain", "draw")]
    if len(set(dims)) != len(dims) or len(dims) != values.ndim or "draw" not in dims or not key:
        raise InputError(
            f"{owner} is an array of shape {values.shape}, which dims={tuple(dims)} does not fit. "
            'Give each axis its own name: one "draw", at most one "chain", the rest observations.'
        )
    values = values.transpose(
        [dims.index(name) for name in (*key, "chain", "draw") if name in dims]
    )
    if not values.size:
        raise InputError(f"{owner} is empty: its shape is {np.shape(array)}. Give it some draws.")
    if "chain" not in dims:
        chains, draws = split_into_chains(values.shape[-1], n_chains, owner)
        values = values.reshape(*values.shape[:-1], len(chains), len(draws))
    check_draw_count(math.prod(values.shape[-2:]), owner)
    return Arranged(values, key)


def _choices(shape: tuple[int, ...]) -> str:
    """Each order with what it would mean, so that none is copied without a look."""
    orders: dict[int, list[tuple[str, ...]]] = {
        2: [("draw", "obs"), ("obs", "draw")],
        3: [("draw", "chain", "obs"), ("obs", "draw", "chain")],
    }
    meant = [
        f"dims={order} for {counted(shape[order.index('obs')], 'observation')}".replace("'", '"')
        for order in orders.get(len(shape), [])
    ]
    return f", as in {', or '.join(meant)}" if meant else " with dims="


def draws_by_axis(values: NDArray[Any]) -> DrawIndex:
    return _numbered(*values.shape[-2:])


@lru_cache(maxsize=4)
def _numbered(n_chains: int, n_draws: int) -> DrawIndex:
    return DrawIndex.grid(np.arange(n_chains), np.arange(n_draws))


@dataclass(eq=False, kw_only=True)
class Arrays(Grid):
    arrays: Mapping[str, NDArray[Any]]
    """Each shaped (observation axes..., chain, draw), with `keys` in C order."""

    def read(self, start: int, stop: int) -> dict[str, NDArray[Any]]:
        return {name: _rows(array, start, stop) for name, array in self.arrays.items()}

    def step(self) -> int:
        """Of an array that comes by draw, a narrow strip is slow to read."""
        wide = settings().batch_bytes // (8 * len(self.draws) * len(self.variables))
        return max(super().step(), min(wide // settings().workers, 64))

    def holds(self, values: NDArray[Any]) -> bool:
        return any(np.may_share_memory(values, array) for array in self.arrays.values())

    def part(self, start: int, length: int) -> Source:
        keys = self.keys.slice(start, length)
        arrays = {
            name: rows[:, None] for name, rows in self.read(start, start + keys.height).items()
        }
        return self.replace(keys=keys, arrays=arrays, observed=None)


def _rows(array: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    try:
        rows = array.reshape(-1, *array.shape[-2:], copy=False)[start:stop]
    except ValueError:  # Flattening would copy all of it.
        rows = array[np.unravel_index(np.arange(start, stop), array.shape[:-2])]
    return rows.reshape(stop - start, -1)


@dataclass(eq=False, kw_only=True)
class _Stored(Grid):
    """A `.npy` file. It is mapped anew for each read, so that what was read does not stay."""

    path: Path
    request: Request

    def step(self) -> int:
        return max(1, settings().batch_bytes // (8 * len(self.draws)))

    def read(self, start: int, stop: int) -> dict[str, NDArray[Any]]:
        values, _ = _arranged(_mapped(self.path), self.request, self.label, guard=False)
        return {self.variables[0]: _rows(values, start, stop)}


def _mapped(path: Path) -> NDArray[Any]:
    with read_errors(repr(str(path)), ANY_ERROR):
        return np.load(path, mmap_mode="r", allow_pickle=False)


def _arranged(array: Any, request: Request, label: str, *, guard: bool = True) -> Arranged:
    dims, n_chains = request.options.get("dims"), request.options.get("n_chains")
    return arrange(array, dims, n_chains, label, guard=guard and not request.wants_parameters)


def _grid_fields(arranged: Arranged, request: Request, label: str) -> dict[str, Any]:
    check_one_variable(request, label)
    values, key = arranged
    positions = np.indices(values.shape[:-2], dtype=np.int64).reshape(len(key), -1)
    if given := names(request.options.get("obs")):
        key = key if set(given) == set(key) else index_names(len(key), given, label)
    keys = pl.DataFrame([pl.Series(*named) for named in zip(key, positions, strict=True)])
    if request.wants_parameters:
        index = pl.concat_str(pl.all(), separator=",")
        name = pl.lit((request.named(request.variables[0]) or ["theta"])[0])
        keys = keys.select(parameter=pl.format("{}[{}]", name, index))
    return {
        "label": label,
        "model": request.model,
        "variables": request.variables,
        "keys": keys,
        "positional": True,
        "draws": draws_by_axis(values),
    }


def open_array(array: Any, request: Request) -> Source:
    arranged = _arranged(array, request, request.label)
    arrays = {request.variables[0]: arranged.values}
    return Arrays(arrays=arrays, **_grid_fields(arranged, request, request.label))


def open_npy(files: Sequence[Path], request: Request) -> Source:
    path = only_file(files)
    label = repr(str(path))
    fields = _grid_fields(_arranged(_mapped(path), request, label), request, label)
    return _Stored(path=path.absolute(), request=request, **fields)


def check_one_variable(request: Request, owner: str) -> None:
    if len(request.variables) > 1:
        raise InputError(
            f"{owner} holds only {request.variables[0]!r}, and {request.variables[1]!r} is needed "
            "too. Pass those draws as predictive=."
        )
