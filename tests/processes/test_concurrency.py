"""Executors, threads, processes, interruptions and full disks."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from support import assert_same, long_table, normal_log_lik, shuffled

import polars_loo as plo

ARRAY = normal_log_lik(200, 100)
TABLE = pl.concat(
    long_table(normal_log_lik(200, 100, seed=seed), y_rep=ARRAY).with_columns(model=pl.lit(name))
    for seed, name in enumerate("ab")
)
DATA = pl.DataFrame({"obs": range(200), "y": -1.0, "g": np.arange(200) % 50})
EXPECTED = plo.loo(TABLE)


class Counting(ThreadPoolExecutor):
    """Sends its tasks and results through pickle, as a cluster does."""

    def __init__(self):
        super().__init__(2)
        self.sent = []

    def submit(self, function, *arguments):
        self.sent.append(task := pickle.dumps((function, arguments)))
        function, arguments = pickle.loads(task)
        return super().submit(lambda: pickle.loads(pickle.dumps(function(*arguments))))


@pytest.mark.parametrize(
    "prepare", [lambda t: t, shuffled, lambda t: t.group_by("model", "obs", "chain").agg("log_lik")]
)
def test_workers_read_their_own_share_of_the_files(prepare, tmp_path):
    prepare(TABLE).write_parquet(path := tmp_path / "draws.parquet", row_group_size=5000)
    with plo.Config(memory_budget="512kB"), Counting() as executor:
        assert_same(plo.loo(path, executor=executor), EXPECTED)
    assert len(executor.sent) > 4
    assert max(map(len, executor.sent)) < 30_000


@pytest.fixture
def restless_threads():
    """Switch threads so often that a race, rare otherwise, shows in nearly every call."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


GROUPED = shuffled(TABLE.join(DATA, on="obs"))
# Each time that it is collected, its rows come in another order.
UNSETTLED = DATA.lazy().map_batches(lambda rows: shuffled(rows, seed=None))


@pytest.mark.parametrize(
    "call",
    [
        lambda: plo.loo(GROUPED, group="g"),
        lambda: plo.waic(TABLE, group="g", data=UNSETTLED),
        lambda: plo.predict(GROUPED, group="g"),
        lambda: plo.predict(TABLE, data=UNSETTLED.with_columns(y=-pl.col("obs") / 100)),
        lambda: plo.bayes_r2(ARRAY, data=UNSETTLED.with_columns(y=pl.col("obs") / 100)),
        lambda: plo.kfold(GROUPED, folds="g"),
        lambda: plo.criteria(GROUPED),
        lambda: plo.ppc(GROUPED, pl.col("y").max(), by="g").sort("model", "g"),
        lambda: plo.mix(TABLE, {"a": 0.5, "b": 0.5}),
        lambda: plo.mix(GROUPED.lazy(), {"a": 0.5, "b": 0.5}).collect(),
    ],
)
def test_threads_change_no_result(call, restless_threads):
    with plo.Config(threads=1):
        expected = call()
    with plo.Config(threads=8, memory_budget="4MB"):
        for _ in range(3):
            assert_same(call(), expected, 1e-9)


@pytest.mark.parametrize(
    "call",
    [
        lambda **e: plo.loo({"a": ARRAY, "b": TABLE.filter(model="b").to_arrow().to_reader()}, **e),
        lambda **e: plo.loo(TABLE.lazy(), group="g", data=DATA, **e).collect(),
        lambda **e: plo.criteria(TABLE, **e),
        lambda **e: plo.predict(TABLE, data=DATA, **e),
        lambda **e: plo.predict(ARRAY, ARRAY, data=DATA, group="g", **e),
        lambda **e: plo.loo_subsample(ARRAY, n=20, **e),
        lambda **e: plo.convergence(ARRAY, **e),
        lambda **e: plo.bayes_r2(ARRAY, data=DATA, **e),
    ],
)
def test_every_verb_takes_an_executor(call):
    with plo.Config(memory_budget="512kB"), Counting() as executor:
        assert_same(call(executor=executor), call(), 1e-9)
    assert executor.sent


def test_shares_with_different_draws_are_noticed():
    with (
        plo.Config(memory_budget="512kB"),
        Counting() as executor,
        pytest.raises(plo.InputError, match="missing"),
    ):
        plo.loo(TABLE.filter((pl.col("obs") < 40) | (pl.col("draw") > 0)), executor=executor)


def test_dask_survives_a_killed_worker(tmp_path):
    from distributed import Client, LocalCluster

    TABLE.write_parquet(path := tmp_path / "draws.parquet")
    marker, parent, array = tmp_path / "killed", os.getpid(), ARRAY

    def log_lik(rows):
        if os.getpid() != parent and rows["obs"][0] > 100 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return array[..., rows["obs"].to_numpy()]

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=str(tmp_path),
    )
    with cluster, Client(cluster) as client, plo.Config(memory_budget="512kB"):
        assert_same(plo.loo(path, executor=client.get_executor()), EXPECTED)
        computed = plo.loo(plo.from_function(log_lik, DATA["obs",]), executor=client.get_executor())
    assert marker.exists()
    assert_same(computed, plo.loo(ARRAY))


def test_spawned_processes():
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert_same(pool.submit(plo.loo, TABLE).result(), EXPECTED)
        assert_same(plo.loo(TABLE, executor=pool), EXPECTED)


def test_many_threads_at_once():
    inputs = [TABLE, TABLE.lazy(), shuffled(TABLE)] * 6
    with plo.Config(memory_budget="1MB"), ThreadPoolExecutor(9) as pool:
        for found in pool.map(lambda draws: plo.compare(plo.loo(draws)).lazy().collect(), inputs):
            assert_same(found, plo.compare(EXPECTED), 1e-9)


@pytest.mark.parametrize(
    "build",
    [
        lambda stream: plo.loo({"a": stream, "b": TABLE.lazy().filter(model="b")}),
        lambda stream: plo.predict(TABLE.lazy().filter(model="a"), stream, data=DATA),
        lambda stream: plo.criteria({"a": stream, "b": TABLE.lazy().filter(model="b")}),
    ],
)
def test_a_lazy_result_is_collected_again_and_at_once(build, restless_threads, tmp_path):
    first = TABLE.filter(model="a")
    expected = build(first).collect()
    with plo.Config(memory_budget="4MB", spill_dir=tmp_path), ThreadPoolExecutor(3) as pool:
        result = build(first.to_arrow().to_reader(5000))
        for found in pool.map(pl.LazyFrame.collect, [result.clone() for _ in range(4)]):
            assert_same(found, expected)
    assert list(tmp_path.iterdir())
    del result
    gc.collect()
    assert not list(tmp_path.iterdir())


def run(script, *arguments, **environment):
    prelude = "import sys, numpy as np, polars as pl, polars_loo as plo\n"
    command = [sys.executable, "-W", "ignore", "-c", prelude + script, *arguments]
    return subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_one_polars_thread(tmp_path):
    shuffled(TABLE).write_parquet(path := tmp_path / "draws.parquet")
    script = """
draws = pl.scan_parquet(sys.argv[1])
print(plo.compare(plo.loo(draws)).collect()["elpd"].sum())
scores = draws.group_by("model", "obs").agg(pl.col("log_lik").loo.psis()).unnest("log_lik")
print(plo.summary(scores).collect()["elpd"].sum())
"""
    output, _ = run(script, path, POLARS_MAX_THREADS="1").communicate(timeout=120)
    assert list(map(float, output.split())) == pytest.approx([EXPECTED["elpd"].sum()] * 2)


@pytest.mark.parametrize("lazy", [False, True])
def test_ctrl_c_stops_the_work_and_leaves_nothing(lazy, tmp_path):
    script = """
import itertools, time, pyarrow as pa
plo.Config(memory_budget="1MB", spill_dir=sys.argv[1])
batch = pl.DataFrame({"obs": 1, "log_lik": np.zeros(20_000)}).to_arrow().to_batches()[0]
def endless():
    for i in itertools.count():
        if i == 20:
            print(flush=True)
        time.sleep(0.01)
        yield batch
other = pl.LazyFrame(batch) if sys.argv[2] == "True" else pl.DataFrame(batch)
draws = {"a": pa.RecordBatchReader.from_batches(batch.schema, endless()), "b": other}
plo.loo(draws).lazy().collect()
"""
    with run(script, tmp_path, str(lazy)) as process:
        try:
            process.stdout.readline()
            assert list(tmp_path.iterdir())
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("source", ["table", "table.to_arrow().to_reader()"])
def test_a_full_disk_is_a_clear_error(source, tmp_path):
    shuffled(TABLE).write_parquet(path := tmp_path / "draws.parquet")
    script = f"""
import resource
table = pl.read_parquet(sys.argv[1])
plo.loo(table)
plo.Config(memory_budget="1MB", spill_dir=sys.argv[2])
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
plo.loo({source})
"""
    last_line = run(script, path, tmp_path / "spill").communicate(timeout=120)[1].splitlines()[-1]
    assert "DiskFullError" in last_line
    assert "spill_dir=" in last_line
    assert not list((tmp_path / "spill").iterdir())


def test_limits_are_refused_under_a_memory_cap(tmp_path):
    (path := tmp_path / "wide.csv").write_text(
        "".join(f"log_lik.{i}," for i in range(2_000_001)) + "\n" + "0," * 2_000_001 + "\n"
    )
    script = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
for draws in np.broadcast_to(0.0, (4, 10**9, 1000)), sys.argv[1], dict.fromkeys(range(10**6)):
    try:
        plo.loo(draws)
    except plo.InputError as error:
        print(error)
"""
    said = run(script, path).communicate(timeout=120)[0].splitlines()
    assert [
        limit in line
        for limit, line in zip(["10,000,000", "2,000,000", "100,000"], said, strict=True)
    ] == [True] * 3


def test_kernels_run_with_nowhere_to_keep_them():
    script = """
from numba.core import caching
def refuse(self):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
print(plo.waic(np.zeros((1, 9, 1)) - 2)["elpd"].item())
"""
    output, errors = run(script).communicate(timeout=120)
    assert output.split() == ["-2.0"]
    assert "compiling" in errors


def test_importing_loads_nothing_heavy():
    output, _ = run("plo.loo, plo.compare, plo.Store\nprint(*sys.modules)").communicate(timeout=60)
    assert "polars_loo.store" in output.split()
    assert not {"numba", "scipy", "pyarrow", "altair", "xarray"} & set(output.split())


def test_config_is_restored():
    before = plo.Config.state()

    @plo.Config(threads=7)
    def inside():
        return plo.Config.state()["threads"]

    assert (plo.Config.state(), inside(), inside()) == (before, 7, 7)
    with plo.Config() as config:
        config.set_memory_budget("1.5GB").set_progress(False)
        assert plo.Config.state()["memory_budget"] == 1.5 * 2**30
    assert plo.Config.state() == before
    with pytest.raises(plo.InputError, match="2GB"):
        plo.Config(memory_budget="plenty")
