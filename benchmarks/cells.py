"""The cells of the grid: each verb's inputs, and its call through each interface."""

import subprocess
import sys
import time
from functools import partial

import numpy as np
import polars as pl
from common import COMMAND, bare_scan, long_table, regression
from headline import mixture

import polars_loo as plo

KEYS = {
    "text key": pl.format("observation number {}", "obs"),
    "compound key": pl.struct(site=pl.col("obs") // 10, name=(pl.col("obs") % 10).cast(pl.String)),
}
VALUE = pl.col("log_lik")


def command(*arguments):
    return partial(subprocess.run, [COMMAND, *arguments], check=True, capture_output=True)


def collected(verb, frame):
    return verb(frame.lazy()).collect()


def aggregated(table, expression):
    return table.set_sorted("obs").group_by("obs").agg(expression)


def tables(grid, verb, table):
    table.write_parquet(grid.path)
    return {
        "DataFrame": partial(verb, table),
        "LazyFrame": partial(collected, verb, table),
        "Parquet": partial(verb, grid.path),
    }


def floors(grid, table, array=None):
    """For each interface, a call that only looks at the input once."""
    script = "import polars, sys; polars.scan_parquet(sys.argv[1]).max().collect()"
    return {
        "array": lambda: pl.DataFrame(
            list(map(pl.Series, "ab", array.reshape(2, -1), strict=True))
        ).max(),
        "DataFrame": table.max,
        "LazyFrame": lambda: table.lazy().max().collect(),
        "expression": partial(aggregated, table, pl.all().max()),
        "Parquet": partial(bare_scan, grid.path, table.columns),
        "command": partial(subprocess.run, [sys.executable, "-c", script, grid.path], check=True),
    }


def scores(grid, n_draws, n_obs):
    """The verbs that read the log-likelihood alone."""
    array, size = regression(n_draws, n_obs)[0], f"{n_draws:,} × {n_obs:,}"
    data = pl.DataFrame({"obs": range(n_obs), "g": np.arange(n_obs) // 5})
    table, zeros = long_table(array), np.zeros(n_draws)
    table.write_parquet(grid.path)
    converted = grid.folder / "converted.parquet"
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
            "command": command("loo", grid.path, "--r-eff", "1"),
        },
        "waic": {"expression": partial(aggregated, table, VALUE.loo.waic())},
    }
    for name in filter(grid.wanted, verbs):
        calls = {
            "array": partial(verbs[name], array),
            "DataFrame": partial(verbs[name], table),
            "LazyFrame": partial(collected, verbs[name], table),
            "Parquet": partial(verbs[name], grid.path),
        }
        calls |= more.get(name, {})
        grid.add(name, size, n_obs, grid.theirs(name, array), calls, floors(grid, table, array))
    if grid.wanted("convert"):
        calls = {"Parquet": partial(plo.convert, grid.path, converted)}
        calls["command"] = command("convert", grid.path, "-o", converted)
        grid.add("convert", size, n_obs, {}, calls)
    if grid.wanted("scan"):
        scanned = plo.scan(array).select(VALUE.sum())
        grid.add("scan", size, n_obs, {}, {"array": scanned.collect})


def checks(grid, n_draws, n_obs):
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
    for name in filter(grid.wanted, verbs):
        verb, arrays = verbs[name]
        table = long_table(mean).drop("log_lik")
        table = table.hstack([long_table(a, column)[column] for column, a in arrays.items()])
        calls = {"array": partial(verb, *arrays.values())}
        if name == "convergence":
            peers, names = grid.theirs(name, mean), pl.format("theta[{}]", "obs")
            calls |= tables(grid, verb, table.with_columns(parameter=names).drop("obs"))
            ess = [pl.col("value").loo.ess(kind=kind).alias(kind) for kind in ("bulk", "tail")]
            calls["expression"] = partial(aggregated, table, [pl.col("value").loo.rhat(), *ess])
        else:
            scale = n_obs / stacked.shape[-1]
            peers = {peer: t * scale for peer, t in grid.theirs(name, stacked).items()}
            calls |= tables(grid, verb, table)
        grid.add(name, size, n_obs, peers, calls, floors(grid, table, mean))


def awkward(grid):
    for kind in "heavy tails", "ties", "sticky chains", "Float32":
        array = regression(4000, 2000, kind=kind)[0]
        array = array.astype(np.float32 if kind == "Float32" else float)
        peers, table = grid.theirs("loo", array), long_table(array)
        plo.loo(array)  # Float32 has a kernel of its own to compile.
        calls = {"DataFrame": partial(plo.loo, table), "array": partial(plo.loo, array)}
        grid.add(
            "loo",
            f"4,000 × 2,000, {kind}, r_eff estimated",
            2000,
            peers,
            calls,
            floors(grid, table, array),
        )
    table = table.cast({"log_lik": pl.Float64})
    layouts = {
        "by draw": table.sort("chain", "draw", "obs"),
        "chain by chain": table.sort("chain", "obs", "draw"),
        "shuffled": table.sample(fraction=1, shuffle=True, seed=0),
    }
    layouts |= {label: table.with_columns(obs=key) for label, key in KEYS.items()}
    for label, frame in layouts.items():
        calls = tables(grid, partial(plo.loo, r_eff=1), frame)
        grid.add("loo", f"4,000 × 2,000, {label}", 2000, peers, calls, floors(grid, frame))


def pointwise(grid, n_models, n_obs):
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
    for name in filter(grid.wanted, verbs):
        verb, frame = verbs[name]
        calls = tables(grid, verb, frame)
        calls["Parquet"] = partial(collected, verb, pl.scan_parquet(grid.path))
        if name == "compare":
            calls["command"] = command("compare", grid.path)
        if name == "calibration":  # The peer takes one model at a time.
            alone = grid.theirs(name, pits[0], most=n_obs)
            peers = {peer: t * n_models for peer, t in alone.items()}
        else:
            peers = grid.theirs({"weights": "compare"}.get(name, name), matrix, most=50_000)
        read = frame["model", "obs", "pit"] if name == "calibration" else frame
        grid.add(name, size, n_obs, peers, calls, floors(grid, read))


class NormalMean:
    """A model whose fits cost little, and which keeps the time that they take."""

    def __init__(self, n_draws, n_obs):
        self.rng, self.shape, self.seconds = np.random.default_rng(0), (4, n_draws // 4, 1), 0
        self.y = self.rng.normal(size=n_obs)
        self.y[: n_obs : n_obs // 3 + 1] = 3 * n_obs**0.5  # Outliers, which need repair.

    def draws(self, y):
        return self.rng.normal(y.mean(), len(y) ** -0.5, self.shape)

    def timed(self, function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            self.seconds += time.perf_counter() - start
            return result

        return call

    def refit(self, keys):
        return -0.5 * (self.y - self.draws(np.delete(self.y, keys["obs"]))) ** 2

    def log_density(self, theta):
        return -0.5 * len(self.y) * (theta[:, 0] - self.y.mean()) ** 2

    def log_lik(self, theta, key):
        return -0.5 * (self.y[key] - theta[:, 0]) ** 2


def refits(grid, n_draws, n_obs):
    """The verbs that call the model. The time spent in it is left out."""
    model = NormalMean(n_draws, n_obs)
    data, refit = pl.DataFrame({"obs": range(n_obs), "y": model.y}), model.timed(model.refit)
    functions = map(model.timed, [model.log_density, model.log_lik])
    posterior = plo.Posterior(draws := model.draws(model.y), *functions, normalized=True)
    pointwise = plo.loo(-0.5 * (model.y - draws) ** 2)
    verbs = {
        "reloo": partial(plo.reloo, pointwise, refit),
        "moment_match": partial(plo.moment_match, pointwise, posterior),
        "cross_validate": partial(plo.cross_validate, refit, plo.folds(data, k=5)),
        "lfo": partial(plo.lfo, refit, data, history=n_obs // 2),
        "bridge": lambda: plo.bayes_factors(plo.bridge({"a": posterior, "b": posterior})),
    }
    for name in filter(grid.wanted, verbs):
        times = []
        for _ in range(2):
            model.seconds, start = 0, time.perf_counter()
            verbs[name]()
            times.append(time.perf_counter() - start - model.seconds)
        grid.record(name, "function", f"{n_draws:,} × {n_obs:,}", n_obs, min(times))


def kept_and_shown(grid, n_models, n_obs):
    """The store, and what is made for the eye."""
    table, size = mixture(n_models, n_obs)[1], f"{n_models} models × {n_obs:,}"
    store, page = plo.Store(grid.folder / size), grid.folder / "report.html"
    table.write_parquet(grid.path)
    query, data = "SELECT model, sum(elpd) FROM pointwise GROUP BY 1", table["obs"][:n_obs]

    def add():
        for (name,), rows in table.group_by("model"):
            store.add(name, rows, replace=True)

    verbs = {
        "folds": {"DataFrame": partial(plo.folds, data.to_frame(), k=5)},
        "Store.add": {"DataFrame": add},
        "Store.sql": {
            "Parquet": lambda: store.sql(query).lazy().collect(),
            "command": command("sql", store.path, query),
        },
        "format_table": {"DataFrame": partial(plo.format_table, plo.compare(table))},
        "plot.diffs": {"DataFrame": lambda: plo.plot.diffs(table).to_dict()},
        "report": {
            "DataFrame": partial(plo.report, table, page),
            "command": command("report", grid.path, "-o", page),
        },
    }
    add()
    for name in filter(grid.wanted, verbs):
        grid.add(name, size, n_obs, {}, verbs[name])
