"""Tilting one padded row, in its own precision.

A tilted unit is known by its probability p, and by u = 4p(1 - p), which keeps the digits of 1 - p.
"""

import math

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import routine
from ..._runtime.simd import WIDTH, full, load_native, multiply_add, store
from ..common.rows import Potential
from ..numerics.arrays import Floats
from ..numerics.vector_math import exp_fraction, log
from .search import Tilt, first_guess, narrow, reaches, start_search, target_count
from .summary import LogitSummary, shift_scale, summarise

# Sums move to float64 after so many units, which keeps their rounding errors from growing with n.
_MEAN_SPAN = 16 * WIDTH
# Each lane can multiply 512 factors of at least one half without underflow.
_PRODUCT_SPAN = 512 * WIDTH
_MOST_STEPS = 150
_VARIANCE_SLACK = 1.3  # how far the variance may exceed what normal logits would give

NO_TILT = Tilt(math.nan, math.nan, math.nan)


@routine
def tilt_units(x: Floats, shift: float, p: Floats, u: Floats) -> Tilt:
    """Write p and u for logits raised by about `shift`.

    Sums are taken from each unit's rarer state, since 1 - p loses it to rounding.
    """
    shift = np.float64(x.dtype.type(shift))
    mean = u_sum = full(0.0)
    for start in range(0, x.size, _MEAN_SPAN):
        span = range(start, min(start + _MEAN_SPAN, x.size), WIDTH)
        for j in span:  # two loops, since one has too long a dependency chain to pipeline
            numerator, denominator = exp_fraction(simd.absolute(load_native(x, j) + shift) * -1.0)
            store(p, j, numerator)
            store(u, j, numerator + denominator)
        likely_on = rare_sum = u_part = simd.full_like(x, 0.0)
        for j in span:
            rare = load_native(p, j) / load_native(u, j)
            likely = simd.indicator(load_native(x, j) > -shift, rare)
            signed = multiply_add(likely * -2.0, rare, rare)
            own_u = rare * multiply_add(rare, -4.0, 4.0)
            store(p, j, likely + signed)
            store(u, j, own_u)
            likely_on += likely
            rare_sum += signed
            u_part += own_u
        mean += simd.widen(likely_on) + simd.widen(rare_sum)
        u_sum += simd.widen(u_part)
    return Tilt(shift, simd.total(mean), simd.total(u_sum) / 4)


@routine
def find_tilt(
    x: Floats, summary: LogitSummary, f: Potential, shift: float, p: Floats, u: Floats
) -> Tilt:
    """Search from `shift` for a tilt that reaches its target count; `NO_TILT` if there is none."""
    search = start_search(summary, shift)
    for step in range(_MOST_STEPS):
        tilt = tilt_units(x, search.shift, p, u)
        if reaches(tilt, target_count(tilt, f)):
            return tilt
        search = narrow(search, step, tilt, summary, f)
        if math.isnan(search.shift):
            break
    return NO_TILT


@routine
def tilt_row(x: Floats, f: Potential, known: float, least: float, p: Floats, u: Floats) -> Tilt:
    """Tilt a row under bounds, given the shift that an earlier call found, or NaN.

    A row whose count seems unable to reach a variance of `least` is given up at once.
    """
    if not math.isnan(known):
        return tilt_units(x, known, p, u)
    summary = summarise(x, f.table.size - 1)
    on = min(max(summary.free / 2, f.low - summary.fixed_on), f.high - summary.fixed_on)
    likely_variance = on * (1 - on / max(summary.free, 1.0)) / shift_scale(summary)
    if not (0 <= on <= summary.free and _VARIANCE_SLACK * likely_variance >= least):
        return NO_TILT
    return find_tilt(x, summary, f, first_guess(summary, f), p, u)


@routine
def mode_surprisal(p: Floats, u: Floats) -> float:
    """Minus the log-probability of the likeliest state of the independent units."""
    logs = full(0.0)
    for start in range(0, p.size, _PRODUCT_SPAN):
        product = full(1.0)
        for j in range(start, min(start + _PRODUCT_SPAN, p.size), WIDTH):
            on = load_native(p, j)
            rare = load_native(u, j) / (simd.maximum(on, 1.0 - on) * 4.0)
            product = multiply_add(product, simd.widen(rare * -1.0), product)
        logs += log(product)
    return -float(simd.total(logs))
