"""Ordinary files of other programs are read, and a message names the real cause."""

import shutil
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from polars import col
from support import (
    DATA,
    assert_same,
    difference,
    fault,
    long_table,
    normal_log_lik,
    shuffled,
    total,
    wide_table,
)

import polars_loo as plo

ARRAY = normal_log_lik(3, 200, 2)
RIGHT = total(ARRAY)
LISTS = pd.DataFrame({"obs": [1, 2, 3], "log_lik": list(ARRAY.reshape(-1, 3).T)})


@pytest.mark.parametrize("kind", ["parquet", "feather"])
@pytest.mark.parametrize("budget", ["512MB", "64kB"])
def test_an_index_that_pandas_saves_as_a_range(kind, budget, tmp_path):
    many = pd.DataFrame({"log_lik": list(np.tile(ARRAY.reshape(-1, 3).T, (9, 1)))})
    getattr(many.set_axis(pd.RangeIndex(10, 64, 2, name="obs")), f"to_{kind}")(tmp_path / "fit")
    with plo.Config(memory_budget=budget):
        assert plo.loo(tmp_path / "fit")["obs"].to_list() == list(range(10, 64, 2))


def test_markers_of_spark_and_the_index_of_dask(tmp_path):
    LISTS.rename(columns={"obs": "i"}).assign(__null_dask_index__=[0, 1, 2]).to_parquet(
        tmp_path / "part-0.parquet"
    )
    (tmp_path / "_SUCCESS").touch()
    assert total(tmp_path / "*") == total(tmp_path) == RIGHT


def test_dates_before_1678():
    years = np.array(["1500", "1600", "1700"], "M8[s]")
    old = xr.DataArray(ARRAY, dims=("chain", "draw", "t"), coords={"t": years})
    data = pl.DataFrame({"t": years.astype("M8[D]"), "y": [1, 2, 3]})
    assert plo.loo(old, data=data).select(col("obs").dt.year(), "y").rows() == [
        (1500, 1),
        (1600, 2),
        (1700, 3),
    ]


def test_fewer_predictive_draws_are_named_with_both_shapes():
    dims = "chain", "draw", "i"
    groups = {"log_likelihood": ARRAY, "posterior_predictive": ARRAY[:, ::5]}
    trace = xr.DataTree.from_dict(
        {name: xr.Dataset({"y": (dims, a)}) for name, a in groups.items()}
    )
    with pytest.raises(plo.InputError, match=r"2 × 200 × 3.*2 × 40 × 3"):
        plo.predict(trace, y=np.zeros(3))
    with pytest.raises(plo.InputError, match="with y_mean="):
        plo.bayes_r2(trace, y=np.zeros(3))


def test_names_against_positions():
    labels = list("ABCDEFGH")
    fits = {
        "a": xr.DataArray(fault("keys_a"), dims=("chain", "draw", "site"), coords={"site": labels}),
        "b": xr.DataArray(fault("keys_b"), dims=("chain", "draw", "y_dim_0")),
    }
    scores = {name: plo.loo(fit, r_eff=1) for name, fit in fits.items()}
    for call in lambda: plo.loo(fits), lambda: plo.compare(scores):
        with pytest.raises(plo.InputError, match=r"'a' \('A', 'B'.*'b' \(0, 1.*replace_strict"):
            call()
    scores["b"] = scores["b"].with_columns(obs=col("obs").replace_strict(dict(enumerate(labels))))
    assert difference(scores) == (-1.198307, 0.470875)


def test_the_file_of_rstans_vb(tmp_path):
    settings = "stan_version_major=2 iter=10000 output_samples=399 algorithm=meanfield"
    rows = "".join(f"0,0,0,{a},{b},{c}\n" for a, b, c in ARRAY.reshape(-1, 3))
    header = "lp__,log_p__,log_g__,log_lik.1,log_lik.2,log_lik.3\n"
    (path := tmp_path / "vb.csv").write_text(
        "".join(f"# {s}\n" for s in settings.split()) + header + rows
    )
    assert total(path) == total(ARRAY.reshape(1, -1, 3)[:, 1:])
    assert set(plo.loo(path)["note"]) == {"approximate posterior"}


def test_generated_quantities_of_a_fit_that_was_saved_elsewhere(tmp_path):
    folder = DATA / "formats/cmdstan"
    own = [str(shutil.copy(folder / f"gq_warmup_{i}.csv", tmp_path)) for i in (1, 2)]
    fit = SimpleNamespace(
        runset=SimpleNamespace(csv_files=[str(folder / f"warmup_thin_{i}.csv") for i in (1, 2)])
    )
    quantities = SimpleNamespace(runset=SimpleNamespace(csv_files=own), previous_fit=fit)
    assert total(quantities) == (12, -14.881584489)


def test_categorical_and_enum_keys_get_the_same_folds_and_samples():
    names = [f"k{i}" for i in range(30)][::-1]
    table = long_table(normal_log_lik(30)).with_columns(
        col("obs").replace_strict(dict(enumerate(names)))
    )
    kinds = {"a": pl.Categorical, "b": pl.Enum(names)}
    fits = {name: table.cast({"obs": kind}) for name, kind in kinds.items()}
    split = plo.folds(pl.DataFrame({"obs": names}), k=3)
    assert all(
        plo.folds(split.cast({"obs": kind}).drop("fold"), k=3)["fold"].equals(split["fold"])
        for kind in kinds.values()
    )
    with warnings.catch_warnings(action="error", category=plo.ComparisonWarning):
        for scores in plo.loo_subsample(fits, n=10), plo.kfold(fits, folds=split):
            assert plo.compare(scores)["elpd_diff"].abs().max() < 1e-9


@pytest.mark.parametrize(
    "draws", [ARRAY, shuffled(long_table(ARRAY)), wide_table(ARRAY)], ids=["array", "long", "wide"]
)
@pytest.mark.parametrize("kind", [np.array, list, pl.Series])
def test_y_may_be_an_array(draws, kind):
    assert plo.loo(draws, y=kind([5.0, 6.0, 7.0]))["obs", "y"].rows() == [(0, 5), (1, 6), (2, 7)]


def test_an_array_of_y_needs_an_order():
    with pytest.raises(plo.InputError, match="no order to pair it by"):
        plo.loo(long_table(ARRAY).with_columns(col("obs") * 10), y=[5.0, 6.0, 7.0])


@pytest.mark.parametrize("twin", ["New York ", "New\u00a0York", "New York\u200b"], ids=ascii)
def test_groups_that_only_look_alike(twin):
    data = pl.DataFrame({"obs": range(3), "site": ["New York", twin, "Oslo"]})
    calls = [
        lambda: plo.loo(ARRAY, data=data, group="site"),
        lambda: plo.compare(plo.loo(ARRAY), data=data, by="site"),
        lambda: plo.folds(data, k=2, group="site"),
    ]
    for call in calls:
        with pytest.raises(plo.InputError, match=r"'New York' and .* differ only in spaces"):
            call()


def test_a_file_that_changes_behind_a_lazy_frame_is_read_again(tmp_path):
    long_table(ARRAY).write_csv(path := tmp_path / "fit.csv")
    lazy = plo.loo(plo.scan(path))
    lazy.collect()
    long_table(ARRAY[:, :50] - 1).write_csv(path)
    assert_same(lazy, plo.loo(ARRAY[:, :50] - 1))
