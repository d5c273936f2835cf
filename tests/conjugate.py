"""A normal regression with a conjugate prior, for which every predictive density is known."""

import numpy as np
import polars as pl
from scipy import special, stats

import polars_loo as plo

# σ² ~ inverse gamma(SHAPE, SCALE) and β | σ ~ normal(0, σ² / PRECISION).
SHAPE, SCALE, PRECISION = 2.0, 1.0, 0.01


class Regression:
    """Keys are positions from 0, and the parameters are β and log σ."""

    def __init__(self, n=30, outliers=((4, 14.0),), *, seed=0, n_draws=1000):
        rng = np.random.default_rng(seed)
        self.x = np.column_stack([np.ones(n), rng.normal(size=n)])
        self.y = self.x @ [1.0, 2.0] + rng.normal(size=n)
        for position, error in outliers:
            self.y[position] += error
        self.n, self.seed, self.n_draws, self.calls = n, seed, n_draws, []
        self.data = pl.DataFrame({"obs": range(n), "x": self.x[:, 1], "y": self.y})

    def _update(self, kept):
        x, y = self.x[kept], self.y[kept]
        precision = PRECISION * np.eye(2) + x.T @ x
        mean = np.linalg.solve(precision, x.T @ y)
        return mean, precision, SHAPE + len(y) / 2, SCALE + (y @ y - mean @ precision @ mean) / 2

    def others(self, left_out):
        return np.setdiff1d(np.arange(self.n), left_out)

    def log_marginal(self, kept=None):
        kept = self.others([]) if kept is None else np.asarray(kept, int)
        _, precision, shape, scale = self._update(kept)
        return (
            np.log(PRECISION)
            - np.linalg.slogdet(precision)[1] / 2
            + SHAPE * np.log(SCALE)
            - shape * np.log(scale)
            + special.gammaln(shape)
            - special.gammaln(SHAPE)
            - len(kept) / 2 * np.log(2 * np.pi)
        )

    def exact(self, predicted, given=None):
        """log p(y[predicted] | y[given]); by default given all the others."""
        given = self.others(predicted) if given is None else given
        return self.log_marginal([*given, *predicted]) - self.log_marginal(given)

    def draws(self, left_out=()):
        rng = np.random.default_rng([self.seed, len(left_out), *left_out])
        mean, precision, shape, scale = self._update(self.others(left_out))
        sigma = np.sqrt(scale / rng.gamma(shape, size=(4, self.n_draws, 1)))
        noise = rng.multivariate_normal([0, 0], np.linalg.inv(precision), size=(4, self.n_draws))
        return np.concatenate([mean + sigma * noise, np.log(sigma)], axis=2)

    def log_lik(self, theta, key=slice(None)):
        log_sigma = theta[..., 2] if np.isscalar(key) else theta[..., 2:]
        z = (self.y[key] - theta[..., :2] @ self.x[key].T) / np.exp(log_sigma)
        return -(z**2) / 2 - log_sigma - np.log(2 * np.pi) / 2

    def log_density(self, theta):
        variance = np.exp(2 * theta[:, 2])
        slopes = stats.norm.logpdf(theta[:, :2], scale=np.sqrt(variance / PRECISION)[:, None])
        prior = stats.invgamma.logpdf(variance, SHAPE, scale=SCALE) + slopes.sum(axis=1)
        return prior + np.log(2 * variance) + self.log_lik(theta).sum(axis=1)

    def posterior(self):
        return plo.Posterior(self.draws(), self.log_density, self.log_lik, normalized=True)

    def full(self):
        return self.log_lik(self.draws())

    def loo(self, **options):
        return plo.loo(self.full(), **options)

    def refit(self, keys):
        self.calls.append(keys["obs"].to_list())
        return self.log_lik(self.draws(self.calls[-1]))


def errors_in_mcse(table, exact):
    return np.abs(table["elpd"].to_numpy() - exact) / table["mcse"].to_numpy()
