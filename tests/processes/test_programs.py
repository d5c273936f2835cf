"""The command, and other programs, run for real."""

import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import DATA, LATEX, NAMES, ROOT, named

import polars_loo as plo
from polars_loo.cli.commands import app

SCHOOLS = sorted((DATA / "eight_schools/log_lik").iterdir())


@pytest.mark.parametrize("output", ["table", "csv", "json", "markdown"])
def test_a_real_process_writes_all_of_its_output_or_fails(output):
    arguments = ["compare", *SCHOOLS, "-f", output]
    command = [sys.executable, "-m", "polars_loo", *arguments]
    buffered = {
        "env": os.environ | {"PYTHONUNBUFFERED": "", "PYTHONUTF8": "1"},
        "encoding": "utf-8",
    }
    assert (
        subprocess.check_output(command, **buffered)
        == CliRunner().invoke(app, list(map(str, arguments))).stdout
    )
    if os.path.exists("/dev/full"):
        with open("/dev/full", "w") as full:
            failed = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, **buffered)
        assert failed.returncode and "error: [Errno 28]" in failed.stderr


def test_altair_is_imported_only_to_draw():
    code = "import sys, polars_loo.display.plot; assert 'altair' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_readme_shows_what_the_demo_prints(tmp_path):
    plo.example("sleepstudy").write_parquet(path := tmp_path / "sleepstudy.parquet")
    printed = subprocess.check_output(
        [sys.executable, "-m", "polars_loo", "compare", path],
        env=os.environ | {"PYTHONUTF8": "1"},
        encoding="utf-8",
    )
    shown = (ROOT / "README.md").read_text(encoding="utf-8").split("```text")[1].split("```")[0]
    assert shown.split() == printed.split()


@pytest.mark.parametrize("output", ["table", "csv", "json", "markdown"])
def test_a_name_that_the_terminal_cannot_show_is_escaped(output):
    command = [
        sys.executable,
        "-m",
        "polars_loo",
        "compare",
        f"模型={SCHOOLS[0]}",
        SCHOOLS[1],
        "-f",
        output,
    ]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert rb"u6a21" in printed and b"pooled" in printed


TYPED = """
from typing import assert_type
import numpy as np, polars as pl, polars_loo as plo

eager, lazy = pl.DataFrame(), pl.LazyFrame()
assert_type(plo.compare(plo.loo(eager, r_eff=1, obs="i")), pl.DataFrame)
assert_type(plo.compare(plo.loo(lazy), by="g"), pl.LazyFrame)
assert_type(plo.loo({"a": lazy}), pl.LazyFrame)
assert_type(plo.loo({"a": "fit.nc"}), pl.DataFrame)
assert_type(plo.loo(np.zeros(3)), pl.DataFrame)
assert_type(plo.Store("s").sql("", lazy=True), pl.LazyFrame)
plo.loo(eager, r_efff=1)  # type: ignore[call-overload]
"""
MORE_ARGUMENTS = {
    "ppc": "pl.len()",
    "mix": "{}",
    "jacobian": "'j'",
    "reloo": "{}",
    "moment_match": "{}",
    "map_observations": "lambda block: {}, columns='a'",
}
ALWAYS_THE_SAME = (
    "scan convert example example_posterior folds bridge cross_validate lfo report format_table "
    "from_function from_pymc"
)


def test_the_type_checker_knows_what_each_verb_gives(tmp_path):
    verbs = {name for name in plo.__all__ if name.islower()} - {"plot", *ALWAYS_THE_SAME.split()}
    lines = [
        f"assert_type(plo.{verb}({given}, {MORE_ARGUMENTS.get(verb, '')}), pl.{kind})"
        for verb in sorted(verbs)
        for given, kind in [("eager", "DataFrame"), ("lazy", "LazyFrame")]
    ]
    (path := tmp_path / "program.py").write_text(TYPED + "\n".join(lines))
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", path], cwd=ROOT, capture_output=True, text=True
    )
    assert len(verbs) > 20 and checked.returncode == 0, checked.stdout


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and poppler"
)
def test_latex_prints_names_as_themselves(tmp_path):
    # The default font draws `_` as a rule, and a PDF's text has no rules.
    names = list(LATEX)[:-1]
    body = plo.format_table(named(names), format="latex")
    awkward = plo.format_table(named(NAMES).with_columns(elpd=float("-inf")), format="latex")
    page = rf"\documentclass{{article}}\begin{{document}}{body}\newpage {awkward}\end{{document}}"
    (tmp_path / "table.tex").write_text(page)
    for command in "pdflatex -halt-on-error table.tex", "pdftotext -layout -l 1 table.pdf":
        subprocess.run(command.split(), cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    printed = (tmp_path / "table.txt").read_text()
    assert [name for name in names if name.replace("_", " ") not in printed] == []
