"""The series route's passes over the units, in the precision of the logits.

A tilted unit is known by its probability p and by u = 4p(1 - p), four times its variance; y is
2p - 1. A series holds the coefficients of u^d and of y·u^d in turn, for d from 1 up.
"""

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import routine
from ..._runtime.simd import WIDTH, load_native, multiply_add, padded, store
from ..numerics.arrays import Floats, copy, precision_of

MOST_TERMS = 32
SERIES_SIZE = 2 * MOST_TERMS

# Sums move to float64 after so many units, which keeps their rounding errors from growing with n.
_MOMENT_SPAN = 64 * WIDTH
# Added to powers so that they stay clear of slow subnormal numbers.
_TINY = 1e-30, 1e-200  # in float32 and in float64


@routine
def sum_powers(first: Floats, p: Floats, u: Floats, terms: int, moments: Floats) -> None:
    """Write the series of Σ a·u^d and Σ a·y·u^d, given each unit's first term a·u."""
    next_powers, tiny = simd.local_like(p, _MOMENT_SPAN), _TINY[precision_of(p)]
    for i in range(2 * terms):
        moments[i] = 0.0
    for start in range(0, p.size, _MOMENT_SPAN):
        size, powers = min(_MOMENT_SPAN, p.size - start), first[start:]
        for i in range(0, terms, 2):  # unrolled by two, to hide the latency of an addition
            plain = halved = next_plain = next_halved = simd.full_like(p, 0.0)
            for j in range(0, size, WIDTH):
                half_y, own_u = load_native(p, start + j) - 0.5, load_native(u, start + j)
                power = load_native(powers, j)
                plain, halved = plain + power, multiply_add(power, half_y, halved)
                power = multiply_add(power, own_u, tiny)
                next_plain += power
                next_halved = multiply_add(power, half_y, next_halved)
                store(next_powers, j, multiply_add(power, own_u, tiny))
            moments[2 * i] += simd.total(plain)
            moments[2 * i + 1] += 2 * simd.total(halved)
            if i + 1 < terms:
                moments[2 * i + 2] += simd.total(next_plain)
                moments[2 * i + 3] += 2 * simd.total(next_halved)
            powers = next_powers


@routine
def evaluate(series: Floats, terms: int, p: Floats, u: Floats, out: Floats) -> None:
    """Write the series' value over u at every unit."""
    coefficients = simd.local_like(p, SERIES_SIZE)
    copy(series, coefficients, padded(2 * terms))
    for j in range(0, p.size, 2 * WIDTH):
        k = min(j + WIDTH, p.size - WIDTH)  # two vectors share each coefficient
        first_u, second_u = load_native(u, j), load_native(u, k)
        a = b = signed_a = signed_b = simd.full_like(p, 0.0)
        for i in range(terms - 1, -1, -1):
            plain, signed = coefficients[np.uint64(2 * i)], coefficients[np.uint64(2 * i + 1)]
            a, signed_a = multiply_add(a, first_u, plain), multiply_add(signed_a, first_u, signed)
            b, signed_b = multiply_add(b, second_u, plain), multiply_add(signed_b, second_u, signed)
        store(out, j, multiply_add(signed_a, multiply_add(load_native(p, j), 2.0, -1.0), a))
        store(out, k, multiply_add(signed_b, multiply_add(load_native(p, k), 2.0, -1.0), b))
