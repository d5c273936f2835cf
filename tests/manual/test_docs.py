"""Every Python example in the README and the manual runs, and prints what its page shows."""

import ast
import re

import polars as pl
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
    names, shown_frames = {"__name__": "__example__"}, []
    with plo.Config():
        for block in blocks(page, "python"):
            for statement in ast.parse(block).body:
                if isinstance(statement, ast.Expr):  # Its value is what the reader would see.
                    value = eval(compile(ast.Expression(statement.value), str(page), "eval"), names)
                    shown_frames += [value] * isinstance(value, pl.DataFrame)
                else:
                    exec(compile(ast.Module([statement], []), str(page), "exec"), names)
    # A frame that an example leaves must be one that a reader can use.
    frames = [value for value in names.values() if isinstance(value, pl.DataFrame | pl.LazyFrame)]
    for frame in frames + shown_frames:
        rows = frame.lazy().collect()
        assert (rows.height or any(frame is one for one in shown_frames)) and (
            "elpd" not in rows or rows["elpd"].is_finite().all()
        )
    assert frames + shown_frames
    if page.name != "README.md":  # Its output is the command's.
        printed = capsys.readouterr().out
        for shown in blocks(page, "text"):
            assert shown in printed


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in plo.__all__ if not re.search(rf"\b{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_name_that_a_page_mentions_exists(page):
    """This covers the prose, and the examples that need a sampler."""
    text = page.read_text(encoding="utf-8")
    assert set(re.findall(r"\bplo\.(\w+)", text)) <= set(plo.__all__)
    assert set(re.findall(r"\bplo\.plot\.(\w+)", text)) <= set(dir(plo.plot))
