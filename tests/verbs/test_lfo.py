from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import polars as pl
import pytest
from conjugate import Regression, errors_in_mcse
from support import assert_same, shuffled

import polars_loo as plo


@pytest.fixture
def model():
    return Regression(60, outliers=[(30, 12.0), (45, -9.0)])


def exact(model, origins, horizon=1):
    return np.array([model.exact(range(t, t + horizon), range(t)) for t in origins])


def test_it_gets_the_closed_forms_with_few_refits_where_psis_alone_is_off(model):
    table = plo.lfo(model.refit, shuffled(model.data), history=15)
    assert table["obs"].to_list() == list(range(15, 60)) and table["y"].equals(model.data["y"][15:])
    # A density as far out as the first outlier's is out of any sample's reach, and is flagged.
    trusted = table["reliable"].to_numpy()
    assert table.filter(~trusted)["obs"].to_list() == [30]
    assert errors_in_mcse(table, exact(model, range(15, 60)))[trusted].max() < 4

    refits = table.filter(method="refit")
    assert [keys[0] for keys in model.calls] == refits["obs"].to_list() == [*refits["n_fitted"]]
    assert 31 in refits["obs"] and refits.height < 6 and all(keys[-1] == 59 for keys in model.calls)
    assert (refits["pareto_k_original"][1:] > 0.7).all() and refits["pareto_k"].is_null().all()
    assert table["pareto_k"].max() <= 0.7

    never = plo.lfo(model.refit, model.data, history=15, k_threshold=np.inf).filter(
        pl.col("obs") > 30
    )
    assert not never["reliable"].any()
    later, truth = table.filter(pl.col("obs") > 30), exact(model, range(31, 60))
    assert np.median(errors_in_mcse(never.with_columns(later["mcse"]), truth)) > 4


def test_a_longer_horizon_is_joint():
    model = Regression(40, outliers=[])
    table = plo.lfo(model.refit, model.data, history=20, horizon=4)
    assert table["target"].unique().to_list() == ["lfo(history=20, horizon=4)"]
    assert errors_in_mcse(table, exact(model, range(20, 37), 4)).max() < 4


def test_standard_errors_allow_for_overlapping_rows():
    """Against the real spread of the total, over many series of independent steps."""
    steps = np.random.default_rng(0).normal(size=(2, 400, 203))
    scores = np.lib.stride_tricks.sliding_window_view(steps, 4, axis=2).sum(axis=3)
    model, obs = np.indices((2, scores[0].size)).reshape(2, -1)
    table = pl.DataFrame({"model": model, "obs": obs, "series": obs // 200, "elpd": scores.ravel()})
    table = table.with_columns(target=pl.lit("lfo(history=9, horizon=4)"))
    totals = plo.summary(table, by="series")
    assert totals["se"].mean() == pytest.approx(totals["elpd"].std(), rel=0.1)
    gaps = plo.compare(table, by="series", baseline="0", weights=None).filter(model="1")
    assert gaps["se_diff"].mean() == pytest.approx(gaps["elpd_diff"].std(), rel=0.1)
    assert gaps["se"].mean() == pytest.approx(totals.filter(model="1")["se"].mean())


def test_bootstrap_weights_allow_for_overlapping_rows():
    """The bootstrap's totals are near normal, with the standard error that `compare` gives."""
    gaps = np.random.default_rng(0).normal(size=400)
    elpd = np.concatenate([np.zeros(400), gaps - gaps.mean() - 0.06])
    table = pl.DataFrame({"model": np.repeat(["a", "b"], 400), "obs": [*range(400)] * 2})
    table = table.with_columns(elpd=elpd, target=pl.lit("lfo(history=9, horizon=9)"))
    worse = plo.compare(table, weights="pseudo_bma_plus").row(1, named=True)
    totals = np.random.default_rng(1).normal(worse["elpd_diff"], worse["se_diff"], 100_000)
    assert worse["weight"] == pytest.approx((0.5 + 0.5 * np.tanh(totals / 2)).mean(), abs=0.04)


def test_every_step_can_have_its_own_fit(model):
    with ThreadPoolExecutor(2) as pool:
        table = plo.lfo(model.refit, model.data, history=50, k_threshold=-np.inf, executor=pool)
    assert len(model.calls) == 10 and table["method"].eq("refit").all()
    assert errors_in_mcse(table, exact(model, range(50, 60))).max() < 4


def test_time_orders_the_series_and_ties_are_one_step():
    model = Regression(40, outliers=[])
    data = model.data.with_columns(day=date(2020, 3, 1) - pl.duration(days=pl.col("obs") // 2))
    table = plo.lfo(model.refit, data, history=12, time="day")
    assert table["obs"].equals(table["day"]) and table["day"].is_sorted()
    starts = range(14, -1, -2)
    truth = [model.exact([i, i + 1], range(i + 2, 40)) for i in starts]
    assert errors_in_mcse(table, truth).max() < 4
    np.testing.assert_allclose(table["y"], [model.y[i : i + 2].sum() for i in starts])


def test_it_resumes_after_a_failure(model, tmp_path):
    def fragile(keys):
        if keys["obs"][0] > 15:
            raise RuntimeError("diverged")
        return model.refit(keys)

    failure = pytest.raises(RuntimeError, match=r"steps before observation \d+")
    with plo.Config(spill_dir=tmp_path), failure as caught:
        plo.lfo({"a": fragile}, model.data, history=15)
    table = plo.lfo({"a": model.refit}, model.data, history=15, resume=caught.value.partial)
    assert len(model.calls) == table["method"].eq("refit").sum()
    whole = plo.lfo({"a": model.refit}, model.data, history=15)
    assert_same(table.drop("pareto_k_original"), whole.drop("pareto_k_original"), 0)


def test_only_equal_tasks_are_compared(model):
    table = plo.lfo({"a": model.refit, "b": model.refit}, model.data, history=50)
    assert plo.compare(table)["elpd_diff"].to_list() == [0, 0]
    with pytest.raises(plo.InputError, match="different tasks"):
        plo.compare({"lfo": table.filter(model="a"), "loo": model.loo()[50:]})
    with pytest.raises(plo.InputError, match="not for leaving one out"):
        plo.reloo(table, {"a": model.refit})


def test_mistakes_are_found_before_any_refit(model):
    for data, options, message in [
        (model.data, {"history": 60}, "series of 60 steps"),
        (model.data, {"history": 0}, "whole numbers from 1"),
        (model.data, {"history": 5, "time": "day"}, "time= needs the column 'day'"),
        (model.data.cast({"obs": pl.String}), {"history": 5}, "comes first"),
        (model.data, {"history": 5, "k_threshold": "high"}, "give a number"),
    ]:
        with pytest.raises(plo.InputError, match=message):
            plo.lfo(model.refit, data, **options)
    assert not model.calls
