"""`reloo` and `cross_validate`, and what happens when a refit fails."""

import copy
import itertools
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from conjugate import Regression, errors_in_mcse
from support import assert_same, long_table, shuffled

import polars_loo as plo


@pytest.fixture
def model():
    """Two outliers that PSIS cannot cope with, and that a refit's own average can."""
    return Regression(outliers=[(4, 5.5), (17, -5.5)], n_draws=2000)


@pytest.fixture(autouse=True)
def _partial_tables_in_a_temporary_folder(tmp_path):
    with plo.Config(spill_dir=tmp_path):
        yield


def flagged(table, *keys):
    return table.with_columns(reliable=~pl.col("obs").is_in(keys))


def failing(refit, call, error):
    count = iter(range(1, 1000))

    def fail_once(keys):
        if next(count) == call:
            raise error
        return refit(keys)

    return fail_once


def test_a_refit_gets_the_closed_form_where_psis_is_off():
    model = Regression(outliers=[(4, 7.5)], n_draws=1000)
    before = model.loo()
    model.n_draws = 100_000
    table = plo.reloo(before, model.refit)
    row = table.filter(obs=4)
    assert model.calls == [[4]]
    assert row["method", "pareto_k", "reliable", "note"].row(0) == ("refit", None, True, None)
    assert row["pareto_k_original"].item() == before["pareto_k"][4]
    assert errors_in_mcse(row, model.exact([4])) < 3
    assert abs(before["elpd"][4] - model.exact([4])) > 4 * row["mcse"].item()
    assert_same(table.drop("pareto_k_original").remove(obs=4), before.remove(obs=4), 0)


def test_a_noisy_refit_stays_flagged():
    model = Regression(outliers=[(4, 40.0)])
    before = model.loo()
    with pytest.warns(plo.ReliabilityWarning, match="mcse > "):
        table = plo.reloo(before, model.refit)
    assert table["method"][4] == "refit" and not table["reliable"][4]


def test_repairs_chain_and_keep_the_first_k_and_the_jacobian(model):
    before = plo.jacobian(model.loo(), -pl.col("y"), data=model.data)
    matched = plo.moment_match(before, model.posterior(), k_threshold=0.4)
    assert matched["method"][4] == matched["method"][17] == "moment_match"
    table = plo.reloo(flagged(matched, 17), model.refit)
    assert model.calls == [[17]] and table["pareto_k_original"].equals(before["pareto_k"])
    exact = [model.exact([i]) - model.y[i] for i in (4, 17)]
    assert (errors_in_mcse(table[[4, 17]], exact) < 4).all()
    np.testing.assert_allclose(table["p_eff"], table["lpd"] - table["elpd"], atol=1e-12)


def test_a_refit_that_keeps_the_observation_is_flagged(model):
    table = plo.reloo(flagged(model.loo(), 4), lambda keys: model.log_lik(model.draws([5])))
    assert table["note"][4] == "not left out by refit" and not table["reliable"][4]
    honest = plo.reloo(model.loo(), model.refit, k_threshold=-np.inf)
    assert honest["reliable"].all() and len(model.calls) == 30


@pytest.mark.parametrize("same_seed", [True, False])
def test_a_refit_that_ignores_its_keys_is_noticed_by_every_verb(same_seed):
    model, seeds = Regression(outliers=[(4, 4.0), (17, -4.0)]), iter(range(1, 1000))
    careless = copy.copy(model)

    def refit(keys):
        careless.seed = 0 if same_seed else next(seeds)
        return careless.full()

    refits, data = {"careless": refit, "honest": model.refit}, model.data
    grouped = data.with_columns(g=pl.col("obs") // 6)
    before = flagged(plo.loo(dict.fromkeys(refits, model.full())), 4, 17).drop("lpd")
    for call in [
        lambda: plo.cross_validate(refits, plo.folds(data, k=5)),
        lambda: plo.cross_validate(refits, "g", group="g", data=grouped),
        lambda: plo.lfo(refits, data, history=15, k_threshold=-1),
        lambda: plo.lfo(refits, data, history=15, k_threshold=-np.inf),
        lambda: plo.reloo(before, refits).filter(method="refit"),
    ]:
        with pytest.warns(plo.ReliabilityWarning, match="model 'careless'.* seems to ignore"):
            table = call()
        leaked = table["note"].eq_missing("not left out by refit")
        assert leaked.equals(table["model"] == "careless")
        assert not table["reliable"].filter(leaked).any()


def test_folds_that_hold_the_same_data_may_give_the_same_draws():
    data = pl.DataFrame({"obs": range(20), "y": [0, 1] * 10})

    def refit(keys):
        kept = data.join(keys, on="obs", how="anti")["y"]
        p = np.random.default_rng(0).beta(1 + kept.sum(), 1 + (1 - kept).sum(), (4, 500, 1))
        return np.log(np.where(data["y"].to_numpy(), p, 1 - p))

    table = plo.cross_validate(refit, plo.folds(data, k=5, stratify="y"))
    assert table["elpd"].n_unique() == 2 and table["reliable"].all()


def test_long_tails_of_held_out_groups_are_not_taken_for_a_careless_refit():
    rng, group = np.random.default_rng(0), np.arange(40) // 10
    data = pl.DataFrame({"obs": range(40), "g": group})

    def refit(keys):
        log_rate = rng.normal(1, 0.15, (4, 1000, 4))
        log_rate[..., group[keys["obs"][0]]] = rng.standard_t(3, (4, 1000))
        return (3 * log_rate - np.exp(log_rate) - np.log(6))[..., group]

    assert plo.cross_validate(refit, "g", data=data)["reliable"].all()


def test_threads_that_collect_one_lazy_repair_each_get_their_own_rows(model):
    model.n_draws = 100
    before, seeds = flagged(model.loo(), 2, 4), itertools.count()
    expected = plo.reloo(before, model.refit)
    any_order = before.lazy().map_batches(
        lambda rows: rows.sample(fraction=1, shuffle=True, seed=next(seeds) % 2)
    )
    lazy = plo.reloo(any_order, lambda keys: model.log_lik(model.draws(keys["obs"].to_list())))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            tables = list(pool.map(lambda _: lazy.collect(), range(24)))
    finally:
        sys.setswitchinterval(interval)
    for table in tables:
        assert_same(table.sort("obs"), expected, 0)


def test_keys_keep_their_names_and_any_source_serves(model):
    def named(log_lik):
        return long_table(log_lik).with_columns(id=pl.format("n{}", "obs")).drop("obs")

    def refit(keys):
        assert keys.to_dicts() == [{"id": "n4"}]
        return shuffled(named(model.log_lik(model.draws([4])))).lazy()

    table = plo.reloo(flagged(plo.loo(named(model.full())), "n4").lazy(), refit)
    assert errors_in_mcse(table.collect().filter(id="n4"), model.exact([4])) < 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: long_table(a).with_columns(pl.col("obs") + 1), "an offset of 1"),
        (lambda a: np.delete(a, 4, axis=2), "no log-likelihood for observation 29"),
        (lambda a: np.where(np.arange(30) == 4, np.nan, a), "observation 4 a log-likelihood"),
        (lambda a: a[0], "dims="),
        (lambda a: None, "returned NoneType"),
    ],
)
def test_a_wrong_result_is_refused(model, change, message):
    def refit(keys):
        return change(model.refit(keys))

    with pytest.raises(plo.InputError, match=message):
        plo.reloo(flagged(model.loo(), 4), refit)
    with pytest.raises(plo.InputError, match=message):
        plo.cross_validate(refit, model.data.with_columns(fold=pl.col("obs") // 5))


def test_groups_are_refitted_whole(model):
    options = {"group": "g", "data": model.data.with_columns(g=pl.col("obs") // 3)}
    table = plo.reloo(flagged(model.loo(**options), 1), model.refit, **options)
    assert model.calls == [[3, 4, 5]]
    assert errors_in_mcse(table.filter(obs=1), model.exact([3, 4, 5])) < 4


@pytest.mark.parametrize("error", [RuntimeError("diverged"), KeyboardInterrupt()])
def test_finished_refits_survive(model, error):
    before = flagged(model.loo(), 2, 4, 17)
    with pytest.raises(type(error), match="model 'model' without observation 17") as caught:
        plo.reloo(before, failing(model.refit, 3, error))
    saved = pl.read_parquet(re.search(r"in (\S+\.parquet)", caught.value.__notes__[-1])[1])
    assert_same(saved, caught.value.partial, 0)
    table = plo.reloo(saved, model.refit)
    assert model.calls == [[2], [4], [17]]
    assert_same(table, plo.reloo(before, model.refit), 0)


def test_a_lazy_repair_runs_each_refit_once_however_often_it_is_collected(model):
    before = flagged(model.loo(), 2, 4, 17)
    lazy = plo.reloo(before.lazy(), failing(model.refit, 2, RuntimeError("diverged")))
    assert not model.calls
    with pytest.raises(RuntimeError, match="without observation 4"):
        lazy.collect()
    assert_same(lazy.collect(), lazy.collect(), 0)
    assert model.calls == [[2], [4], [17]]
    assert_same(lazy, plo.reloo(before, model.refit), 0)


def test_on_an_executor_a_running_refit_outlives_the_failure_of_another(model):
    started, failed = threading.Event(), threading.Event()

    def refit(keys):
        if keys["obs"].item() == 2:
            started.wait(10)
            failed.set()
            raise RuntimeError("diverged")
        started.set()
        failed.wait(10)
        return model.refit(keys)

    with (
        ThreadPoolExecutor(2) as pool,
        pytest.raises(RuntimeError, match="observation 2") as caught,
    ):
        plo.reloo(flagged(model.loo(), 2, 4), refit, executor=pool)
    assert caught.value.partial.filter(method="refit")["obs"].to_list() == [4]


def test_progress_is_shown(model, monkeypatch, capsys):
    monkeypatch.setattr("polars_loo.runtime.progress._DELAY_SECONDS", 0)
    with plo.Config(progress=True):
        plo.cross_validate(model.refit, plo.folds(model.data, k=3))
    assert re.search(r"plo\.cross_validate.*100%", capsys.readouterr().err)


def test_k_fold_gets_the_closed_forms_and_equals_kfold_on_the_same_draws(model):
    split = plo.folds(model.data, k=5)
    options = {"data": model.data, "full": model.full()}
    table = plo.cross_validate(model.refit, shuffled(split), **options)
    fold = split["fold"].to_numpy()
    exact = [model.exact([i], np.flatnonzero(fold != fold[i])) for i in range(30)]
    assert len(model.calls) == 5 and errors_in_mcse(table, exact).max() < 4
    held_out = np.empty_like(model.full())
    for keys in model.calls:
        held_out[..., keys] = model.log_lik(model.draws(keys))[..., keys]
    assert_same(table, plo.kfold(held_out, folds=split, **options))


def test_a_column_makes_the_folds_and_groups_are_scored_jointly(model):
    data = model.data.with_columns(g=pl.col("obs") // 3)
    table = plo.cross_validate(model.refit, "g", group="g", data=data, full=model.full())
    assert (
        errors_in_mcse(table, [model.exact(range(3 * g, 3 * g + 3)) for g in range(10)]).max() < 4
    )
    same = ["model", "obs", "g", "lpd", "target", "y"]
    assert_same(table[same], model.loo(group="g", data=data)[same])
    fewer = plo.cross_validate(model.refit, plo.folds(data, k=2, group="g"), group="g", data=data)
    with pytest.raises(plo.InputError, match="different tasks"):
        plo.compare({"a": table, "b": fewer})
    with pytest.raises(plo.InputError, match="lies in several folds"):
        plo.cross_validate(model.refit, plo.folds(data), group="g", data=data)


def test_several_models_with_a_key_of_several_columns(model):
    data = model.data.select(a=pl.col("obs") // 5, b=pl.col("obs") % 5, y="y")

    def refit(keys):
        assert keys.columns == ["a", "b"]
        return model.refit(keys.select(obs=5 * pl.col("a") + pl.col("b"))).reshape(4, -1, 6, 5)

    split, dims = plo.folds(data, k=3, obs=["a", "b"]), ("chain", "draw", "a", "b")
    table = plo.cross_validate({"z": refit, "a": refit}, split, data=data, dims=dims)
    assert table.columns[:4] == ["model", "obs", "a", "b"] and table["model"][0] == "z"
    assert table["y"].to_list() == 2 * data["y"].to_list()
    assert plo.compare(table)["elpd_diff"].to_list() == [0, 0]


def test_data_without_a_key_is_numbered_as_the_folds_are(model):
    data = model.data.drop("obs")
    table = plo.cross_validate(model.refit, plo.folds(data, k=2), data=data)
    assert_same(table["obs", "x", "y"], model.data, 0)


def test_k_fold_resumes_after_a_failure(model):
    split = plo.folds(model.data, k=4)
    with pytest.raises(RuntimeError, match=r"without fold 3 \(observation") as caught:
        plo.cross_validate(failing(model.refit, 3, RuntimeError()), split, data=model.data)
    partial = caught.value.partial
    table = plo.cross_validate(model.refit, split, data=model.data, resume=partial)
    assert len(model.calls) == 4
    assert_same(table, plo.cross_validate(model.refit, split, data=model.data), 0)
    with pytest.raises(plo.InputError, match="resume= is not"):
        plo.cross_validate(model.refit, plo.folds(model.data, k=4, seed=1), resume=partial)
    with pytest.raises(plo.InputError, match="only part of fold"):
        plo.cross_validate(model.refit, split, resume=partial[1:])


def test_mistakes_are_found_before_any_refit(model):
    split = plo.folds(model.data, k=3)
    for folds, options, message in [
        (model.data, {}, "needs the key and 'fold'"),
        (split.with_columns(fold=1), {}, "one fold"),
        (split.with_columns(fold=pl.col("fold").replace(1, None)), {}, "is null"),
        (split, {"data": model.data.with_columns(pl.col("obs") + 1)}, "offset"),
        (split, {"full": model.full()[..., :9]}, "full="),
        (split, {"executor": 4}, "executor="),
        ("g", {}, "Pass that too"),
    ]:
        with pytest.raises(plo.InputError, match=message):
            plo.cross_validate(model.refit, folds, **options)
    assert not model.calls
