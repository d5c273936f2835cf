"""Moving scores from a transformed response back to the original one."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from polars_loo.errors import InputError, check_choice, join_names
from polars_loo.frames import as_frame
from polars_loo.keys import KeyedTable, key_of
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.pointwise.subsample import APPROXIMATION
from polars_loo.pointwise.table import Tally
from polars_loo.runtime.lazy import eager_or_deferred, is_lazy
from polars_loo.schema import LOG_JACOBIAN, PRIVATE, Names, as_obs, col, horizon_of, names
from polars_loo.verbs.laziness import lazy_if_input_is

# What `predict` gave for the transformed response says nothing of the original one.
_ON_THE_OLD_SCALE = ("mean", "sd", "q5", "q50", "q95", "crps", "scrps")


@lazy_if_input_is
def jacobian(
    pointwise: Any,
    log_det: str | pl.Expr,
    *,
    group: Names | None = None,
    data: Any = None,
    y: str | pl.Expr | None = None,
    models: Names | None = None,
) -> pl.DataFrame | pl.LazyFrame:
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
    if y is None:
        y = "y" if data is not None and "y" in data.collect_schema() else pl.lit(None)

    def convert(table: pl.DataFrame, data: pl.DataFrame | None) -> pl.DataFrame:
        log_det_of, y_of = (_column(given, schema, data, group) for given in (log_det, y))
        chosen = table["model"].is_in(names(models) or table["model"].unique().to_list())
        added = log_det_of(table)
        _check(table, chosen, added, grouped=group is not None)
        return table.with_columns(**_changes(schema, pl.lit(chosen), added, y_of(table)))

    def converted(_: pl.Expr | None) -> Iterator[pl.DataFrame]:
        table = frame.collect()
        for model in names(models):
            check_choice("models", model, table["model"].unique().sort())
        yield convert(table, None if data is None else data.collect())

    no_data = None if data is None else pl.DataFrame(schema=data.collect_schema())
    result = convert(pl.DataFrame(schema=schema), no_data).schema
    return eager_or_deferred("jacobian", result, converted, lazy=is_lazy(pointwise))


def _column(
    given: str | float | pl.Expr, schema: pl.Schema, data: pl.DataFrame | None, group: Names | None
) -> Callable[[pl.DataFrame], pl.Series]:
    """How to get an expression's value for each row of the table: from `data` if it can be."""
    if not isinstance(given, pl.Expr):
        given = col(given) if isinstance(given, str) else pl.lit(given)
    expr, roots = given.cast(pl.Float64).alias(PRIVATE), set(given.meta.root_names())
    if data is not None and roots <= set(data.collect_schema()):
        if group is None:
            known = KeyedTable(data.with_columns(expr), key_of(schema, data.columns))
        else:
            terms = data.select(as_obs(names(group)), expr)
            known = KeyedTable(
                terms.group_by("obs").agg(Tally().strict_sum(pl.col(PRIVATE))), ["obs"]
            )
        return lambda table: known.rows_for(table["obs"])[PRIVATE]
    if group is not None or not roots <= set(schema):
        raise InputError(
            f"The column {join_names(sorted(roots))} is not found. Pass data= with it."
        )
    return lambda table: table.with_columns(expr)[PRIVATE]


def _changes(
    schema: pl.Schema, chosen: pl.Expr, log_det: pl.Series, y: pl.Series
) -> dict[str, pl.Expr]:
    def before(name: str) -> pl.Expr:
        return pl.col(name) if name in schema else pl.lit(None, pl.Float64)

    new = {
        name: pl.col(name) + log_det for name in ("elpd", "lpd", APPROXIMATION) if name in schema
    }
    new |= {"y": pl.lit(y), LOG_JACOBIAN: before(LOG_JACOBIAN).fill_null(0) + log_det}
    if "crps" in schema:
        new |= {name: pl.lit(None) for name in _ON_THE_OLD_SCALE if name in schema}
    return {
        name: pl.when(chosen).then(value).otherwise(before(name)) for name, value in new.items()
    }


def _check(table: pl.DataFrame, chosen: pl.Series, log_det: pl.Series, *, grouped: bool) -> None:
    targets = table.get_column(
        "target", default=pl.Series([""] * table.height, dtype=pl.String)
    ).filter(chosen)
    if not grouped and targets.str.starts_with("group(").any():
        raise InputError(
            "These rows are groups, whose Jacobian is a sum. Pass data= and the same group= as to "
            "plo.loo."
        )
    if any(horizon_of(target) > 1 for target in targets.unique()):
        raise InputError(
            "These rows each cover several steps. Add the Jacobian to the log-likelihood that "
            "refit returns."
        )
    odd = table["obs"].filter(chosen & ~log_det.is_finite().fill_null(False)).unique().sort()
    if len(odd):
        raise InputError(
            f"log_det is not finite for observation {join_names(odd, len(odd))}. Check whether it "
            "is written in terms of the original response or of the transformed one."
        )
