"""Folding soft evidence into the logits, and finding the variables that the logits fix."""

import math
from typing import NamedTuple

import numpy as np

from ..._checks import Shape
from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.compiler import allocating
from ..._runtime.memory import require_memory
from .arrays import FREE, NO_SLOTS, States
from .layout import Layout


class Weighed(NamedTuple):
    """Logits that include the evidence. The arrays have a row for each row, or one for all."""

    logits: Floats
    offsets: Floats  # added to every score, since a binary variable stores only its log-odds
    conflicts: dict[int, str]  # the rows that leave a binary variable no state, and the message


def weighed(
    layout: Layout, logits: Floats, log_weights: list[tuple[int, Floats]], shape: Shape
) -> Weighed:
    """Add weights for the states of some variables to the logits of a batch."""
    if not log_weights:
        return Weighed(logits, np.zeros(1), {})
    n_rows = math.prod(shape) if any(logs.ndim > 1 for _, logs in log_weights) else len(logits)
    require_memory(n_rows * logits[0].nbytes, "the evidence")
    logits = np.repeat(logits, n_rows // len(logits), axis=0)
    offsets, conflicts = np.zeros(n_rows), dict[int, str]()
    for v, given in log_weights:
        size, slot = given.shape[-1], layout.slots[v]
        logs = np.broadcast_to(given, (*shape, size) if given.ndim > 1 else size).reshape(-1, size)
        if slot != NO_SLOTS:
            logits[:, slot : slot + size] += logs
            continue
        may_be_off = logits[:, v] < np.inf
        off = np.where(may_be_off, logs[:, 0], -np.inf)
        on = np.where(may_be_off, logits[:, v], 0.0) + logs[:, 1]
        offsets += (own := np.where(off > -np.inf, off, on))
        logits[:, v] = np.where(own > -np.inf, on - off, 0.0)
        if own.min() == -np.inf:
            rows = np.flatnonzero(np.broadcast_to(own, math.prod(shape)) == -np.inf)
            conflicts |= dict.fromkeys(rows.tolist(), layout.no_state_for(variable=v))
    return Weighed(logits, offsets, conflicts)


@allocating
def forced_states(states: States, logits: Floats) -> Integers:
    """In each row, the state of each variable that has just one allowed, and otherwise FREE."""
    forced = np.full((len(logits), states.sizes.size), FREE, np.int32)
    for row in range(len(logits)):
        for v in range(states.sizes.size):
            if states.slots[v] == NO_SLOTS:
                n_allowed, last = 1 + (abs(logits[row, v]) < math.inf), int(logits[row, v] > 0)
            else:
                n_allowed, last = 0, 0
                for state in range(states.sizes[v]):
                    if logits[row, states.slots[v] + state] > -math.inf:
                        n_allowed, last = n_allowed + 1, state
            if n_allowed == 1:
                forced[row, v] = last
    return forced
