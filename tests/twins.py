"""The formulas in plain NumPy, one observation at a time: what the kernels must agree with."""

import math

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax


def fit_pareto(x, weights=None):
    """Shape and scale of sorted excesses (Zhang and Stephens 2009)."""
    m = len(x)
    if m < 5 or (quartile := x[math.floor(m / 4 + 0.5) - 1]) <= x[0]:
        return math.inf, math.nan
    size = 30 + math.isqrt(m)
    grid = 1 / x[-1] + (1 - np.sqrt(size / (np.arange(1, size + 1) - 0.5))) / (3 * quartile)
    kappa = np.average(np.log1p(-grid[:, None] * x), axis=1, weights=weights)
    b = grid @ softmax(m * (np.log(-grid / kappa) - kappa - 1))
    k = np.average(np.log1p(-b * x), weights=weights)
    return (m * k + 5) / (m + 10), -k / b


def tail_length(n, r_eff):
    return math.ceil(min(n / 5, 3 * math.sqrt(n / r_eff)))


def psis(log_ratios, r_eff=1.0):
    """Normalised log weights, and k."""
    log_w = log_ratios - log_ratios.max()
    m = tail_length(len(log_w), r_eff)
    order = np.argsort(log_w, kind="stable")
    k = math.inf
    if m >= 5:
        cutoff = np.exp(log_w[order[-m - 1]])
        k, scale = fit_pareto(np.exp(log_w[order[-m:]]) - cutoff)
    if math.isfinite(k):
        p = (np.arange(m) + 0.5) / m
        log_w[order[-m:]] = np.log(np.minimum(cutoff + scale * np.expm1(-k * np.log1p(-p)) / k, 1))
    return log_w - logsumexp(log_w), k


def split(chains):
    half = chains.shape[1] // 2
    return np.concatenate([chains[:, :half], chains[:, chains.shape[1] - half :]])


def ess(chains):
    """The ESS of the mean of a (chain, draw) array."""
    x = split(chains)
    m, n = x.shape
    if n < 3 or np.ptp(x) == 0:
        return math.nan
    centred = x - x.mean(axis=1, keepdims=True)
    covariance = np.mean([np.correlate(c, c, "full")[n - 1 :] for c in centred], axis=0) / n
    within = covariance[0] * n / (n - 1)
    rho = 1 - (within - covariance) / (covariance[0] + x.mean(axis=1).var(ddof=1))
    rho[0] = 1
    last = 0
    while last < n - 5 and rho[last] + rho[last + 1] > 0:
        last += 2
    pairs = np.minimum.accumulate(rho[:last].reshape(-1, 2).sum(axis=1)) if last else [1.0]
    final = rho[last] if rho[last] + rho[last + 1] >= 0 else max(rho[last], 0)
    return m * n / max(-1 + 2 * np.sum(pairs) + final, 1 / math.log10(m * n))


def loo(chains, r_eff=None):
    log_lik = chains.ravel().astype(float)
    if r_eff is None:
        r_eff = np.nan_to_num(ess(np.exp(chains - chains.max())) / chains.size, nan=1.0)
    log_w, k = psis(-log_lik, r_eff)
    elpd = logsumexp(log_w + log_lik)
    variance = np.sum((np.exp(log_w + log_lik - elpd) - np.exp(log_w)) ** 2) / r_eff
    return {
        "elpd": elpd,
        "lpd": logsumexp(log_lik) - math.log(len(log_lik)),
        "mcse": math.sqrt(math.log1p(variance)),
        "pareto_k": k,
        "ess": r_eff / np.exp(2 * log_w).sum(),
        "r_eff": r_eff,
    }


def convergence(chains):
    def scores(x):
        halves = split(x)
        ranks = stats.rankdata(halves).reshape(halves.shape)
        return stats.norm.ppf((ranks - 3 / 8) / (halves.size + 1 / 4))

    def rhat(z):
        n, within = z.shape[1], z.var(axis=1, ddof=1).mean()
        return math.sqrt((within * (n - 1) / n + z.mean(axis=1).var(ddof=1)) / within)

    z, squares = scores(chains), (chains - chains.mean()) ** 2
    tails = [ess(1.0 * (chains <= np.quantile(chains, p))) for p in (0.05, 0.95)]
    return {
        "rhat": max(rhat(z), rhat(scores(abs(chains - np.median(chains))))),
        "ess_bulk": ess(np.hstack(np.split(z, 2))),
        "ess_tail": np.min(tails),
        "mcse_mean": chains.std(ddof=1) / math.sqrt(ess(chains)),
        "mcse_sd": math.sqrt(squares.var() / (4 * squares.mean() * ess(squares))),
    }


def smoothed_pit(x, w, y, raw):
    m = math.floor(3 * math.sqrt(len(x))) if len(x) > 225 else len(x) // 5
    order, pit = np.argsort(x, kind="stable"), raw
    for side, ranked in (1, order), (-1, order[::-1]):
        cutoff, tail = x[ranked[-m - 1]], ranked[-m:]
        k, scale = fit_pareto(side * (x[tail] - cutoff), w[tail])
        if side * (y - cutoff) > 0 and math.isfinite(k):
            beyond = w[tail].sum() * stats.genpareto.sf(side * (y - cutoff), k, scale=scale)
            pit = 1 - beyond if side > 0 else beyond
    return np.clip(pit, 1e-4 / len(x), 1 - 1e-4 / len(x))


def product_k(h, power, log_lik):
    products = np.sort(h**power * np.exp(log_lik.min() - log_lik))
    m = tail_length(len(h), 1.0)
    tails = [products, -products[::-1]]
    if (h == np.round(h)).all():
        tails = [] if np.ptp(h) <= 60 else tails[: 1 if h.min() >= 0 else 2]
    ks = [fit_pareto(x[-m:] - x[-m - 1])[0] for x in tails]
    return max([psis(-log_lik)[1], *filter(math.isfinite, ks)])
