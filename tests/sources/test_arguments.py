"""Which arguments of the command make which models."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from support import DATA, long_table, normal_log_lik

import polars_loo as plo
from polars_loo.sources.files.arguments import models_from_arguments

TABLE = long_table(normal_log_lik(n_obs=3, n_draws=20, n_chains=2))


@pytest.fixture(autouse=True)
def _among_stan_files(tmp_path, monkeypatch):
    shutil.copytree(DATA / "formats/cmdstan", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def write(name, table=TABLE):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (table.write_csv if name.endswith(".csv") else table.write_parquet)(name)


def models(line, **read):
    """Each item as `name: files`, or as `files` if they name their own models."""
    items = models_from_arguments(line.split(), read)
    pairs = [next(iter(item.items())) if isinstance(item, dict) else ("", item) for item in items]
    return [f"{name}: {' '.join(map(str, paths))}".lstrip(": ") for name, paths in pairs]


def test_the_chains_of_a_run_are_one_model():
    assert models("plain_1.csv gq_1.csv plain_2.csv gq_2.csv gq_warmup_2.csv") == [
        "plain: plain_1.csv plain_2.csv",
        "gq: gq_1.csv gq_2.csv",
        "gq_warmup_2: gq_warmup_2.csv",
    ]
    assert models("plain_*.csv b=matrix_*.csv") == [
        "plain: plain_1.csv plain_2.csv",
        "b: matrix_1.csv matrix_2.csv",
    ]


def test_runs_with_the_same_settings_are_told_apart_by_their_folders():
    for folder in "ab":
        Path(folder).mkdir()
        for chain in 1, 2:
            shutil.copy(f"plain_{chain}.csv", f"{folder}/out_{chain}.csv")
    assert models("a/out_1.csv a/out_2.csv b/out_1.csv b/out_2.csv") == [
        "a/out: a/out_1.csv a/out_2.csv",
        "b/out: b/out_1.csv b/out_2.csv",
    ]
    assert models("a b/") == ["a: a/out_1.csv a/out_2.csv", "b: b/out_1.csv b/out_2.csv"]


def test_numbered_files_are_models():
    write("M_1.parquet")
    write("M_2.csv", TABLE.with_columns(pl.col("chain") + 1))
    assert models("M_1.parquet M_2.csv") == ["M_1: M_1.parquet", "M_2: M_2.csv"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_what_looks_like_chains_is_refused(suffix):
    for chain in 0, 1:
        write(f"part{chain}.{suffix}", TABLE.filter(chain=chain))
        write(f"fit_chain{chain}.{suffix}", TABLE.filter(chain=chain).drop("chain"))
    for stem in "part", "fit_chain":
        a, b = f"{stem}0.{suffix}", f"{stem}1.{suffix}"
        with pytest.raises(plo.InputError, match=f"look like chains.*fit={a} fit={b}"):
            models(f"{a} {b}")
        assert models(f"fit={a} fit={b}") == [f"fit: {a} {b}"]
        assert models(f"x={a} y={b}") == [f"x: {a}", f"y: {b}"]


def test_files_that_name_their_models():
    write("both.csv", pl.concat(TABLE.with_columns(model=pl.lit(name)) for name in "ab"))
    for chain in 0, 1:
        write(f"model=c/{chain}.parquet", TABLE.filter(chain=chain))
    assert models("both.csv model=c/0.parquet model=c/1.parquet") == [
        "both.csv",
        "model=c/0.parquet model=c/1.parquet",
    ]
    assert models("model=c/*") == ["model=c/0.parquet model=c/1.parquet"]
    write("other.parquet", TABLE.with_columns(fit=pl.lit("d")))
    assert models("other.parquet", model="fit") == ["other.parquet"]


def test_a_name_is_never_shared_in_silence():
    for name in "a.parquet", "x/a.parquet":
        write(name)
    write("own.parquet", TABLE.with_columns(model=pl.lit("a")))
    assert models("a.parquet x/a.parquet") == ["a: a.parquet", "x/a: x/a.parquet"]
    for line in "a.parquet a=x/a.parquet", "a.parquet own.parquet", "a.parquet ./a.parquet":
        with pytest.raises(plo.InputError, match="would both be the model"):
            models(line)


def test_a_model_for_each_file():
    assert models("plain_*.csv", model=plo.FILE) == ["plain_1: plain_1.csv", "plain_2: plain_2.csv"]


@pytest.mark.parametrize("text", ["none.csv", "a=none.csv", "a=", "=plain_1.csv"])
def test_what_is_not_there(text):
    with pytest.raises(plo.InputError, match=r"No file is found|neither a path"):
        models(text)
