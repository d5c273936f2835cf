"""Times ArviZ, 0.23 or 1.x, on its own in-memory arrays. Reads a task per line; answers in JSON."""

import copy
import json
import logging
import sys
import time
import warnings

import arviz as az
import numpy as np

warnings.simplefilter("ignore")
logging.disable()
OLD = az.__version__.startswith("0.")


def fit(**groups):
    if "posterior" not in groups:
        groups["posterior"] = {"mu": groups["log_likelihood"]["y"][..., 0]}
    return az.from_dict(**groups) if OLD else az.from_dict(groups)


def elpd(result, name="loo"):
    return float(result[f"elpd_{name}"] if OLD else result.elpd)


def loo(array):
    data = fit(log_likelihood={"y": array})
    return lambda: elpd(az.loo(data, pointwise=True, reff=1.0))


def waic(array):
    data = fit(log_likelihood={"y": array})
    return OLD and (lambda: elpd(az.waic(data, pointwise=True), "waic"))


def criteria(array):
    both = loo(array), waic(array)
    return OLD and (lambda: sum(call() for call in both))


def group(array):
    """Groups of five, summed beforehand as users must."""
    return lambda: loo(array.reshape(*array.shape[:2], -1, 5).sum(axis=3))()


def subsample(array):
    data = fit(log_likelihood={"y": array})
    size = min(400, array.shape[-1])
    return not OLD and (lambda: elpd(az.loo_subsample(data, size, pointwise=True, reff=1.0)))


def with_predictions(array):
    log_lik, y_rep, y = array
    return fit(
        posterior={"mu": y_rep},
        log_likelihood={"y": log_lik},
        posterior_predictive={"y": y_rep},
        observed_data={"y": y[0, 0]},
    )


def bayes_r2(array):
    if OLD:
        _, mean, y = array
        return lambda: float(az.r2_score(y[0, 0], mean.reshape(-1, y.shape[-1]))["r2"])
    data = with_predictions(array)
    return lambda: float(az.residual_r2(data, "mu", "y", summary=False).mean())


def mix(array):
    fits = [with_predictions(array) for _ in range(2)]
    return lambda: len(az.weight_predictions(fits, [0.5, 0.5]).posterior_predictive)


def predict(array):
    data = with_predictions(array)

    def everything():
        az.loo_expectations(data, kind="mean")
        az.loo_expectations(data, kind="quantile", probs=[0.05, 0.5, 0.95])
        az.loo_pit(data)
        return -float(az.loo_score(data, kind="crps").mean)

    return not OLD and everything


def convergence(array):
    data = fit(posterior={"theta": array})
    tail = {} if OLD else {"prob": 0.05}

    def everything():
        az.ess(data, method="bulk"), az.ess(data, method="tail", **tail), az.mcse(data)
        return float(az.rhat(data)["theta"].mean())

    return everything


def compare(matrix, method="stacking"):
    """Models × observations of pointwise elpd, in the peer's own result objects."""
    template = az.loo(
        fit(log_likelihood={"y": np.random.default_rng(0).normal(size=(2, 15, matrix.shape[1]))}),
        pointwise=True,
        reff=1.0,
    )
    results = {}
    for number, row in enumerate(matrix):
        result = results[f"m{number:03}"] = copy.copy(template)
        if OLD:
            result["elpd_loo"], result["loo_i"] = row.sum(), template["loo_i"].copy(data=row)
        else:
            result.elpd, result.elpd_i = row.sum(), template.elpd_i.copy(data=row)
    exact = {} if OLD else {"round_to": "none"}
    return lambda: float(az.compare(results, method=method, **exact)["weight"].max())


def pseudo_bma_plus(matrix):
    return compare(matrix, "BB-pseudo-BMA")


def calibration(pits):
    if OLD:
        return None
    from arviz_stats.base import array_stats

    return lambda: float(array_stats.uniformity_test(pits, method="pot_c")[0])


TASKS = [loo, waic, criteria, group, subsample, predict, bayes_r2, mix, convergence]
TASKS = {task.__name__: task for task in (*TASKS, compare, pseudo_bma_plus, calibration)}

print("ready", flush=True)
for line in sys.stdin:
    task, dtype, shape, path = line.strip().split(maxsplit=3)
    values = np.fromfile(path).reshape([int(size) for size in shape.split(",")]).astype(dtype)
    call, times = task in TASKS and TASKS[task](values), []
    try:
        while call and len(times) < 7 and (sum(times) < 1 or (len(times) < 2 and sum(times) < 6)):
            start = time.perf_counter()
            answer = call()
            times.append(time.perf_counter() - start)
    except ValueError:  # ArviZ 1 refuses tails with too many ties.
        times = []
    print(json.dumps([min(times), answer] if times else None), flush=True)
