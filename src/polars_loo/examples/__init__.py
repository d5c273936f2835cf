"""Four real studies, rebuilt from their parameter draws. `data/CREDITS.md` names their authors."""

from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from polars_loo.errors import check_choice
from polars_loo.examples.studies import STUDIES
from polars_loo.schema import Names, names

type Study = Literal["milk", "sleepstudy", "roaches", "eight_schools"]
type Table = Literal["draws", "data", "posterior", "predictive"]

# A wheel carries the studies inside the package; a checkout has them at its top.
_PACKAGED = Path(__file__).parent / "data"
_FOLDER = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[3] / "data/studies"


def example(name: Study, table: Table = "draws", *, models: Names | None = None) -> pl.DataFrame:
    """Real fits to try things on, each with 4 chains of 1000 draws.

    Parameters
    ----------
    name
        `"milk"` (17 primates, 4 regressions; Hinde and Milligan 2011), `"sleepstudy"` (144
        reaction times, 6 models; Belenky et al. 2003), `"roaches"` (262 counts, 4 models; Gelman
        and Hill 2007) or `"eight_schools"` (2 models; Rubin 1981).
    table
        `"draws"`: `model`, `chain`, `draw`, `obs` and `log_lik`. `"predictive"`: those, `y_mean`
        and a seeded simulation of `y_rep`. `"data"`: `obs`, `y` and the covariates.
        `"posterior"`: `model`, `chain`, `draw`, `parameter` and `value`.
    models
        Only these models.

    Examples
    --------
    >>> plo.example("milk").columns
    ['model', 'chain', 'draw', 'obs', 'log_lik']
    >>> plo.example("sleepstudy", "data").columns
    ['obs', 'y', 'Days', 'Subject']
    """
    check_choice("name", name, Study)
    check_choice("table", table, Table)
    data = pl.read_parquet(_FOLDER / name / "data.parquet", glob=False)
    if table == "data":
        return data
    fits = {path.stem: path for path in sorted((_FOLDER / name / "posterior").iterdir())}
    for model in names(models):
        check_choice("models", model, fits)
    tables = []
    for model in names(models) or fits:
        posterior = pl.read_parquet(fits[model], glob=False)
        if table == "posterior":
            rows = posterior.unpivot(index=["chain", "draw"], variable_name="parameter")
        else:
            rows = _draws(name, data, posterior, predictive=table == "predictive")
        tables.append(rows.select(pl.lit(model).alias("model"), pl.all()))
    return pl.concat(tables)


def _draws(
    name: str, data: pl.DataFrame, posterior: pl.DataFrame, *, predictive: bool
) -> pl.DataFrame:
    if (basis := _FOLDER / name / "spline_basis.parquet").exists():
        data = data.join(pl.read_parquet(basis, glob=False), on="obs", maintain_order="left")
    parameters = {column.name: column.to_numpy().astype(float) for column in posterior}
    covariates = {column.name: column.to_numpy()[:, None] for column in data}
    outcome = STUDIES[name](covariates, parameters)
    shape = data.height, posterior.height
    values = {"log_lik": outcome.log_density(covariates["y"])}
    if predictive:
        values |= {
            "y_rep": outcome.simulate(np.random.default_rng(2030), shape),
            "y_mean": outcome.mean,
        }
    labels = {
        "chain": posterior["chain"].to_numpy(),
        "draw": posterior["draw"].to_numpy(),
        "obs": covariates["obs"],
    }
    columns = (labels | values).items()
    return pl.DataFrame({name: np.broadcast_to(array, shape).ravel() for name, array in columns})
