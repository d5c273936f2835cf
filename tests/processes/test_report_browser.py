"""The report in Chromium, with no network."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

import polars_loo as plo

NAMES = ["</script><b>x", "=1+1", "[red]", "a_b & c%", "<!--<script>{{1}}\"'\\", "__proto__"]
WIDTHS = {"desktop": 1280, "phone": 360}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        stop = pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip
        stop("These tests need Chromium on the PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@contextmanager
def opened(browser, path, width=1280):
    """The page once it is drawn. Any request, error or warning fails the test."""
    problems = []
    with browser.new_context(viewport={"width": width, "height": 800}, offline=True) as context:
        context.route(lambda url: not url.startswith("file:"), lambda route: route.abort())
        page = context.new_page()
        page.on("request", lambda r: r.url == path.as_uri() or problems.append(r.url))
        page.on("console", lambda m: m.type in ("error", "warning") and problems.append(m.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        yield page
    assert problems == []


def column(page, number):
    return page.locator(f"#observations td:nth-child({number})").all_text_contents()


def pair_points(page):
    return page.locator("#pair-chart .role-mark.mark-symbol path")


@pytest.fixture(scope="module")
def sleepstudy(tmp_path_factory):
    models, data = ["M_2", "M_3", "M_3t"], plo.example("sleepstudy", "data")
    predictions = plo.predict(plo.example("sleepstudy", "predictive", models=models), data=data)
    posterior = plo.example("sleepstudy", "posterior", models="M_3")
    path = tmp_path_factory.mktemp("report") / "sleepstudy.html"
    return predictions, plo.report(predictions, path, predictions=predictions, posterior=posterior)


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_charts_draw_and_the_controls_work(browser, sleepstudy, width):
    pointwise, path = sleepstudy
    with opened(browser, path, width) as page:
        charts = page.locator(".chart").all()
        assert len(charts) == 7
        for chart in charts:
            assert chart.locator("svg .role-mark path").count() >= 3
            box = chart.locator("svg").bounding_box()
            assert box["height"] > 60 and box["x"] + box["width"] <= width
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        expect(page.locator("#pair-total")).to_contain_text("M_3t leads M_3 by 39.4")

        page.select_option("#model-a", label="M_2")
        expect(page.locator("#pair-total")).to_contain_text("M_3 leads M_2 by 14.8")
        differences = plo.diffs(pointwise, baseline="M_3").filter(model="M_2")
        largest = differences.sort(pl.col("elpd_diff").abs(), descending=True).head(30)
        assert column(page, 1) == largest["obs"].cast(str)[:15].to_list()
        assert column(page, 2)[0].replace("−", "-") == f"{largest['elpd_diff'][0]:.2f}"
        page.click("#next")
        assert column(page, 1) == largest["obs"].cast(str)[15:].to_list()

        page.fill("#search", "subject=332")
        expect(pair_points(page)).to_have_count(8)
        heading = page.locator("#observations th button").first
        heading.click()
        assert column(page, 1) == [str(obs) for obs in range(41, 49)]
        heading.click()
        assert column(page, 1)[0] == "48"
        page.fill("#search", "no such text")
        expect(page.locator("#count")).to_have_text("No observation matches.")
        expect(pair_points(page)).to_have_count(0)
        page.fill("#search", "")
        page.select_option("#against", label="Subject")
        expect(page.locator("#pair-chart")).to_contain_text("372")
        expect(pair_points(page)).to_have_count(144)


def test_names_stay_text(browser, tmp_path):
    rng, count = np.random.default_rng(0), len(NAMES)
    table = pl.concat(
        pl.DataFrame({"model": name, "obs": NAMES, "elpd": rng.normal(-5 * place, 1, count)})
        for place, name in enumerate(NAMES)
    ).with_columns(pareto_k=0.9, pit=pl.col("elpd").sin().abs())
    data = pl.DataFrame(
        {"obs": NAMES} | {column: [f"{name}!" for name in NAMES] for column in NAMES}
    )
    path = plo.report(table, tmp_path / "r.html", data=data, predictions=table, title=NAMES[0])
    with opened(browser, path) as page:
        assert page.title() == page.inner_text("h1") == NAMES[0]
        assert page.inner_text(".headline").startswith(f"{NAMES[0]} predicts best")
        assert page.locator("#comparison td:first-child").all_text_contents() == NAMES
        assert page.locator("#model-a option").all_text_contents() == NAMES
        assert page.locator("#observations th").all_text_contents()[-count:] == NAMES
        assert sorted(column(page, 1)) == sorted(NAMES)
        for chart in page.locator("#comparison .chart, #pair-chart, #reliability .chart").all():
            assert set(NAMES) <= set(chart.locator("text").all_text_contents())
        for name in NAMES:
            page.select_option("#against", label=name)
            page.fill("#search", name)
            assert column(page, 1) == [name]
        expect(pair_points(page)).to_have_count(1)
        page.fill("#search", NAMES[0])
        expect(page.locator("#pair-chart")).to_contain_text(NAMES[0])
        pair_points(page).hover()
        expect(page.locator("#vg-tooltip-element td.value").first).to_have_text(NAMES[0])
        assert page.locator("b:text-is('x')").count() == 0


def test_struct_keys_and_infinities(browser, tmp_path):
    keys = [{"site": "a", "day": day} for day in (1, 2, 10)]
    scores = {"fine": [-1, -2, -3.0], "broken": [-np.inf, -1, -1], "worse": [-np.inf] * 3}
    tables = {
        name: pl.DataFrame(
            {"obs": keys, "elpd": elpd, "pareto_k": [None, np.inf, 0.1]}, strict=False
        )
        for name, elpd in scores.items()
    }
    with opened(browser, plo.report(tables, tmp_path / "r.html"), WIDTHS["phone"]) as page:
        assert column(page, 1) == ["site=a, day=1", "site=a, day=10", "site=a, day=2"]
        assert column(page, 2) == ["∞", "−2.00", "−1.00"]
        assert column(page, 6) == ["", "0.10", "∞"]
        page.select_option("#model-a", label="worse")
        assert column(page, 2) == ["−∞", "−∞", "0.00"]
        page.fill("#search", "day=10")
        expect(pair_points(page)).to_have_count(1)


def test_a_thinned_report_draws_and_finds_its_outlier(browser, tmp_path):
    rng, n_obs = np.random.default_rng(0), 30_000
    elpd = rng.normal(-1, 0.1, (3, n_obs))
    elpd[2, 23_456] = -50
    tables = {
        f"m{number}": pl.DataFrame(
            {"obs": np.arange(n_obs), "elpd": own, "pareto_k": rng.normal(0.2, 0.2, n_obs)}
        )
        for number, own in enumerate(elpd - [[0], [0.1], [0.2]])
    }
    inked = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height)
        .data.filter((level, i) => i % 4 === 0 && level < 100).length"""
    with opened(browser, plo.report(tables, tmp_path / "r.html"), WIDTHS["phone"]) as page:
        canvases = page.locator("canvas").all()
        assert len(canvases) == 2 and all(canvas.evaluate(inked) > 5000 for canvas in canvases)
        assert page.evaluate("document.documentElement.scrollWidth") <= WIDTHS["phone"]
        expect(page.locator("#reliability")).to_contain_text("Thinned")
        page.select_option("#model-b", label="m2")
        assert column(page, 1)[0] == "23456"
