"""The verbs on pointwise tables give one answer, however the rows are ordered or held."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from support import assert_same, shuffled

import polars_loo as plo
from polars_loo.kernels.bootstrap import bootstrap_sums

N = 700
KEYS = {
    "rising": pl.col("obs"),
    "falling": -pl.col("obs"),
    "text": pl.col("obs").cast(pl.String),
    "compound": pl.struct(a=pl.col("obs") % 7, b=pl.col("obs") // 7),
}
VERBS = [
    plo.compare,
    partial(plo.compare, baseline="b", weights="pseudo_bma_plus"),
    partial(plo.compare, by="g"),
    partial(plo.compare, by="g", baseline="c", metric="rmse"),
    plo.summary,
    partial(plo.diffs, by="g"),
    plo.sensitivity,
    plo.metrics,
    partial(plo.pit_ecdf, by="g"),
]


def table_of(key, n=N):
    rng, y = np.random.default_rng(0), np.random.default_rng(1).normal(size=n)
    return pl.concat(
        pl.DataFrame(
            {"obs": range(n), "y": y, "mean": y + rng.normal(size=n), "pit": rng.random(n)}
        )
        .with_columns(model=pl.lit(model), g=pl.col("obs") % 3, obs=key, target=pl.lit("loo"))
        .with_columns(elpd=-((pl.col("y") - pl.col("mean")) ** 2), reliable=pl.col("pit") > 0.01)
        for model in "cab"
    )


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("verb", VERBS)
def test_order_and_storage_change_nothing(verb, key, tmp_path):
    table = table_of(KEYS[key])
    expected = verb(table)
    in_any_order = {"check_row_order": "elpd_diff" not in expected or "obs" not in expected}
    assert_same(verb(shuffled(table)), expected, 1e-8, **in_any_order)
    one_reversed = pl.concat([table[:N], table[N : 2 * N].reverse(), table[2 * N :]])
    assert_same(verb(one_reversed), expected, 1e-8, **in_any_order)
    table.write_parquet(path := tmp_path / "scores.parquet")
    with plo.Config(memory_budget="64kB"):
        assert_same(verb(pl.scan_parquet(path)), expected, 1e-8, **in_any_order)


@pytest.mark.parametrize("models", ["aaabbbaaa", "aaabbabbb", "aaabbbbbb"])
def test_rows_that_only_seem_to_line_up_are_refused(models):
    table = pl.DataFrame({"model": list(models), "obs": [1, 2, 3] * 3, "elpd": -1.0})
    with pytest.raises(plo.InputError, match="several rows"):
        plo.compare(table)


def test_the_bootstrap_weights_are_independent_exponentials():
    seed = np.random.SeedSequence(0)
    # A model that trails on one observation alone shows that observation's weights.
    *sums, mass = bootstrap_sums(-np.eye(200), seed)
    weights = -np.array(sums)
    np.testing.assert_allclose(weights.sum(axis=0), mass, rtol=1e-5)
    levels = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    below = (weights[..., None] < -np.log1p(-levels)).mean(axis=(0, 1))
    np.testing.assert_allclose(below, levels, atol=0.004)
    assert abs(np.corrcoef(weights) - np.eye(200)).max() < 0.17


def test_computed_rows_that_spill_last_until_the_verb_ends(tmp_path):
    table, spill = table_of(KEYS["rising"]), tmp_path / "spill"
    computed = table.lazy().map_batches(lambda rows: rows)
    with plo.Config(memory_budget="64kB", spill_dir=spill):
        for verb in plo.compare, plo.diffs:
            assert_same(verb(computed), verb(table), 1e-8)
        page = plo.report(computed, tmp_path / "lazy.html")
    assert page.read_text() == plo.report(table, tmp_path / "eager.html").read_text()
    assert not list(spill.iterdir())


@pytest.mark.parametrize("verb", [plo.compare, plo.summary, plo.sensitivity, plo.calibration])
def test_long_models_are_summed_up_one_at_a_time_to_the_same_result(verb):
    table = table_of(KEYS["rising"], 20_000)
    assert_same(verb(table), verb(shuffled(table)), 1e-8)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [("y", 9.0, "different y"), ("elpd", None, "is null"), ("target", "lfo()", "different tasks")],
)
def test_one_odd_row_of_long_models_is_refused(column, value, words):
    table = table_of(KEYS["rising"], 20_000)
    table[30_000, column] = value
    with pytest.raises(plo.InputError, match=words):
        plo.compare(table)
