"""The checks that models can be compared: the same observations, response and task."""

import re
from collections.abc import Sequence
from typing import NoReturn, cast

import polars as pl

from polars_loo.errors import InputError, join_names, shown
from polars_loo.frames import all_distinct, each_model
from polars_loo.keys import are_positions, confirms_pairing, differing, offset_between
from polars_loo.pointwise.reliability import CONSTANT
from polars_loo.pointwise.table import Pointwise
from polars_loo.schema import LOO, check_model_count

_POSITION_FIELDS = re.compile(r"obs(_\d+)?|.*_dim_\d+")


def matched(
    table: Pointwise,
    needed: Sequence[str],
    by_names: Sequence[str] = (),
    *,
    drop_unmatched: bool = False,
    comparing: bool = True,
) -> Pointwise:
    """The table, checked in one pass, and cut down to the observations that count.

    Sets of keys are compared by a checksum; a slow search runs only to explain a fault. Unless a
    verb is `comparing` the models, their responses and tasks may differ.
    """
    key, has = pl.col("obs").hash(), table.columns
    facts = {"n_obs": pl.len(), "keys": (key & 0xFFFFFFFF).sum()}
    facts["invalid"] = pl.any_horizontal(pl.col("obs").is_null(), *map(_is_invalid, needed)).any()
    if {"elpd", "note"} <= has:
        facts["zeros"] = (pl.col("elpd") == 0).any()
    if comparing and "y" in has:
        facts["ys"] = ((key ^ pl.col("y").hash(1)) // 2**32).sum()
    if comparing and "target" in has:
        facts |= {"least": pl.col("target").min(), "most": pl.col("target").max()}
    found = table.per_model(**facts)
    if found.is_empty():
        raise InputError("The pointwise table is empty. Check any filter before this step.")
    if found["model"].has_nulls():
        raise InputError("Column 'model' has nulls. Name the model of every row.")
    if found["invalid"].any():
        _report_invalid(table, needed)
    check_model_count(len(table.models))

    if not (_alike(table, found, "n_obs", "keys") and all_distinct(table.first["obs"])):
        table = _reconciled(table, found, by_names, drop=drop_unmatched)
    if "ys" in facts and not _alike(table, found, "ys"):
        _check_responses(table)
    if "least" in facts and pl.concat([found["least"], found["most"]]).drop_nulls().n_unique() > 1:
        _check_targets(table)
    return _unmasked(table, comparing) if "zeros" in facts and found["zeros"].any() else table


def _is_invalid(name: str) -> pl.Expr:
    """An elpd of −inf is a verdict: the model gave the observation no probability."""
    value = pl.col(name).cast(pl.Float64)
    return ~(value < float("inf") if name == "elpd" else value.is_finite()).fill_null(False)


def _alike(table: Pointwise, found: pl.DataFrame, *facts: str) -> bool:
    """Whether all models have the same groups, with the same facts in each."""
    groups = found[*table.by, *facts].n_unique()
    own = (found["model"] == table.models[0]).sum()
    return found.height == groups * len(table.models) and own == groups


def _report_invalid(table: Pointwise, needed: Sequence[str]) -> NoReturn:
    for name in "obs", *needed:
        test = pl.col("obs").is_null() if name == "obs" else _is_invalid(name)
        found = table.frame.filter(test).head(10_000).collect().sort("model", "obs")
        if found.height:
            break
    model, value = found["model"][0], found[name][0]
    obs = found.filter(model=model)["obs"]
    where = "a row" if name == "obs" else f"observation {join_names(obs, len(obs))}"
    raise InputError(
        f"Model {model!r}: {name!r} is {'null' if value is None else value} for {where}. "
        "Compute those rows again, or remove these observations from every model."
    )


def _reconciled(
    table: Pointwise, found: pl.DataFrame, by_names: Sequence[str], *, drop: bool
) -> Pointwise:
    """Say how the models' observations differ, or keep the shared ones if that was asked."""
    signatures = found["model", *table.by, "n_obs", "keys"].sort("model")
    kinds = {
        tuple(rows.drop("model").hash_rows().sort()): model
        for model, rows in reversed(list(each_model(signatures)))
    }
    first, shared = table.models[0], table.first["obs", *table.by]
    for model in sorted(kinds.values()):
        rows = table.collect(table.of(model))
        if len(repeated := rows["obs"].filter(rows["obs"].is_duplicated()).unique().sort()):
            raise InputError(
                f"Model {model!r} has several rows for observation "
                f"{join_names(repeated, len(repeated))}. Keep one row per model and observation; "
                "give different models different names."
            )
        if table.first.join(rows, on="obs").height < max(table.first.height, rows.height):
            _check_unmatched(table.first, rows, drop=drop)
        both = shared.join(rows[shared.columns], on="obs", maintain_order="left")
        for column, name in zip(table.by, by_names, strict=True):
            if len(odd := both.filter(both[column].ne_missing(both[f"{column}_right"]))["obs"]):
                raise InputError(
                    f"Models {first!r} and {model!r} differ in {name!r} for observation "
                    f"{shown(odd[0])}. A by= column must describe the observation: take it "
                    "from data=."
                )
        shared = both[shared.columns]
    if shared.is_empty():
        raise InputError(
            "The models have no observation in common. Check that their keys are alike."
        )
    return table.keeping(
        table.frame.join(shared.lazy().select("obs"), on="obs", how="semi", maintain_order="left"),
    )


def _check_unmatched(a: pl.DataFrame, b: pl.DataFrame, *, drop: bool) -> None:
    """Raise, unless the observations that two models share may be kept."""
    names = [repr(rows["model"][0]) for rows in (a, b)]
    if remedy := offset_between(a["obs"], b["obs"], *names):
        raise InputError(f"The models have different observations. {remedy}")
    if _may_have_slipped(a, b) or _may_have_slipped(b, a):
        raise InputError(
            f"The models have different observations: {names[0]} has {a.height:,} and {names[1]} "
            f"{b.height:,}, and their keys are only positions. If a fit left out rows, as brms and "
            "PyMC do with missing values, equal positions are different observations. Give each "
            "model real keys: with `ids` listing those of its fitted rows in order, use "
            'pointwise.sort("obs").with_columns(obs=ids). Or fit all models to the same rows. If '
            "the numbers are real keys after all, filter every model to those that they share."
        )
    if not drop:
        lacks = [
            f"{name} lacks {join_names(missing, len(missing))}"
            for name, own, other in zip(names, (a, b), (b, a), strict=True)
            if len(missing := other.join(own, on="obs", how="anti")["obs"].sort())
        ]
        raise InputError(
            f"The models have different observations: {'; '.join(lacks)}. Score all models on the "
            'same ones, or pass unmatched="drop" to use those that they share. Do not drop '
            "unreliable rows: that can reverse a ranking. Repair them with plo.moment_match or "
            "plo.reloo."
        )


def _may_have_slipped(short: pl.DataFrame, long: pl.DataFrame) -> bool:
    """Whether one model numbers its rows without a gap, and the other's numbers run further."""
    parts = [(short["obs"], long["obs"])]
    if isinstance(dtype := short["obs"].dtype, pl.Struct):
        fields = (field.name for field in dtype.fields if _POSITION_FIELDS.fullmatch(field.name))
        parts = [(short["obs"].struct[name], long["obs"].struct[name]) for name in fields]
    for ours, theirs in parts:
        if not ours.dtype.is_integer() or ours.is_empty():
            continue
        (first, last), (start, end) = (
            (cast(int, k.min()), cast(int, k.max())) for k in (ours, theirs)
        )
        # Rows that were dropped leave gaps, which can hide that one side counts from 0.
        offset = (first, last + 1) == (0, end) and start == 1 and are_positions(theirs)
        if (offset or (are_positions(ours) and end > last)) and not _pairing_confirmed(short, long):
            return True
    return False


def _pairing_confirmed(short: pl.DataFrame, long: pl.DataFrame) -> bool:
    if "y" not in short.columns:
        return False
    both = short.join(long, on="obs").sort("obs")
    if not confirms_pairing(both["y"], both["y_right"]):
        return False
    if "elpd" not in short.columns:
        return True
    # A y that came from one data= for both fits proves nothing, but the last scores do.
    count = min(30, both.height // 2)
    ours, theirs = both["elpd"].tail(count), both["elpd_right"].tail(count)
    shifted = long.sort("obs")["elpd"].tail(count)
    return cast(float, (ours - shifted).var() or 0) >= cast(float, (ours - theirs).var() or 0) / 2


def _check_responses(table: Pointwise) -> None:
    counts = table.per_model(n=pl.col("y").count()).filter(pl.col("n") > 0)
    first, *others = counts["model"].unique().sort().to_list() or [None]
    reference = table.collect(table.of(first).select("obs", other="y")) if first else None
    for model in others:
        assert reference is not None
        rows = table.collect(table.of(model).select("obs", "y")).join(reference, on="obs")
        if (odd := rows.filter(differing(rows["y"], rows["other"]))).height:
            obs, y, other = odd.sort("obs").row(0)
            raise InputError(
                f"Models {first!r} and {model!r} were fitted to different y: for observation "
                f"{shown(obs)} it is {shown(other)} and {shown(y)}. If the fits have different "
                "rows, give them real keys. If one models a transformation of the other's "
                "response, convert its scores with plo.jacobian."
            )


def _check_targets(table: Pointwise) -> None:
    found = table.collect(table.frame.select("target", "model").drop_nulls().unique())
    if len(targets := dict(found.sort("model", descending=True).iter_rows())) < 2:
        return
    mix = " and ".join(
        f"{target} (model {model!r})" for target, model in sorted(targets.items())[:4]
    )
    if not all(target == LOO or target.startswith("kfold") for target in targets):
        raise InputError(
            f"The models were scored on different tasks: {mix}. Score them all the same way."
        )
    table.cautions.append(
        f"The models were cross-validated differently: {mix}. Part of their difference comes "
        "from that; use one method and one set of folds for all if you can."
    )


def _unmasked(table: Pointwise, comparing: bool) -> Pointwise:
    """A log-likelihood of exactly 0 in every draw is how samplers write a masked or padded row."""
    is_masked = ((pl.col("elpd") == 0) & (pl.col("note") == CONSTANT)).fill_null(False)
    masked = table.collect(table.frame.filter(is_masked).select("model", "obs"))
    if masked.is_empty() or masked["obs"].n_unique() == table.first.height:
        return table
    if not comparing:
        return table.keeping(table.frame.remove(is_masked))
    uneven = masked.filter(pl.len().over("obs") < len(table.models))
    if uneven.height:
        obs = uneven["obs"].unique().sort()
        table.cautions.append(
            f"Model {join_names(uneven['model'].unique().sort())} has a log-likelihood of exactly "
            f"0 for observation {join_names(obs, len(obs))}, as a masked observation has. That is "
            "no prediction, so the models are compared on the other observations."
        )
    kept = table.frame.join(
        masked.lazy().select("obs"), on="obs", how="anti", maintain_order="left"
    )
    return table.keeping(kept, masked=dict(uneven["model"].value_counts().iter_rows()))
