"""Wide and long tables: in memory and in files."""

import gzip
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, assert_same, long_table, normal_log_lik, shuffled, wide_table

import polars_loo as plo

FORMATS = DATA / "formats"
ARRAY = normal_log_lik(n_obs=5, n_draws=30, n_chains=2)


def _file(write):
    def saving(table, folder):
        write(table, path := Path(folder, "fit"))
        return path

    return saving


CARRIERS = {
    "frame": lambda table, _: table,
    "lazy": lambda table, _: table.lazy().filter(pl.first().is_not_null()),
    "pandas": lambda table, _: table.to_pandas(),
    "duckdb": lambda table, _: duckdb.from_arrow(table.to_arrow()),
    "parquet": _file(pl.DataFrame.write_parquet),
    "ipc": _file(pl.DataFrame.write_ipc),
    "csv": _file(pl.DataFrame.write_csv),
    "csv.gz": _file(lambda t, path: path.write_bytes(gzip.compress(t.write_csv().encode()))),
    "csv2": _file(lambda table, path: table.write_csv(path, separator=";", decimal_comma=True)),
    "pandas csv": _file(lambda table, path: table.to_pandas().to_csv(path)),
    "pandas parquet": _file(lambda t, path: t.to_pandas().iloc[::-1].to_parquet(path, index=True)),
}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("layout", [None, "log_lik[{}]", "log_lik.{}", "log_lik.{}.", "V{}", "{}"])
def test_every_layout_in_every_carrier(layout, carrier, tmp_path):
    table = shuffled(wide_table(ARRAY, layout) if layout else long_table(ARRAY))
    assert_same(plo.loo(CARRIERS[carrier](table, tmp_path)), plo.loo(ARRAY))


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 12)),
    carrier=st.sampled_from(list(CARRIERS)),
    layout=st.sampled_from([wide_table, long_table]),
    seed=st.integers(0, 99),
)
def test_random_draws_come_back_exactly(shape, carrier, layout, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-20, 20, shape)
    with tempfile.TemporaryDirectory() as folder, plo.Config(memory_budget="64kB"):
        source = CARRIERS[carrier](shuffled(layout(values), seed), folder)
        read = plo.scan(source).sort("chain", "draw", "obs").collect()
    np.testing.assert_array_equal(read["log_lik"].to_numpy().reshape(shape), values)


@pytest.mark.parametrize("carrier", ["frame", "parquet", "csv"])
def test_tidybayes_leaves_chains_blank(carrier, tmp_path):
    blank = pl.lit(None, pl.Int32)
    table = long_table(ARRAY).select(
        pl.lit(1.5).alias("wt"),
        pl.col("obs").alias(".row"),
        blank.alias(".chain"),
        blank.alias(".iteration"),
        (30 * pl.col("chain") + pl.col("draw")).alias(".draw"),
        "log_lik",
    )
    expected = plo.loo(ARRAY.reshape(1, 60, 5))
    assert_same(plo.loo(CARRIERS[carrier](table, tmp_path)).drop(".row"), expected)


@pytest.mark.parametrize("carrier", ["frame", "csv", "duckdb"])
def test_one_variable_below_another(carrier, tmp_path):
    wide = wide_table(ARRAY).with_columns(mu=pl.col(".iteration") / 7, energy__=1.0)
    named = wide.unpivot(index=[".chain", ".iteration"], variable_name="parameter")
    gathered = named.select(
        ".chain",
        ".iteration",
        pl.col("parameter").str.extract(r"\[(\d+)").cast(pl.Int64).alias("i"),
        pl.col("parameter").str.extract(r"^(\w+)").alias(".variable"),
        pl.col("value").alias(".value"),
    )
    for table in named, gathered:
        source = CARRIERS[carrier](table, tmp_path)
        assert_same(plo.loo(source).drop("i", strict=False), plo.loo(ARRAY))
        for options, expected in [({}, ["mu"]), ({"var": "log_lik[3]"}, ["log_lik[3]"])]:
            read = plo.scan(source, kind="parameters", **options).collect()
            assert read["parameter"].unique().to_list() == expected


@pytest.mark.parametrize("carrier", ["frame", "csv", "duckdb"])
@pytest.mark.parametrize(
    ("key", "value", "options"),
    [
        ("obs", "value", {}),
        ("name", "value", {}),
        ("obs", "x", {"var": "x"}),
        ("i", "x", {"obs": "i", "var": "x"}),
    ],
)
def test_a_long_table_of_parameters_may_have_any_key(carrier, key, value, options, tmp_path):
    table = long_table(ARRAY, value).with_columns(obs=pl.format("p{}", "obs"))
    read = plo.convergence(CARRIERS[carrier](table.rename({"obs": key}), tmp_path), **options)
    assert_same(read, plo.convergence(table.rename({"obs": "parameter", value: "value"})))


def test_a_key_is_not_taken_for_a_parameter():
    table = long_table(ARRAY, "value")
    assert plo.convergence(table)["rhat"].equals(plo.convergence(ARRAY)["rhat"])
    with pytest.raises(plo.InputError, match=r"no column 'value'.* var="):
        plo.convergence(long_table(ARRAY))


@pytest.mark.parametrize("carrier", ["frame", "csv"])
def test_several_variables_are_separate_observations(carrier, tmp_path):
    expected = [*plo.loo(ARRAY)["elpd"], *plo.loo(2 * ARRAY)["elpd"]]
    wide = wide_table(ARRAY, "a.{}").hstack(wide_table(2 * ARRAY, "b.{}")[:, 2:])
    for table in wide, long_table(ARRAY, "a", b=2 * ARRAY):
        pointwise = plo.loo(CARRIERS[carrier](table, tmp_path), var=["a", "b"])
        assert pointwise["variable"].to_list() == [*"aaaaabbbbb"]
        assert pointwise["elpd"].to_list() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("carrier", ["frame", "csv"])
def test_models_in_a_wide_table(carrier, tmp_path):
    arrays = {"007": ARRAY, "7": 2 * ARRAY[:, :25]}
    table = pl.concat(wide_table(a).with_columns(model=pl.lit(name)) for name, a in arrays.items())
    assert_same(plo.loo(CARRIERS[carrier](shuffled(table), tmp_path)), plo.loo(arrays))


def test_wide_files_are_chains_only_if_they_say_so(tmp_path):
    for (chain,), rows in wide_table(ARRAY).group_by(".chain"):
        rows.write_csv(tmp_path / f"with_{chain}.csv")
        rows.drop(".chain", ".iteration").write_csv(tmp_path / f"without_{chain}.csv")
    assert_same(plo.loo(tmp_path / "with_*.csv"), plo.loo(ARRAY))
    with pytest.raises(plo.InputError, match="hold the same observations"):
        plo.loo(tmp_path / "without_*.csv")


def test_columns_named_after_observations_need_dims():
    table = pd.DataFrame(ARRAY.reshape(60, 5), columns=["Oslo", "Rome, IT", "c", "d", "e"])
    with pytest.raises(plo.InputError, match="dims="):
        plo.loo(table)
    pointwise = plo.loo(table, dims=("draw", "obs"), n_chains=2)
    assert pointwise["obs"].to_list() == list(table.columns)
    assert_same(pointwise.drop("obs"), plo.loo(ARRAY).drop("obs"))
    with pytest.raises(plo.InputError, match="rows are always draws"):
        plo.loo(pd.DataFrame(ARRAY.reshape(60, 5).T), dims=("obs", "draw"))


def test_predictive_draws_are_matched_by_index():
    table = wide_table(ARRAY).hstack(wide_table(ARRAY + 1, "new[{}]")[:, :1:-1])
    read = plo.scan(table, var=["log_lik", "y_rep"], y_rep="new").collect()
    assert read["y_rep"].equals(read["log_lik"] + 1, check_names=False)
    with pytest.raises(plo.InputError, match="same elements"):
        plo.scan(table.drop("new[2]"), var=["log_lik", "y_rep"], y_rep="new")


def test_row_names_as_other_readers_head_them():
    path = FORMATS / "r/matrix.csv"
    for source in duckdb.read_csv(str(path)), pd.read_csv(path), pl.scan_csv(path):
        assert_same(plo.loo(source), plo.loo(path), tolerance=1e-9)
    with pytest.raises(plo.InputError, match="shape"):
        plo.loo(pd.read_csv(path)["V1"])
