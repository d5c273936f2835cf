"""`from_pymc`, by really sampling."""

import multiprocessing
import pickle
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from conjugate import errors_in_mcse
from scipy import stats
from support import DATA, ROOT

import polars_loo as plo

QUIET = {"cores": 1, "progressbar": False, "compute_convergence_checks": False}


def sampled(model, **options):
    return pm.sample(model=model, random_seed=1, **{"chains": 2, "tune": 500, **QUIET, **options})


def prior_as_trace(model):
    """Without data the prior is the posterior, and the marginal likelihood is 1."""
    import xarray as xr

    values = pm.draw(model.free_RVs, 4000, random_seed=1)
    arrays = {
        rv.name: (["chain", "draw", *(f"{rv.name}_{i}" for i in range(v.ndim - 1))], v[None])
        for rv, v in zip(model.free_RVs, values, strict=True)
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)})


def test_the_sleepstudy_example_of_the_docs_leaves_no_high_k():
    page = (ROOT / "docs/repair.md").read_text(encoding="utf-8")
    model, repair = re.findall(r"```\{\.python \.norun\}\n(.*?)```", page, re.DOTALL)[:2]
    assert len(repair.splitlines()) <= 10
    names = {}
    exec(model + repair, names)
    before, after = names["pointwise"], names["repaired"]
    assert (before["pareto_k"] > 0.7).any()
    assert after["pareto_k"].max() <= 0.7 and after["reliable"].all()
    exact = pl.read_csv(DATA / "sleepstudy/expected/exact.csv").filter(model="M_3")
    rows = after.filter(pl.col("method") != "psis").join(exact, on="obs")
    error = (rows["mcse"] ** 2 + rows["mcse_elpd_exact"] ** 2).sqrt()
    assert rows.height and ((rows["elpd"] - rows["elpd_exact"]).abs() < 3 * error).all()


def test_eight_schools_are_within_three_errors_of_the_exact_values():
    data = plo.example("eight_schools", "data")
    y, sigma = data["y"].to_numpy(), data["sigma"].to_numpy()
    with pm.Model() as pooled:
        pm.Normal("y", pm.Normal("mu", 0, 1e6), sigma, observed=y)
    with pm.Model() as hierarchical:
        effects = pm.HalfNormal("tau", 10) * pm.Normal("eta", shape=8)
        pm.Normal("y", pm.Normal("mu", 0, 10) + effects, sigma, observed=y)
    models = {"pooled": pooled, "hierarchical": hierarchical}
    found = plo.bridge(
        {
            name: plo.from_pymc(model, sampled(model, draws=2000, target_accept=0.9)).posterior
            for name, model in models.items()
        }
    ).join(pl.read_csv(DATA / "eight_schools/expected/marginal.csv"), on="model")
    assert found["reliable"].to_list() == [True, True] and found["mcse"].max() < 0.03
    assert ((found["log_marginal"] - found["log_marginal_exact"]).abs() < 3 * found["mcse"]).all()


def test_transformed_variables_keep_their_jacobians_and_constants():
    with pm.Model() as model:
        top = pm.Gamma("top", 5, 1)
        pm.Uniform("below", -1, top, shape=2)
        pm.Beta("share", 2, 3)
        pm.Dirichlet("simplex", [[2.0, 3.0, 4.0], [5.0, 2.0, 2.0]])
        pm.ZeroSumNormal("effects", shape=3)
    posterior, refit = plo.from_pymc(model, prior_as_trace(model))
    assert posterior.draws.shape == (1, 4000, 1 + 2 + 1 + 4 + 2)
    row = plo.bridge(posterior).row(0, named=True)
    assert row["reliable"] and abs(row["log_marginal"]) < 3 * row["mcse"] < 0.1
    with pytest.raises(plo.InputError, match="no observed variable"):
        refit(pl.DataFrame({"obs": [0]}))


def test_an_lkj_prior_is_called_normalized_only_where_it_is():
    with pm.Model() as model:
        pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.Gamma.dist(4, 2), compute_corr=False)
    posterior = plo.from_pymc(model, prior_as_trace(model)).posterior
    row = plo.bridge(replace(posterior, normalized=True)).row(0, named=True)
    assert posterior.normalized == (abs(row["log_marginal"]) < 3 * row["mcse"])


class TwoVariables:
    """A table and a vector of normal observations, of known scales, that share a mean."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.y, self.scale = rng.normal(size=9), np.ones(9)
        self.y[5], self.scale[5] = 1.5, 0.15  # Site "a", year 2003: precise, and far out.
        coords = {"site": ["b", "a"], "year": [2001, 2002, 2003], "lab": [30, 10, 20]}
        with pm.Model(coords=coords) as self.model:
            mu = pm.Normal("mu", 0, 3)
            table = pm.Data("table", self.y[:6].reshape(2, 3), dims=("site", "year"))
            scale = self.scale[:6].reshape(2, 3)
            pm.Normal("field", mu, scale, observed=table, dims=("site", "year"))
            pm.Normal("bench", mu, 1, observed=self.y[6:], dims="lab")
        self.trace = sampled(self.model, draws=2000)
        pm.compute_log_likelihood(self.trace, model=self.model, progressbar=False)

    def exact(self, value, left_out):
        """The predictive density of the observation of this value, given all but some values."""
        kept = ~np.isin(self.y, left_out)
        variance = 1 / (1 / 9 + (self.scale[kept] ** -2).sum())
        mean = variance * (self.y / self.scale**2)[kept].sum()
        return stats.norm.logpdf(value, mean, np.sqrt(variance + self.scale[self.y == value] ** 2))[
            0
        ]


@pytest.fixture(scope="module")
def two():
    return TwoVariables()


@pytest.mark.parametrize("var", ["field", "bench", ["bench", "field"]])
def test_keys_are_those_of_loo(two, var):
    pointwise = plo.loo(two.trace, var=var)
    posterior = pickle.loads(pickle.dumps(plo.from_pymc(two.model, two.trace, var=var).posterior))
    for key, y in pointwise["obs", "y"].iter_rows():
        expected = stats.norm.logpdf(y, posterior.theta[:5, 0], two.scale[two.y == y])
        np.testing.assert_allclose(posterior.log_lik(posterior.theta[:5], key), expected)


def test_both_repairs_get_the_closed_form(two):
    pointwise = plo.loo(two.trace, var=["field", "bench"])
    posterior, refit = plo.from_pymc(two.model, two.trace, **QUIET)
    exact, outlier = two.exact(1.5, [1.5]), pl.col("y") == 1.5
    assert pointwise.filter(outlier)["elpd"].item() - exact > 1
    row = plo.moment_match(pointwise, posterior).filter(outlier)
    assert row["reliable"].item() and errors_in_mcse(row, exact) < 4
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        row = plo.reloo(pointwise, refit, executor=pool).filter(outlier)
    assert row["method"].item() == "refit" and errors_in_mcse(row, exact) < 4
    assert not two.model.potentials


def test_k_fold_leaves_out_whole_sites(two):
    refit = plo.from_pymc(two.model, two.trace, var="field", **QUIET).refit
    keys = plo.loo(two.trace, var="field")["site", "year"]
    table = plo.cross_validate(refit, plo.folds(keys, k=2, group="site", obs=["site", "year"]))
    exact = [two.exact(y, table.filter(site=site)["y"]) for site, y in table["site", "y"].rows()]
    assert errors_in_mcse(table, exact).max() < 4


def test_an_interrupted_sampler_stops_the_refits(two):
    def interrupt(trace, draw):
        if draw.draw_idx == 700:
            raise KeyboardInterrupt

    refit = plo.from_pymc(two.model, two.trace, callback=interrupt, **QUIET).refit
    with pytest.raises(KeyboardInterrupt, match="without observation"):
        plo.reloo(plo.loo(two.trace, var=["field", "bench"]), refit)


def test_a_model_or_keys_that_are_not_the_traces_are_refused(two):
    posterior = plo.from_pymc(two.model, two.trace).posterior
    with pytest.raises(plo.InputError, match="same var="):
        plo.moment_match(plo.loo(two.trace, var="field"), posterior)
    with pytest.raises(plo.InputError, match="no observed variable 'mu'"):
        plo.from_pymc(two.model, two.trace, var="mu")
    with pytest.raises(plo.InputError, match=r"takes a pm\.Model and then"):
        plo.from_pymc(two.trace, two.model)
    changed = two.model.copy()
    pm.set_data({"table": np.zeros((2, 3))}, model=changed)
    with pytest.raises(plo.InputError, match="set_data"):
        plo.from_pymc(changed, two.trace)


@pytest.mark.parametrize(
    "add",
    [
        lambda: pm.Flat("x"),
        lambda: pm.Potential("x", pm.math.constant(1.0)),
        lambda: pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered),
        lambda: pm.CustomDist("x", logp=lambda value: -(value**2)),
        lambda: pm.VonMises("x"),
        lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), steps=3),
    ],
)
def test_a_density_that_may_lack_a_constant_is_not_called_normalized(add):
    from polars_loo.adapters.pymc.model import keeps_every_constant

    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("mu"), observed=[0.0])
        assert keeps_every_constant(model)
        add()
    assert not keeps_every_constant(model)


def test_a_discrete_parameter_is_refused_for_bridge_sampling():
    with pm.Model() as model:
        pm.Normal("mu", pm.Poisson("count", 3))
    with pytest.raises(plo.InputError, match="'count' is discrete"):
        plo.bridge(plo.from_pymc(model, prior_as_trace(model)).posterior)


def test_an_observation_that_bounds_a_parameter_is_refused():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.LogNormal("top", 2, 0.5), observed=[0.5, 1.0, 4.0])
    options = {"draws": 200, "tune": 200, "chains": 1}
    refit = plo.from_pymc(model, sampled(model, **options), **QUIET).refit
    with pytest.raises(plo.InputError, match="Observation 2 is impossible"):
        refit(pl.DataFrame({"obs": [2]}))


@pytest.mark.parametrize("cause", ["Simulator", "total_size", "Minibatch"])
def test_a_likelihood_that_is_not_of_the_data_is_refused_with_its_cause(cause):
    y = np.random.default_rng(0).normal(size=40)
    with pm.Model() as model:
        mu = pm.Normal("mu")
        if cause == "Simulator":
            pm.Simulator("y", lambda rng, a, size: rng.normal(a, 1, size), params=(mu,), observed=y)
        else:
            observed = pm.Minibatch(y, batch_size=10) if cause == "Minibatch" else y
            pm.Normal("y", mu, observed=observed, total_size=400)
    trace = xr.DataTree.from_dict(
        {"posterior": xr.Dataset({"mu": (("chain", "draw"), y.reshape(2, 20))})}
    )
    with pytest.raises(plo.InputError, match=cause):
        plo.bridge(plo.from_pymc(model, trace).posterior)
