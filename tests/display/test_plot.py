import datetime as dt
import runpy
from xml.etree import ElementTree

import altair as alt
import numpy as np
import polars as pl
import pytest
import vl_convert
from support import ROOT

import polars_loo as plo
from polars_loo.display import plot

NAMES = ["</script><b>x", "=1+1", "[red]", "a_b & c%", "q\"'\\", "constructor", "a.b[0]"]
PAGES = runpy.run_path(str(ROOT / "docs" / "make_images.py"))


def points(chart):
    (rows,) = chart.to_dict(validate=False)["datasets"].values()
    return pl.DataFrame(rows, infer_schema_length=None)


def subtitle(chart):
    return " ".join(chart.title.subtitle)


def drawn_text(chart):
    """Validates the chart and renders it."""
    svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))
    return ["".join(node.itertext()) for node in svg.iter("{http://www.w3.org/2000/svg}text")]


def table(obs, models=("a", "b"), seed=0, **columns):
    rng, n = np.random.default_rng(seed), len(obs)
    return pl.concat(
        pl.DataFrame(
            {"model": model, "obs": obs, "elpd": rng.normal(-1 - i, 0.3, n)}
            | {"pareto_k": rng.uniform(0, 0.5, n), "pit": rng.uniform(size=n)}
            | {"y": np.arange(n) % 3.0, "q5": 0.5, "q50": 1.0, "q95": 1.5}
            | columns
        )
        for i, model in enumerate(models)
    )


@pytest.fixture(scope="module")
def roaches():
    return plo.loo(plo.example("roaches"), data=plo.example("roaches", "data"))


def test_compare_draws_the_intervals_and_flags_of_the_table(roaches):
    comparison = plo.compare(roaches)
    chart = plot.compare(comparison)
    rows = points(chart)
    assert rows["row"].to_list() == comparison["model"].to_list()
    low = comparison["elpd_diff"] - 2 * comparison["se_diff"]
    np.testing.assert_allclose(rows["difference_low2"], low, rtol=1e-5)
    np.testing.assert_allclose(
        rows["score_high1"], comparison["elpd"] + comparison["se"], rtol=1e-5
    )
    expected = {"|elpd_diff| < 4; 1 k_psis > 0.70", "−1.5 (3.7)", "elpd difference from M_4"}
    assert expected <= set(drawn_text(chart))


def test_comparisons_by_group_by_metric_and_with_an_impossible_model(roaches):
    grouped = plo.compare(roaches, by="senior")
    assert "senior=1 · M_3" in drawn_text(plot.compare(grouped))
    assert points(plot.weights(grouped))["weight"].sum() == pytest.approx(2, abs=1e-4)
    predictions = table([1, 2, 3]).with_columns(mean="pit")
    assert "rmse" in drawn_text(plot.compare(plo.compare(predictions, metric="rmse")))
    impossible = pl.concat([table([1, 2], ["a"]), table([1, 2], ["b"], elpd=[-np.inf, -1.0])])
    assert "−∞" in drawn_text(plot.compare(impossible))


def test_pareto_k_classes_follow_each_models_own_threshold():
    k = [0.1, 0.6, 0.8, 1.5, np.inf, None]
    few, many = (table(range(6), [f"S={n}"], pareto_k=k, n_draws=n) for n in (100, 4000))
    chart = plot.pareto_k(pl.concat([few, many]))
    rows = points(chart).sort("panel", "x")
    bad, worse = "above the threshold", ["above 1", "infinite (at the top)"]
    assert rows["kind"].to_list() == ["good", bad, bad, *worse, "good", "good", bad, *worse]
    assert rows["limit"].unique().sort().to_list() == [0.5, 0.7]
    assert rows["y"][4] > 1.5 and rows["k"][4] == "∞"
    assert "2 estimates with no k" in subtitle(chart)


def test_diffs_are_those_of_the_verb_with_the_outlier_labelled(roaches):
    chart = plot.diffs(roaches, baseline="M_3", models="M_4", x="sqrt_roach1")
    rows = points(chart).sort(pl.col("observation").cast(int))
    differences = plo.diffs(roaches, baseline="M_3")
    expected = differences.filter(model="M_4").sort("obs")["elpd_diff"]
    np.testing.assert_allclose(rows["y"], expected, rtol=1e-5)
    assert rows.filter(pl.col("kind") != "reliable")["tag"].to_list() == ["261"]
    again = points(plot.diffs(differences, models="M_4")).sort("x")
    np.testing.assert_allclose(again["y"], expected, rtol=1e-5)


def test_an_infinite_difference_is_drawn_at_the_edge():
    pair = pl.concat([table([1, 2, 3], ["a"]), table([1, 2, 3], ["b"], elpd=[-np.inf, -2, -3.0])])
    rows = points(plot.diffs(pair)).sort("y")
    assert rows["kind"][0] == "infinite (at the edge)" and rows["elpd_diff"][0] == "−∞"


def test_a_million_points_are_thinned_but_no_flagged_or_extreme_one_is_lost():
    rng = np.random.default_rng(0)
    k = rng.normal(0.05, 0.2, 1_000_000)
    chart = plot.pareto_k(pl.LazyFrame({"obs": np.arange(len(k)), "pareto_k": k}))
    kept = set(points(chart)["x"])
    flagged = np.flatnonzero(k > 0.7)
    assert {*flagged, *np.argsort(k)[:500]} <= kept
    assert 2_500 < len(kept) - len(flagged) <= 5_000
    assert f"Thinned to {len(kept):,} of 1,000,000 points: every flagged" in subtitle(chart)


def test_a_cap_on_flagged_points_is_stated_and_spares_a_panel_with_few():
    many = table(range(1000), ["many"], pareto_k=np.linspace(0.8, 3, 1000))
    few = table(range(1000), ["few"], pareto_k=[0.9] * 7 + [0.1] * 993)
    chart = plot.pareto_k(pl.concat([many, few]), max_flagged=100)
    flagged = points(chart).filter(pl.col("kind") != "good")
    assert flagged.filter(panel="few").height == 7 and flagged["y"].max() == 3
    assert flagged.height <= 100
    assert f"{flagged.height} of the 1,007 flagged points" in subtitle(chart)


def test_thinning_keeps_the_outliers_of_differences_intervals_and_pits():
    rows = table(np.arange(20_000))
    odd = (pl.col("obs") == 12_345) & (pl.col("model") == "b")
    rows = rows.with_columns(
        elpd=pl.when(odd).then(-9.0).otherwise("elpd"),
        q50=pl.when(odd).then(9.0).otherwise("q50"),
        pit=pl.when(odd).then(1e-12).otherwise("pit"),
    )
    for draw in plot.diffs, plot.intervals, plot.pit_ecdf, plot.pit_qq:
        chart = draw(rows, max_points=400)
        assert "12345" in points(chart)["observation"] and "Thinned" in subtitle(chart)


def test_pit_plots_show_the_test_and_its_points():
    pits = pl.DataFrame({"obs": range(60), "pit": np.linspace(0.3, 0.7, 60)})
    curve = plo.pit_ecdf(pits)
    rows = points(plot.pit_ecdf(pits)).sort("x")
    np.testing.assert_allclose(rows["y"], curve["ecdf"] - curve["pit"], atol=1e-5)
    np.testing.assert_allclose(rows["upper"], curve["upper"] - curve["pit"], atol=1e-5)
    assert curve["highlighted"].any()
    assert (rows["kind"] == "drives the rejection").equals(curve["highlighted"])
    assert rows["panel"][0] == "model (p < 0.0001)"
    np.testing.assert_allclose(points(plot.pit_qq(curve)).sort("x")["y"], pits["pit"], atol=1e-5)
    assert points(plot.pit_histogram(pits, bins=4))["n"].to_list() == [0, 30, 30, 0]
    grouped = plo.pit_ecdf(pits.with_columns(half=pl.col("obs") % 2), by="half")
    assert points(plot.pit_ecdf(grouped))["panel"].n_unique() == 2


def test_intervals_mark_the_observations_outside():
    chart = plot.intervals(table([1, 2, 3], ["a"]))
    rows = points(chart).sort("x")
    assert "66.7% in a" in subtitle(chart)
    assert rows["kind"].to_list() == ["observed, outside", "observed, inside", "observed, outside"]


def checks(replicated, **columns):
    row = {"model": "m", "statistic": "s", "observed": 1.0, "p_value": 0.5} | columns
    return pl.DataFrame(row | {"replicated": [list(replicated)]})


def test_ppc_bins_follow_a_lattice_and_survive_constant_or_missing_draws():
    shares = points(plot.ppc(checks(np.repeat(np.arange(50) / 262, 10))))["share"]
    np.testing.assert_allclose(shares, 1 / 25)
    constant = plot.ppc(checks([2.0, 2.0, np.nan]))
    assert points(constant)["share"].to_list() == [1]
    assert "Left out: 1 replication" in subtitle(constant)


def test_trace_and_forest_read_wide_and_long_draws_alike():
    long = plo.example("eight_schools", "posterior", models="hierarchical")
    wide = long.pivot("parameter", index=["model", "chain", "draw"], values="value")
    for draw in plot.trace, plot.forest:
        charts = [draw(rows, parameters=["tau", "theta"]) for rows in (long, wide.reverse().lazy())]
        assert points(charts[0]).equals(points(charts[1]))
    row = points(plot.forest(long, parameters="tau")).row(0, named=True)
    expected = np.quantile(wide["tau"], [0.05, 0.5, 0.95])
    np.testing.assert_allclose([row["q5"], row["q50"], row["q95"]], expected, rtol=1e-5)
    thinned = plot.trace(long, parameters="tau", max_points=400)
    assert points(thinned).height <= 400 and "Thinned" in subtitle(thinned)
    assert points(thinned)["value"].max() == pytest.approx(wide["tau"].max(), rel=1e-5)


def test_names_are_drawn_as_they_are():
    covariate = 'x"\\ [a].b</script>'
    rows = table(NAMES, NAMES, pareto_k=np.linspace(0.8, 3, len(NAMES)))
    rows = rows.with_columns(pl.col("y").alias(covariate))
    draws = pl.DataFrame({"parameter": NAMES * 2, "value": np.arange(14.0)})
    draws = dict.fromkeys(NAMES, draws)
    replicated = pl.concat(checks([1.0, 2.0], model=name, statistic=name) for name in NAMES)
    for chart in (
        plot.compare(rows),
        plot.weights(rows),
        plot.pareto_k(rows),
        plot.pareto_k(rows, models=NAMES[0], x=covariate, n_labels=7),
        plot.diffs(rows),
        plot.intervals(rows, models=NAMES[0]),
        plot.forest(draws),
        plot.trace(draws, models=NAMES[0]),
    ):
        assert set(NAMES) <= set(drawn_text(chart))
    for name in covariate, "constructor":
        along = rows.with_columns(pl.col("y").alias(name))
        assert name in drawn_text(plot.diffs(along, x=name, models=NAMES[1]))
    for chart in plot.pit_ecdf(rows), plot.pit_qq(rows), plot.pit_histogram(rows):
        assert set(NAMES) <= {text.split(" (p ")[0] for text in drawn_text(chart)}
    assert {f"{name} · {name} (p = 0.500)" for name in NAMES} <= set(
        drawn_text(plot.ppc(replicated))
    )


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        ([{"site": "a", "day": day} for day in range(40)], "site=a, day=0"),
        ([dt.date(2020, 1, 1), dt.date(2020, 2, 1)], "2020-01-01"),
        ([dt.datetime(2020, 1, day, tzinfo=dt.UTC) for day in (1, 2)], "2020-01-01 00:00:00+00:00"),
        ([2**62, 2**62 + 1], str(2**62)),
        (pl.Series(["x\x1b\n", "\uffff"], dtype=pl.Categorical), "x\\x1b\\n"),
        ([False, True], "False"),
        ([0.5], "0.5"),
    ],
)
def test_any_key_names_its_point(keys, first):
    chart = plot.diffs(table(keys))
    assert first in points(chart)["observation"] and points(chart).height == len(keys)
    assert "elpd difference" in drawn_text(chart)


def test_covariates_come_from_data_and_missing_ones_are_counted():
    data = pl.DataFrame({"obs": [3, 2, 1], "dose": [30.0, None, 10.0], "who": ["c", "b", "a"]})
    chart = plot.pareto_k(table([1, 2, 3], ["m"]), x="dose", label="who", data=data)
    assert points(chart)["x", "name"].rows() == [(10, "a"), (30, "c")]
    assert "1 point without a finite x" in subtitle(chart)


def test_an_arrow_stream_is_read_once():
    rows = table([1, 2, 3])
    for draw in plot.compare, plot.weights, plot.diffs, plot.pit_ecdf:
        assert points(draw(rows.to_arrow().to_reader())).equals(points(draw(rows)))


def test_charts_can_be_restyled_and_combined():
    rows = table([1, 2, 3])
    both = (plot.weights(rows) & plot.pareto_k(rows, width=100)).configure_axis(titleFontSize=20)
    assert isinstance(both, alt.VConcatChart) and both.vconcat[1].spec.width == 100
    assert 'font-size="20px"' in vl_convert.vegalite_to_svg(both.to_dict())


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda t: plot.pareto_k(t, x="dose"), "x= names 'dose'.*no such column.*Pass data="),
        (lambda t: plot.pareto_k(t, models="c"), "models='c' is not known"),
        (lambda t: plot.pareto_k(t, width=0), "width=0"),
        (lambda t: plot.pareto_k(t.clear()), "empty"),
        (lambda t: plot.pareto_k(t.with_columns(pareto_k=None)), "No row has a Pareto k"),
        (lambda t: plot.pareto_k(plo.example("eight_schools")), "not draws"),
        (lambda t: plot.diffs(t.filter(model="a")), "no model besides 'a'"),
        (lambda t: plot.diffs(t, baseline="c"), "baseline='c'"),
        (lambda t: plot.diffs(t.head(5)), "different observations"),
        (lambda t: plot.intervals(t.drop("q5")), "plo.predict"),
        (lambda t: plot.compare(plo.summary(t)), "'elpd_diff'.*plo.compare"),
        (lambda t: plot.weights(plo.compare(t, weights=None)), "weights=None"),
        (lambda t: plot.ppc(t), "plo.ppc"),
        (lambda t: plot.forest(pl.DataFrame({"mu": [1.0]}), parameters="nu"), "'nu'.*'mu'"),
    ],
)
def test_bad_input_names_the_remedy(draw, message):
    with pytest.raises(plo.InputError, match=message):
        draw(table([1, 2, 3]))


@pytest.mark.parametrize("page", PAGES["PAGES"], ids=lambda page: page.stem)
def test_illustrated_pages_show_what_their_code_gives(page):
    pictures = []
    text = PAGES["refreshed"](page, lambda chart, path: pictures.append(path))
    assert text == page.read_text(encoding="utf-8"), "Run python docs/make_images.py"
    assert len(pictures) == text.count("![") > 0 and all(path.exists() for path in pictures)
