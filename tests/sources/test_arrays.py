"""xarray trees, netCDF, Zarr and NumPy files."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, assert_same, normal_log_lik

import polars_loo as plo

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")

FORMATS = DATA / "formats"
ARRAY = normal_log_lik(n_obs=4, n_draws=30, n_chains=2)
TOWNS = ["b", "007", "7", "São Paulo"]


def labelled(values=ARRAY, towns=TOWNS):
    return xr.DataArray(values, dims=("chain", "draw", "town"), coords={"town": towns})


def tree_of(**groups):
    return xr.DataTree.from_dict({name: xr.Dataset(group) for name, group in groups.items()})


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 60), st.integers(1, 9), st.integers(1, 9)),
    order=st.permutations(["chain", "draw", "a", "b"]),
    chunks=st.tuples(st.integers(1, 3), st.integers(10, 60), st.integers(3, 9), st.integers(3, 9)),
    store=st.sampled_from(["memory", "dask", "netcdf", "chunked netcdf", "zarr 2", "zarr 3"]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_random_draws_come_back_exactly(shape, order, chunks, store, dtype):
    values = np.random.default_rng(shape).normal(size=shape).astype(dtype)
    array = xr.DataArray(values, dims=("chain", "draw", "a", "b"))
    sizes = dict(zip(array.dims, np.minimum(chunks, shape).tolist(), strict=True))
    array, chunks = array.transpose(*order), tuple(sizes[dim] for dim in order)
    source = tree = tree_of(log_likelihood={"x": array.chunk(sizes) if store == "dask" else array})
    with tempfile.TemporaryDirectory() as folder, plo.Config(memory_budget="64kB"):
        if "netcdf" in store:
            options = {"chunksizes": chunks, "zlib": True} if "chunked" in store else {}
            tree.to_netcdf(
                source := Path(folder, "fit"), encoding={"/log_likelihood": {"x": options}}
            )
        elif "zarr" in store:
            encoding = {"/log_likelihood": {"x": {"chunks": chunks}}}
            tree.to_zarr(
                source := Path(folder, "fit"), encoding=encoding, zarr_format=int(store[-1])
            )
        read = plo.scan(source).sort("chain", "draw", "a", "b").collect()
        scores = plo.waic(source).sort("a", "b") if shape[1] > 1 else None
    np.testing.assert_array_equal(read["log_lik"].to_numpy().reshape(shape), values)
    if scores is not None:
        expected = plo.waic(values, dims=("chain", "draw", "a", "b"))
        assert_same(scores.drop("obs"), expected.drop("obs"), check_column_order=False)


def test_inference_data_a_dataset_and_an_array():
    class InferenceData:
        log_likelihood = xr.Dataset({"x": labelled()})
        warmup_log_likelihood = xr.Dataset({"x": labelled(5 * ARRAY)})

        def groups(self):
            return ["warmup_log_likelihood", "log_likelihood"]

    stacked = labelled().stack(sample=("chain", "draw"))
    for source in InferenceData(), InferenceData.log_likelihood, labelled(), stacked:
        pointwise = plo.loo(source)
        assert pointwise["town"].to_list() == TOWNS
        assert_same(pointwise.drop("obs", "town"), plo.loo(ARRAY).drop("obs"))


def test_other_groups_are_matched_by_label():
    observed = xr.DataArray([1.0, 2, 3, 4], coords={"town": TOWNS})
    tree = tree_of(
        log_likelihood={"x": labelled()},
        posterior_predictive={"x": labelled(ARRAY + 1).sortby("town").transpose()},
        observed_data={"x": observed.sortby("town"), "z": observed.sortby("town") + 5},
    )
    assert plo.loo(tree)["y"].to_list() == [1, 2, 3, 4]
    read = plo.scan(tree, var=["log_lik", "y_rep"]).collect()
    assert read["y_rep"].equals(read["log_lik"] + 1, check_names=False)
    tree["posterior_predictive"] = xr.Dataset({"x": labelled(towns=list("wxyz"))})
    with pytest.raises(plo.InputError, match="with other labels"):
        plo.scan(tree, var=["log_lik", "y_rep"])


def test_groups_whose_names_differ():
    tree = xr.load_datatree(FORMATS / "arviz023.nc")
    read = plo.scan(FORMATS / "arviz023.nc", var=["log_lik", "y_rep"])
    read = read.sort("chain", "draw", "log_lik_dim_0").collect()
    np.testing.assert_array_equal(read["y_rep"], tree["posterior_predictive/y_rep"].values.ravel())
    np.testing.assert_array_equal(read["y"][:12], tree["observed_data/y"].values)


def test_parameters_are_named_with_their_labels():
    tree = tree_of(
        posterior={
            "mu": labelled().isel(town=0, drop=True),
            "theta": labelled(),
            "log_lik": labelled(),
        }
    )
    read = plo.scan(tree, kind="parameters").collect()
    assert set(read["parameter"]) == {"mu", *(f"theta[{town}]" for town in TOWNS)}
    np.testing.assert_array_equal(read.filter(parameter="theta[7]")["value"], ARRAY[..., 2].ravel())
    assert plo.scan(tree, var="mu").collect()["parameter"].unique().to_list() == ["mu"]
    assert plo.loo(tree).height == 4


def test_predictive_draws_are_not_taken_for_a_log_likelihood():
    tree = tree_of(posterior={"mu": labelled()}, posterior_predictive={"x": labelled()})
    with pytest.raises(plo.InputError, match="compute_log_likelihood"):
        plo.loo(tree)
    with pytest.raises(plo.InputError, match="no variable 'x'"):
        plo.loo(tree, var="x")
    for source in tree["posterior_predictive"], xr.Dataset({"y_rep": labelled()}):
        with pytest.raises(plo.InputError, match="no log_likelihood"):
            plo.loo(source)


def test_labels_that_repeat_dates_and_other_coordinates():
    days = np.arange("2024-01-01", "2024-01-05", dtype="datetime64[D]")
    array = labelled(towns=list("aabb")).assign_coords(day=("town", days))
    assert plo.loo(array)["town", "town_index"].rows() == [("a", 0), ("a", 1), ("b", 2), ("b", 3)]
    assert plo.loo(array, obs="day")["day"].dt.day().to_list() == [1, 2, 3, 4]
    with pytest.raises(plo.InputError, match="does not tell its observations apart"):
        plo.loo(array, obs="town")


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy(tmp_path, order):
    values = ARRAY.reshape(2, 30, 2, 2)
    np.save(tmp_path / "a.npy", np.asarray(values, order=order))
    assert_same(plo.loo(tmp_path / "a.npy"), plo.loo(values))
    np.save(tmp_path / "b.npy", ARRAY.reshape(60, 4))
    with pytest.raises(plo.InputError, match=r"b\.npy.*dims="):
        plo.loo(tmp_path / "b.npy")
    assert_same(plo.loo(tmp_path / "b.npy", dims=("draw", "obs"), n_chains=2), plo.loo(ARRAY))
    with pytest.raises(plo.InputError, match="each hold a whole fit"):
        plo.loo(tmp_path)


def test_an_array_of_another_library():
    class DeviceArray:
        def __array__(self, dtype=None, copy=None):
            return ARRAY.astype(np.float32)

    assert_same(plo.loo(DeviceArray()), plo.loo(ARRAY.astype(np.float32)))


@pytest.mark.parametrize("name", ["arviz023.nc", "pymc6.zarr.zip", "fit.npy", "fit.parquet"])
def test_damaged_files_are_named(name, tmp_path):
    np.save(tmp_path / "fit.npy", ARRAY)
    plo.convert(ARRAY, tmp_path / "fit.parquet")
    data = (tmp_path / name if name.startswith("fit") else FORMATS / name).read_bytes()
    path, rng = tmp_path / f"damaged_{name}", np.random.default_rng(0)
    cuts = [data[:cut] for cut in (0, 3, 9, len(data) - 1, *rng.integers(len(data), size=8))]
    for damaged in *cuts, b"<html>Not found</html>", rng.bytes(999), data[:8] + rng.bytes(999):
        path.write_bytes(damaged)
        with pytest.raises(plo.InputError, match="damaged_"):
            plo.loo(path, var="height" if "pymc" in name else None)


def test_a_damaged_chunk_is_named(tmp_path):
    tree_of(log_likelihood={"x": labelled()}).to_zarr(tmp_path / "fit.zarr")
    chunk = tmp_path / "fit.zarr/log_likelihood/x/c/0/0/0"
    chunk.write_bytes(chunk.read_bytes()[:100])
    with pytest.raises(plo.InputError, match=r"fit\.zarr' could not be read"):
        plo.loo(tmp_path / "fit.zarr")
    chunk.unlink()
    with pytest.raises(plo.InputError, match="NaN"):
        plo.loo(tmp_path / "fit.zarr")


def test_files_of_other_programs_are_named(tmp_path):
    (tmp_path / "fit.qs").write_bytes(b"\x0b\x0e")
    with pytest.raises(plo.InputError, match=r"qs package.*saveRDS"):
        plo.loo(tmp_path / "fit.qs")
