"""The series route's passes over the units, in the precision of the logits.

A tilted unit is known by its probability p and by u = 4p(1 - p), four times its variance; y is
2p - 1. A series holds the coefficients of u^d and of y·u^d in turn, for d from 1 up.
"""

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
        for i in range(terms):
            plain = halved = simd.full_like(p, 0.0)
            for j in range(0, size, WIDTH):
                power = load_native(powers, j)
                plain += power
                halved = multiply_add(power, load_native(p, start + j) - 0.5, halved)
                store(next_powers, j, multiply_add(power, load_native(u, start + j), tiny))
            moments[2 * i] += simd.total(plain)
            moments[2 * i + 1] += 2 * simd.total(halved)
            powers = next_powers


@routine
def evaluate(series: Floats, terms: int, p: Floats, u: Floats, out: Floats) -> None:
    """Write the series' value over u at every unit. Past its terms the series must hold zeros."""
    coefficients = simd.local_like(p, SERIES_SIZE)
    copy(series, coefficients, padded(2 * terms))
    for j in range(0, p.size, WIDTH):
        own_u = load_native(u, j)
        plain = signed = simd.full_like(p, 0.0)
        for pair in range((terms - 1) // 2, -1, -1):
            plain = multiply_add(plain, own_u, coefficients[4 * pair + 2])
            signed = multiply_add(signed, own_u, coefficients[4 * pair + 3])
            plain = multiply_add(plain, own_u, coefficients[4 * pair])
            signed = multiply_add(signed, own_u, coefficients[4 * pair + 1])
        y = multiply_add(load_native(p, j), 2.0, -1.0)
        store(out, j, multiply_add(signed, y, plain))
