"""Pairing each model's rows with the baseline's, and checking that they may be compared."""

import numpy as np
import polars as pl

from polars_loo.errors import ComparisonWarning, InputError, join_names, shown, warn
from polars_loo.pointwise.table import Rows
from polars_loo.schema import LOO

_FLOAT32_PRECISION = 2.0**-22


def ranked(rows: Rows, totals: pl.DataFrame, score: pl.Expr) -> pl.DataFrame:
    """Totals with their `rank`, the highest score first within each group."""
    ordered = totals.sort(*rows.by, -score, "model", nulls_last=True)
    return ordered.hstack([pl.Series("rank", np.arange(ordered.height) % len(rows.models) + 1)])


class Pairs:
    """`frame` has each row with the baseline's `columns` beside it, as `base_<name>`."""

    def __init__(
        self,
        rows: Rows,
        ranking: pl.DataFrame,
        baseline: str | None,
        columns: list[str],
        frame: pl.LazyFrame | None = None,
    ) -> None:
        if baseline is not None and str(baseline) not in rows.models:
            raise InputError(
                f"baseline={baseline!r} is not among the models {join_names(rows.models)}."
            )
        count, models = len(rows.models), ranking["model"]
        if baseline is None:
            places = np.arange(0, ranking.height, count)
        else:
            places = np.flatnonzero((models == str(baseline)).to_numpy())
        self.baseline_rows = np.repeat(places, count)
        """For each row of the ranking, the row of its baseline."""
        chosen = {models[place] for place in places.tolist()}
        in_order = len(chosen) == 1 and frame is None
        self._rows, frame = rows, rows.frame if frame is None else frame
        if in_order:
            base = rows.of(*chosen)
        else:
            baselines = ranking["model", *rows.by][places].lazy()
            kept = frame.join(baselines, on=["model", *rows.by], how="semi", nulls_equal=True)
            base = rows.collect(kept.filter(pl.col("model").is_in(chosen)).select("obs", *columns))
        self.base = pl.DataFrame([base["obs"], *(base[n].alias(f"base_{n}") for n in columns)])
        self._checks: dict[str, pl.Expr] = {}
        if len(rows.with_response) > 1:
            first = rows.of(rows.with_response[0])
            reference = pl.DataFrame([first["obs"], first["y"].alias("reference_y")])
            if rows.aligned and in_order:
                self.base = self.base.hstack([reference["reference_y"]])
            else:
                self.base = self.base.join(reference, on="obs", maintain_order="left")
            self._checks["other_y"] = _differs(reference["reference_y"]).any()
        if "target" in rows.columns:
            target = pl.lit(rows.first["target"][0], pl.String)
            self._checks["other_target"] = pl.col("target").ne_missing(target).any()
        self._pieces = pieces = rows.beside(frame, self.base, in_order=in_order)
        self.frame = pl.concat(pieces) if isinstance(pieces, list) else pieces

    def totals(self, **aggregates: pl.Expr) -> pl.DataFrame:
        """Aggregates of the pairs per model and group, from a pass that checks `y` and `target`."""
        totals = self._rows.per_model(self._pieces, **aggregates, **self._checks)
        if "other_y" in totals.columns and totals["other_y"].any():
            self._refuse_response(totals.filter("other_y")["model"].sort()[0])
        if "other_target" in totals.columns and totals["other_target"].any():
            self._check_targets()
        return totals["model", *self._rows.by, *aggregates]

    def _refuse_response(self, model: str) -> None:
        differs = _differs(self.base["reference_y"])
        row = (
            self.frame.filter(pl.col("model") == model, differs)
            .sort("obs")
            .head(1)
            .collect()
            .row(0, named=True)
        )
        raise InputError(
            f"Models {self._rows.with_response[0]!r} and {model!r} were fitted to different y: "
            f"for observation {shown(row['obs'])} it is {shown(row['reference_y'])} and "
            f"{shown(row['y'])}. If one models a transformation of the other's, convert its "
            "scores with plo.jacobian."
        )

    def _check_targets(self) -> None:
        found = (
            self._rows.frame.select("target", "model")
            .drop_nulls()
            .unique()
            .collect()
            .sort("model", descending=True)
        )
        targets = dict(found.iter_rows())
        if len(targets) < 2:
            return
        mix = " and ".join(
            f"{target} (model {model!r})" for target, model in sorted(targets.items())[:4]
        )
        if not all(target == LOO or target.startswith("kfold") for target in targets):
            raise InputError(
                f"The models were scored on different tasks: {mix}. Score them all the same way."
            )
        warn(
            f"The models were cross-validated differently: {mix}. Part of their difference comes "
            "from that; use one method and one set of folds for all if you can.",
            ComparisonWarning,
        )


def _differs(reference: pl.Series) -> pl.Expr:
    y, other = pl.col("y"), pl.col("reference_y")
    if not reference.dtype.is_float():
        return y != other
    # A value near 0 that was computed, as by centring, carries the rounding of its larger inputs.
    typical = reference.filter(reference.is_finite()).abs().median() or 0.0
    return (y - other).abs().fill_nan(0) > _FLOAT32_PRECISION * other.abs().clip(pl.lit(typical))


def check_comparable(rows: Rows, ranking: pl.DataFrame) -> None:
    """For a verb that makes no pass over the pairs of its own."""
    if len(rows.with_response) > 1 or "target" in rows.columns:
        Pairs(rows, ranking, rows.models[0], []).totals()
