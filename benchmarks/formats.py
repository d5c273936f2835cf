"""From a sampler's files to the result, against ArviZ 0.23.4 and against scoring in memory.

    python benchmarks/formats.py [cmdstan] [width] [netcdf] [convert] [long]

ARVIZ0_PYTHON names an interpreter that has ArviZ 0.23.4. Each time is the best of a few fresh
processes, taken after imports and a small first call. Memory is the peak of the whole process.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ARVIZ = os.environ.get("ARVIZ0_PYTHON", ".venv-arviz0/bin/python")
CHAINS, DRAWS, OBSERVATIONS = 4, 1000, 20_000

TIMER = """
import glob, json, time, warnings
warnings.simplefilter("ignore")
{imports}
def run(path):
    return float({call})
run({small!r})
start = time.perf_counter()
elpd = run({path!r})
seconds = time.perf_counter() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak.split()[1]) / 1024, elpd]))
"""
OURS = "import polars_loo as plo", "plo.loo(path)['elpd'].sum()"
THEIRS = (
    "import arviz as az",
    "az.loo(az.from_cmdstan(sorted(glob.glob(path)), log_likelihood='log_lik')).elpd_loo",
)
IN_MEMORY = (
    "import polars_loo as plo, xarray as xr",
    "plo.loo(xr.open_dataset(path, group='log_likelihood')['log_lik'].values)['elpd'].sum()",
)


def timed(program, path, small, *, python=sys.executable, repeats=3):
    """Seconds, MB and elpd of the fastest run."""
    code = TIMER.format(imports=program[0], call=program[1], path=str(path), small=str(small))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    runs = [subprocess.check_output([python, "-c", code], env=environment) for _ in range(repeats)]
    return min(json.loads(output.splitlines()[-1]) for output in runs)


def chain_of_draws(chain, n_draws, n_obs):
    """A normal model's mean and its draws × observations log-likelihood."""
    y = np.random.default_rng(0).normal(size=n_obs)
    mu = np.random.default_rng(chain).normal(0, 0.05, size=(n_draws, 1))
    return mu, -0.5 * (y - mu) ** 2 - 0.5 * np.log(2 * np.pi)


def write_cmdstan(folder, n_draws, n_obs):
    import polars as pl

    folder.mkdir()
    names = ["lp__", "mu", *(f"log_lik.{i + 1}" for i in range(n_obs))]
    for chain in range(1, CHAINS + 1):
        settings = {
            "stan_version_major": 2,
            "model": "normal_model",
            "method": "sample (Default)",
            "num_samples": n_draws,
            "num_warmup": 1000,
            "save_warmup": 0,
            "thin": 1,
            "id": chain,
        }
        mu, log_lik = chain_of_draws(chain, n_draws, n_obs)
        with open(folder / f"fit_{chain}.csv", "w") as file:
            file.writelines(f"# {name} = {value}\n" for name, value in settings.items())
            file.write(",".join(names) + "\n# Adaptation terminated\n")
            for row in np.hstack([mu, mu, log_lik]):
                # Float32 prints the 8 or so digits that CmdStan does.
                file.write(pl.Series(row, dtype=pl.Float32).cast(pl.String).str.join(",")[0] + "\n")
    return folder / "fit_*.csv"


def write_netcdf(path, n_draws, n_obs, **encoding):
    import xarray as xr

    values = np.stack([chain_of_draws(chain, n_draws, n_obs)[1] for chain in range(CHAINS)])
    dataset = xr.Dataset({"log_lik": (("chain", "draw", "obs"), values)})
    dataset.to_netcdf(
        path, group="log_likelihood", engine="h5netcdf", encoding={"log_lik": encoding}
    )
    return path


def show(case, result, remark=""):
    print(
        f"| {case} | {result[0]:.2f} | {result[1]:,.0f} | {result[2]:,.1f} | {remark} |", flush=True
    )


def cmdstan(folder, small, files):
    theirs = timed(THEIRS, files, small, python=ARVIZ, repeats=1)
    ours = timed(OURS, files, small)
    show("CmdStan, ArviZ 0.23.4 `from_cmdstan` and `loo`", theirs)
    show("CmdStan, `plo.loo`", ours, f"{theirs[0] / ours[0]:.1f}× as fast")


def width(folder, small):
    for n_obs in 20_000, 60_000, 200_000:
        result = timed(OURS, write_cmdstan(folder / f"wide_{n_obs}", 100, n_obs), small, repeats=2)
        per_value = result[0] / (CHAINS * 100 * n_obs) * 1e9
        show(f"CmdStan, 4 × 100 draws × {n_obs:,}", result, f"{per_value:.0f} ns per value")


def netcdf(folder):
    small = write_netcdf(folder / "small.nc", 100, 1000)
    # PyMC writes plain arrays, and ArviZ 0.x compressed ones.
    for kind, encoding in {"plain": {}, "compressed": {"zlib": True, "complevel": 1}}.items():
        path = write_netcdf(folder / "fit.nc", DRAWS, OBSERVATIONS, **encoding)
        repeats = 1 if encoding else 3
        loaded, ours = (timed(way, path, small, repeats=repeats) for way in (IN_MEMORY, OURS))
        show(f"netCDF, {kind}: load, then score in memory", loaded)
        show(f"netCDF, {kind}: `plo.loo`", ours, f"{ours[0] / loaded[0]:.2f}× the time")


def long_csv(folder):
    from common import long_table, regression

    paths = folder / "long.csv", folder / "small.csv"
    for kind, separator, mark in ("plain", ",", "."), ("decimal commas", ";", ","):
        for path, n_obs in zip(paths, (2000, 100), strict=True):
            table = long_table(regression(CHAINS * DRAWS, n_obs)[0])
            table.write_csv(path, separator=separator, decimal_comma=mark == ",")
        through_pandas = (
            "import arviz as az, pandas as pd",
            f"az.loo(az.from_dict(log_likelihood={{'y': pd.read_csv(path, sep={separator!r}, "
            f"decimal={mark!r})['log_lik'].to_numpy().reshape(-1, {CHAINS}, {DRAWS})"
            ".transpose(1, 2, 0)}), reff=1).elpd_loo",
        )
        theirs, ours = timed(through_pandas, *paths, python=ARVIZ), timed(OURS, *paths)
        show(f"Long CSV of 2000 observations, {kind}: pandas and ArviZ 0.23.4", theirs)
        show("The same, `plo.loo`", ours, f"{theirs[0] / ours[0]:.1f}× as fast")


def convert(folder, small, files):
    import polars_loo as plo

    converted = plo.convert(files, folder / "fit.parquet")
    result = timed(OURS, converted, plo.convert(small, folder / "small.parquet"))
    show("The CmdStan fit after `plo.convert`, `plo.loo`", result)


def main(cases):
    print(f"{CHAINS} chains × {DRAWS} draws × {OBSERVATIONS:,} observations, unless stated.\n")
    print("| Case | Seconds | Peak MB | elpd | |\n|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = write_cmdstan(folder / "small", 100, 1000)
        if {"cmdstan", "convert"} & set(cases):
            files = write_cmdstan(folder / "fit", DRAWS, OBSERVATIONS)
        if "cmdstan" in cases:
            cmdstan(folder, small, files)
        if "convert" in cases:
            convert(folder, small, files)
        if "width" in cases:
            width(folder, small)
        if "netcdf" in cases:
            netcdf(folder)
        if "long" in cases:
            long_csv(folder)


if __name__ == "__main__":
    main(sys.argv[1:] or ["cmdstan", "convert", "width", "netcdf", "long"])
