"""Plain words for flags and findings, shared by the command and the report."""

import re
from typing import Any

import polars as pl

from polars_loo.errors import counted
from polars_loo.pointwise.flags import (
    AND,
    BEST_OF_MANY,
    CLUSTERED,
    FEW_CLUSTERS,
    FEW_OBSERVATIONS,
    MASKED,
    SIMILAR,
)
from polars_loo.pointwise.reliability import (
    APPROXIMATE,
    CHAINS_DISAGREE,
    DRAWS_MISSING,
    FEW_DRAWS,
    FIT_FAILED,
    HIGH_K,
    HIGH_MCSE,
    HIGH_PENALTY,
    MANY_FLAGGED,
)

_REPAIR = "Repair them with plo.moment_match or plo.reloo"
_EXPLANATIONS = {
    FEW_OBSERVATIONS: "With so few observations se_diff is too small, and p_worse too sure. "
    "Trust only differences of several standard errors.",
    SIMILAR: "The models predict almost alike, so p_worse means little. "
    "Choose on other grounds, or average them.",
    FEW_CLUSTERS: "So few clusters, or so unequal ones, say little about se_diff. Trust only "
    "differences of several standard errors.",
    CLUSTERED: "The models differ alike on rows that share this column, so se_diff is too small "
    "for other groups than these. Name the column as cluster= (or --cluster) to allow for that.",
    BEST_OF_MANY: "Among so many models, some trail the first this far by chance alone, so p_worse "
    "is too sure. Go by possibly_best.",
    HIGH_K: "Some observations sway the fit too much to be left out by importance sampling, so "
    f"elpd is probably too high. {_REPAIR}; a more robust model often has none.",
    FIT_FAILED: f"A few draws carry all the weight for some observations. {_REPAIR}.",
    MANY_FLAGGED: "So many observations of this model have a high Pareto k that these passed by "
    "chance, and are too high as well. Refit for them with plo.reloo, or use plo.cross_validate.",
    FEW_DRAWS: "There are too few draws to check the estimates. Draw a thousand or more.",
    CHAINS_DISAGREE: "The chains have not found the same posterior, so these scores mean nothing. "
    "Sample again, longer or reparameterised; plo.convergence shows which parameters are stuck.",
    APPROXIMATE: "The draws are from an approximation, which is usually too narrow. Score them "
    "with plo.loo_approximate.",
    "draws of": "They are not from the posterior itself. Correct for that with "
    "plo.loo_approximate.",
    "divergence": "The sampler could not explore part of the posterior, so every score may be "
    "biased. Raise its target acceptance rate, or reparameterise the model.",
    DRAWS_MISSING: "These observations lack draws that others have. Restore the missing rows.",
    MASKED: "The model's log-likelihood is exactly 0 for these observations, as when they are "
    "masked, so all models are compared without them.",
    HIGH_PENALTY: "WAIC breaks down for observations that sway the fit this much. Use LOO.",
    HIGH_MCSE: "The fit without these observations rarely comes near them, so their scores are "
    "noisy. Draw more, or use a model with heavier tails.",
}
_OTHERWISE = "These estimates cannot be trusted. The glossary says why, and what to do."
# Controls, the format characters that reorder text, and what XML cannot hold.
_HIDDEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(value: object) -> str:
    """A name or a key as text that cannot steer a terminal."""
    return _HIDDEN.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def explain(flag: str) -> str:
    """What a flag, or the `note` of an unreliable row, means and what to do about it."""
    return next(
        (
            text
            for start, text in _EXPLANATIONS.items()
            if flag.lstrip("0123456789, ").startswith(start)
        ),
        _OTHERWISE,
    )


def flags_in(comparison: pl.DataFrame) -> list[str]:
    """The distinct flags of a comparison, without their counts."""
    flags = [
        flag
        for name in ("diag_diff", "diag_elpd", "diag_sampler")
        if name in comparison.columns
        for joined in comparison[name].drop_nulls()
        for flag in joined.split(AND)
    ]
    flags = [re.sub(r"^[\d,]+ divergence.*", "divergences", flag) for flag in flags]
    causes = (cause for flag in flags for cause in re.split(r"(?:^|, )\d+ ", flag))
    return list(dict.fromkeys(filter(None, causes)))


def flag_of_lead(comparison: pl.DataFrame) -> str | None:
    """The `diag_diff` of the best model other than the baseline."""
    rivals = comparison.filter(pl.col("elpd_diff") != 0)
    return rivals["diag_diff"][0] if rivals.height else None


def trust_sentence(sensitivity: pl.DataFrame, flag: str | None) -> str | None:
    """What matters of `plo.sensitivity`, for the baseline and the best other model.

    Under a `flag`, their `p_worse` is no probability, and is not given as one.
    """
    baseline = sensitivity.filter(pl.col("p_worse").is_null(), pl.col("elpd_diff") == 0)
    if baseline.is_empty() or sensitivity.height < 2:
        return None
    base = baseline["model"][0]
    rival = sensitivity.filter(pl.col("model") != base).row(0, named=True)
    winner, loser = map(
        printable, (base, rival["model"]) if rival["elpd_diff"] <= 0 else (rival["model"], base)
    )
    if rival["elpd_diff"] == 0:
        return f"{winner} and {loser} predict equally well."
    lead = f"{winner} leads {loser} by {abs(rival['elpd_diff']):,.1f}"
    if rival["p_worse_cautious"] is None:
        return f"{lead}, from too few observations to say how surely."
    if flag and rival["se_diff"] is not None:
        error = f"with a standard error of {rival['se_diff']:,.1f}"
        doubt = f"which cannot say how surely ({printable(flag)})"
        return f"{lead} {error}, {doubt}{_caveat(rival, 'and')}."
    chance = max(rival["p_worse_cautious"], 1 - rival["p_worse_cautious"])
    sure = "over 0.99" if chance > 0.99 else f"{chance:.2f}"
    odds = f"is better with probability {sure} even at twice the standard error"
    return f"{lead} and {odds}{_caveat(rival, 'but')}."


def _caveat(rival: dict[str, Any], joint: str) -> str:
    doubts = []
    if rival["mcse_diff"] is not None and abs(rival["elpd_diff"]) < 2 * rival["mcse_diff"]:
        doubts.append("the lead is within Monte Carlo error")
    if (rival["top3_share"] or 0) > 0.5:
        doubts.append(f"three observations make {rival['top3_share']:.0%} of its variance")
    flips = rival["n_to_flip"]
    is_fragile = flips is not None and flips <= 5
    if is_fragile:
        doubts.append(f"removing {counted(flips, 'observation')} reverses the order")
    caveat = f", {joint} " + " and ".join(doubts) if doubts else ""
    if flips is None or is_fragile:
        return caveat
    unit = "" if doubts else " observations"
    return f"{caveat}; reversing the order takes removing {flips:,}{unit}"
