"""The size of a report on 20 models × 1,000,000 observations, and the time it takes to open.

Needs Chromium on the PATH. Prints a Markdown table.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

import polars_loo as plo

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def write_pointwise(folder: Path, n_models: int, n_obs: int) -> pl.DataFrame:
    """Normal models of heavy-tailed data, with 0.1% of k above 0.7. Returns the data."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=n_obs)
    y = x + rng.standard_t(5, n_obs)
    for number in range(n_models):
        scale = 1.2 + 0.02 * number
        residual = y - x + rng.normal(0, 0.1, n_obs)
        k = rng.normal(0.08, 0.2, n_obs)
        scores = {
            "model": f"model_{number:02}",
            "obs": np.arange(n_obs),
            "elpd": -0.5 * (residual / scale) ** 2 - np.log(scale * np.sqrt(2 * np.pi)),
            "p_eff": rng.exponential(10 / n_obs, n_obs),
            "pareto_k": k,
            "reliable": k <= 0.7,
        }
        pl.DataFrame(scores).write_parquet(folder / f"{number}.parquet")
    site = pl.format("site {}", pl.col("obs") % 50)
    return pl.DataFrame({"obs": np.arange(n_obs), "y": y, "x": x}).with_columns(site=site)


def seconds_to_open(page_path: Path, width: int) -> float:
    """From navigation until every chart is drawn, in a browser that was just started."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        start = time.perf_counter()
        page.goto(page_path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument("--observations", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="Also save the report here.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", plo.ComparisonWarning)
    if not shutil.which("chromium"):
        sys.exit("Chromium is not on the PATH. On Debian: apt-get install chromium")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = write_pointwise(folder, options.models, options.observations)
        start = time.perf_counter()
        path = plo.report(pl.scan_parquet(folder / "*.parquet"), folder / "report.html", data=data)
        writing, size = time.perf_counter() - start, path.stat().st_size
        desktop, phone = (
            statistics.median(seconds_to_open(path, width) for _ in range(3))
            for width in (1280, 375)
        )
        if options.keep:
            shutil.copy(path, options.keep)
    print("| Report | File | Written in | Opens, 1280 px | Opens, 375 px |")
    print("|---|--:|--:|--:|--:|")
    print(
        f"| {options.models} models × {options.observations:,} observations | {size / 1e6:.1f} MB "
        f"| {writing:.0f} s | {desktop:.1f} s | {phone:.1f} s |"
    )


if __name__ == "__main__":
    main()
