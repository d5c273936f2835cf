"""Stores that several processes write, or that a killed one leaves."""

import random
import subprocess
import sys
import time

import polars as pl
import pytest

import polars_loo as plo


@pytest.fixture
def store(tmp_path):
    return plo.Store(tmp_path / "store")


WRITER = """
import sys, polars as pl, polars_loo as plo
store = plo.Store(sys.argv[1])
table = pl.DataFrame({"obs": range(50_000)})
print(flush=True)
for i in range(int(sys.argv[2])):
    if str(i) not in store or len(sys.argv) > 3:
        store.add(str(i), table.with_columns(elpd=pl.col("obs").sin() + i))
"""


def start(store, *arguments):
    process = subprocess.Popen(
        [sys.executable, "-c", WRITER, store.path, *arguments], stdout=subprocess.PIPE
    )
    process.stdout.readline()
    return process


def assert_whole(store):
    totals = (
        store.pointwise()
        .group_by("model")
        .agg(n=pl.len(), level=pl.col("elpd").mean().round())
        .collect()
    )
    assert sorted(totals.rows()) == [(model, 50_000, int(model)) for model in store.models()]


def test_a_killed_writer_leaves_only_whole_models(store):
    rng = random.Random(0)
    assert start(store, "1").wait() == 0
    for _ in range(8):
        with start(store, "100000") as writer:
            time.sleep(rng.uniform(0.05, 0.25))
            writer.kill()
        assert_whole(store)
    count = len(store.models())
    assert start(store, str(count + 2)).wait() == 0
    assert sorted(map(int, store.models())) == list(range(count + 2))
    assert not list(store.path.glob(".incoming*"))


def test_two_processes_add_at_once(store):
    assert [writer.wait() for writer in [start(store, "15", "all"), start(store, "15", "all")]] == [
        0,
        0,
    ]
    assert len(store.models()) == 15
    assert_whole(store)
