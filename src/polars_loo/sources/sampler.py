"""What a source tells of how its draws were made."""

from collections.abc import Collection
from typing import NamedTuple

DRAW_STATS = {
    "divergent": ("divergent__", "diverging", "divergent"),
    "log_p": ("log_p__",),
    "log_q": ("log_g__", "log_q__", "lp_approx__"),
}
"""Facts of single draws, as Stan, PyMC and NumPyro spell them."""


class Sampler(NamedTuple):
    approximation: str | None = None
    """The method, if the draws are from an approximation to the posterior."""
    resampled: bool = False
    """Whether those draws have been corrected already, by importance resampling."""

    @property
    def needs_correction(self) -> bool:
        return self.approximation is not None and not self.resampled


def stat_columns(columns: Collection[str]) -> dict[str, str]:
    """The column of each of the `DRAW_STATS` that there is."""
    names = {name.strip().lower(): name for name in columns if len(name) < 16}
    found = {
        stat: names[spelling]
        for stat, spellings in DRAW_STATS.items()
        for spelling in spellings
        if spelling in names
    }
    if "log_q" in found and "log_p" not in found and "lp__" in names:  # As Pathfinder has it.
        found["log_p"] = names["lp__"]
    return found


def sampler_of(columns: Collection[str]) -> Sampler:
    """Of a table that has lost Stan's comments: only an approximation has a density of its own."""
    return Sampler("an approximation" if "log_q" in stat_columns(columns) else None)
