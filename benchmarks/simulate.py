"""Run the simulations, and put their tables into the manual."""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from simulations import comparisons, covers_the_mean, predictions, repeated, sampling, share

PAGE = Path(__file__).parents[1] / "docs/uncertainty.md"
UNEQUAL = np.geomspace(4, 80, 30).astype(int)


def settings(trial, times, claims, **variants):
    """`claims` maps (what, nominal) to an aggregate of the trials' rows."""
    return [(name, partial(trial, **options), times, claims) for name, options in variants.items()]


def sections():
    diff = covers_the_mean("elpd_diff", "se_diff")
    size, power = {("Size", "5%"): share("rejected")}, {("Power", ""): share("rejected")}
    return {
        "differences": settings(
            comparisons.nested,
            600,
            {
                ("`elpd_diff` ± 2 `se_diff`", "95%"): diff,
                ("An unflagged `p_worse` past 0.95 picks the worse model", "≤ 5%"): share(
                    "wrong and unflagged"
                ),
                ("A flagged `p_worse` past 0.95 is right", ""): share("right if flagged"),
            },
            **{
                "300 rows, a clear predictor": {"n": 300, "slope": 0.3},
                "300 rows, a weak predictor": {"n": 300, "slope": 0.1},
                "40 rows": {"n": 40, "slope": 0.3},
            },
        )
        + settings(
            comparisons.clustered,
            500,
            {
                ("± 2 `se_diff` with `cluster=`", "95%"): diff,
                ("The same without", "95%"): covers_the_mean("elpd_diff", "plain se_diff"),
                ("`diag_diff` names the group", ""): share("named"),
            },
            **{
                "30 groups of 20": {"sizes": [20] * 30},
                "100 groups of 6": {"sizes": [6] * 100},
                "30 groups of 4 to 80": {"sizes": UNEQUAL},
                "8 groups of 40 (flagged)": {"sizes": [40] * 8},
            },
        )
        + settings(
            comparisons.series,
            200,
            {("± 2 `se_diff` of `lfo`", "95%"): diff},
            **{f"200 steps, autocorrelation {r}": {"correlation": r} for r in (0, 0.7, 0.9)},
        )
        + settings(
            comparisons.subsampled,
            300,
            {
                ("± 2 `se_subsample`", "95%"): share("total"),
                ("± 2 `se_diff_subsample`", "95%"): share("difference"),
            },
            **{f"400 of 4,000 rows, t noise with {df} df": {"tail": df} for df in (2, 3, 30)},
        )
        + settings(
            comparisons.equal_models,
            400,
            {
                ("`possibly_best` drops one", "≤ 5%"): share("dropped"),
                ("Some `p_worse` is past 0.975", ""): share("sure loser"),
            },
            **{f"{count} equal models": {"count": count} for count in (2, 10, 30)},
        ),
        "calibration": settings(
            predictions.continuous, 600, size, **{"Normal noise, 200 rows": {"noise": "normal"}}
        )
        + settings(
            predictions.continuous,
            200,
            size,
            **{"The same, 4,000 rows and 400 draws": {"noise": "normal", "n": 4000, "draws": 100}},
        )
        + settings(
            predictions.continuous,
            300,
            power,
            **{
                f"A normal model of {noise} noise": {"noise": noise}
                for noise in list(predictions.NOISE)[1:]
            },
        )
        + settings(
            predictions.binary,
            300,
            size,
            **{
                "Binary, 1,000 rows": {},
                "Binary, no predictor": {"slope": 0},
                "Binary, rare events": {"intercept": -4},
            },
        )
        + settings(predictions.binary, 200, power, **{"Binary, a missing 0.5 x²": {"curve": 0.5}})
        + [
            row
            for kind in ("classes", "ordered")
            for claims, words, shrinkage in [(size, "600 rows", 1), (power, "too much pooling", 15)]
            for row in settings(
                predictions.classes,
                200,
                claims,
                **{f"{kind.title()}, {words}": {"shrinkage": shrinkage, "outcome": kind}},
            )
        ]
        + settings(
            predictions.counts,
            100,
            size | {("Predictions called unreliable", "0%"): share("unreliable")},
            **{f"Poisson counts near {rate}": {"rate": rate} for rate in (0.3, 2, 100)},
        ),
        "sampling": settings(
            sampling.monte_carlo,
            400,
            {
                ("A row's `elpd` ± 2 `mcse`", "95%"): share("rows"),
                ("The total's", "95%"): share("total"),
            },
            **{
                "Independent draws": {},
                "Autocorrelation 0.8": {"correlation": 0.8},
                "The prior conflicts with the data": {"conflict": 2},
            },
        )
        + settings(
            sampling.bridge,
            300,
            {("`bridge` ± 2 `mcse`", "95%"): share("covered")},
            **{f"Autocorrelation {r}": {"correlation": r} for r in (0, 0.8)},
        )
        + settings(
            sampling.healthy_chains,
            50,
            {("Rows of a million whose chains are said to disagree", "0"): share("alarms") * 1e6},
            **{
                f"4 chains of {draws}, autocorrelation {r}": {"draws": draws, "correlation": r}
                for draws, r in [(30, 0), (30, 0.5), (100, 0.5)]
            },
        )
        + settings(
            sampling.repaired,
            40,
            {
                ("Mean error of the total after `reloo`", "0"): share("error"),
                ("Rows refitted", ""): share("refitted"),
            },
            **{f"30 rows, each with an effect of sd {sd}": {"spread": sd} for sd in (1, 3)},
        ),
    }


def rows_of(setting):
    name, trial, times, claims = setting
    found, lines = repeated(trial, times), []
    for (what, nominal), aggregate in claims.items():
        if (value := found.select(aggregate.cast(pl.Float64)).item()) is not None:
            real = f"{value:.2g}" if nominal == "0" else f"{value:.1%}"
            lines.append(f"| {name} | {what} | {nominal} | {real} | {times} |")
    return lines


if __name__ == "__main__":
    for section, own in sections().items():
        if section not in (sys.argv[1:] or [section]):
            continue
        lines = ["| Setting | What is checked | Nominal | Real | Trials |", "|---|---|--:|--:|--:|"]
        with ProcessPoolExecutor() as pool:
            for some in pool.map(rows_of, own):
                print(*some, sep="\n", flush=True)
                lines += some
        table = "\n".join(lines)
        between = re.compile(f"(?<=<!-- {section} -->\n).*(?=<!-- /{section} -->)", re.DOTALL)
        PAGE.write_text(between.sub(f"{table}\n\n", PAGE.read_text()))
