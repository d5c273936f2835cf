"""Charts of the result tables. Each is an Altair chart, and needs the `plot` extra."""

from .calibration import pit_ecdf, pit_histogram, pit_qq
from .comparison import compare, weights
from .look import Layout
from .parameters import forest, trace
from .pointwise import diffs, pareto_k
from .predictions import intervals
from .replications import ppc
from .thinning import Limits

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
