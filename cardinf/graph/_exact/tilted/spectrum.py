"""The characteristic function Φ(t) = E exp(itc) of a tilted count, and its gradient.

Each lane has one frequency t. An entry of an array is WIDTH real parts, then WIDTH imaginary ones.
"""

from typing import NamedTuple, TypeAlias

from ...._kernels.numerics import vector_math
from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime import simd
from ...._runtime.compiler import inline, kernel
from ...._runtime.simd import WIDTH, Lanes, multiply_add
from .circuit import FIRST, SECOND, UNARY, WEIGHT, Circuit, column, nodes_of

Complex: TypeAlias = tuple[Lanes, Lanes]

ENTRY = 2 * WIDTH
# Sums start at the first, and terms below the second are left out, so no product is subnormal.
FLOOR, _NEGLIGIBLE = 1e-60, 1e-100


class Spectrum(NamedTuple):
    """A circuit at some frequencies. Each node has its place in the last two arrays."""

    circuit: Circuit
    places: Integers
    shares: Floats
    phases: Floats
    transforms: Floats
    gradients: Floats


@inline
def _get(array: Floats, entry: int) -> Complex:
    return simd.load(array, entry * ENTRY), simd.load(array, entry * ENTRY + WIDTH)


@inline
def _put(array: Floats, entry: int, z: Complex) -> None:
    simd.store(array, entry * ENTRY, z[0])
    simd.store(array, entry * ENTRY + WIDTH, z[1])


@inline
def _add(array: Floats, entry: int, z: Complex) -> None:
    old = _get(array, entry)
    _put(array, entry, (old[0] + z[0], old[1] + z[1]))


@inline
def _times(y: Complex, z: Complex) -> Complex:
    return vector_math.complex_product(y[0], y[1], z[0], z[1])


@inline
def _rotated(z: Complex, phases: Floats, place: int) -> Complex:
    if not place:
        return z
    change = _times(z, _get(phases, place))
    return z[0] + change[0], z[1] + change[1]


@kernel
def find_phases(weights: Integers, frequencies: Floats, period: int, out: Floats) -> None:
    """Write exp(itw) - 1 for each weight, at t = 2π·frequencies/period.

    Rounding exp(itw) itself would put the same error into every variable, and those would add up.
    """
    for place, weight in enumerate(weights):
        cos, sin = vector_math.cos_sin(simd.load(frequencies, 0) * float(weight), 2.0 * period)
        _put(out, place, (sin * sin * -2.0, sin * cos * 2.0))


@kernel
def collect(spectrum: Spectrum, first: int, end: int) -> None:
    """Write Φ for a range of nodes."""
    circuit, places, shares, phases, out, _ = spectrum
    _put(out, 0, (simd.full(1.0), simd.full(0.0)))
    for node in range(first, end):
        real = imaginary = simd.full(FLOOR)
        for t in range(circuit.starts[node], circuit.starts[node + 1]):
            if shares[t] > _NEGLIGIBLE:
                a, b = nodes_of(circuit, t)
                z = _get(out, places[a])
                z = _times(z, _get(out, places[b])) if b else z
                z = _rotated(z, phases, column(circuit, t, WEIGHT))
                real = multiply_add(z[0], shares[t], real)
                imaginary = multiply_add(z[1], shares[t], imaginary)
        _put(out, places[node], (real, imaginary))


@kernel
def distribute(spectrum: Spectrum, first: int, end: int, masses: Floats) -> None:
    """Backpropagate through some nodes, clearing their gradients, and add to the leaves' masses."""
    circuit, places, shares, phases, transforms, gradients = spectrum
    for node in range(end - 1, first - 1, -1):
        gradient = _get(gradients, places[node])
        _put(gradients, places[node], (simd.full(FLOOR), simd.full(FLOOR)))
        for t in range(circuit.starts[node], circuit.starts[node + 1]):
            if not shares[t] > _NEGLIGIBLE:
                continue
            (a, b), y = nodes_of(circuit, t), _rotated(gradient, phases, column(circuit, t, WEIGHT))
            y, z = (y[0] * shares[t], y[1] * shares[t]), _get(transforms, places[a])
            if b:
                _add(gradients, places[b], _times(y, z))
                y = _times(y, _get(transforms, places[b]))
            mass = simd.total(y[0] * z[0] - y[1] * z[1])
            masses[column(circuit, t, UNARY)] += mass
            if a:
                _add(gradients, places[a], y)
            else:
                masses[column(circuit, t, FIRST)] += mass
            if not b:
                masses[column(circuit, t, SECOND)] += mass
