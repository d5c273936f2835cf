import numpy as np
import pytest
import twins
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp
from support import autoregressive

from polars_loo.kernels import ess, layout, means, psis, stacking, weighted

seeds = st.integers(0, 2**32 - 1)
SHAPES = {
    "normal": lambda z: -0.5 * (0.3 * z + 1) ** 2,
    "heavy": lambda z: -4 * z**2,
    "light": lambda z: np.tanh(z),
    "ties": lambda z: np.round(z, 1),
    "wide": lambda z: 150 * z,
    "shifted": lambda z: z - 1e4,
}


@given(
    seeds,
    st.sampled_from(list(SHAPES)),
    st.integers(1, 4),
    st.integers(2, 400),
    st.sampled_from([0, 0.9, -0.5]),
    st.sampled_from([None, 1.0, 0.2]),
)
def test_psis_agrees_with_its_twin(seed, shape, n_chains, n_draws, rho, r_eff):
    chains = SHAPES[shape](autoregressive(np.random.default_rng(seed), (n_chains, n_draws), rho))
    found = psis.loo(chains.reshape(1, -1), np.full(n_chains, n_draws), r_eff)._asdict()
    if found["outcome"][0] in (psis.FLAT_TAIL, psis.CONSTANT):
        found["pareto_k"][0] = np.inf
    for name, expected in twins.loo(chains, r_eff).items():
        assert found[name][0] == pytest.approx(expected, rel=1e-8, abs=1e-8), name


@pytest.mark.parametrize("n_draws", [1, 7, 8, 9, 63, 64, 65, 4000, 40_000])
def test_any_number_of_draws(n_draws):
    rows = np.random.default_rng(n_draws).normal(size=(3, n_draws))
    found = psis.loo(rows, np.array([n_draws]), 1.0)
    assert found.elpd == pytest.approx(
        [twins.loo(row[None], 1.0)["elpd"] for row in rows], abs=1e-10
    )


def test_a_tail_that_reaches_past_the_range_of_exp():
    row = np.concatenate([np.linspace(0, 30, 85), 800 + np.arange(915.0)])
    found, expected = psis.loo(row[None], np.array([1000]), 1.0), twins.loo(row[None], 1.0)
    assert np.isfinite(expected["pareto_k"])
    assert (found.elpd[0], found.pareto_k[0]) == pytest.approx(
        (expected["elpd"], expected["pareto_k"])
    )


@pytest.mark.parametrize("k", [-0.3, 0.2, 0.6, 1.1])
def test_k_recovers_the_shape_of_pareto_ratios(k):
    ratios = stats.genpareto.rvs(k, size=(20, 40_000), random_state=1)
    assert psis.smooth(np.log(ratios)).pareto_k.mean() == pytest.approx(k, abs=0.05)


@given(seeds, st.sampled_from(list(SHAPES)), st.integers(30, 600))
def test_weights_agree_with_their_twin(seed, shape, n_draws):
    log_ratios = -SHAPES[shape](np.random.default_rng(seed).normal(size=n_draws))
    assert psis.smooth(log_ratios[None]).weights[0] == pytest.approx(
        np.exp(twins.psis(log_ratios)[0]), abs=1e-10
    )


def test_a_ratio_of_minus_infinity_has_no_weight():
    log_ratios = np.random.default_rng(0).normal(size=500)
    log_ratios[::7] = -np.inf
    found = psis.smooth(log_ratios[None])
    log_weights, k = twins.psis(log_ratios)
    assert found.weights[0] == pytest.approx(np.exp(log_weights), abs=1e-12)
    assert found.pareto_k[0] == pytest.approx(k)


def test_stuck_chains_go_through_the_fft():
    rng = np.random.default_rng(0)
    chains = autoregressive(rng, (4, 3000), 0.9) * 0.1 + np.arange(4)[:, None]
    lengths = np.full(4, 3000)
    assert ess.ess(chains.reshape(1, -1), lengths)[0] == pytest.approx(twins.ess(chains))
    weights = np.empty((1, 12_000))
    found = psis.loo(chains.reshape(1, -1), lengths, None, weights=weights)
    assert found.r_eff[0] == pytest.approx(twins.loo(chains)["r_eff"])
    assert np.log(weights[0] @ np.exp(chains.ravel())) == pytest.approx(twins.loo(chains)["elpd"])


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.9])
def test_ess_of_an_autoregressive_chain(rho):
    rows = autoregressive(np.random.default_rng(1), (100, 8000), rho)
    assert ess.ess(rows, np.array([8000])).mean() == pytest.approx(
        8000 * (1 - rho) / (1 + rho), rel=0.05
    )


@given(seeds, st.sampled_from(list(SHAPES)), st.integers(2, 300))
def test_means_and_weighted_scores(seed, shape, n_draws):
    rng = np.random.default_rng(seed)
    row, weights = SHAPES[shape](rng.normal(size=n_draws)), rng.dirichlet(np.ones(n_draws))
    found = means.means(row[None])
    assert found.lpd[0] == pytest.approx(logsumexp(row) - np.log(n_draws), abs=1e-10)
    assert found.variance[0] == pytest.approx(row.var(ddof=1), rel=1e-9)
    assert weighted.scores(row[None], weights[None], 1.0).elpd[0] == pytest.approx(
        logsumexp(row, b=weights), abs=1e-10
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transposing(dtype):
    source = np.random.default_rng(0).normal(size=(1003, 131)).astype(dtype)
    for view in source.T, source[::-1, 3:].T:
        assert np.array_equal(layout.contiguous(view), view)


@given(seeds, st.integers(2, 80), st.integers(1, 150), st.sampled_from([0.01, 1, 30, 3000]))
def test_stacking_meets_its_optimality_condition(seed, n_models, n_obs, spread):
    elpd = spread * np.random.default_rng(seed).standard_t(3, size=(n_models, n_obs))
    weights, excess = stacking.stack(lambda models: elpd[models], elpd.sum(axis=1))
    gradient = np.exp(elpd - logsumexp(elpd, b=weights[:, None], axis=0)).mean(axis=1)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert max(gradient.max() - 1, excess) < 1e-8
