"""Names for what was left out together, so that only like is compared with like."""

import hashlib

import polars as pl

from polars_loo.frames import counts_up, distinct
from polars_loo.keys import in_common_order
from polars_loo.schema import PRIVATE, Names, names


def group_target(group: Names, labels: pl.Series) -> str:
    """Names the groups by their labels and sizes, alike from one version to the next."""
    table = labels.to_frame(PRIVATE).group_by(PRIVATE).len()
    while structs := [name for name, dtype in table.schema.items() if dtype == pl.Struct]:
        table = table.unnest(structs, separator=PRIVATE)
    text = table.select(pl.concat_str(pl.all().cast(pl.String), separator="\t").sort()).to_series()
    digest = hashlib.sha256(text.str.join("\n")[0].encode()).hexdigest()[:8]
    return f"group({', '.join(names(group))}; {digest})"


def kfold_target(obs: pl.Series, fold: pl.Series) -> str:
    """Names a split, whatever its folds are called and however its rows are ordered."""
    firsts, which = distinct(fold if counts_up(obs) else fold[in_common_order(obs).arg_sort()])
    digest = hashlib.sha256(firsts[which].astype("<i8").data).hexdigest()[:8]
    return f"kfold({len(firsts)}; {digest})"
