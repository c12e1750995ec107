"""The joint weights of a count and a weighted sum, as a stretch of sums for each count.

A class of units moves each stretch up by every count of its own. Its weights are odds against a
count of 0, so the stretch itself stays as it is. `cells` has a row of plain floats, or the two rows
of extended numbers, and `WIDTH` zeros follow each stretch.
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
    """Add a multiple of one stretch to another."""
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
    """For each row, make these moves in order.

    A move takes the stretch of a count, and adds to it each count from `first` to `last` of a class
    that has this step, and whose log-weights start at `law`. `zeros` has each new count's
    place for a sum of 0, and `potential` its log-weight.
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
