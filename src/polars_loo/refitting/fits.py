"""Calling the user's `refit`, and reading the log-likelihood that it returns."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_loo.engine.driver import Done, Rules, fold
from polars_loo.engine.statistic import Columns, as_table, score
from polars_loo.errors import InputError, join_names
from polars_loo.keys import KeyedTable, offset_between
from polars_loo.observations import Facts
from polars_loo.posterior import Floats
from polars_loo.refitting.observations import Observations
from polars_loo.schema import obs_of
from polars_loo.scoring.table import Method
from polars_loo.sources import Block, DrawIndex, DrawsLike, Request, Source, open_sources
from polars_loo.verbs.score.kfold import held_out_method

type Refit = Callable[[pl.DataFrame], DrawsLike]
"""Fits the model without some keys, and returns every observation's log-likelihood."""

A_REFIT = "a function refit(keys)"
# Only the observations that were left out need to be finite.
_UNCHECKED = Rules(unchecked=True)


class Sums(NamedTuple):
    log_lik: Floats
    """A row for each distinct label, in ascending order of the labels."""
    draws: DrawIndex


@dataclass(frozen=True)
class Refitter:
    model: str
    refit: Refit
    observations: Observations
    request: Request
    y: str | pl.Expr | None = None
    """Where the response is in what `refit` returns."""

    def without(self, obs: pl.Series, partner: pl.Series | None) -> closing[Fit]:
        """`partner` is what another fit leaves out, to check the two against each other."""
        result = self.refit(self.observations.keys(obs))
        if result is None or isinstance(result, dict):
            raise InputError(
                f"Model {self.model!r}: refit returned {type(result).__name__}. It must return the "
                "log-likelihood draws of its one fit, in any form that plo.loo takes."
            )
        sources = open_sources(result, replace(self.request, name=self.model))
        if len(sources) > 1:
            raise InputError(f"Model {self.model!r}: refit returned several fits. Return one.")
        return closing(Fit(self, sources[0], obs, partner))


class Fit:
    """One result of `refit`. It is read once, by `scores` or by `sums`."""

    contrast: Floats
    """Known once the fit is read; see `leaks`."""

    def __init__(
        self, refitter: Refitter, source: Source, left_out: pl.Series, partner: pl.Series | None
    ) -> None:
        self.refitter, self.source, self.left_out = refitter, source, left_out
        signs = pl.DataFrame({"obs": left_out, "sign": 1.0})
        if partner is not None:
            both = pl.concat([signs, pl.DataFrame({"obs": partner, "sign": -1.0})])
            signs = both.filter(pl.col("obs").is_unique())
        self._signs = KeyedTable(signs, ["obs"], f"model {refitter.model!r}")

    def close(self) -> None:
        self.source.close()

    def scores(self, name: str, labels: pl.Series | None = None) -> pl.DataFrame:
        """`obs` and the pointwise columns of what was left out: singly, or summed by `labels`."""
        method = held_out_method(name)
        if labels is None:
            return method.select(self._singly(method))
        log_lik, draws = self.sums(labels)
        keys = labels.unique().sort().to_frame("obs")
        block = Block(self.refitter.model, keys, draws, {"log_lik": log_lik})
        columns = method.statistic.compute(block)
        counts = {"n_draws": np.full(keys.height, len(draws))}
        return method.select(keys.hstack(as_table([{**columns, **counts}], method.statistic)))

    def _singly(self, method: Method) -> pl.DataFrame:
        def compute(block: Block) -> Columns:
            return {**method.statistic.compute(block), "per_draw": self._contrast_of(block)}

        statistic = replace(method.statistic, compute=compute, rules=_UNCHECKED, per_draw=True)
        (scored,) = score([self.source], statistic, None)
        self.contrast = sum(scored.per_draw.values(), np.zeros(1))
        rows = self._rows_of_left_out(scored.table.drop("model"))
        self._check_finite(rows["elpd"].is_not_null())
        return rows.with_columns(obs=self.left_out)

    def sums(self, labels: pl.Series) -> Sums:
        """The log-likelihood of what was left out, added up over equal labels."""
        wanted = KeyedTable(
            self.left_out.to_frame("obs"), ["obs"], f"model {self.refitter.model!r}"
        )
        places = labels.rank("dense").to_numpy() - 1

        def gather(results: Iterator[Done[Block]]) -> tuple[Sums | None, list[pl.DataFrame]]:
            sums, seen, self.contrast = None, [], np.zeros(1)
            for _, keys, block in results:
                values, obs = block.values["log_lik"], obs_of(keys)
                sums = sums or Sums(np.zeros((places.max() + 1, len(block.draws))), block.draws)
                rows, found = wanted.find(obs)
                with np.errstate(invalid="ignore"):
                    self.contrast = self.contrast + self._contrast_of(block)
                    for row in np.flatnonzero(found.to_numpy()):
                        sums.log_lik[places[rows[row]]] += values[row]
                seen.append(pl.DataFrame({"obs": obs, "finite": np.isfinite(values).all(axis=1)}))
            return sums, seen

        (sums, seen), _ = fold(self.source, lambda block: block, gather, _UNCHECKED)
        assert sums is not None
        self._check_finite(self._rows_of_left_out(pl.concat(seen))["finite"])
        return sums

    def _contrast_of(self, block: Block) -> Floats:
        rows, found = self._signs.find(obs_of(block.keys))
        signs, counts = self._signs.table()["sign"].to_numpy(), found.to_numpy()
        with np.errstate(invalid="ignore"):
            return signs[rows[counts]] @ block.values["log_lik"][counts]

    def response(self) -> pl.Series | None:
        """`y` of what was left out, if the fit carries it."""
        rows = pl.DataFrame({"obs": self.left_out}).with_columns(model=pl.lit(self.refitter.model))
        return Facts(self.source, None).response(rows, self.refitter.y)

    def _rows_of_left_out(self, table: pl.DataFrame) -> pl.DataFrame:
        """Only all keys together show that the fit numbers its observations differently."""
        what = f"The refit of model {self.refitter.model!r}"
        returned, everything = KeyedTable(table, ["obs"], what), self.refitter.observations.obs
        just_left_out = table.height == len(self.left_out) and returned.find(self.left_out)[1].all()
        missing = everything.filter(~returned.find(everything)[1])
        if len(missing) and not just_left_out:
            remedy = offset_between(everything, table["obs"], "the observations", "the refit")
            raise InputError(
                f"{what} has no log-likelihood for observation "
                f"{join_names(missing, len(missing))}. "
                + (remedy or "Return it for every observation, including those left out.")
            )
        return returned.rows_for(self.left_out)

    def _check_finite(self, finite: pl.Series) -> None:
        if len(odd := self.left_out.filter(~finite)):
            raise InputError(
                f"The refit of model {self.refitter.model!r} gives observation "
                f"{join_names(odd, len(odd))} a log-likelihood that is null, NaN or infinite. "
                "Compute it from the observed value, not from a masked one."
            )
