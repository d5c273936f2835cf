"""xarray trees and ArviZ's InferenceData as a source."""

from dataclasses import replace
from typing import Any

import polars as pl

from polars_loo.sources.base import Source
from polars_loo.sources.request import Request
from polars_loo.sources.trees.groups import Groups
from polars_loo.sources.trees.labelled import Labelled
from polars_loo.sources.trees.tiles import Cube, SharedFile, Tiles


def open_tree(tree: Any, request: Request, file_label: str | None = None) -> Source:
    label, (lead, *others) = file_label or request.label, request.variables
    groups = Groups(tree, request, label)
    leading = groups.leading()
    cubes, facts = [], []
    for position, (name, array) in enumerate(leading.items()):
        labelled = Labelled(array, request, f"{label}: {name!r}")
        arrays = {lead: labelled.array.variable}
        for role in (*others, *request.optional):
            other = groups.beside(role, name, position, len(leading))
            if (aligned := labelled.aligned(other, with_draws=True)) is not None:
                arrays[role] = aligned
            elif role in others or request.named(role):
                raise groups.lacking(role, role)
        keys = labelled.parameter_keys(name) if request.wants_parameters else labelled.keys()
        if len(leading) > 1 and not request.wants_parameters:
            keys = keys.select(pl.lit(name).alias("variable"), pl.all())
        cubes.append(labelled.cube(arrays, keys, in_file=file_label is not None))
        response = None if request.wants_parameters else groups.observed(name, len(leading))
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
        file=None if file is None else SharedFile(file),
    )
