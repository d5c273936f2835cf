"""Moment matching on the roaches Poisson model, beside ArviZ 1.x with the same two functions.

Run from the repository's root. ARVIZ1_PYTHON names an interpreter that has ArviZ 1.x.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.special import gammaln

REPEATS = 5


class Poisson:
    """The user's functions, which keep account of their own time."""

    def __init__(self, x, y, offset):
        self.x, self.y, self.offset, self.constant = x, y, offset, gammaln(y + 1)
        self.seconds = self.rows = 0

    def _log_lik(self, theta, rows):
        log_rate = theta @ self.x[rows].T + self.offset[rows]
        return self.y[rows] * log_rate - np.exp(log_rate) - self.constant[rows]

    def log_lik(self, theta, position):
        started = time.perf_counter()
        values = self._log_lik(theta, position)
        self.seconds += time.perf_counter() - started
        return values

    def log_density(self, theta):
        started = time.perf_counter()
        intercept = (theta @ self.x.mean(axis=0) - 1.11253848764703) / 4.4
        prior = -2 * np.log1p(intercept**2 / 3) - (theta[..., 1:] ** 2).sum(axis=-1) / 2
        values = prior + self._log_lik(theta, slice(None)).sum(axis=-1)
        self.seconds += time.perf_counter() - started
        self.rows += values.size
        return values


def ours(model, draws):
    import polars_loo as plo

    pointwise = plo.loo(model.log_lik(draws, slice(None)))
    posterior = plo.Posterior(draws, model.log_density, model.log_lik)

    def repair():
        table = plo.moment_match(pointwise, posterior)
        return table["elpd"].sum(), table["pareto_k_original"], table["pareto_k"]

    return "polars-loo", repair


def arviz(model, draws):
    import arviz_base
    import arviz_stats
    import xarray as xr

    log_lik = model.log_lik(draws, slice(None))
    trace = arviz_base.from_dict({"posterior": {"b": draws}, "log_likelihood": {"y": log_lik}})
    pointwise = arviz_stats.loo(trace, pointwise=True)

    def labelled(function):
        def call(theta, *position):
            values = function(theta.transpose("chain", "draw", ...).values, *position)
            return xr.DataArray(values, dims=("chain", "draw"))

        return call

    def repair():
        result = arviz_stats.loo_moment_match(
            trace,
            pointwise,
            labelled(model.log_density),
            labelled(model.log_lik),
            upars=trace["posterior"]["b"],
            pointwise=True,
        )
        return result.elpd, result.influence_pareto_k, result.pareto_k

    return "arviz-stats", repair


def measure(tool, inputs):
    warnings.simplefilter("ignore")
    with np.load(inputs) as arrays:
        model, draws = Poisson(arrays["x"], arrays["y"], arrays["offset"]), arrays["draws"]
    package, repair = {"ours": ours, "arviz": arviz}[tool](model, draws)
    repair()  # Imports and compilation are not timed.
    runs = []
    for _ in range(REPEATS):
        model.seconds = model.rows = 0
        started = time.perf_counter()
        elpd, before, after = repair()
        runs.append((time.perf_counter() - started, model.seconds))
    seconds, in_functions = statistics.median_low(runs)
    return {
        "tool": f"{package} {version(package)}",
        "seconds": seconds,
        "in_functions": in_functions,
        "passes": model.rows / draws[..., 0].size,
        "high_k": [int((np.asarray(k) > 0.7).sum()) for k in (before, after)],
        "elpd": float(elpd),
    }


def write_inputs(path):
    import polars_loo as plo

    data = plo.example("roaches", "data")
    covariates = data["sqrt_roach1", "treatment", "senior"].to_numpy()
    np.savez(
        path,
        x=np.column_stack([np.ones(data.height), covariates]),
        y=data["y"].to_numpy().astype(float),
        offset=data["exposure2"].log().to_numpy(),
        draws=plo.example_posterior("roaches", "M_1").draws,
    )


def main():
    peer = os.environ.get("ARVIZ1_PYTHON", ".venv-arviz1/bin/python")
    if not Path(peer).exists():
        sys.exit(f"There is no {peer}. Set ARVIZ1_PYTHON to an interpreter that has ArviZ 1.x.")
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(inputs := Path(folder) / "roaches.npz")
        results = [
            json.loads(subprocess.check_output([python, __file__, tool, inputs]))
            for python, tool in [(sys.executable, "ours"), (peer, "arviz")]
        ]
    print(
        "| Tool | Seconds | Relative | In the user's functions | In the library "
        "| Passes of `log_density` | k > 0.7 | elpd |\n|---|---|---|---|---|---|---|---|"
    )
    for run in results:
        seconds, user = run["seconds"], run["in_functions"]
        print(
            f"| {run['tool']} | {seconds:.2f} | {seconds / results[0]['seconds']:.1f}× "
            f"| {user:.2f} s ({user / seconds:.0%}) | {seconds - user:.2f} s | {run['passes']:.1f} "
            f"| {run['high_k'][0]} → {run['high_k'][1]} | {run['elpd']:.1f} |"
        )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        main()
