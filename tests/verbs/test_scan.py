"""`scan` and `convert`."""

import errno
import gc

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, assert_same, long_table, normal_log_lik, shuffled

import polars_loo as plo
from polars_loo.sources import DrawIndex
from polars_loo.sources.tables.packed import _described, describe_draws

ARRAY = normal_log_lik(n_obs=6, n_draws=40, n_chains=3)


def two_models():
    """With text keys, a response, thinned numbers and chains of unequal length."""
    a = long_table(ARRAY).filter((pl.col("chain") < 2) | (pl.col("draw") < 25))
    b = long_table(2 * ARRAY[:2, :30]).with_columns(draw=5 * pl.col("draw") + 1001)
    table = pl.concat([a.with_columns(model=pl.lit("a")), b.with_columns(model=pl.lit("b"))])
    return table.with_columns(y=pl.col("obs") / 2, obs=pl.format("0{}", "obs"))


def test_scan_keeps_a_long_table():
    table = two_models()
    assert_same(plo.scan(table), table, check_column_order=False)


def test_scan_reads_nothing_until_collected():
    calls = []
    lazy = long_table(ARRAY).lazy().map_batches(lambda rows: calls.append(1) or rows)
    scanned = plo.scan({"a": lazy, "b": ARRAY})
    assert scanned.collect_schema().names() == ["model", "chain", "draw", "obs", "log_lik"]
    assert scanned.filter(model="b").collect().height == ARRAY.size
    assert not calls
    assert scanned.collect().height == 2 * ARRAY.size
    assert calls


@pytest.mark.parametrize("budget", ["64kB", "1GB"])
def test_the_scan_of_a_stream_can_be_collected_again(budget, tmp_path):
    table = two_models()
    with plo.Config(memory_budget=budget, spill_dir=tmp_path):
        scanned = plo.scan(table.to_arrow().to_reader(max_chunksize=100))
        assert scanned.head(3).collect().height == 3
        for _ in range(2):
            assert_same(scanned, table, check_column_order=False, check_row_order=False)
    del scanned
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_stream_that_failed_does_not_come_back_empty():
    (batch,) = long_table(ARRAY).to_arrow().to_batches()

    def breaking():
        yield batch
        raise OSError("connection lost")

    scanned = plo.scan(pa.RecordBatchReader.from_batches(batch.schema, breaking()))
    for kind, message in (Exception, "connection lost"), (plo.InputError, "read already"):
        with pytest.raises(kind, match=message):
            scanned.collect()


def test_draws_numbered_by_categories_are_scanned_as_numbers():
    table = long_table(ARRAY)
    as_text = table.with_columns(pl.col("draw").cast(pl.String).cast(pl.Categorical))
    assert_same(plo.scan(as_text), plo.scan(table))


def test_scan_of_models_whose_keys_have_different_names():
    scanned = plo.scan({"a": long_table(ARRAY).rename({"obs": "i"}), "b": ARRAY})
    assert_same(plo.loo(scanned), plo.loo({"a": ARRAY, "b": ARRAY}))


def test_scan_tells_a_long_table_from_parameters():
    assert_same(plo.loo(plo.scan(long_table(ARRAY, "ll"), var="ll")), plo.loo(ARRAY))
    posterior = pl.DataFrame({"draw": [1, 2], "mu": [0.1, 0.2], "sigma": [1.0, 2.0]})
    read = plo.scan(posterior, var="mu").collect()
    assert read["parameter", "value"].rows() == [("mu", 0.1), ("mu", 0.2)]


def test_scan_takes_a_kind():
    path = DATA / "formats/pymc6.nc"
    assert "log_lik" in plo.scan(path, var="count").collect_schema()
    counts = plo.scan(path, var="count", kind="y_rep").collect()["y_rep"]
    assert len(counts) == 16 * 400
    assert (counts % 1 == 0).all()
    with pytest.raises(plo.InputError, match="kind='posterior'"):
        plo.scan(path, kind="posterior")


@pytest.mark.parametrize("name", ["fit.parquet", "fit.arrow"])
@pytest.mark.parametrize(
    "order", [lambda t: t, shuffled, lambda t: t.sort("chain", maintain_order=True)]
)
def test_convert_keeps_everything(tmp_path, name, order):
    table = two_models().with_columns(y_rep=pl.col("log_lik") + 1)
    with plo.Config(memory_budget="64kB"):
        path = plo.convert(order(table), tmp_path / name)
    assert list(tmp_path.iterdir()) == [path]
    assert_same(plo.loo(path), plo.loo(table))
    read = plo.scan(path, var=["log_lik", "y_rep"])
    assert_same(read, table, tolerance=0, check_column_order=False, check_row_order=False)


def test_a_converted_file_works_as_a_frame_too(tmp_path):
    path = plo.convert(two_models(), tmp_path / "fit.parquet")
    expected = plo.loo(two_models()).filter(model="a")
    assert_same(plo.loo(pl.scan_parquet(path).filter(model="a")), expected)
    with pytest.raises(plo.InputError, match="does not describe the 50 draws"):
        plo.loo(pl.read_parquet(path).with_columns(pl.col("log_lik").list.head(50)))


def test_draws_in_no_order_stay_so(tmp_path):
    table = long_table(ARRAY).drop("chain", "draw")
    for draws in plo.convert(table, tmp_path / "fit.parquet"), plo.scan(table):
        assert_same(plo.loo(draws), plo.loo(table))


def test_converting_parameters(tmp_path):
    files = DATA / "formats/cmdstan/matrix_*.csv"
    path = plo.convert(files, tmp_path / "fit.parquet", var=["r", "c"])
    assert_same(plo.scan(path, var="r"), plo.scan(files, var="r"), check_row_order=False)


def test_nan_is_kept_unless_dropped(tmp_path):
    values = ARRAY.copy()
    values[0, 0, 2] = np.nan
    with pytest.raises(plo.InputError, match="NaN or null for observation 2"):
        plo.loo(plo.convert(values, tmp_path / "fit.parquet"))
    assert plo.loo(plo.convert(values, tmp_path / "fit.parquet", on_nan="drop")).height == 5


def test_a_failure_leaves_the_old_file(tmp_path, monkeypatch):
    path = plo.convert(ARRAY, tmp_path / "fit.parquet")
    before = path.read_bytes()
    with pytest.raises(plo.InputError, match="truncated"):
        plo.convert({"a": long_table(ARRAY), "b": DATA / "formats/cmdstan/truncated_2.csv"}, path)
    with pytest.raises(plo.InputError, match="also what is being converted"):
        plo.convert(tmp_path, path)
    with pytest.raises(plo.InputError, match=r"ends in \.parquet"):
        plo.convert(ARRAY, tmp_path / "fit.csv")

    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", no_room)
    with pytest.raises(plo.DiskFullError):
        plo.convert(2 * ARRAY, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


@given(st.sets(st.tuples(st.integers(0, 2), st.integers(-5, 30)), min_size=1), st.booleans())
def test_any_draws_can_be_described(pairs, as_text):
    chain, draw = zip(*sorted(pairs), strict=True)
    draws = DrawIndex.of(list(map(str, chain)) if as_text else chain, draw)
    assert _described(describe_draws(draws), len(pairs)).ids.equals(draws.ids)


@pytest.mark.parametrize(
    "text", ["", "3", "[]", "[[1]]", '[[0,"a",1,2]]', "[[0,0,1,1e99]]", "{}", "[[[],0,1,2]]"]
)
def test_a_damaged_description_is_refused(text):
    with pytest.raises(plo.InputError, match="does not describe"):
        plo.loo(pl.DataFrame({"obs": [1], "draw_labels": [text], "log_lik": [[-1.0, -2.0]]}))
