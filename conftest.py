"""Set-up that the tests and the docstring examples share."""

import hashlib
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import settings

import polars_loo as plo

ROOT = Path(__file__).parent

# Numba's cache misses edits to a callee in another file, and does not tell compiler options apart.
sources = b"".join(path.read_bytes() for path in sorted(ROOT.glob("src/polars_loo/kernels/*.py")))
version = hashlib.sha256(sources + os.environ.get("NUMBA_BOUNDSCHECK", "").encode()).hexdigest()
os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".numba_cache" / version[:12])

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(np=np, pl=pl, plo=plo)
