"""K-fold cross-validation from held-out draws."""

import hashlib
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.engine.driver import Rules
from polars_loo.engine.statistic import Columns, Scored, Statistic, score
from polars_loo.errors import InputError, join_names, shown
from polars_loo.frames import counts_up, distinct, each_model, repeated
from polars_loo.keys import KeyedTable
from polars_loo.pointwise.reliability import HIGH_MCSE, MAX_MCSE, flagged
from polars_loo.schema import stack_models
from polars_loo.scoring.table import Job, Method, run
from polars_loo.sources import Block, DrawsLike, ReadOptions, Request, Source, is_lazy, open_sources
from polars_loo.verbs.score.loo import REff, checked_r_eff
from polars_loo.verbs.score.waic import waic_method

HELD_OUT_COLUMNS = ("elpd", "mcse", "ess", "r_eff", "verdict", "draws_checksum")


def held_out_columns(block: Block, r_eff: float | None) -> Columns:
    """The log mean likelihood under a fit that did not see the observation, and its error."""
    from polars_loo.kernels.ess import ess
    from polars_loo.kernels.means import means

    log_lik, chains = block.values["log_lik"], block.draws.chain_lengths
    count, found = len(block.draws), means(log_lik)
    efficiency = np.full(len(log_lik), r_eff or 1.0)
    if r_eff is None and block.draws.ordered:
        sizes = ess(np.exp(log_lik - found.lpd[:, None]), chains)
        efficiency = np.nan_to_num(sizes / (len(chains) * chains.min()), nan=1.0)
    variance = np.maximum(found.squared_weights - 1 / count, 0) / efficiency
    mcse = np.sqrt(np.log1p(variance))
    return {
        "elpd": found.lpd,
        "mcse": mcse,
        "ess": efficiency * count,
        "r_eff": efficiency,
        "verdict": flagged(mcse > MAX_MCSE, HIGH_MCSE),
        "draws_checksum": np.full(len(log_lik), float(block.draws.checksum)),
    }


def held_out_method(
    name: str, r_eff: REff = "auto", *, drop_nan: bool = False, ragged: bool = False
) -> Method:
    """Scores draws from a fit without the observation. The caller sets `target`."""
    compute = partial(held_out_columns, r_eff=checked_r_eff(r_eff))
    rules = Rules(drop_nan=drop_nan, ragged=ragged, marks="elpd")
    return Method(name, Statistic(compute, HELD_OUT_COLUMNS, rules))


def kfold_target(obs: pl.Series, fold: pl.Series) -> str:
    """Names a split, whatever its folds are called and however its rows are ordered."""
    firsts, which = distinct(fold if counts_up(obs) else fold[obs.arg_sort()])
    digest = hashlib.sha256(firsts[which].astype("<i8").data).hexdigest()[:8]
    return f"kfold({len(firsts)}; {digest})"


class FoldJob(Job):
    """Adds `fold` and `target`, and checks that each fold has one set of draws."""

    def __init__(self, source: Source, data: Any, y: str | pl.Expr | None, folds: Any) -> None:
        super().__init__(source, data, y)
        if folds is None and not ("fold" in source.key or self.facts.has("fold")):
            raise InputError(
                f"{source.label} has no column 'fold'. Pass folds=, the frame from plo.folds or "
                "the name of a column, so that models are only compared on the same folds."
            )
        self._column = folds if isinstance(folds, str) else "fold"
        self._folds = (
            None
            if folds is None or isinstance(folds, str)
            else KeyedTable(folds, source.key.names(), "folds=")
        )
        if self._folds and "fold" not in self._folds.schema:
            raise InputError(
                "folds= has no column 'fold'. Pass the frame from plo.folds, or rename yours."
            )

    def skippable(self) -> set[str]:
        return {"model"}

    def finish(self, source: Source, scored: Scored, method: Method) -> pl.DataFrame:
        table = scored.table
        if self._folds:
            fold = self._folds.rows_for(table["obs"])["fold"]
        else:
            fold = self.facts.column(table, self._column, "folds=").alias("fold")
        if fold.has_nulls():
            lost = table["obs"].filter(fold.is_null())
            raise InputError(
                f"The fold of observation {join_names(lost, len(lost))} is null. Give each one a "
                "fold."
            )
        table, target = table.hstack([fold]), pl.Series("target", [], pl.String)
        for model, rows in each_model(table):
            self._check_all_held_out(model, rows["obs"], scored)
            _check_draws_of_folds(model, rows)
            name = kfold_target(rows["obs"], rows["fold"])
            target.append(repeated("target", name, pl.String(), rows.height))
        return super().finish(
            source,
            scored._replace(table=table.hstack([target])),
            replace(method, extras=[*method.extras, "fold"]),
        )

    def _check_all_held_out(self, model: str, obs: pl.Series, scored: Scored) -> None:
        if not self._folds or len(obs) == self._folds.table().height:
            return
        keys = pl.concat([obs, *(fault.obs for fault in scored.ledger.faults)])
        table = self._folds.table()
        left = table[np.setdiff1d(np.arange(table.height), self._folds.find(keys)[0])]
        if left.height:
            raise InputError(
                f"Model {model!r} has no held-out draws for observation "
                f"{join_names(left['obs'], left.height)} (fold "
                f"{join_names(left['fold'].unique().sort())}). Add the draws of every fold."
            )


def _check_draws_of_folds(model: str, rows: pl.DataFrame) -> None:
    checksums = rows["draws_checksum"].to_numpy()
    if (checksums == checksums[0]).all():
        return
    odd = rows.filter(pl.col("draws_checksum").n_unique().over("fold") > 1)
    if odd.height:
        key, fold, count = odd.sort("fold", "n_draws")["obs", "fold", "n_draws"].row(0)
        raise InputError(
            f"Model {model!r}, fold {shown(fold)}: observation {shown(key)}, with {count:,} "
            "draws, does not have the same draws as the rest of its fold. Restore the missing "
            "rows, and check the folds."
        )


class _WithFullFit(FoldJob):
    def __init__(
        self, source: Source, data: Any, y: str | pl.Expr | None, folds: Any, full: list[Source]
    ) -> None:
        super().__init__(source, data, y, folds)
        self.full = full

    def finish(self, source: Source, scored: Scored, method: Method) -> pl.DataFrame:
        table = super().finish(source, scored, method)
        if table.is_empty():
            return table
        sources = [full for full in self.full if full.model is None or full.model in table["model"]]
        statistic = waic_method(drop_nan=method.statistic.rules.drop_nan).statistic
        fits = [done.table for done in score(sources, statistic, None)]
        fitted, lpd = stack_models(fits) if fits else table.clear(), []
        for model, rows in each_model(table):
            own = fitted.filter(model=model)
            if own.is_empty():
                raise InputError(
                    f"full= has no model {model!r}. Name its models as in the held-out draws."
                )
            lpd.append(
                KeyedTable(own, ["obs"], f"Model {model!r} in full=").rows_for(rows["obs"])["lpd"]
            )
        return table.with_columns(lpd=pl.concat(lpd)).with_columns(
            p_eff=pl.col("lpd") - pl.col("elpd")
        )


def kfold(
    draws: DrawsLike,
    *,
    folds: Any = None,
    full: DrawsLike = None,
    r_eff: REff = "auto",
    data: Any = None,
    y: str | pl.Expr | None = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> Any:
    """Score observations by the fits that left their fold out.

    A row is unreliable when its `mcse` is above 0.2. To have the fits run for you, see
    `cross_validate`.

    Parameters
    ----------
    draws
        Each observation's log-likelihood under the fit without its fold. Folds may have
        different numbers of draws.
    folds
        The frame from `folds`, or the name of a column of the draws or of `data`. Default: `fold`.
    full
        The log-likelihood under the fit to all the data, which gives `lpd` and `p_eff`.
    r_eff, data, y, executor, **read
        As in `loo`.

    Returns
    -------
    DataFrame or LazyFrame
        The pointwise table, with `fold`.

    Examples
    --------
    >>> held_out = np.random.default_rng(1).normal(-1, 0.1, size=(4, 100, 20))
    >>> split = plo.folds(pl.DataFrame({"obs": range(20)}), k=5)
    >>> plo.summary(plo.kfold(held_out, folds=split))["elpd"].round(0).item()
    -20.0
    """
    request = Request(read, lazy=is_lazy(draws) or is_lazy(full))
    kind = FoldJob if full is None else partial(_WithFullFit, full=open_sources(full, request))
    jobs = [kind(source, data, y, folds) for source in open_sources(draws, request)]
    method = held_out_method("kfold", r_eff, drop_nan=request.drop_nan, ragged=True)
    return run("kfold", jobs, method, lazy=request.lazy, executor=executor)
