"""Every Python example in the README and the manual runs."""

import re
from pathlib import Path

import pytest

import polars_loo as plo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCKS = {
    page: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M) for page in PAGES
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCKS[page]], ids=lambda page: page.stem
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__example__"}
    with plo.Config():
        for block in BLOCKS[page]:
            exec(compile(block, str(page), "exec"), names)
    assert len(names) > 2


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in plo.__all__ if not re.search(rf"\b{name}\b", text)] == []
