"""Run the benchmarks, or those named, and put their tables into the manual."""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/speed.md"

for name in sys.argv[1:] or re.findall(r"<!-- (\w+) -->", PAGE.read_text()):
    tables = subprocess.check_output([sys.executable, HERE / f"{name}.py"], text=True).strip()
    print(tables, end="\n\n", flush=True)
    before, rest = PAGE.read_text().split(start := f"<!-- {name} -->\n")
    PAGE.write_text(f"{before}{start}\n{tables}\n\n{rest[rest.index(f'<!-- /{name} -->') :]}")
