"""Every Python example in the README and the manual runs, and prints what its page shows."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT

import polars_loo as plo

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__example__"}
    with plo.Config():
        for block in blocks(page, "python"):
            exec(compile(block, str(page), "exec"), names)
    assert len(names) > 2
    if page.name != "README.md":  # Its output is the command's.
        printed = capsys.readouterr().out
        for shown in blocks(page, "text"):
            assert shown in printed


def test_the_readme_shows_what_the_demo_prints(tmp_path):
    plo.example("sleepstudy").write_parquet(path := tmp_path / "sleepstudy.parquet")
    printed = subprocess.check_output(
        [sys.executable, "-m", "polars_loo", "compare", path],
        env=os.environ | {"PYTHONUTF8": "1"},
        encoding="utf-8",
    )
    (shown,) = blocks(ROOT / "README.md", "text")
    assert shown.split() == printed.split()


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in plo.__all__ if not re.search(rf"\b{name}\b", text)] == []
