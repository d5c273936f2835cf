"""Inputs on which other implementations go wrong. The values are from a 50-digit PSIS."""

import math
import warnings

import numpy as np
import polars as pl
import pytest
from scipy.special import logsumexp
from support import DATA, assert_same

import polars_loo as plo


def path(number):
    return next((DATA / "awkward").glob(f"{number:02}_*"))


def loo(number, **options):
    return plo.loo(path(number), **{"r_eff": 1} | options)


def row(table, obs):
    return table.filter(obs=obs).row(0, named=True)


@pytest.mark.parametrize(
    ("number", "elpd", "others"),
    [
        (0, -16.518024732, {"se": 1.774198, "p_eff": 0.810880, "mcse": 0.036893}),
        (1, -15.392947900, {"mcse": 0.035788}),
        (2, -24.102710247, {}),
        (3, -30066.518024732, {"p_eff": 0.810880, "mcse": 0.036893}),
        (4, -2007.328506684, {"mcse": None}),
        (8, -13216.518020396, {"p_eff": 0.810876}),
        (9, -16.518024732, {}),
        (10, -16.908054120, {}),
        (11, -46.151555631, {}),
    ],
)
def test_totals(number, elpd, others):
    totals = plo.summary(loo(number)).row(0, named=True)
    assert totals["elpd"] == pytest.approx(elpd, abs=1e-8)
    assert {name: totals[name] for name in others} == pytest.approx(others, abs=5e-7)


def test_k_and_r_eff():
    assert row(loo(0), 2)["pareto_k"] == pytest.approx(0.346963, abs=5e-7)
    assert row(loo(11), 12)["pareto_k"] == pytest.approx(0.546762, abs=5e-7)
    assert row(loo(0, r_eff="auto"), 1)["r_eff"] == pytest.approx(1.028731, abs=5e-7)


def test_a_shift_changes_no_diagnostic():
    columns = "pareto_k", "p_eff", "mcse", "r_eff"
    assert_same(loo(3, r_eff="auto")[columns], loo(0, r_eff="auto")[columns], 1e-9)


def test_a_constant_is_exact_and_unflagged():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        table = loo(1, r_eff="auto").filter(pl.col("obs").is_in([3, 8]))
    assert table["elpd"].to_list() == pytest.approx([-math.log(3), 0], abs=1e-15)
    assert table["p_eff", "mcse", "pareto_k", "reliable"].rows() == [(0, 0, None, True)] * 2


def test_a_flat_tail_is_noted_not_flagged():
    flat = row(table := loo(2), 4)
    assert flat["elpd"] == pytest.approx(-4.930287006, abs=1e-8)
    assert (flat["pareto_k"], flat["reliable"], flat["note"]) == (None, True, "flat tail")
    assert row(table, 9)["pareto_k"] == pytest.approx(-1.806145, abs=5e-7)


def test_a_dominating_draw_is_flagged():
    with pytest.warns(plo.ReliabilityWarning, match="1 of 12"):
        found = row(loo(4), 6)
    assert found["elpd"] == pytest.approx(-2000 + math.log(900))
    assert (found["pareto_k"], found["reliable"]) == (math.inf, False)


@pytest.mark.parametrize(
    ("number", "words"), [(5, "NaN.* 2 and 11"), (6, r"-inf.* 7\b"), (7, r"\+inf.* 11\b")]
)
def test_values_that_are_not_finite_are_named(number, words):
    with pytest.raises(plo.InputError, match=words):
        loo(number)


def test_masked_observations_are_dropped_on_request():
    totals = plo.summary(loo(5, on_nan="drop"))
    assert totals["n_obs", "elpd"].row(0) == pytest.approx((10, -13.171353430), abs=1e-8)
    assert totals["se"].item() == pytest.approx(1.363574, abs=5e-7)
    with pytest.raises(plo.InputError, match="-inf"):
        loo(6, on_nan="drop")


def test_few_draws_warn():
    with pytest.warns(plo.ReliabilityWarning, match="too few draws"):
        assert not loo(10)["reliable"].any()


def test_observations_are_paired_by_key():
    table = plo.compare(pl.read_parquet(path(12)))
    assert table["model", "weight"].rows() == [("a", 1), ("b", 0)]
    assert table["elpd_diff", "se_diff", "p_worse"].row(1) == pytest.approx(
        (-13.129244, 4.100995, 0.999316), abs=5e-7
    )


def test_different_observations_are_named():
    with pytest.raises(plo.InputError, match=r"'a' lacks 's17'.*'b' lacks 's93'"):
        plo.compare(pl.read_parquet(path(13)))
    table = plo.compare(pl.read_parquet(path(13)), unmatched="drop")
    assert table["n_obs", "elpd_diff", "se_diff"].row(1) == pytest.approx(
        (148, -13.121209, 4.099367), abs=5e-7
    )


MANY = {1: 0.266648, 13: 0.104665, 15: 0.139032, 22: 0.035322, 27: 0.015171, 34: 0.017091}
MANY |= {41: 0.128510, 50: 0.188773, 53: 0.104789}


@pytest.mark.parametrize(
    ("number", "method", "weights", "objective"),
    [
        (14, "stacking", [0.428706, 0.344910, 0.226384], -35026.163979),
        (14, "pseudo_bma", [0, 0, 1], None),
        (15, "stacking", [1, 0], None),
        (15, "pseudo_bma", [0.539915, 0.460085], None),
        (16, "stacking", None, -1287.818729),
    ],
)
def test_weights(number, method, weights, objective):
    pointwise = pl.read_parquet(path(number)).sort("model", "obs")
    found = plo.weights(pointwise, method=method).sort("model")
    weights = weights or [MANY.get(int(model[1:]), 0) for model in found["model"]]
    np.testing.assert_allclose(found["weight"], weights, atol=1e-5)
    if objective:
        elpd = pointwise["elpd"].to_numpy().reshape(found.height, -1)
        assert logsumexp(
            elpd, b=found["weight"].to_numpy()[:, None], axis=0
        ).sum() == pytest.approx(objective, abs=1e-6)
