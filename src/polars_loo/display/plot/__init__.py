"""Charts of the result tables. Each is an Altair chart, and needs the `plot` extra."""

from polars_loo.display.plot.calibration import pit_ecdf, pit_histogram, pit_qq
from polars_loo.display.plot.comparison import compare, weights
from polars_loo.display.plot.look import Layout
from polars_loo.display.plot.parameters import forest, trace
from polars_loo.display.plot.pointwise import diffs, pareto_k
from polars_loo.display.plot.predictions import intervals
from polars_loo.display.plot.replications import ppc
from polars_loo.display.plot.thinning import Limits

__all__ = [
    "Layout",
    "Limits",
    "compare",
    "diffs",
    "forest",
    "intervals",
    "pareto_k",
    "pit_ecdf",
    "pit_histogram",
    "pit_qq",
    "ppc",
    "trace",
    "weights",
]
