import json
import shutil

import duckdb
import polars as pl
import pytest
from support import DATA, assert_same, long_table, normal_log_lik

import polars_loo as plo
from polars_loo import store as store_module
from polars_loo.store.folder import Folder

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


def test_by_takes_its_column_from_data_when_a_stored_model_lacks_it(store):
    data = pl.DataFrame({"obs": range(20), "region": ["N", "S"] * 10})
    store.add("a", DRAWS["a"], data=data)
    store.add("b", DRAWS["b"])
    assert_same(
        plo.compare(store, by="region", data=data),
        plo.compare(SCORES, by="region", data=data),
        1e-9,
    )


def test_a_model_that_left_its_file_is_kept_but_not_ranked(store, tmp_path):
    both = pl.concat(rows.with_columns(model=pl.lit(name)) for name, rows in DRAWS.items())
    both.write_parquet(path := tmp_path / "fits.parquet")
    store.add_models(path)
    both.filter(model="a").with_columns(pl.col("log_lik") - 9).write_parquet(path)
    with pytest.warns(plo.ComparisonWarning, match="'b' is no longer in the files"):
        assert store.add_models(path, replace=True) == ["a"]
    with pytest.warns(plo.ComparisonWarning, match="'b' is left out"):
        assert plo.compare(store)["model"].to_list() == ["a"]
    store.add("b", store.pointwise(models="b"))
    assert plo.compare(store)["model"].to_list() == ["b", "a"]


def test_a_held_frame_reads_what_is_stored_when_it_is_collected(store):
    store.add_models(SCORES)
    held, ranking = store.pointwise(), plo.compare(store.pointwise())
    pl.collect_all([held, ranking])
    store.add(
        "a", SCORES.filter(model="a").with_columns(pl.col("elpd") - 100, extra=1), replace=True
    )
    assert held.filter(pl.col("elpd") < -100).collect().height == 20
    assert_same(ranking, plo.compare(store))
    assert store.sql("FROM comparison")["weight"].to_list() == [1, 0]
    store.remove("b")
    with pytest.raises(plo.InputError, match="'b' has been removed"):
        held.collect()


def test_adding_a_model_does_not_look_at_every_other(store, monkeypatch):
    looks, entry = [], Folder.entry
    monkeypatch.setattr(Folder, "entry", lambda *arguments: looks.append(1) or entry(*arguments))
    store.add_models({str(i): SCORES.filter(model="a") for i in range(40)})
    assert len(looks) <= 2 * 40


def test_a_result_of_format_1_is_renewed_without_replace(tmp_path):
    store = plo.Store(shutil.copytree(DATA / "store_v1", tmp_path / "store"))
    assert not store.add("pooled", DATA / "eight_schools/log_lik/pooled.parquet")
    assert "diag_sampler" in store.pointwise(models="pooled").collect_schema()
