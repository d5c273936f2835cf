"""One xarray DataArray: its draws, its keys, and how other arrays line up with it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.errors import InputError, join_names
from polars_loo.keys import are_positions
from polars_loo.schema import names
from polars_loo.sources.base import DrawIndex, check_draw_count
from polars_loo.sources.request import Request, index_names, split_into_chains
from polars_loo.sources.trees.tiles import Cube


class Labelled:
    """Its dimensions are `chain`, `draw`, and any others, which make up the observations."""

    def __init__(self, array: Any, request: Request, owner: str) -> None:
        self._request, self._owner = request, owner
        self.array = array = self._with_usual_names(array)
        if "draw" not in array.dims:
            raise InputError(
                f"{owner} has the dimensions {join_names(array.dims)}, and none is 'draw'. "
                "Name it with draw=, or all of them with dims=."
            )
        if array.dtype.kind not in "fiub":
            raise InputError(f"{owner} holds {array.dtype}, not real numbers. Convert it.")
        if not array.size:
            raise InputError(f"{owner} is empty: its shape is {array.shape}. Give it some draws.")
        pooled = [dim for dim in _sample_dims(array) if dim not in ("chain", "draw")]
        self._draw_dims = [dim for dim in (*pooled, "chain", "draw") if dim in array.dims]
        self._obs_dims = [dim for dim in array.dims if dim not in self._draw_dims]
        check_draw_count(math.prod(array.sizes[dim] for dim in self._draw_dims), owner)

    def _with_usual_names(self, array: Any) -> Any:
        options = self._request.options
        if "draw" not in array.dims and len(options.get("dims") or ()) == array.ndim:
            array = array.rename(dict(zip(array.dims, options["dims"], strict=True)))
        given = {options.get(role): role for role in ("chain", "draw")}
        array = array.rename({old: new for old, new in given.items() if old in array.dims})
        if (
            "draw" not in array.dims
            and "draw" not in array.indexes
            and (declared := _sample_dims(array))
        ):
            array = array.rename({declared[-1]: "draw"})
        # `az.extract` stacks chain and draw into `sample`.
        if "draw" not in array.dims and "draw" in array.indexes:
            array = array.unstack(array["draw"].dims[0])
        return array

    def _labels(self, dim: str) -> pl.Series:
        return _series(self.array[dim].to_numpy()).alias(str(dim))

    def _spread(self, values: pl.Series, dims: Sequence[str]) -> pl.Series:
        """Values along some dimensions, in C order, repeated for each observation."""
        sizes = self.array.sizes
        positions = np.arange(len(values)).reshape([sizes[dim] for dim in dims])
        positions = positions.transpose([dims.index(dim) for dim in self._obs_dims if dim in dims])
        shape = [sizes[dim] if dim in dims else 1 for dim in self._obs_dims]
        full = np.broadcast_to(positions.reshape(shape), [sizes[dim] for dim in self._obs_dims])
        return values[full.ravel()]

    def _coordinates(self) -> dict[str, pl.Series]:
        """Each coordinate that describes observations."""
        stacked = [dim for dim in self._obs_dims if self._levels(dim)]
        return {
            name: self._spread(_series(values.to_numpy()).alias(str(name)), values.dims)
            for name, values in self.array.coords.items()
            if values.dims and set(values.dims) <= set(self._obs_dims) and name not in stacked
        }

    def _levels(self, dim: str) -> list[str]:
        """The dimensions that were stacked into this one, if any."""
        index = self.array.indexes.get(dim)
        return list(index.names) if index is not None and index.nlevels > 1 else []

    def _by_dimension(self) -> list[pl.Series]:
        """The columns of the default key."""
        columns = []
        for dim in self._obs_dims:
            own = pl.DataFrame([self._labels(name) for name in self._levels(dim) or [dim]])
            # Labels that repeat, such as each house's county, do not identify an observation.
            if own.is_duplicated().any():
                own = own.with_columns(pl.int_range(pl.len()).alias(f"{dim}_index"))
            columns += [self._spread(column, [dim]) for column in own]
        return columns

    @property
    def positional(self) -> bool:
        return not self._request.options.get("obs") and all(
            map(are_positions, self._by_dimension())
        )

    @property
    def n_obs(self) -> int:
        return math.prod(self.array.sizes[dim] for dim in self._obs_dims)

    def shapes_beside(self, other: Any) -> str:
        """Words for the sizes of this array and of one that does not fit it."""
        ours, theirs = (
            f"{' × '.join(map(str, array.shape))} ({', '.join(map(str, array.dims))})"
            for array in (self.array, other)
        )
        labels = ", with other labels" * (ours == theirs)
        return f"{self._owner} is {ours}, and the {other.name!r} beside it {theirs}{labels}"

    def check_dims_are_observations(self, parameters: Sequence[Any], response: Any) -> None:
        """One that every parameter has before its draws, and the data lack, counts draws."""
        for dim in self.array.dims[: self.array.dims.index("draw")]:
            in_data = response is not None and dim in response.dims
            if dim not in self._obs_dims or in_data or not parameters:
                continue
            if all(dim in p.dims and "draw" in p.dims[p.dims.index(dim) :] for p in parameters):
                raise InputError(
                    f"{self._owner} has the dimension {dim!r}, which every parameter has too, so "
                    f"it does not number observations. If it numbers chains, pass chain={dim!r}; "
                    "else list it in the group's attribute sample_dims, or select one of its "
                    "values."
                )

    def per_draw(self, other: Any) -> NDArray[Any] | None:
        """The values of an array that has one for each of our draws."""
        if other is None or set((other := self._with_usual_names(other)).dims) != set(
            self._draw_dims
        ):
            return None
        return other.transpose(*self._draw_dims).to_numpy().ravel()

    def keys(self) -> pl.DataFrame:
        columns, given = self._by_dimension(), names(self._request.options.get("obs"))
        if not given:
            return pl.DataFrame(columns or {"obs": [0]})
        known = self._coordinates() | {column.name: column for column in columns}
        if not set(given) <= set(known):
            renamed = zip(index_names(len(columns), given, self._owner), columns, strict=True)
            return pl.DataFrame([known.get(name, column).alias(name) for name, column in renamed])
        keys = pl.DataFrame([known[name] for name in given])
        if keys.is_duplicated().any():
            raise InputError(
                f"{self._owner}: {join_names(given)} does not tell its observations apart. "
                f"Choose obs= from {join_names(known)}, or sum within groups with group=."
            )
        return keys

    def parameter_keys(self, name: str) -> pl.DataFrame:
        if not (columns := self._by_dimension()):
            return pl.DataFrame({"parameter": [name]})
        index = pl.concat_str(pl.all().cast(pl.String), separator=",")
        return pl.DataFrame(columns).select(parameter=pl.format("{}[{}]", pl.lit(name), index))

    def facts(self, response: Any, *, besides: Sequence[str]) -> list[pl.Series]:
        """The observed response as `y`, and the coordinates that are not in the key."""
        found = self._coordinates()
        found.pop("y", None)  # On a map it is a position, not the response.
        if (y := self.aligned(response, with_draws=False)) is not None:
            found["y"] = self._spread(_series(y.to_numpy()).alias("y"), y.dims)
        return [column for name, column in found.items() if name not in (*besides, "model", "obs")]

    def aligned(self, other: Any, *, with_draws: bool) -> Any:
        """Another array's values under our dimension names and labels; None if it does not fit."""
        if other is None:
            return None
        other = self._with_usual_names(other) if with_draws else other
        ours = [*self._obs_dims, *(self._draw_dims if with_draws else ())]
        # Converters name dimensions after the variable: `y_dim_0` beside `log_lik_dim_0`.
        unmatched = [dim for dim in other.dims if dim not in ours]
        free = [dim for dim in ours if dim not in other.dims]
        if len(unmatched) != len(free) or set(free) & set(self._draw_dims):
            return None
        renamed = dict(zip(unmatched, free, strict=True))
        values = other.variable.copy(deep=False)
        values.dims = [renamed.get(dim, dim) for dim in other.dims]
        for dim, own in zip(other.dims, values.dims, strict=True):
            if other.sizes[dim] != self.array.sizes[own]:
                return None
            theirs, labels = other.indexes.get(dim), self.array.indexes.get(own)
            if theirs is None or labels is None or theirs.equals(labels):
                continue
            if theirs.is_unique and (order := theirs.get_indexer(labels)).min() >= 0:
                values = values[{own: order}]
            elif dim == own or not any(map(_only_counts, (theirs, labels))):
                return None
        return values

    def cube(self, arrays: Mapping[str, Any], keys: pl.DataFrame, *, in_file: bool) -> Cube:
        labels = [self._labels(dim) for dim in self._draw_dims]
        if len(labels) > 2:  # Such as the chains of several imputations, which are all chains.
            draws = DrawIndex.grid(
                np.arange(math.prod(map(len, labels[:-1]))), labels[-1].to_numpy()
            )
        elif len(labels) == 1:
            n_chains = self._request.options.get("n_chains")
            chains, within = split_into_chains(len(labels[0]), n_chains, self._owner)
            draws = DrawIndex.of(np.repeat(chains, len(within)), labels[0])
        else:
            draws = DrawIndex.grid(*(column.to_numpy() for column in labels))
        variable = self.array.variable
        chunks = {dim: max(sizes) for dim, sizes in variable.chunksizes.items()} or None
        if chunks is None and (in_file or not getattr(variable, "_in_memory", True)):
            chunks = dict(variable.encoding.get("preferred_chunks") or {})
        dims = (*self._obs_dims, *self._draw_dims)
        return Cube(arrays, dims, len(self._obs_dims), keys, draws, chunks)


def _sample_dims(array: Any) -> list[str]:
    declared = np.ravel(getattr(array, "attrs", {}).get("sample_dims", [])).tolist()
    return [dim for dim in declared if dim in array.dims]


def _only_counts(labels: Any) -> bool:
    """Whether labels are just positions, from 0 or from 1."""
    if labels.dtype.kind not in "iu":
        return False
    return any((labels == first + np.arange(len(labels))).all() for first in (0, 1))


def _series(values: Any) -> pl.Series:
    values = values.ravel()
    if values.dtype.kind in "mM":
        # Nanoseconds reach only from 1678 to 2261.
        kind = values.dtype.kind
        coarse = values.astype(f"{kind}8[us]")
        in_range = np.abs(coarse[~np.isnat(coarse)].astype(np.int64)).max(initial=0) < 2**63 // 1000
        return pl.Series(values.astype(f"{kind}8[ns]") if in_range else coarse)
    if values.dtype.kind in "fiub":
        return pl.Series(values.astype(values.dtype.newbyteorder("=")))
    items = [item.decode() if isinstance(item, bytes) else item for item in values.tolist()]
    found = pl.Series(items, strict=False)
    plain = found.dtype != pl.Object and not found.dtype.is_nested() and not found.has_nulls()
    return found if plain else pl.Series([str(item) for item in items])
