"""Bayes factors and posterior model probabilities, from log marginal likelihoods."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, Literal

import polars as pl

from polars_loo.errors import InputError, by_name, check_choice, join_names
from polars_loo.frames import as_frame
from polars_loo.runtime.lazy import eager_or_deferred, is_lazy
from polars_loo.verbs.evidence.bridge import warn_of_doubtful
from polars_loo.verbs.laziness import lazy_if_input_is

# Each word holds from its Bayes factor up to the next.
WORDS = {
    "kass_raftery": {1: "barely worth mentioning", 3: "positive", 20: "strong", 150: "very strong"},
    "lee_wagenmakers": {
        1: "anecdotal",
        3: "moderate",
        10: "strong",
        30: "very strong",
        100: "extreme",
    },
}
_READ = {
    "model": pl.String(),
    "log_marginal": pl.Float64(),
    "mcse": pl.Float64(),
    "reliable": pl.Boolean(),
    "note": pl.String(),
}
FACTORS = pl.Schema(
    {
        "model": pl.String(),
        "rank": pl.Int64(),
        **dict.fromkeys(["log_bf", "mcse_log_bf", "bf"], pl.Float64()),
        **dict.fromkeys(["strength", "favours"], pl.String()),
        **dict.fromkeys(["prior", "probability"], pl.Float64()),
        **_READ,
    }
)


@lazy_if_input_is
def bayes_factors(
    evidence: Any,
    *,
    baseline: str | None = None,
    prior: Mapping[str, float] | None = None,
    words: Literal["kass_raftery", "lee_wagenmakers"] = "kass_raftery",
) -> pl.DataFrame | pl.LazyFrame:
    """Compare models by their marginal likelihoods.

    Unlike `compare`, the answer depends on the width of the parameters' priors, however much data
    there is. All models must be of the same response, on the same scale.

    Parameters
    ----------
    evidence
        The table from `bridge`, or any with `model`, `log_marginal` and perhaps `mcse`. Or a dict
        whose values are such rows, log marginal likelihoods, or pairs of that and its error.
    baseline
        The model to compare with. Default: that of the highest marginal likelihood.
    prior
        Each model's prior probability, or weights in proportion to it. Default: equal.
    words
        Whose words to use for `strength`.

    Returns
    -------
    DataFrame or LazyFrame
        A row per model, the highest marginal likelihood first. `log_bf` is the natural log of the
        factor `bf` of the model over the baseline, and `mcse_log_bf` its error. `strength` says how
        strongly that `favours` one of the two. `probability` is the model's, given the data.

    References
    ----------
    Kass and Raftery (1995), Journal of the American Statistical Association 90.
    Lee and Wagenmakers (2013), Bayesian Cognitive Modeling.

    Examples
    --------
    >>> factors = plo.bayes_factors({"linear": -104.2, "spline": -101.9})
    >>> factors.select("model", pl.col("bf", "probability").round(2), "strength").rows()
    [('spline', 1.0, 0.91, None), ('linear', 0.1, 0.09, 'positive')]
    """
    check_choice("words", words, WORDS)
    if isinstance(evidence, Mapping) and evidence:
        frame = pl.concat([_table(_as_row(one), name) for name, one in by_name(evidence).items()])
    else:
        frame = _table(evidence)

    def factors(_: pl.Expr | None) -> Iterator[pl.DataFrame]:
        table = _checked(frame.collect()).sort(-pl.col("log_marginal"), "model")
        table = _with_probabilities(_with_factors(table, baseline, WORDS[words]), prior)
        yield warn_of_doubtful(table.select(FACTORS.names()))

    return eager_or_deferred("bayes_factors", FACTORS, factors, lazy=is_lazy(evidence))


def _as_row(given: Any) -> Any:
    if isinstance(given, Real) or getattr(given, "shape", None) == ():
        given = (float(given), None)
    if isinstance(given, tuple | list) and len(given) == 2:
        return pl.DataFrame({"log_marginal": [given[0]], "mcse": [given[1]]})
    return given


def _table(given: Any, name: str | None = None) -> pl.LazyFrame:
    is_table = isinstance(given, pl.LazyFrame) or hasattr(given, "__arrow_c_stream__")
    frame = as_frame(given, "plo.bayes_factors").lazy() if is_table else pl.LazyFrame()
    frame = frame if name is None else frame.with_columns(model=pl.lit(name))
    present = frame.collect_schema()
    if not ("model" in present and present.get("log_marginal", pl.Null()).is_numeric()):
        raise InputError(
            "plo.bayes_factors takes a table with 'model' and a numeric 'log_marginal', or a dict "
            "of name → log marginal likelihood. From posteriors, call "
            "plo.bayes_factors(plo.bridge(posteriors)); for pointwise tables, plo.compare."
        )
    return frame.select(
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in _READ.items()
    ).with_columns(pl.col("reliable").fill_null(True))


def _checked(table: pl.DataFrame) -> pl.DataFrame:
    models = table["model"]
    if table.is_empty() or models.has_nulls() or models.is_duplicated().any():
        raise InputError(
            f"The evidence is for the models {join_names(models)}. Give one row to each, under its "
            "own name: pass plo.bridge, or plo.bayes_factors, a dict."
        )
    finite = pl.col("log_marginal").is_finite().fill_null(False)
    valid_error = pl.col("mcse").is_between(0, math.inf).fill_null(True)
    if len(odd := table.filter(~(finite & valid_error))["model"]):
        raise InputError(
            f"Model {join_names(odd)} has a log_marginal that is not finite, or an mcse that is "
            "NaN or negative. Compute it again, or leave the model out."
        )
    return table


def _with_factors(table: pl.DataFrame, baseline: str | None, words: dict[int, str]) -> pl.DataFrame:
    models = table["model"].to_list()
    name = models[0] if baseline is None else str(baseline)
    check_choice("baseline", name, models)
    base, log_bf = table.row(models.index(name), named=True), pl.col("log_bf")
    is_base = pl.col("model") == name
    strength = pl.coalesce(
        pl.when(log_bf.abs() >= math.log(least)).then(pl.lit(word))
        for least, word in reversed(words.items())
    )
    error = (pl.col("mcse") ** 2 + pl.lit(base["mcse"], pl.Float64) ** 2).sqrt()
    return table.with_columns(log_bf=pl.col("log_marginal") - base["log_marginal"]).with_columns(
        rank=pl.int_range(1, pl.len() + 1),
        mcse_log_bf=pl.when(is_base).then(0.0).otherwise(error),
        bf=log_bf.exp(),
        strength=pl.when(~is_base).then(strength),
        favours=pl.when(log_bf > 0).then("model").when(log_bf < 0).then(pl.lit(name)),
    )


def _with_probabilities(table: pl.DataFrame, prior: Mapping[str, float] | None) -> pl.DataFrame:
    models = table["model"].to_list()
    prior = dict.fromkeys(models, 1.0) if prior is None else prior
    named = {str(name): p for name, p in prior.items()} if isinstance(prior, Mapping) else {}
    valid = all(isinstance(p, Real) and 0 <= float(p) < math.inf for p in named.values())
    if set(named) != set(models) or not valid or not sum(named.values()):
        raise InputError(
            f"prior={prior!r}: give a dict with a probability for each of {join_names(models)}, "
            "none negative and not all zero."
        )
    weights = pl.Series([float(named[model]) for model in models])
    log_odds = pl.col("log_bf") + pl.col("prior").log()
    odds = (log_odds - log_odds.max()).exp()
    table = table.with_columns(prior=weights / weights.sum())
    return table.with_columns(probability=odds / odds.sum())
