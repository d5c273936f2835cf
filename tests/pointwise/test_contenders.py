"""`possibly_best`, and how flagged differences are put into words."""

import warnings

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from support import assert_same

import polars_loo as plo
from polars_loo.cli.commands import app

pytestmark = pytest.mark.filterwarnings("ignore::polars_loo.ComparisonWarning")


def table_of(elpd):
    model, obs = np.indices(np.shape(elpd)).reshape(2, -1)
    return pl.DataFrame({"model": [f"m{i:03}" for i in model], "obs": obs, "elpd": np.ravel(elpd)})


def noise(count, n=400, seed=0):
    """Rows that add up to 0, with a standard error of 20 each."""
    values = np.random.default_rng(seed).normal(size=(count, n))
    return (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)


def possible(elpd, **options):
    return plo.compare(table_of(elpd), **options).sort("model")["possibly_best"].to_list()


def test_a_model_is_ruled_out_by_any_other_that_clearly_beats_it():
    first, second, third = noise(3)
    elpd = [first, second - 10 / 400, second + third / 100 - 20 / 400, third - 200 / 400]
    assert possible(elpd) == [True, True, False, False]
    assert possible(elpd, baseline="m003", weights=None) == [True, True, False, False]


def test_a_small_difference_rules_nothing_out_and_an_impossible_observation_does():
    (first,) = noise(1)
    impossible = np.r_[-np.inf, first[1:]]
    assert possible([first, first - 3 / 400, first, impossible]) == [True, True, True, False]
    assert possible([first]) == [True]


def test_the_more_are_tried_the_more_a_lead_needs():
    elpd = noise(30)
    elpd[1:] -= 80 / 400
    assert possible(elpd[:2]) == [True, False]
    with pytest.warns(plo.ComparisonWarning, match="30 of these 30 models") as caught:
        table = plo.compare(table_of(elpd))
    assert len(caught) == 1
    assert set(table["diag_diff"][1:]) == {"best of many"}
    elpd[0] += 1
    with warnings.catch_warnings(action="error"):
        assert sum(possible(elpd)) == 1


def test_the_budget_changes_nothing():
    elpd = noise(70) / 2 + noise(7, seed=1).repeat(10, axis=0) - np.linspace(0, 0.9, 70)[:, None]
    expected = plo.compare(table_of(elpd), weights=None)
    assert 5 < expected["possibly_best"].sum() < 65
    with plo.Config(memory_budget="200kB"):
        assert_same(plo.compare(table_of(elpd).lazy(), weights=None), expected)


@pytest.mark.parametrize(
    ("n", "lead", "flagged"), [(400, 60, False), (400, 3, True), (50, 9, True)]
)
def test_no_sentence_calls_a_flagged_p_worse_a_probability(tmp_path, n, lead, flagged):
    table = table_of(noise(2, n) / 10 - np.array([[1], [1 + lead / n]]))
    table.write_parquet(path := tmp_path / "scores.parquet")
    printed = CliRunner().invoke(app, ["compare", str(path)], catch_exceptions=False).stdout
    page = plo.report(table, tmp_path / "report.html").read_text()
    for text in printed, page:
        assert "m000 leads m001" in text
        assert ("with probability" in text) != flagged
        assert "probability that it predicts" not in text
