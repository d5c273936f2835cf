"""Install the wheel, the sdist and the repository into empty environments, and run the main job.

Each kind of install is tried on the oldest and the newest Python, with the oldest or the newest
dependencies that pyproject.toml allows, and with no extras.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAX_WHEEL_BYTES = 4 * 10**6

JOB = """
import subprocess, sys, warnings
from pathlib import Path
import polars as pl, polars_loo as plo

warnings.simplefilter("ignore")
draws = plo.example("milk", "predictive")
draws.sample(fraction=1, shuffle=True).write_parquet("draws.parquet")
table = plo.compare(plo.loo(pl.scan_parquet("draws.parquet"))).collect()
assert table["elpd_diff"].round(1).to_list() == [0, -3.1, -3.3, -3.7], table
assert plo.loo(draws.to_arrow().to_reader()).equals(plo.loo(draws))
assert not plo.calibration(plo.predict(draws, data=plo.example("milk", "data")))["rejected"][-1]
command = [Path(sys.executable).with_name("polars-loo"), "compare", "draws.parquet", "--store", "s"]
assert "M_4 leads M_3 by 3.1" in subprocess.check_output(command, text=True)
try:
    plo.plot.compare(table)
except ModuleNotFoundError as error:
    assert ".[plot]" in str(error)
else:
    sys.exit("plots worked without their extra")
"""


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def main():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [requirement.replace(">=", "==") for requirement in declared]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT, stdout=subprocess.DEVNULL)
        (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
        assert wheel.stat().st_size < MAX_WHEEL_BYTES, wheel.stat().st_size
        for minor, pins in [(11, oldest), (11, []), (13, oldest), (13, [])]:
            home = folder / f"3.{minor}-{'oldest' if pins else 'newest'}"
            run(os.environ.get(f"PYTHON3{minor}", f"python3.{minor}"), "-m", "venv", home)
            pip = home / "bin/python", "-m", "pip", "--quiet"
            for number, package in enumerate([wheel, sdist, f"git+{ROOT.as_uri()}"]):
                run(*pip, "install", package, *pins)
                (work := home / f"work{number}").mkdir()
                run(home / "bin/python", "-c", JOB, cwd=work)
                run(*pip, "uninstall", "--yes", "polars-loo")
                print(f"{home.name}: {Path(package).name} works", flush=True)


if __name__ == "__main__":
    main()
