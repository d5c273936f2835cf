"""The fold of each held-out observation, and the checks that the draws fit the folds."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import polars as pl

from polars_loo.engine.statistic import Scored, score
from polars_loo.errors import InputError, join_names, shown
from polars_loo.frames import each_model, of_each_model
from polars_loo.keys import KeyedTable, check_labels_differ
from polars_loo.observations import Column, Observations
from polars_loo.schema import PRIVATE, Names
from polars_loo.scoring.means import lpd_statistic
from polars_loo.scoring.targets import kfold_target
from polars_loo.sources.base import Source


def fold_column(known: Observations, folds: Any) -> Column:
    """From the frame of `plo.folds`, or from a column that is named."""
    assert known.source
    if folds is None and not ("fold" in known.key or known.has("fold")):
        raise InputError(
            f"{known.source.label} has no column 'fold'. Pass folds=, the frame from plo.folds or "
            "the name of a column, so that models are only compared on the same folds."
        )
    if folds is None or isinstance(folds, str):
        return known.column(folds or "fold", "folds=")
    if "fold" not in (table := known.keyed(folds, "folds=")).table.columns:
        raise InputError(
            "folds= has no column 'fold'. Pass the frame from plo.folds, or rename yours."
        )
    return Column(pl.col("fold"), known.key, {None: table.only(pl.col("fold"))})


def with_folds(scored: Scored, folds: Column) -> Scored:
    """Add `fold` and `target`."""
    fold = folds.beside(scored.table).alias("fold")
    if len(lost := scored.table["obs"].filter(fold.is_null())):
        raise InputError(
            f"The fold of observation {join_names(lost, len(lost))} is null. Give each one a fold."
        )
    check_labels_differ(fold, "folds=")
    table, targets = scored.table.hstack([fold]), {}
    for model, rows in each_model(table):
        if (split := folds.tables.get(None)) and split.what == "folds=":
            _check_all_held_out(model, pl.concat([rows["obs"], *scored.seen.dropped()]), split)
        _check_draws_of_folds(model, rows)
        targets[model] = kfold_target(rows["obs"], rows["fold"])
    return scored._replace(table=table.with_columns(target=of_each_model(targets)))


def _check_all_held_out(model: str, obs: pl.Series, split: KeyedTable) -> None:
    if len(obs) == split.table.height:
        return
    left = split.table[np.setdiff1d(np.arange(split.table.height), split.find(obs)[0])]
    if left.height:
        raise InputError(
            f"Model {model!r} has no held-out draws for observation "
            f"{join_names(left['obs'], left.height)} (fold "
            f"{join_names(left[PRIVATE].unique().sort())}). Add the draws of every fold."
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


def full_lpd(
    full: Iterable[Source], *, drop_nan: bool, group: Names | None = None, data: Any = None
) -> dict[str, KeyedTable]:
    """The `lpd` of each model under its fit to all the data."""
    found: dict[str, KeyedTable] = {}
    for given in full:
        with closing(given.for_run()) as source:
            groups = None if group is None else Observations.of_source(source, data).grouping(group)
            table = score(source, lpd_statistic(drop_nan=drop_nan), None, groups).table
        found |= {
            m: KeyedTable(rows, what=f"Model {m!r} in full=") for m, rows in each_model(table)
        }
    return found


def lpd_of(lpd: Mapping[str, KeyedTable], model: str) -> KeyedTable:
    if model not in lpd:
        raise InputError(f"full= has no model {model!r}. Name its models as the held-out ones are.")
    return lpd[model]


def with_full_fit(table: pl.DataFrame, lpd: Mapping[str, KeyedTable]) -> pl.DataFrame:
    own = pl.concat(lpd_of(lpd, m).rows_for(rows["obs"])["lpd"] for m, rows in each_model(table))
    return table.with_columns(lpd=own, p_eff=own - table["elpd"])
