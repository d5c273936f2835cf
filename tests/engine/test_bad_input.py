import numpy as np
import polars as pl
import pytest
from support import long_table, normal_log_lik, shuffled

import polars_loo as plo
from polars_loo import schema
from polars_loo.sources import base

ARRAY = normal_log_lik(12, 50)
TABLE = long_table(ARRAY).with_columns(model=pl.lit("m"))
HERE = (pl.col("obs") == 7) & (pl.col("chain") == 2) & (pl.col("draw") == 31)


def changed(name, value):
    return TABLE.with_columns(pl.when(HERE).then(value).otherwise(name).alias(name))


FAULTS = {
    "missing draw": (TABLE.filter(~HERE), "Model 'm', observation 7 is missing chain 2, draw 31"),
    "missing from the first": (TABLE[1:], "observation 0 is missing chain 0, draw 0"),
    "repeated draw": (
        pl.concat([TABLE, TABLE.filter(HERE)]),
        "observation 7: chain 2, draw 31 is repeated",
    ),
    "one draw for another": (changed("draw", 30), "observation 7: chain 2, draw 30 is repeated"),
    "all twice": (pl.concat([TABLE, TABLE]), "is repeated.*model="),
    "chains not told apart": (TABLE.drop("chain"), "is repeated.*chain="),
    "fewer unlabelled draws": (TABLE.filter(~HERE).drop("draw"), "observation 7 has 199 draws"),
    "null value": (changed("log_lik", None), "null for observation 7, as in chain 2, draw 31"),
    "null key": (changed("obs", None), r"'obs' is null in row \d"),
    "null model": (changed("model", None), r"'model' is null in row \d"),
    "no values": (TABLE.drop("log_lik"), "no column 'log_lik'.*log_lik="),
    "no key": (TABLE.drop("obs"), "obs="),
    "two possible keys": (TABLE.rename({"obs": "i"}).with_columns(j=1), "'i' and 'j'.*obs="),
    "text values": (TABLE.cast({"log_lik": pl.String}), "not numbers"),
    "empty": (TABLE.clear(), "empty"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "prepare", [lambda t: t, shuffled, pl.DataFrame.lazy], ids=["sorted", "shuffled", "lazy"]
)
def test_faults_in_a_table_are_named(fault, prepare):
    table, words = FAULTS[fault]
    with pytest.raises(plo.InputError, match=words):
        plo.loo(prepare(table)).lazy().collect()


@pytest.mark.parametrize(
    ("draws", "options", "words"),
    [
        (ARRAY[0], {}, "dims="),
        (ARRAY.transpose(1, 0, 2), {}, "dims="),
        (np.zeros((65, 100, 3)), {}, "at most 64 chains"),
        (ARRAY, {"dims": ("draw", "obs")}, "does not fit"),
        (ARRAY[..., :0], {}, "empty"),
        (ARRAY.astype(str), {}, "not of real numbers"),
        (ARRAY, {"r_eff": 0}, "r_eff=0"),
        (ARRAY, {"on_nan": "ignore"}, "'raise' and 'drop'"),
        (ARRAY * np.nan, {"on_nan": "drop"}, "none is left"),
        (np.ma.masked_less(ARRAY, ARRAY[..., 3].min() + 1e-9), {}, "NaN"),
        ({}, {}, "0 models"),
        ([ARRAY, ARRAY], {}, "dict"),
        ("no/such/*.parquet", {}, "No file"),
        (TABLE, {"obs": "site"}, "no column 'site'"),
        (
            {"x": pl.concat([TABLE, TABLE.with_columns(model=pl.lit("n"))]).drop("draw")},
            {},
            "'m' and 'n'",
        ),
        ({"a": TABLE, "b": TABLE.cast({"obs": pl.String})}, {}, "cannot be matched"),
        (
            pl.DataFrame({"obs": [1, 2], "log_lik": [[0.0, 1.0], None]}),
            {},
            "observation 2 has no draws",
        ),
        (
            pl.DataFrame({"obs": [1, 2], "log_lik": [[0.0, 1.0], [1.0]]}),
            {},
            "observation 2 is missing",
        ),
        (pl.DataFrame({"obs": [1, 1], "log_lik": [[0.0, 1.0]] * 2}), {}, "repeated"),
        (TABLE, {"executor": 4}, "Executor"),
        (ARRAY, {"y": np.zeros(11)}, "11 values for 12 observations"),
    ],
)
def test_refusals(draws, options, words):
    with pytest.raises(plo.InputError, match=words):
        plo.loo(draws, **options)


def test_one_draw_is_not_taken_for_a_constant():
    assert plo.loo(TABLE.filter(chain=0, draw=0))["note"].unique().to_list() == ["too few draws"]


@pytest.mark.parametrize("count", [2, 20, 21, 25, 26])
def test_a_tail_that_is_too_short_to_fit_is_put_down_to_few_draws(count):
    notes = plo.loo(np.random.default_rng(0).normal(size=(1, count, 9)))["note"]
    assert notes.eq_missing("too few draws").to_list() == [count <= 25] * 9


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="reff"):
        plo.loo(ARRAY, reff=1)


@pytest.mark.parametrize("dropped", [[], ["draw"], ["draw", "chain"]])
def test_files_of_two_models_are_not_pooled(dropped, tmp_path):
    for name in "ab":
        TABLE.drop("model", *dropped).write_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(plo.InputError, match=r"plo\.FILE"):
        plo.loo(tmp_path)


def test_a_cut_file_is_named(tmp_path):
    TABLE.write_parquet(path := tmp_path / "fit.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(plo.InputError, match=r"fit\.parquet"):
        plo.loo(path)


DATA = pl.DataFrame({"obs": range(12), "y": np.arange(12.0), "elpd": 1.0, "x": 2})


def test_data_is_joined_by_key_and_overwrites_nothing():
    found = plo.loo(ARRAY, data=shuffled(DATA).cast({"obs": pl.Int16}))
    assert found["elpd"].equals(plo.loo(ARRAY)["elpd"])
    assert found["y", "x"].rows() == [(i, 2) for i in range(12)]
    assert plo.loo(ARRAY, data=DATA, y=pl.col("y") * 2)["y"][3] == 6
    assert plo.loo(TABLE.with_columns(y=pl.col("obs") + 5), data=DATA.drop("y"))["y"][0] == 5


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (DATA.with_columns(pl.col("obs") + 1), "0…11.*1…12: an offset of 1"),
        (DATA[1:], "no row for observation 0"),
        (pl.concat([DATA, DATA[3]]), "several rows for observation 3"),
        (DATA.drop("obs"), "with_row_index"),
        (DATA.cast({"obs": pl.String}), "cannot be matched"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"group": "x"}])
def test_data_must_have_one_row_per_key(data, words, options):
    with pytest.raises(plo.InputError, match=words):
        plo.loo(ARRAY, data=data, **options)


def test_an_offset_shows_even_when_the_first_observation_is_dropped():
    masked = np.where(np.arange(12) == 0, np.nan, ARRAY)
    with pytest.raises(plo.InputError, match="offset"):
        plo.loo(masked, data=DATA.with_columns(pl.col("obs") + 1), on_nan="drop")


def test_a_functions_faults_name_the_observation():
    with pytest.raises(plo.InputError, match="returned shape"):
        plo.loo(plo.from_function(lambda rows: ARRAY, DATA))
    with pytest.raises(ZeroDivisionError, match="observation 0"):
        plo.loo(plo.from_function(lambda rows: 1 / 0, DATA))


def test_too_many_draws_are_refused_without_being_read():
    with pytest.raises(plo.InputError, match="10,000,000 draws"):
        plo.loo(np.broadcast_to(0.0, (4, 10**9, 1000)))
    with pytest.raises(plo.InputError, match="100,000"):
        plo.loo(dict.fromkeys(range(schema.MAX_MODELS + 1), ARRAY))


@pytest.mark.parametrize(
    "table", [TABLE.with_columns(obs=0), shuffled(TABLE).with_columns(draw=pl.int_range(pl.len()))]
)
def test_the_draw_limit_holds_for_tables(table, monkeypatch):
    monkeypatch.setattr(base, "MAX_DRAWS", 1000)
    with pytest.raises(plo.InputError, match="more than 1,000 draws"):
        plo.loo(table)
