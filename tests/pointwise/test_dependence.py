"""`cluster=`, `counts=`, series and subsamples: totals whose rows are not one draw each."""

import numpy as np
import polars as pl
import pytest
import xarray as xr
from click.testing import CliRunner
from scipy import stats
from support import assert_same, autoregressive, fault, normal_log_lik, shuffled

import polars_loo as plo
from polars_loo.cli.commands import app

N, RNG = 240, np.random.default_rng(0)
DATA = pl.DataFrame(
    {
        "obs": range(N),
        "school": RNG.integers(24, size=N),
        "half": np.arange(N) % 2,
        "n": RNG.integers(5, size=N),
        "y": RNG.integers(2, size=N),
    }
)
SCHOOL = DATA["school"].to_numpy()
ELPD = RNG.normal(-1, 0.3, (3, N)) + RNG.normal(0, 0.3, (3, 24))[:, SCHOOL]
TABLE = pl.DataFrame(
    {
        "model": np.repeat(["a", "b", "c"], N),
        "obs": np.tile(np.arange(N), 3),
        "elpd": ELPD.ravel(),
        **{name: RNG.random(3 * N) for name in ("p_eff", "mcse", "mean", "crps", "scrps")},
    }
).join(DATA, on="obs", maintain_order="left")
BARE = TABLE.drop("school", "half", "n")
BY_METRIC = [{"metric": name} for name in ("rmse", "r2", "accuracy", "balanced_accuracy")]
CALLS = [
    *((verb, {}) for verb in (plo.summary, plo.compare, plo.sensitivity, plo.weights, plo.metrics)),
    *((plo.compare, options) for options in BY_METRIC),
]
IDS = ["-".join([verb.__name__, *options.values()]) for verb, options in CALLS]


def repeated(table):
    rows = table.filter(pl.col("n") > 0).with_columns(copy=pl.int_ranges("n")).explode("copy")
    return rows.with_columns(obs=pl.col("obs") * 10 + pl.col("copy"))


def cluster_se(values, labels=SCHOOL):
    sums = np.bincount(labels, values - values.mean())
    return np.sqrt(len(sums) / (len(sums) - 1) * (sums**2).sum())


@pytest.mark.parametrize("more", [{}, {"by": "half"}, {"cluster": "school"}], ids=str)
@pytest.mark.parametrize(("verb", "options"), CALLS, ids=IDS)
def test_counts_give_what_repeated_rows_give(verb, options, more):
    expected = verb(repeated(TABLE), **options, **more)
    assert_same(verb(shuffled(TABLE), counts="n", **options, **more), expected, 1e-7)


def test_counts_weigh_flags_and_the_bootstrap():
    table = TABLE.with_columns(pareto_k=pl.col("mcse"), elpd=pl.col("elpd") / 10)
    for verb in plo.summary, plo.compare:
        assert_same(verb(table, counts="n"), verb(repeated(table)), 1e-7)
    found, expected = (
        plo.weights(rows, method="pseudo_bma_plus", counts=counts)["weight"].to_numpy()
        for rows, counts in [(table, "n"), (repeated(table), None)]
    )
    assert found == pytest.approx(expected, abs=0.03)
    huge = plo.summary(TABLE.with_columns(pl.col("n") * 10**9), counts="n")
    assert huge["n_obs"][0] == DATA["n"].sum() * 10**9


def test_counts_hold_for_a_series_too():
    series = TABLE.with_columns(target=pl.lit("lfo(history=5, horizon=2)"))
    assert_same(plo.compare(series, counts="n"), plo.compare(repeated(series)), 1e-7)


def test_a_frequency_table_from_files():
    pointwise = plo.loo(fault("counts_log_lik"), data=pl.read_csv(fault("counts_data")))
    totals = plo.summary(pointwise, counts="count").row(0, named=True)
    assert totals["n_obs"] == 100
    assert (totals["elpd"], totals["se"]) == pytest.approx((-168.58, 5.51), abs=0.2)


def test_clusters_follow_the_formula():
    found = plo.compare(shuffled(TABLE), baseline="a", cluster="school").sort("model")
    diffs = ELPD - ELPD[0]
    assert found["se"].to_list() == pytest.approx([cluster_se(row) for row in ELPD])
    assert found["se_diff"].to_list() == pytest.approx([cluster_se(row) for row in diffs])
    p_worse = stats.t.cdf(-diffs[1].sum() / cluster_se(diffs[1]), 23)
    assert found["p_worse"][1] == pytest.approx(p_worse)
    errors = (TABLE["y"] - TABLE["mean"]).abs().to_numpy()[:N]
    found = plo.metrics(TABLE, cluster="school")["mae_se"][0]
    assert found == pytest.approx(cluster_se(errors) / N)


@pytest.mark.parametrize(("verb", "options"), CALLS, ids=IDS)
def test_clusters_however_they_are_given(verb, options):
    alone, plain = verb(TABLE, cluster="obs", **options), verb(TABLE, **options)
    assert_same(*(t.select(pl.exclude("^p_worse.*$")) for t in (alone, plain)), 1e-9)
    expected = verb(TABLE, cluster="school", by="half", **options)
    with plo.Config(memory_budget="64kB"):
        lazy = verb(BARE.lazy(), cluster="school", by="half", data=DATA, **options)
        assert_same(lazy, expected, 1e-7)
    key = TABLE.with_columns(obs=pl.struct("school", "obs")).drop("school")
    assert_same(verb(key, cluster="school", by="half", **options), expected, 1e-7)
    for half in 0, 1:
        own = verb(TABLE.filter(half=half), cluster="school", **options)
        assert_same(expected.filter(half=half).drop("half"), own, 1e-7)


def test_the_bootstrap_resamples_clusters():
    weights = np.random.default_rng(1).dirichlet(np.ones(24), 20_000)[:, SCHOOL]
    totals = (weights @ ELPD.T) * N / weights.sum(axis=1, keepdims=True)
    odds = np.exp(totals - totals.max(axis=1, keepdims=True))
    found = plo.weights(TABLE, method="pseudo_bma_plus", cluster="school").sort("model")["weight"]
    expected = (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0)
    assert found.to_numpy() == pytest.approx(expected, abs=0.05)


def test_a_grouping_that_matters_is_named_and_few_clusters_are_flagged():
    def flags(table, **options):
        return " ".join(plo.compare(table, **options)["diag_diff"].drop_nulls())

    key = TABLE.with_columns(obs=pl.struct("school", "obs", noise=pl.col("obs") % 20))
    factor = TABLE.with_columns(pl.col("school").cast(pl.String).cast(pl.Categorical))
    for table in key, factor:
        assert flags(table).count("clustered by school") == 2
        assert "noise" not in flags(table)
        assert "cluster" not in flags(table, cluster="school")
    assert "few clusters" in flags(TABLE, cluster="n")
    one = plo.compare(TABLE.with_columns(all=1), cluster="all")
    assert one["se_diff"][1] is None and one["p_worse"][1] is None and one["possibly_best"].all()


def test_a_grouping_that_the_model_declares_is_named(tmp_path):
    def fit(elpd):
        values = elpd + normal_log_lik(N) / 100
        log_lik = xr.Dataset(
            {"y": (("chain", "draw", "pupil"), values)}, {"school": ("pupil", SCHOOL)}
        )
        return xr.DataTree.from_dict({"log_likelihood": log_lik})

    fits, store = {"a": fit(ELPD[0]), "b": fit(ELPD[1])}, plo.Store(tmp_path)
    store.add_models(fits)
    for pointwise in plo.loo(fits), store:
        assert "clustered by school" in plo.compare(pointwise).lazy().collect()["diag_diff"][1]
        found = plo.compare(pointwise, cluster="school").lazy().collect()["se_diff"][1]
        assert found == pytest.approx(cluster_se(ELPD[0] - ELPD[1]))


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"n": pl.col("n") / 2}, {"counts": "n"}, "whole number"),
        ({"n": pl.col("n") - 1}, {"counts": "n"}, "is -1 for observation"),
        ({"n": pl.col("n") * 0}, {"counts": "n"}, "adds up to 0"),
        ({"n": pl.col("n") + float("inf")}, {"counts": "n"}, "adds up to inf"),
        ({"n": pl.col("n").cast(pl.String)}, {"counts": "n"}, "not numbers"),
        ({"n": pl.col("n").replace(3, None)}, {"counts": "n"}, "has no 'n' for observation"),
        ({"n": pl.col("n").shuffle(1)}, {"cluster": "n"}, "differ in 'n' for observation"),
        ({"n": pl.col("n") * float("nan")}, {"cluster": "n"}, "has no 'n'"),
        ({}, {"cluster": "town"}, "no such column"),
        ({}, {"cluster": "model"}, "cannot be 'model'"),
        ({}, {"counts": np.ones(N)}, "name of one column"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(change, options, words):
    with pytest.raises(plo.InputError, match=words):
        plo.compare(TABLE.with_columns(**change), **options)


def test_the_store_the_command_and_the_report_take_both(tmp_path):
    draws = {name: normal_log_lik(N, seed=seed) for seed, name in enumerate("ab")}
    options = {"cluster": "school", "counts": "n", "data": DATA.drop("y")}
    pointwise = plo.loo(draws)
    expected = plo.compare(pointwise, **options)
    store = plo.Store(tmp_path / "store")
    for name in draws:
        store.add(name, pointwise.filter(model=name))
    assert_same(plo.compare(store, **options), expected, 1e-9)
    options["data"].write_csv(tmp_path / "data.csv")
    pointwise.write_parquet(tmp_path / "scores.parquet")
    shared = [str(tmp_path / "scores.parquet"), "--data", str(tmp_path / "data.csv")]
    shared += ["--cluster", "school", "--counts", "n"]
    se, page = f"{expected['se_diff'][1]:.1f}", tmp_path / "report.html"
    assert f" {se} " in CliRunner().invoke(app, ["compare", *shared]).stdout
    assert f" {expected['se'][1]:.1f} " in CliRunner().invoke(app, ["loo", *shared]).stdout
    CliRunner().invoke(app, ["report", *shared, "-o", str(page)], catch_exceptions=False)
    assert f"with a standard error of {se}" in page.read_text()


@pytest.mark.parametrize("r", [0, 0.5, 0.9])
def test_a_series_is_taken_in_the_order_of_time(r):
    n = 20_000
    elpd = autoregressive(np.random.default_rng(1), (1, n), r)[0]
    table = pl.DataFrame({"obs": RNG.permutation(n), "elpd": elpd, "n_past": range(n)})
    series = table.with_columns(target=pl.lit("lfo(history=5, horizon=1)"))
    exact = np.sqrt(n * (1 + r) / (1 - r))
    assert plo.summary(series)["se"].item() == pytest.approx(exact, rel=0.1)
    assert plo.summary(table)["se"].item() == pytest.approx(np.sqrt(n), rel=0.1)


def test_a_subsamples_error_counts_in_p_worse_and_an_unsampled_group_has_no_rank():
    draws = {name: normal_log_lik(N, seed=seed) for seed, name in enumerate("ab")}
    rough = {name: values[:1, :4] for name, values in draws.items()}
    sample = plo.loo_subsample(draws, n=12, approximation=rough, data=DATA.drop("y"))
    assert sample.group_by("obs").agg(pl.col("method").n_unique())["method"].max() == 1
    row = plo.compare(sample).row(1, named=True)
    whole = np.hypot(row["se_diff"], row["se_diff_subsample"])
    assert row["p_worse"] == pytest.approx(stats.norm.cdf(-row["elpd_diff"] / whole))
    with pytest.raises(plo.InputError, match="do not average"):
        plo.compare(sample, metric="log_score")
    groups = plo.compare(sample, by="school")
    unknown = groups.filter(pl.col("elpd").is_null())
    assert unknown.height
    assert unknown.select(pl.col("rank", "weight", "possibly_best").count()).row(0) == (0, 0, 0)
    for options in {"counts": "n"}, {"cluster": "school"}:
        found = plo.compare(plo.loo_subsample(draws, n=160), data=DATA, **options)
        exact = plo.compare(plo.loo(draws), data=DATA, **options)
        for name in "elpd_diff", "se_diff":
            assert found[name][1] == pytest.approx(exact[name][1], rel=0.05, abs=0.2)
