"""Sources and models that travel to other processes."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
from conjugate import Regression
from support import DATA, assert_same, normal_log_lik

import polars_loo as plo


def test_files_travel_to_other_processes(tmp_path):
    np.save(tmp_path / "a.npy", normal_log_lik())
    names = "arviz023.nc", "cmdstan/gq_[12].csv", "r/matrix.csv", "r/tidy_long.csv"
    sources = [*(DATA / "formats" / name for name in names), tmp_path / "a.npy"]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for source in sources:
            assert_same(plo.loo(source, executor=executor), plo.loo(source))


def test_processes_give_the_same_tables():
    model = Regression(outliers=[(4, 5.5), (17, -5.5)], n_draws=2000)
    before = model.loo().with_columns(reliable=~pl.col("obs").is_in([4, 17]))
    split = plo.folds(model.data, k=3)
    calls = [
        lambda **on: plo.reloo(before, model.refit, **on),
        lambda **on: plo.moment_match(before, model.posterior(), k_threshold=0.4, **on),
        lambda **on: plo.cross_validate(model.refit, split, data=model.data, **on),
        lambda **on: plo.lfo(model.refit, model.data, history=10, **on),
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for call in calls:
            assert_same(call(executor=pool), call())


def spread_of(block):
    return {"sd": block["log_lik"].std(axis=1)}


def test_a_function_of_the_user_travels_too():
    draws, data = normal_log_lik(), pl.DataFrame({"obs": range(12), "g": [0, 1, 2] * 4})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = plo.map_observations(
            draws, spread_of, columns="sd", group="g", data=data, executor=pool
        )
    sums = draws.reshape(-1, 4, 3).sum(axis=1)
    np.testing.assert_allclose(found["sd"], sums.std(axis=0))


def test_ctrl_c_does_not_wait_for_a_step_that_cannot_be_interrupted():
    script = """
import os, signal, threading, time, polars_loo as plo
release = threading.Event()
def stuck(block):
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGINT)
    print("released" if release.wait(60) else "waited for")
    return {"a": block["log_lik"][:, 0]}
try:
    try:
        plo.map_observations(plo.example("milk", models="M_1").lazy(), stuck, columns="a").collect()
    finally:
        time.sleep(0.1)  # Python raises it once more after Polars has.
except KeyboardInterrupt:
    release.set()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "released\n"
