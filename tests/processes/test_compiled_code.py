"""Kernels on other processors, and the cache of their machine code."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import DATA, ROOT

SCRIPT = """
import json, sys, warnings, polars_loo as plo
warnings.simplefilter("ignore")
print(json.dumps(plo.loo(sys.argv[1]).select("elpd", "mcse", "pareto_k", "r_eff").rows()))
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("cpu", "features"), [("generic", ""), ("haswell", "+avx2,+fma")])
def test_other_processors_give_the_same_results(cpu, features):
    def run(**more):
        command = [sys.executable, "-c", SCRIPT, DATA / "roaches/log_lik/M_2.parquet"]
        return np.array(json.loads(subprocess.check_output(command, env=os.environ | more)))

    assert run(NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features) == pytest.approx(run(), abs=1e-10)


@pytest.fixture
def package(tmp_path):
    """A copy that can be upgraded, and a function that runs two signatures of one kernel in it."""
    shutil.copytree(
        ROOT / "src/polars_loo",
        tmp_path / "polars_loo",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (probe := tmp_path / "polars_loo/kernels/probe.py").write_text(
        "from polars_loo.kernels.jit import kernel\n@kernel\ndef doubled(x):\n    return 2 * x\n"
    )

    def start(value, before=""):
        code = f"{before}\nfrom polars_loo.kernels.probe import doubled\nprint(doubled({value}))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}
        return subprocess.Popen(
            [sys.executable, "-B", "-c", code],
            env=environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    return probe, start


def test_an_upgrade_with_a_full_disk_never_runs_the_old_code(package):
    probe, start = package
    assert start(4).communicate()[0] == "8\n"
    probe.write_text(probe.read_text().replace("2 * x", "3 * x"))
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    assert [start(4, before).communicate()[0] for before in (full, "", "")] == ["12\n"] * 3


def test_racing_processes_and_damaged_files_leave_a_working_cache(package):
    probe, start = package
    assert [p.communicate()[0] for p in [start(4), start(0.25)]] == ["8\n", "0.5\n"]
    assert [start(value).communicate() for value in (4, 0.25)] == [("8\n", ""), ("0.5\n", "")]
    saved = list(probe.parent.glob("__pycache__/*.nbc"))
    assert len(saved) == 2
    for file in saved:
        file.write_bytes(file.read_bytes()[:-100])
    assert start(4).communicate()[0] == "8\n"
