"""Calling the user's `refit`, and reading the log-likelihood that it returns."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_loo.engine.derived import summed
from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Statistic, score
from polars_loo.errors import InputError, join_names
from polars_loo.keys import KeyedTable, offset_between
from polars_loo.observations import Column, Grouping, Observations, Response
from polars_loo.posterior import Floats, Refit
from polars_loo.scoring.means import held_out_statistic
from polars_loo.scoring.table import group_totals, pointwise_columns, with_sampler_faults
from polars_loo.sources import open_sources
from polars_loo.sources.arrays import Arrays
from polars_loo.sources.base import Block, Source
from polars_loo.sources.request import Request

A_REFIT = "a function refit(keys)"
# Only the observations that were left out need to be finite.
_UNCHECKED = Rules(unchecked=True)
_STAYS_IN = -1


@dataclass(frozen=True)
class Refitter:
    model: str
    refit: Refit
    observations: Observations
    request: Request
    y: Response = None

    def without(self, obs: pl.Series, partner: pl.Series | None) -> closing[Refitted]:
        """`partner` is what another fit leaves out, to check the two against each other."""
        key = self.observations.key
        result = self.refit(obs.struct.unnest() if obs.dtype == pl.Struct else obs.to_frame(key[0]))
        if result is None or isinstance(result, dict):
            raise InputError(
                f"Model {self.model!r}: refit returned {type(result).__name__}. It must return the "
                "log-likelihood draws of its one fit, in any form that plo.loo takes."
            )
        sources = open_sources(result, replace(self.request, name=self.model))
        if len(sources) > 1:
            raise InputError(f"Model {self.model!r}: refit returned several fits. Return one.")
        return closing(Refitted(self, sources[0], obs, partner))


class Refitted:
    """One result of `refit`. It is read once, by `scores` or by `sums`."""

    contrast: Floats
    """Known once the fit is read; see `leaks`."""

    def __init__(
        self, refitter: Refitter, source: Source, left_out: pl.Series, partner: pl.Series | None
    ) -> None:
        self.refitter, self.source, self.left_out = refitter, source, left_out
        self._what = f"The refit of model {refitter.model!r}"
        self._partner = left_out.clear() if partner is None else partner

    def close(self) -> None:
        self.source.close()

    def scores(self, method: str, labels: pl.Series | None = None) -> pl.DataFrame:
        """`obs` and the pointwise columns of what was left out: singly, or summed by `labels`."""
        held_out = held_out_statistic()
        if labels is None:
            sign = self._roles(pl.zeros(len(self.left_out), pl.Int64, eager=True)).columns[1]
            compute = partial(_with_contrast, held_out, sign)
            scored = score(self.source, Statistic(compute, held_out.columns, _UNCHECKED, True))
            self.contrast = sum(scored.per_draw.values(), np.zeros(1))
            table = self._rows_of_left_out(scored.table).with_columns(obs=self.left_out)
            self._check_finite(table["elpd"].is_not_null())
        else:
            table = score(self.sums(labels), held_out).table
        return self.with_faults(pointwise_columns(table, method))

    def with_faults(self, table: pl.DataFrame) -> pl.DataFrame:
        return with_sampler_faults(
            table.with_columns(model=pl.lit(self.refitter.model)), self.source
        )

    def sums(self, labels: pl.Series) -> Arrays:
        """The log-likelihood of what was left out, added up over equal labels, in their order."""
        places = (labels.rank("dense") - 1).cast(pl.Int64)
        sums = summed(self.source, self._roles(places), _UNCHECKED, ["log_lik"])
        with closing(sums.source):
            self._rows_of_left_out(sums.members[self.refitter.model])
            draws = sums.seen.samples[self.refitter.model].draws
            total, self.contrast = np.zeros((labels.n_unique(), len(draws))), np.zeros(len(draws))
            for block in (block for load in sums.source.loaders() for block in load()):
                place = block.keys["place"].fill_null(_STAYS_IN).to_numpy()
                sign = block.keys["sign"].fill_null(0).to_numpy()
                with np.errstate(invalid="ignore"):
                    np.add.at(total, place[place >= 0], block["log_lik"][place >= 0])
                    self.contrast += sign[sign != 0] @ block["log_lik"][sign != 0]
        self._check_finite(pl.Series(np.isfinite(total).all(axis=1)[places.to_numpy()]))
        return Arrays(
            label=self._what,
            model=self.refitter.model,
            variables=("log_lik",),
            keys=labels.unique().sort().to_frame("obs"),
            draws=draws,
            arrays={"log_lik": total[:, None]},
        )

    def _roles(self, places: pl.Series) -> Grouping:
        """For each observation, its place among what was left out and its sign in the contrast."""
        own = pl.DataFrame({"obs": self.left_out, "place": places, "sign": 1})
        theirs = self._partner.to_frame("obs").with_columns(place=_STAYS_IN, sign=-1)
        roles = pl.concat([own, theirs], how="vertical_relaxed").group_by("obs")
        table = KeyedTable(
            roles.agg(pl.max("place"), pl.sum("sign").cast(pl.Int64)), what=self._what
        )
        columns = [
            Column(pl.col(n), ["obs"], {None: table.only(pl.col(n))}) for n in ("place", "sign")
        ]
        return Grouping(columns, pl.Schema({"place": pl.Int64, "sign": pl.Int64}))

    def response(self, labels: pl.Series | None) -> pl.Series | None:
        """`y` of what was left out; summed by `labels`, as in `sums`."""
        data, source = self.refitter.observations.data, self.source
        # The fit need not hold more than what it left out.
        known = Observations(["obs"], data and data.table, source, self.refitter.y, whole=False)
        if known.y is None:
            return None
        y = known.y.of(self.refitter.model, self.left_out)
        if labels is None:
            return y
        return (
            y[labels.arg_sort()]
            if labels.is_unique().all()
            else group_totals(y, labels, labels.unique().sort())
        )

    def _rows_of_left_out(self, table: pl.DataFrame) -> pl.DataFrame:
        """Only all keys together show that the fit numbers its observations differently."""
        returned, everything = KeyedTable(table, what=self._what), self.refitter.observations.obs
        just_left_out = table.height == len(self.left_out) and returned.find(self.left_out)[1].all()
        missing = everything.filter(~returned.find(everything)[1])
        if len(missing) and not just_left_out:
            remedy = offset_between(everything, table["obs"], "the observations", "the refit")
            raise InputError(
                f"{self._what} has no log-likelihood for observation "
                f"{join_names(missing, len(missing))}. "
                + (remedy or "Return it for every observation, including those left out.")
            )
        return returned.rows_for(self.left_out)

    def _check_finite(self, finite: pl.Series) -> None:
        if len(odd := self.left_out.filter(~finite)):
            raise InputError(
                f"{self._what} gives observation "
                f"{join_names(odd, len(odd))} a log-likelihood that is null, NaN or infinite. "
                "Compute it from the observed value, not from a masked one."
            )


def _with_contrast(statistic: Statistic, sign: Column, block: Block) -> Columns:
    signs = np.nan_to_num(sign.numbers(block))
    with np.errstate(invalid="ignore"):
        contrast = signs[signs != 0] @ block["log_lik"][signs != 0]
    return {**statistic.compute(block), "per_draw": contrast}
