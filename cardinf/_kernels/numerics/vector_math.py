"""Elementary functions on lanes, right to a few units in the last place."""

import math

from ..._runtime import simd
from ..._runtime.compiler import inline, macro
from ..._runtime.simd import Lanes, multiply_add, where

LOG_2 = math.log(2)
# log 2 in two parts; whole multiples of the first are exact.
LOG_2_HEAD, LOG_2_TAIL = 0.6931471803691238, 1.9082149292705877e-10
EXP_LIMIT = 700.0
LOG_OF_ZERO = -1e3  # a finite stand-in, so that w·log w is 0 where w is

_UNDERFLOW = -1023 * LOG_2  # where `power_of_two` gives 0
_ROUNDER = 1.5 * 2.0**52  # adding and subtracting it rounds to a whole number
_SINGLE_LOG_2_HEAD = 0.693359375
_SINGLE_UNDERFLOW, _SINGLE_LIMIT, _SINGLE_ROUNDER = -127 * LOG_2, 80.0, 1.5 * 2.0**23
_ROUGH_OFFSET = -0.0573  # makes the mean error zero
_SQRT_2 = math.sqrt(2)
# Taylor coefficients in the square of the argument, highest first.
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in reversed(range(10)))
_SINGLE_ATANH_SERIES = _ATANH_SERIES[-4:]
_SIN_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(1, 9)))
_COS_SERIES = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(9)))


@inline
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    value = multiply_add(x, coefficients[0], coefficients[1])
    for i in range(2, len(coefficients)):
        value = multiply_add(value, x, coefficients[i])
    return value


@macro
def _single_exp_fraction(x: Lanes) -> tuple[Lanes, Lanes]:
    """In float32 the ends are -88 and 80, and a (3, 3) approximant is enough."""
    clipped = simd.minimum(simd.maximum(x, _SINGLE_UNDERFLOW), _SINGLE_LIMIT)
    k = multiply_add(clipped, 1 / LOG_2, _SINGLE_ROUNDER) - _SINGLE_ROUNDER
    r = multiply_add(k, _SINGLE_LOG_2_HEAD - LOG_2, multiply_add(k, -_SINGLE_LOG_2_HEAD, clipped))
    r2 = r * r
    even, odd = multiply_add(r2, 1 / 10, 1.0), r * multiply_add(r2, 1 / 120, 0.5)
    return (even + odd) * simd.power_of_two(k), even - odd


@inline
def exp_fraction(x: Lanes) -> tuple[Lanes, Lanes]:
    """exp(x) as a numerator and a denominator: 0 below -709, and constant above 700.

    A (6, 6) Padé approximant leaves the division to the caller, who often needs one anyway.
    """
    if simd.is_single(x):
        return _single_exp_fraction(x)
    clipped = simd.minimum(simd.maximum(x, _UNDERFLOW), EXP_LIMIT)
    k = multiply_add(clipped, 1 / LOG_2, _ROUNDER) - _ROUNDER
    r = multiply_add(k, -LOG_2_TAIL, multiply_add(k, -LOG_2_HEAD, clipped))
    r2 = r * r
    even = multiply_add(multiply_add(multiply_add(r2, 1 / 665280, 1 / 792), r2, 5 / 44), r2, 1.0)
    odd = r * multiply_add(multiply_add(r2, 1 / 15840, 1 / 66), r2, 0.5)
    return (even + odd) * simd.power_of_two(k), even - odd


@inline
def exp(x: Lanes) -> Lanes:
    """exp(x), within the limits of `exp_fraction`."""
    numerator, denominator = exp_fraction(x)
    return numerator / denominator


@inline
def rough_exp(x: Lanes) -> Lanes:
    """exp(x) within 4% for x up to 0, in a fraction of the time; 0 below -87."""
    binary = multiply_add(x, 1 / LOG_2, _ROUGH_OFFSET)
    return where(binary > -126.0, simd.rough_power_of_two(binary), 0.0)


@inline
def sigmoid(x: Lanes) -> Lanes:
    """1 / (1 + exp(-x)), exactly 0 and 1 at the infinities."""
    numerator, denominator = exp_fraction(x)
    return numerator / (numerator + denominator)


@inline
def log(x: Lanes) -> Lanes:
    """log(x) for positive x. At 0 it is finite, so that 0·log(0) is 0."""
    mantissa = simd.mantissa_of(x)
    is_high = mantissa > _SQRT_2
    mantissa = where(is_high, mantissa * 0.5, mantissa)
    exponent = simd.exponent_of(x) + simd.indicator(is_high, x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    if simd.is_single(x):
        return multiply_add(exponent, LOG_2, s * _polynomial(_SINGLE_ATANH_SERIES, s * s))
    return multiply_add(exponent, LOG_2, s * _polynomial(_ATANH_SERIES, s * s))


@inline
def cos_sin(steps: Lanes, period: float) -> tuple[Lanes, Lanes]:
    """Cosine and sine of 2π·steps/period. Whole numbers reduce without rounding."""
    quarters = multiply_add(steps, 4.0 / period, _ROUNDER) - _ROUNDER
    angle = (steps * 4.0 - quarters * period) * (math.pi / 2 / period)
    square = angle * angle
    cos = _polynomial(_COS_SERIES, square)
    sin = multiply_add(angle * square, _polynomial(_SIN_SERIES, square), angle)
    quadrant = quarters - 4.0 * (multiply_add(quarters, 0.25, _ROUNDER) - _ROUNDER)  # -2 to 2
    turn_cos = 1.0 - simd.absolute(quadrant)
    turn_sin = quadrant * (1.0 + turn_cos)
    return complex_product(cos, sin, turn_cos, turn_sin)


@inline
def complex_product(a_re: Lanes, a_im: Lanes, b_re: Lanes, b_im: Lanes) -> tuple[Lanes, Lanes]:
    """The real and imaginary parts of a·b."""
    return multiply_add(a_re, b_re, a_im * b_im * -1.0), multiply_add(a_re, b_im, a_im * b_re)
