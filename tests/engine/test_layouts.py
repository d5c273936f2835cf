"""Order, layout, batch size, threads and types change nothing."""

import datetime as dt

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import twins
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, long_table, normal_log_lik, shuffled

import polars_loo as plo
from polars_loo.sources import Request, open_sources

ARRAY = normal_log_lik(40, 60, rho=0.4)
ONE = long_table(ARRAY)
TWO = pl.concat(
    [
        ONE.select(pl.lit("a").alias("model"), pl.all()),
        long_table(normal_log_lik(40, 45, 3, seed=1)).select(pl.lit("b").alias("model"), pl.all()),
    ]
)
ORDERS = {
    "by observation": lambda t: t,
    "reversed": lambda t: t.reverse(),
    "by draw": lambda t: t.sort("model", "chain", "draw", "obs"),
    "chain by chain": lambda t: t.sort("chain", "model", "obs", "draw"),
    "draws across chains": lambda t: t.sort("model", "obs", "draw", "chain"),
    "models interleaved": lambda t: t.sort("obs", "model", "chain", "draw"),
    "models row by row": lambda t: t.sort("obs", "chain", "draw", "model"),
    "one row moved": lambda t: pl.concat([t[1:], t[:1]]),
    "shuffled": shuffled,
    "list per chain": lambda t: shuffled(t.group_by("model", "obs", "chain").agg("log_lik")),
    "lists with labels": lambda t: shuffled(t).group_by("model", "obs").agg(pl.all()),
}


def test_the_array_is_scored_as_the_twin_does():
    found = plo.loo(ARRAY)
    for name in "elpd", "mcse", "pareto_k", "r_eff":
        np.testing.assert_allclose(
            found[name], [twins.loo(ARRAY[..., i])[name] for i in range(40)], atol=1e-10
        )
    assert found.columns == [
        "model",
        "obs",
        "elpd",
        "p_eff",
        "lpd",
        "mcse",
        "pareto_k",
        "ess",
        "r_eff",
        "n_draws",
        "target",
        "method",
        "reliable",
        "note",
        "diag_sampler",
    ]
    assert_same(plo.loo(ONE), found)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("budget", ["64kB", "512MB"])
@pytest.mark.parametrize("kind", ["eager", "lazy", "parquet", "ipc", "scan", "stream"])
def test_every_order_from_every_container(order, budget, kind, tmp_path):
    table = ORDERS[order](TWO)
    table.write_parquet(tmp_path / "parquet", row_group_size=777)
    table.write_ipc(tmp_path / "ipc")
    stream = pa.RecordBatchReader.from_batches(
        table.to_arrow().schema, iter(table.to_arrow().to_batches(501))
    )
    opened = {
        "eager": table,
        "lazy": table.lazy(),
        "scan": pl.scan_ipc(tmp_path / "ipc"),
        "stream": stream,
    }
    source = opened.get(kind, tmp_path / kind)
    with plo.Config(memory_budget=budget, spill_dir=tmp_path / "spill"):
        found = plo.loo(source).lazy().collect()
    assert_same(found, plo.loo(TWO))
    assert not list(tmp_path.glob("spill/*"))


@given(
    st.integers(0, 1000),
    st.integers(1, 700),
    st.integers(1, 25),
    st.integers(1, 3),
    st.sampled_from(list(ORDERS)),
    st.sampled_from(["64kB", "300kB", "1GB"]),
    st.integers(1, 4),
    st.sampled_from([plo.loo, plo.waic, plo.cpo]),
)
def test_any_shape_order_budget_and_thread_count(
    seed, n_obs, n_draws, n_chains, order, budget, threads, verb
):
    array = normal_log_lik(n_obs, n_draws, n_chains, seed=seed)
    table = ORDERS[order](long_table(array).with_columns(model=pl.lit("model")))
    with plo.Config(memory_budget=budget, threads=threads):
        found = verb(table)
    assert_same(found, verb(array, dims=("chain", "draw", "obs")))


@given(st.floats(-1e5, 1e5), st.sampled_from([plo.loo, plo.waic, plo.cpo]))
def test_a_constant_shifts_only_elpd_and_lpd(shift, verb):
    moved = verb(ARRAY + shift).with_columns(pl.col("elpd", "lpd") - shift)
    assert_same(moved, verb(ARRAY), 1e-6)


@pytest.mark.parametrize("order", ["by observation", "by draw", "shuffled"])
def test_float32_is_widened_before_any_arithmetic(order):
    narrow = ORDERS[order](TWO).cast({"log_lik": pl.Float32})
    assert_same(plo.loo(narrow), plo.loo(narrow.cast({"log_lik": pl.Float64})), 0)


KEYS = {
    "text": pl.format("a rather long name {}", "obs"),
    "categorical": pl.col("obs").cast(pl.String).cast(pl.Categorical),
    "date": pl.lit(dt.date(2020, 1, 1)) + pl.duration(days="obs"),
    "float": pl.col("obs") / 4,
    "huge": pl.col("obs").cast(pl.UInt64) + pl.lit(2**63, pl.UInt64),
    "small": pl.col("obs").cast(pl.Int8) - 20,
    "decimal": pl.col("obs").cast(pl.Decimal(10, 2)),
    "binary": pl.col("obs").cast(pl.String).cast(pl.Binary),
    "struct": pl.struct(a=pl.col("obs") // 7, b=(pl.col("obs") % 7).cast(pl.String)),
}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("order", ["by observation", "by draw", "shuffled"])
def test_keys_of_any_type(key, order):
    found = plo.loo(ORDERS[order](TWO).with_columns(obs=KEYS[key]))
    expected = plo.loo(TWO).with_columns(obs=KEYS[key]).sort("model", "obs")
    assert_same(found, expected)
    assert_same(plo.compare(found), plo.compare(plo.loo(TWO)), 1e-9)


@pytest.mark.parametrize("order", ["by observation", "shuffled"])
def test_a_key_of_several_columns(order):
    table = (
        ORDERS[order](TWO)
        .with_columns(site=pl.col("obs") // 8, note=(pl.col("obs") % 8).cast(pl.String))
        .drop("obs")
    )
    found = plo.loo(table, obs=["site", "note"])
    assert found.columns[:4] == ["model", "obs", "site", "elpd"]
    assert found["obs"][9] == {"site": 1, "note": "1"}
    assert_same(found.drop("obs", "site"), plo.loo(TWO).drop("obs"))


def test_columns_can_be_named_and_the_key_is_the_unknown_one():
    table = TWO.rename({"model": "fit", "chain": "c", "draw": "d", "log_lik": "ll", "obs": "i"})
    found = plo.loo(table, model="fit", chain="c", draw="d", log_lik="ll")
    assert found["i"].equals(found["obs"])
    assert_same(found.drop("i"), plo.loo(TWO))


@pytest.mark.parametrize("order", ["by observation", "by draw", "shuffled"])
def test_without_a_draw_column_r_eff_is_one(order):
    assert_same(plo.loo(ORDERS[order](TWO).drop("draw")), plo.loo(TWO, r_eff=1))


def test_draws_numbered_as_text_keep_their_order():
    assert_same(plo.loo(shuffled(ONE).cast({"draw": pl.String, "chain": pl.String})), plo.loo(ONE))


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float64, 240), None])
def test_one_list_or_array_per_row(dtype):
    rows = pl.DataFrame({"obs": range(40), "log_lik": ARRAY.transpose(2, 0, 1).copy()})
    if dtype is None:
        assert_same(plo.loo(rows), plo.loo(ARRAY))
    else:
        rows = rows.with_columns(pl.Series("log_lik", ARRAY.reshape(240, 40).T.copy()).cast(dtype))
        assert_same(plo.loo(rows, n_chains=4), plo.loo(ARRAY))
        assert_same(plo.loo(rows), plo.loo(ARRAY.reshape(1, 240, 40)))


def test_arrays_in_any_axis_order():
    expected = plo.loo(ARRAY)
    assert_same(plo.loo(ARRAY.transpose(2, 1, 0), dims=("obs", "draw", "chain")), expected)
    assert_same(plo.loo(np.asfortranarray(ARRAY)), expected)
    assert_same(plo.loo(ARRAY.reshape(240, 40), dims=("draw", "obs"), n_chains=4), expected)
    grid = plo.loo(np.asfortranarray(ARRAY.reshape(4, 60, 5, 8)))
    assert grid["obs"][9] == {"obs_0": 1, "obs_1": 1}
    assert_same(grid["elpd", "r_eff"], expected["elpd", "r_eff"])


def test_models_from_a_dict_files_and_partitions(tmp_path):
    parts = {
        model: rows.drop("model") for (model,), rows in TWO.group_by("model", maintain_order=True)
    }
    for model, rows in parts.items():
        rows.write_parquet(tmp_path / f"{model}.parquet")
    TWO.write_parquet(tmp_path / "hive", partition_by=["model", "chain"])
    expected = plo.loo(TWO)
    assert_same(plo.loo({"a": ARRAY, "b": parts["b"].cast({"obs": pl.Int32})}), expected)
    assert_same(plo.loo(str(tmp_path / "*.parquet"), model=plo.FILE), expected)
    assert_same(plo.loo(tmp_path / "hive"), expected)
    assert plo.loo(ONE.with_columns(model=7))["model"].unique().to_list() == ["7"]


@pytest.mark.parametrize("column", ["chain", "obs"])
def test_files_of_one_model(column, tmp_path):
    for number, rows in enumerate(ONE.partition_by(column)):
        rows.write_parquet(tmp_path / f"{number}.parquet")
    assert_same(plo.loo(tmp_path), plo.loo(ONE))
    assert_same(plo.loo(pl.scan_parquet(tmp_path)).head(3), plo.loo(ONE).head(3))


@pytest.mark.parametrize(
    ("write", "scan"),
    [(pl.DataFrame.write_parquet, pl.scan_parquet), (pl.DataFrame.write_ipc, pl.scan_ipc)],
)
def test_one_large_row_group_is_read_in_pieces(write, scan, tmp_path):
    rows = pl.DataFrame({"obs": range(40), "log_lik": ARRAY.reshape(240, 40).T.copy()})
    write(rows, path := tmp_path / "draws")
    with plo.Config(memory_budget="128kB"):
        for source in path, scan(path):
            (opened,) = open_sources(source, Request())
            assert max(batch.height for batch in opened.table.batches()) < 10
            assert_same(plo.loo(source, n_chains=4), plo.loo(ARRAY))
        assert_same(plo.loo(scan(path).head(7), n_chains=4), plo.loo(ARRAY[..., :7]))


def test_a_function_gives_what_its_array_gives():
    sizes = []

    def log_lik(rows, array):
        sizes.append(rows.height)
        return array[..., rows["obs"].to_numpy()]

    with plo.Config(memory_budget="256kB"):
        assert_same(
            plo.loo(plo.from_function(log_lik, pl.DataFrame({"x": range(40)}), ARRAY)),
            plo.loo(ARRAY),
        )
    assert max(sizes) < 20
