import itertools
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax
from support import assert_same, long_table, normal_log_lik, shuffled

import polars_loo as plo

VERBS = [plo.compare, plo.summary, plo.diffs, plo.weights, plo.sensitivity]


def table_of(elpd):
    model, obs = np.indices(elpd.shape).reshape(2, -1)
    return pl.DataFrame({"model": [f"m{i:03}" for i in model], "obs": obs, "elpd": elpd.ravel()})


ELPD = np.random.default_rng(0).normal(size=(3, 120)) + np.array([[-1.3], [-1.0], [-2.0]])
TABLE = table_of(ELPD)


def test_the_table_follows_the_formulas():
    table = plo.compare(shuffled(TABLE))
    assert table.columns == [
        "model",
        "rank",
        "elpd_diff",
        "se_diff",
        "p_worse",
        "diag_diff",
        "diag_elpd",
        "diag_sampler",
        "elpd",
        "se",
        "p_eff",
        "weight",
        "n_obs",
        "possibly_best",
    ]
    assert table["model", "rank"].rows() == [("m001", 1), ("m000", 2), ("m002", 3)]
    diffs = ELPD[[0, 2]] - ELPD[1]
    se = np.sqrt(120 * diffs.var(axis=1, ddof=1))
    np.testing.assert_allclose(
        table["elpd_diff", "se_diff", "p_worse"][1:],
        np.c_[diffs.sum(axis=1), se, stats.norm.cdf(-diffs.sum(axis=1) / se)],
    )
    assert table["elpd_diff", "p_worse", "diag_diff", "diag_elpd", "p_eff"].row(0) == (
        0,
        None,
        None,
        None,
        None,
    )
    np.testing.assert_allclose(plo.diffs(TABLE)["elpd_diff"], (ELPD - ELPD[1]).ravel())


def test_baseline_scale_and_no_weights():
    table = plo.compare(TABLE, baseline="m002", scale="deviance", weights=None)
    assert table["model"][0] == "m001"
    assert table["elpd_diff"][0] == pytest.approx((ELPD[1] - ELPD[2]).sum())
    assert table["p_worse"][0] < 0.5
    np.testing.assert_allclose(
        table["ic", "ic_se", "ic_diff"], table["elpd", "se", "elpd_diff"].to_numpy() * [-2, 2, -2]
    )
    assert table["weight"].is_null().all()
    assert plo.summary(TABLE, scale="negative_log")["ic"][0] == pytest.approx(-ELPD[0].sum())
    with pytest.raises(plo.InputError, match="not among"):
        plo.compare(TABLE, baseline="m9")


def test_the_baseline_has_no_negative_zero():
    assert not np.signbit(plo.compare(TABLE, scale="deviance")["ic_diff"].to_numpy()).any()


def test_flags():
    close = table_of(np.stack([ELPD[0], ELPD[0] - 0.01, ELPD[0] - 1]))
    assert plo.compare(close)["diag_diff"].to_list() == [None, "|elpd_diff| < 4", None]
    notes = pl.Series(["a", "b", "a", "fine"] + [None] * 356)
    flagged = TABLE.with_columns(
        note=notes, reliable=~notes.is_in(["a", "b"]).fill_null(False), mcse=0.1
    )
    assert plo.compare(flagged)["diag_elpd"].to_list() == [None, "2 a, 1 b", None]
    assert plo.summary(flagged)["mcse"].to_list() == [
        None,
        pytest.approx(0.1 * 120**0.5),
        pytest.approx(0.1 * 120**0.5),
    ]
    by_k = TABLE.with_columns(pareto_k=pl.col("obs") / 100, n_draws=100)
    assert plo.compare(by_k)["diag_elpd"][0] == "69 k_psis > 0.50"
    assert plo.summary(by_k)["n_k_good", "n_k_bad", "n_k_very_bad"].row(0) == (51, 50, 19)


@pytest.mark.parametrize("verb", VERBS)
def test_by_equals_each_group_alone(verb):
    data = pl.DataFrame({"obs": range(120), "side": ["left", "right", None] * 40})
    found = verb(shuffled(TABLE), by="side", data=shuffled(data))
    for side in "left", "right", None:
        alone = verb(TABLE.join(data.filter(pl.col("side").eq_missing(side)), on="obs", how="semi"))
        assert_same(
            found.filter(pl.col("side").eq_missing(side)).drop("side"),
            alone,
            1e-8,
            check_row_order=verb is not plo.diffs,
        )


@pytest.mark.parametrize("verb", VERBS)
def test_dicts_lazy_frames_and_small_budgets(verb):
    parts = {
        model: rows.drop("model") for (model,), rows in TABLE.group_by("model", maintain_order=True)
    }
    parts["m001"] = parts["m001"].cast({"obs": pl.Int16}).to_arrow()
    assert_same(verb(parts), verb(TABLE), 1e-9)
    with plo.Config(memory_budget="64kB"):
        assert_same(verb(parts | {"m000": parts["m000"].lazy()}), verb(TABLE), 1e-9)


def spoilt(value):
    return TABLE.with_columns(elpd=pl.when(model="m001", obs=5).then(value).otherwise("elpd"))


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("table", "words"),
    [
        (pl.concat([TABLE, TABLE[130]]), "'m001' has several rows for observation 10"),
        (pl.concat([TABLE, TABLE]), "several rows"),
        (
            TABLE.with_columns(obs=pl.when(model="m002", obs=5).then(6).otherwise("obs")),
            "'m002' has several",
        ),
        (TABLE[1:], "'m000' lacks 0.*reverse a ranking.*moment_match"),
        (TABLE.with_columns(obs=pl.col("obs") + (pl.col("model") == "m002")), "offset of 1"),
        (spoilt(None), "'m001': 'elpd' is null for observation 5"),
        (spoilt(float("nan")), "is nan for observation 5"),
        (spoilt(float("inf")), "is inf for observation 5"),
        (TABLE.clear(), "empty"),
        (TABLE.drop("elpd"), "needs the column 'elpd'"),
        (long_table(normal_log_lik()), r"\(plo\.loo\(draws\)\)"),
        ({"a": normal_log_lik()}, r"\(plo\.loo\(draws\)\)"),
    ],
)
def test_refusals(verb, table, words):
    with pytest.raises(plo.InputError, match=words):
        verb(table)


def test_by_must_agree_across_models():
    with pytest.raises(plo.InputError, match="differ in 'good'"):
        plo.compare(TABLE.with_columns(good=pl.col("elpd") > -1), by="good")


def test_a_total_is_null_if_any_term_is():
    table = TABLE.with_columns(
        p_eff=pl.when((pl.col("obs") > 0) | (pl.col("model") != "m000")).then(1.0)
    )
    assert plo.summary(table)["p_eff"].to_list() == [None, 120, 120]


@pytest.mark.parametrize("method", ["stacking", "pseudo_bma", "pseudo_bma_plus"])
def test_a_model_that_rules_out_an_observation_comes_last(method):
    table = plo.compare(spoilt(float("-inf")), weights=method)
    assert table["model", "elpd_diff", "p_worse"].row(-1) == ("m001", -np.inf, 1.0)
    assert table["weight"].sum() == pytest.approx(1)
    assert method == "stacking" or table["weight"][-1] == 0


def test_one_model_and_one_observation():
    assert plo.compare(TABLE.filter(model="m000").drop("model"))["model", "weight"].row(0) == (
        "model",
        1,
    )
    assert plo.compare(TABLE.filter(obs=0))["se", "se_diff", "p_worse"].row(1) == (None, None, None)


@pytest.mark.parametrize("verb", [plo.compare, plo.diffs, plo.weights, plo.sensitivity])
def test_responses_and_targets_must_be_comparable(verb):
    def last_differs(name, usual, other):
        return TABLE.with_columns(pl.when(model="m002").then(other).otherwise(usual).alias(name))

    y = pl.col("obs") / 7 + 1
    assert verb(last_differs("y", y, y.cast(pl.Float32))).height
    assert verb(last_differs("y", y, None)).height
    with pytest.raises(plo.InputError, match=r"different y.*plo\.jacobian"):
        verb(last_differs("y", y, y.log()))
    for usual, other in ("loo", "kfold(5; a)"), ("kfold(5; a)", "kfold(5; b)"):
        with pytest.warns(plo.ComparisonWarning, match="differently"):
            verb(last_differs("target", pl.lit(usual), pl.lit(other)))
    for other in "lfo(10, 1)", "group(g; a)":
        with pytest.raises(plo.InputError, match="different tasks"):
            verb(last_differs("target", pl.lit("loo"), pl.lit(other)))


def test_a_lead_among_many_equal_models_may_be_chance():
    totals = np.linspace(-0.1, 0.1, 20)
    with pytest.warns(plo.ComparisonWarning, match="may be chance"):
        plo.compare(table_of(totals[:, None] * np.ones(10)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plo.compare(table_of(np.r_[totals, 30][:, None] * np.ones(10)))
        plo.compare(table_of(totals[:4, None] * np.ones(10)))


def test_stacking_is_at_its_optimum_with_500_models():
    rng = np.random.default_rng(0)
    y = rng.standard_t(4, size=400)
    elpd = stats.norm.logpdf(y, rng.normal(size=(500, 1)), rng.uniform(0.3, 3, size=(500, 1)))
    with plo.Config(memory_budget="1MB"):
        weights = plo.weights(table_of(elpd)).sort("model")["weight"].to_numpy()
    assert np.exp(elpd - logsumexp(elpd, b=weights[:, None], axis=0)).mean(axis=1).max() < 1 + 1e-8


@pytest.mark.parametrize("outlier", [0, -30, -2000, -np.inf])
def test_stacking_is_at_its_optimum_with_many_observations(outlier):
    """One observation that no sample holds needs a model that is otherwise useless."""
    rng = np.random.default_rng(0)
    y = rng.standard_t(4, size=300_000)
    elpd = stats.norm.logpdf(y, [[0], [0.3], [-0.5], [9]], [[1], [2], [1.5], [1]])
    elpd[:3, 1] += outlier
    names = pl.Series(list("abcd")).gather(np.arange(4).repeat(len(y)))
    table = pl.DataFrame({"model": names, "obs": [*range(len(y))] * 4, "elpd": elpd.ravel()})
    weights = plo.weights(table).sort("model")["weight"].to_numpy()
    assert np.exp(elpd - logsumexp(elpd, b=weights[:, None], axis=0)).mean(axis=1).max() < 1 + 1e-8


def test_models_with_the_same_total_are_not_identical():
    elpd = np.array([[0.0, 0, 0, -6], [-2, -2, -2, 0]])
    assert plo.weights(table_of(elpd)).sort("model")["weight"][0] > 0.6


def test_identical_models_share_their_weight():
    alone = plo.weights(TABLE).sort("model")["weight"].to_numpy()
    many = plo.weights(table_of(ELPD[[0] + [1] * 70 + [2]])).sort("model")["weight"]
    np.testing.assert_allclose(many, [alone[0], *[alone[1] / 70] * 70, alone[2]], atol=1e-8)


def test_pseudo_bma_plus_is_the_bayesian_bootstrap():
    elpd = ELPD[:, :20] * 0.3
    alpha = np.random.default_rng(1).dirichlet(np.ones(20), size=100_000)
    found = plo.weights(shuffled(table_of(elpd)), method="pseudo_bma_plus", seed=3)
    np.testing.assert_allclose(
        found.sort("model")["weight"], softmax(20 * alpha @ elpd.T, axis=1).mean(axis=0), atol=0.03
    )
    assert_same(found, plo.weights(table_of(elpd), method="pseudo_bma_plus", seed=3))


@given(st.integers(0, 10_000))
def test_sensitivity_against_brute_force(seed):
    elpd = np.random.default_rng(seed).standard_t(2, size=(2, 8))
    row = (
        plo.sensitivity(table_of(elpd).with_columns(mcse=0.1), baseline="m000")
        .filter(model="m001")
        .row(0, named=True)
    )
    diffs = elpd[1] - elpd[0]
    flips = [
        n
        for n in range(1, 8)
        for gone in itertools.combinations(diffs, n)
        if (diffs.sum() - sum(gone)) * diffs.sum() < 0
    ]
    squares = np.sort((diffs - diffs.mean()) ** 2)
    assert row["n_to_flip"] == min(flips, default=None)
    assert (row["skewness"], row["top3_share"], row["mcse_diff"]) == pytest.approx(
        (stats.skew(diffs), squares[-3:].sum() / squares.sum(), 0.4)
    )
    assert row["p_worse_cautious"] == pytest.approx(
        stats.norm.cdf(-row["elpd_diff"] / (2 * row["se_diff"]))
    )
