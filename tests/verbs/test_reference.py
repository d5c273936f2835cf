"""Real fits against R's answers; data/reference/README.md says how those were made."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from support import DATA

import polars_loo as plo

STUDIES = ["milk", "eight_schools", "sleepstudy", "roaches"]


@cache
def expected(study):
    return pl.read_parquet(DATA / study / "expected/pointwise.parquet")


def beside(found, reference):
    both = found.join(
        reference.select("model", "obs", pl.exclude("model", "obs").name.prefix("R_")),
        on=["model", "obs"],
    )
    assert both.height == found.height > 0
    return both


def assert_close(table, pairs, tolerance):
    for ours, theirs in pairs.items():
        np.testing.assert_allclose(
            table[ours], table[f"R_{theirs}"], rtol=0, atol=tolerance, err_msg=ours
        )


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.parametrize(("r_eff", "suffix"), [("auto", ""), (1, "_reff1")])
def test_loo(study, r_eff, suffix):
    both = beside(plo.loo(DATA / study / "log_lik", model=plo.FILE, r_eff=r_eff), expected(study))
    pairs = {"elpd": "elpd_loo", "p_eff": "p_loo", "mcse": "mcse_elpd_loo", "pareto_k": "pareto_k"}
    assert_close(
        both, {ours: theirs + suffix for ours, theirs in pairs.items()} | {"lpd": "lpd"}, 1e-8
    )
    np.testing.assert_allclose(both["ess"], both[f"R_psis_n_eff{suffix}"], rtol=1e-8)
    np.testing.assert_allclose(both["r_eff"], 1 if suffix else both["R_r_eff"], rtol=0, atol=1e-8)
    assert both["reliable"].equals(both[f"R_pareto_k{suffix}"] <= 0.7)


@pytest.mark.parametrize("study", STUDIES)
def test_waic(study):
    both = beside(plo.waic(DATA / study / "log_lik", model=plo.FILE), expected(study))
    assert_close(both, {"elpd": "elpd_waic", "p_eff": "p_waic", "lpd": "lpd"}, 1e-8)
    assert both["reliable"].equals(both["R_p_waic"] <= 0.4)


@pytest.mark.parametrize("study", STUDIES)
def test_compare(study):
    if study in ("milk", "eight_schools"):
        pointwise = plo.loo(DATA / study / "log_lik", model=plo.FILE)
    else:
        pointwise = expected(study).select(
            "model", "obs", "pareto_k", elpd="elpd_loo", p_eff="p_loo"
        )
    found, reference = plo.compare(pointwise), pl.read_csv(DATA / study / "expected/compare.csv")
    assert found["model"].to_list() == reference["model"].to_list()
    pairs = {"elpd": "elpd_loo", "se": "se_elpd_loo", "p_eff": "p_loo", "weight": "stacking_weight"}
    for ours, theirs in (pairs | {"elpd_diff": "elpd_diff", "se_diff": "se_diff"}).items():
        np.testing.assert_allclose(found[ours], reference[theirs], rtol=0, atol=1e-8)
    assert found["diag_elpd"].to_list() == [
        f"{n} k_psis > 0.70" if n else None for n in reference["n_high_k"]
    ]
    np.testing.assert_allclose(
        plo.weights(pointwise, method="pseudo_bma")["weight"],
        reference["pseudo_bma_weight"],
        atol=1e-8,
    )


def test_milk_as_published():
    pointwise = plo.loo(plo.example("milk"))
    table = plo.compare(pointwise).select(
        "model", pl.col("elpd_diff", "se_diff").round(1), "diag_diff"
    )
    assert table.rows()[1:] == [
        ("M_3", -3.1, 1.1, "N < 100"),
        ("M_1", -3.3, 2.0, "N < 100"),
        ("M_2", -3.7, 2.1, "N < 100"),
    ]
    assert plo.sensitivity(pointwise)["p_worse_cautious"].round(2).to_list() == [
        None,
        0.92,
        0.80,
        0.81,
    ]


@pytest.mark.parametrize("study", STUDIES)
def test_examples_rebuild_the_samplers_log_likelihood(study):
    stored = pl.scan_parquet(DATA / study / "log_lik", include_file_paths="model").collect()
    stored = stored.with_columns(pl.col("model").str.extract(r"(\w+)\.parquet"))
    both = stored.join(plo.example(study), on=["model", "obs", "chain", "draw"])
    assert both.height == stored.height
    assert (both["log_lik"] - both["log_lik_right"]).abs().max() < 1e-4


@pytest.mark.parametrize("study", STUDIES)
def test_predictions(study):
    folder, data = DATA / study, plo.example(study, "data")
    models = [path.stem for path in (folder / "predictive").iterdir()]
    draws, predictive = (
        {m: folder / kind / f"{m}.parquet" for m in models} for kind in ("log_lik", "predictive")
    )
    both = beside(
        plo.predict(draws, predictive, data=data),
        pl.read_parquet(folder / "expected/predictive.parquet"),
    )
    assert_close(
        both,
        {"mean": "loo_mean", "sd": "loo_sd", "q5": "loo_q05", "q50": "loo_q50", "q95": "loo_q95"},
        1e-6,
    )
    assert both.select(
        pl.col("pit").is_between(pl.col("R_pit_lt") - 1e-9, pl.col("R_pit_le") + 1e-9).all()
    ).item()
    only_y_rep = {model: pl.read_parquet(path).drop("y_mean") for model, path in predictive.items()}
    plain = beside(
        plo.predict(draws, only_y_rep, data=data), both.select("model", "obs", m="R_loo_mean_y_rep")
    )
    assert_close(plain, {"mean": "m"}, 1e-6)


@pytest.mark.parametrize("study", STUDIES)
def test_metrics(study):
    means = pl.read_parquet(DATA / study / "expected/predictive.parquet").select(
        "model", "obs", mean="loo_mean"
    )
    data, reference = (
        plo.example(study, "data"),
        json.loads((DATA / study / "expected/metrics.json").read_text()),
    )
    for row in plo.metrics(means, data=data).iter_rows(named=True):
        own = reference[row["model"]] | {"r2": reference[row["model"]]["loo_r2_no_bootstrap"]}
        for name in "rmse", "rmse_se", "mae", "mae_se", "r2":
            assert row[name] == pytest.approx(own[name], abs=1e-6)
        draws = plo.example(study, "predictive", models=row["model"])
        assert plo.bayes_r2(draws, data=data)["r2"].item() == pytest.approx(
            own["bayes_r2_mean"], abs=1e-6
        )


@pytest.mark.parametrize("study", ["sleepstudy", "eight_schools"])
def test_convergence(study):
    reference = pl.read_csv(DATA / study / "expected/convergence.csv")
    found = plo.convergence(plo.example(study, "posterior", models=reference["model"][0]))
    both = found.join(reference, on="parameter")
    assert both.height == reference.height
    for name in reference.columns[2:]:
        np.testing.assert_allclose(both[name], both[f"{name}_right"], rtol=1e-9)


@pytest.mark.parametrize(("model", "rejected"), [("M_3", True), ("M_3t", False)])
def test_sleepstudy_needs_heavy_tails(model, rejected):
    predictions = plo.predict(
        plo.example("sleepstudy", "predictive", models=model),
        data=plo.example("sleepstudy", "data"),
    )
    assert plo.calibration(predictions)["rejected"].item() is rejected
