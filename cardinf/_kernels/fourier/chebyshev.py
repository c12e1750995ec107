"""Chebyshev interpolation in a unit's probability, which saves a sum over frequencies per unit.

When the count varies widely only low frequencies matter, and what a window does to a unit is
close to a short polynomial in that unit's probability. The frequencies are then summed at the
nodes alone.
"""

import math

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import routine
from ..._runtime.simd import WIDTH, full, load, local_array, multiply_add, store
from ..numerics.arrays import Floats, fill
from .window import MAX_FREQUENCIES, Window

N_NODES = 2 * WIDTH

_ANGLES = np.pi * (np.arange(N_NODES) + 0.5) / N_NODES
NODES = (1 + np.cos(_ANGLES)) / 2
# Row d takes the values at the nodes to the coefficient of T_d(2p - 1).
_TRANSFORM = np.cos(np.outer(np.arange(N_NODES), _ANGLES)) * 2 / N_NODES
_TRANSFORM[0] /= 2
_MOMENT_LANES = N_NODES * WIDTH


@routine
def terms_needed(window: Window, n: int, allowed_error: float) -> int:
    """How many terms keep the error within bounds, or 0 if the nodes would not help.

    The coefficients of 1 / (1 + iy·tan(t/2)) fall like tan(t/4)^d, and those of its square are
    larger by about d / cos(t/2).
    """
    if n <= 2 * N_NODES:
        return 0
    ratios, tails = local_array(MAX_FREQUENCIES), local_array(MAX_FREQUENCIES)
    fill(ratios, 0.0)
    fill(tails, 0.0)
    for m in range(window.frequencies):
        secant = math.sqrt(1 + window.tan[m] ** 2)
        ratios[m] = window.tan[m] / (1 + secant)
        tails[m] = 4 * secant * (abs(window.phi_re[m]) + abs(window.phi_im[m])) / (1 - ratios[m])
    for terms in range(1, N_NODES + 1):
        error = full(0.0)
        for m in range(0, window.frequencies, WIDTH):
            tail = load(tails, m) * load(ratios, m)
            store(tails, m, tail)
            error += tail
        if simd.total(error) * (terms + 1) * window.gain <= allowed_error:
            return terms
    return 0


@routine
def interpolate(at_nodes: Floats, terms: int, p: Floats, out: Floats) -> None:
    """Evaluate at every `p` the function with these values at the nodes (Clenshaw)."""
    coefficients = local_array(N_NODES)
    for d in range(terms):
        products = load(_TRANSFORM, d * N_NODES) * load(at_nodes, 0)
        products += load(_TRANSFORM, d * N_NODES + WIDTH) * load(at_nodes, WIDTH)
        coefficients[d] = simd.total(products)
    for j in range(0, p.size, WIDTH):
        twice_y = multiply_add(load(p, j), 4.0, -2.0)
        current, previous = full(0.0), full(0.0)
        for d in range(terms - 1, 0, -1):
            current, previous = multiply_add(twice_y, current, coefficients[d] - previous), current
        store(out, j, multiply_add(twice_y * 0.5, current, coefficients[0] - previous))


@routine
def gather(amounts: Floats, terms: int, p: Floats, at_nodes: Floats) -> None:
    """The adjoint of `interpolate`: weights at the nodes that keep Σ amount·F(p) for smooth F."""
    moments = local_array(_MOMENT_LANES)
    fill(moments, 0.0)
    for j in range(0, p.size, WIDTH):
        twice_y = multiply_add(load(p, j), 4.0, -2.0)
        current = load(amounts, j)
        previous = current * twice_y * 0.5  # T_{-1} = T_1
        for d in range(terms):
            store(moments, d * WIDTH, load(moments, d * WIDTH) + current)
            current, previous = multiply_add(twice_y, current, previous * -1.0), current
    fill(at_nodes, 0.0)
    for d in range(terms):
        moment = simd.total(load(moments, d * WIDTH))
        for i in range(0, N_NODES, WIDTH):
            row = load(_TRANSFORM, d * N_NODES + i)
            store(at_nodes, i, multiply_add(row, moment, load(at_nodes, i)))
