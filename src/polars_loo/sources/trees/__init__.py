"""xarray trees and ArviZ's InferenceData as a source."""

from dataclasses import replace
from typing import Any

import polars as pl

from polars_loo.errors import InputError
from polars_loo.sources.base import Source
from polars_loo.sources.doubts import POINTWISE_REMEDY
from polars_loo.sources.request import PARAMETERS, Request
from polars_loo.sources.trees.groups import Groups
from polars_loo.sources.trees.labelled import Labelled
from polars_loo.sources.trees.tiles import Cube, SharedFile, Tiles


def open_tree(tree: Any, request: Request, file_label: str | None = None) -> Source:
    label, (lead, *others) = file_label or request.label, request.variables
    groups = Groups(tree, request, label)
    leading = groups.leading()
    cubes, facts, positional = [], [], True
    for position, (name, array) in enumerate(leading.items()):
        labelled = Labelled(array, request, f"{label}: {name!r}")
        arrays = {lead: labelled.array.variable}
        for role in (*others, *request.optional):
            other = groups.beside(role, name, position, len(leading))
            if (aligned := labelled.aligned(other, with_draws=True)) is not None:
                arrays[role] = aligned
            elif other is not None and (role in others or request.named(role)):
                raise InputError(
                    f"{labelled.shapes_beside(other)}. Each draw "
                    f"needs its own {role}: simulate it for all draws, or keep the same draws of "
                    "both."
                )
            elif role in others or request.named(role):
                raise groups.lacking(role, role)
        keys = labelled.parameter_keys(name) if request.wants_parameters else labelled.keys()
        if len(leading) > 1 and not request.wants_parameters:
            keys = keys.select(pl.lit(name).alias("variable"), pl.all())
        cubes.append(labelled.cube(arrays, keys, in_file=file_label is not None))
        response = None if request.wants_parameters else groups.observed(name, len(leading))
        if not request.wants_parameters:
            labelled.check_dims_are_observations(list(groups.home(PARAMETERS).values()), response)
        if lead == "log_lik" and len(leading) == 1 and not request.totals_allowed:
            _check_pointwise(labelled, response, f"{label}: {name!r}")
        positional &= labelled.positional
        facts.append(keys.hstack(labelled.facts(response, besides=keys.columns)))
    divergent = labelled.per_draw(groups.divergent())
    stats = pl.DataFrame(None if divergent is None else {"divergent": divergent})
    source = _stacked(cubes, facts, request, label, tree if file_label else None)
    return source.replace(positional=positional, stats=stats)


def _check_pointwise(labelled: Labelled, response: Any, owner: str) -> None:
    if response is None:
        is_total = labelled.array.ndim <= 2 and labelled.n_obs == 1
    else:
        is_total = labelled.n_obs == 1 < response.size
    if is_total:
        raise InputError(
            f"{owner} has one total for each draw, as an observed pm.AR or multivariate "
            f"distribution does. {POINTWISE_REMEDY} For a series, each term is conditional on "
            "those before it, and plo.lfo scores it."
        )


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
        keys=keys,
        variables=tuple(roles),
        extras=observed.schema,
        groupings=[column.name for column in observed if _divides_into_groups(column)],
        by_observation=all(cube.by_observation for cube in shared),
        cubes=shared,
        observed=observed,
        file=None if file is None else SharedFile(file),
    )


def _divides_into_groups(coordinate: pl.Series) -> bool:
    is_label = coordinate.dtype == pl.String or coordinate.dtype.is_integer()
    return coordinate.name != "y" and is_label and 1 < coordinate.n_unique() <= len(coordinate) / 2
