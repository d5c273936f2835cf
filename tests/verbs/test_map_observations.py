"""A function of the user gets all that the verbs get."""

import numpy as np
import polars as pl
import pytest
from support import assert_same, long_table, normal_log_lik, shuffled, wide_table

import polars_loo as plo

ARRAY = normal_log_lik(30, 60)
TABLE = long_table(ARRAY, y_rep=ARRAY + 1)
DATA_30 = pl.DataFrame({"obs": range(30), "g": [0, 1, 2] * 10, "x": np.arange(30.0)})


def moments(block):
    return {
        "first": block["log_lik"][:, 0],
        "n_draws": np.full(len(block.keys), block.chain_lengths.sum()),
    }


@pytest.mark.parametrize(
    "draws",
    [ARRAY, shuffled(TABLE), TABLE.lazy(), wide_table(ARRAY)],
    ids=["array", "shuffled", "lazy", "wide"],
)
def test_every_source_gives_the_draws_in_order(draws):
    with plo.Config(memory_budget="64kB"):
        found = plo.map_observations(
            draws, moments, columns={"first": pl.Float64, "n_draws": pl.Int32}
        )
        assert isinstance(found, pl.LazyFrame) == isinstance(draws, pl.LazyFrame)
        expected = pl.DataFrame({"model": "model", "obs": range(30), "first": ARRAY[0, 0]})
        assert_same(found, expected.with_columns(n_draws=pl.lit(240, pl.Int32)))


def test_variables_groups_and_data():
    def gap(block):
        return {"gap": (block["y_rep"] - block["log_lik"]).mean(axis=1)}

    options = {"variables": ["log_lik", "y_rep"], "data": DATA_30}
    np.testing.assert_allclose(
        plo.map_observations(TABLE, gap, columns="gap", group="g", **options)["gap"], [10] * 3
    )
    found = plo.map_observations(
        TABLE, lambda block: {"x": block.data["x"]}, columns="x", **options
    )
    assert found["x"].equals(DATA_30["x"])


def test_a_lazy_filter_skips_the_work():
    seen = []
    lazy = plo.map_observations(
        TABLE.lazy(), lambda b: seen.extend(b.obs) or moments(b), columns=["first", "n_draws"]
    )
    assert not seen and lazy.filter(obs=3).collect().height == 1 and seen == [3]


@pytest.mark.parametrize(
    ("draws", "function", "words"),
    [
        pytest.param(TABLE[1:], moments, "missing chain 0, draw 0", id="missing draw"),
        pytest.param(ARRAY * np.nan, moments, "NaN", id="NaN"),
        pytest.param(
            ARRAY, lambda b: {"first": b["log_lik"][:, 0]}, "columns= names", id="missing column"
        ),
        pytest.param(
            ARRAY,
            lambda b: dict.fromkeys(moments(b), b["log_lik"][0]),
            "draws are axis 1",
            id="wrong axis",
        ),
    ],
)
def test_mistakes_are_named(draws, function, words):
    with pytest.raises(plo.InputError, match=words):
        plo.map_observations(draws, function, columns=["first", "n_draws"])


def test_the_draws_of_the_user_cannot_be_changed():
    array = ARRAY.transpose(2, 0, 1).copy()
    with pytest.raises(ValueError, match="read-only"):
        plo.map_observations(
            array, lambda b: b["log_lik"].fill(0), columns="a", dims=("obs", "chain", "draw")
        )
