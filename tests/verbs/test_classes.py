"""Predictions, metrics and calibration of classes."""

import numpy as np
import polars as pl
import pytest
from support import assert_same, long_table

import polars_loo as plo

N, RNG = 90, np.random.default_rng(0)
Y = RNG.choice(3, N, p=[0.6, 0.3, 0.1])
SEEN = np.bincount(Y) + 1
P = RNG.dirichlet(SEEN, (4, 1000))
LOG_LIK = np.log(P[..., Y])
Y_REP = (RNG.random((4, 1000, N, 1)) > P.cumsum(axis=-1)[:, :, None]).sum(axis=-1)
DATA = pl.DataFrame({"obs": range(N), "y": Y, "g": np.arange(N) % 2})
EXACT = (SEEN - np.eye(3)[Y]) / (SEEN.sum() - 1)
NAMES = pl.Enum(["bus", "car", "bike"])


def test_classes_get_the_metrics_of_classes():
    predictions = plo.predict(LOG_LIK, Y_REP, data=DATA, outcome="classes")
    pairs = predictions["class_probabilities"].explode().struct.unnest()
    assert pairs["class"][:3].to_list() == [0, 1, 2]
    assert pairs["p"].to_numpy() == pytest.approx(EXACT.ravel(), abs=0.04)
    found = plo.metrics(predictions).row(0, named=True)
    assert found["accuracy"] == pytest.approx((Y == 0).mean())
    assert found["brier"] == pytest.approx(((EXACT - np.eye(3)[Y]) ** 2).sum() / N, abs=0.005)
    assert found["log_score"] == pytest.approx(np.log(EXACT[range(N), Y]).mean(), abs=0.002)
    assert [found[name] for name in ("rmse", "mae", "r2", "crps")] == [None] * 4
    assert plo.compare(predictions, metric="brier")["value"].item() == found["brier"]
    with pytest.raises(plo.InputError, match="does not apply to classes"):
        plo.compare(predictions, metric="rmse")
    draws = long_table(LOG_LIK, y_rep=Y_REP * 1.0).lazy()
    assert_same(plo.predict(draws, data=DATA, outcome="classes"), predictions, 1e-9)


@pytest.mark.parametrize("first", [0, 1])
def test_an_enum_is_classes_however_the_draws_count_them(first):
    data = DATA.with_columns(y=NAMES.categories.gather(Y).cast(NAMES))
    predictions = plo.predict(LOG_LIK, Y_REP + first, data=data)
    assert set(predictions["predicted_class"]) == {"bus"}
    coded = plo.predict(LOG_LIK, Y_REP, data=DATA, outcome="classes")
    for verb in plo.metrics, plo.calibration:
        assert_same(verb(predictions, by="g"), verb(coded, by="g"))


def test_codes_that_do_not_match_are_refused():
    with pytest.raises(plo.InputError, match="class 0, which y_rep never takes"):
        plo.predict(LOG_LIK, Y_REP + 1, data=DATA, outcome="classes")
    with pytest.raises(plo.InputError, match="whole numbers"):
        plo.predict(LOG_LIK, Y_REP, data=DATA.with_columns(pl.col("y") / 3), outcome="classes")
    with pytest.raises(plo.InputError, match="from 0 or from 1"):
        plo.predict(LOG_LIK, Y_REP * 2, data=DATA.with_columns(y=pl.lit("bus", NAMES)))


def test_calibration_names_the_test_that_it_chose():
    def chosen(predictions, **options):
        table = plo.calibration(predictions, **options)
        assert plo.pit_ecdf(predictions, **options)["p_value"][0] == table["p_value"].item()
        assert not table["rejected"].item()
        return table["test"].item()

    for outcome in "classes", "ordered":
        assert chosen(plo.predict(LOG_LIK, Y_REP, data=DATA, outcome=outcome)) == outcome
    counts = plo.predict(LOG_LIK, Y_REP, data=DATA)
    assert chosen(counts) == "pot+piet+shape"
    assert chosen(counts["obs", "pit"]) == chosen(counts, test="pot") == "pot"
    log_lik = np.log(np.where(Y == 0, P[..., :1], 1 - P[..., :1]))
    binary = plo.predict(log_lik, 1 * (Y_REP == 0), data=DATA.with_columns(y=pl.col("y") == 0))
    assert chosen(binary) == "binary"


def test_a_report_takes_classes(tmp_path):
    predictions = plo.predict(LOG_LIK, Y_REP, data=DATA, outcome="ordered")
    page = plo.report(predictions, tmp_path / "report.html", predictions=predictions)
    assert "not rejected" in page.read_text()
