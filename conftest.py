"""Set-up that the tests and the docstring examples share."""

import tempfile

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
