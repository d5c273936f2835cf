"""The columns in which `scan` and `convert` say what an observation is."""

from collections.abc import Callable, Sequence

import polars as pl

from polars_loo.keys import as_key_type
from polars_loo.observations import Observations
from polars_loo.schema import common_obs_type, key_columns, obs_of
from polars_loo.sources.base import Source
from polars_loo.sources.columns import unknown_columns

type Describer = Callable[[str, pl.DataFrame], pl.DataFrame]
"""Gives the key columns and `y` for some keys of a model."""


class SharedColumns:
    """The key, the response and the variables in which the rows of some sources agree."""

    def __init__(self, sources: Sequence[Source]) -> None:
        first = sources[0]
        self.variables = [v for v in first.variables if all(v in s.variables for s in sources)]
        self._obs = common_obs_type(source.some_keys() for source in sources)
        # A reader takes `obs`, or the one column that it does not know, for the key.
        key = first.key.names()
        alike = all(set(source.key) == set(key) for source in sources)
        self._key = key if alike and unknown_columns(key, but=["obs"]) == key else []
        responses = [pl.DataFrame(schema={"y": s.extras["y"]}) for s in sources if "y" in s.extras]
        self._y = pl.concat(responses, how="vertical_relaxed").schema if responses else pl.Schema()

    def schema(self) -> dict[str, pl.DataType]:
        empty = pl.Series("obs", [], self._obs)
        return {**self._key_columns(empty).schema, **self._y}

    def _key_columns(self, obs: pl.Series) -> pl.DataFrame:
        obs = as_key_type(obs, self._obs)
        parts = key_columns(obs, self._key) if self._key else {}
        return pl.DataFrame(parts if len(parts) == 1 else {"obs": obs, **parts})

    def describer(self, source: Source) -> Describer:
        """For one pass over a source, on one thread."""
        known = Observations.of_source(source, None)

        def describe(model: str, keys: pl.DataFrame) -> pl.DataFrame:
            rows = self._key_columns(obs := obs_of(keys))
            if not self._y:
                return rows
            y = pl.lit(known.y.of(model, obs) if known.y else None)
            return rows.with_columns(y=y.cast(self._y["y"]))

        return describe
