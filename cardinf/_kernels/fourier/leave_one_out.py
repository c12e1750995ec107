"""Each unit's marginal within a window, as a correction to its tilted probability p.

With y = 2p - 1 and τ = tan(t/2), dividing a unit's factor out of the mixture leaves one function

    K(y) = Re Σ_m w_m·iτ_m / (1 + iyτ_m),

the correction. The unit is on with probability p·(1 + 2(1 - p)K) and off with (1 - p)·(1 - 2pK).
"""

from ..._runtime import simd
from ..._runtime.compiler import macro, routine
from ..._runtime.simd import WIDTH, full, load, local_array, multiply_add, store
from ..numerics.arrays import Floats, copy, fill
from .chebyshev import N_NODES, NODES, gather, interpolate
from .window import Window


@macro
def _points(window: Window, p: Floats, nodes: Floats) -> Floats:
    """Where to sum the frequencies: at the Chebyshev nodes if they serve, or at every unit."""
    if window.terms:
        copy(NODES, nodes, N_NODES)
        return nodes
    return p


@routine
def write_corrections(
    window: Window, mix_re: Floats, mix_im: Floats, p: Floats, out: Floats
) -> None:
    """Write K for every unit, for the given mixture weights."""
    nodes = local_array(N_NODES)
    points = _points(window, p, nodes)
    for j in range(0, points.size, WIDTH):
        y = multiply_add(load(points, j), 2.0, -1.0)
        value = full(0.0)
        for m in range(window.frequencies):
            tan = window.tan[m]
            numerator = multiply_add(y, mix_re[m] * tan * tan, -mix_im[m] * tan)
            value += numerator / multiply_add(y * y, tan * tan, 1.0)
        store(out, j, value)
    if window.terms:
        interpolate(out, window.terms, p, out)


@routine
def own_variance(window: Window, p: Floats, out: Floats) -> None:
    """Write each unit's variance within the mixture's components, over p(1 - p)."""
    nodes = local_array(N_NODES)
    points = _points(window, p, nodes)
    for j in range(0, points.size, WIDTH):
        y = multiply_add(load(points, j), 2.0, -1.0)
        value = full(0.0)
        for m in range(window.frequencies):
            tan = window.tan[m]
            slope = y * tan
            size = multiply_add(slope, slope, 1.0)
            numerator = multiply_add(2.0 - size, window.mix_re[m], slope * (2 * window.mix_im[m]))
            value = multiply_add(numerator / (size * size), 1 + tan * tan, value)
        store(out, j, value)
    if window.terms:
        interpolate(out, window.terms, p, out)


@routine
def component_sums(window: Window, p: Floats, amounts: Floats, re: Floats, im: Floats) -> None:
    """Write Σ_j amounts_j·2iτ / (1 + i·y_j·τ) for each frequency."""
    nodes, at_nodes = local_array(N_NODES), local_array(N_NODES)
    points = _points(window, p, nodes)
    if window.terms:
        gather(amounts, window.terms, p, at_nodes)
        amounts = at_nodes
    fill(re, 0.0)
    fill(im, 0.0)
    for m in range(window.frequencies):
        tan = window.tan[m]
        plain, weighted = full(0.0), full(0.0)
        for j in range(0, points.size, WIDTH):
            y = multiply_add(load(points, j), 2.0, -1.0)
            term = load(amounts, j) / multiply_add(y * y, tan * tan, 1.0)
            plain += term
            weighted = multiply_add(term, y, weighted)
        re[m], im[m] = 2 * tan * tan * simd.total(weighted), 2 * tan * simd.total(plain)
