import json
import random
import subprocess
import sys
import time

import duckdb
import polars as pl
import pytest
from support import DATA, assert_same, long_table, normal_log_lik

import polars_loo as plo
from polars_loo import store as store_module

DRAWS = {name: long_table(normal_log_lik(20, 60, seed=seed)) for seed, name in enumerate("ab")}
SCORES = plo.loo(DRAWS)


@pytest.fixture
def store(tmp_path):
    return plo.Store(tmp_path / "store")


def test_results_come_back_and_can_be_queried(store):
    assert store.models() == []
    store.add_models(DRAWS)
    assert_same(store.pointwise(), SCORES)
    assert_same(store.sql("SELECT * FROM comparison"), plo.compare(SCORES), 1e-9)
    mine = pl.DataFrame({"obs": [3], "name": ["x"]})
    assert store.sql("SELECT COUNT(*) FROM pointwise JOIN mine USING (obs)", mine=mine).item() == 2
    total = duckdb.execute(
        "SELECT sum(elpd) FROM read_parquet(?)", [str(store.path / "**/*.parquet")]
    ).fetchone()[0]
    assert total == pytest.approx(SCORES["elpd"].sum())
    with pytest.raises(plo.InputError, match="The tables are"):
        store.sql("SELECT * FROM nowhere")
    store.remove("a")
    assert store.models() == ["b"]
    with pytest.raises(plo.InputError, match="no model 'a'"):
        store.remove("a")


def test_unchanged_files_are_not_read_and_changes_need_consent(store, tmp_path, monkeypatch):
    DRAWS["a"].write_parquet(path := tmp_path / "fit.parquet")
    assert store.add("m", path)
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "loo", None)
        assert not plo.Store(store.path).add("m", path)
    assert not store.add("m", DRAWS["a"])
    for change in lambda: {"r_eff": 0.1}, lambda: DRAWS["b"].write_parquet(path) or {}:
        with pytest.raises(plo.InputError, match="replace=True"):
            store.add("m", path, **change())
    assert_same(store.pointwise().drop("model"), SCORES.filter(model="a").drop("model"))
    assert store.add("m", path, replace=True)
    assert_same(store.pointwise().drop("model"), SCORES.filter(model="b").drop("model"))


def test_a_file_of_several_models_resumes(store, tmp_path, monkeypatch):
    pl.concat(rows.with_columns(model=pl.lit(name)) for name, rows in DRAWS.items()).write_parquet(
        path := tmp_path / "all.parquet"
    )
    store.add_models(path)
    store.remove("b")
    assert store.add_models(path) == ["a", "b"]
    monkeypatch.setattr(store_module, "loo", None)
    assert store.add_models(path) == ["a", "b"]


def test_any_name_is_safe(store, tmp_path):
    names = [
        "../up",
        "/abs",
        "a/b",
        "a_b",
        "A_B",
        'it\'s "x"',
        "São 模型",
        "",
        ".",
        "*",
        "model=1",
        "x" * 999,
        "a\nb\0",
    ]
    for name in names:
        store.add(name, SCORES.filter(model="a"))
    assert store.models() == sorted(names)
    assert store.pointwise().collect()["model"].n_unique() == len(names)
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_a_name_that_is_not_unicode_is_refused(store):
    store.add("a", DRAWS["a"])
    name = b"caf\xe9".decode(errors="surrogateescape")
    assert name not in store
    for call in lambda: store.add(name, DRAWS["b"]), lambda: store.remove(name):
        with pytest.raises(plo.InputError, match=r"caf\\udce9"):
            call()


def test_finished_tables_keep_their_own_columns(store):
    store.add("a", SCORES.filter(model="a").with_columns(extra=pl.lit([1, 2])))
    store.add("b", SCORES.filter(model="b").select(pl.col("obs").cast(pl.Int32), "elpd"))
    table = store.pointwise().collect()
    assert table["extra"].to_list() == [[1, 2]] * 20 + [None] * 20
    assert plo.compare(store)["elpd"].to_list() == pytest.approx(
        plo.compare(SCORES)["elpd"].to_list()
    )
    for faulty in SCORES, SCORES.filter(model="a").cast({"obs": pl.String}), SCORES.drop("model"):
        with pytest.raises(plo.InputError):
            store.add("c", faulty)
    assert store.models() == ["a", "b"]


def test_a_newer_format_is_refused(store):
    store.add_models(SCORES)
    (store.path / "polars-loo.json").write_text(json.dumps({"format_version": 2}))
    for attempt in (
        lambda: plo.Store(store.path),
        store.pointwise,
        lambda: store.add("c", DRAWS["a"]),
    ):
        with pytest.raises(plo.InputError, match="format version 2"):
            attempt()


def test_a_store_of_format_1_opens():
    stored = plo.Store(DATA / "store_v1")
    today = plo.loo(DATA / "eight_schools/log_lik", model=plo.FILE)
    assert_same(stored.pointwise(), today.drop("diag_sampler"), 1e-9)
    assert_same(plo.compare(stored), plo.compare(today), 1e-7)


WRITER = """
import sys, polars as pl, polars_loo as plo
store = plo.Store(sys.argv[1])
table = pl.DataFrame({"obs": range(50_000)})
print(flush=True)
for i in range(int(sys.argv[2])):
    if str(i) not in store or len(sys.argv) > 3:
        store.add(str(i), table.with_columns(elpd=pl.col("obs").sin() + i))
"""


def start(store, *arguments):
    process = subprocess.Popen(
        [sys.executable, "-c", WRITER, store.path, *arguments], stdout=subprocess.PIPE
    )
    process.stdout.readline()
    return process


def assert_whole(store):
    totals = (
        store.pointwise()
        .group_by("model")
        .agg(n=pl.len(), level=pl.col("elpd").mean().round())
        .collect()
    )
    assert sorted(totals.rows()) == [(model, 50_000, int(model)) for model in store.models()]


def test_a_killed_writer_leaves_only_whole_models(store):
    rng = random.Random(0)
    assert start(store, "1").wait() == 0
    for _ in range(8):
        with start(store, "100000") as writer:
            time.sleep(rng.uniform(0.05, 0.25))
            writer.kill()
        assert_whole(store)
    count = len(store.models())
    assert start(store, str(count + 2)).wait() == 0
    assert sorted(map(int, store.models())) == list(range(count + 2))
    assert not list(store.path.glob(".incoming*"))


def test_two_processes_add_at_once(store):
    assert [writer.wait() for writer in [start(store, "15", "all"), start(store, "15", "all")]] == [
        0,
        0,
    ]
    assert len(store.models()) == 15
    assert_whole(store)
