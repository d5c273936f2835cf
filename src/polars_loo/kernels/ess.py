"""The effective sample size on split chains (Vehtari, Gelman, Simpson, Carpenter, Bürkner 2021)."""

import math

import numpy as np

from polars_loo.kernels import simd
from polars_loo.kernels.jit import Floats, Ints, kernel, readonly, step
from polars_loo.kernels.simd import LANES, fma, load, spread, store

# Up to here lags are summed directly, as far as Geyer's rule asks. Past it an FFT is cheaper.
DIRECT_LAGS = 256
NEEDS_FFT = -1.0


def split_chains(chain_lengths: Ints) -> tuple[Ints, int]:
    """Where each half chain starts, and their length. Chains are cut to the shortest."""
    shortest = int(chain_lengths.min())
    half = shortest // 2
    starts = np.cumsum(chain_lengths) - chain_lengths
    return np.concatenate([starts, starts + shortest - half]), half


@step
def centre(x: Floats, starts: Ints, half: int, out: Floats) -> float:
    """Write each half chain less its mean to `out`, and return the variance of the means.

    `out` may be x itself.
    """
    mean = squares = 0.0
    for chain in range(len(starts)):
        start = starts[chain]
        draws, centred = x[start : start + half], out[start : start + half]
        first, sums = draws[0], spread(0.0)
        for i in range(0, half, LANES):
            sums = sums + (load(draws, i, first) - first)
        own = first + simd.total(sums) / half
        for i in range(0, half, LANES):
            store(centred, i, load(draws, i, 0.0) - own)
        change = own - mean
        mean += change / (chain + 1)
        squares += change * (own - mean)
    return squares / (len(starts) - 1)


@step
def _four_lags(centred: Floats, starts: Ints, half: int, lag: int, out: Floats) -> None:
    a = b = c = d = spread(0.0)
    for chain in range(len(starts)):
        x = centred[starts[chain] : starts[chain] + half]
        for i in range(0, half - lag, LANES):
            v, j = load(x, i, 0.0), i + lag
            a, b = fma(v, load(x, j, 0.0), a), fma(v, load(x, j + 1, 0.0), b)
            c, d = fma(v, load(x, j + 2, 0.0), c), fma(v, load(x, j + 3, 0.0), d)
    n = len(starts) * half
    out[lag], out[lag + 1] = simd.total(a) / n, simd.total(b) / n
    out[lag + 2], out[lag + 3] = simd.total(c) / n, simd.total(d) / n


@step
def effective_size(
    x: Floats, starts: Ints, half: int, centred: Floats, lags: Floats, known: int | np.int64
) -> float:
    """The ESS of one row: NaN if undefined, NEEDS_FFT if it takes more lags than `lags` holds.

    The first `known` autocovariances are in `lags` already.
    """
    if half < 3:
        return math.nan
    between = centre(x, starts, half, centred)
    within = pooled = rho = rho_sum = 0.0
    previous = math.inf
    lag = 0
    while True:
        if lag >= known:
            if lag + 4 > len(lags):
                return NEEDS_FFT
            _four_lags(centred, starts, half, lag, lags)
            known = lag + 4
        if lag == 0:
            within, pooled = lags[0] * half / (half - 1), lags[0] + between
            if not pooled > 0:
                return math.nan
        rho = 1 - (within - lags[lag]) / pooled if lag else 1.0
        pair = rho + 1 - (within - lags[lag + 1]) / pooled
        if pair <= 0 or lag >= half - 5:
            break
        previous = min(pair, previous)
        rho_sum += previous
        lag += 2
    n = len(starts) * half
    # With no pair kept, the sum still holds the autocorrelation at lag 0.
    tau = -1 + 2 * (rho_sum if lag else 1.0) + (rho if pair >= 0 else max(rho, 0.0))
    return n / max(tau, 1 / math.log10(n))


@kernel
def _ess_rows(
    x: Floats, starts: Ints, half: int, lags: Floats, known: int, scratch: Floats, out: Floats
) -> None:
    for row in range(len(x)):
        out[row] = effective_size(x[row], starts, half, scratch, lags[row if known else 0], known)


def _autocovariances(x: Floats, starts: Ints, half: int) -> Floats:
    from scipy import fft

    chains = np.stack([x[:, start : start + half] for start in starts], axis=1)
    chains -= chains.mean(axis=2, keepdims=True)
    size = fft.next_fast_len(2 * half, real=True)
    spectrum = fft.rfft(chains, size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return fft.irfft(power, size)[:, :half] / half


def ess(x: Floats, chain_lengths: Ints, *, slow_mixing: bool = False) -> Floats:
    """The ESS of the mean of each row; NaN for a constant row or chains under 6 draws.

    `slow_mixing` goes straight to the FFT.
    """
    starts, half = split_chains(chain_lengths)
    lags = _autocovariances(x, starts, half) if slow_mixing else np.empty((1, DIRECT_LAGS))
    out = np.empty(len(x))
    _ess_rows(readonly(x), starts, half, lags, half * slow_mixing, np.empty(x.shape[1]), out)
    if (slow := out == NEEDS_FFT).any():
        out[slow] = ess(x[slow], chain_lengths, slow_mixing=True)
    return out
