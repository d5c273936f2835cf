"""Install the wheel, the sdist and the repository into empty environments, and run the main job.

The core is tried alone and then with the `plot` extra, on every Python that the project supports.
"""

import subprocess
import sys
import tempfile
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

PLOT_JOB = """
import polars as pl, polars_loo as plo

pointwise = plo.loo(plo.example("milk"))
plo.plot.compare(plo.compare(pointwise)).save("compare.svg")
assert "M_4" in open("compare.svg").read()
assert "M_4 predicts best" in plo.report(pointwise, "report.html").read_text()
assert plo.example("milk").head(4000).select(pl.col("log_lik").loo.lpd()).item() > 0
"""


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT, stdout=subprocess.DEVNULL)
        (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
        assert wheel.stat().st_size < MAX_WHEEL_BYTES, wheel.stat().st_size
        packages = {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{ROOT.as_uri()}"}
        for version in "3.14", "3.15":
            # From outside the checkout, whose .python-version may hide the other interpreter.
            run(f"python{version}", "-m", "venv", home := folder / version, cwd=folder)
            python = home / "bin/python"
            for extra, job in ("", JOB), ("[plot]", PLOT_JOB):
                for kind, url in packages.items():
                    run(python, "-m", "pip", "--quiet", "install", f"polars-loo{extra} @ {url}")
                    (work := home / f"{kind}{extra}").mkdir()
                    run(python, "-c", job, cwd=work)
                    if (version, kind) == ("3.15", "wheel"):
                        run(python, "-X", "lazy_imports=all", "-c", job, cwd=work)
                    run(python, "-m", "pip", "--quiet", "uninstall", "--yes", "polars-loo")
                    print(f"Python {version}: polars-loo{extra} works from {kind}", flush=True)


if __name__ == "__main__":
    main()
