import numpy as np
import polars as pl
import pytest
from support import assert_same, long_table, shuffled

import polars_loo as plo

N = 37
# A value tells its draw and its observation.
A = (np.arange(400)[:, None] + np.arange(N) / 64).reshape(2, 200, N)
B = A[:, :150] + 1000
WEIGHTS = {"a": 0.7, "b": 0.3}


def matrix(mixed, name="y_rep"):
    return mixed[name].to_numpy().reshape(-1, N)


def test_whole_draws_are_taken_once_each_in_proportion():
    weights = pl.DataFrame({"model": ["a", "b", "c"], "weight": [0.7, 0.3, 0]})
    mixed = plo.mix({"a": A, "b": B, "c": np.nan * A}, weights)
    assert mixed["draw", "obs"].rows() == [(draw, obs) for draw in range(300) for obs in range(N)]
    draws = matrix(mixed)
    np.testing.assert_array_equal(draws - draws[:, :1], np.tile(A[0, 0], (300, 1)))
    assert len(set(draws[:, 0])) == 300
    assert ((mixed["y_rep"] >= 1000) == (mixed["from_model"] == "b")).all()
    assert (draws[:, 0] >= 1000).sum() == 90


@pytest.mark.parametrize("n_draws", [1, 7, 571, 2000])
def test_a_draw_is_used_again_only_when_all_have_been(n_draws):
    firsts = matrix(plo.mix({"a": A, "b": B}, WEIGHTS, n_draws=n_draws))[:, 0]
    assert len(firsts) == n_draws and (firsts < 1000).sum() == round(0.7 * n_draws)
    uses = np.bincount(firsts[firsts < 1000].astype(int), minlength=400)
    assert uses.max() - uses.min() <= 1


def test_every_draw_is_as_likely_to_be_picked():
    picked = [
        matrix(plo.mix({"a": A, "b": B}, WEIGHTS, seed=seed))[:210, 0].astype(int)
        for seed in range(100)
    ]
    shares = np.bincount(np.concatenate(picked), minlength=400) / 100
    assert abs(shares - 210 / 400).max() < 0.22


def in_files(array, path):
    long_table(array, "y_rep").write_parquet(path, row_group_size=1000)
    return path


LAYOUTS = {
    "Float32": lambda array, _: array.astype(np.float32),
    "strided": lambda array, _: np.asfortranarray(array),
    "table": lambda array, _: long_table(array, "y_rep"),
    "chunks": lambda array, _: pl.concat(long_table(array, "y_rep").iter_slices(1777)),
    "reversed": lambda array, _: long_table(array, "y_rep").reverse(),
    "by draw": lambda array, _: long_table(array, "y_rep").sort("chain", "draw"),
    "shuffled": lambda array, _: shuffled(long_table(array, "y_rep")),
    "lazy": lambda array, _: long_table(array, "y_rep").lazy(),
    "file": in_files,
}


@pytest.mark.parametrize("budget", ["64kB", "512MB"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_and_budget_change_nothing(layout, budget, tmp_path):
    expected = plo.mix({"a": A, "b": B}, WEIGHTS)
    models = {name: LAYOUTS[layout](own, tmp_path / name) for name, own in [("b", B), ("a", A)]}
    with plo.Config(memory_budget=budget):
        assert_same(plo.mix(models, WEIGHTS), expected, 0)


def test_one_table_of_models_with_text_keys_and_means():
    table = pl.concat(
        long_table(array, "y_rep", y_mean=-array).with_columns(model=pl.lit(name))
        for name, array in [("c", A), ("b", B), ("a", A)]
    )
    mixed = plo.mix(table.cast({"obs": pl.String}), WEIGHTS)
    assert_same(mixed, mixed.sort("draw", "obs"))
    np.testing.assert_array_equal(matrix(mixed, "y_mean"), -matrix(mixed))
    numbered = mixed.drop("y_mean").cast({"obs": pl.Int64}).sort("draw", "obs")
    assert_same(numbered, plo.mix({"a": A, "b": B}, WEIGHTS))


def test_the_result_does_not_change_with_its_input():
    mixed = plo.mix({"a": (own := A.copy())}, {"a": 1})
    own[:] = 0
    np.testing.assert_array_equal(matrix(mixed), A.reshape(-1, N))


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"d": B}, "'b' has weight"),
        ({"b": B[..., 1:]}, "different observations"),
        ({"b": np.where(B == 1007, np.inf, B)}, "observation 0"),
    ],
)
def test_refusals(other, words):
    with pytest.raises(plo.InputError, match=words):
        plo.mix({"a": A, **other}, WEIGHTS)
