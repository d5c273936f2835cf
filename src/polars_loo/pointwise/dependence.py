"""Standard errors for rows that depend on each other, in clusters or along a series."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.pointwise.matrix import Matrix
from polars_loo.pointwise.table import GROUPING, Pointwise
from polars_loo.pointwise.units import Floats, Units
from polars_loo.schema import horizon_of

_FEWEST_TO_SUSPECT = 5
_NORMAL_QUANTILE = 3.09
"""A grouping that does not matter is named for one difference in a thousand."""


class Variances(NamedTuple):
    """Of a total or a difference, for each row of a ranking."""

    independent: Floats
    dependent: Floats

    def widened(self, se: pl.Series) -> pl.Series:
        """A standard error that took the rows as independent, on whatever scale, corrected."""
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio = np.where(self.independent == 0, 1, self.dependent / self.independent)
        return se * pl.Series(np.sqrt(ratio), nan_to_null=True)

    def added_to(self, se: pl.Series) -> pl.Series:
        """The same where both variances hold the noise of a subsample, which `se` does not."""
        extra = np.maximum(self.dependent - self.independent, 0)
        return (se**2 + pl.Series(extra, nan_to_null=True)).sqrt()


def horizons(table: Pointwise, totals: pl.DataFrame) -> list[int]:
    """For each row; by default all models have the same target, as those that are compared do."""
    if "target" in totals.columns:
        return [horizon_of(target) for target in totals["target"].to_list()]
    shared = table.first["target"][0] if "target" in table.columns else None
    return [horizon_of(shared)] * totals.height


def are_dependent(table: Pointwise, totals: pl.DataFrame) -> bool:
    return bool(table.cluster) or any(horizons(table, totals))


def each_row(
    table: Pointwise, matrix: Matrix, ranking: pl.DataFrame, base: NDArray[np.intp] | None
) -> Iterator[tuple[slice, Floats]]:
    """For each row of a ranking, its group's columns and its values, less any `base` row's."""
    matrix.load()
    models = table.positions(ranking).ravel().tolist()
    for row, model in enumerate(models):
        columns = matrix.groups[row // len(table.models)]
        values = matrix.row(model, columns)
        if base is not None:
            values = gaps(values, matrix.row(models[base[row]], columns))
        yield columns, values


def gaps(values: Floats, base: Floats) -> Floats:
    """Two models that both rule an observation out do not differ on it."""
    with np.errstate(invalid="ignore"):
        found = values - base
    found[np.isnan(found)] = 0
    return found


def variance_of(units: Units, values: Floats, horizon: int) -> tuple[float, float]:
    """Of a total, as if its rows were independent, and as they are."""
    independent = units.independent().variance(values)
    if units.starts is not None:
        found = units.variance(values)
    else:
        found = units.serial_variance(values, horizon) if horizon else independent
    # Sums of h steps, each one step after the last, have covariances that add up to h variances.
    return independent, float(np.maximum(found, horizon * independent)) if horizon else found


def variances(
    table: Pointwise, matrix: Matrix, ranking: pl.DataFrame, base: NDArray[np.intp] | None = None
) -> Variances:
    rows = zip(each_row(table, matrix, ranking, base), horizons(table, ranking), strict=True)
    found = [variance_of(matrix.units(columns), values, h) for (columns, values), h in rows]
    return Variances(*np.array(found).T)


def clusters(table: Pointwise, matrix: Matrix) -> pl.DataFrame:
    """For each row of a ranking, `n_clusters`, and how many of equal size they are `worth`."""
    units = [matrix.units(columns) for columns in matrix.groups]
    found: dict[str, list[float]] = {
        "n_clusters": [own.count for own in units],
        "worth": [own.worth for own in units],
    }
    return pl.DataFrame({name: np.repeat(v, len(table.models)) for name, v in found.items()})


def suspected_clusters(
    table: Pointwise, matrix: Matrix, ranking: pl.DataFrame, base: NDArray[np.intp]
) -> list[str | None]:
    """For each row, the grouping that would more than double the variance of its difference."""
    found: list[str | None] = []
    candidates: Sequence[tuple[str, NDArray[np.intp], Units]] = []
    for row, (columns, values) in enumerate(each_row(table, matrix, ranking, base)):
        if row % len(table.models) == 0:
            candidates = list(_candidates(table, matrix, columns))
        worst, most = None, 2.0
        independent = matrix.units(columns).variance(values) if candidates else 0.0
        for name, order, units in candidates if independent > 0 else ():
            ratio = units.variance(values[order]) / independent
            if ratio > max(most, _ratio_by_chance(units)):
                worst, most = name, ratio
        found.append(worst)
    return found


def _candidates(
    table: Pointwise, matrix: Matrix, columns: slice
) -> Iterator[tuple[str, NDArray[np.intp], Units]]:
    plain = matrix.units(columns)
    for name in table.groupings:
        codes = matrix.keys[name][columns].to_physical().rank("dense").fill_null(0).to_numpy()
        order = np.argsort(codes, kind="stable")
        starts = np.flatnonzero(np.diff(codes[order].astype(np.int64), prepend=-1))
        if _FEWEST_TO_SUSPECT <= len(starts) < plain.width:
            counts = None if plain.counts is None else plain.counts[order]
            yield name.removeprefix(GROUPING), order, Units(plain.width, counts, starts)


def _ratio_by_chance(units: Units) -> float:
    """A high quantile of χ²/df, by the cube of Wilson and Hilferty."""
    spread = 2 / (9 * max(1.0, units.worth - 1))
    return float((1 - spread + _NORMAL_QUANTILE * spread**0.5) ** 3)
