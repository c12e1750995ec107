"""The *interval* of a count: the totals that a contraction has to keep apart."""

import numpy as np

from ..._kernels.common.rows import FLAT
from ..._kernels.numerics.arrays import Integers
from ..._runtime.compiler import kernel
from .._model.arrays import Factors, Parameters, row_of
from .._model.problem import Problem

# The columns of an interval. Totals outside it are forbidden in every row, unless it IS_OPEN: then
# all those from HIGH on have one potential, and are *lumped* into one cell.
LOW, HIGH, IS_OPEN = range(3)


def intervals_of(problem: Problem) -> Integers:
    """Each count's interval. A query's own potentials get rounded ones, to share plans."""
    layout, totals = problem.layout, problem.layout.totals
    usual, own = np.empty((2, totals.size, 3), np.int64)
    if totals.size:
        _find(layout.factors, totals, layout.parameters, usual)
    if not totals.size or problem.parameters.bounds is layout.parameters.bounds:
        return usual
    _find(layout.factors, totals, problem.parameters, own)
    is_usual = (own == usual).all(axis=1, keepdims=True)
    own[:, LOW] = np.maximum(0, totals - _round_up(totals - own[:, LOW]))
    own[:, HIGH] = np.minimum(totals, _round_up(own[:, HIGH]))
    own[:, IS_OPEN] &= own[:, HIGH] < totals
    return np.where(is_usual, usual, own)


def unlumped(intervals: Integers, totals: Integers, counts: Integers) -> Integers:
    """The intervals, with a cell for each of these counts' highest totals."""
    intervals, counts = intervals.copy(), counts[intervals[counts, IS_OPEN] > 0]
    intervals[counts, HIGH], intervals[counts, IS_OPEN] = totals[counts], False
    return intervals


def widths_of(intervals: Integers, totals: Integers) -> Integers:
    """The most partial sums that each count can need at once, less one."""
    widths: Integers = np.minimum(intervals[:, HIGH], totals - intervals[:, LOW])
    return widths


def _round_up(numbers: Integers) -> Integers:
    """Round up to one less than a power of two."""
    rounded: Integers = (1 << np.frexp(numbers)[1].astype(np.int64)) - 1
    return rounded


@kernel
def _find(factors: Factors, totals: Integers, parameters: Parameters, out: Integers) -> None:
    for c, total in enumerate(totals):
        least, most, flat_from = total, 0, 0
        for row in range(max(len(parameters.bounds), len(parameters.values))):
            bounds = row_of(parameters.bounds, row)[c]
            low, high = bounds[0], bounds[1]
            if low > high:
                continue
            f = row_of(parameters.values, row)[factors.offsets[factors.first_count + c] :]
            start = high + 1 if high < total else low if bounds[2] == FLAT else total
            while low < start <= high and f[start - 1] == f[total]:
                start -= 1
            least, most, flat_from = min(least, low), max(most, high), max(flat_from, start)
        high = min(most, flat_from)
        out[c, LOW], out[c, HIGH], out[c, IS_OPEN] = min(least, high), high, high < most
