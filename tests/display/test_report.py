import html
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import polars as pl
import pytest

import polars_loo as plo
from polars_loo.display.cells import fixed


def scores(n_obs, shifts, *, noise=0.1, **columns):
    rng = np.random.default_rng(1)
    return pl.concat(
        pl.DataFrame({"model": f"m{number}", "obs": np.arange(n_obs)}).with_columns(
            **{"elpd": pl.Series(shift - 2 + noise * rng.normal(size=n_obs))} | columns
        )
        for number, shift in enumerate(shifts)
    )


@pytest.fixture
def page(tmp_path):
    return lambda table, **options: plo.report(table, tmp_path / "r.html", **options).read_text(
        encoding="utf-8"
    )


def finding(page):
    section = re.search(r'<section id="finding">(.*?)</section>', page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", section)).split())


def pair_data(page):
    return json.loads(re.search(r'id="pair-data">(.*?)</script>', page, re.DOTALL)[1])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (scores(200, [0, -0.5]), ["m0 predicts best.", "None of the checks", "Prefer m0"]),
        (scores(200, [0, -0.01], noise=0.01), ["too close", "under 4", "Do not choose"]),
        (scores(200, [0, 0], noise=2), ["is uncertain", "Do not choose"]),
        (scores(30, [0, -0.5]), ["only 30 observations"]),
        (scores(200, [0, 0], noise=0), ["m0 and m1 predict equally well"]),
        (scores(200, [0, -1], pareto_k=0.9), ["m0 (200 k_psis > 0.70)", "plo.moment_match"]),
        (scores(200, [0, -np.inf]), ["m0 predicts best.", "no probability at all"]),
        (scores(200, [-np.inf, -np.inf]), ["No model can be ranked"]),
        (scores(200, [0]), ["m0 is the only model"]),
        (scores(1, [0, -5]), ["only 1 observation."]),
    ],
)
def test_the_finding_fits_the_comparison(page, table, expected):
    words = finding(page(table))
    assert [phrase for phrase in expected if phrase not in words] == []


def test_the_finding_is_about_the_best_two_whatever_the_baseline(page):
    table = scores(200, [0, -0.5, -1])
    text = page(table, baseline="m2")
    lead = -plo.compare(table)["elpd_diff"][1]
    assert f"It scores {lead:.1f} more than m1" in finding(text)
    assert pair_data(text)["picked"] == [0, 2]


def test_a_warning_of_the_comparison_reaches_author_and_reader(page):
    target = pl.when(pl.col("model") == "m0").then(pl.lit("loo")).otherwise(pl.lit("kfold(5)"))
    with pytest.warns(plo.ComparisonWarning) as caught:
        text = page(scores(200, [0, -1], target=target))
    assert len(caught) == 1 and "cross-validated differently" in finding(text)


def test_reports_on_threads_keep_their_warnings_apart(tmp_path):
    target = pl.when(pl.col("model") == "m0").then(pl.lit("loo")).otherwise(pl.lit("kfold(5)"))
    plain, mixed = scores(200, [0, -1]), scores(200, [0, -1], target=target)

    def is_cautioned(number):
        path = plo.report([plain, mixed][number % 2], tmp_path / f"{number}.html")
        return "cross-validated differently" in finding(path.read_text(encoding="utf-8"))

    def keep_warning():
        while not done.is_set():
            plo.compare(mixed, weights=None)

    done = threading.Event()
    with pytest.warns(plo.ComparisonWarning), ThreadPoolExecutor(4) as pool:
        pool.submit(keep_warning)
        try:
            assert list(pool.map(is_cautioned, range(6))) == [False, True] * 3
        finally:
            done.set()


def subsampled():
    return plo.loo_subsample(plo.example("sleepstudy", models=["M_1", "M_1t", "M_2t"]), n=50)


def ruled_out():
    impossible = (pl.col("obs") == 3) & (pl.col("model") != "m0")
    return scores(200, [0, -1, -2]).with_columns(
        elpd=pl.when(impossible).then(-np.inf).otherwise("elpd")
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: scores(200, [0, -0.01, -1]).sample(fraction=1, shuffle=True, seed=0),
        lambda: scores(1, [0, -1, -2]),
        ruled_out,
        subsampled,
    ],
)
def test_the_totals_of_every_pair_are_those_of_compare(page, make):
    table = make()
    pairs = pair_data(page(table))
    models = [model["name"] for model in pairs["models"]]
    for (a, better), (b, worse) in combinations(enumerate(models), 2):
        row = plo.compare(table, baseline=better).filter(model=worse).row(0, named=True)
        expected = [fixed(-row["elpd_diff"]), fixed(row["se_diff"]), row["diag_diff"] or ""]
        assert pairs["totals"][a][b - a - 1] == expected


def test_checks_appear_only_with_their_inputs_and_feed_the_finding(page):
    table = scores(200, [0, -1], pit=0.4 + pl.col("obs") / 1000)
    assert not re.search('id="(calibration|convergence|reliability)"', page(table))
    stuck = pl.DataFrame({"chain": np.repeat([1, 2], 50), "draw": np.tile(np.arange(50), 2)})
    stuck = stuck.with_columns(mu=10 * pl.col("chain") + pl.col("draw").sin())
    words = finding(page(table, predictions=table, posterior={"m1": stuck}))
    assert "test rejects m0 and m1" in words and "m0 is itself miscalibrated" in words
    assert "has not converged for m1" in words


def test_a_lazy_table_is_computed_once(page):
    seen = []
    table = scores(50, [0, -1])
    lazy = table.lazy().map_batches(lambda rows: seen.append(rows.height) or rows)
    assert pair_data(page(lazy)) == pair_data(page(table))
    assert sum(seen) == 100


def test_only_columns_that_describe_the_observations_are_carried(page):
    table = scores(5, [0, -1], dose=pl.col("obs") * 2, mean=pl.col("model").hash()).reverse()
    data = pl.DataFrame({"obs": [4, 3, 2, 1, 0], "site": list("edcba")})
    columns = {c["name"]: c["text"] for c in pair_data(page(table, data=data))["columns"]}
    assert columns == {"observation": list("01234"), "dose": list("02468"), "site": list("abcde")}


def test_data_is_matched_on_a_key_of_another_name(page):
    draws, data = (plo.example("eight_schools", t).rename({"obs": "id"}) for t in ("draws", "data"))
    text = page(plo.loo(draws).to_arrow().to_reader(), data=data.reverse())
    columns = {c["name"]: c["text"] for c in pair_data(text)["columns"]}
    assert columns["school"] == list("ABCDEFGH") and "id" not in columns


def test_a_large_report_is_small_and_holds_what_separates_each_pair(page):
    n_obs, rng = 25_000, np.random.default_rng(2)
    table = scores(n_obs, -0.01 * np.arange(8)).with_columns(
        pareto_k=pl.Series(rng.uniform(0, 1, 8 * n_obs))
    )
    data = pl.DataFrame({"obs": np.arange(n_obs)}).with_columns(text=pl.lit("long " * 100))
    text = page(table, data=data)
    assert len(text.encode()) < 5e6
    pairs = pair_data(text)
    held = set(map(int, pairs["columns"][0]["text"]))
    claim = re.search(r"holds ([\d,]+) of the 25,000 observations: the (\d+) on", pairs["note"])
    assert claim[1] == f"{len(held):,}"
    for a, b in combinations(table["elpd"].to_numpy().reshape(8, -1), 2):
        assert set(np.argsort(-abs(a - b))[: int(claim[2])]) <= held
    row = plo.compare(table, baseline="m2").filter(model="m5").row(0, named=True)
    assert pairs["totals"][2][2][:2] == [f"{-row['elpd_diff']:.1f}", f"{row['se_diff']:.1f}"]


def test_bad_input_writes_nothing(tmp_path):
    table, path = scores(5, [0, -1]), tmp_path / "r.html"
    for arguments, options, message in [
        ((table, tmp_path), {}, "is a folder"),
        ((table, tmp_path / "no" / "r.html"), {}, "does not exist"),
        ((table, path), {"baseline": "x"}, "not among the models"),
        ((table, path), {"predictions": table}, "plo.predict"),
        ((table, path), {"data": pl.DataFrame({"obs": range(1, 6)})}, "offset of 1"),
        ((table.head(9), path), {}, "different observations"),
        ((plo.example("eight_schools"), path), {}, "not draws"),
    ]:
        with pytest.raises(plo.InputError, match=message):
            plo.report(*arguments, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("order", ["model", "obs", "elpd"])
def test_a_table_in_several_spilled_parts_gives_the_same_page(page, order, tmp_path):
    k = (pl.col("obs") % 97) / 100
    table = scores(20_000, [0, -0.1, 0.1], pareto_k=k).sort(order, maintain_order=True)
    for number, rows in enumerate(table.iter_slices(7_000)):
        rows.write_parquet(tmp_path / f"{number}.parquet")
    with plo.Config(memory_budget="1MB"):
        spilled = page(pl.scan_parquet(tmp_path / "*.parquet"))
    assert pair_data(spilled) == pair_data(page(table))


def test_a_column_may_be_called_self(page):
    table = scores(3, [0, -1]).with_columns((pl.col("obs") * 2).alias("self"))
    column = pair_data(page(table))["columns"][1]
    assert (column["name"], column["text"]) == ("self", ["0", "2", "4"])
