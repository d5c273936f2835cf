"""Inputs, timing and tables for the benchmarks."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import polars_loo as plo

HERE = Path(__file__).parent
COMMAND = Path(sys.executable).with_name("polars-loo")
warnings.simplefilter("ignore", plo.ReliabilityWarning)
warnings.simplefilter("ignore", plo.ComparisonWarning)

PEERS = {
    "ArviZ 0.23": [os.environ.get("ARVIZ0_PYTHON", ".venv-arviz0/bin/python"), HERE / "peer.py"],
    "ArviZ 1": [os.environ.get("ARVIZ1_PYTHON", ".venv-arviz1/bin/python"), HERE / "peer.py"],
}
if rscript := os.environ.get("RSCRIPT") or shutil.which("Rscript"):
    PEERS["R loo"] = [rscript, HERE / "peer.R"]


def regression(n_draws, n_obs, *, kind="normal", seed=0):
    """A regression's log-likelihood, shaped (4 chains, draw, obs), and its means and response."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_obs)
    y = 1 + x + (rng.standard_t(2, size=n_obs) if kind == "heavy tails" else rng.normal(size=n_obs))
    theta = rng.normal(size=(4, n_draws // 4, 3))
    for i in range(1, n_draws // 4):
        if kind == "sticky chains":
            theta[:, i] = 0.95 * theta[:, i - 1] + 0.31 * theta[:, i]
        elif kind == "ties":  # As when Metropolis rejects a proposal.
            theta[:, i] = np.where(rng.random((4, 1)) < 0.6, theta[:, i - 1], theta[:, i])
    a, b, log_sd = np.split(theta * (0.3 if kind == "heavy tails" else 0.1), 3, axis=2)
    mean = 1 + a + (1 + b) * x
    log_lik = y - mean
    log_lik *= np.exp(-log_sd)
    log_lik **= 2
    log_lik *= -0.5
    log_lik -= log_sd + 0.5 * np.log(2 * np.pi)
    return log_lik, mean, y


def long_table(array, name="log_lik"):
    """Ordered by observation, with Int32 labels."""
    chains, draws, n_obs = array.shape
    chain, draw = np.indices((chains, draws), dtype=np.int32).reshape(2, -1)
    obs = np.repeat(np.arange(n_obs, dtype=np.int32), chains * draws)
    values = array.transpose(2, 0, 1).ravel()
    return pl.DataFrame(
        {"chain": np.tile(chain, n_obs), "draw": np.tile(draw, n_obs), "obs": obs, name: values}
    )


def best_time(call, *, seconds=1.5, most=9):
    """The shortest wall time of a few calls after a first, and the last result."""
    result, times = call(), []
    while len(times) < 2 or (len(times) < most and sum(times) < seconds):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


class Peers:
    """Each peer runs in a process of its own, which is idle while we are timed."""

    def __init__(self, folder):
        self.folder = Path(folder)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._processes, self.start_up = {}, dict.fromkeys(PEERS, math.inf)
        for name, command in [*PEERS.items()] * 2:
            if name in self._processes:
                self._processes[name].communicate()
            start = time.perf_counter()
            self._processes[name] = subprocess.Popen(command, **pipes)
            self._processes[name].stdout.readline()
            self.start_up[name] = min(self.start_up[name], time.perf_counter() - start)

    def time(self, task, array, *, only=None):
        """{peer: (seconds, answer)} for the peers that can do a task on an array."""
        array.astype(float).tofile(path := self.folder / "input.bin")
        found = {}
        for name, process in self._processes.items():
            if only is None or name in only:
                print(
                    task,
                    array.dtype,
                    ",".join(map(str, array.shape)),
                    path,
                    file=process.stdin,
                    flush=True,
                )
                if reply := json.loads(process.stdout.readline()):
                    found[name] = reply
        return found


def bare_scan(source, columns=None):
    """Decode every value and keep none: the floor for anything that reads the files."""
    frame = pl.scan_parquet(source)
    return sum(batch.height for batch in frame.select(columns or pl.all()).collect_batches())


def in_fresh_process(script, *arguments, **environment):
    """What a script prints last, as JSON."""
    command = [sys.executable, script, *map(str, arguments)]
    return json.loads(
        subprocess.check_output(command, env=os.environ | environment).splitlines()[-1]
    )


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def verdict(value, target, *, at_most=False):
    met = value <= target if at_most else value >= target
    return f"{'≤' if at_most else '≥'} {target:g}×" + ("" if met else " **missed**")


def print_table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
