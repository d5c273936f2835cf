from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from conjugate import Regression
from scipy import special, stats
from support import DATA, assert_same, autoregressive

import polars_loo as plo

MODEL = Regression()


def test_eight_schools_are_within_three_errors_of_the_exact_values():
    exact = pl.read_csv(DATA / "eight_schools/expected/marginal.csv")
    found = plo.bridge({m: plo.example_posterior("eight_schools", m) for m in exact["model"]})
    assert found["model"].equals(exact["model"]) and found["reliable"].all()
    assert ((found["log_marginal"] - exact["log_marginal_exact"]).abs() < 3 * found["mcse"]).all()
    assert (found["mcse"] / exact["bridge_relative_error"]).is_between(0.5, 2).all()


def test_a_conjugate_regression_gets_its_closed_form():
    row = plo.bridge(MODEL.posterior()).row(0, named=True)
    assert row["mcse"] < 0.01 and row["reliable"] and row["n_draws"] == 4000
    assert row["log_marginal"] == pytest.approx(MODEL.log_marginal(), abs=3 * row["mcse"])


@pytest.mark.parametrize("rho", [0.0, 0.8])
def test_the_reported_error_is_the_spread_over_repeated_runs(rho):
    def run(seed):
        normal = autoregressive(np.random.default_rng(seed), (4, 500, 2), rho)
        gumbel = -np.log(-special.log_ndtr(normal))
        posterior = plo.Posterior(gumbel, lambda t: 7 - (t + np.exp(-t)).sum(axis=1), None, True)
        return plo.bridge(posterior, seed=seed)

    runs = pl.concat(map(run, range(60)))
    z = (runs["log_marginal"] - 7) / runs["mcse"]
    assert abs(z.mean()) < 0.45 and 0.75 < z.std() < 1.3
    assert runs["reliable"].mean() > 0.9


def test_a_density_that_is_nan_outside_its_support():
    draws = np.random.default_rng(0).gamma(3, size=(4, 1000, 1))
    found = plo.bridge(plo.Posterior(draws, lambda t: 2 * np.log(t[:, 0]) - t[:, 0], None, True))
    assert abs(found["log_marginal"].item() - np.log(2)) < 3 * found["mcse"].item()


def test_the_seed_decides_and_the_executor_does_not():
    models = {"b": MODEL.posterior(), "a": Regression(seed=1).posterior()}
    with ThreadPoolExecutor(2) as pool:
        assert_same(plo.bridge(models, executor=pool), plo.bridge(models), 0)
    assert (plo.bridge(models, seed=1)["mcse"] != plo.bridge(models)["mcse"]).all()


def test_a_forgotten_jacobian_is_flagged_through_to_the_factors():
    schools = plo.example_posterior("eight_schools", "hierarchical")
    wrong = replace(schools, log_density=lambda t: schools.log_density(t) - t[:, 1])
    with pytest.warns(plo.ReliabilityWarning, match="'wrong' .draws are not from log_density"):
        evidence = plo.bridge({"right": schools, "wrong": wrong})
    with pytest.warns(plo.ReliabilityWarning, match="'wrong'"):
        factors = plo.bayes_factors(evidence)
    assert dict(factors["model", "reliable"].iter_rows()) == {"right": True, "wrong": False}


@pytest.mark.parametrize("shape", [(2, 20, 1), (4, 100, 150)])
def test_too_few_draws_are_flagged(shape):
    draws = np.random.default_rng(0).normal(size=shape)
    found = plo.bridge(plo.Posterior(draws, lambda t: stats.norm.logpdf(t).sum(axis=1), None, True))
    assert not found["reliable"].item()


def test_what_has_no_marginal_likelihood_is_refused():
    posterior, draws = MODEL.posterior(), MODEL.draws()
    with pytest.raises(plo.InputError, match="normalized=True"):
        plo.bridge(replace(posterior, normalized=False))
    for extra in (np.full((4, 1000, 1), 0.1), draws[..., :1] - draws[..., 1:2]):
        with pytest.raises(plo.InputError, match="only the free parameters"):
            plo.bridge(replace(posterior, draws=np.concatenate([draws, extra], axis=2)))
    with pytest.raises(plo.InputError, match="too few"):
        plo.bridge(replace(posterior, draws=draws[:1, :6]))


def test_factors_and_probabilities_by_hand():
    evidence = {"a": (-5000 + np.log(4), 0.3), "b": (-5000.0, 0.4), "c": -5000 + np.log(200)}
    table = plo.bayes_factors(evidence, baseline="a", prior={"a": 10, "b": 60, "c": 0.5})
    assert table["model"].to_list() == ["c", "a", "b"] and table["rank"].to_list() == [1, 2, 3]
    assert table["bf"].to_list() == pytest.approx([50, 1, 0.25])
    assert table["mcse_log_bf"].to_list() == [None, 0, pytest.approx(0.5)]
    assert table["probability"].to_list() == pytest.approx([0.5, 0.2, 0.3])
    assert table["strength", "favours"].rows() == [("strong", "c"), (None, None), ("positive", "a")]


def test_the_words():
    evidence = {str(bf): -np.log(bf) for bf in (1, 2, 5, 15, 50, 120, 200)}
    assert plo.bayes_factors(evidence)["strength"].to_list()[1:] == [
        *("barely worth mentioning", "positive", "positive", "strong", "strong", "very strong")
    ]
    assert plo.bayes_factors(evidence, words="lee_wagenmakers")["strength"].to_list()[1:] == [
        *("anecdotal", "moderate", "strong", "very strong", "extreme", "extreme")
    ]


def test_tables_and_numbers_mix_and_lazy_stays_lazy():
    own = plo.bridge(MODEL.posterior())
    mixed = plo.bayes_factors({"own": own, "inla": own["log_marginal"].item() - 1})
    assert mixed["log_bf"].to_list() == pytest.approx([0, -1])
    lazy = plo.bayes_factors(mixed["model", "log_marginal", "mcse"].lazy())
    assert isinstance(lazy, pl.LazyFrame)
    assert_same(lazy, mixed)


@pytest.mark.parametrize(
    ("evidence", "options", "message"),
    [
        ({"a": 1.0, "b": np.nan}, {}, "Model 'b'"),
        ({"a": (1.0, -0.1)}, {}, "Model 'a'"),
        ({"a": MODEL.posterior()}, {}, r"plo\.bridge"),
        ({}, {}, "takes a table"),
        (pl.DataFrame({"model": ["a", "a"], "log_marginal": [1, 2]}), {}, "one row to each"),
        ({"a": 1, "b": 2}, {"prior": {"a": 1}}, "for each of"),
        ({"a": 1, "b": 2}, {"prior": {"a": 2, "b": -1}}, "none negative"),
        ({"a": 1, "b": 2}, {"baseline": "c"}, "baseline='c'"),
    ],
)
def test_bad_evidence_is_refused(evidence, options, message):
    with pytest.raises(plo.InputError, match=message):
        plo.bayes_factors(evidence, **options)
