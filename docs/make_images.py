"""Redraw the pictures, and refresh the printed output, of the pages that have pictures.

Each page's Python blocks run in order. A picture that follows a block is the chart on the block's
last line, and a text block that follows one is what it prints. Run: python docs/make_images.py
"""

import ast
import contextlib
import io
import re
import struct
import tempfile
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars_loo as plo

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS / "plots.md", *sorted((DOCS / "case-studies").glob("*.md"))]
_BLOCK = re.compile(
    r"(?P<source>```python\n(?P<code>.*?)```\n)"
    r"(?P<output>\n```text\n.*?```\n)?"
    r"(?P<picture>\n!\[[^\]]*\]\((?P<path>[^)]+)\)\n)?",
    re.DOTALL,
)


def run(code: str, namespace: dict[str, Any]) -> tuple[str, Any]:
    """What the code prints, and the value of its last line."""
    module = ast.parse(code)
    last = module.body[-1]
    value = ast.Constant(None, lineno=1, col_offset=0)
    final = ast.Expression(module.body.pop().value if isinstance(last, ast.Expr) else value)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(module, "<page>", "exec"), namespace)
        result = eval(compile(final, "<page>", "eval"), namespace)
    return printed.getvalue(), result


def refreshed(page: Path, draw: Callable[[Any, Path], None]) -> str:
    """The page with its output brought up to date. `draw` gets each chart and its file."""
    namespace: dict[str, Any] = {}

    def refresh(block: re.Match[str]) -> str:
        printed, chart = run(block["code"], namespace)
        if block["picture"]:
            draw(chart, page.parent / block["path"])
        output = f"\n```text\n{printed}```\n" if printed else ""
        return block["source"] + output + (block["picture"] or "")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return _BLOCK.sub(refresh, page.read_text(encoding="utf-8"))


def save_small(chart: Any, path: Path) -> None:
    """The renderer compresses for speed. Compressing again makes the file far smaller."""
    chart.save(path, scale_factor=1.3)
    png, chunks, place = path.read_bytes(), [], 8
    while place < len(png):
        (length,) = struct.unpack_from(">I", png, place)
        chunks.append((png[place + 4 : place + 8], png[place + 8 : place + 8 + length]))
        place += length + 12
    pixels = zlib.decompress(b"".join(body for kind, body in chunks if kind == b"IDAT"))
    kept = [chunks[0], (b"IDAT", zlib.compress(pixels, 9)), chunks[-1]]
    path.write_bytes(
        png[:8]
        + b"".join(
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
            for kind, body in kept
        )
    )


def main() -> None:
    warnings.simplefilter("ignore", plo.ReliabilityWarning)
    for page in PAGES:
        text = refreshed(page, save_small)
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
