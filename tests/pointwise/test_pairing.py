"""Nothing is paired by position without evidence, on any route."""

import numpy as np
import polars as pl
import pytest
import xarray as xr
from conjugate import Regression
from polars import col
from support import assert_same, difference, fault, long_table, normal_log_lik, shuffled

import polars_loo as plo

ARRAY = normal_log_lik(30, 250)
TABLE = long_table(ARRAY)
ROWS = plo.loo({"a": fault("rows_a"), "b": fault("rows_b")}, r_eff=1)


@pytest.mark.parametrize("unmatched", ["raise", "drop"])
def test_positions_of_different_counts_are_not_paired(unmatched):
    with pytest.raises(plo.InputError, match=r"only positions.*with_columns\(obs=ids\)") as caught:
        plo.compare(ROWS, unmatched=unmatched)
    assert "unmatched=" not in str(caught.value)
    ids = pl.Series([i for i in range(1, 111) if i not in (4, 11, 12, 41)])
    real = {
        "a": ROWS.filter(model="a"),
        "b": ROWS.filter(model="b").sort("obs").with_columns(obs=ids),
    }
    assert difference(real, unmatched="drop") == (-7.176491, 1.844598)


def test_the_response_can_confirm_positions():
    y = np.random.default_rng(0).normal(size=30)
    scores = {"a": plo.loo(ARRAY, y=y), "b": plo.loo(ARRAY[..., :26] - 0.5, y=y[:26])}
    assert plo.compare(scores, unmatched="drop")["elpd_diff"][1] == pytest.approx(-13)
    scores["b"] = plo.loo(np.delete(ARRAY, 3, axis=2), y=np.delete(y, 3))
    with pytest.raises(plo.InputError, match="only positions"):
        plo.compare(scores, unmatched="drop")


def test_one_data_table_for_both_fits_confirms_nothing():
    data = pl.DataFrame({"obs": range(30), "y": np.arange(30.0)})
    fits = {"a": TABLE, "b": long_table(np.delete(ARRAY, 3, axis=2))}
    with pytest.raises(plo.InputError, match="only positions"):
        plo.compare(plo.loo(fits, data=data), unmatched="drop")


@pytest.mark.parametrize("lost", [[], [7]], ids=["whole", "with a gap"])
def test_dropping_does_not_hide_an_offset(lost):
    from_zero = plo.loo(ARRAY).filter(~col("obs").is_in(lost))
    both = {"a": from_zero, "b": plo.loo(TABLE.with_columns(col("obs") + 1))}
    with pytest.raises(plo.InputError, match="only positions" if lost else "offset of 1"):
        plo.compare(both, unmatched="drop")


def test_renumbered_rows_do_not_get_the_covariates_of_others():
    data = pl.DataFrame(
        {"y": np.arange(32.0), "name": [f"n{i}" for i in range(32)]}
    ).with_row_index("obs")
    fitted = data.filter(~col("obs").is_in([0, 3]))
    groups = {
        "log_likelihood": xr.Dataset({"y_observed": (("chain", "draw", "i"), ARRAY)}),
        "observed_data": xr.Dataset({"y_observed": ("i", fitted["y"].to_numpy())}),
    }
    trace = xr.DataTree.from_dict(groups)
    for given, words in (data, "have different y"), (data.drop("y"), "only numbers its 30"):
        with pytest.raises(plo.InputError, match=words):
            plo.loo(trace, data=given)
    renumbered = fitted.drop("obs").with_row_index("obs")
    assert plo.loo(trace, data=renumbered)["name"].equals(fitted["name"])
    original = renumbered.with_columns(col("y").exp())
    with pytest.raises(plo.InputError, match=r'y=pl.col\("y"\).log\(\)'):
        plo.loo(trace, data=original)
    np.testing.assert_allclose(plo.loo(trace, data=original, y=col("y").log())["y"], fitted["y"])


@pytest.mark.parametrize("verb", [plo.loo, plo.waic])
def test_masked_rows_win_nothing(verb):
    scores = verb(
        {"a": fault("masked_a"), "b": fault("masked_b")}, **{"r_eff": 1} if verb is plo.loo else {}
    )
    with pytest.warns(plo.ComparisonWarning, match="'b' has a log-likelihood of exactly 0"):
        table = plo.compare(scores)
        assert verb is plo.waic or difference(scores) == (-3.890567, 2.945762)
        assert plo.weights(scores)["model"][0] == "a"
    assert table["model", "n_obs"].rows() == [("a", 28), ("b", 28)]
    assert "12 masked" in table["diag_elpd"][1]
    assert plo.summary(scores)["n_obs"].to_list() == [40, 28]


def test_padding_does_not_count_as_observations():
    fits = {"a": ARRAY, "b": ARRAY * 1.2}
    padded = {name: np.pad(array, [(0, 0), (0, 0), (0, 90)]) for name, array in fits.items()}
    assert_same(plo.compare(plo.loo(padded)), plo.compare(plo.loo(fits)), 1e-9)


REORDERED = {
    "sort_by": col("log_lik").sort_by("chain", "draw"),
    "sort": col("log_lik").sort() + 1,
    "reverse": col("log_lik").reverse(),
    "shuffle": col("log_lik").shuffle(0),
    "sample": col("log_lik").sample(fraction=1, shuffle=True),
    "gather": col("log_lik").gather(col("draw").arg_sort()),
    "shift": col("log_lik").shift(fill_value=0),
    "top_k": col("log_lik").top_k(1000),
}


@pytest.mark.parametrize("how", REORDERED)
def test_values_are_not_reordered_without_their_labels(how):
    with pytest.raises(plo.InputError, match="not reordered alike"):
        REORDERED[how].loo.rhat()


def test_values_may_be_changed_in_place_or_reordered_with_their_labels():
    groups, value = shuffled(TABLE).sort("obs").group_by("obs", maintain_order=True), col("log_lik")
    labels = {name: col(name).reverse() for name in ("chain", "draw")}
    for rhat in (value * (value.count() > 0)).loo.rhat(), value.reverse().loo.rhat(**labels):
        assert_same(groups.agg(rhat), groups.agg(value.loo.rhat()), 1e-9)


LOSSES = {
    "worst": col("log_lik") < col("log_lik").quantile(0.1).over("obs"),
    "last": col("draw") >= 200,
    "chain": col("chain") == 3,
}


@pytest.mark.parametrize(
    "labels", [{}, {"chain": None, "draw": None}], ids=["ordered", "unordered"]
)
@pytest.mark.parametrize("loss", LOSSES)
def test_an_observation_that_lost_draws_is_never_reliable(loss, labels):
    table = TABLE.remove((col("obs") == 5) & LOSSES[loss])
    scores = table.group_by("obs").agg(col("log_lik").loo.psis(**labels)).unnest("log_lik")
    assert scores.filter(note="draws missing")["obs", "reliable"].rows() == [(5, False)]
    for draws in table, table.group_by("obs").agg("log_lik"):
        with pytest.raises(plo.InputError, match="observation 5"):
            plo.loo(draws.lazy(), **labels).filter(obs=5).collect()


def test_draws_that_all_observations_lack_are_no_fault():
    table = TABLE.filter(col("draw") % 7 != 3)
    assert_same(
        table.group_by("obs").agg(col("log_lik").loo.psis()).unnest("log_lik").sort("obs"),
        plo.loo(table).drop("model"),
    )
    alone = table.filter(obs=5).select(col("log_lik").loo.psis()).unnest("log_lik")
    assert alone["note"].item() == "draws missing"


def test_time_as_text_must_be_beyond_doubt():
    model = Regression(outliers=())
    dates = pl.date_range(pl.date(2020, 1, 1), pl.date(2022, 6, 1), "1mo", eager=True)

    def forecast(times):
        return plo.lfo(model.refit, model.data.with_columns(t=times), history=20, time="t").drop(
            "t"
        )

    assert_same(forecast(dates.dt.strftime("%Y-%m-%d")), forecast(dates))
    for text in "%d/%m/%Y", "%b %Y", "%Y-%-m-%-d":
        with pytest.raises(plo.InputError, match="to_date"):
            forecast(dates.dt.strftime(text))
    with pytest.raises(plo.InputError, match="NaN for observation 3"):
        forecast(pl.Series(np.where(np.arange(30) == 3, np.nan, np.arange(30.0))))


LAZY = {
    "group": lambda data: plo.loo(TABLE.lazy(), data=data, group="g"),
    "folds": lambda data: plo.kfold(TABLE.lazy(), folds=data.select("obs", fold="g")),
    "by": lambda data: plo.summary(plo.loo(TABLE).lazy(), data=data, by="g"),
    "jacobian": lambda data: plo.jacobian(plo.loo(TABLE).lazy(), "g", data=data),
    "ppc": lambda data: plo.ppc(
        TABLE.lazy().rename({"log_lik": "y_rep"}), col("y").sum(), data=data, y="g"
    ),
}


@pytest.mark.parametrize("use", LAZY)
def test_lazy_data_is_read_at_each_collect(use, tmp_path):
    def write(n):
        pl.select(obs=pl.int_range(30), g=pl.int_range(30) % n).write_csv(tmp_path / "data.csv")

    write(3)
    (lazy := LAZY[use](pl.scan_csv(tmp_path / "data.csv"))).collect()
    write(8)
    assert_same(lazy, LAZY[use](pl.read_csv(tmp_path / "data.csv")))


@pytest.mark.parametrize(
    "call",
    [plo.loo, plo.compare, plo.bayes_factors, lambda d: plo.mix(TABLE, d, y_rep="log_lik")],
    ids=["loo", "compare", "bayes_factors", "mix"],
)
def test_names_that_are_equal_as_text_lose_no_model(call):
    value = {plo.loo: ARRAY, plo.compare: plo.loo(ARRAY)}.get(call, 0.5)
    with pytest.raises(plo.InputError, match="must differ as text"):
        call({1: value, "1": value})
