"""What every kind of input gives the engine."""

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_loo.config import settings
from polars_loo.errors import InputError, shown
from polars_loo.schema import MAX_DRAWS, obs_of, obs_type
from polars_loo.sources.sampler import Sampler


def check_draw_count(count: int, owner: str) -> None:
    if count > MAX_DRAWS:
        raise InputError(
            f"{owner} has more than {MAX_DRAWS:,} draws per observation, which is the limit. "
            "Check that the key and the draw are the right columns or dimensions, or thin the "
            "draws."
        )


@dataclass(frozen=True, eq=False)
class DrawIndex:
    """Which draws the columns of a block are. Blocks that have the same ones share one object."""

    ids: pl.DataFrame
    """`chain` and `draw`, a row per draw; whole numbers are Int64."""
    ordered: bool = True
    """False when `draw` only numbers rows that came in no particular order."""

    @classmethod
    def of(cls, chain: Any, draw: Any, *, ordered: bool = True) -> DrawIndex:
        """From two sequences of labels; a `chain` of None means one chain."""
        chain = np.zeros(len(draw), np.int64) if chain is None else chain
        ids = [pl.Series("chain", chain), pl.Series("draw", draw)]
        return cls(pl.DataFrame([_as_label(labels) for labels in ids]), ordered)

    @classmethod
    def grid(cls, chains: Any, draws: Any) -> DrawIndex:
        """Every draw label for the first chain, then for the second, and so on."""
        return cls.of(np.repeat(chains, len(draws)), np.tile(draws, len(chains)))

    def __len__(self) -> int:
        return self.ids.height

    @cached_property
    def in_order(self) -> tuple[DrawIndex, NDArray[np.intp] | None]:
        """These draws sorted by chain and draw, and the positions that sort them, if any move."""
        chain, draw = self._ranks
        if self._rising:
            return self, None
        order = np.lexsort((draw, chain))
        return DrawIndex(self.ids[order], self.ordered), order

    @cached_property
    def repeated(self) -> int | None:
        """The position of a draw that is there twice."""
        if (order := self.in_order[1]) is None:
            return None
        chain, draw = self._ranks
        twice = np.flatnonzero((np.diff(chain[order]) == 0) & (np.diff(draw[order]) == 0))
        return int(order[twice[0]]) if len(twice) else None

    @cached_property
    def chain_lengths(self) -> NDArray[np.int64]:
        """The number of draws in each chain, once the draws are in order."""
        chain = self._ranks[0]
        edges = np.concatenate([[0], np.flatnonzero(chain[1:] != chain[:-1]) + 1, [len(chain)]])
        return edges[1:] - edges[:-1]

    @cached_property
    def pieces(self) -> NDArray[np.int64]:
        """The edges of the stretches that should agree: half chains, if the draws have an order."""
        from polars_loo.kernels.agreement import pieces

        return pieces(self.chain_lengths, split=self.ordered)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether draws that are in order skip some numbers, as thinning would not."""
        chain, draw = self._ranks
        return len(np.unique(np.diff(draw)[chain[1:] == chain[:-1]])) > 1

    @cached_property
    def checksum(self) -> int:
        return zlib.crc32(self.ids.hash_rows().to_numpy().tobytes())

    @cached_property
    def _rising(self) -> bool:
        chain, draw = self._ranks
        same_chain = chain[1:] == chain[:-1]
        return bool(np.where(same_chain, draw[1:] > draw[:-1], chain[1:] > chain[:-1]).all())

    @cached_property
    def _ranks(self) -> list[NDArray[Any]]:
        return [(s if s.dtype.is_numeric() else s.rank("dense")).to_numpy() for s in self.ids]

    def same_as(self, other: DrawIndex) -> bool:
        return self is other or self.ids.equals(other.ids)

    def describe(self, position: int) -> str:
        chain, draw = self.ids.row(position)
        one_chain = self.ids["chain"].n_unique() == 1 and chain == 0
        return f"draw {shown(draw)}" if one_chain else f"chain {shown(chain)}, draw {shown(draw)}"


def _as_label(labels: pl.Series) -> pl.Series:
    if labels.dtype.is_integer() or (labels.dtype.is_float() and (labels % 1 == 0).all()):
        return labels.cast(pl.Int64)
    return labels.cast(pl.String) if isinstance(labels.dtype, pl.Categorical | pl.Enum) else labels


@dataclass(frozen=True)
class Block:
    """Some observations of one model, as a statistic or `map_observations` gets them.

    Attributes
    ----------
    model
        The model's name.
    keys
        The key columns, a row per observation.
    values
        For each variable, an observations × draws array of finite doubles, whose draws come
        chain after chain. `block["log_lik"]` is short for `block.values["log_lik"]`.
    draws
        Its `ids` are a frame of `chain` and `draw`, with a row for each column of the arrays.
    data
        The rows of `data=` that go with `keys`, if that was given to `map_observations`.
    """

    # From a source, the arrays may have any strides and numeric type, and hold only some draws, in
    # any order. The engine makes them as described.
    model: str
    keys: pl.DataFrame
    draws: DrawIndex
    values: Mapping[str, NDArray[Any]]
    data: pl.DataFrame | None = None

    def __getitem__(self, variable: str) -> NDArray[Any]:
        return self.values[variable]

    @property
    def obs(self) -> pl.Series:
        """The keys as one column."""
        return obs_of(self.keys)

    @property
    def chain_lengths(self) -> NDArray[np.int64]:
        """The number of draws in each chain."""
        return self.draws.chain_lengths

    def need_draw_order(self, purpose: str) -> None:
        if not self.draws.ordered:
            raise InputError(
                f"Model {self.model!r} has no draw column, which is needed to {purpose}. "
                "Add one, or name it with draw=."
            )


class NeedsRegroup(Exception):
    """The guess that each block holds whole observations was wrong."""


type Loader = Callable[[], Sequence[Block]]
"""Reads some blocks. It runs on a worker thread, so slow work belongs here."""


@dataclass(eq=False, kw_only=True)
class Source(ABC):
    """The draws of one model, or of several when a column tells them apart."""

    label: str
    """What messages call it."""
    model: str | None
    """None when a column holds the models."""
    key: pl.Schema
    variables: tuple[str, ...]
    """The arrays that its blocks hold: `log_lik`, `y_rep`, ..."""
    extras: pl.Schema = field(default_factory=pl.Schema)
    """What `lookup` can tell of each observation; the observed response is `y`."""
    groupings: Sequence[str] = ()
    """Those of the `extras` by which the model divides its observations."""
    keys: pl.DataFrame | None = None
    """Those of all its observations, if they are known before reading."""
    positional: bool = False
    """Whether those keys only number the observations."""
    by_observation: bool = True
    """Whether blocks may hold all draws of their observations. A wrong guess only costs time."""
    surely_whole: bool = False
    """Whether they are known to, so that draws that differ are no reason to regroup."""
    keeps_order: bool = False
    """Whether results follow the source's order of observations, instead of being sorted."""
    restricted: bool = False
    """Whether it was filtered, and may therefore be empty."""
    sampler: Sampler = Sampler()
    reopened: Callable[[], Source | None] | None = None
    """For files behind a lazy result: gives a new source if they have changed since."""

    @abstractmethod
    def loaders(self) -> Iterator[Loader]:
        """Start from the beginning. Blocks that hold the same keys should share their frame."""

    def size(self) -> int | None:
        """The number of values per variable, if that is cheap to know."""
        return None

    def draw_stats(self) -> pl.DataFrame:
        """Those of the `DRAW_STATS` that it has, by `chain`, `draw` and any `model`."""
        return pl.DataFrame()

    def some_keys(self) -> tuple[str, pl.Series]:
        """Its name and first keys, for a message."""
        keys = pl.DataFrame(schema=self.key) if self.keys is None else self.keys.head(3)
        return self.label if self.model is None else f"model {self.model!r}", obs_of(keys)

    def without_rows(self) -> Source:
        """A stand-in, from which a verb gets the schema of its result without reading."""
        kept = ("label", "model", "key", "variables", "extras", "groupings", "sampler")
        return NoRows(**{name: getattr(self, name) for name in kept}, restricted=True)

    def lookup(self, columns: Sequence[str]) -> pl.DataFrame:
        """`obs` and some of the `extras`, a row per observation; with `model` if it has several."""
        raise NotImplementedError

    def restrict(self, predicate: pl.Expr) -> Source:
        """Skip, if it can, what a predicate on `model`, `obs` and the key columns excludes."""
        return self

    def holds(self, values: NDArray[Any]) -> bool:
        """Whether a block's array is a view of memory that is in use anyway."""
        return False

    def can_travel(self) -> bool:
        """Whether it can be pickled and read by another process."""
        return True

    def split(self) -> list[Source]:
        """Parts with whole observations, each a task for an executor."""
        return [self]

    def close(self) -> None:  # noqa: B027
        """Free what was opened for reading. A source may be read again afterwards."""

    def for_run(self) -> Source:
        """A copy, since a lazy result may be collected several times, and at once."""
        return (self.reopened and self.reopened()) or self.replace()

    def replace(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


class NoRows(Source):
    def loaders(self) -> Iterator[Loader]:
        return iter(())

    def lookup(self, columns: Sequence[str]) -> pl.DataFrame:
        types = {name: self.extras[name] for name in columns}
        return pl.DataFrame(schema={**types, "obs": obs_type(self.key)})


@dataclass(eq=False, kw_only=True)
class Grid(Source):
    """One model whose keys and draws are known, and any range of whose observations can be read."""

    model: str
    keys: pl.DataFrame = field()
    draws: DrawIndex
    observed: pl.DataFrame | None = None
    """The `extras`, in the order of `keys`."""
    first: int = 0
    """The position, for `read`, of the first of `keys`."""
    chosen: NDArray[np.intp] | None = None
    """The positions in `keys` that a filter has left."""
    key: pl.Schema = field(init=False)
    keeps_order: bool = True

    def __post_init__(self) -> None:
        self.key = self.keys.schema
        if self.observed is not None:
            self.extras = self.observed.schema

    @abstractmethod
    def read(self, start: int, stop: int) -> Mapping[str, NDArray[Any]]:
        """The observations × draws arrays of a range of observations."""

    def step(self) -> int:
        """How many observations to read at once."""
        return max(1, settings().block_bytes // (8 * len(self.draws) * len(self.variables)))

    def loaders(self) -> Iterator[Loader]:
        step, ranges = self.step(), [(0, self.keys.height)]
        if (rows := self.chosen) is not None:
            # Reading past a few unwanted observations costs less than another call.
            runs = np.split(rows, np.flatnonzero(np.diff(rows) > 8) + 1)
            ranges = [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
        for start, stop in ranges:
            yield from (
                partial(self._load, i, min(i + step, stop)) for i in range(start, stop, step)
            )

    def _load(self, start: int, stop: int) -> list[Block]:
        keys = self.keys.slice(start, stop - start)
        values = self.read(self.first + start, self.first + stop)
        if self.chosen is not None:
            rows = self.chosen[slice(*np.searchsorted(self.chosen, [start, stop]))] - start
            keys, values = keys[rows], {name: array[rows] for name, array in values.items()}
        return [Block(self.model, keys, self.draws, values)]

    def restrict(self, predicate: pl.Expr) -> Source:
        labels = self.keys.with_columns(obs_of(self.keys), model=pl.lit(self.model))
        chosen = labels.select(predicate.arg_true()).to_series().to_numpy().astype(np.intp)
        return self.replace(chosen=chosen, restricted=True)

    def size(self) -> int:
        return self.keys.height * len(self.draws)

    def lookup(self, columns: Sequence[str]) -> pl.DataFrame:
        assert self.observed is not None
        return self.observed[list(columns)].with_columns(obs_of(self.keys))

    def split(self) -> list[Source]:
        if self.chosen is not None:
            return [self]
        step = max(1, -(-self.keys.height // share_count(self.size())))
        return [self.part(start, step) for start in range(0, self.keys.height, step)] or [self]

    def part(self, start: int, length: int) -> Source:
        keys = self.keys.slice(start, length)
        return self.replace(keys=keys, first=self.first + start, observed=None)


def share_count(n_values: int) -> int:
    """Into how many tasks to split one model for an executor."""
    return max(1, min(256, n_values * 8 // settings().batch_bytes // 4))
