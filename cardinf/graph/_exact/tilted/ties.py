"""The mode of a homogeneous chain, on which so many states tie that bands would be wide.

There a node's best score is a piecewise linear function of the partial sum, stored as a few
*lines*. Merged lines are rounded upwards, so a state that reaches the root's score is the best.
"""

import math
from typing import TypeAlias

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import inline, kernel
from ..._plan.network import NONE
from .circuit import LOGITS, UNARY, VARIABLE, Circuit, column, nodes_of, weight_of
from .cover import TiltedRange
from .tilt import Tilter

# The columns of a list of lines, which are in order and do not overlap.
_LOW, _HIGH, _SCORE, _SLOPE = range(4)

_Line: TypeAlias = tuple[float, float, float, float]  # its two ends, and the score at each

_MOST_LINES, _USUAL_LINES = 32, 6  # of a node
_ROUNDING, _DRIFT, _TOLERANCE = 1e-15, 1e-12, 1e-10  # of a share, of a line, and of the mode


def best_state(tilter: Tilter, piece: TiltedRange) -> tuple[float, Integers] | None:
    """The mode's loss below the piece's bound, and its states. None if lines are too many."""
    circuit, steps, shares = tilter.circuit, tilter.flattened.steps, tilter.shares
    starts = np.zeros(circuit.root + 2, np.int64)
    lines = np.empty((_USUAL_LINES * circuit.root + 3 * _MOST_LINES, 4))
    size = 1e3 + abs(float(piece.tilt.log_z))  # of the scores from which the shares were taken
    if not _fill(circuit, shares, _ROUNDING * size, starts, lines):
        return None
    best, total = -math.inf, 0
    for low, high, score, slope in lines[starts[-2] : starts[-1]].tolist():
        if (own := piece.potential.within(low, high)).low <= own.high:
            gaps = own.gaps(piece.tilt.shift, piece.peak)
            scores = score + slope * (np.arange(own.low, own.high + 1) - low) + gaps
            best, total = max((best, total), (float(scores.max()), own.low + int(scores.argmax())))
    if best == -math.inf:
        return None
    states = np.zeros(tilter.flattened.leaves.n_variables, np.int64)
    score = _follow(circuit, steps, shares, starts, lines, total, states)
    score += piece.potential.within(total, total).gaps(piece.tilt.shift, piece.peak)[0]
    return (-score, states) if best - score <= _TOLERANCE * (1 + abs(float(piece.bound))) else None


@inline
def _at(lines: Floats, line: int, total: float) -> float:
    return float(lines[line, _SCORE] + lines[line, _SLOPE] * (total - lines[line, _LOW]))


@inline
def _append(lines: Floats, first: int, end: int, line: _Line, rounding: float) -> int:
    """Add a line, or lengthen the last one from `first` on. Return the new end."""
    low, high, left, right = line
    if end > first and lines[end - 1, _HIGH] + 1 == low:
        start, stop, score = lines[end - 1, _LOW], lines[end - 1, _HIGH], lines[end - 1, _SCORE]
        slope = (right - score) / (high - start)
        before = _at(lines, end - 1, stop) - score - slope * (stop - start)
        after = left - score - slope * (low - start)
        if max(abs(before), abs(after)) <= rounding + _DRIFT * (abs(score) + abs(right)):
            lines[end - 1, _HIGH], lines[end - 1, _SLOPE] = high, slope
            lines[end - 1, _SCORE] += max(0.0, before, after)
            return end
    lines[end, _LOW], lines[end, _HIGH], lines[end, _SCORE] = low, high, left
    lines[end, _SLOPE] = (right - left) / max(1.0, high - low)
    return end + 1


@inline
def _reach(lines: Floats, line: int, end: int, total: float) -> float:
    """How far on from a total a list of lines neither starts a line nor ends one."""
    if line == end:
        return math.inf
    return float(lines[line, _HIGH] if lines[line, _LOW] <= total else lines[line, _LOW] - 1)


@inline
def _ends(lines: Floats, line: int, end: int, low: float, high: float) -> tuple[float, float]:
    if line == end or low < lines[line, _LOW]:
        return -math.inf, -math.inf
    return _at(lines, line, low), _at(lines, line, high)


@inline
def _envelope(
    lines: Floats,
    own: tuple[int, int],
    other: tuple[int, int],
    delta: int,
    share: float,
    rounding: float,
) -> int:
    """Write the upper envelope of two lists of lines after the first. Return its end, or NONE."""
    (i, i_end), (j, j_end), n, low = own, other, own[1], 0.0
    while i < i_end or j < j_end:
        high = min(_reach(lines, i, i_end, low), _reach(lines, j, j_end, low - delta) + delta)
        old = _ends(lines, i, i_end, low, high)
        new = _ends(lines, j, j_end, low - delta, high - delta)
        left, right = max(old[0], new[0] + share), max(old[1], new[1] + share)
        before, after = new[0] + share - old[0], new[1] + share - old[1]
        if before * after < 0 and min(abs(before), abs(after)) > rounding + _DRIFT * abs(left):
            high = min(high - 1, low + math.floor((high - low) * before / (before - after)))
            right = max(_at(lines, i, high), _at(lines, j, high - delta) + share)
        if n - i_end == _MOST_LINES:
            return NONE
        if left > -math.inf:
            n = _append(lines, i_end, n, (low, high, left, right), rounding)
        low = high + 1
        i += i < i_end and lines[i, _HIGH] < low
        j += j < j_end and lines[j, _HIGH] + delta < low
    return n


@kernel
def _fill(
    circuit: Circuit, shares: Floats, rounding: float, starts: Integers, lines: Floats
) -> bool:
    """Compute every node's lines. Return False unless the circuit is a path and they are few."""
    starts[1] = _append(lines, 0, 0, (0.0, 0.0, 0.0, 0.0), rounding)
    for node in range(1, circuit.root + 1):
        first = end = starts[node]
        for t in range(circuit.starts[node], circuit.starts[node + 1]):
            a, b = nodes_of(circuit, t)
            if b or end + 2 * _MOST_LINES > len(lines):
                return False
            other = starts[a], starts[a + (shares[t] > -math.inf)]
            n = _envelope(lines, (first, end), other, weight_of(circuit, t), shares[t], rounding)
            if n == NONE:
                return False
            for line in range(n - end):
                for part in range(4):
                    lines[first + line, part] = lines[end + line, part]
            end = first + n - end
        starts[node + 1] = end
    return True


@kernel
def _follow(
    circuit: Circuit,
    steps: Integers,
    shares: Floats,
    starts: Integers,
    lines: Floats,
    total: int,
    states: Integers,
) -> float:
    """Write the states that lead to a total, and return their score."""
    node, score = circuit.root, 0.0
    for step in range(len(steps) - 2, -1, -1):
        best, chosen = -math.inf, 0
        for t in range(circuit.starts[node], circuit.starts[node + 1]):
            a, rest = nodes_of(circuit, t)[0], total - weight_of(circuit, t)
            for line in range(starts[a], starts[a + 1]):
                own = _at(lines, line, rest) + shares[t]
                if lines[line, _LOW] <= rest <= lines[line, _HIGH] and own > best:
                    best, chosen = own, t
        if steps[step, VARIABLE] != NONE:
            states[steps[step, VARIABLE]] = column(circuit, chosen, UNARY) - steps[step, LOGITS]
        node = nodes_of(circuit, chosen)[0]
        total = total - weight_of(circuit, chosen)
        score = score + shares[chosen]
    return score
