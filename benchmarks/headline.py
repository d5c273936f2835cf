"""The main job through each interface, and the other verbs that have a target, beside the peers."""

import math
import tempfile

import numpy as np
import polars as pl
from common import (
    Peers,
    bare_scan,
    best_time,
    duration,
    long_table,
    print_table,
    regression,
    verdict,
)

import polars_loo as plo


def agree(ours, theirs, tolerance):
    for name, (_, answer) in theirs.items():
        assert math.isclose(ours, answer, rel_tol=tolerance), (name, ours, answer)


def row(label, seconds, peer, target):
    ratio = peer / seconds
    return label, duration(seconds), f"{ratio:.1f}×", verdict(ratio, target) if target else ""


def loo(peers):
    array = regression(4000, 10_000)[0]
    table = long_table(array)
    theirs = peers.time("loo", array)
    fastest = min(seconds for seconds, _ in theirs.values())
    rows = [row(name, seconds, fastest, None) for name, (seconds, _) in theirs.items()]
    flagged, wide = table.set_sorted("obs"), table.cast({pl.Int32: pl.Int64})
    lists = pl.DataFrame({"log_lik": table["log_lik"].to_numpy().reshape(-1, 4000)})
    psis = pl.col("log_lik").loo.psis(r_eff=1)
    cases = [
        ("`plo.loo`, long DataFrame", lambda: plo.loo(table, r_eff=1), 50),
        ("the same with Int64 labels", lambda: plo.loo(wide, r_eff=1), None),
        ("the same, r_eff estimated", lambda: plo.loo(table), 30),
        ("`plo.loo`, LazyFrame of it", lambda: plo.loo(table.lazy(), r_eff=1).collect(), None),
        ("`plo.loo`, (chain, draw, obs) array", lambda: plo.loo(array, r_eff=1), 35),
        ("`.loo.psis()` in `agg`", lambda: table.group_by("obs").agg(psis).unnest("log_lik"), 4),
        (
            "the same, sorted flag set",
            lambda: flagged.group_by("obs").agg(psis).unnest("log_lik"),
            10,
        ),
        (
            "`.loo.psis_list()`, Array column",
            lambda: lists.select(pl.col("log_lik").loo.psis_list(r_eff=1)).unnest("log_lik"),
            30,
        ),
    ]
    for label, call, target in cases:
        seconds, result = best_time(call)
        for name, answer in theirs.items():
            # ArviZ 1 rounds the tail length the other way, and r_eff changes it.
            same_tail = name != "ArviZ 1" and "estimated" not in label
            agree(result["elpd"].sum(), {name: answer}, 1e-10 if same_tail else 1e-4)
        rows.append(row(label, seconds, fastest, target))
    print_table(
        [
            "4000 draws × 10,000 observations, r_eff = 1",
            "Time",
            "Against the fastest peer",
            "Target",
        ],
        rows,
    )

    table.write_parquet(path := peers.folder / "draws.parquet")
    floor, rows = best_time(lambda: bare_scan(path))[0], []
    for label, call in [
        ("path, r_eff = 1", lambda: plo.loo(path, r_eff=1)),
        ("path, r_eff estimated", lambda: plo.loo(path)),
        ("`pl.scan_parquet`, r_eff = 1", lambda: plo.loo(pl.scan_parquet(path), r_eff=1).collect()),
    ]:
        seconds = best_time(call, seconds=3)[0]
        target = verdict(seconds / floor, 1.5, at_most=True) if "= 1" in label else ""
        rows.append((label, duration(seconds), f"{seconds / floor:.2f}×", target))
    print_table(
        ["The same from Parquet", "Time", f"Against a bare scan ({duration(floor)})", "Target"],
        rows,
    )
    return array


def others(peers, array):
    rng, rows = np.random.default_rng(0), []

    def case(label, call, task, given, peer, target, tolerance):
        seconds, answer = best_time(call)
        theirs = peers.time(task, given, only=[peer])
        agree(answer, theirs, tolerance)
        rows.append(
            (
                label,
                f"{peer}, {duration(theirs[peer][0])}",
                *row("", seconds, theirs[peer][0], target)[1:],
            )
        )

    # ArviZ 0.23 divides the variance by the number of draws, not by one less.
    case(
        "`waic`, 4000 × 10,000",
        lambda: plo.waic(array)["elpd"].sum(),
        "waic",
        array,
        "ArviZ 0.23",
        10,
        1e-4,
    )
    log_lik, mean, y = regression(4000, 2000)
    y_rep, data = rng.normal(mean), pl.DataFrame({"y": y}).with_row_index("obs")
    given = np.stack([log_lik, y_rep, y + 0 * mean])
    case(
        "`predict`, 4000 × 2000",
        lambda: plo.predict(log_lik, y_rep, data=data)["crps"].mean(),
        "predict",
        given,
        "ArviZ 1",
        30,
        1e-4,
    )
    theta = rng.normal(size=(4, 1000, 5000))
    case(
        "`convergence`, 4000 × 5000",
        lambda: plo.convergence(theta)["rhat"].mean(),
        "convergence",
        theta,
        "ArviZ 1",
        20,
        1e-9,
    )
    matrix, pointwise = mixture(20, 20_000)
    case(
        "`compare` with stacking, 20 models × 20,000",
        lambda: plo.compare(pointwise)["weight"].max(),
        "compare",
        matrix,
        "ArviZ 1",
        1,
        0.02,
    )
    schools = plo.example("eight_schools", models="pooled")
    small = schools["log_lik"].to_numpy().reshape(8, 4, 1000).transpose(1, 2, 0).copy()
    for peer in "ArviZ 0.23", "ArviZ 1":
        case(
            "`loo`, eight schools",
            lambda: plo.loo(schools)["elpd"].sum(),
            "loo",
            small,
            peer,
            1,
            1e-3,
        )
    print_table(["Other verbs", "Peer", "Time", "Against it", "Target"], rows)


def mixture(n_models, n_obs):
    """Pointwise elpd of normal models for heavy-tailed data, as a matrix and as a table."""
    rng = np.random.default_rng(1)
    scale = rng.uniform(1, 2.5, size=(n_models, 1))
    matrix = -0.5 * (
        (rng.standard_t(8, size=n_obs) - rng.normal(0, 0.5, (n_models, 1))) / scale
    ) ** 2 - np.log(scale)
    model, obs = np.indices(matrix.shape).reshape(2, -1)
    names = pl.Series([f"m{number:03}" for number in range(n_models)])
    return matrix, pl.DataFrame({"model": names[model], "obs": obs, "elpd": matrix.ravel()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        peers = Peers(folder)
        others(peers, loo(peers))
