"""Draws that are not from the posterior never pass as reliable."""

import numpy as np
import polars as pl
import pytest
import xarray as xr
from conjugate import Regression
from polars import col
from support import (
    autoregressive,
    fault,
    long_table,
    normal_log_lik,
    shuffled,
    total,
    wide_table,
    write_chain,
)

import polars_loo as plo

ARRAY = normal_log_lik(20, 250)
STUCK = np.concatenate([ARRAY[:3], ARRAY[3:] - 3])
SPLIT = plo.folds(pl.DataFrame({"obs": range(20)}), k=4)


def test_a_stuck_chain_does_not_reverse_a_ranking_in_silence():
    files = {"a": fault("stuck_a"), "b": fault("stuck_b")}
    with pytest.warns(plo.ReliabilityWarning, match=r"chains disagree.*sample again"):
        table = plo.compare(plo.loo(files, r_eff=1))
    assert table["diag_elpd"].drop_nulls().item() == "16 chains disagree"
    mixed = plo.loo(plo.scan(files).filter(col("chain") < 4), r_eff=1).collect()
    assert mixed["reliable"].all() and plo.compare(mixed)["model"][0] == "a"


ROUTES = {
    "loo": plo.loo,
    "r_eff=1": lambda a: plo.loo(a, r_eff=1),
    "waic": plo.waic,
    "cpo": plo.cpo,
    "kfold": lambda a: plo.kfold(a, folds=SPLIT, r_eff=1),
    "group": lambda a: plo.loo(a, group="fold", data=SPLIT),
    "predict": lambda a: plo.predict(a, a, y=np.zeros(20)),
    "subsample": lambda a: plo.loo_subsample(a, n=20),
    "expression": lambda a: (
        long_table(a).group_by("obs").agg(col("log_lik").loo.psis()).unnest("log_lik")
    ),
    "no chain labels": lambda a: plo.loo(a.reshape(-1, 20), dims=("draw", "obs")),
    "no draw labels": lambda a: plo.loo(long_table(a).drop("draw")),
    "shuffled without them": lambda a: plo.loo(shuffled(long_table(a)).drop("draw")),
    "cross_validate": lambda a: plo.cross_validate(
        lambda keys: a + 0.1 * np.isin(np.arange(20), keys["obs"]), SPLIT
    ),
    "lfo": lambda a: plo.lfo(lambda keys: a, SPLIT, history=19),
    "reloo": lambda a: plo.reloo(
        plo.loo(ARRAY).drop("lpd").with_columns(reliable=col("obs") > 0), lambda keys: a
    ).head(1),
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_checks_the_chains(route):
    assert ROUTES[route](STUCK)["reliable", "note"].unique().rows() == [(False, "chains disagree")]
    assert "chains disagree" not in ROUTES[route](ARRAY)["note"]


def test_a_chain_that_never_moves_is_noticed_wherever_it_stands():
    frozen = ARRAY.copy()
    frozen[2] = ARRAY.mean(axis=(0, 1))
    assert set(plo.loo(frozen)["note"]) == {"chains disagree"}


def test_the_end_of_a_longer_chain_counts():
    table = long_table(ARRAY).filter((col("chain") > 0) | (col("draw") < 125))
    jumped = table.with_columns(col("log_lik") - 3 * ((col("chain") == 3) & (col("draw") >= 125)))
    assert not plo.loo(jumped)["reliable"].any()
    parameters = jumped.select("chain", "draw", parameter="obs", value="log_lik")
    assert (plo.convergence(parameters)["note"] == "rhat > 1.01").all()


@pytest.mark.parametrize("study", ["milk", "sleepstudy", "roaches", "eight_schools"])
def test_the_studies_raise_no_alarm(study):
    scores = plo.loo(plo.example(study))
    assert "chains disagree" not in scores["note"] and scores["diag_sampler"].count() == 0


@pytest.mark.parametrize("rho", [0, 0.5])
@pytest.mark.parametrize("shape", [(4, 30), (2, 100), (1, 200)], ids=str)
def test_well_mixed_chains_raise_no_alarm(shape, rho):
    rng = np.random.default_rng(0)
    z = autoregressive(rng, (*shape, 50_000), rho)
    assert "chains disagree" not in plo.waic(-0.5 * (z + rng.normal(0, 2, 50_000)) ** 2)["note"]


def test_moving_or_bridging_stuck_draws_does_not_clear_them():
    model = Regression()
    posterior = model.posterior()
    scores = model.loo().with_columns(reliable=False, note=pl.lit("chains disagree"))
    assert not plo.moment_match(scores, posterior)["reliable"].any()
    draws = posterior.draws + np.array([0, 0, 0, 3])[:, None, None]
    stuck = plo.Posterior(draws, posterior.log_density, normalized=True)
    assert plo.bridge(stuck)["note"].item() == "chains disagree"


DIVERGED = np.arange(1000).reshape(4, 250) % 5 == 0


def diverging(kind, folder):
    wide = wide_table(ARRAY).with_columns(divergent__=DIVERGED.ravel() * 1)
    if kind == "trace":
        groups = {
            "log_likelihood": xr.Dataset({"y": (("chain", "draw", "i"), ARRAY)}),
            "posterior": xr.Dataset({"mu": (("chain", "draw"), ARRAY[..., 0])}),
            "sample_stats": xr.Dataset({"diverging": (("chain", "draw"), DIVERGED)}),
        }
        return xr.DataTree.from_dict(groups)
    if kind == "stan":
        names = ["lp__", "divergent__", *(f"log_lik.{i + 1}" for i in range(20))]
        rows = np.dstack([ARRAY[..., 0], DIVERGED, ARRAY])
        return [write_chain(folder / f"fit_{c}.csv", rows[c], names, id=c) for c in range(4)]
    wide.write_csv(folder / "wide.csv")
    long = long_table(ARRAY, diverging=np.broadcast_to(DIVERGED[..., None], ARRAY.shape))
    return {"wide": wide, "csv": folder / "wide.csv", "long": long}[kind]


@pytest.mark.parametrize("kind", ["trace", "stan", "wide", "csv", "long"])
def test_divergences_are_told(kind, tmp_path):
    with pytest.warns(plo.ReliabilityWarning, match="200 divergences in 1,000 draws"):
        scores = plo.loo({"a": diverging(kind, tmp_path)})
    others = scores.with_columns(diag_sampler=None)
    table = plo.compare({"a": scores, "b": others}).sort("model")
    assert table["diag_sampler"].to_list() == ["200 divergences in 1,000 draws", None]


def test_divergences_reach_the_report_and_convergence(tmp_path):
    trace = diverging("trace", tmp_path)
    assert plo.convergence(trace)["diag_sampler"].item().startswith("200 divergences")
    assert (
        "may not be from the posterior in a (200 divergences"
        in plo.report(plo.loo({"a": trace}), tmp_path / "r.html").read_text()
    )


def test_an_approximation_is_flagged_until_it_is_corrected():
    with pytest.warns(plo.ReliabilityWarning, match="loo_approximate"):
        assert not plo.loo(fault("advi"))["reliable"].any()
    for draws in (
        fault("advi"),
        pl.read_csv(fault("advi"), comment_prefix="#", infer_schema_length=None).tail(-1),
    ):
        corrected = plo.loo_approximate(draws)
        assert corrected["elpd"].sum() == pytest.approx(-22.40, abs=0.2)
        assert corrected["diag_sampler"].count() == 0


@pytest.mark.parametrize(
    ("settings", "resampled"),
    [({}, True), ({"num_paths": 1}, False), ({"psis_resample": "false"}, False)],
    ids=["defaults", "one path", "not resampled"],
)
def test_pathfinder_is_corrected_once(settings, resampled, tmp_path):
    rows = np.column_stack([np.zeros((250, 2)), ARRAY[0]])
    names = ["lp_approx__", "lp__", *(f"log_lik.{i + 1}" for i in range(20))]
    path = write_chain(tmp_path / "p.csv", rows, names, method="pathfinder", **settings)
    assert plo.loo(path)["diag_sampler"].is_null().all() == resampled
    if not resampled:
        assert (20, plo.loo_approximate(path)["elpd"].sum()) == total(path)
        return
    with pytest.raises(plo.InputError, match=r"resampled.*plo.loo"):
        plo.loo_approximate(path, log_p=np.zeros(250), log_q=np.zeros(250))


def test_one_fit_that_ignores_its_keys_is_noticed():
    rng = np.random.default_rng(1)
    y = rng.normal(size=60)

    def forecast(honest):
        def refit(keys):
            kept = np.delete(y, keys["obs"].to_list()) if honest else y
            mu = rng.normal(kept.mean(), len(kept) ** -0.5, (4, 1000, 1))
            return -0.5 * (y - mu) ** 2

        return plo.lfo(refit, pl.DataFrame({"y": y}), history=40)

    assert forecast(True)["reliable"].all()
    assert set(forecast(False)["note"]) == {"not left out by refit"}
