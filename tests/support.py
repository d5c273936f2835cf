"""Small inputs that many tests build."""

import gzip
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_loo as plo

ROOT = Path(__file__).parent.parent
DATA = ROOT / "data/reference"


def normal_log_lik(n_obs=12, n_draws=100, n_chains=4, *, seed=0, rho=0.0):
    """(chain, draw, obs) log-likelihoods of a normal mean, whose draws have autocorrelation rho."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=n_obs)
    noise = autoregressive(rng, (n_chains, n_draws), rho)
    mu = y.mean() + noise[..., None] / np.sqrt(n_obs + 5)
    return -0.5 * (y - mu) ** 2 - 0.5 * np.log(2 * np.pi)


def autoregressive(rng, shape, rho):
    """Standard normal draws that follow an AR(1) process along the second axis."""
    noise = rng.normal(size=shape)
    for i in range(1, shape[1] if rho else 0):
        noise[:, i] = rho * noise[:, i - 1] + np.sqrt(1 - rho**2) * noise[:, i]
    return noise


def long_table(array, name="log_lik", **more):
    """A (chain, draw, obs) array as a long table, ordered by observation."""
    obs, chain, draw = np.indices(array.transpose(2, 0, 1).shape).reshape(3, -1)
    values = {key: a.transpose(2, 0, 1).ravel() for key, a in {name: array, **more}.items()}
    return pl.DataFrame({"chain": chain, "draw": draw, "obs": obs, **values})


def shuffled(frame, seed=0):
    return frame.sample(fraction=1, shuffle=True, seed=seed)


def assert_same(a, b, tolerance=1e-12, **options):
    assert_frame_equal(
        a.lazy().collect(), b.lazy().collect(), rel_tol=tolerance, abs_tol=tolerance, **options
    )


def write_chain(path, rows, names, *, warmup=0, thin=1, flag="true", **settings):
    settings = {
        "stan_version_major": 2,
        "model": "m_model",
        "method": "sample (Default)",
        "num_samples": (len(rows) - 1) * thin + 1,
        "num_warmup": warmup or 1000,
        "save_warmup": flag if warmup else "0 (Default)",
        "thin": thin,
        **settings,
    }
    lines = [f"# {name} = {value}" for name, value in settings.items()]
    lines += [",".join(names), *[",".join(["99"] * len(names))] * math.ceil(warmup / thin)]
    lines += ["# Adaptation terminated", "# 0.5, 0.25"]
    lines += [",".join(map(repr, row)) for row in np.asarray(rows).tolist()]
    data = "\n".join([*lines, "#  Elapsed Time: 1 seconds", ""]).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def wide_table(array, name="log_lik[{}]"):
    chain, draw = np.indices(array.shape[:2]).reshape(2, -1)
    columns = {name.format(i): array[..., i].ravel() for i in range(array.shape[2])}
    return pl.DataFrame({".chain": chain, ".iteration": draw, **columns})


def fault(name):
    """An input that once gave a wrong number: a file, or an array."""
    folder = DATA / "faults"
    return next(folder.glob(f"{name}*"), None) or np.load(folder / "arrays.npz")[name]


def total(draws, **options):
    """The number of observations and their elpd, with independent draws."""
    scores = plo.loo(draws, r_eff=1, **options)
    return scores.height, pytest.approx(scores["elpd"].sum(), abs=1e-6)


def difference(pointwise, **options):
    """`elpd_diff` and `se_diff` of model b against a."""
    table = plo.compare(pointwise, baseline="a", **options).filter(model="b")
    return pytest.approx(table["elpd_diff", "se_diff"].row(0), abs=1e-6)


LATEX = {
    "</script><b>x": r"\textless{}/script\textgreater{}\textless{}b\textgreater{}x",
    "=1+1": "=1+1",
    "[red]": "{[}red{]}",
    "a_b & c%": r"a\_b \& c\%",
    "*a--b*": "{*}a-{}-b{*}",
    r"\input{x}$#": r"\textbackslash{}input\{x\}\$\#",
    "a|b~^": r"a\textbar{}b\textasciitilde{}\textasciicircum{}",
}
NAMES = [*LATEX, "_a_ __b__", "`c` [d](e) &amp;", "a\\|b\\", "~~f~~ \"g\" 'h'"]


def named(names):
    return pl.DataFrame({"model": names, "<i>_x_|": range(len(names))})
