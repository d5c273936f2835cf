"""Peak resident memory and time on inputs that are larger than the budget. Needs 15 GB of disk."""

import json
import math
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from common import bare_scan, duration, in_fresh_process, print_table, verdict

import polars_loo as plo

N_DRAWS, ROWS_AT_ONCE = 4000, 4_000_000
THETA = np.random.default_rng(0).normal(0, 0.1, size=N_DRAWS)
COMPARED = ["model", "obs", "elpd", "p_eff", "pareto_k", "n_draws", "target", "reliable"]
TARGETS = {"by observation": 1.5, "by draw": 2.5, "shuffled": 5}


def log_lik(obs, draw):
    return -0.5 * (2 * np.sin(obs) - THETA[draw]) ** 2


def function(n_obs):
    def rows_of(rows):
        return log_lik(rows["obs"].to_numpy()[:, None], slice(None))

    return plo.from_function(
        rows_of,
        pl.DataFrame({"obs": range(n_obs)}),
        dims=("obs", "draw"),
        n_chains=4,
        thread_safe=True,
    )


def places(layout, row, n_obs):
    """The observation and the draw in each row of a layout."""
    if layout == "by draw":
        return np.divmod(row, n_obs)[::-1]
    if layout == "chain by chain":
        chain, rest = np.divmod(row, n_obs * 1000)
        return rest // 1000, chain * 1000 + rest % 1000
    if layout == "models interleaved":
        return row // (2 * N_DRAWS) * 2 + row % 2, row // 2 % N_DRAWS
    if layout.startswith("shuffled"):  # A stride with no common factor visits every place once.
        row = np.random.default_rng(row[0]).permutation(row) * 247_213_597 % (n_obs * N_DRAWS)
    return np.divmod(row, N_DRAWS)


def piece(layout, n_obs, start):
    obs, draw = places(layout, np.arange(start, start + ROWS_AT_ONCE), n_obs)
    values = log_lik(obs, draw)
    if layout == "one Array per row":
        return pl.DataFrame(
            {"obs": obs[::N_DRAWS], "log_lik": values.reshape(-1, N_DRAWS)}
        ).to_arrow()
    table = pl.DataFrame({"chain": draw // 1000, "draw": draw % 1000, "obs": obs}).cast(pl.Int32)
    if layout == "models interleaved":
        table = table.with_columns(model=pl.Series(["even", "odd"])[obs % 2])
    if layout.endswith("text keys"):
        table = table.with_columns(obs=pl.Series([f"observation {i}" for i in range(n_obs)])[obs])
    return table.with_columns(log_lik=values).to_arrow()


def write(layout, n_obs, path):
    table, labels = piece(layout, n_obs, 0), ["chain", "draw", "obs", "model"]
    with (
        ThreadPoolExecutor(1) as pool,
        pq.ParquetWriter(path, table.schema, compression="zstd", use_dictionary=labels) as writer,
    ):
        for start in range(ROWS_AT_ONCE, n_obs * N_DRAWS, ROWS_AT_ONCE):
            following = pool.submit(piece, layout, n_obs, start)
            writer.write_table(table, row_group_size=250_000)
            table = following.result()
        writer.write_table(table, row_group_size=250_000)
    os.sync()  # Or the disk would be busy with this file while jobs are timed.


JOBS = {
    "scan": bare_scan,
    "loo": lambda path: plo.loo(path, n_chains=4, r_eff=1)["elpd"].sum(),
    "function": lambda n_obs: plo.loo(function(int(n_obs)), r_eff=1)["elpd"].sum(),
    "predict": lambda n_obs: plo.predict(
        function(int(n_obs)),
        function(int(n_obs)),
        data=pl.DataFrame({"obs": range(int(n_obs)), "y": -1.0}),
    )["mean"].sum(),
    "convergence": lambda n_obs: plo.convergence(function(int(n_obs)))["rhat"].sum(),
    "scan store": lambda path: bare_scan(f"{path}/pointwise", COMPARED),
    "compare": lambda path: plo.compare(plo.Store(path), weights=None).lazy().collect().height,
    "stack": lambda path: plo.compare(plo.Store(path)).lazy().collect()["weight"].sum(),
    "add": lambda path: plo.Store(path).add("one more", function(100_000), r_eff=1),
}


def job(name, argument):
    """Runs in a process of its own. The kernels are loaded before the clock starts."""
    if name not in ("scan", "scan store", "compare", "stack"):
        plo.loo(function(2))
    start = time.perf_counter()
    answer = JOBS[name](argument)
    seconds = time.perf_counter() - start
    peak = next(
        line
        for line in Path("/proc/self/status").read_text().splitlines()
        if line.startswith("VmHWM")
    )
    print(json.dumps([seconds, int(peak.split()[1]) * 1024 / 1e6, answer]))


def measure(name, argument, **environment):
    return in_fresh_process(__file__, name, argument, **environment)


def megabytes(peak, limit=1000):
    return f"{peak:.0f} MB" + ("" if peak < limit else " **missed**")


def layouts(folder):
    path, rows = folder / "draws.parquet", []
    expected = measure("function", 100_000)[2]
    for layout in [
        *TARGETS,
        "chain by chain",
        "models interleaved",
        "one Array per row",
        "shuffled, text keys",
    ]:
        tenth = None
        if layout in TARGETS:
            write(layout, 10_000, path)
            tenth = min(measure("loo", path)[0] for _ in range(2))
        write(layout, 100_000, path)
        floor = measure("scan", path)[0]
        (seconds, peak, answer), (_, peak16, answer16) = (
            measure("loo", path, **more) for more in ({}, {"POLARS_MAX_THREADS": "16"})
        )
        assert math.isclose(answer, expected, rel_tol=1e-12) and math.isclose(
            answer16, expected, rel_tol=1e-12
        )
        ratio = f"{seconds / floor:.2f}×" + (
            f" ({verdict(seconds / floor, TARGETS[layout], at_most=True)})" if tenth else ""
        )
        growth = (
            f"{seconds / tenth:.1f}× ({verdict(seconds / tenth, 12, at_most=True)})"
            if tenth
            else ""
        )
        rows.append((layout, megabytes(peak), megabytes(peak16), duration(seconds), ratio, growth))
    path.unlink()
    print_table(
        [
            "4000 × 100,000 from Parquet",
            "Peak",
            "With 16 threads",
            "Time",
            "Against a bare scan",
            "Against a tenth of it",
        ],
        rows,
    )


def others(folder):
    rows = []
    for label, name, n_obs in [
        ("`loo(from_function)`, 4000 × 1,000,000", "function", 10**6),
        ("`predict` from two sources, 4000 × 50,000", "predict", 50_000),
        ("`convergence`, 4000 × 50,000", "convergence", 50_000),
    ]:
        seconds, peak, _ = measure(name, n_obs)
        rows.append((label, megabytes(peak), duration(seconds), ""))
    store, rng = plo.Store(folder / "store"), np.random.default_rng(0)
    template, y = plo.loo(function(100_000), r_eff=1), rng.standard_t(8, size=100_000)
    for number in range(1000):
        scale = rng.uniform(1, 2.5)
        store.add(
            f"model {number}",
            template.with_columns(
                elpd=-0.5 * ((y - rng.normal(0, 0.5)) / scale) ** 2 - np.log(scale)
            ),
        )
    floor = measure("scan store", store.path)[0]
    seconds, peak, _ = measure("compare", store.path)
    ratio = f"{seconds / floor:.1f}× ({verdict(seconds / floor, 4, at_most=True)})"
    rows.append(
        (
            "`compare`, a store of 1000 models × 100,000, no weights",
            megabytes(peak, 500),
            duration(seconds),
            ratio,
        )
    )
    for label, name in ("the same with stacking", "stack"), ("adding one more model", "add"):
        seconds, peak, _ = measure(name, store.path)
        rows.append((label, megabytes(peak), duration(seconds), ""))
    print_table(["Other jobs", "Peak", "Time", "Against a bare scan"], rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        job(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as temporary:
            layouts(Path(temporary))
            others(Path(temporary))
