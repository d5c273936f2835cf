"""Files that samplers and R wrote, against R loo 2.10.1 with r_eff = 1."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from click.testing import CliRunner
from support import DATA, assert_same

import polars_loo as plo
from polars_loo.cli.commands import app

FORMATS = DATA / "formats"
BOTH = ["height", "count"]


def chains(stem):
    return [f"cmdstan/{stem}_{chain}.csv" for chain in (1, 2)]


# Files, options, observations, elpd, and how many k are high.
KNOWN = [
    (chains("plain"), {}, 12, -14.882290750, 1),
    (chains("warmup_thin"), {}, 12, -14.881584494, 0),
    (chains("matrix"), {}, 12, -23.732358630, 0),
    (chains("gq"), {}, 12, -14.882290746, 1),
    (chains("gq_warmup"), {}, 12, -14.881584489, 0),
    (
        ["cmdstan/plain_1.csv", "cmdstan/truncated_2.csv"],
        {"on_truncated": "keep"},
        12,
        -14.897615727,
        None,
    ),
    *(
        ([name], options, *expected)
        for name in ("pymc6.nc", "pymc6.zarr.zip")
        for options, *expected in [
            ({"var": "height"}, 8, -10.677843006, 1),
            ({"var": "count"}, 16, -31.272583566, 0),
            ({"var": BOTH}, 24, -41.950426572, 1),
            ({"var": BOTH, "group": "town"}, 8, -41.769483345, 0),
        ]
    ),
    (["arviz023.nc"], {}, 12, -14.787411945, 3),
    *(
        ([f"r/{stem}.csv"], {}, 12, -28.828903680, 1)
        for stem in ("draws_df", "draws_df_csv2", "matrix", "matrix_csv2", "tidy_long")
    ),
]
known = pytest.mark.parametrize(
    ("files", "options", "n_obs", "elpd", "n_high"), KNOWN, ids=[f"{k[0][-1]}{k[1]}" for k in KNOWN]
)


def check(pointwise, n_obs, elpd, n_high):
    assert pointwise.height == n_obs
    assert pointwise["elpd"].sum() == pytest.approx(elpd, abs=1e-6)
    assert n_high is None or (pointwise["pareto_k"] > 0.616).sum() == n_high


def command(*arguments, **options):
    for name, given in options.items():
        for value in [given] if isinstance(given, str) else given:
            arguments += (f"--{name.replace('_', '-')}", value)
    return CliRunner().invoke(app, list(map(str, arguments)))


@known
def test_in_python(files, options, n_obs, elpd, n_high):
    check(plo.loo([FORMATS / name for name in files], r_eff=1, **options), n_obs, elpd, n_high)


@known
def test_through_the_command(files, options, n_obs, elpd, n_high):
    result = command(
        "loo", *(FORMATS / name for name in files), r_eff="1", format="json", **options
    )
    assert result.exit_code == 0, result.output
    pointwise = pl.DataFrame(json.loads(result.stdout))
    assert pointwise["model"].n_unique() == 1
    check(pointwise, n_obs, elpd, n_high)


@known
def test_after_scan_and_convert(files, options, n_obs, elpd, n_high, tmp_path):
    paths, read = [FORMATS / name for name in files], dict(options)
    group = read.pop("group", None)
    direct = plo.loo(paths, group=group, **read)
    for draws in plo.scan(paths, **read), plo.convert(paths, tmp_path / "fit.parquet", **read):
        assert_same(plo.loo(draws, group=group), direct, check_row_order=False)


def test_converting_with_the_command(tmp_path):
    out = tmp_path / "fit.parquet"
    assert (
        command("convert", *(FORMATS / name for name in chains("gq_warmup")), "-o", out).exit_code
        == 0
    )
    check(plo.loo(out, r_eff=1), 12, -14.881584489, 0)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["cmdstan/plain_1.csv", "cmdstan/truncated_2.csv"], "truncated_2.csv', line 190"),
        (["pymc6.nc"], "'count' and 'height'"),
        (["pymc6.zarr.zip"], "'count' and 'height'"),
    ],
)
def test_the_files_that_are_refused(files, message):
    paths = [FORMATS / name for name in files]
    with pytest.raises(plo.InputError, match=message):
        plo.loo(paths)
    result = command("loo", *paths)
    assert result.exit_code == 1
    assert message in result.stderr


def test_matrix_elements_keep_their_indices():
    pointwise = plo.loo(FORMATS / "cmdstan/matrix_*.csv", r_eff=1, obs=["row", "column"])
    assert pointwise.filter(row=2, column=3)["elpd"].item() == pytest.approx(-2.251187, abs=1e-6)
    assert pointwise.filter(row=3, column=2)["elpd"].item() == pytest.approx(-1.762107, abs=1e-6)


def test_stan_numbers_sort_as_numbers():
    assert plo.loo(FORMATS / "cmdstan/plain_*.csv")["obs"].to_list() == list(range(1, 13))


def test_zarr_as_a_folder_and_zipped_with_it(tmp_path):
    shutil.unpack_archive(FORMATS / "pymc6.zarr.zip", tmp_path / "fit.zarr")
    zipped = shutil.make_archive(tmp_path / "whole", "zip", tmp_path, "fit.zarr")
    for path in tmp_path / "fit.zarr", zipped, FORMATS / "pymc6.nc":
        with ThreadPoolExecutor(2) as executor:
            pointwise = plo.loo(path, var="height", r_eff=1, executor=executor)
        check(pointwise, 8, -10.677843006, 1)
        elpd = pointwise.filter(town="São Paulo")["elpd"].item()
        assert elpd == pytest.approx(-0.806265, abs=1e-6)


def test_r_layouts_agree_on_everything():
    wide, long = (plo.loo(FORMATS / f"r/{stem}.csv") for stem in ("draws_df_csv2", "tidy_long"))
    assert_same(wide, long.drop("i"))
    assert_same(wide, plo.loo(FORMATS / "r/matrix.csv", n_chains=2))
    totals = plo.summary(plo.loo(FORMATS / "r/matrix.csv", r_eff=1))
    assert totals["se", "p_eff"].row(0) == pytest.approx((2.940535, 2.593656), abs=1e-6)
