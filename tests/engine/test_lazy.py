import warnings

import polars as pl
import pytest
from polars.io.plugins import register_io_source
from support import assert_same, long_table, normal_log_lik, shuffled

import polars_loo as plo
from polars_loo.kernels import psis
from polars_loo.runtime.lazy import origin_of

MODELS = {name: long_table(normal_log_lik(30, 60, seed=seed)) for seed, name in enumerate("abc")}
TABLE = pl.concat(rows.with_columns(model=pl.lit(name)) for name, rows in MODELS.items())
EAGER = plo.loo(TABLE)


@pytest.fixture
def scored(monkeypatch):
    """The number of rows in each call of the kernel."""
    calls, kernel = [], psis.loo
    monkeypatch.setattr(
        psis, "loo", lambda rows, *a, **k: calls.append(len(rows)) or kernel(rows, *a, **k)
    )
    return calls


def test_nothing_is_read_until_collected():
    def explode(*_):
        raise RuntimeError("read")

    unreadable = register_io_source(
        explode, schema=TABLE.with_columns(y_rep=1.0, y_mean=1.0, y=1.0).schema
    )
    pointwise = plo.loo(unreadable)
    results = [
        verb(pointwise)
        for verb in (plo.compare, plo.summary, plo.diffs, plo.weights, plo.sensitivity)
    ]
    results += [
        verb(unreadable)
        for verb in (plo.waic, plo.cpo, plo.criteria, plo.predict, plo.bayes_r2, plo.loo_subsample)
    ]
    results += [
        plo.loo({"a": MODELS["a"], "b": unreadable}),
        plo.ppc(unreadable, pl.col("y").max()),
    ]
    assert all(isinstance(result, pl.LazyFrame) and result.collect_schema() for result in results)
    with pytest.raises(RuntimeError, match="read"):
        results[0].collect()


@pytest.mark.parametrize(
    "verb", [plo.compare, plo.summary, plo.diffs, plo.weights, plo.sensitivity]
)
def test_psis_runs_once(verb, scored):
    assert_same(verb(plo.loo(TABLE.lazy())), verb(EAGER), 1e-9)
    assert sum(scored) == 90


def test_psis_in_an_expression_runs_once_too(scored):
    pointwise = (
        TABLE.lazy().group_by("model", "obs").agg(pl.col("log_lik").loo.psis()).unnest("log_lik")
    )
    with plo.Config(memory_budget="64kB"):
        assert_same(plo.compare(pointwise), plo.compare(EAGER), 1e-9)
    assert sum(scored) == 90


@pytest.mark.parametrize(
    "source",
    [TABLE.lazy(), {name: rows.lazy() for name, rows in MODELS.items()}],
    ids=["column", "dict"],
)
@pytest.mark.parametrize(
    ("predicate", "work"),
    [
        (pl.col("model") == "b", 30),
        (pl.col("obs") < 5, 15),
        ((pl.col("model") != "a") & (pl.col("obs") == 3) & (pl.col("elpd") < 0), 2),
        (pl.col("model") == "none", 0),
        ((pl.col("obs") == 3) | (pl.col("elpd") < -2), 90),
        (pl.col("obs") > pl.col("obs").mean(), 90),
    ],
)
def test_a_filter_skips_what_it_excludes(source, predicate, work, scored):
    assert_same(plo.loo(source).filter(predicate), EAGER.filter(predicate))
    assert sum(scored) == work


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["c", "b", "a"])])
def test_a_filter_on_a_model_column_of_another_type(dtype, scored):
    assert_same(
        plo.loo(TABLE.cast({"model": dtype}).lazy()).filter(model="b"), EAGER.filter(model="b")
    )
    assert sum(scored) == 30


def test_a_filter_skips_files(tmp_path):
    TABLE.with_columns(y=1.0).write_parquet(tmp_path, partition_by="model")
    lazy = plo.loo(pl.scan_parquet(tmp_path))
    next((tmp_path / "model=c").iterdir()).write_bytes(b"spoilt")
    assert_same(lazy.filter(model="b").drop("y"), EAGER.filter(model="b"))


def test_a_filter_is_not_pushed_where_it_would_change_the_answer():
    data = pl.DataFrame({"obs": range(30), "g": [i % 3 for i in range(30)]})
    assert_same(
        plo.loo(TABLE.lazy(), group="g", data=data).filter(obs=1),
        plo.loo(TABLE, group="g", data=data).filter(obs=1),
    )
    assert_same(
        plo.compare(plo.loo(TABLE.lazy())).filter(model="c"),
        plo.compare(EAGER).filter(model="c"),
        1e-9,
    )
    assert_same(plo.loo(TABLE.lazy()).head(40).filter(model="b"), EAGER.head(40).filter(model="b"))
    with pytest.raises(plo.InputError, match="offset"):
        plo.loo(TABLE.lazy(), data=data.with_columns(pl.col("obs") + 1)).filter(obs=5).collect()


def test_projection_and_counting():
    lazy = plo.loo(TABLE.lazy())
    assert_same(lazy.select("elpd", "model"), EAGER["elpd", "model"])
    assert lazy.select(pl.len()).collect().item() == 90


@pytest.mark.parametrize("prepare", [lambda t: t, pl.DataFrame.lazy])
def test_one_warning_per_computation(prepare):
    few = {name: prepare(rows.filter(pl.col("draw") < 3)) for name, rows in MODELS.items()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plo.compare(plo.loo(few)).lazy().collect()
    assert [w.category for w in caught] == [plo.ReliabilityWarning]


@pytest.mark.parametrize(
    "prepare", [lambda t: t, shuffled, pl.DataFrame.lazy, lambda t: shuffled(t).lazy()]
)
def test_expressions_equal_the_verbs(prepare, scored):
    table, column = (
        prepare(TABLE.filter((pl.col("model") != "b") | (pl.col("draw") < 40))),
        pl.col("log_lik"),
    )
    groups = table.group_by("model", "obs")
    found = groups.agg(column.loo.psis()).unnest("log_lik").sort("model", "obs").lazy().collect()
    assert len(scored) < 10
    assert_same(found, plo.loo(table))
    assert_same(
        groups.agg(column.loo.waic()).unnest("log_lik").sort("model", "obs"), plo.waic(table)
    )
    assert_same(groups.agg(lpd=column.loo.lpd()).sort("model", "obs"), found["model", "obs", "lpd"])
    over = table.select("model", "obs", column.loo.psis().over("model", "obs")).unnest("log_lik")
    assert_same(over.unique().sort("model", "obs"), found)
    one = table.filter(model="a", obs=0).select(column.loo.psis()).unnest("log_lik")
    assert_same(one, found.head(1).drop("model", "obs"))
    unordered = groups.agg(column.loo.psis(chain=None, draw=None)).unnest("log_lik")
    assert_same(unordered.sort("model", "obs"), plo.loo(table, r_eff=1))


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float64, 240)])
def test_psis_list(dtype):
    rows = (
        TABLE.group_by("model", "obs", maintain_order=True).agg("log_lik").cast({"log_lik": dtype})
    )
    scores = pl.col("log_lik").loo.psis_list(n_chains=4)
    for table in rows, rows.lazy():
        assert_same(table.with_columns(scores).unnest("log_lik"), EAGER)
    assert_same(rows[7:20].with_columns(scores).unnest("log_lik"), EAGER[7:20])
    assert rows.clear().select(scores).is_empty()


def test_expressions_refuse_bad_groups():
    with pytest.raises(plo.InputError, match=r"repeated.*`model`"):
        TABLE.group_by("obs").agg(pl.col("log_lik").loo.psis())
    for spoilt in None, float("-inf"):
        values = pl.when(pl.col("draw") != 3).then("log_lik").otherwise(spoilt)
        with pytest.raises(plo.InputError, match="draw 3"):
            TABLE.group_by("model", "obs").agg(values.loo.psis())
    with pytest.raises(plo.InputError, match="same filter"):
        TABLE.group_by("model", "obs").agg(pl.col("log_lik").filter(pl.col("draw") > 5).loo.psis())
    with pytest.raises(plo.InputError, match="equal chains"):
        TABLE.group_by("obs").agg("log_lik").select(pl.col("log_lik").loo.psis_list(n_chains=7))


def test_the_text_of_polars_plans_is_still_understood(tmp_path):
    """Memory is bounded only for the plans that `origin_of` recognises."""
    TABLE.write_parquet(path := tmp_path / "a.parquet")
    TABLE.write_ipc(tmp_path / "a.arrow")
    assert origin_of(pl.scan_parquet(path)).bare_file == str(path)
    for scan in (
        pl.scan_parquet(path),
        pl.scan_ipc(tmp_path / "a.arrow"),
        pl.scan_parquet([path] * 3),
    ):
        assert origin_of(scan.select(pl.col("obs").cast(pl.Int32), value="log_lik")).in_files
        assert not origin_of(scan.filter(obs=1)).is_cheap
        assert not origin_of(scan.select(pl.col("obs").cum_sum())).is_cheap
    assert origin_of(TABLE.lazy().select("obs")).in_memory
    (store := plo.Store(tmp_path / "store")).add_models(EAGER)
    assert origin_of(store.pointwise()).is_cheap and not origin_of(plo.loo(TABLE.lazy())).is_cheap
