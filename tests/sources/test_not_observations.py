"""What is not understood is never scored as an observation, nor pooled as draws.

Where a message gives advice, the test follows it and checks the number.
"""

import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import rdata
import xarray as xr
from polars import col
from support import assert_same, difference, fault, long_table, normal_log_lik, total, wide_table

import polars_loo as plo

ARRAY = normal_log_lik(20, 100)
LONG, RIGHT = long_table(ARRAY), total(ARRAY)


def refused(words):
    return pytest.raises(plo.InputError, match=words)


def tree(**groups):
    return xr.DataTree.from_dict(groups)


def test_an_array_in_julias_order():
    with refused(r'dims=\("obs", "draw", "chain"\)'):
        plo.loo(fault("julia_a"))
    dims = "obs", "draw", "chain"
    assert total(fault("julia_a"), dims=dims) == (20, -22.350734)
    both = plo.loo({"a": fault("julia_a"), "b": fault("julia_b")}, dims=dims, r_eff=1)
    assert difference(both) == (-5.017227, 0.474853)


@pytest.mark.parametrize(("n_obs", "n_chains"), [(3, 4), (9, 1), (64, 2)])
def test_no_transposed_array_passes_as_reliable(n_obs, n_chains):
    transposed = normal_log_lik(n_obs, 500, n_chains).T.copy()
    with (
        pytest.raises((plo.InputError, plo.ReliabilityWarning), match="dims="),
        warnings.catch_warnings(action="error"),
    ):
        plo.loo(transposed)


def test_a_matrix_is_told_what_each_order_means():
    with refused(r'dims=\("obs", "draw"\) for 20 observations'):
        plo.loo(ARRAY.reshape(-1, 20).T)
    assert total(ARRAY.reshape(-1, 20).T, dims=("obs", "draw")) == RIGHT


def test_an_array_from_r_and_the_csv_that_r_makes_of_it():
    assert total(fault("r_array.rds")) == (20, -22.393462)
    for draws in fault("r_array.csv"), pl.read_csv(fault("r_array.csv")):
        with refused("a column for each chain.*saveRDS"):
            plo.loo(draws)


@pytest.mark.parametrize(
    "name", ["chain.{c}.log_lik.{i}.", "chain:{c}.log_lik[{i}]", "X{c}.{i}", "{c}.log_lik[{i}]"]
)
@pytest.mark.parametrize("options", [{}, {"dims": ("draw", "obs")}], ids=["plain", "dims"])
def test_chains_in_the_names_of_columns(name, options):
    columns = {name.format(c=c + 1, i=i + 1): ARRAY[c, :, i] for i in range(20) for c in range(4)}
    with refused("saveRDS"):
        plo.loo(pl.DataFrame(columns), **options)


def test_equal_observations_side_by_side_are_not_taken_for_chains():
    matrix = np.repeat(ARRAY.reshape(-1, 20), 4, axis=1)
    assert plo.loo(pl.DataFrame(matrix, [f"X{i + 1}" for i in range(80)])).height == 80


NAMES = [f"log_lik[{i}]" for i in range(1, 21)]
OF_R = {
    "matrix": ARRAY.reshape(-1, 20),
    "data frame": pd.DataFrame(ARRAY.reshape(-1, 20), columns=NAMES).assign(mu=np.arange(400.0)),
    "workspace": {"x": np.ones((20, 3)), "log_lik": ARRAY.transpose(1, 0, 2)},
}


@pytest.mark.parametrize("kind", OF_R)
def test_objects_of_r(kind, tmp_path):
    write, name = (
        (rdata.write_rda, "fit.RData") if kind == "workspace" else (rdata.write_rds, "fit.rds")
    )
    write(tmp_path / name, OF_R[kind])
    assert total(tmp_path / name) == RIGHT


def test_a_workspace_must_say_which_object_is_meant(tmp_path):
    rdata.write_rda(path := tmp_path / "fit.RData", {"x": np.ones((20, 3)), "ll": OF_R["matrix"]})
    with refused("'x' and 'll'.*var="):
        plo.loo(path)
    assert total(path, var="ll") == RIGHT


def test_monitors_of_jags():
    for options in {}, {"dims": ("draw", "obs")}:
        with refused(r'var="log\.like"'):
            plo.loo(fault("monitors"), **options)
    assert total(fault("monitors"), var="log.like") == (20, -22.350734)


@pytest.mark.parametrize("other", ["deviance", "lp__", "slope"])
def test_dims_does_not_make_a_parameter_an_observation(other):
    table = pl.DataFrame(ARRAY.reshape(-1, 20), [f"ll{i}" for i in range(20)])
    with refused(other):
        plo.loo(table.with_columns(col("ll0").alias(other)), dims=("draw", "obs"))
    assert total(table, dims=("draw", "obs")) == RIGHT


SUMMED = wide_table(ARRAY[..., :1], "mu").with_columns(log_lik=ARRAY.sum(axis=2).ravel())
TOTALS = {
    "file": fault("summed"),
    "with draws": SUMMED,
    "two parameters": SUMMED.with_columns(sigma=col("mu") + 1),
    "trace": tree(log_likelihood=xr.Dataset({"y": (("chain", "draw"), ARRAY.sum(axis=2))})),
}


@pytest.mark.parametrize("kind", TOTALS)
def test_one_total_for_each_draw(kind):
    with refused("must be pointwise"):
        plo.loo(TOTALS[kind])


@pytest.mark.parametrize("given", ["", "*", "CODAindex.txt", "CODAchain*"])
def test_coda(given):
    assert total(fault("coda") / given) == (10, -11.854005)


def test_coda_has_parameters_and_may_be_cut(tmp_path):
    assert plo.convergence(fault("coda"))["parameter"].to_list() == ["mu"]
    chain = shutil.copytree(fault("coda"), tmp_path / "fit") / "CODAchain2.txt"
    chain.write_bytes(chain.read_bytes()[:-5])
    with refused("CODAchain2.txt.* cut short"):
        plo.loo(chain.parent)


POOLED = pl.concat(
    [LONG.with_columns(fit=pl.lit("a")), LONG.with_columns(col("log_lik") - 1, fit=pl.lit("b"))]
)
WIDE = POOLED.with_columns(obs=pl.format("log_lik[{}]", "obs")).pivot("obs", values="log_lik")
POOLINGS = {
    "long": POOLED.drop("chain", "draw"),
    "draws repeat": POOLED,
    "draws run on": POOLED.with_columns(col("draw") + 100 * (col("fit") == "b")),
    "numbered": POOLED.drop("chain", "draw").with_columns((col("fit") == "b") * 0.5),
    "wide": WIDE.drop("chain", "draw"),
    "wide and numbered": WIDE.drop("chain", "draw").with_columns(
        (col("fit") == "b").cast(pl.Int64)
    ),
}


@pytest.mark.parametrize("carrier", ["frame", "lazy", "csv"])
@pytest.mark.parametrize("kind", POOLINGS)
def test_an_unknown_column_does_not_pool_models(kind, carrier, tmp_path):
    (table := POOLINGS[kind]).write_csv(tmp_path / "fit.csv")
    draws = {"frame": table, "lazy": table.lazy(), "csv": tmp_path / "fit.csv"}[carrier]
    with refused("column 'fit' is not understood.*model='fit'"):
        plo.loo(draws).lazy().collect()
    scores = plo.loo(draws, model="fit", r_eff=1).lazy().collect()
    assert (20, scores.head(20)["elpd"].sum()) == RIGHT and scores.height == 40


def test_observations_numbered_within_subjects():
    table = LONG.select("log_lik", obs=col("obs") % 5, subject=col("obs") // 5)
    with refused("'subject'.*add it to obs="):
        plo.loo(table)
    assert total(table, obs=["subject", "obs"]) == RIGHT


def test_harmless_columns_stay_harmless():
    draw, mu = col("chain") * 100 + col("draw"), col("log_lik").first().over("chain", "draw")
    more = {
        "site": pl.format("s{}", col("obs") % 3),
        "mu": mu,
        "sample": draw,
        "seed": col("chain") * 7,
    }
    assert total(LONG.with_columns(**more, depth=draw % 4)) == RIGHT
    assert total(LONG.with_columns(**more).drop("draw")) == RIGHT


@pytest.mark.parametrize(
    ("dims", "shape"),
    [
        (["walker", "draw"], (4, 100)),
        (["imputation", "chain", "draw"], (2, 2, 100)),
        (["sample"], (400,)),
    ],
    ids=["walkers", "imputations", "samples"],
)
def test_the_dimensions_that_arviz_declares_as_draws(dims, shape):
    group = xr.Dataset(
        {"y": ([*dims, "i"], ARRAY.reshape(*shape, 20))}, attrs={"sample_dims": dims}
    )
    assert total(tree(log_likelihood=group)) == RIGHT


def test_a_dimension_of_every_parameter_is_no_observation():
    trace = tree(
        log_likelihood=xr.Dataset({"y": (("walker", "draw", "i"), ARRAY)}),
        posterior=xr.Dataset({"mu": (("walker", "draw"), ARRAY[..., 0])}),
    )
    with refused("chain='walker'"):
        plo.loo(trace)
    assert total(trace, chain="walker") == RIGHT


@pytest.mark.parametrize("folder", ["seed=42", "draw=500", "obs=20"])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_folders_above_the_path_are_not_columns(folder, suffix, tmp_path):
    (path := tmp_path / folder / f"m.{suffix}").parent.mkdir()
    getattr(pl.DataFrame(ARRAY.reshape(-1, 20)), f"write_{suffix}")(path)
    for given in path, path.parent, path.with_name("*"):
        assert total(given) == total(given, dims=("draw", "obs")) == RIGHT


def test_a_partition_is_not_an_observation(tmp_path):
    (tmp_path / "seed=42").mkdir()
    pl.DataFrame(ARRAY.reshape(-1, 20)).write_parquet(tmp_path / "seed=42/m.parquet")
    assert total(tmp_path) == total(tmp_path, dims=("draw", "obs")) == RIGHT


@pytest.mark.parametrize(("name", "factor"), [("Total", 1), ("Deviance", -2), ("Mean", 1 / 20)])
@pytest.mark.parametrize(
    "verb",
    [plo.loo, plo.waic, lambda draws: plo.scan(draws).collect()],
    ids=["loo", "waic", "scan"],
)
def test_a_total_among_the_observations(name, factor, verb, tmp_path):
    rows = LONG.group_by("chain", "draw").agg(
        obs=pl.lit(name), log_lik=factor * col("log_lik").sum()
    )
    pl.concat([LONG.cast({"obs": pl.String}), rows]).write_csv(
        tmp_path / "a.csv", float_precision=4
    )
    with refused(f"observation '{name}'.* is a total"):
        verb(tmp_path / "a.csv")


def test_a_total_shows_on_every_route():
    array = np.dstack([ARRAY, ARRAY.sum(axis=2)])
    with plo.Config(memory_budget="64kB"), ThreadPoolExecutor(2) as pool, refused("20: .* total"):
        plo.loo(array, executor=pool)
    with refused("total"):
        long_table(array).group_by("obs").agg(col("log_lik").loo.psis())


def test_a_long_file_that_is_cut_inside_a_number(tmp_path):
    by_draw = LONG.sort("chain", "draw", "obs")
    (path := tmp_path / "a.csv").write_text(by_draw.write_csv()[:-12])
    with pytest.warns(UserWarning, match="line 8001 has no line end"):
        plo.loo(path)
    whole = by_draw.filter((col("chain") < 3) | (col("draw") < 99))
    assert_same(plo.loo(path, on_truncated="keep"), plo.loo(whole))


@pytest.mark.parametrize("dtype", [pl.Datetime("ns"), pl.Duration("ns"), pl.Time], ids=str)
def test_an_executor_keeps_keys_with_nanoseconds(dtype):
    table = LONG.with_columns((col("obs") * 10**9 + 123).cast(dtype))
    with plo.Config(memory_budget="64kB"), ThreadPoolExecutor(1) as pool:
        assert total(table, executor=pool) == RIGHT
