"""The criteria on a normal regression with known noise, where exact answers exist."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp
from support import assert_same, autoregressive, long_table, normal_log_lik, shuffled

import polars_loo as plo

N, PRIOR_SD = 60, 10.0
RNG = np.random.default_rng(5)
X = np.c_[np.ones(N), RNG.normal(size=N)]
Y = X @ [1.0, 0.5] + RNG.normal(size=N)
DATA = pl.DataFrame({"obs": range(N), "y": Y, "g": np.arange(N) // 3})


def posterior(kept=slice(None)):
    covariance = np.linalg.inv(X[kept].T @ X[kept] + np.eye(2) / PRIOR_SD**2)
    return covariance @ X[kept].T @ Y[kept], covariance


def sample(mean, covariance, *, n_draws=1000, rho=0.0, seed=0):
    noise = autoregressive(np.random.default_rng(seed), (4, n_draws, 2), rho)
    return mean + noise @ np.linalg.cholesky(covariance).T


def log_lik(beta):
    return stats.norm.logpdf(Y, beta @ X.T)


def exact(left_out, *, joint=True):
    mean, covariance = posterior(np.setdiff1d(np.arange(N), left_out))
    x = X[left_out]
    spread = x @ covariance @ x.T + np.eye(len(x))
    if joint:
        return stats.multivariate_normal.logpdf(Y[left_out], x @ mean, spread)
    return stats.norm.logpdf(Y[left_out], x @ mean, np.sqrt(np.diag(spread)))


def assert_within_mcse(table, expected):
    z = (table["elpd"].to_numpy() - expected) / table["mcse"].to_numpy()
    assert abs(z).max() < 4
    assert table["mcse"].max() < 0.05


DRAWS = log_lik(sample(*posterior()))
EXACT_LOO = np.array([exact([i]) for i in range(N)])


@pytest.mark.parametrize("verb", [plo.loo, plo.cpo])
def test_loo(verb):
    assert_within_mcse(verb(DRAWS), EXACT_LOO)


def test_cpo_is_the_harmonic_mean_and_flags_infinite_variance():
    rows = -np.log(stats.genpareto.rvs(0.6, size=(4, 5000, 30), random_state=0))
    found = plo.cpo(rows, r_eff=1)
    np.testing.assert_allclose(found["elpd"], np.log(20_000) - logsumexp(-rows, axis=(0, 1)))
    assert found["pareto_k"].equals(plo.loo(rows, r_eff=1)["pareto_k"])
    assert found["reliable"].equals(found["pareto_k"] <= 0.5)


@pytest.mark.parametrize("rho", [0.0, 0.8])
def test_mcse_is_the_real_spread(rho):
    repeats = {
        str(seed): log_lik(sample(*posterior(), n_draws=500, rho=rho, seed=seed))[..., :12]
        for seed in range(200)
    }
    ratios = (
        plo.loo(repeats)
        .group_by("obs")
        .agg(ratio=pl.col("mcse").mean() / pl.col("elpd").std())["ratio"]
    )
    assert ratios.is_between(0.75, 1.25).all()


def test_group_out():
    found = plo.loo(DRAWS, group="g", data=shuffled(DATA))
    assert_within_mcse(found, [exact(np.arange(3) + 3 * g) for g in range(20)])
    summed = plo.loo(DRAWS.reshape(4, 1000, 20, 3).sum(axis=3))
    assert_same(found["elpd", "pareto_k"], summed["elpd", "pareto_k"], 1e-10)
    table = shuffled(long_table(DRAWS).with_columns(g=pl.col("obs") // 3, i=pl.col("obs") % 3))
    with plo.Config(memory_budget="2MB"):
        assert_same(plo.loo(table, group="g"), found.drop("y"), 1e-10)
    assert_same(plo.loo(table.drop("obs"), obs=["g", "i"], group="g"), found.drop("y"), 1e-10)
    with pytest.raises(plo.InputError, match="different tasks"):
        plo.compare({"a": found, "b": summed})
    with pytest.raises(plo.InputError, match="draw column"):
        plo.loo(table.drop("draw"), group="g")
    with pytest.raises(plo.InputError, match="null or NaN for observation 0, 1 and 2"):
        plo.loo(DRAWS, group="g", data=DATA.with_columns(pl.col("g").replace(0, None)))


FOLDS = plo.folds(DATA, k=5)


def held_out():
    tables, expected = [], np.empty(N)
    for (fold,), rows in FOLDS.group_by("fold"):
        out = rows["obs"].to_numpy()
        fit = sample(
            *posterior(np.setdiff1d(np.arange(N), out)), n_draws=500 + 100 * fold, seed=fold
        )
        tables.append(
            long_table(log_lik(fit))
            .filter(pl.col("obs").is_in(out.tolist()))
            .with_columns(fold=fold)
        )
        expected[out] = exact(out, joint=False)
    return pl.concat(tables), expected


def test_targets_keep_their_names_so_that_stored_results_stay_comparable():
    data = pl.DataFrame({"obs": range(24), "g": np.arange(24) % 5, "s": list("abc") * 8})
    draws = normal_log_lik(24)
    targets = [plo.waic(draws, group=group, data=data)["target"][0] for group in ("g", ["s", "g"])]
    assert targets == ["group(g; 8e4b9ddc)", "group(s, g; 572417e5)"]
    assert plo.kfold(draws, folds="g", data=data)["target"][0] == "kfold(5; d88d209c)"


def test_the_response_of_a_group_is_its_total():
    data = pl.DataFrame({"obs": range(6), "g": list("bababc"), "y": [1, 2, 3, None, 5, 6]})
    assert plo.loo(normal_log_lik(6), group="g", data=data)["y"].to_list() == [None, 9, 6]


def test_kfold():
    draws, expected = held_out()
    found = plo.kfold(draws, full=DRAWS)
    assert_within_mcse(found, expected)
    np.testing.assert_allclose(found["p_eff"], plo.loo(DRAWS)["lpd"] - found["elpd"], atol=1e-12)
    relabelled = plo.kfold(
        shuffled(draws.drop("fold")), folds=FOLDS.with_columns(9 - pl.col("fold"))
    )
    assert_same(relabelled["elpd", "target"], found["elpd", "target"])
    assert relabelled["p_eff"].is_null().all()
    with pytest.warns(plo.ComparisonWarning):
        plo.compare({"a": found, "b": plo.loo(DRAWS)})
    for table, folds, words in [
        (draws[1:], None, "same draws as the rest of its fold"),
        (draws.filter(pl.col("fold") != 2), FOLDS, r"no held-out draws.*fold 2"),
        (draws.drop("fold"), None, "folds="),
    ]:
        with pytest.raises(plo.InputError, match=words):
            plo.kfold(table, folds=folds)


@given(st.integers(2, 20), st.integers(0, 99))
def test_folds_are_balanced(k, seed):
    def spread(table, by=()):
        counts = table.group_by("fold", *by).len()
        return counts.select(pl.col("len").max() - pl.col("len").min()).item()

    plain = plo.folds(DATA, k=k, seed=seed)
    assert plain["fold"].n_unique() == k
    assert spread(plain) <= 1
    assert_same(plo.folds(shuffled(DATA), k=k, seed=seed).sort("obs"), plain)
    signs = DATA.with_columns(positive=pl.col("y") > 1)
    stratified = plo.folds(signs, k=k, stratify="positive", seed=seed).join(signs, on="obs")
    assert (
        max(spread(stratified), *(spread(part) for part in stratified.partition_by("positive")))
        <= 1
    )
    grouped = plo.folds(DATA, k=k, group="g", seed=seed).join(DATA, on="obs")["g", "fold"].unique()
    assert grouped.height == 20
    assert spread(grouped) <= 1


@pytest.mark.parametrize("options", [{"k": 1}, {"k": 61}, {"k": 21, "group": "g"}, {"group": "h"}])
def test_impossible_folds(options):
    with pytest.raises(plo.InputError):
        plo.folds(DATA, **options)


def test_criteria():
    mean, covariance = posterior()
    at_mean, peak = log_lik(mean), log_lik(np.linalg.lstsq(X, Y)[0]).sum()
    with plo.Config(memory_budget="4MB"):
        row = plo.criteria(
            shuffled(long_table(DRAWS)), log_lik_at_mean=at_mean, max_log_lik=peak, n_params=2
        ).row(0, named=True)
    p_d = np.trace(X @ covariance @ X.T)
    deviance = -2 * DRAWS.sum(axis=2)
    assert row["p_dic"] == pytest.approx(p_d, abs=4 * deviance.std() / 4000**0.5)
    assert row["dic"] == pytest.approx(
        -2 * at_mean.sum() + 2 * p_d, abs=8 * deviance.std() / 4000**0.5
    )
    assert (row["p_v"], row["dic_v"]) == pytest.approx(
        (deviance.var(ddof=1) / 2, deviance.mean() + deviance.var(ddof=1) / 2)
    )
    assert (row["aic"], row["aicc"], row["bic"]) == pytest.approx(
        (4 - 2 * peak, 4 - 2 * peak + 12 / 57, 2 * np.log(N) - 2 * peak)
    )
    totals = [verb(DRAWS)["elpd"].sum() for verb in (plo.loo, plo.waic, plo.cpo)]
    assert (row["looic"] / -2, row["waic"] / -2, row["lpml"]) == pytest.approx(totals)
    shares = plo.criteria(
        DRAWS, log_lik_at_mean=shuffled(DATA.with_columns(log_lik=at_mean)), pointwise=True
    )
    assert shares["dic"].sum() == pytest.approx(row["dic"])
    assert plo.criteria(DRAWS, log_lik_at_mean=at_mean.sum())["dic"].item() == pytest.approx(
        row["dic"]
    )


def test_criteria_without_their_inputs_are_null():
    table = plo.criteria(
        {"a": DRAWS, "b": long_table(DRAWS).drop("draw")}, max_log_lik={"a": -80}, n_params=2
    )
    assert table["dic", "p_dic"].null_count().row(0) == (2, 2)
    assert table["aic", "dic_v"].row(1) == (None, None)
    with pytest.raises(plo.InputError, match="dict"):
        plo.criteria({"a": DRAWS, "b": DRAWS}, max_log_lik=-80, n_params=2)
    with pytest.warns(plo.ComparisonWarning, match="negative p_dic"):
        plo.criteria(DRAWS, log_lik_at_mean=-1000)


def test_jacobian_gives_the_lognormal_model():
    original = DATA.with_columns(pl.col("y").exp())
    direct = plo.loo(
        stats.lognorm.logpdf(np.exp(Y), 1, scale=np.exp(sample(*posterior()) @ X.T)), data=original
    )
    of_log = plo.loo(DRAWS, data=original, y=pl.col("y").log())
    with pytest.raises(plo.InputError, match="jacobian"):
        plo.compare({"a": direct, "b": of_log})
    for converted in (
        plo.jacobian(of_log, -pl.col("y").log(), data=original),
        plo.jacobian(of_log.lazy(), -pl.col("y"), y=pl.col("y").exp()).collect(),
        plo.jacobian(
            {"model": of_log, "other": direct}, -pl.col("y").log(), data=original, models="model"
        ).head(N),
    ):
        assert_same(converted.drop("log_jacobian"), direct, 1e-9)
    assert_within_mcse(converted, EXACT_LOO - Y)
    groups = plo.loo(DRAWS, data=DATA, group="g")
    moved = plo.jacobian(groups, -pl.col("y").log(), data=original, group="g")
    np.testing.assert_allclose(moved["elpd"], groups["elpd"] - Y.reshape(20, 3).sum(axis=1))
    with pytest.raises(plo.InputError, match="groups"):
        plo.jacobian(groups, -pl.col("y"))
    with pytest.raises(plo.InputError, match="several steps"):
        plo.jacobian(of_log.with_columns(target=pl.lit("lfo(history=9, horizon=2)")), -pl.col("y"))
    with pytest.raises(plo.InputError, match="not finite"):
        plo.jacobian(of_log, -pl.col("y").log())


def test_an_approximate_posterior_is_corrected():
    mean, covariance = posterior()
    q = mean + 0.1, 3 * covariance
    beta = sample(*q, n_draws=4000)
    log_p, log_q = (
        stats.multivariate_normal.logpdf(beta, *normal) for normal in [(mean, covariance), q]
    )
    found = plo.loo_approximate(log_lik(beta), log_p=log_p, log_q=log_q)
    assert_within_mcse(found, EXACT_LOO)
    assert plo.loo(log_lik(beta))["elpd"].sum() < EXACT_LOO.sum() - 2
    densities = shuffled(long_table(log_p[..., None], "log_p", log_q=log_q[..., None]))
    assert_same(
        plo.loo_approximate(
            long_table(log_lik(beta)).sort("chain", "obs"), log_p=densities, log_q=densities
        ),
        found,
    )
    with pytest.raises(plo.InputError, match="16,000 draws"):
        plo.loo_approximate(log_lik(beta), log_p=log_p.T, log_q=log_q.T)


def test_subsampling_follows_the_difference_estimator():
    full = plo.loo(DRAWS)
    found = plo.loo_subsample(DRAWS, n=20)
    sampled, certain = found["in_random_sample"].to_numpy(), found["in_influential_set"].to_numpy()
    a, e = np.where(certain, full["elpd"], full["lpd"]), full["elpd"].to_numpy()[sampled]
    assert (found.height, sampled.sum(), (found["method"] == "psis").sum()) == (N, 15, 20)
    variances = DRAWS.var(axis=(0, 1))
    assert variances[certain].min() > variances[~certain].max()
    estimate = a.sum() + N * (e - a[sampled]).mean()
    variance = N**2 * (1 - 15 / N) * (e - a[sampled]).var(ddof=1) / 15
    se = np.sqrt((a**2).sum() + N * (e**2 - a[sampled] ** 2).mean() - (estimate**2 - variance) / N)
    p_eff = full["p_eff"].to_numpy()
    expected = (
        estimate,
        se,
        variance**0.5,
        p_eff[certain].sum() + N * (p_eff * ~certain)[sampled].mean(),
    )
    assert plo.summary(found)["elpd", "se", "se_subsample", "p_eff"].row(0) == pytest.approx(
        expected
    )
    assert_same(plo.loo_subsample(shuffled(long_table(DRAWS)), n=20), found, 1e-10)


def test_subsampled_differences_are_unbiased():
    models = {"a": DRAWS[:, :100], "b": DRAWS[:, :100] * 1.2}
    truth = plo.compare(plo.loo(models))["elpd_diff"][1]
    repeats = pl.concat(
        plo.compare(plo.loo_subsample(models, n=20, seed=seed), weights=None)[1]
        for seed in range(40)
    )
    spread = repeats["se_diff_subsample"].pow(2).mean() ** 0.5
    assert repeats["elpd_diff"].mean() == pytest.approx(truth, abs=4 * spread / 40**0.5)
    assert repeats["elpd_diff"].std() == pytest.approx(spread, rel=0.35)
    with pytest.raises(plo.InputError, match="different subsamples"):
        plo.compare(
            {name: plo.loo_subsample(draws, n=20, seed=ord(name)) for name, draws in models.items()}
        )


@pytest.mark.parametrize("method", ["stacking", "pseudo_bma_plus"])
def test_a_flattering_approximation_gains_no_weight(method):
    models = {"a": DRAWS, "b": DRAWS - 0.2}
    flattering = {"a": DRAWS[:, :50], "b": DRAWS[:, :50] + 1}
    found = plo.weights(plo.loo_subsample(models, n=10, approximation=flattering), method=method)
    assert found.filter(model="b")["weight"].item() < 0.05


def test_subsampling_calls_the_function_for_the_sample_alone():
    asked = set()

    def function(rows):
        asked.update(rows["obs"])
        return DRAWS[..., rows["obs"].to_numpy()]

    cheap = DATA.with_columns(at_mean=log_lik(posterior()[0]))
    found = plo.loo_subsample(plo.from_function(function, cheap), n=10, approximation="at_mean")
    assert asked - {0} == set(found.filter(method="psis")["obs"]) - {0}
    totals = plo.summary(found).row(0, named=True)
    assert totals["elpd"] == pytest.approx(EXACT_LOO.sum(), abs=4 * totals["se_subsample"])
