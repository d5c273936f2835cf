"""Every format gives the same result however many threads read it."""

import gzip
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import xarray as xr
from support import assert_same, long_table, normal_log_lik, wide_table, write_chain

import polars_loo as plo
from polars_loo.sources import Request, open_sources
from polars_loo.sources.trees.tiles import Cube

ARRAY = normal_log_lik(n_obs=150, n_draws=100)
LONG, WIDE = long_table(ARRAY).with_columns(y=pl.col("obs") / 2), wide_table(ARRAY)
TREE = xr.DataTree.from_dict(
    {
        "log_likelihood": xr.Dataset({"y": (("chain", "draw", "obs"), ARRAY)}),
        "observed_data": xr.Dataset({"y": ("obs", np.arange(150) / 2)}),
    }
)


def _chunked(option):
    return {"/log_likelihood": {"y": {option: (1, 50, 20)}}}


def _stan(folder):
    folder.mkdir()
    names = [f"log_lik.{i + 1}" for i in range(ARRAY.shape[2])]
    for chain, rows in enumerate(ARRAY, 1):
        write_chain(folder / f"{chain}.csv", rows, names, warmup=5, id=chain)


WRITERS = {
    "stan": _stan,
    "long.csv": LONG.write_csv,
    "wide.csv": WIDE.write_csv,
    "wide.csv.gz": lambda path: path.write_bytes(gzip.compress(WIDE.write_csv().encode(), 1)),
    "wide.parquet": WIDE.write_parquet,
    "stacked.parquet": WIDE.unpivot(index=[".chain", ".iteration"]).write_parquet,
    "lists.arrow": LONG.group_by("obs", "chain").agg("log_lik").write_ipc,
    "converted.parquet": lambda path: plo.convert(LONG, path),
    "fit.npy": lambda path: np.save(path, ARRAY),
    "fit.nc": lambda path: TREE.to_netcdf(path, engine="h5netcdf", encoding=_chunked("chunksizes")),
    "fit.zarr": lambda path: TREE.to_zarr(path, consolidated=False, encoding=_chunked("chunks")),
}


@pytest.fixture
def contended():
    """Many small blocks, on threads that switch so often that a race shows."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with plo.Config(threads=8, memory_budget="2MB"):
        yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("name", WRITERS)
def test_threads_change_no_result(name, contended, tmp_path):
    WRITERS[name](path := tmp_path / name)
    with plo.Config(threads=1):
        expected, draws = plo.loo(path), plo.scan(path).collect()
    assert_same(plo.loo(path), expected)
    scanned = plo.scan(path)
    with ThreadPoolExecutor(3) as pool:
        for frame in pool.map(pl.LazyFrame.collect, [scanned] * 3):
            assert_same(frame, draws, check_row_order=False)


def test_a_lazy_wide_table_may_be_collected_by_several_threads(contended, tmp_path):
    with plo.Config(spill_dir=tmp_path), ThreadPoolExecutor(3) as pool:
        pointwise = plo.loo(WIDE.lazy().filter(pl.col(".chain") >= 0))
        for frame in pool.map(pl.LazyFrame.collect, [pointwise] * 6):
            assert_same(frame, plo.loo(WIDE))
    assert not list(tmp_path.iterdir())


def test_a_cut_is_noticed_whichever_batch_ends_last(contended, tmp_path):
    WIDE[:-1].write_csv(path := tmp_path / "fit.csv")
    for _ in range(5):
        with pytest.raises(plo.InputError, match="chain 3 has 99 draws and chain 0 has 100"):
            plo.loo(path)


def test_one_run_does_not_close_a_file_that_another_is_reading(tmp_path, monkeypatch):
    WRITERS["fit.nc"](path := tmp_path / "fit.nc")
    (source,) = open_sources(path, Request())
    events = []

    def read(*_):
        source.replace().close()
        events.append("read")

    monkeypatch.setattr(Cube, "read", read)
    monkeypatch.setattr("xarray.DataTree.close", lambda _: events.append("closed"))
    next(source.loaders())()
    assert events == ["read", "closed"]
