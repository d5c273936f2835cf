"""Splitting observations into folds."""

from typing import Any

import numpy as np
import polars as pl

from polars_loo.errors import InputError, join_names
from polars_loo.frames import as_frame
from polars_loo.keys import check_labels_differ, in_common_order, with_default_key
from polars_loo.schema import Names, names, obs_of


def folds(
    data: Any,
    *,
    k: int = 10,
    stratify: Names | None = None,
    group: Names | None = None,
    obs: Names | None = None,
    seed: int | None = 0,
) -> pl.DataFrame:
    """Assign observations to folds. Use one assignment for all the models that you compare.

    Parameters
    ----------
    data
        One row per observation. The result does not depend on the order of its rows.
    k
        The number of folds. Their sizes differ by one observation, or one group, at most.
    stratify
        Spread each value of these columns evenly over the folds.
    group
        Keep observations with the same values of these columns in one fold.
    obs
        The key columns. Default: `obs`, or else the row number from 0.
    seed
        For the shuffle.

    Returns
    -------
    DataFrame
        The key columns and `fold`, from 1 to k.

    Examples
    --------
    >>> split = plo.folds(plo.example("sleepstudy", "data"), k=6, group="Subject")
    >>> split["fold"].value_counts()["count"].to_list()
    [24, 24, 24, 24, 24, 24]
    """
    table, key = with_default_key(as_frame(data, "plo.folds").lazy().collect(), obs)
    strata, groups = names(stratify), names(group)
    if missing := [name for name in (*strata, *groups) if name not in table.columns]:
        raise InputError(
            f"The data has no column {join_names(missing)}; it has {join_names(table.columns)}."
        )
    if (repeated := table[key].is_duplicated()).any():
        raise InputError(
            "The data has several rows for observation "
            f"{join_names(obs_of(table[key]).filter(repeated).head(1))}. Keep one, or name the key "
            "with obs=."
        )

    for option, columns in ("stratify=", strata), ("group=", groups):
        for name in columns:
            check_labels_differ(table[name], option)

    def codes(columns: list[str]) -> Any:
        return (in_common_order(table[columns].to_struct()).rank("dense") - 1).to_numpy()

    unit = codes(groups or key)
    count = int(unit.max()) + 1 if len(unit) else 0
    if not (isinstance(k, int | np.integer) and 2 <= k <= count):
        raise InputError(
            f"k={k!r}: with {count:,} {'groups' if groups else 'observations'}, choose from 2 to "
            f"{count:,} folds."
        )
    order = np.random.default_rng(seed).permutation(count)
    if strata:
        stratum, own = np.empty(count, int), codes(strata)
        stratum[unit] = own
        if (stratum[unit] != own).any():
            raise InputError(
                f"{join_names(strata)} varies within a group. Stratify by something that whole "
                "groups share."
            )
        order = order[np.argsort(stratum[order], kind="stable")]
    dealt = np.empty(count, np.int64)
    dealt[order] = np.arange(count) % k + 1
    return table[key].with_columns(fold=dealt[unit])
