from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from conjugate import Regression, errors_in_mcse
from scipy import stats
from support import DATA, assert_same, shuffled

import polars_loo as plo
from polars_loo.kernels import importance, matching

MODEL = Regression()
OUTLIER = pl.col("obs") == 4


@pytest.fixture(scope="module")
def pointwise():
    return MODEL.loo()


@pytest.fixture(scope="module")
def repaired(pointwise):
    return plo.moment_match(pointwise, MODEL.posterior())


@pytest.mark.parametrize("seed", range(5))
def test_a_gross_outlier_gets_its_closed_form_where_psis_is_off(seed):
    model = Regression(seed=seed)
    before = model.loo()
    row = plo.moment_match(before, model.posterior()).filter(OUTLIER)
    assert before["elpd"][4] - model.exact([4]) > 2
    assert row["reliable"].item() and row["method"].item() == "moment_match"
    assert errors_in_mcse(row, model.exact([4])) < 4


def test_a_k_that_is_low_by_chance_does_not_end_the_matching():
    def error(seed):
        def log_lik(theta, key):
            return stats.norm.logpdf(3, theta[..., 0], 10**-0.5)

        draws = np.random.default_rng(seed).normal(30 / 11, 11**-0.5, size=(4, 1000, 1))
        posterior = plo.Posterior(draws, lambda t: log_lik(t, 0) - t[:, 0] ** 2 / 2, log_lik)
        row = plo.moment_match(plo.loo(log_lik(draws, 0)[..., None]), posterior)
        return row.filter("reliable")["elpd"] - stats.norm.logpdf(3, 0, 1.1**0.5)

    errors = pl.concat(map(error, range(30)))
    assert len(errors) >= 27 and errors.abs().max() < 0.3


def test_draws_that_are_stuck_short_of_their_target_stay_flagged_despite_a_low_k():
    model = Regression(outliers=[(4, 14.0)], seed=78)
    row = plo.moment_match(model.loo(), model.posterior()).row(4, named=True)
    assert row["pareto_k"] < 0.7 and row["elpd"] - model.exact([4]) > 5
    assert (row["reliable"], row["note"]) == (False, "moments not matched")


def test_only_flagged_rows_change(pointwise, repaired):
    assert repaired.columns == [*pointwise.columns, "pareto_k_original"]
    assert_same(repaired.filter(~OUTLIER).drop("pareto_k_original"), pointwise.filter(~OUTLIER), 0)
    assert repaired["pareto_k_original"].equals(pointwise["pareto_k"])
    row = repaired.row(4, named=True)
    assert row["pareto_k"] <= 0.7 < row["pareto_k_original"] and row["note"] is None
    assert row["lpd"] == pointwise["lpd"][4]
    assert row["p_eff"] == pytest.approx(row["lpd"] - row["elpd"])


def test_roaches_agree_with_r_and_with_the_refit():
    models = ["M_1", "M_2"]
    posteriors = {name: plo.example_posterior("roaches", name) for name in models}
    table = plo.moment_match(plo.loo(plo.example("roaches", models=models)), posteriors)
    rows = table.filter(method="moment_match").join(
        pl.read_csv(DATA / "roaches/expected/exact.csv"), on=["model", "obs"]
    )
    assert rows["model"].to_list().count("M_1") == 18
    assert table["pareto_k"].max() <= 0.7 and table["reliable"].all()
    # R stops at the first low k. Where that already left even weights, it took the same maps.
    gap = (rows["elpd"] - rows["elpd_moment_match"]).abs()
    assert gap.filter(rows["pareto_k_moment_match"] < 0.4).max() < 0.01 and gap.max() < 0.2
    assert rows.filter(model="M_2", obs=261)["elpd"].item() == pytest.approx(-15.14, abs=0.15)


def test_the_split_proposal_inverts_a_chain_of_maps_exactly():
    rng = np.random.default_rng(0)
    theta, tilt = rng.normal(size=(40_000, 2)), np.array([1.5, -0.5])

    def log_density(theta):
        return -(theta**2).sum(axis=1) / 2

    def proposal(maps):
        moved = theta
        for move in maps:
            moved = move(moved)
        return matching.Proposal(maps, moved, log_density(moved), -moved @ tilt, None)

    maps = (
        matching.Affine(np.zeros(2), np.array([[1.6, 0], [0.7, 0.9]]), np.array([1.0, 0.3])),
        matching.Affine(np.array([1.0, 0.3]), np.array([0.8, 1.5]), tilt),
    )
    found = matching.split_estimate(proposal(()), proposal(maps), log_density, 1.0)
    assert found.mcse < 0.02
    assert found.elpd == pytest.approx(-tilt @ tilt / 2, abs=3 * found.mcse)


def test_each_map_gives_the_draws_their_weighted_moments():
    rng = np.random.default_rng(0)
    theta, weights = rng.normal(size=(500, 3)), rng.dirichlet(np.ones(500))
    shift, scale, full = (move(theta) for move in matching.candidate_maps(theta, weights))
    for moved in (shift, scale, full):
        np.testing.assert_allclose(moved.mean(axis=0), weights @ theta)
    np.testing.assert_allclose(
        scale.var(axis=0), np.cov(theta.T, aweights=weights, ddof=0).diagonal()
    )
    np.testing.assert_allclose(np.cov(full.T), np.cov(theta.T, aweights=weights))
    assert len(list(matching.candidate_maps(theta[:29], np.full(29, 1 / 29)))) == 2


def test_weights_that_underflow_still_count():
    log_lik = np.concatenate([np.random.default_rng(0).normal(-2000, 0.1, 500), np.zeros(500)])
    found = importance.estimate(importance.smoothed(-log_lik).log, log_lik, 1.0)
    assert found.elpd == pytest.approx(-2000 + np.log(2), abs=0.02)


def test_what_cannot_be_repaired_stays_flagged_and_a_second_call_goes_on():
    model = Regression(outliers=[(4, 40.0)])
    before = model.loo()
    with pytest.warns(plo.ReliabilityWarning, match="1 of 30") as caught:
        table = plo.moment_match(before, model.posterior(), max_steps=1)
    assert len(caught) == 1 and table["note"][4] == "k_psis > 0.70"
    again = plo.moment_match(table, model.posterior())
    assert again["pareto_k"][4] < table["pareto_k"][4] < before["pareto_k"][4]
    assert again["pareto_k_original"][4] == before["pareto_k"][4]


def test_a_jacobian_adjustment_survives(pointwise, repaired):
    def adjusted(table):
        return plo.jacobian(table, -pl.col("y"), data=MODEL.data)

    result = plo.moment_match(adjusted(pointwise), MODEL.posterior())
    assert_same(result, adjusted(repaired), 1e-9, check_column_order=False)


def test_lazy_shuffled_and_parallel_calls_agree(pointwise, repaired):
    lazy = plo.moment_match(pointwise.lazy(), MODEL.posterior())
    assert isinstance(lazy, pl.LazyFrame)
    assert_same(lazy, repaired)
    with ThreadPoolExecutor(2) as pool:
        result = plo.moment_match(shuffled(pointwise), MODEL.posterior(), executor=pool)
    assert_same(result, shuffled(repaired))


def test_a_dict_repairs_only_its_models(pointwise):
    both = {"a": pointwise, "b": pointwise}
    table = plo.moment_match(both, {"b": MODEL.posterior()})
    assert table.filter(~pl.col("reliable"))["model"].to_list() == ["a"]
    with pytest.raises(plo.InputError, match="Say which to repair"):
        plo.moment_match(both, MODEL.posterior())
    with pytest.raises(plo.InputError, match="no model 'c'"):
        plo.moment_match(both, {"c": MODEL.posterior()})


def test_a_table_from_elsewhere_and_thinned_draws_serve(pointwise, repaired):
    own = plo.moment_match(pointwise["obs", "elpd", "pareto_k"], MODEL.posterior())
    assert own["elpd"][4] == pytest.approx(repaired["elpd"][4])
    thinned = replace(MODEL.posterior(), draws=MODEL.draws()[:, ::2])
    row = plo.moment_match(pointwise, thinned).filter(OUTLIER)
    assert row["n_draws"].item() == 2000 and errors_in_mcse(row, MODEL.exact([4])) < 4


def test_a_key_of_several_columns_is_a_dict(repaired):
    posterior = replace(
        MODEL.posterior(), log_lik=lambda theta, key: MODEL.log_lik(theta, 5 * key["a"] + key["b"])
    )
    table = plo.loo(MODEL.full().reshape(4, -1, 6, 5), dims=("chain", "draw", "a", "b"))
    assert_same(plo.moment_match(table, posterior)[["elpd"]], repaired[["elpd"]])


def test_groups_get_their_joint_density():
    options = {"group": "g", "data": MODEL.data.with_columns(g=pl.col("obs") // 3)}
    before = MODEL.loo(**options)
    row = plo.moment_match(before, MODEL.posterior(), **options).filter(obs=1)
    assert row["method"].item() == "moment_match"
    assert errors_in_mcse(row, MODEL.exact([3, 4, 5])) < 4
    with pytest.raises(plo.InputError, match="same group= and data="):
        plo.moment_match(before, MODEL.posterior())


def test_a_lower_threshold_repairs_more(pointwise):
    limit = pointwise["pareto_k"].sort()[-4]
    table = plo.moment_match(pointwise, MODEL.posterior(), k_threshold=limit)
    changed = table.filter(method="moment_match")
    assert changed.height > 1 and (changed["pareto_k_original"] > limit).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_lik": None}, "has no log_lik"),
        ({"log_lik": lambda t, key: MODEL.log_lik(t, key - 1)}, "observation 4.*but the table has"),
        ({"log_lik": lambda t, key: MODEL.log_lik(t, key) + 0.92}, "keep every constant"),
        ({"log_lik": lambda t, key: MODEL.log_lik(t)}, r"returned shape \(4000, 30\)"),
        ({"log_lik": lambda t, key: MODEL.full()[..., key].ravel()}, "one value for each row"),
        ({"log_density": lambda t: MODEL.log_density(t).sum()}, r"returned shape \(\)"),
        ({"log_density": lambda t: np.log(t[:, 0] - 1.5)}, "is nan at chain 0"),
        ({"log_density": lambda t: MODEL.log_density(t) - t.sum()}, "its own row alone"),
        ({"log_density": lambda t: -MODEL.log_density(t)}, "not from log_density"),
        ({"log_density": lambda t: stats.norm.logpdf(t).sum(axis=1)}, "not from log_density"),
    ],
)
def test_functions_that_do_not_fit_the_table_are_refused(pointwise, change, message):
    with pytest.raises(plo.InputError, match=message):
        plo.moment_match(pointwise, replace(MODEL.posterior(), **change))


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (np.zeros((100, 3)), "draws\\[None\\]"),
        (np.zeros((100, 4, 3)), "more draws than chains"),
        (np.full((2, 10, 1), np.inf), "Parameter 0 is inf"),
        ({"mu": 1}, "not dict"),
    ],
)
def test_draws_of_another_form_are_refused(draws, message):
    with pytest.raises(plo.InputError, match=message):
        plo.Posterior(draws, MODEL.log_density)


def test_other_tables_and_models_are_refused(pointwise):
    with pytest.raises(plo.InputError, match="scored by 'waic'"):
        plo.moment_match(plo.waic(MODEL.full()), MODEL.posterior())
    with pytest.raises(plo.InputError, match="not draws"):
        plo.moment_match(MODEL.full(), MODEL.posterior())
    with pytest.raises(plo.InputError, match=r"takes a plo\.Posterior"):
        plo.moment_match(pointwise, MODEL.refit)
    with pytest.raises(plo.InputError, match="several rows for observation"):
        plo.moment_match(pl.concat([pointwise, pointwise]), MODEL.posterior())


def test_an_exception_names_its_observation(pointwise):
    posterior = replace(MODEL.posterior(), log_lik=lambda theta, key: 1 / 0)
    with pytest.raises(ZeroDivisionError, match="matching observation 4 of model 'model'"):
        plo.moment_match(pointwise, posterior)
