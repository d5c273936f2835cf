"""Simulations that check each stated uncertainty, from draws onwards, against an exact answer.

A trial makes one data set from a random generator, and returns what it saw by name.
"""

import warnings
from collections.abc import Callable

import numpy as np
import polars as pl

import polars_loo as plo

type Trial = Callable[[np.random.Generator], dict]


def repeated(trial: Trial, times: int, seed: int = 0) -> pl.DataFrame:
    """One row for each of so many trials."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", plo.ReliabilityWarning)
        warnings.simplefilter("ignore", plo.ComparisonWarning)
        rows = [trial(np.random.default_rng([seed, number])) for number in range(times)]
    return pl.DataFrame(rows, infer_schema_length=None)


def share(name: str) -> pl.Expr:
    return pl.col(name).mean()


def covers_the_mean(value: str, error: str) -> pl.Expr:
    """How often ±2 errors hold the long-run average, which is what a standard error is about."""
    return ((pl.col(value) - pl.col(value).mean()).abs() <= 2 * pl.col(error)).mean()
