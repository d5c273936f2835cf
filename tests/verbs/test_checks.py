import numpy as np
import polars as pl
import pytest
import twins
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import assert_same, autoregressive, long_table, shuffled

import polars_loo as plo
from polars_loo.kernels import uniformity


def normal_fit(seed=0, n=24, shape=(2, 250)):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=n)
    mu = y.mean() + rng.normal(size=(*shape, 1)) / np.sqrt(n) + np.zeros(n)
    return y, stats.norm.logpdf(y, mu), rng.normal(mu), mu


def poisson_fit(seed=0, n=24, shape=(2, 250)):
    rng = np.random.default_rng(seed)
    y = rng.poisson(3, size=n)
    rate = rng.gamma(y.sum() + 1, 1 / n, size=(*shape, 1)) + np.zeros(n)
    return y, stats.poisson.logpmf(y, rate), rng.poisson(rate), rate


def data_of(y):
    return pl.DataFrame({"obs": range(len(y)), "y": y, "g": np.arange(len(y)) % 4})


Y, LOG_LIK, Y_REP, MU = normal_fit()
DATA, TABLE = data_of(Y), long_table(LOG_LIK, y_rep=Y_REP, y_mean=MU)


@given(st.integers(0, 1000), st.sampled_from([normal_fit, poisson_fit]), st.integers(20, 200))
def test_predictions_agree_with_plain_sums(seed, fit, n_draws):
    y, log_lik, y_rep, _ = fit(seed, 12, (2, n_draws))
    for i, row in enumerate(
        plo.predict(log_lik, y_rep, data=data_of(y), r_eff=1).iter_rows(named=True)
    ):
        x, w = y_rep[..., i].ravel().astype(float), np.exp(twins.psis(-log_lik[..., i].ravel())[0])
        near, apart = w @ abs(x - y[i]), w @ abs(x[:, None] - x) @ w
        assert row["mean"] == pytest.approx(w @ x)
        assert row["sd"] == pytest.approx(np.sqrt(np.cov(x, aweights=w)))
        assert (row["crps"], row["scrps"]) == pytest.approx(
            (near - apart / 2, -near / apart - np.log(apart) / 2)
        )
        assert w @ (x < y[i]) - 1e-9 <= row["pit"] <= w @ (x <= y[i]) + 1e-9
        assert row["pareto_k_mean"] == pytest.approx(twins.product_k(x, 1, log_lik[..., i].ravel()))
        assert row["pareto_k_sd"] == pytest.approx(twins.product_k(x, 2, log_lik[..., i].ravel()))
        if fit is normal_fit:
            assert row["pit_smoothed"] == pytest.approx(twins.smoothed_pit(x, w, y[i], row["pit"]))


def test_predictions_hold_the_pointwise_table_however_the_draws_come():
    expected = plo.predict(TABLE, data=DATA)
    assert_same(expected[plo.loo(TABLE).columns], plo.loo(TABLE))
    apart = (
        TABLE.drop("y_rep", "y_mean"),
        shuffled(TABLE.drop("log_lik")).cast({"obs": pl.Int32, "draw": pl.Int16}),
    )
    with plo.Config(memory_budget="128kB"):
        assert_same(plo.predict(*apart, data=DATA), expected)
        assert_same(plo.predict(LOG_LIK, apart[1].lazy(), data=DATA), expected)
        assert_same(
            plo.predict(
                apart[0].with_columns(model=pl.lit("model")),
                {"model": apart[1], "other": Y_REP},
                data=DATA,
            ),
            expected,
        )
        assert_same(
            plo.predict(shuffled(TABLE).join(DATA["obs", "y"], on="obs")), expected.drop("g")
        )
    for predictive, words in [
        (apart[1][1:], "missing|but no"),
        (apart[1].with_columns(pl.col("draw") + 1), "but no"),
    ]:
        with pytest.raises(plo.InputError, match=words):
            plo.predict(LOG_LIK, predictive, data=DATA)
    with pytest.raises(plo.InputError, match="observed response"):
        plo.predict(TABLE)
    with pytest.raises(plo.InputError, match="offset"):
        plo.predict(TABLE, data=DATA.with_columns(pl.col("obs") + 1))


def test_random_pits_depend_on_the_seed_alone():
    y, log_lik, y_rep, _ = poisson_fit()
    first = plo.predict(log_lik, y_rep, data=data_of(y), seed=1)
    with plo.Config(threads=3, memory_budget="128kB"):
        assert_same(
            plo.predict(shuffled(long_table(log_lik, y_rep=y_rep)), data=data_of(y), seed=1), first
        )
    assert (plo.predict(log_lik, y_rep, data=data_of(y), seed=2)["pit"] != first["pit"]).all()


def test_group_out_predictions_are_those_without_the_group():
    y, log_lik, y_rep, mu = normal_fit(1, 40, (4, 5000))
    data = data_of(y).with_columns(g=pl.col("obs") // 4)
    found = plo.predict(long_table(log_lik, y_rep=y_rep, y_mean=mu), data=data, group="g")
    mean = np.repeat((y.sum() - y.reshape(10, 4).sum(axis=1)) / 36, 4)
    np.testing.assert_allclose(found["mean"], mean, atol=0.01)
    assert (
        abs(found["elpd"] - stats.norm.logpdf(y, mean, np.sqrt(1 + 1 / 36)))
        < 4 * found["mcse"] + 1e-3
    ).all()


def test_kfold_predictions_weigh_draws_equally():
    folds = plo.folds(DATA, k=3)
    found = plo.predict(TABLE, data=DATA, folds=folds)
    np.testing.assert_allclose(found["mean"], MU.mean(axis=(0, 1)))
    np.testing.assert_allclose(found["q5"], np.quantile(Y_REP, 0.05, axis=(0, 1)))
    assert_same(found["elpd", "target"], plo.kfold(TABLE, folds=folds)["elpd", "target"])


def pits(values):
    return pl.DataFrame({"obs": range(len(values)), "pit": values})


PUBLISHED = pits([0.01, 0.02, 0.04, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 0.97])


@pytest.mark.parametrize(
    ("test", "p"), [("pot", 0.0532354), ("prit", 0.0532354), ("piet", 0.1018008)]
)
def test_uniformity_check_values(test, p):
    assert plo.calibration(shuffled(PUBLISHED), test=test)["p_value"].item() == pytest.approx(
        p, abs=1e-7
    )


def test_shapley_values_are_mapped_back_to_observations():
    table = plo.pit_ecdf(shuffled(PUBLISHED), alpha=0.1)
    assert table["obs"].to_list() == list(range(10))
    np.testing.assert_allclose(table["shapley"][:3], [-0.7875, 1.8355, 6.8008], atol=1e-4)
    assert table["highlighted"][:3].to_list() == [False, True, True]
    assert not plo.pit_ecdf(PUBLISHED)["highlighted"].any()


@pytest.mark.parametrize("test", ["pot", "prit", "piet"])
def test_pits_of_a_half_zero_and_one(test):
    assert plo.calibration(pits([1e-4] * 10 + [0.5]), test=test)["rejected"].item()
    assert plo.pit_ecdf(pits([0.0, 0.5, 1.0]), test=test)["shapley"].is_finite().all()
    with pytest.raises(plo.InputError, match="observation 1"):
        plo.calibration(pits([0.5, 1.5]), test=test)


@pytest.mark.parametrize(("alpha", "gamma"), [(0.01, 0.00072), (0.05, 0.0040)])
def test_the_band(alpha, gamma):
    table = plo.pit_ecdf(pits(np.linspace(0.01, 0.99, 100)), alpha=alpha, at="grid")
    z = table["pit"].to_numpy()
    # Coverage moves in steps, so the published γ gives limits that are a count away at most.
    assert (
        abs(np.round(table["lower"].to_numpy() * 100) - stats.binom.ppf(gamma / 2, 100, z)).max()
        <= 1
    )
    ecdf = (np.random.default_rng(0).random((20_000, 100, 1)) <= z).mean(axis=1)
    inside = ((ecdf >= table["lower"].to_numpy()) & (ecdf <= table["upper"].to_numpy())).all(axis=1)
    assert inside.mean() == pytest.approx(1 - alpha, abs=4 * np.sqrt(alpha / 20_000))
    assert uniformity.coverage(100, gamma) == pytest.approx(1 - alpha, rel=0.002)


@pytest.mark.parametrize("fit", [normal_fit, poisson_fit])
def test_well_specified_models_are_seldom_rejected(fit):
    """A fitted mean makes the PITs more even than independent ones, so the rate is under 5%."""
    fits = {str(seed): fit(seed, 50, (1, 400)) for seed in range(300)}
    table = pl.concat(
        long_table(ll, y_rep=y_rep, y=y + 0 * y_rep).with_columns(model=pl.lit(name))
        for name, (y, ll, y_rep, _) in fits.items()
    )
    rate = plo.calibration(plo.predict(table), alpha=0.05)["rejected"].mean()
    assert rate < 0.05


def test_uniform_pits_are_rejected_at_about_the_level():
    table = pits(np.random.default_rng(0).random(100_000)).with_columns(repeat=pl.col("obs") // 100)
    assert plo.calibration(table, alpha=0.05, by="repeat")["rejected"].mean() == pytest.approx(
        0.063, abs=0.02
    )


@pytest.mark.parametrize("test", ["pot", "prit"])
def test_a_count_just_past_all_draws_does_not_reject_a_model(test):
    y, log_lik, y_rep, _ = poisson_fit(3, 100, (1, 1000))
    y[0] = y_rep[..., 0].max() + 1
    assert not plo.calibration(plo.predict(log_lik, y_rep, data=data_of(y)), test=test)[
        "rejected"
    ].item()


def predictions(seed, n=400, binary=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    y = 1.0 * (x + rng.normal(size=n) > 0.5) if binary else x + rng.normal(size=n)
    means = {"good": x + 0.2 * rng.normal(size=n), "poor": 0.3 * x + 0.5 * rng.normal(size=n)}
    means = {name: stats.norm.cdf(mean - 0.5) if binary else mean for name, mean in means.items()}
    return pl.concat(
        data_of(y).with_columns(
            model=pl.lit(name), mean=mean, crps=abs(y - mean), scrps=-abs(y - mean)
        )
        for name, mean in means.items()
    )


@pytest.mark.parametrize(
    "metric", ["rmse", "mae", "r2", "crps", "scrps", "accuracy", "balanced_accuracy", "brier"]
)
def test_metrics_rank_the_right_way_up_with_honest_errors(metric):
    binary = metric in ("accuracy", "balanced_accuracy", "brier")
    repeats = pl.concat(
        predictions(seed, binary=binary).with_columns(pl.col("obs") + 400 * seed, repeat=seed)
        for seed in range(150)
    )
    table = plo.compare(repeats, metric=metric, by="repeat", baseline="good")
    poor = table.filter(model="poor")
    assert poor["rank"].mean() > 1.95
    assert poor["p_worse"].median() > 0.95
    assert poor["se_diff"].mean() == pytest.approx(poor["diff"].std(), rel=0.2)
    assert poor["se"].mean() == pytest.approx(poor["value"].std(), rel=0.2)
    alone = plo.metrics(predictions(0, binary=binary)).filter(model="poor")
    assert alone[metric, f"{metric}_se"].row(0) == pytest.approx(poor["value", "se"].row(0))


def test_binary_metrics():
    table = predictions(0, binary=True).filter(model="good")
    y, correct = table["y"].to_numpy(), ((table["mean"] > 0.5) == (table["y"] == 1)).to_numpy()
    a, n = np.array([correct[y == c].mean() for c in (0, 1)]), np.bincount(y.astype(int))
    row = plo.metrics(table).row(0, named=True)
    assert (row["balanced_accuracy"], row["balanced_accuracy_se"]) == pytest.approx(
        (a.mean(), np.sqrt((a * (1 - a) / n).sum()) / 2)
    )
    assert row["accuracy_se"] == pytest.approx(np.sqrt(correct.mean() * (1 - correct.mean()) / 400))
    assert plo.metrics(predictions(0))["accuracy"].is_null().all()
    with pytest.raises(plo.InputError, match="0s and 1s"):
        plo.compare(predictions(0), metric="brier")


def test_bayes_r2():
    rng = np.random.default_rng(0)
    mu, sigma = 1e6 + Y + rng.normal(size=MU.shape), rng.uniform(1, 2, size=(2, 250))
    data, explained = data_of(Y + 1e6), mu.var(axis=2, ddof=1)
    for options, unexplained in [
        ({}, (Y + 1e6 - mu).var(axis=2, ddof=1)),
        ({"sigma": sigma}, sigma**2),
    ]:
        found = plo.bayes_r2(
            shuffled(long_table(mu, "y_mean")), data=data, per_draw=True, **options
        )
        np.testing.assert_allclose(
            found["r2"], (explained / (explained + unexplained)).ravel(), rtol=1e-8
        )
    p = stats.norm.cdf(mu - 1e6)
    expected = p.var(axis=2, ddof=1) / (p.var(axis=2, ddof=1) + (p * (1 - p)).mean(axis=2))
    assert plo.bayes_r2(p, data=data_of(Y > 0), method="model")["r2"].item() == pytest.approx(
        expected.mean()
    )


def test_bayes_r2_screens_its_draws():
    holed = MU.copy()
    holed[1, 7, 3] = np.nan
    with pytest.raises(plo.InputError, match="NaN or null for observation 3"):
        plo.bayes_r2(holed, data=data_of(Y))
    rest = plo.bayes_r2(np.delete(MU, 3, axis=2), data=data_of(np.delete(Y, 3)))
    assert_same(plo.bayes_r2(holed, data=data_of(Y), on_nan="drop"), rest)


@pytest.mark.parametrize("budget", ["64kB", "1GB"])
def test_ppc_follows_key_order(budget):
    checks = {
        "max": pl.col("y").max(),
        "jumps": pl.col("y").diff().abs().mean(),
        "weighted": (pl.col("y") * pl.col("g")).sum(),
    }
    with plo.Config(memory_budget=budget):
        found = plo.ppc(shuffled(TABLE), checks, data=shuffled(DATA))
        groups = plo.ppc(Y_REP, pl.col("y").max(), data=DATA, by="g")
    plain = [
        lambda x: x.max(axis=-1),
        lambda x: abs(np.diff(x)).mean(axis=-1),
        lambda x: x @ DATA["g"].to_numpy(),
    ]
    for row, statistic in zip(found.iter_rows(named=True), plain, strict=True):
        np.testing.assert_allclose(row["replicated"], statistic(Y_REP).ravel(), atol=1e-12)
        assert (row["observed"], row["p_value"]) == pytest.approx(
            (statistic(Y), (statistic(Y_REP) >= statistic(Y)).mean())
        )
    np.testing.assert_allclose(
        groups["mean"], [Y_REP[..., g::4].max(axis=2).mean() for g in range(4)]
    )
    with pytest.raises(plo.InputError, match="not one number"):
        plo.ppc(Y_REP, pl.col("y") * 2, data=DATA)


@given(
    st.integers(0, 1000),
    st.integers(1, 4),
    st.integers(40, 150),
    st.sampled_from([0, 0.9]),
    st.sampled_from([np.exp, lambda x: np.round(x, 1)]),
)
def test_convergence_agrees_with_its_twin(seed, n_chains, n_draws, rho, shape):
    draws = shape(autoregressive(np.random.default_rng(seed), (n_chains, n_draws, 1), rho))
    row = plo.convergence(draws).row(0, named=True)
    for name, expected in twins.convergence(draws[..., 0]).items():
        assert (np.nan if row[name] is None else row[name]) == pytest.approx(
            expected, nan_ok=True
        ), name


def test_convergence_flags_and_expressions():
    rng = np.random.default_rng(0)
    good = rng.normal(size=(4, 500))
    columns = [
        good,
        good + np.arange(4)[:, None],
        0 * good,
        np.where(good > 3, np.nan, good),
        good * [[1], [1], [1], [9]],
    ]
    table = plo.convergence(np.stack(columns, axis=2))
    assert table["note"].to_list() == [None, "rhat > 1.01", "constant", "not finite", "rhat > 1.01"]
    assert table["converged"].to_list() == [True, False, True, False, False]
    assert plo.convergence(good[:, :60, None])["converged"].to_list() == [False]
    value = pl.col("value")
    long = shuffled(long_table(np.stack(columns[:3], axis=2), "value"))
    found = long.group_by("obs").agg(
        rhat=value.loo.rhat(), ess_bulk=value.loo.ess(), ess_tail=value.loo.ess(kind="tail")
    )
    assert_same(found.sort("obs").drop("obs"), table["rhat", "ess_bulk", "ess_tail"][:3])
