"""Z and the beliefs of one piece, by Fourier inversion of the count's characteristic function.

With h(c) = exp(f(c) - λc) scaled to peak at 1, and H its transform over a period N that aliases
nothing likely, Σ h(c)·p_λ(c) = Σ H_k·Φ(t_k) / N. Frequencies are taken until the rest is bounded.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime import simd
from ...._runtime.memory import allocate
from ...._runtime.simd import WIDTH
from ..._progress import progress_bar
from . import bounds, spectrum
from .cover import DEPTH, TiltedRange, UnsureError
from .spectrum import ENTRY
from .tilt import Tilter

_MOST_PERIOD = 1 << 26
_FEW_FREQUENCIES = 4 * WIDTH  # taking them all is quicker than bounding them
_REMAINDER = 1e-12  # the share that the frequencies left out may have
_BLOCK_WORK = 16  # of a term, for WIDTH frequencies
_NEGLIGIBLE = 1e-40  # a frequency that can add less error than this is never evaluated


class PieceSums(NamedTuple):
    """A piece's part of Z and of the beliefs, in units of exp(piece.bound)."""

    total: float
    error: float
    masses: Floats  # of the leaves
    first: int
    counts: Floats  # the masses of the totals from `first` on


def _lanes_for(tilter: Tilter) -> Floats:
    """An array, aligned to cache lines, with a complex vector for each node."""
    size = tilter.flattened.n_places * ENTRY
    block = allocate((size + simd.LINE // 8,), np.float64, "exact inference")
    return block[-block.ctypes.data % simd.LINE // block.itemsize :][:size]


def invert(
    tilter: Tilter, piece: TiltedRange, reach: list[float], strides: Integers, most_work: float
) -> PieceSums:
    """Sum a piece over its frequencies. `strides` are the variables' weights in the count."""
    circuit, tilt, transforms = tilter.circuit, piece.tilt, _lanes_for(tilter)
    depth = DEPTH + 2 + math.log1p(math.sqrt(tilt.variance))
    low, high = bounds.chernoff_interval(tilter, tilt, depth, transforms)
    low, high = math.floor(max(low, reach[0])), math.ceil(min(high, reach[1]))
    own, masses = piece.potential.within(low, high), np.zeros(circuit.base + 1)
    if own.low > own.high:
        return PieceSums(0.0, 2 * math.exp(-depth), masses, 0, np.zeros(0))
    period = _round_up(1 + max(high - own.low, own.high - low))
    if period > _MOST_PERIOD:
        raise UnsureError
    heights, circle = np.exp(own.gaps(tilt.shift, piece.peak)), np.zeros(period)
    circle[places := np.arange(own.low, own.high + 1) % period] = heights
    repeats = np.full(period // 2 + 1, 2 / period)
    repeats[[0, -1]] /= 2
    coefficients = repeats * np.fft.rfft(circle)
    # The belief of a single total needs Φ itself, however smooth h is.
    errors_at = np.maximum(np.abs(coefficients), repeats)
    if errors_at.size > _FEW_FREQUENCIES:
        errors_at *= bounds.transform_bound(tilter, strides, period, transforms)
    ranked = np.flatnonzero(errors_at > _NEGLIGIBLE)
    ranked = ranked[np.argsort(-errors_at[ranked], kind="stable")]
    remainders = np.append(np.cumsum(errors_at[ranked][::-1])[::-1], 0.0)
    block_cost = _BLOCK_WORK * tilter.shares.size
    cost = block_cost * np.count_nonzero(remainders > _REMAINDER / period) / WIDTH
    if cost > most_work:
        raise UnsureError

    gradients, phases = _lanes_for(tilter), np.empty(circuit.weights.size * ENTRY)
    gradients[:], (*_, own_places, cuts, _) = spectrum.FLOOR, tilter.flattened
    arrays = spectrum.Spectrum(circuit, own_places, tilter.shares, phases, transforms, gradients)
    segments, root = [*itertools.pairwise(cuts)], ENTRY * int(own_places[circuit.root])
    found, total, size, done = np.zeros(repeats.size, complex), 0.0, 0.0, 0
    rounding = 1e-15 + 4e-16 * math.sqrt(tilter.n_steps)
    with progress_bar(cost) as advance:
        while remainders[done] > max(_REMAINDER * total, 0.1 * rounding * size):
            block, lanes = ranked[done : done + WIDTH], np.zeros((3, WIDTH))
            weights = coefficients[block]
            lanes[:, : block.size] = weights.real, weights.imag, block
            spectrum.find_phases(circuit.weights, lanes[2], period, phases)
            spectrum.collect(arrays, 1, cuts[-1])
            real, imaginary = transforms[root : root + ENTRY].reshape(2, WIDTH).copy()
            gradients[root : root + ENTRY] = lanes[:2].ravel()
            for first, end in reversed(segments):
                if end < cuts[-1]:
                    spectrum.collect(arrays, first, end)
                spectrum.distribute(arrays, first, end, masses)
            found[block] = values = (real + 1j * imaginary)[: block.size]
            total += (weights @ values).real
            size += np.abs(weights) @ np.abs(values)
            done += block.size
            advance(block_cost)
    error = remainders[done] + rounding * size + 2 * math.exp(-depth)
    counts = heights * np.fft.irfft(found.conj(), period)[places]
    return PieceSums(total, error, masses, own.low, counts)


def _round_up(period: int) -> int:
    """Round a period up to an even number with small factors, which suits the FFT."""
    unit = 1 << max(1, period.bit_length() - 4)
    return unit * next(m for m in (1, 2, 3, 4, 5, 6, 8, 9, 10, 12, 15, 16) if m * unit >= period)
