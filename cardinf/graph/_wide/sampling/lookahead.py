"""The look-ahead (twisting function) that steers particles towards totals that a count allows.

A backward recursion over the members still to be drawn, taken as independent, weighs each partial
sum. A large count has it only for its last members, and until then relies on its tilt.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import kernel
from ..._model.arrays import log_add, running_starts
from ..model import Model, n_states, step_of

_MOST_CELLS, _CELLS_PER_LINK = 1 << 22, 8
_FLOOR = -70.0  # a partial sum that can still end well is never given up

# The columns of a link, after those of `Model.links`: where its rows start, before and after the
# variable is drawn, and the partial sum from which no total is allowed.
BEFORE, AFTER, LOST = range(3, 6)


class Lookahead(NamedTuple):
    """The links of the variables to the counts, which are numbered from 0."""

    starts: Integers
    links: Integers
    rows: Floats  # each with a weight for each partial sum; the first is all ones
    log_scale: float  # by which the last rows fall short of the potentials


def look_ahead(
    model: Model, ranks: Integers, shifts: Floats, log_chances: Floats, pilot: Integers | None
) -> Lookahead:
    """Build it, given each variable's turn in `ranks`. Pilot draws widen it for correlation."""
    counts = model.with_factors(np.arange(model.origins.size) >= model.first_count)
    links, sizes = np.zeros((len(counts.links), 6), np.int64), np.diff(counts.scope_starts)
    links[:, :3] = counts.links
    variables = np.repeat(np.arange(ranks.size), np.diff(counts.link_starts))
    order = np.lexsort((ranks[variables], links[:, 0]))
    lasts, log_scale = [], 0.0
    for (_, potential), shift in zip(model.potentials(), shifts, strict=True):
        potential = potential[: np.flatnonzero(np.append(True, potential > -np.inf))[-1]]
        potential = np.append(potential - shift * np.arange(potential.size), -np.inf)
        lasts.append(potential - max(potential.max(), -1e300))
        log_scale += potential.max()
    widths = np.array([last.size for last in lasts], np.int64)
    affordable = _MOST_CELLS // max(1, sizes.size) + _CELLS_PER_LINK * sizes
    n_rows = np.minimum(sizes, np.maximum(1, affordable // widths))
    starts = widths.max(initial=0) + running_starts(n_rows * widths)
    rows = np.ones(starts[-1])
    for a, last in enumerate(lasts):
        own = order[counts.scope_starts[a] : counts.scope_starts[a + 1]]
        links[own, LOST] = last.size - 1
        if not own.size:
            log_scale += last[0]
            continue
        own = own[-n_rows[a] :]
        links[own, AFTER] = starts[a] + last.size * np.arange(own.size)
        links[own[1:], BEFORE] = links[own[:-1], AFTER]
        powers = np.ones(own.size)
        if pilot is not None:
            steps = links[own, 1, None] * model.levels[links[own, 2, None] + pilot[variables[own]]]
            powers[:-1] = 1 / dispersion(steps[:0:-1])[::-1]
        _recurse(model, variables[own], links[own], log_chances, powers, last.copy(), rows)
        rows[links[own[-1], AFTER] :][: last.size] = np.exp(last)
    return Lookahead(counts.link_starts, links, rows, float(log_scale))


def dispersion(steps: Integers) -> Floats:
    """The variance of each running sum of (members, draws), over that of independent members."""
    together, apart = steps.cumsum(axis=0).var(axis=1), steps.var(axis=1).cumsum()
    return np.asarray(np.maximum(1, together / (apart + 1e-9)))


@kernel
def _recurse(
    model: Model,
    variables: Integers,
    links: Integers,
    log_chances: Floats,
    powers: Floats,
    logs: Floats,
    rows: Floats,
) -> None:
    """`logs` starts as the potential. A power below 1 widens a row, as correlation would."""
    for t in range(variables.size - 1, -1, -1):
        top = -1e300
        for total in range(logs.size):
            top = max(top, logs[total])
        own = log_chances[model.state_starts[variables[t]] :]
        for total in range(logs.size):
            weight = math.exp(max(powers[t] * (logs[total] - top), _FLOOR))
            rows[links[t, AFTER] + total] = weight if logs[total] > -math.inf else 0.0
            ahead = -math.inf  # steps never go down, so this can be written in place
            for state in range(n_states(model, variables[t])):
                end = min(total + step_of(model, links, t, state), logs.size - 1)
                ahead = log_add(ahead, own[state] + logs[end])
            logs[total] = ahead
