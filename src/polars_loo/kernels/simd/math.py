"""Exponentials and logarithms of vectors; numba's own are scalar calls."""

import math

from polars_loo.kernels.jit import exact_step
from polars_loo.kernels.simd import (
    Vector,
    exponent_field,
    fma,
    maximum,
    minimum,
    scale_down,
    scale_up,
    where,
)

_LOG2 = math.log(2)
# log 2 in two parts, the first so short that its product with an exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2**52
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
# Chebyshev fits in f² to cosh(f·log 2) and sinh(f·log 2)/f for |f| ≤ ½, good to 2e-14.
_EVEN = (
    1.0000000000000129,
    0.24022650695645067,
    0.009618129193089757,
    0.00015403434274250327,
    1.3259541391878396e-06,
)
_ODD = (
    0.6931471805599458,
    0.05550410866466963,
    0.0013333558198362525,
    1.5252674272696595e-05,
    1.0205644698192093e-07,
)
EXP_LIMIT = 700.0


@exact_step
def exp_both(x: Vector) -> tuple[Vector, Vector]:
    """exp(x) and exp(−x) to 13 digits, from one short polynomial, for |x| ≤ EXP_LIMIT."""
    n = fma(x, 1 / _LOG2, _ROUNDER)
    f = fma(x, 1 / _LOG2, _ROUNDER - n)
    g = f * f
    even = fma(fma(fma(fma(_EVEN[4], g, _EVEN[3]), g, _EVEN[2]), g, _EVEN[1]), g, _EVEN[0])
    odd = fma(fma(fma(fma(_ODD[4], g, _ODD[3]), g, _ODD[2]), g, _ODD[1]), g, _ODD[0])
    return scale_up(fma(f, odd, even), n), scale_down(fma(-f, odd, even), n)


@exact_step
def _reduced(x: Vector) -> tuple[Vector, Vector]:
    """2ⁿ and exp(f) − 1, where x = n·log 2 + f, with x clamped to ±EXP_LIMIT."""
    x = minimum(maximum(x, -EXP_LIMIT), EXP_LIMIT)
    rounded = fma(x, 1 / _LOG2, _ROUNDER)
    n = rounded - _ROUNDER
    f = fma(n, -_LOG2_LOW, fma(n, -_LOG2_HIGH, x))
    g, c = f * f, _TAYLOR
    even = fma(fma(fma(fma(fma(c[12], g, c[10]), g, c[8]), g, c[6]), g, c[4]), g, c[2]) * g
    odd = fma(fma(fma(fma(fma(c[11], g, c[9]), g, c[7]), g, c[5]), g, c[3]), g, 1.0)
    return scale_up(1.0, rounded), fma(f, odd, even)


@exact_step
def exp(x: Vector) -> Vector:
    """exp(x) for x ≤ EXP_LIMIT; 0 far below."""
    power, rest = _reduced(x)
    return where(x <= -EXP_LIMIT, 0.0, fma(rest, power, power))


@exact_step
def expm1(x: Vector) -> Vector:
    power, rest = _reduced(x)
    return fma(rest, power, power - 1.0)


@exact_step
def log(x: Vector) -> Vector:
    """log(x) for a positive, normal x."""
    n = exponent_field(x * math.sqrt(2)) - (2.0**52 + 1023)
    mantissa = scale_down(x, n + _ROUNDER)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    g = s * s
    series = fma(fma(fma(fma(2 / 19, g, 2 / 17), g, 2 / 15), g, 2 / 13), g, 2 / 11)
    series = fma(fma(fma(fma(fma(series, g, 2 / 9), g, 2 / 7), g, 2 / 5), g, 2 / 3), g, 2.0)
    return fma(n, _LOG2, s * series)
