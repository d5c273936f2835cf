"""Whole processes: the import, the command on a small job, and the first run ever."""

import compileall
import os
import subprocess
import tempfile
import time
import timeit
import venv
from pathlib import Path

import numpy as np
from common import COMMAND, HERE, PEERS, duration, print_table, verdict

import polars_loo as plo

ARVIZ = """
import sys, arviz as az, numpy as np
def fit(x):
    return az.from_dict({"posterior": {"mu": x[..., 0]}, "log_likelihood": {"y": x}})
print(az.compare({path: fit(np.load(path)) for path in sys.argv[1:]}))
"""


def process(*command, **environment):
    return lambda: subprocess.run(
        command, check=True, capture_output=True, text=True, env=os.environ | environment
    )


def best_in_turns(calls, rounds=15):
    """Taking turns, all meet the same slow spells of the machine."""
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(rounds)]
    return np.min(times, axis=0).tolist()


def installed(folder):
    """The programs of an environment that holds this package alone, as the peer's holds ArviZ."""
    venv.create(folder, with_pip=True)
    process(folder / "bin/python", "-m", "pip", "install", HERE.parent)()
    return folder / "bin"


def main(folder):
    compileall.compile_dir(Path(plo.__file__).parent, quiet=1)
    programs = installed(folder / "environment")
    for (model,), rows in plo.example("eight_schools").group_by("model"):
        rows.drop("model").write_parquet(folder / f"{model}.parquet")
        np.save(folder / model, rows["log_lik"].to_numpy().reshape(8, 4, 1000).transpose(1, 2, 0))
    command = programs / "polars-loo", "compare", *folder.glob("*.parquet")
    imports = [process(programs / "python", "-c", f"import {n}") for n in ("polars", "polars_loo")]
    cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
    start = time.perf_counter()
    assert "compiling" in process(*command, **cache)().stderr
    first = time.perf_counter() - start
    script = process(PEERS["ArviZ 1"][0], "-c", ARVIZ, *folder.glob("*.npy"))
    commands = process(*command, **cache), process(COMMAND, *command[1:])
    polars, ours, warm, crowded, theirs = best_in_turns([*imports, *commands, script])
    print_table(
        ["Process", "Time", "Against", "Target"],
        [
            (
                "`import polars_loo`",
                duration(ours),
                f"{ours / polars:.2f}× `import polars`",
                verdict(ours / polars, 2, at_most=True),
            ),
            (
                "`polars-loo compare`, eight schools",
                duration(warm),
                f"{theirs / warm:.1f}× faster than an ArviZ 1 script",
                verdict(theirs / warm, 3),
            ),
            (
                "the same beside all extras and tools",
                duration(crowded),
                f"{theirs / crowded:.1f}×",
                "",
            ),
            (
                "compiling, the first time ever",
                duration(first - warm),
                "",
                "under 10 s" + " **missed**" * (first - warm >= 10),
            ),
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
