"""Every verb through every interface, at many sizes, beside the fastest peer.

Prints a summary; all cells go to build/grid.csv, the worst first. Name some
verbs to time only those.
"""

import sys
import tempfile
import time
from pathlib import Path

import cells
import polars as pl
from common import HERE, Peers, best_time, duration, print_table

SIZES = [(100, 10), (100, 1000), (100, 1_000_000), (1000, 10), (1000, 1000), (1000, 30_000)]
SIZES += [(4000, 10), (4000, 1000), (40_000, 10), (40_000, 1000)]
TABLES = [(4, 10), (4, 1000), (20, 20_000), (4, 1_000_000)]
REFITS = [(100, 10), (4000, 10), (4000, 1000), (40_000, 100), (100, 30_000)]
COLUMNS = {
    **dict.fromkeys(["verb", "interface", "size"], pl.String),
    "n_obs": pl.Int64,
    "seconds": pl.Float64,
    "peer": pl.String,
    **dict.fromkeys(["ratio", "target", "ratio_of_reading"], pl.Float64),
}


def quick_time(call, large):
    """A long call is timed once; the small sizes come first, and have compiled its kernels."""
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    return first if first > 1 and large else best_time(call, seconds=0.15, most=25)[0]


def fastest(peers):
    return min(peers.items(), key=lambda peer: peer[1], default=(None, None))


class Grid:
    def __init__(self, folder, only):
        self.peers, self.cells, self.only = Peers(folder), [], only
        self.folder, self.path = Path(folder), Path(folder, "table.parquet")

    def wanted(self, verb):
        return not self.only or verb in self.only

    def theirs(self, task, array, *, most=1000):
        """Each peer's seconds: timed on `most` observations or 4 million values, and scaled up."""
        n_obs = array.shape[-1]
        some = min(n_obs, most, max(10, 4_000_000 * n_obs // array.size // 5 * 5))
        found = self.peers.time(task, array[..., :some])
        return {name: seconds * n_obs / some for name, (seconds, _) in found.items()}

    def record(self, verb, interface, size, n_obs, seconds, peer=None, theirs=None, floor=None):
        """`floor` only reads the input. It is timed where the target is missed."""
        ratio, target = theirs and theirs / seconds, 5 if n_obs >= 1000 else 1
        missed = ratio is not None and ratio < target
        reach = theirs / quick_time(floor, n_obs >= 1000) if missed else None
        self.cells.append((verb, interface, size, n_obs, seconds, peer, ratio, target, reach))
        print(*self.cells[-1], sep="\t", file=sys.stderr)

    def add(self, verb, size, n_obs, peers, calls, floors=None):
        for interface, call in calls.items():
            start_up = self.peers.start_up if interface == "command" else {}
            peer = fastest({name: t + start_up.get(name, 0) for name, t in peers.items()})
            seconds = quick_time(call, n_obs >= 1000)
            self.record(verb, interface, size, n_obs, seconds, *peer, floors and floors[interface])


def report(timed):
    ratio, target = pl.col("ratio"), pl.col("target")
    missed = timed.filter(ratio < target).sort(ratio / target)
    print(
        f"Of {timed['ratio'].count()} cells that have a peer, {missed.height} miss their target, "
        f"and {(missed['ratio'] < 1).sum()} of those are slower than the peer. "
        f"In {(missed['ratio_of_reading'] < missed['target']).sum()} of the misses, only reading "
        "the input through that interface would miss the target too.\n"
    )

    def span(rows):
        if rows.is_empty():
            return ""
        name = "seconds" if rows["ratio"].has_nulls() else "ratio"
        ends = [rows[name].min(), rows[name].max()]
        if name == "seconds":
            return " – ".join(dict.fromkeys(map(duration, ends)))
        text = "–".join(dict.fromkeys(f"{end:.2g}" if end < 10 else f"{end:.0f}" for end in ends))
        short = rows.filter(ratio < target).height
        return f"**{text}×** ({short})" if short else f"{text}×"

    interfaces = ["array", "DataFrame", "LazyFrame", "expression", "Parquet", "command", "function"]
    for title, some in [
        ("From 1000 observations; target 5×", timed.filter(target=5)),
        ("10 observations; target 1×", timed.filter(target=1)),
    ]:
        rows = [
            [verb, *(span(own.filter(interface=interface)) for interface in interfaces)]
            for (verb,), own in some.group_by("verb", maintain_order=True)
        ]
        print_table([title, *interfaces], rows)


def main(folder, only):
    grid = Grid(folder, only)
    for size in SIZES:
        cells.scores(grid, *size)
        cells.checks(grid, *size)
    if grid.wanted("loo"):
        cells.awkward(grid)
    for size in TABLES:
        cells.pointwise(grid, *size)
        cells.kept_and_shown(grid, *size)
    for size in REFITS:
        cells.refits(grid, *size)
    timed = pl.DataFrame(grid.cells, COLUMNS, orient="row")
    (HERE.parent / "build").mkdir(exist_ok=True)
    worst_first = timed.sort(pl.col("ratio") / pl.col("target"), nulls_last=True)
    worst_first.write_csv(HERE.parent / "build/grid.csv")
    report(timed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary, sys.argv[1:])
