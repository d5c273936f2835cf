"""Finding room for the labels of a few points. Distances are in pixels."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from polars_loo.display.plot.look import CHARACTER_WIDTH, Grid

_HEIGHT = 11
# Beside the point if possible, else above or below it: (align, dx, dy).
_PLACES = [("left", 8, 0), ("right", -8, 0)]
_PLACES += [(align, dx, dy) for dy in (-10, 11) for align, dx in (("left", 0), ("right", 0))]
_SCHEMA = {"index": pl.UInt32, "tag": pl.String, "align": pl.String, "dx": pl.Int8, "dy": pl.Int8}


class _Box(NamedTuple):
    left: float
    right: float
    middle: float

    def meets(self, left: Any, right: Any, middle: Any, height: float) -> Any:
        return (left < self.right) & (self.left < right) & (abs(middle - self.middle) < height)


def place_tags(
    tags: Mapping[int, str], across: NDArray[Any], down: NDArray[Any], size: Grid
) -> pl.DataFrame:
    """Each tag in turn where it covers the fewest points; none that would cover another tag."""
    taken: list[_Box] = []
    placed = []
    for row, tag in tags.items():
        free = [
            (box.meets(across - 3, across + 3, down, 0.75 * _HEIGHT).sum(), preference, box, place)
            for preference, (box, place) in enumerate(_boxes(tag, across[row], down[row]))
            if 0 <= box.left < box.right <= size.width
            and -_HEIGHT / 2 <= box.middle <= size.height + _HEIGHT / 2
            and not any(box.meets(*other, _HEIGHT + 1) for other in taken)
        ]
        if free:
            *_, box, place = min(free)
            taken.append(box)
            placed.append((row, tag, *place))
    # Vega warns of a layer without rows.
    return pl.DataFrame(placed or [(0, "", *_PLACES[0])], _SCHEMA, orient="row")


def _boxes(tag: str, x: float, y: float) -> Iterator[tuple[_Box, tuple[str, int, int]]]:
    length = max(1, len(tag)) * CHARACTER_WIDTH
    for align, dx, dy in _PLACES:
        left = x + dx - length * (align == "right")
        yield _Box(left, left + length, y + dy), (align, dx, dy)
