"""Functions whose float32 forms are off by thousands of last places on some TPUs and on Metal."""

import math
from typing import Any

from .library import Tensor

_TERMS = 9


def log(xp: Any, x: Tensor) -> Tensor:
    """The device's own log, and one step of Newton's method."""
    rough = xp.log(x)
    if x.dtype.itemsize == 8:
        return rough
    is_finite = xp.isfinite(rough)
    root = xp.exp(-0.5 * xp.where(is_finite, rough, 0.0))  # its square may overflow
    return rough + (xp.where(is_finite, x, 1.0) * root * root - 1)


def log1p(xp: Any, x: Tensor) -> Tensor:
    """log(1 + x) for x in [0, 1], as 2·atanh(x / (2 + x))."""
    if x.dtype.itemsize == 8:
        return xp.log1p(x)
    z = x / (2 + x)
    return z * _polynomial([2 / (2 * i + 1) for i in range(_TERMS)], z * z)


def log_sigmoid(xp: Any, x: Tensor) -> Tensor:
    """log(1 / (1 + exp(-x)))."""
    return x.clip(max=0) - log1p(xp, xp.exp(-abs(x)))


def expm1(xp: Any, x: Tensor) -> Tensor:
    """exp(x) - 1, by its series where the difference would cancel."""
    if x.dtype.itemsize == 8:
        return xp.expm1(x)
    small = x.clip(-0.5, 0.5)
    series = small * _polynomial([1 / math.factorial(i + 1) for i in range(_TERMS)], small)
    return xp.where(x == small, series, xp.exp(x) - 1)


def _polynomial(coefficients: list[float], x: Tensor) -> Tensor:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value
