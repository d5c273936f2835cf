"""Set-up that the tests and the docstring examples share."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import settings

import polars_loo as plo

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _own_temporary_folder(tmp_path_factory):
    """An interrupted refit saves its finished work there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("spill")))
        yield


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(np=np, pl=pl, plo=plo)


def pytest_make_parametrize_id(val):
    """Tables, options and paths by what they are, instead of `options3`."""
    if isinstance(val, pl.DataFrame | np.ndarray):
        return f"{type(val).__name__} {'x'.join(map(str, val.shape))}"
    if isinstance(val, dict | list | tuple) and len(text := _brief(val)) < 60:
        return text
    return val.name if isinstance(val, Path) else None


def _brief(value):
    if isinstance(value, dict):
        return ",".join(f"{name}={_brief(part)}" for name, part in value.items()) or "defaults"
    if isinstance(value, list | tuple):
        return "+".join(map(_brief, value)) or "none"
    if isinstance(value, str | int | float | None):
        return str(value)
    return value.name if isinstance(value, Path) else type(value).__name__
