"""The series route's work on the frequencies, which does not grow with the row."""

import math
from typing import NamedTuple

from ..._runtime import simd
from ..._runtime.compiler import inline, routine
from ..._runtime.simd import WIDTH, Lanes, full, load, local_array, multiply_add, store, where
from ..fourier.window import MAX_FREQUENCIES, count_radius, frequencies_needed
from ..numerics.arrays import Floats, fill
from ..numerics.vector_math import complex_product, cos_sin, exp
from ..tilting.search import Tilt, significant_counts

# A spectrum holds z, κ and the complex mixture weights, whose real parts sum to 1.
_Z, _COT, _RE, _IM, SPECTRUM_SIZE = range(0, 5 * MAX_FREQUENCIES, MAX_FREQUENCIES)


class Grid(NamedTuple):
    """The frequencies t = π(2m + 1)/period, and the counts that they are to weigh."""

    period: int
    frequencies: int
    heaviest: int  # the bound at which the tilted weights peak; they fall geometrically from it
    size: int


@inline
def grid_for(tilt: Tilt, low: int, high: int, depth: float) -> Grid:
    """The shortest period that keeps the allowed counts clear of the aliases of likely ones."""
    radius = count_radius(tilt, depth)
    low, high = significant_counts(low, high, tilt.shift, depth)
    low, high = max(low, int(tilt.mean - radius + 1)), min(high, int(tilt.mean + radius))
    period = 2 * int((radius + max(tilt.mean - low, high - tilt.mean)) / 2 + 1)
    heaviest = high if tilt.shift < 0 else low
    return Grid(period, frequencies_needed(tilt, period, depth), heaviest, high - low + 1)


@inline
def _weights_transform(
    grid: Grid, shift: float, odd: Lanes, z: Lanes, cot: Lanes
) -> tuple[Lanes, Lanes]:
    """Σ weight·e^{-it(count - heaviest)}, a geometric series."""
    ratio, direction = math.exp(-abs(shift)), -1.0 if shift < 0 else 1.0
    past_end = math.exp(-abs(shift) * grid.size)
    cos, sin = cos_sin(odd * grid.size, 2.0 * grid.period)
    re, im = multiply_add(z, 2 * ratio, 1 - ratio), z * cot * (-2 * ratio * direction)
    scale = 1.0 / multiply_add(re, re, im * im)
    return complex_product(
        multiply_add(cos, -past_end, 1.0), sin * (past_end * direction), re * scale, im * scale
    )


@inline
def _truncation_error(cot: Lanes, power: Lanes, terms: int, last_moment: float) -> Lanes:
    """A bound on the error of Φ·(r - p), relative to Φ, when both series stop at `power`."""
    tan = 1.0 / cot
    tail = power * tan * tan  # Σ z^d over the terms left out
    of_phi = simd.minimum(tail * (tan + 1.0) * (last_moment / (2 * terms + 2)), 2.0)
    return multiply_add(of_phi, tan + 1.0, tail * (cot + 1.0) * (of_phi + 1.0)) * 0.5


@routine
def mix(
    grid: Grid, tilt: Tilt, moments: Floats, terms: int, spectrum: Floats
) -> tuple[float, float, float]:
    """Fill the spectrum.

    Return bounds on the errors of a marginal over u and of a covariance, and Σ probability·weight.
    """
    norms = errors = slope_errors = full(0.0)
    for m in range(0, grid.frequencies, WIDTH):
        odd = simd.minimum(
            multiply_add(simd.lane_numbers(), 2.0, 2 * m + 1), 2 * grid.frequencies - 1
        )
        cos, sin = cos_sin(odd, 4.0 * grid.period)
        z, cot = sin * sin, cos / sin
        integral = odd * (math.pi / grid.period)  # of z^d, from 0 to t
        power, log_size, phase = full(1.0), full(0.0), integral * (tilt.mean - grid.heaviest)
        for i in range(terms):
            half = 0.5 / (i + 1)
            power *= z
            integral = multiply_add(integral, 1 - half, power * cot * (-2 * half))
            log_size = multiply_add(power, -half * moments[2 * i], log_size)
            phase = multiply_add(integral, 0.5 * moments[2 * i + 1], phase)
        size = where(simd.lane_numbers() < grid.frequencies - m, exp(log_size), 0.0)
        cos, sin = cos_sin(phase, 2 * math.pi)
        re, im = _weights_transform(grid, tilt.shift, odd, z, cot)
        re, im = complex_product(re, im, cos * size, sin * size)
        store(spectrum, _Z + m, z)
        store(spectrum, _COT + m, cot)
        store(spectrum, _RE + m, re)
        store(spectrum, _IM + m, im)
        norms += re
        error = _truncation_error(cot, power, terms, moments[2 * terms - 2])
        error *= simd.absolute(re) + simd.absolute(im)
        errors += error
        # Differentiating z^d brings down d·κ, and r is at most 1/κ from p.
        slope_errors = multiply_add(error, multiply_add(cot, terms + 2, 2.0 / cot), slope_errors)
    scale = 1 / simd.total(norms)
    for m in range(0, grid.frequencies, WIDTH):
        store(spectrum, _RE + m, load(spectrum, _RE + m) * scale)
        store(spectrum, _IM + m, load(spectrum, _IM + m) * scale)
    size, norm = abs(scale), 2 / grid.period / scale
    return size * simd.total(errors), size * simd.total(slope_errors), norm


@routine
def mean_fall(grid: Grid, shift: float, spectrum: Floats) -> float:
    """-E[log weight]: |shift| times the count's mean distance from the heaviest.

    The weights' transform is Σ q^i, and the mean of q·d/dq of its log is that distance.
    """
    ratio, direction = math.exp(-abs(shift)), -1.0 if shift < 0 else 1.0
    past_end, distance = math.exp(-abs(shift) * grid.size), full(0.0)
    for m in range(0, grid.frequencies if shift and grid.size > 1 else 0, WIDTH):
        z, odd = load(spectrum, _Z + m), multiply_add(simd.lane_numbers(), 2.0, 2 * m + 1)
        sin = z * load(spectrum, _COT + m) * (-2 * direction)
        near_re, near_im = _over_complement(multiply_add(z, -2.0, 1.0) * ratio, sin * ratio)
        cos, sin = cos_sin(odd * grid.size, 2.0 * grid.period)
        far_re, far_im = _over_complement(cos * past_end, sin * (-past_end * direction))
        re, im = near_re - far_re * grid.size, near_im - far_im * grid.size
        distance += re * load(spectrum, _RE + m) - im * load(spectrum, _IM + m)
    return abs(shift) * float(simd.total(distance))


@inline
def _over_complement(re: Lanes, im: Lanes) -> tuple[Lanes, Lanes]:
    """q / (1 - q)."""
    scale = 1.0 / multiply_add(1.0 - re, 1.0 - re, im * im)
    return (re * (1.0 - re) - im * im) * scale, im * scale


@routine
def marginal_series(spectrum: Floats, frequencies: int, terms: int, series: Floats) -> None:
    """Write the series of Re Σ w·(r - p)."""
    fill(series, 0.0)
    for m in range(0, frequencies, WIDTH):
        z = load(spectrum, _Z + m)
        plain = load(spectrum, _IM + m) * load(spectrum, _COT + m) * -0.5
        signed = load(spectrum, _RE + m) * 0.5
        for i in range(terms):
            plain *= z
            signed *= z
            series[2 * i] += simd.total(plain)
            series[2 * i + 1] += simd.total(signed)


@routine
def variance_series(spectrum: Floats, frequencies: int, terms: int, series: Floats) -> None:
    """Write the series of Re Σ w·r(1 - r). As r(1 - r) = -i·dr/dt, it is derived term by term."""
    fill(series, 0.0)
    for m in range(0, frequencies, WIDTH):
        z, cot = load(spectrum, _Z + m), load(spectrum, _COT + m)
        plain, signed = load(spectrum, _RE + m) * 0.5, load(spectrum, _IM + m) * cot * 0.5
        for i in range(terms):
            plain *= z
            signed *= z
            series[2 * i] += simd.total(plain * multiply_add(cot * cot, i + 0.5, -0.5))
            series[2 * i + 1] += simd.total(signed) * (i + 1)


@routine
def weigh_by_deviation(spectrum: Floats, frequencies: int, terms: int, moments: Floats) -> None:
    """Multiply each weight by how far g·r lies from its mean, given the moments with amounts g."""
    products_re, products_im = local_array(MAX_FREQUENCIES), local_array(MAX_FREQUENCIES)
    mean = 0.0
    for m in range(0, frequencies, WIDTH):
        z, re, im = load(spectrum, _Z + m), full(0.0), full(0.0)
        for i in range(terms - 1, -1, -1):
            re, im = (re + 0.5 * moments[2 * i + 1]) * z, (im + 0.5 * moments[2 * i]) * z
        im *= load(spectrum, _COT + m)
        re, im = complex_product(re, im, load(spectrum, _RE + m), load(spectrum, _IM + m))
        store(products_re, m, re)
        store(products_im, m, im)
        mean += simd.total(re)
    for m in range(0, frequencies, WIDTH):
        store(spectrum, _RE + m, load(products_re, m) - load(spectrum, _RE + m) * mean)
        store(spectrum, _IM + m, load(products_im, m) - load(spectrum, _IM + m) * mean)
