"""Small runs of the simulations behind the manual's page on uncertainty.

Each limit is the promised rate, less about two standard errors of so few trials.
"""

from functools import partial

import pytest
from simulations import comparisons, covers_the_mean, predictions, repeated, sampling, share

DIFFERENCE = covers_the_mean("elpd_diff", "se_diff")
CLAIMS = {
    "se_diff": (comparisons.nested, {"n": 200, "slope": 0.4}, 40, DIFFERENCE, 0.85, 1),
    "cluster": (comparisons.clustered, {"sizes": [6] * 40}, 50, DIFFERENCE, 0.84, 1),
    "lfo": (comparisons.series, {"correlation": 0.85, "steps": 150}, 25, DIFFERENCE, 0.72, 1),
    "subsample": (
        comparisons.subsampled,
        {"tail": 3, "size": 1500, "n": 150},
        30,
        share("total"),
        0.8,
        1,
    ),
    "possibly_best": (comparisons.equal_models, {"count": 10}, 40, share("dropped"), 0, 0.1),
    "continuous size": (
        predictions.continuous,
        {"noise": "normal"},
        40,
        share("rejected"),
        0,
        0.13,
    ),
    "size with few draws": (
        predictions.continuous,
        {"noise": "normal", "n": 4000, "draws": 50},
        12,
        share("rejected"),
        0,
        0.2,
    ),
    "continuous power": (
        predictions.continuous,
        {"noise": "uniform"},
        20,
        share("rejected"),
        0.6,
        1,
    ),
    "binary size": (predictions.binary, {"slope": 0, "n": 300}, 30, share("rejected"), 0, 0.14),
    "binary power": (predictions.binary, {"curve": 0.5}, 10, share("rejected"), 0.8, 1),
    "counts": (predictions.counts, {"rate": 2}, 3, share("unreliable"), 0, 0.01),
    "mcse": (sampling.monte_carlo, {"correlation": 0.8}, 40, share("rows"), 0.88, 1),
    "bridge": (sampling.bridge, {"correlation": 0}, 20, share("covered"), 0.85, 1),
    "repairs": (sampling.repaired, {"spread": 3, "n": 20}, 2, share("refitted"), 1, 1),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_stated_uncertainty_holds(claim):
    trial, options, times, aggregate, least, most = CLAIMS[claim]
    assert least <= repeated(partial(trial, **options), times).select(aggregate).item() <= most
