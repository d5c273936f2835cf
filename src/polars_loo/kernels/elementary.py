"""Exponentials and logarithms of vectors; numba's own are scalar calls."""

import math

from .jit import step
from .simd import Vector, exponent_field, fma, maximum, minimum, scale_down, scale_up, where

_LOG2 = math.log(2)
# log 2 in two parts, the first so short that its product with an exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2**52
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
EXP_LIMIT = 700.0


@step
def _hyperbolic(x: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """n, f, cosh(f)'s series in f² less its 1, and sinh(f)/f, where x = n·log 2 + f."""
    rounded = fma(x, 1 / _LOG2, _ROUNDER)
    n = rounded - _ROUNDER
    f = fma(n, -_LOG2_LOW, fma(n, -_LOG2_HIGH, x))
    g = f * f
    c = _TAYLOR
    even = fma(fma(fma(fma(fma(c[12], g, c[10]), g, c[8]), g, c[6]), g, c[4]), g, c[2]) * g
    odd = fma(fma(fma(fma(fma(c[11], g, c[9]), g, c[7]), g, c[5]), g, c[3]), g, 1.0)
    return rounded, f, even, odd


@step
def exp_both(x: Vector) -> tuple[Vector, Vector]:
    """exp(x) and exp(−x) from one polynomial, for |x| ≤ EXP_LIMIT."""
    n, f, even, odd = _hyperbolic(x)
    return scale_up(fma(f, odd, even) + 1.0, n), scale_down(even - f * odd + 1.0, n)


@step
def exp(x: Vector) -> Vector:
    """exp(x) for x ≤ EXP_LIMIT; 0 far below."""
    return where(x <= -EXP_LIMIT, 0.0, exp_both(maximum(x, -EXP_LIMIT))[0])


@step
def expm1(x: Vector) -> Vector:
    """exp(x) − 1, with x clamped to ±EXP_LIMIT."""
    n, f, even, odd = _hyperbolic(minimum(maximum(x, -EXP_LIMIT), EXP_LIMIT))
    power = scale_up(1.0, n)
    return fma(fma(f, odd, even), power, power - 1.0)


@step
def log(x: Vector) -> Vector:
    """log(x) for a positive, normal x."""
    n = exponent_field(x * math.sqrt(2)) - (2.0**52 + 1023)
    mantissa = scale_down(x, n + _ROUNDER)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    g = s * s
    series = fma(fma(fma(fma(2 / 19, g, 2 / 17), g, 2 / 15), g, 2 / 13), g, 2 / 11)
    series = fma(fma(fma(fma(fma(series, g, 2 / 9), g, 2 / 7), g, 2 / 5), g, 2 / 3), g, 2.0)
    return fma(n, _LOG2, s * series)
