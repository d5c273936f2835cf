"""What a comparison found, what undermines that, and what to do next, in plain words."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from polars_loo.display import cells
from polars_loo.display.sections import Calibration, Convergence
from polars_loo.display.words import explain, flags_in, trust_sentence
from polars_loo.errors import counted
from polars_loo.pointwise.flags import (
    AND,
    FEW_CLUSTERS,
    FEW_OBSERVATIONS,
    LEAST_DIFFERENCE,
    SIMILAR,
)

_MOST_NAMED = 5


class Doubt(NamedTuple):
    problem: str
    remedy: str


class Finding(NamedTuple):
    headline: str
    detail: list[str]
    doubts: list[Doubt]
    advice: str


def finding(
    comparison: pl.DataFrame,
    trust: pl.DataFrame,
    flag: str | None,
    cautions: Sequence[str],
    calibration: Calibration | None,
    convergence: Convergence | None,
) -> Finding:
    """`trust` is `sensitivity` for the best two models, whatever the table's baseline, and `flag`
    the `diag_diff` of their difference."""
    first = comparison.row(0, named=True)
    best, scored = cells.text_of(first["model"]), counted(first["n_obs"], "observation")
    to_fix = [*_unconverged(convergence), *_sampler_faults(comparison), *_unreliable(comparison)]
    others = [*_miscalibrated(calibration), *(Doubt(caution, "") for caution in cautions)]
    if comparison.height == 1 or not math.isfinite(first["elpd"]):
        return _no_contest(best, first, comparison.height, scored, to_fix + others)

    rival = trust.row(1, named=True)
    second, lead = cells.text_of(rival["model"]), abs(rival["elpd_diff"])
    detail = [
        f"{_lead(second, lead, rival['se_diff'])} The score, elpd, is the log probability that a "
        f"model is expected to give to data it has not seen, summed here over {scored}."
    ]
    if 0 < lead < math.inf:
        detail += filter(None, [trust_sentence(trust, flag)])
    doubts = to_fix + _weak_lead(rival, flag or "", first["n_obs"], second) + others
    headline, advice = _verdict(best, second, rival, flag or "")
    if to_fix:
        proviso = "First fix the unreliable estimates and compare again. If this result holds,"
        advice = f"{proviso} {advice[0].lower()}{advice[1:]}"
    if calibration is None:
        advice += " The best of these models may still fit badly: check its calibration too."
    elif first["model"] in calibration.rejected:
        advice += f" {best} is itself miscalibrated, so look for a better model than any of these."
    return Finding(headline, detail, doubts, advice)


def _verdict(best: str, second: str, rival: dict[str, Any], flag: str) -> tuple[str, str]:
    """The headline, and the advice that follows from it."""
    undecided = (
        f"Do not choose between {best} and {second} on this score alone. Take the simpler or "
        "more plausible one, or average the models' predictions by their weights."
    )
    if rival["elpd_diff"] == 0:
        return f"{best} and {second} predict equally well.", undecided
    if _is_small(rival):
        close = f"{second} is too close for the difference to matter"
        return f"{best} predicts best, but {close}.", undecided
    # Twice the standard error guards against its being underestimated.
    is_clear = (rival["p_worse_cautious"] or 0) >= 0.9 and flag in (
        "",
        FEW_OBSERVATIONS,
        FEW_CLUSTERS,
    )
    if math.isinf(rival["elpd_diff"]) or is_clear:
        return f"{best} predicts best.", f"Prefer {best} for prediction."
    return f"{best} predicts best, but its lead over {second} is uncertain.", undecided


def _lead(second: str, lead: float, error: float | None) -> str:
    if math.isinf(lead):
        return f"{second}, the next best, gives some observation no probability at all."
    if lead == 0:
        return "Their scores are the same."
    margin = "" if error is None else f", with a standard error of {cells.fixed(error)}"
    return f"It scores {cells.fixed(lead)} more than {second}, the next best{margin}."


def _is_small(rival: dict[str, Any]) -> bool:
    """The flag of few observations hides that of a small difference."""
    return bool(0 < abs(rival["elpd_diff"]) < LEAST_DIFFERENCE)


def _no_contest(
    best: str, first: dict[str, Any], n_models: int, scored: str, doubts: list[Doubt]
) -> Finding:
    if not math.isfinite(first["elpd"]):
        headline = "No model can be ranked." if n_models > 1 else f"{best} cannot be scored."
        why = f"Each gives no probability to at least one of the {scored}, so its elpd is −∞."
        advice = "Find the rows whose elpd is −∞, and correct the data or widen the models."
        return Finding(headline, [why], doubts, advice)
    elpd = cells.true_minus(cells.with_error(cells.fixed(first["elpd"]), cells.fixed(first["se"])))
    return Finding(
        f"{best} is the only model, so there is nothing to rank.",
        [f"Its elpd, with the standard error in brackets, is {elpd} on {scored}."],
        doubts,
        "An elpd means little alone. Score another model on the same observations.",
    )


def _weak_lead(rival: dict[str, Any], flag: str, n_obs: int, second: str) -> list[Doubt]:
    doubts = []
    if FEW_OBSERVATIONS in flag.split(AND):
        problem = f"There {'is' if n_obs == 1 else 'are'} only {counted(n_obs, 'observation')}."
        doubts.append(Doubt(problem, explain(FEW_OBSERVATIONS)))
    doubts += [
        Doubt(f"The lead over {second} is flagged: {cells.text_of(other)}.", explain(other))
        for other in flag.split(AND)
        if other not in ("", FEW_OBSERVATIONS, SIMILAR)
    ]
    if _is_small(rival):
        doubts.append(Doubt(f"The lead over {second} is under 4.", explain(SIMILAR)))
    if (rival["top3_share"] or 0) > 0.5 and n_obs > 20:
        doubts.append(
            Doubt(
                f"Most of the uncertainty of the lead over {second} comes from three observations.",
                "Standard errors mislead when outliers dominate. Look at those three below, for "
                "an error in the data or for tails that one model lacks.",
            )
        )
    return doubts


def _unreliable(comparison: pl.DataFrame) -> list[Doubt]:
    by_remedy: dict[str, dict[str, None]] = {}
    for row in comparison.drop_nulls("diag_elpd").select("model", "diag_elpd").iter_slices(1):
        for cause in flags_in(row):
            model, flag = map(cells.text_of, row.row(0))
            by_remedy.setdefault(explain(cause), {})[f"{model} ({flag})"] = None
    return [
        Doubt(f"Some estimates are unreliable in {_several(list(models))}.", remedy)
        for remedy, models in by_remedy.items()
    ]


def _sampler_faults(comparison: pl.DataFrame) -> list[Doubt]:
    by_remedy: dict[str, list[str]] = {}
    for model, fault in comparison["model", "diag_sampler"].drop_nulls().iter_rows():
        by_remedy.setdefault(explain(fault), []).append(f"{model} ({fault})")
    return [
        Doubt(f"The draws may not be from the posterior in {_several(models)}.", remedy)
        for remedy, models in by_remedy.items()
    ]


def _miscalibrated(calibration: Calibration | None) -> list[Doubt]:
    if calibration is None or not calibration.rejected:
        return []
    return [
        Doubt(
            f"The calibration test rejects {_several(calibration.rejected)}.",
            "Such a model's predictions are too wide, too narrow or biased. For a quantity, the "
            "PIT plot below shows which: change the model's distribution to suit. For classes, "
            "look for a predictor or a curve that the model lacks.",
        )
    ]


def _unconverged(convergence: Convergence | None) -> list[Doubt]:
    if convergence is None or not convergence.unconverged:
        return []
    return [
        Doubt(
            f"The sampler has not converged for {_several(convergence.unconverged)}.",
            "Every number here assumes that it has. Run longer chains, or reparameterise.",
        )
    ]


def _several(names: Sequence[str]) -> str:
    shown = [cells.text_of(name) for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        shown.append(f"{len(names) - _MOST_NAMED:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
