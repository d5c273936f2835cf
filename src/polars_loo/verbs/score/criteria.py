"""The information criteria side by side, from one pass over the draws."""

import math
from concurrent.futures import Executor
from functools import partial
from numbers import Real
from typing import Any, Unpack

import numpy as np
import polars as pl

from polars_loo.engine.driver import Rules
from polars_loo.engine.results import Tables, for_each_source
from polars_loo.engine.statistic import Columns, Statistic, score
from polars_loo.errors import ComparisonWarning, InputError, join_names, warn
from polars_loo.frames import each_model
from polars_loo.observations import Observations
from polars_loo.pointwise.reliability import MAX_PENALTY, warning_of_unreliable
from polars_loo.runtime.lazy import is_lazy
from polars_loo.schema import stack_models
from polars_loo.scoring.per_draw import for_model
from polars_loo.scoring.psis import REff, checked_r_eff, psis_columns
from polars_loo.scoring.table import pointwise_columns, with_sampler_faults
from polars_loo.sources import Block, DrawsLike, ReadOptions, Request, open_sources
from polars_loo.sources.base import Source
from polars_loo.verbs.laziness import lazy_if_input_is

_TERMS = ["looic", "p_loo", "waic", "p_waic", "lpml", "mean_deviance", "dic", "p_dic"]
_TOTALS = [
    *("looic", "looic_se", "p_loo", "waic", "waic_se", "p_waic"),
    *("dic", "p_dic", "dic_v", "p_v", "mean_deviance", "lpml"),
    *("aic", "aicc", "bic", "n_params"),
]
_COUNTS = ["n_unreliable_loo", "n_unreliable_waic"]
_MEANS = ("mean", "variance", "lpml")
_SCHEMA = pl.Schema(
    {"model": pl.String, "n_obs": pl.Int64}
    | dict.fromkeys(_TOTALS, pl.Float64)
    | dict.fromkeys(_COUNTS, pl.Int64)
)


def _columns(block: Block, r_eff: float | None) -> Columns:
    from polars_loo.kernels.means import means

    log_lik = block.values["log_lik"]
    found = means(log_lik)
    return {
        **psis_columns(block, r_eff),
        "mean": found.mean,
        "variance": found.variance,
        "lpml": -means(-log_lik).lpd,
        "per_draw": log_lik.sum(axis=0),
    }


def _number(given: Any, model: str, option: str) -> float | None:
    value = for_model(given, model)
    if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(
            f"{option}= for model {model!r} is {value!r}. Give one number, or a dict of model → "
            "number."
        )
    return None if value is None else float(value)


def _at_mean(given: Any, rows: pl.DataFrame, known: Observations) -> pl.Series | None:
    """The log-likelihood of each row at the posterior mean, if it was given per observation."""
    model = rows["model"][0]
    given = for_model(given, model)
    if given is None or isinstance(given, Real):
        return None
    if isinstance(given, str | pl.Expr):
        values = known.column(given, "log_lik_at_mean=").beside(rows)
    elif isinstance(given, pl.DataFrame):
        name = next(
            (name for name in ("log_lik_at_mean", "log_lik") if name in given.columns), None
        )
        if name is None:
            raise InputError(
                "The table in log_lik_at_mean= needs a column 'log_lik'; it has "
                f"{join_names(given.columns)}."
            )
        values = known.keyed(given, "log_lik_at_mean=").rows_for(rows["obs"])[name]
    else:
        values = pl.Series(np.asarray(given, float).ravel())
    if len(values) != rows.height or not values.cast(pl.Float64).is_finite().fill_null(False).all():
        raise InputError(
            f"log_lik_at_mean= needs a finite value for each of the {rows.height:,} observations "
            f"of model {model!r}."
        )
    return values.cast(pl.Float64)


def _terms(rows: pl.DataFrame, at_mean: pl.Series | None, p_v: float | None) -> pl.DataFrame:
    deviance = -2 * pl.col("mean")
    p_dic = pl.lit(None, pl.Float64) if at_mean is None else deviance + 2 * pl.lit(at_mean)
    return rows.with_columns(
        p_v=pl.lit(p_v, pl.Float64),
        looic=-2 * pl.col("elpd"),
        p_loo=pl.col("lpd") - pl.col("elpd"),
        waic=-2 * (pl.col("lpd") - pl.col("variance")),
        p_waic="variance",
        mean_deviance=deviance,
        dic=deviance + p_dic,
        p_dic=p_dic,
    )


def _totals(terms: pl.DataFrame, at_mean: Any, max_log_lik: Any, n_params: Any) -> dict[str, Any]:
    model, n = terms["model"][0], terms.height
    row: dict[str, Any] = {
        name: None if terms[name].has_nulls() else terms[name].sum() for name in _TERMS
    }
    for name in "looic", "waic":
        row[f"{name}_se"] = terms.select((pl.col(name).var() * n).sqrt()).item()
    if isinstance(total := for_model(at_mean, model), Real):
        row["p_dic"] = row["mean_deviance"] + 2 * float(total)
        row["dic"] = row["mean_deviance"] + row["p_dic"]
    if (row["p_dic"] or 0) < 0:
        warn(
            f"Model {model!r} has a negative p_dic: its posterior mean fits badly, so its DIC "
            "means little. Use LOO.",
            ComparisonWarning,
        )
    if (p_v := terms["p_v"][0]) is not None:
        row |= {"p_v": p_v, "dic_v": row["mean_deviance"] + p_v}
    peak, d = _number(max_log_lik, model, "max_log_lik"), _number(n_params, model, "n_params")
    if peak is not None and d is not None:
        row |= {"aic": -2 * peak + 2 * d, "bic": -2 * peak + d * math.log(n)}
        row["aicc"] = row["aic"] + 2 * d * (d + 1) / (n - d - 1) if n > d + 1 else None
    counts = zip(
        _COUNTS, [(~terms["reliable"]).sum(), (terms["p_waic"] > MAX_PENALTY).sum()], strict=True
    )
    return {**row, "model": model, "n_obs": n, "n_params": d, **dict(counts)}


@lazy_if_input_is
def criteria(
    draws: DrawsLike,
    *,
    log_lik_at_mean: Any = None,
    max_log_lik: Any = None,
    n_params: Any = None,
    pointwise: bool = False,
    r_eff: REff = "auto",
    data: Any = None,
    executor: Executor | None = None,
    **read: Unpack[ReadOptions],
) -> pl.DataFrame | pl.LazyFrame:
    """LOOIC, WAIC, DIC, LPML, AIC, AICc and BIC. What needs an input that is not given is null.

    All but `lpml` are on the deviance scale, where lower is better. For several models, give each
    input as a dict by model.

    Parameters
    ----------
    draws
        Log-likelihood draws.
    log_lik_at_mean
        The log-likelihood at the posterior mean, for `dic` and `p_dic`: its total; or per
        observation as a table with the key and `log_lik`, a column of `data`, or an array in the
        order of the result. `dic_v` and its penalty `p_v`, half the variance of the deviance,
        need only the draws.
    max_log_lik, n_params
        The maximised log-likelihood and the number of parameters, scales included, for `aic`,
        `aicc` and `bic`.
    pointwise
        Give each observation's share of the criteria that have one, instead of the totals.
    r_eff, data, executor, **read
        As in `loo`.

    Examples
    --------
    >>> table = plo.criteria(plo.example("eight_schools", models="pooled"))
    >>> table.select(pl.col("looic", "waic", "dic", "dic_v").round(1)).row(0)
    (61.1, 61.1, None, 61.3)
    """
    request = Request(read)
    statistic = Statistic(
        partial(_columns, r_eff=checked_r_eff(r_eff)),
        ("elpd", "lpd", "note_code", *_MEANS),
        Rules(drop_nan=request.drop_nan, nan_column="elpd"),
        per_draw=True,
    )

    def terms(source: Source) -> pl.DataFrame:
        known, scored = Observations.of_source(source, data), score(source, statistic, executor)
        table = with_sampler_faults(pointwise_columns(scored.table, "psis", _MEANS), source)
        parts = [_terms(table.clear(), None, None)]
        for model, rows in each_model(table):
            # Without labels, draws cannot be paired across observations.
            paired = scored.seen.samples[model].draws.ordered and rows["n_draws"][0] > 1
            p_v = 2 * float(scored.per_draw[model].var(ddof=1)) if paired else None
            parts.append(_terms(rows, _at_mean(log_lik_at_mean, rows, known), p_v))
        return pl.concat(parts)

    def results(tables: Tables) -> Tables:
        found, seen = [], []
        for table in warning_of_unreliable(tables):
            totals = [
                _totals(rows, log_lik_at_mean, max_log_lik, n_params)
                for _, rows in each_model(table)
            ]
            found.append(
                table["model", "obs", *_TERMS] if pointwise else pl.DataFrame(totals, _SCHEMA)
            )
            seen += [row["model"] for row in totals]
        if seen:
            _check_names(
                seen, log_lik_at_mean=log_lik_at_mean, max_log_lik=max_log_lik, n_params=n_params
            )
        yield stack_models(found)

    sources, lazy = open_sources(draws, request), is_lazy(draws)
    return for_each_source(
        "criteria", sources, terms, lazy=lazy, executor=executor, skips="nothing", through=results
    )


def _check_names(models: list[str], **inputs: Any) -> None:
    for option, given in inputs.items():
        if isinstance(given, dict) and (unknown := set(map(str, given)) - set(models)):
            raise InputError(
                f"{option}= names {join_names(sorted(unknown))}, but the models are "
                f"{join_names(models)}."
            )
        shared = given is not None and not isinstance(given, dict | pl.DataFrame | pl.LazyFrame)
        if shared and len(models) > 1 and option != "n_params":
            raise InputError(
                f"{option}= differs from model to model. Give a dict of model → value."
            )
