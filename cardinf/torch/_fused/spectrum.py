"""Rows as mixtures, with complex weights, of independent units, as in `tensor.fourier`.

At the angle t a unit's mean moves by its variance times its response,
(i·sin t - bias·(1 - cos t)) / |its factor|², where the bias is P(off) - P(on).
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from .rows import Reach, Rows, load, total
from .tilt import Tilt, flip_chance

_PI = tl.constexpr(math.pi)
_DEPTH = tl.constexpr(23 * math.log(2))  # a probability below exp(-depth) is lost in float32
_FREQUENCIES = tl.constexpr(32)  # no row needs more than 25
_FLATTEST = tl.constexpr(-1e-12)  # a rate that is as good as 0, and can be divided by


class Spectrum(NamedTuple):
    """The mixture's weights, which add up to 1."""

    real: tl.tensor
    imaginary: tl.tensor
    numbers: tl.tensor  # of the frequencies
    length: tl.tensor  # how many of them any of these rows needs
    period: tl.tensor
    mass: tl.tensor  # of the bounds, as the tilt weighs them


@triton.jit
def _sine(x: tl.tensor) -> tl.tensor:
    """For |x| ≤ π / 2, by its series. The device's own is either rough or needs a stack."""
    square, ratio = x * x, 1.0
    for i in tl.static_range(12, 0, -2):
        ratio = 1 - square * (1 / (i * (i + 1))) * ratio
    return x * ratio


@triton.jit
def _expm1(x: tl.tensor) -> tl.tensor:
    """For x ≤ 0."""
    ratio = 1.0
    for i in tl.static_range(9, 1, -1):
        ratio = 1 + x * (1 / i) * ratio
    return tl.where(x > -0.5, x * ratio, tl.exp(x) - 1)


@triton.jit
def turn(steps: tl.tensor, period: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """sin t, 1 - cos t and |1 + exp(it)|², for t = 2π·steps / period in [-π, π]."""
    step = 1 / period.to(tl.float32) * _PI
    sine, cosine = _sine(steps * step), _sine((period * 0.5 - tl.abs(steps)) * step)
    return 2 * sine * cosine, 2 * sine * sine, 4 * cosine * cosine


@triton.jit
def _exp_less_one(
    rate: tl.tensor, steps: tl.tensor, period: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """exp(rate + 2πi·steps / period) - 1, with the whole turns taken off exactly."""
    rest = tl.abs(steps) % period
    sine, versine, _ = turn(tl.where(2 * rest > period, rest - period, rest), period)
    return _expm1(rate) * (1 - versine) - versine, tl.exp(rate) * tl.where(steps < 0, -sine, sine)


@triton.jit
def times(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """(a + bi)·(c + di)."""
    return a * c - b * d, a * d + b * c


@triton.jit
def _product(real: tl.tensor, imaginary: tl.tensor) -> tl.tuple:
    """Π(1 + factor) - 1 along the last axis, pair by pair."""
    if real.shape[2] > 1:
        a, c = tl.split(tl.reshape(real, (real.shape[0], real.shape[1], real.shape[2] // 2, 2)))
        b, d = tl.split(tl.reshape(imaginary, (a.shape[0], a.shape[1], a.shape[2], 2)))
        return _product(a * c - b * d + a + c, a * d + b * c + b + d)
    else:  # noqa: RET505 (Triton would compile what follows a return)
        return real, imaginary


@triton.jit
def spectrum(rows: Rows, reach: Reach, tilt: Tilt) -> Spectrum:
    """The characteristic function of the tilted units, times the transform of the bounds."""
    CHUNK: tl.constexpr = rows.units.shape[2]
    numbers = tl.arange(0, CHUNK if CHUNK < _FREQUENCIES else _FREQUENCIES)[None, None, :]
    # Bernstein's inequality bounds the count. No count within reach may lie a period from an
    # allowed one, and an odd period avoids t = π.
    half = (tl.sqrt(tilt.variance * (2 * _DEPTH) + _DEPTH * _DEPTH / 9) + _DEPTH / 3).to(tl.int32)
    fewest = tl.maximum(tilt.centre - half - 1, reach.n_fixed)
    most = tl.minimum(tilt.centre + half + 1, reach.n_open)
    first, last = tl.maximum(reach.low, fewest), tl.minimum(reach.high, most)
    period = (tl.maximum(tl.maximum(most - first, last - fewest), 0) + 1) | 1
    # The function falls as exp(-variance·(1 - cos t)), and a gradient leaves out two units.
    is_needed = (2 * numbers < period) & ((tilt.variance - 0.5) * turn(numbers, period)[1] < _DEPTH)
    length = tl.max(tl.where(is_needed, numbers + 1, 0))

    real, imaginary = (
        tl.full(is_needed.shape, 0, tl.float32),
        tl.full(is_needed.shape, 0, tl.float32),
    )
    for start in range(0, rows.n, CHUNK):
        logits = (load(rows, start) - tilt.pivot) + tilt.offset
        flip = flip_chance(logits)
        signed_flip = tl.where(logits > 0, -flip, flip)
        for number in range(1, length):
            sine, versine, _ = turn(tl.minimum(number, period // 2), period)
            a, b = _product(-flip * versine, signed_flip * sine)
            c, d = times(real, imaginary, a, b)
            real = tl.where(numbers == number, c + real + a, real)
            imaginary = tl.where(numbers == number, d + imaginary + b, imaginary)

    # The allowed counts are a geometric series, which starts at the edge.
    rate, width = tl.minimum(tilt.rate, _FLATTEST), last - first + 1
    steps = tl.where(tilt.is_over, numbers, -numbers)
    a, b = _exp_less_one(rate * width, steps * width, period)
    c, d = _exp_less_one(rate, steps, period)
    size = tl.where(numbers > 0, 2.0, 1.0) / ((c * c + d * d) * period)
    a, b = times(a, b, c * size, -d * size)
    c, d = _exp_less_one(0.0, numbers * (tilt.n_on - tl.where(tilt.is_over, last, first)), period)
    a, b = times(a, b, 1 + c, d)
    real, imaginary = times(1 + real, imaginary, a, b)
    real, imaginary = tl.where(is_needed, real, 0.0), tl.where(is_needed, imaginary, 0.0)
    mass = total(real)
    return Spectrum(real / mass, imaginary / mass, numbers, length, period, mass)


@triton.jit
def entry(mixture: Spectrum, table: tl.tensor, number: tl.tensor) -> tl.tensor:
    """A table's values at one frequency."""
    return total(tl.where(mixture.numbers == number, table, 0.0))


@triton.jit
def response(
    mixture: Spectrum, number: tl.tensor, bias: tl.tensor, variance: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Of some units, at one frequency."""
    sine, versine, chord = turn(tl.minimum(number, mixture.period // 2), mixture.period)
    inverse = 1 / (bias * bias + variance * chord)
    return -bias * versine * inverse, sine * inverse


@triton.jit
def mean_response(mixture: Spectrum, bias: tl.tensor, variance: tl.tensor) -> tl.tensor:
    """(μ - p) / variance, for a unit with the marginal μ and the tilted chance p."""
    mean = tl.full(bias.shape, 0, tl.float32)
    for number in range(1, mixture.length):
        real, imaginary = response(mixture, number, bias, variance)
        mean += entry(mixture, mixture.real, number) * real
        mean -= entry(mixture, mixture.imaginary, number) * imaginary
    return mean
