"""Every verb through every interface, at many sizes, beside the fastest peer. The worst come first.

A peer is timed on at most 2000 observations and 8 million values, and its time scaled up.
"""

import tempfile
from functools import partial

import numpy as np
import polars as pl
from common import Peers, best_time, duration, long_table, print_table, regression
from headline import mixture

import polars_loo as plo

SIZES = [(100, 10), (100, 1000), (100, 1_000_000), (1000, 10), (1000, 1000), (1000, 30_000)]
SIZES += [(4000, 10), (4000, 1000), (40_000, 10), (40_000, 1000)]
KEYS = {
    "text key": pl.format("observation number {}", "obs"),
    "compound key": pl.struct(site=pl.col("obs") // 10, name=(pl.col("obs") % 10).cast(pl.String)),
}


class Grid:
    def __init__(self, folder):
        self.peers, self.cells = Peers(folder), []

    def fastest(self, task, array, *, scale=True):
        n_obs = array.shape[-1]
        some = min(n_obs, 2000, max(10, 8_000_000 * n_obs // array.size)) if scale else n_obs
        # R is never the fastest where ArviZ has the verb; the headline table shows by how much.
        found = self.peers.time(
            task,
            array[..., :some],
            only=None if n_obs == 10 or task not in ("loo", "waic") else ["ArviZ 0.23", "ArviZ 1"],
        )
        return min(
            ((seconds * n_obs / some, name) for name, (seconds, _) in found.items()), default=None
        )

    def add(self, verb, interface, size, n_obs, peer, call):
        if peer:
            seconds = best_time(call, seconds=0.3)[0]
            target = 5 if n_obs >= 1000 else 1
            self.cells.append(
                (
                    peer[0] / seconds / target,
                    verb,
                    interface,
                    size,
                    duration(seconds),
                    peer[1],
                    peer[0] / seconds,
                    target,
                )
            )

    def interfaces(self, verb, array, *, expression=None, name="log_lik"):
        table = long_table(array, name).rename({"obs": "parameter"} if name == "value" else {})
        table.write_parquet(path := self.peers.folder / "draws.parquet")
        yield "array", partial(verb, array)
        yield "DataFrame", partial(verb, table)
        yield "LazyFrame", lambda: verb(table.lazy()).collect()
        yield "Parquet", partial(verb, path)
        if expression is not None:
            yield "expression", lambda: table.set_sorted("obs").group_by("obs").agg(expression)

    def draws(self, n_draws, n_obs):
        log_lik, mean, y = regression(n_draws, n_obs)
        add, value = (
            partial(self.add, size=f"{n_draws:,} × {n_obs:,}", n_obs=n_obs),
            pl.col("log_lik"),
        )
        for name, verb, expression in [
            ("loo", partial(plo.loo, r_eff=1), value.loo.psis(r_eff=1)),
            ("waic", plo.waic, value.loo.waic()),
        ]:
            peer = self.fastest(name, log_lik)
            for interface, call in self.interfaces(verb, log_lik, expression=expression):
                add(name, interface, peer=peer, call=call)
        if n_obs > 1000 or (n_draws, n_obs) == (40_000, 1000):
            return
        peer = self.fastest("convergence", mean)
        for interface, call in self.interfaces(plo.convergence, mean, name="value"):
            add("convergence", interface, peer=peer, call=call)
        y_rep, data = (
            np.random.default_rng(0).normal(mean),
            pl.DataFrame({"y": y}).with_row_index("obs"),
        )
        both = long_table(log_lik).with_columns(y_rep=long_table(y_rep)["log_lik"])
        peer = self.fastest("predict", np.stack([log_lik, y_rep, y + 0 * mean]))
        add("predict", "array", peer=peer, call=lambda: plo.predict(log_lik, y_rep, data=data))
        add("predict", "DataFrame", peer=peer, call=lambda: plo.predict(both, data=data))
        folds, zeros = plo.folds(data, k=5), np.zeros(n_draws)
        for name, verb in [
            ("cpo", partial(plo.cpo, r_eff=1)),
            ("kfold", partial(plo.kfold, folds=folds, r_eff=1)),
            ("approximate", partial(plo.loo_approximate, log_p=zeros, log_q=zeros)),
        ]:
            add(name, "array", peer=self.fastest(name, log_lik), call=partial(verb, log_lik))

    def awkward(self):
        add = partial(self.add, size="4000 × 2,000", n_obs=2000)
        for kind in "heavy tails", "ties", "sticky chains", "Float32":
            array = regression(4000, 2000, kind=kind)[0].astype(
                np.float32 if kind == "Float32" else float
            )
            peer, table = self.fastest("loo", array), long_table(array)
            add(
                "loo, r_eff estimated",
                f"DataFrame, {kind}",
                peer=peer,
                call=partial(plo.loo, table),
            )
        table = table.cast({"log_lik": pl.Float64})
        layouts = {
            "by draw": table.sort("chain", "draw", "obs"),
            "chain by chain": table.sort("chain", "obs", "draw"),
        }
        layouts["shuffled"] = table.sample(fraction=1, shuffle=True, seed=0)
        for label, frame in (
            layouts | {label: table.with_columns(obs=key) for label, key in KEYS.items()}
        ).items():
            add("loo", f"DataFrame, {label}", peer=peer, call=partial(plo.loo, frame, r_eff=1))

    def pointwise(self, n_models, n_obs):
        matrix, table = mixture(n_models, n_obs)
        add = partial(self.add, size=f"{n_models} models × {n_obs:,}", n_obs=n_obs)
        peer = self.fastest("compare", matrix, scale=False)
        add("compare", "DataFrame", peer=peer, call=lambda: plo.compare(table))
        add("compare", "LazyFrame", peer=peer, call=lambda: plo.compare(table.lazy()).collect())
        peer = self.fastest("pseudo_bma_plus", matrix, scale=False)
        add(
            "pseudo-BMA+",
            "DataFrame",
            peer=peer,
            call=lambda: plo.compare(table, weights="pseudo_bma_plus"),
        )
        pits = pl.DataFrame({"pit": np.random.default_rng(0).random(n_obs)}).with_row_index("obs")
        peer = self.fastest("calibration", pits["pit"].to_numpy(), scale=False)
        self.add(
            "calibration", "DataFrame", f"{n_obs:,}", n_obs, peer, lambda: plo.calibration(pits)
        )


def main(folder):
    grid = Grid(folder)
    for size in SIZES:
        grid.draws(*size)
    grid.awkward()
    for size in (4, 10), (4, 1000), (20, 20_000):
        grid.pointwise(*size)
    short = sum(cell[0] < 1 for cell in grid.cells)
    slower = sum(cell[-2] < 1 for cell in grid.cells)
    print(
        f"Of {len(grid.cells)} cells, {short} miss their target, and {slower} of those are slower "
        "than the peer.\n"
    )
    rows = [
        (*cell[1:-2], f"{cell[-2]:.1f}×" + (" **missed**" if cell[0] < 1 else ""))
        for cell in sorted(grid.cells)
    ]
    print_table(["Verb", "Interface", "Size", "Time", "Fastest peer", "Against it"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
