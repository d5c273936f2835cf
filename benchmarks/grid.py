"""Every verb through every interface, at many sizes, beside the fastest peer.

Prints a summary; all cells go to build/grid.csv, the worst first. Name some
verbs to time only those.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import HERE, Peers, best_time, duration, long_table, print_table, regression
from headline import mixture

import polars_loo as plo

SIZES = [(100, 10), (100, 1000), (100, 1_000_000), (1000, 10), (1000, 1000), (1000, 30_000)]
SIZES += [(4000, 10), (4000, 1000), (40_000, 10), (40_000, 1000)]
TABLES = [(4, 10), (4, 1000), (20, 20_000), (4, 1_000_000)]
KEYS = {
    "text key": pl.format("observation number {}", "obs"),
    "compound key": pl.struct(site=pl.col("obs") // 10, name=(pl.col("obs") % 10).cast(pl.String)),
}
COMMAND = Path(sys.executable).with_name("polars-loo")
VALUE = pl.col("log_lik")


def command(*arguments):
    return partial(subprocess.run, [COMMAND, *arguments], check=True, capture_output=True)


def collected(verb, frame):
    return verb(frame.lazy()).collect()


def aggregated(table, expression):
    return table.set_sorted("obs").group_by("obs").agg(expression)


def quick_time(call, large):
    """A long call is timed once; the small sizes come first, and have compiled its kernels."""
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    return first if first > 1 and large else best_time(call, seconds=0.15, most=25)[0]


def fastest(peers):
    return min(peers.items(), key=lambda peer: peer[1], default=(None, None))


class Grid:
    def __init__(self, folder, only):
        self.peers, self.cells, self.only = Peers(folder), [], only
        self.path = self.peers.folder / "table.parquet"

    def wanted(self, verb):
        return not self.only or verb in self.only

    def theirs(self, task, array, *, most=1000):
        """Each peer's seconds: timed on `most` observations or 4 million values, and scaled up."""
        n_obs = array.shape[-1]
        some = min(n_obs, most, max(10, 4_000_000 * n_obs // array.size // 5 * 5))
        found = self.peers.time(task, array[..., :some])
        return {name: seconds * n_obs / some for name, (seconds, _) in found.items()}

    def add(self, verb, size, n_obs, peers, calls):
        for interface, call in calls.items():
            start_up = self.peers.start_up if interface == "command" else {}
            peer, theirs = fastest({name: t + start_up.get(name, 0) for name, t in peers.items()})
            seconds = quick_time(call, n_obs >= 1000)
            ratio, target = theirs and theirs / seconds, 5 if n_obs >= 1000 else 1
            self.cells.append((verb, interface, size, n_obs, seconds, peer, ratio, target))
            print(*self.cells[-1], sep="\t", file=sys.stderr)

    def tables(self, verb, table):
        table.write_parquet(self.path)
        return {
            "DataFrame": partial(verb, table),
            "LazyFrame": partial(collected, verb, table),
            "Parquet": partial(verb, self.path),
        }

    def scores(self, n_draws, n_obs):
        """The verbs that read the log-likelihood alone."""
        array, size = regression(n_draws, n_obs)[0], f"{n_draws:,} × {n_obs:,}"
        data = pl.DataFrame({"obs": range(n_obs), "g": np.arange(n_obs) // 5})
        table, zeros = long_table(array), np.zeros(n_draws)
        table.write_parquet(self.path)
        converted = self.peers.folder / "converted.parquet"
        verbs = {
            "loo": partial(plo.loo, r_eff=1),
            "waic": plo.waic,
            "cpo": partial(plo.cpo, r_eff=1),
            "kfold": partial(plo.kfold, folds=plo.folds(data, k=5), r_eff=1),
            "group": partial(plo.loo, group="g", data=data, r_eff=1),
            "criteria": partial(plo.criteria, r_eff=1),
            "subsample": partial(plo.loo_subsample, r_eff=1),
            "approximate": partial(plo.loo_approximate, log_p=zeros, log_q=zeros),
        }
        more = {
            "loo": {
                "expression": partial(aggregated, table, VALUE.loo.psis(r_eff=1)),
                "command": command("loo", self.path, "--r-eff", "1"),
            },
            "waic": {"expression": partial(aggregated, table, VALUE.loo.waic())},
        }
        for name in filter(self.wanted, verbs):
            calls = {
                "array": partial(verbs[name], array),
                "DataFrame": partial(verbs[name], table),
                "LazyFrame": partial(collected, verbs[name], table),
                "Parquet": partial(verbs[name], self.path),
            }
            self.add(name, size, n_obs, self.theirs(name, array), calls | more.get(name, {}))
        if self.wanted("convert"):
            calls = {"Parquet": partial(plo.convert, self.path, converted)}
            calls["command"] = command("convert", self.path, "-o", converted)
            self.add("convert", size, n_obs, {}, calls)
        if self.wanted("scan"):
            scanned = plo.scan(array).select(VALUE.sum())
            self.add("scan", size, n_obs, {}, {"array": scanned.collect})

    def checks(self, n_draws, n_obs):
        """The verbs that read predictive or parameter draws."""
        log_lik, mean, y = regression(n_draws, n_obs)
        size, y_rep = f"{n_draws:,} × {n_obs:,}", np.random.default_rng(0).normal(mean)
        data = pl.DataFrame({"obs": range(n_obs), "y": y})
        stacked = np.stack([log_lik[..., :1000], y_rep[..., :1000], (y + 0 * mean)[..., :1000]])

        def mix(draws):
            return plo.mix({"a": draws, "b": draws}, {"a": 0.5, "b": 0.5})

        statistics = {"max": pl.col("y").max(), "sd": pl.col("y").std()}
        verbs = {
            "predict": (partial(plo.predict, data=data), {"log_lik": log_lik, "y_rep": y_rep}),
            "bayes_r2": (partial(plo.bayes_r2, data=data), {"y_mean": mean}),
            "ppc": (partial(plo.ppc, statistics=statistics, data=data), {"y_rep": y_rep}),
            "mix": (mix, {"y_rep": y_rep}),
            "convergence": (plo.convergence, {"value": mean}),
        }
        for name in filter(self.wanted, verbs):
            verb, arrays = verbs[name]
            table = long_table(mean).drop("log_lik")
            table = table.hstack([long_table(a, column)[column] for column, a in arrays.items()])
            calls = {"array": partial(verb, *arrays.values())}
            if name == "convergence":
                peers, names = self.theirs(name, mean), pl.format("theta[{}]", "obs")
                calls |= self.tables(verb, table.with_columns(parameter=names).drop("obs"))
                ess = [pl.col("value").loo.ess(kind=kind).alias(kind) for kind in ("bulk", "tail")]
                calls["expression"] = partial(aggregated, table, [pl.col("value").loo.rhat(), *ess])
            else:
                scale = n_obs / stacked.shape[-1]
                peers = {peer: t * scale for peer, t in self.theirs(name, stacked).items()}
                calls |= self.tables(verb, table)
            self.add(name, size, n_obs, peers, calls)

    def awkward(self):
        for kind in "heavy tails", "ties", "sticky chains", "Float32":
            array = regression(4000, 2000, kind=kind)[0]
            array = array.astype(np.float32 if kind == "Float32" else float)
            peers, table = self.theirs("loo", array), long_table(array)
            calls = {"DataFrame": partial(plo.loo, table), "array": partial(plo.loo, array)}
            self.add("loo", f"4,000 × 2,000, {kind}, r_eff estimated", 2000, peers, calls)
        table = table.cast({"log_lik": pl.Float64})
        layouts = {
            "by draw": table.sort("chain", "draw", "obs"),
            "chain by chain": table.sort("chain", "obs", "draw"),
            "shuffled": table.sample(fraction=1, shuffle=True, seed=0),
        }
        layouts |= {label: table.with_columns(obs=key) for label, key in KEYS.items()}
        for label, frame in layouts.items():
            calls = self.tables(partial(plo.loo, r_eff=1), frame)
            self.add("loo", f"4,000 × 2,000, {label}", 2000, peers, calls)

    def pointwise(self, n_models, n_obs):
        """The verbs that read pointwise tables."""
        matrix, table = mixture(n_models, n_obs)
        rng, size = np.random.default_rng(0), f"{n_models} models × {n_obs:,}"
        y, pits = rng.normal(size=n_obs), rng.random(matrix.shape)
        predictions = table.with_columns(
            y=np.tile(y, n_models), mean=(y + pits).ravel(), pit=pits.ravel()
        )
        verbs = {
            "compare": (plo.compare, table),
            "pseudo_bma_plus": (partial(plo.compare, weights="pseudo_bma_plus"), table),
            "weights": (plo.weights, table),
            "summary": (plo.summary, table),
            "diffs": (plo.diffs, table),
            "sensitivity": (plo.sensitivity, table),
            "jacobian": (partial(plo.jacobian, log_det=-pl.col("y").abs()), predictions),
            "metrics": (plo.metrics, predictions),
            "compare_metric": (partial(plo.compare, metric="rmse"), predictions),
            "calibration": (plo.calibration, predictions),
            "pit_ecdf": (plo.pit_ecdf, predictions),
        }
        for name in filter(self.wanted, verbs):
            verb, frame = verbs[name]
            calls = self.tables(verb, frame)
            calls["Parquet"] = partial(collected, verb, pl.scan_parquet(self.path))
            if name == "compare":
                calls["command"] = command("compare", self.path)
            if name == "calibration":  # The peer takes one model at a time.
                alone = self.theirs(name, pits[0], most=n_obs)
                peers = {peer: t * n_models for peer, t in alone.items()}
            else:
                peers = self.theirs({"weights": "compare"}.get(name, name), matrix, most=50_000)
            self.add(name, size, n_obs, peers, calls)


def report(cells):
    ratio, target = pl.col("ratio"), pl.col("target")
    missed = cells.filter(ratio < target).sort(ratio / target)
    print(
        f"Of {cells['ratio'].count()} cells that have a peer, {missed.height} miss their target, "
        f"and {(missed['ratio'] < 1).sum()} of those are slower than the peer.\n"
    )

    def span(rows):
        if rows.is_empty():
            return ""
        name = "seconds" if rows["ratio"].has_nulls() else "ratio"
        ends = [rows[name].min(), rows[name].max()]
        if name == "seconds":
            return " – ".join(dict.fromkeys(map(duration, ends)))
        text = "–".join(dict.fromkeys(f"{end:.2g}" if end < 10 else f"{end:.0f}" for end in ends))
        short = rows.filter(ratio < target).height
        return f"**{text}×** ({short})" if short else f"{text}×"

    interfaces = ["array", "DataFrame", "LazyFrame", "expression", "Parquet", "command"]
    for title, some in [
        ("From 1000 observations; target 5×", cells.filter(target=5)),
        ("10 observations; target 1×", cells.filter(target=1)),
    ]:
        rows = [
            [verb, *(span(own.filter(interface=interface)) for interface in interfaces)]
            for (verb,), own in some.group_by("verb", maintain_order=True)
        ]
        print_table([title, *interfaces], rows)


def main(folder, only):
    grid = Grid(folder, only)
    for size in SIZES:
        grid.scores(*size)
        grid.checks(*size)
    if grid.wanted("loo"):
        grid.awkward()
    for size in TABLES:
        grid.pointwise(*size)
    columns = ["verb", "interface", "size", "n_obs", "seconds", "peer", "ratio", "target"]
    cells = pl.DataFrame(grid.cells, columns, orient="row", infer_schema_length=None)
    cells = cells.cast({"ratio": pl.Float64})
    (HERE.parent / "build").mkdir(exist_ok=True)
    worst_first = cells.sort(pl.col("ratio") / pl.col("target"), nulls_last=True)
    worst_first.write_csv(HERE.parent / "build/grid.csv")
    report(cells)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary, sys.argv[1:])
