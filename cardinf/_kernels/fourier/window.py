"""One window: the count of independent tilted units, by a few Fourier frequencies.

Φ is sampled at t_m = 2π(m + ½)/M, where the period M covers all but e^-depth of the count's mass.
The half step pairs every frequency with its conjugate and avoids t = π, where a factor can vanish.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import inline, routine, shared
from ..._runtime.simd import WIDTH, Lanes, full, load, local_array, multiply_add, store, where
from ..numerics.arrays import Floats, fill
from ..numerics.vector_math import complex_product, cos_sin
from ..tilting.search import Tilt

# Mass below exp(-depth) is dropped.
FULL_DEPTH = 34.0
SINGLE_DEPTH = 18.0
# A Chebyshev or power series may err by this many times exp(-depth).
POLYNOMIAL_ERROR = 64
# At full depth the most ever needed is 50, near a variance of 17.
MAX_FREQUENCIES = 64

_ROUNDING = 2.0**-53
_GROUP_SPAN = 4 * WIDTH
_GROUP_TERMS = 5 * WIDTH
# Added to probabilities so that products of four stay clear of slow subnormal numbers.
_TINY = 1e-60

WINDOW = np.dtype(
    [
        # One value per frequency:
        ("cos", "f8", MAX_FREQUENCIES),  # of t
        ("sin", "f8", MAX_FREQUENCIES),
        ("tan", "f8", MAX_FREQUENCIES),  # of t / 2
        ("phi_re", "f8", MAX_FREQUENCIES),  # Φ·2/M, for the count less `first`
        ("phi_im", "f8", MAX_FREQUENCIES),
        ("mix_re", "f8", MAX_FREQUENCIES),  # mixture weights, whose real parts sum to 1
        ("mix_im", "f8", MAX_FREQUENCIES),
        ("frequencies", "i8"),
        ("first", "i8"),  # the counts covered
        ("size", "i8"),
        ("shift", "f8"),
        ("reference", "i8"),  # the count whose tilted weight is 1
        ("noise", "f8"),  # the error of one count's probability
        ("norm", "f8"),  # Σ probability·weight
        ("gain", "f8"),  # Σ weight / norm: the condition number, which multiplies `noise`
        ("excess", "f8"),  # of this window's part of Z, as in `Anchor`
        ("share", "f8"),  # of Z
        ("terms", "i8"),  # the Chebyshev terms that stand in for the frequencies, or 0
    ],
    align=True,
)
Window: TypeAlias = Any
"""A record of dtype `WINDOW`."""


@shared
def depth_for(itemsize: int) -> float:
    """The depth that marginals and gradients need in a precision of so many bytes."""
    return SINGLE_DEPTH if itemsize == 4 else FULL_DEPTH


@shared
def largest_size(n: int) -> int:
    """The most counts that a window over `n` units can cover."""
    return min(n + 1, int(math.sqrt(2 * FULL_DEPTH * n) + 2 * FULL_DEPTH))


@inline
def count_radius(tilt: Tilt, depth: float) -> float:
    """How far from its mean the count matters: Bernstein's bound, with room to drop two units."""
    return depth / 3 + math.sqrt(depth * depth / 9 + 2 * depth * tilt.variance) + 2


@inline
def frequencies_needed(tilt: Tilt, period: int, depth: float) -> int:
    """How many of the period's frequencies have a Φ that can exceed exp(-depth)."""
    if 2 * (tilt.variance - 0.5) <= depth:
        return period // 2
    cutoff = math.acos(1 - depth / (tilt.variance - 0.5))
    return min(period // 2, int(cutoff * period / (2 * math.pi) + 0.5))


@inline
def _pair(p: Floats, j: int) -> tuple[Lanes, Lanes, Lanes]:
    """The count distribution of the units at j and j + WIDTH; units past the end are off."""
    a = load(p, j) + _TINY if j < p.size else full(0.0)
    b = load(p, j + WIDTH) + _TINY if j + WIDTH < p.size else full(0.0)
    return (1.0 - a) * (1.0 - b), multiply_add(a, 1.0 - b, b * (1.0 - a)), a * b


@routine
def _multiply_factors(window: Window, p: Floats, cos_2t: Floats, sin_2t: Floats) -> int:
    """Set `phi` to Φ(t)·e^{-it·offset}, and return the offset.

    Units are first multiplied in fours, as real polynomials. About its middle term such a
    polynomial costs four multiplications a frequency.
    """
    terms = local_array(_GROUP_TERMS)
    fill(window.phi_re, 1.0)
    fill(window.phi_im, 0.0)
    offset = 0
    for j in range(0, p.size, _GROUP_SPAN):
        a0, a1, a2 = _pair(p, j)
        b0, b1, b2 = _pair(p, j + 2 * WIDTH)
        none, four = a0 * b0, a2 * b2
        one, three = multiply_add(a0, b1, a1 * b0), multiply_add(a1, b2, a2 * b1)
        store(terms, 0, multiply_add(a0, b2, multiply_add(a1, b1, a2 * b0)))
        store(terms, WIDTH, three + one)
        store(terms, 2 * WIDTH, four + none)
        store(terms, 3 * WIDTH, three - one)
        store(terms, 4 * WIDTH, four - none)
        offset += 2 * WIDTH
        for m in range(0, window.frequencies, WIDTH):
            re, im = load(window.phi_re, m), load(window.phi_im, m)
            for group in range(WIDTH):
                even = multiply_add(load(window.cos, m), terms[WIDTH + group], terms[group])
                even = multiply_add(load(cos_2t, m), terms[2 * WIDTH + group], even)
                odd = load(window.sin, m) * terms[3 * WIDTH + group]
                odd = multiply_add(load(sin_2t, m), terms[4 * WIDTH + group], odd)
                re, im = complex_product(re, im, even, odd)
            store(window.phi_re, m, re)
            store(window.phi_im, m, im)
    return offset


@routine
def open_window(window: Window, p: Floats, tilt: Tilt, low: int, high: int, depth: float) -> None:
    """Compute the spectrum for the counts from `low` to `high` that lie near the tilted mean."""
    radius = count_radius(tilt, depth)
    period = 2 * min(int(radius) + 1, p.size // 2 + 1)
    frequencies = frequencies_needed(tilt, period, depth)
    window.shift = tilt.shift
    window.frequencies = frequencies
    window.first = max(low, int(tilt.mean - radius + 1))
    window.size = min(high, int(tilt.mean + radius)) + 1 - window.first

    cos_2t, sin_2t = local_array(MAX_FREQUENCIES), local_array(MAX_FREQUENCIES)
    for m in range(0, frequencies, WIDTH):
        _rotation(m, 1, 4 * period, window.cos, window.sin)
        is_used = simd.lane_numbers() < frequencies - m
        store(window.tan, m, where(is_used, load(window.sin, m) / load(window.cos, m), 0.0))
        _rotation(m, 1, 2 * period, window.cos, window.sin)
        _rotation(m, 1, period, cos_2t, sin_2t)
    offset = _multiply_factors(window, p, cos_2t, sin_2t)
    height = full(0.0)
    for m in range(0, frequencies, WIDTH):
        _rotation(m, offset - window.first, 2 * period, cos_2t, sin_2t)
        scale = where(simd.lane_numbers() < frequencies - m, 2 / period, 0.0)
        re, im = load(window.phi_re, m) * scale, load(window.phi_im, m) * scale
        re, im = complex_product(re, im, load(cos_2t, m), load(sin_2t, m))
        store(window.phi_re, m, re)
        store(window.phi_im, m, im)
        height += simd.absolute(re) + simd.absolute(im)
    # Equal logits round alike, so rounding errors can add up linearly.
    window.noise = simd.total(height) * (_ROUNDING * (p.size + 128) + 2 * math.exp(-depth))


@routine
def _rotation(m: int, multiple: int, period: int, cos: Floats, sin: Floats) -> None:
    """Write e^{2πi(2m + 1)·multiple/period} for one vector of frequencies."""
    re, im = cos_sin(multiply_add(simd.lane_numbers(), 2.0, 2 * m + 1) * multiple, float(period))
    store(cos, m, re)
    store(sin, m, im)


@routine
def invert(window: Window, spectrum_re: Floats, spectrum_im: Floats, out: Floats) -> None:
    """Transform a spectrum back to the window's counts; `phi` gives their probabilities."""
    for i in range(window.size):
        out[i] = 0.0
    for m in range(0, window.frequencies, WIDTH):
        re, im = load(spectrum_re, m), load(spectrum_im, m)
        cos, sin = load(window.cos, m), load(window.sin, m) * -1.0
        for i in range(window.size):
            out[i] += simd.total(re)
            re, im = complex_product(re, im, cos, sin)


@routine
def mix(window: Window, weights: Floats) -> None:
    """Weight the window's counts, which makes it a complex mixture of independent models."""
    norm = 0.0
    for m in range(0, window.frequencies, WIDTH):
        re, im = full(0.0), full(0.0)
        cos, sin = load(window.cos, m), load(window.sin, m)
        for i in range(window.size - 1, -1, -1):
            re, im = (
                multiply_add(re, cos, multiply_add(im, sin, weights[i])),
                multiply_add(im, cos, re * sin * -1.0),
            )
        re, im = complex_product(re, im, load(window.phi_re, m), load(window.phi_im, m))
        store(window.mix_re, m, re)
        store(window.mix_im, m, im)
        norm += simd.total(re)
    for m in range(0, window.frequencies, WIDTH):
        store(window.mix_re, m, load(window.mix_re, m) * (1 / norm))
        store(window.mix_im, m, load(window.mix_im, m) * (1 / norm))
    weight = full(0.0)
    for i in range(0, window.size, WIDTH):
        weight += load(weights, i)
    window.norm = norm
    window.gain = simd.total(weight) / norm
