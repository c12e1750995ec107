"""The sum under a potential on the number of successes.

It plans `joint_sum`, whose table has a segment of sums for each count so far. That omits the counts
that cannot end in an allowed one, and the sums that a count cannot make. The last class goes
straight into the result, so two classes, as in a hypergeometric law, take linear time.
"""

import math

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._kernels.numerics.extended import ONE
from ..._kernels.polynomials.joint_sum import spread
from ..._runtime.simd import WIDTH
from . import classes

_PLAIN_RANGE = 650.0  # log weights within ± this fit in plain floats, which take half the time
_CELLS_PER_MOVE = 8  # the memory of its plan


def allowed_range(potential: Floats) -> tuple[int, int]:
    """The least and the greatest count that some row allows."""
    counts = np.flatnonzero((potential > -np.inf).reshape(-1, potential.shape[-1]).any(axis=0))
    return (int(counts[0]), int(counts[-1])) if counts.size else (0, 0)


def conditioned_law(logits: Floats, weights: Integers, potential: Floats) -> Floats:
    """For each row, the log-weight of every sum from the least that an allowed count can make.

    The weights ascend, and the potential allows only counts that can occur.
    """
    n, (low, high) = len(weights), allowed_range(potential)
    if low + high > n:  # the failures are fewer
        return conditioned_law(-logits, weights, potential[:, ::-1])[:, ::-1]
    least: Integers = np.append(0, weights.cumsum())  # the least sum of each count
    steps, done, sizes = np.unique(weights, return_index=True, return_counts=True)

    def n_sums(count: Integers, n_trials: Integers) -> Integers:
        """The length of the range of sums that `count` of the first trials can make."""
        greatest: Integers = least[n_trials] - least[n_trials - count]
        return greatest - least[count] + 1

    # The table's segments, and after them the result.
    counts = np.arange(min(high, done[-1]) + 1)
    room = n_sums(counts, np.minimum(n - low + counts, done[-1])) + WIDTH
    width = int(least[n] - least[n - high] - least[low]) + 1
    fewest, most = np.maximum(low - (n - done), 0), np.minimum(high, done)
    n_moves = most - fewest + 1
    classes.require_cells(
        len(logits) * (room.sum(dtype=float) + width) + _CELLS_PER_MOVE * n_moves.sum()
    )
    starts, end = room.cumsum() - room, int(room.sum())

    # A class moves the highest count first, so that no segment changes before it has been read.
    owner = np.repeat(np.arange(len(steps)), n_moves)
    count = (fewest + n_moves.cumsum() - 1)[owner] - np.arange(len(owner))
    is_last, lengths = owner == len(steps) - 1, n_sums(count, done[owner])
    first = np.maximum(low - (n - done - sizes)[owner] - count, ~is_last)
    last = np.minimum(high - count, sizes[owner])
    terms = (last - first + 1.0) * (lengths + WIDTH)
    classes.require_terms(len(logits) * terms.sum())

    logits, potential = _tilted(logits, potential[:, : high + 1])
    laws, law_starts = classes.class_laws(logits, sizes)
    plan = count, starts[count], lengths, least[count], steps[owner], law_starts[owner], first, last
    moves, is_plain = np.column_stack(plan), _fits_in_floats(logits, potential)
    cells = classes.empty_cells(len(logits), end + width + WIDTH, is_plain=is_plain)
    cells[:, :, 0] = 1.0 if is_plain else ONE  # the weight of no success
    for part, zeros, heights in (
        (~is_last, starts - least[counts], np.zeros(potential.shape)),
        (is_last, np.full(high + 1, end - least[low]), potential),
    ):
        own = moves[part]
        for rows, some in classes.calls(len(logits), terms[part]):
            spread(cells[rows], laws[rows], own[some], zeros, heights[rows])
    return classes.logs_of(cells[:, :, end : end + width])


def _tilted(logits: Floats, potential: Floats) -> tuple[Floats, Floats]:
    """The same laws, with the logits about 0 and the potential's peak at 0."""
    shift = np.nan_to_num(logits.mean(axis=1, keepdims=True), posinf=0, neginf=0)
    peaks = potential.argmax(axis=1)[:, None]
    heights = potential - np.take_along_axis(potential, peaks, 1)
    return logits - shift, heights + shift * (np.arange(potential.shape[1]) - peaks)


def _fits_in_floats(logits: Floats, potential: Floats) -> bool:
    """Whether no weight can overflow or underflow."""
    n, high = logits.shape[1], potential.shape[1] - 1
    k = min(high, n // 2)
    log_states = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    scores = np.sort(np.abs(logits))[:, -max(high, 1) :].sum(axis=1).max(initial=0)
    heights = np.abs(potential[potential > -np.inf]).max(initial=0)
    return bool(log_states + scores + heights < _PLAIN_RANGE)
