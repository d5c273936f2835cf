"""The `.loo` namespace of Polars expressions.

This is all that `import polars_loo` loads, so each method imports what it needs.
"""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import polars as pl

from polars_loo.errors import InputError, ReliabilityWarning, check_choice, warn
from polars_loo.schema import POINTWISE, col

if TYPE_CHECKING:
    from polars_loo.engine.statistic import Statistic
    from polars_loo.scoring.psis import REff

type Label = str | pl.Expr | None

# The methods that move values to other rows. Polars shows them only in an expression's text.
_REORDERS = re.compile(
    r"\.(sort|sort_by|reverse|shuffle|sample\w*|gather|shift\w*|(top|bottom)_k\w*|unique\w*)\("
)


@pl.api.register_expr_namespace("loo")
class LooNamespace:
    """Statistics of one observation's draws, as in `pl.col("log_lik").loo.psis()`.

    They work in `agg`, `over` and `select`, and equal the verbs' results. `chain` and `draw` name
    the columns that order the draws; None says that there is no such column.
    """

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr

    def psis(
        self, *, chain: Label = "chain", draw: Label = "draw", r_eff: REff = "auto"
    ) -> pl.Expr:
        """PSIS-LOO of each group, as a Struct of the pointwise columns.

        Unnest it after the aggregation: inside, Polars would compute it once per field.

        Examples
        --------
        >>> draws = plo.example("milk")
        >>> scores = draws.group_by("model", "obs").agg(psis=pl.col("log_lik").loo.psis())
        >>> round(scores.unnest("psis").filter(model="M_4")["elpd"].sum(), 2)
        7.62
        """
        from polars_loo.scoring.psis import psis_statistic

        return _pointwise("psis", psis_statistic(r_eff), self._groups(chain, draw))

    def psis_list(self, *, n_chains: int | None = None, r_eff: REff = "auto") -> pl.Expr:
        """PSIS-LOO of each row of a List or Array column that holds `n_chains` end to end.

        Examples
        --------
        >>> rows = plo.example("milk").group_by("model", "obs").agg("log_lik")
        >>> scores = rows.select("model", psis=pl.col("log_lik").loo.psis_list(n_chains=4))
        >>> round(scores.unnest("psis").filter(model="M_4")["elpd"].sum(), 2)
        7.62
        """
        from polars_loo.scoring.psis import psis_statistic

        return _pointwise("psis", psis_statistic(r_eff), {"rows": self._expr}, n_chains)

    def waic(self, *, chain: Label = "chain", draw: Label = "draw") -> pl.Expr:
        """WAIC of each group, as a Struct of the pointwise columns."""
        from polars_loo.verbs.score.waic import waic_statistic

        return _pointwise("waic", waic_statistic(), self._groups(chain, draw))

    def lpd(self, *, chain: Label = "chain", draw: Label = "draw") -> pl.Expr:
        """The log of each group's mean likelihood."""
        from polars_loo.scoring.means import lpd_statistic

        return _number(lpd_statistic(), "lpd", self._groups(chain, draw))

    def rhat(self, *, chain: Label = "chain", draw: str | pl.Expr = "draw") -> pl.Expr:
        """The rank-normalised split R-hat of each group."""
        from polars_loo.verbs.check.convergence import diagnostics

        return _number(diagnostics("log_lik", ["rhat"]), "rhat", self._groups(chain, draw))

    def ess(
        self,
        *,
        kind: Literal["bulk", "tail", "mean"] = "bulk",
        chain: Label = "chain",
        draw: str | pl.Expr = "draw",
    ) -> pl.Expr:
        """The effective sample size of each group: of its bulk, its tails or its mean."""
        from polars_loo.verbs.check.convergence import diagnostics

        check_choice("kind", kind, ["bulk", "tail", "mean"])
        return _number(
            diagnostics("log_lik", [f"ess_{kind}"]), f"ess_{kind}", self._groups(chain, draw)
        )

    def _groups(self, chain: Label, draw: Label) -> dict[str, pl.Expr]:
        """Imploded, the groups of a whole batch reach Python in one call."""
        inputs = {"values": self._expr, "draw": draw, "chain": None if draw is None else chain}
        exprs = {
            role: col(given) if isinstance(given, str) else given
            for role, given in inputs.items()
            if given is not None
        }
        texts = (re.sub(r'"[^"]*"', "", str(expr)) for expr in exprs.values())
        if len({tuple(_REORDERS.findall(text)) for text in texts}) > 1:
            raise InputError(
                "The values and their chain and draw columns are not reordered alike, so they "
                "would no longer belong together. Leave out the reordering: .loo puts the draws in "
                "order itself."
            )
        return {role: expr.implode() for role, expr in exprs.items()}


def _pointwise(
    method: str, statistic: Statistic, inputs: dict[str, pl.Expr], n_chains: int | None = None
) -> pl.Expr:
    from polars_loo.scoring.groups import pointwise_struct

    warned = False

    def finish(computed: pl.DataFrame) -> pl.Series:
        nonlocal warned
        rows = pointwise_struct(computed, method)
        if not warned and not rows.struct["reliable"].all():
            warned = True
            warn(
                "Some estimates cannot be trusted: see the fields `reliable` and `note`.",
                ReliabilityWarning,
            )
        return rows

    return _apply(statistic, inputs, finish, pl.Struct(POINTWISE), n_chains)


def _number(statistic: Statistic, name: str, inputs: dict[str, pl.Expr]) -> pl.Expr:
    return _apply(statistic, inputs, lambda computed: computed[name], pl.Float64())


def _apply(
    statistic: Statistic,
    inputs: dict[str, pl.Expr],
    finish: Callable[[pl.DataFrame], pl.Series],
    dtype: pl.DataType,
    n_chains: int | None = None,
) -> pl.Expr:
    from polars_loo.scoring.groups import score_groups

    def batch(columns: Sequence[pl.Series]) -> pl.Series:
        return finish(score_groups(statistic, dict(zip(inputs, columns, strict=True)), n_chains))

    return pl.map_batches(list(inputs.values()), batch, return_dtype=dtype, is_elementwise=True)
