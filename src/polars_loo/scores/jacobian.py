"""Moving scores from a transformed response back to the original one."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from ..comparison.estimates import APPROXIMATION
from ..comparison.inputs import as_pointwise
from ..comparison.rows import strict_sum
from ..data import Data, as_frame, key_of
from ..engine.lazy import deferred
from ..errors import InputError, listed
from ..schema import PRIVATE, Names, as_obs, col, names
from ..sources import is_lazy

LOG_JACOBIAN = "log_jacobian"
"""The column that keeps what has been added, so that a repair can add it again."""
# What `predict` gave for the transformed response says nothing of the original one.
_ON_THE_OLD_SCALE = ("mean", "sd", "q5", "q50", "q95", "crps", "scrps")


def jacobian(
    pointwise: Any,
    log_det: str | pl.Expr,
    *,
    y: str | pl.Expr | None = None,
    data: Any = None,
    group: Names | None = None,
    models: Names | None = None,
) -> Any:
    """Turn the scores of a model of z = g(y) into scores of y, to compare it with models of y.

    Parameters
    ----------
    pointwise
        A pointwise table, or a dict of them.
    log_det
        log |g′(y)|, as an expression of the table's columns, in which `y` is still z; or, given
        `data`, of its columns. For z = log y and the original y in `data`: `-pl.col("y").log()`.
    y
        The original response, in the same way. Default: the `y` of `data`. With neither, the
        table's `y` becomes null, and `compare` can no longer check it.
    data
        One row per observation.
    group
        For a table from `loo(group=...)`: the same columns. `data` is then summed within groups.
    models
        Convert only these models.

    Returns
    -------
    DataFrame or LazyFrame
        The table with `elpd`, `lpd` and `y` changed, and the amount added as `log_jacobian`.

    Examples
    --------
    >>> data = pl.DataFrame({"obs": [1, 2], "y": [2.0, 4.0]})
    >>> of_log_y = pl.DataFrame({"obs": [1, 2], "elpd": [-1.0, -1.0]})
    >>> plo.jacobian(of_log_y, -pl.col("y").log(), data=data)["elpd"].round(2).to_list()
    [-1.69, -2.39]
    """
    frame = as_pointwise(pointwise, "jacobian", ["elpd"])
    schema = frame.collect_schema()
    if group is not None and data is None:
        raise InputError("group= needs data=, with one row per observation and the group columns.")
    data = None if data is None else as_frame(data).lazy()
    offered = pl.Schema() if data is None else data.collect_schema()
    wanted = {LOG_JACOBIAN: log_det, "y": "y" if y is None and "y" in offered else y}
    of_data, of_table = {}, {"y": pl.lit(None, pl.Float64)}
    for name, given in wanted.items():
        if given is None:
            continue
        expr = (
            col(given)
            if isinstance(given, str)
            else pl.lit(given)
            if isinstance(given, int | float)
            else given
        ).cast(pl.Float64)
        roots = set(expr.meta.root_names())
        if data is not None and roots <= set(offered):
            of_data[name] = expr
        elif roots <= set(schema) and group is None:
            of_table[name] = expr
        else:
            raise InputError(
                f"The column {listed(sorted(roots))} is neither in the table nor in data=. Pass "
                "data= with it."
            )
    known = None
    if data is not None and group is not None:
        terms = data.select(as_obs(names(group)), **of_data)
        known = Data(
            terms.group_by("obs").agg(strict_sum(pl.col(name)) for name in of_data), ["obs"]
        )
    elif data is not None:
        known = Data(data, key_of(schema, data))

    def convert(table: pl.DataFrame) -> pl.DataFrame:
        chosen = (
            pl.repeat(True, table.height, eager=True)
            if models is None
            else table["model"].is_in(names(models))
        )
        found = {
            name: table.with_columns(expr.alias(PRIVATE))[PRIVATE]
            for name, expr in of_table.items()
        }
        if known and of_data:
            found |= known.rows_for(
                table["obs"],
                *(
                    expr.alias(name)
                    for name, expr in (
                        {n: pl.col(n) for n in of_data} if group else of_data
                    ).items()
                ),
            ).to_dict()
        _check(table, chosen, found[LOG_JACOBIAN], grouped=group is not None)
        added = pl.when(chosen).then(found[LOG_JACOBIAN])
        before = pl.col(LOG_JACOBIAN) if LOG_JACOBIAN in schema else pl.lit(None, pl.Float64)
        return table.with_columns(
            *(
                pl.col(name) + added.fill_null(0)
                for name in ("elpd", "lpd", APPROXIMATION)
                if name in schema
            ),
            pl.when(chosen)
            .then(found["y"])
            .otherwise(pl.col("y") if "y" in schema else None)
            .alias("y"),
            *(
                pl.when(~chosen).then(pl.col(name)).alias(name)
                for name in _ON_THE_OLD_SCALE
                if name in schema and "crps" in schema
            ),
            pl.coalesce(before + added, before, added).alias(LOG_JACOBIAN),
        )

    def converted(_: pl.Expr | None = None) -> Iterator[pl.DataFrame]:
        table = frame.collect()
        if unknown := set(names(models)) - set(table["model"].unique()):
            raise InputError(
                f"models= names {listed(sorted(unknown))}, but the table has "
                f"{listed(table['model'].unique().sort())}."
            )
        yield convert(table)

    return (
        deferred("jacobian", convert(pl.DataFrame(schema=schema)).schema, converted)
        if is_lazy(pointwise)
        else next(converted())
    )


def _check(table: pl.DataFrame, chosen: pl.Series, log_det: pl.Series, *, grouped: bool) -> None:
    if (
        "target" in table.columns
        and not grouped
        and (chosen & table["target"].str.starts_with("group(")).any()
    ):
        raise InputError(
            "These rows are groups, whose Jacobian is a sum. Pass data= and the same group= as to "
            "plo.loo."
        )
    if (
        "target" in table.columns
        and (chosen & table["target"].str.contains(r"horizon=([2-9]|\d\d)")).any()
    ):
        raise InputError(
            "These rows each cover several steps. Add the Jacobian to the log-likelihood that "
            "refit returns."
        )
    if len(
        odd := table["obs"].filter(chosen & ~log_det.is_finite().fill_null(False)).unique().sort()
    ):
        raise InputError(
            f"log_det is not finite for observation {listed(odd, len(odd))}. Check whether it is "
            "written in terms of the original response or of the transformed one."
        )
