"""Convolving two bands: x[i] and y[j] add to out[offset + i + j]. Each call returns its work."""

import math
from typing import TypeAlias

import numpy as np

from ...._kernels.numerics.arrays import Floats
from ...._runtime.compiler import inline, macro, routine
from ...._runtime.simd import WIDTH, Lanes, load, store

_Pair: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]  # of complex numbers

LEAST_TRANSFORMED = 256  # shorter bands go faster term by term

_TERM_WORK, _TRANSFORM_WORK = 0.25, 12.0
_NOISE = 1e-15  # of a transform, times the operands' norms, and spread over its length


def scratch_for(largest_total: int) -> Floats:
    """Rows for two complex sequences, and for the roots of unity of each length up to theirs."""
    size = 2 << largest_total.bit_length() if LEAST_TRANSFORMED <= largest_total < 1 << 24 else 0
    scratch = np.empty((6, size))
    if size:
        scratch[4, 0] = 1  # how many roots are known
    return scratch


@macro
def _overlap(x: Floats, out: Floats, delta: int) -> tuple[Floats, Floats]:
    first, end = max(0, -delta), max(0, -delta, min(x.size, out.size - delta))
    return x[first:end], out[first + delta : end + delta]


@routine
def maximise(x: Floats, y: Floats, out: Floats, offset: int, score: float) -> float:
    """Max-plus convolution: raise `out` to the best sums, plus a score."""
    n_terms = 0
    for j in range(max(0, 1 - x.size - offset), min(y.size, out.size - offset)):
        if y[j] > -math.inf:  # a heavy weight leaves a long gap
            (source, target), other = _overlap(x, out, offset + j), y[j] + score
            for i in range(target.size):
                target[i] = max(target[i], source[i] + other)
            n_terms += target.size
    return _TERM_WORK * n_terms


@routine
def convolve(
    x: Floats, y: Floats, is_reversed: bool, out: Floats, offset: int, scale: float, scratch: Floats
) -> float:
    """Add the products to `out`, with y read backwards if it is reversed."""
    if min(x.size, y.size, out.size) >= LEAST_TRANSFORMED and x.size + y.size <= scratch.shape[1]:
        return _by_transforms(x, y, is_reversed, out, offset, scale, scratch)
    n_terms = 0
    for j in range(max(0, 1 - x.size - offset), min(y.size, out.size - offset)):
        other = y[y.size - 1 - j if is_reversed else j] * scale
        if other:
            source, target = _overlap(x, out, offset + j)
            for i in range(target.size):
                target[i] += source[i] * other
            n_terms += target.size
    return _TERM_WORK * n_terms


@inline
def _by_transforms(
    x: Floats, y: Floats, is_reversed: bool, out: Floats, offset: int, scale: float, scratch: Floats
) -> float:
    """By FFT. Results below its rounding count as 0, so that no impossible sum gets mass."""
    n, norms = LEAST_TRANSFORMED, 1.0
    while n < x.size + y.size - 1:
        n *= 2
    for at in range(int(scratch[4, 0]), n):
        half = 1
        while 2 * half <= at:
            half *= 2
        angle = math.pi * (half - at) / half
        scratch[4, at], scratch[5, at], scratch[4, 0] = math.cos(angle), math.sin(angle), n
    for row in 0, 2:
        source, total, square = y if row else x, 0.0, 0.0
        for i in range(n):
            scratch[row, i] = scratch[row + 1, i] = 0.0
        for i, value in enumerate(source):
            scratch[row, source.size - 1 - i if row and is_reversed else i] = value
            total, square = total + value, square + value * value
        norms *= math.sqrt(total * math.sqrt(square))
        _transform(scratch[row][:n], scratch[row + 1][:n], scratch, False)
    for i in range(n):
        a, b, c, d = scratch[0, i], scratch[1, i], scratch[2, i], scratch[3, i]
        scratch[0, i], scratch[1, i] = a * c - b * d, a * d + b * c
    _transform(scratch[0][:n], scratch[1][:n], scratch, True)
    source, target = _overlap(scratch[0][: x.size + y.size - 1], out, offset)
    noise = _NOISE * norms * math.sqrt(n)
    for i in range(target.size):
        target[i] += source[i] * (scale / n) if source[i] > noise else 0.0
    return _TRANSFORM_WORK * n


@routine
def _transform(real: Floats, imaginary: Floats, scratch: Floats, is_inverse: bool) -> None:
    """The radix-2 FFT in place. Frequencies stay in bit-reversed order, which products ignore."""
    half = 1 if is_inverse else real.size // 2
    while 0 < half < real.size:
        cos, sin = scratch[4][half:], scratch[5][half:]
        for i in range(half if half < WIDTH else 0):
            for at in range(i, real.size, 2 * half):
                low, high = np.uint64(at), np.uint64(at + half)
                pair = real[low], imaginary[low], real[high], imaginary[high]
                real[low], imaginary[low], real[high], imaginary[high] = _butterfly(
                    pair, cos[i], sin[i], is_inverse
                )
        for start in range(0, 0 if half < WIDTH else real.size, 2 * half):
            for i in range(0, half, WIDTH):
                j, k = start + i, start + half + i
                lanes = load(real, j), load(imaginary, j), load(real, k), load(imaginary, k)
                lanes = _butterfly(lanes, load(cos, i), load(sin, i), is_inverse)
                store(real, j, lanes[0])
                store(imaginary, j, lanes[1])
                store(real, k, lanes[2])
                store(imaginary, k, lanes[3])
        half = half * 2 if is_inverse else half // 2


@inline
def _butterfly(pair: _Pair, cos: Lanes, sin: Lanes, is_inverse: bool) -> _Pair:
    a, b, c, d = pair
    if is_inverse:
        p, q = c * cos + d * sin, d * cos - c * sin
        return a + p, b + q, a - p, b - q
    p, q = a - c, b - d
    return a + c, b + d, p * cos - q * sin, p * sin + q * cos
