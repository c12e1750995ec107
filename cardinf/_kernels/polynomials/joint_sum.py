"""The dynamic program for the joint law of a count and a weighted sum.

`cells` holds a *segment* for each count, with the weight of each sum and then `WIDTH` zeros: in one
row of plain floats, or the two rows of extended numbers. Adding a class of equally weighted units
adds multiples of each segment to higher ones. They are odds against none on, so it works in place.
"""

import math

from ..._runtime.compiler import inline, kernel
from ..._runtime.simd import WIDTH, load, multiply_add, store
from ..numerics import extended
from ..numerics.arrays import Floats, Integers
from ..numerics.compensated import SHRINK
from ..numerics.extended import Extended


@inline
def _add(cells: Floats, source: int, target: int, length: int, weight: Extended) -> None:
    """Add a multiple of one segment to another."""
    values, exponents = cells[0], cells[-1]
    if len(cells) == 1:
        factor = extended.relative_to(weight, 0.0)
        for i in range(0, length, WIDTH):
            total = multiply_add(load(values, source + i), factor, load(values, target + i))
            store(values, target + i, total)
        return
    for i in range(0, length, WIDTH):
        term = extended.times((load(values, source + i), load(exponents, source + i)), weight)
        total, exponent = extended.add(
            (load(values, target + i), load(exponents, target + i)), term
        )[0]
        store(values, target + i, total)
        store(exponents, target + i, exponent)


@kernel
def spread(
    cells: Floats, laws: Floats, moves: Integers, zeros: Integers, potential: Floats
) -> None:
    """For each row, apply the `moves` in order. Each adds one class to the segment of one count.

    The class has the weight `step`, the log-weights of its counts start at `law`, and from `first`
    to `last` of its units may be on. For each new count, `zeros` has the index of the sum 0, and
    `potential` has f.
    """
    for row in range(len(cells)):
        for count, source, length, lowest, step, law, first, last in moves:
            is_certain = laws[row, law] == -math.inf  # that some unit of the class is on
            unit = extended.ONE if is_certain else extended.from_log(laws[row, law] * SHRINK)
            for added in range(first, last + 1):
                log_p, height = laws[row, law + added], potential[row, count + added]
                if min(log_p, height) > -math.inf:
                    weight = extended.from_log(log_p * SHRINK)
                    weight = extended.times(weight, extended.from_log(height * SHRINK))
                    target = zeros[count + added] + lowest + added * step
                    odds = extended.normalised(weight[0] / unit[0], weight[1] - unit[1])
                    _add(cells[row], source, target, length, odds)
            if is_certain:
                cells[row, 1, source : source + length] = -math.inf
