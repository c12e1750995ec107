"""The three semirings in which a program runs, and the arithmetic of each on a span of terms.

`FLOATS` is sum-product, with each table scaled by a power of two so that its largest entry is near
1. An entry far below that is *raised* to `FLOOR`, so nothing underflows and 0 is a true zero. That
is harmless if the raised entries have a negligible posterior, which the distribute pass measures.

`EXTENDED` is sum-product with an exponent for each entry, for when they do not.

`MAXIMA` is max-sum, with each table less its largest entry. Its scores lie in the plane of the
exponents, because an extended sum starts by finding its largest exponent in the same way.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._kernels.numerics import extended
from ...._kernels.numerics.arrays import Floats
from ...._runtime import simd
from ...._runtime.compiler import inline
from ...._runtime.simd import WIDTH, Lanes

FLOATS, EXTENDED, MAXIMA = range(3)
FLOOR = 2.0**-320  # a product of three is a normal float
_FEWEST_LANES = 5  # fewer terms go faster one by one
MOST_RAISED = 1e-70  # the posterior that raised entries may have


class Planes(NamedTuple):
    """Parallel arrays over the cells, for one row or several. Those not in use are empty."""

    values: Floats
    exponents: Floats
    posteriors: Floats
    shifts: Floats  # the log scale divided out of each step's table; -inf if it has only zeros


class Span(NamedTuple):
    """Evenly spaced cells of the result and of a, which all multiply one cell of b and one of u."""

    out: int
    a: int
    b: int
    u: int
    length: int
    out_stride: int
    a_stride: int


@inline
def read(array: Floats, cell: int) -> float:
    """Read a cell. An unsigned index spares numba's code for negative ones."""
    return array[np.uint64(cell)]  # type: ignore[no-any-return]


@inline
def write(array: Floats, cell: int, value: float) -> None:
    """Write a cell, by an unsigned index too."""
    array[np.uint64(cell)] = value


@inline
def _in_vectors(span: Span) -> int:
    """How many terms go in vectors. The last may overhang, with lanes that change nothing."""
    if span.out_stride == span.a_stride == 1:
        return min(span.length, (span.length + WIDTH - _FEWEST_LANES) & -WIDTH)
    return 0


@inline
def _first(n: int, lanes: Lanes, rest: Lanes) -> Lanes:
    return simd.where(simd.lane_numbers() < float(n), lanes, rest)


@inline
def _relative(value: Lanes, exponent: Lanes, top: Lanes) -> Lanes:
    return extended.relative_to((value, exponent), top)


@inline
def maximise(logs: Floats, span: Span) -> None:
    """In max-sum, set each cell of the result to the larger of itself and its term."""
    other, n = read(logs, span.b) + read(logs, span.u), _in_vectors(span)
    if other == -math.inf:
        return
    for i in range(0, n, WIDTH):
        terms = _first(n - i, simd.load(logs, span.a + i) + other, -math.inf)
        simd.store(logs, span.out + i, simd.maximum(terms, simd.load(logs, span.out + i)))
    for i in range(n, span.length):
        out, term = span.out + i * span.out_stride, read(logs, span.a + i * span.a_stride) + other
        write(logs, out, simd.maximum(term, read(logs, out)))


@inline
def add_floats(values: Floats, span: Span) -> None:
    """In floats, add to each cell of the result its term."""
    other, n = read(values, span.b) * read(values, span.u), _in_vectors(span)
    if not other:
        return
    for i in range(0, n, WIDTH):
        terms = _first(n - i, simd.load(values, span.a + i) * other, 0.0)
        simd.store(values, span.out + i, terms + simd.load(values, span.out + i))
    for i in range(n, span.length):
        out, term = span.out + i * span.out_stride, read(values, span.a + i * span.a_stride) * other
        write(values, out, term + read(values, out))


@inline
def add_extended(values: Floats, exponents: Floats, span: Span) -> None:
    """In extended numbers, add to each cell its term, once `maximise` has set the exponents."""
    other, n = read(values, span.b) * read(values, span.u), _in_vectors(span)
    power = read(exponents, span.b) + read(exponents, span.u)
    if power == -math.inf:
        return
    for i in range(0, n, WIDTH):
        out, a = span.out + i, span.a + i
        powers, tops = simd.load(exponents, a) + power, simd.load(exponents, out)
        terms = _first(n - i, _relative(simd.load(values, a) * other, powers, tops), 0.0)
        simd.store(values, out, terms + simd.load(values, out))
    for i in range(n, span.length):
        out, a = span.out + i * span.out_stride, span.a + i * span.a_stride
        term = _relative(read(values, a) * other, read(exponents, a) + power, read(exponents, out))
        write(values, out, term + read(values, out))


@inline
def distribute_span(planes: Planes, semiring: int, span: Span) -> None:
    """Add each term's posterior to its operands', after `divide`."""
    values, exponents, posteriors, _ = planes
    other, n = read(values, span.b) * read(values, span.u), _in_vectors(span)
    power = read(exponents, span.b) + read(exponents, span.u) if semiring == EXTENDED else 0.0
    if not other or power == -math.inf:
        return
    whole = 0.0
    if n:
        wholes = simd.full(0.0)
        for i in range(0, n, WIDTH):
            out, a = span.out + i, span.a + i
            terms = simd.load(values, a) * other
            if semiring == EXTENDED:
                terms = _relative(terms, simd.load(exponents, a) + power, simd.load(exponents, out))
            masses = _first(n - i, terms * simd.load(posteriors, out), 0.0)
            simd.store(posteriors, a, masses + simd.load(posteriors, a))
            wholes += masses
        whole = simd.total(wholes)
    for i in range(n, span.length):
        out, a = span.out + i * span.out_stride, span.a + i * span.a_stride
        term = read(values, a) * other
        if semiring == EXTENDED:
            term = _relative(term, read(exponents, a) + power, read(exponents, out))
        mass = term * read(posteriors, out)
        write(posteriors, a, mass + read(posteriors, a))
        whole += mass
    if span.b:  # nobody needs the posterior of the constant
        write(posteriors, span.b, whole + read(posteriors, span.b))
    if span.u:
        write(posteriors, span.u, whole + read(posteriors, span.u))


@inline
def largest_of(array: Floats, start: int, end: int) -> float:
    """The largest of a range of cells."""
    top, cut = -math.inf, start + ((end - start) & -WIDTH)
    if cut > start:
        tops = simd.full(top)
        for cell in range(start, cut, WIDTH):
            tops = simd.maximum(simd.load(array, cell), tops)
        top = simd.largest(tops)
    for cell in range(cut, end):
        top = simd.maximum(read(array, cell), top)
    return top


@inline
def normalise(planes: Planes, semiring: int, start: int, end: int) -> float:
    """Rescale a finished table as its semiring requires, and return the shift."""
    values, exponents = planes.values, planes.exponents
    top = largest_of(values if semiring == FLOATS else exponents, start, end)
    if semiring == FLOATS:
        shift = simd.exponent_of(top)
        scale = simd.power_of_two(-shift)
        for cell in range(start, end):
            value = read(values, cell)
            write(values, cell, simd.where(value > 0.0, simd.maximum(value * scale, FLOOR), 0.0))
        return float(shift) if top else -math.inf
    if semiring == MAXIMA:
        for cell in range(start, end if top > -math.inf else start):
            write(exponents, cell, read(exponents, cell) - top)
        return top
    for cell in range(start, end):  # only zeros add up to less than 1
        mantissa = simd.maximum(read(values, cell), 1.0)
        mantissa, exponent = extended.normalised(mantissa, read(exponents, cell))
        write(values, cell, mantissa)
        write(exponents, cell, exponent)
    return 0.0 if top > -math.inf else top


@inline
def raised_in(planes: Planes, start: int, end: int) -> float:
    """The posterior of the raised ones among some cells."""
    n_raised, raised = 0, 0.0
    for cell in range(start, end):  # unlike a sum of floats, this goes in vectors
        n_raised += read(planes.values, cell) == FLOOR
    for cell in range(start, end if n_raised else start):
        raised += simd.where(read(planes.values, cell) == FLOOR, read(planes.posteriors, cell), 0.0)
    return raised


@inline
def divide(planes: Planes, start: int, end: int, shift: float) -> float:
    """Divide each cell's posterior by its value. Return the posterior of the raised cells."""
    values, posteriors = planes.values, planes.posteriors
    scale, raised = simd.power_of_two(-max(shift, -1022.0)), raised_in(planes, start, end)
    for cell in range(start, end):
        value, posterior = read(values, cell), read(posteriors, cell)
        is_kept = (value > FLOOR) & (posterior > FLOOR)  # less would soon be subnormal, and slow
        write(posteriors, cell, simd.where(is_kept, posterior * (scale / value), 0.0))
    return raised


@inline
def collect_short(values: Floats, runs: Any, starts: tuple[int, int, int, int], n: int) -> float:
    """Collect a step whose n cells fit one vector, in floats. Return its shift."""
    (out, a, b, u), sums = starts, simd.full(0.0)
    for i in range(np.uint64(runs.size)):
        other = read(values, b + runs[i].b) * read(values, u + runs[i].u)
        sums += simd.load(values, a + runs[i].a) * other
    cells = _first(n, sums, 0.0)
    top = simd.largest(cells)
    shift = simd.exponent_of(top)
    scaled = simd.where(cells > 0.0, simd.maximum(cells * simd.power_of_two(-shift), FLOOR), 0.0)
    simd.store(values, out, _first(n, scaled, simd.load(values, out)))
    return float(shift) if top else -math.inf


@inline
def distribute_short(
    planes: Planes, runs: Any, starts: tuple[int, int, int, int], n: int, shift: float
) -> float:
    """Distribute a step whose n cells fit one vector: `divide` and `distribute_span` in one."""
    (values, _, posteriors, _), (out, a, b, u) = planes, starts
    own = _first(n, simd.load(values, out), 1.0)
    weights = _first(n, simd.load(posteriors, out), 0.0)
    ratios = weights * (simd.full(simd.power_of_two(-max(shift, -1022.0))) / own)
    ratios = simd.where((own > FLOOR) & (weights > FLOOR), ratios, 0.0)
    kept = simd.local_array(WIDTH)
    simd.store(kept, 0, ratios)
    for i in range(np.uint64(runs.size)):
        in_a, in_b, in_u = a + runs[i].a, b + runs[i].b, u + runs[i].u
        other, whole = read(values, in_b) * read(values, in_u), 0.0
        for j in range(n):  # vectors that overlap would each wait for the last one's store
            mass = read(values, in_a + j) * other * read(kept, j)
            write(posteriors, in_a + j, mass + read(posteriors, in_a + j))
            whole += mass
        write(posteriors, in_b, whole + read(posteriors, in_b))
        write(posteriors, in_u, whole + read(posteriors, in_u))
    return raised_in(planes, out, out + n) if simd.any_lane(own <= FLOOR) else 0.0


@inline
def weight_of(planes: Planes, semiring: int, out: int, term: tuple[int, int, int]) -> float:
    """A term's weight relative to the others of its cell, or in max-sum its score."""
    (a, b, u), values, exponents = term, planes.values, planes.exponents
    if semiring == FLOATS:
        return read(values, a) * (read(values, b) * read(values, u))
    power = read(exponents, a) + (read(exponents, b) + read(exponents, u))
    if semiring == MAXIMA:
        return power
    value = read(values, a) * (read(values, b) * read(values, u))
    return float(_relative(value, power, read(exponents, out)))
