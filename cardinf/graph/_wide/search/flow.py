"""A minimum cut with real capacities, by pushing and relabelling (Goldberg and Tarjan 1988).

Each node has an excess, which is negative for a deficit, and flow goes from the one to the other.
A push empties its node or fills its arc exactly, so rounding cannot prolong the work. Infinite
capacities and excesses are allowed.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._runtime.compiler import inline, kernel, routine
from ..._model.arrays import running_starts

_DONE, _GOING, _UNBOUNDED = range(3)
_LEAST_ROUND = 1 << 12  # arcs looked at between two searches from the deficits


class _Network(NamedTuple):
    starts: Integers  # of each node's arcs
    heads: Integers
    reverses: Integers
    residuals: Floats  # what each arc can still take
    excesses: Floats
    heights: Integers  # at most the distance to a deficit; the number of nodes if there is none
    cursors: Integers  # the arc at which each node goes on
    queue: Integers


def minimum_cut(excesses: Floats, ends: Integers, capacities: Floats) -> Flags | None:
    """The smallest set that costs least, or None if every set costs infinity.

    A node costs its excess if it is in the set. `ends` is (any, 2), and `capacities[i, j]` is the
    cost of having end j of pair i outside the set while the other is in it.
    """
    n, tails = excesses.size, ends.ravel()
    order, places = np.argsort(tails, kind="stable"), np.empty(tails.size, np.int64)
    places[order] = np.arange(order.size)
    network = _Network(
        running_starts(np.bincount(tails, minlength=n)),
        tails[order ^ 1],
        places[order ^ 1],
        capacities.ravel()[order],
        excesses.copy(),
        *np.empty((3, n), np.int64),
    )
    status = _GOING
    for _ in range(n * n + 2):  # a round that does not finish raises a height; each takes O(arcs)
        if (status := _round(network)) != _GOING:
            break
    return None if status == _UNBOUNDED else network.heights < n


@routine
def _measure_heights(network: _Network) -> None:
    starts, heads, reverses, residuals, excesses, heights, cursors, queue = network
    n, tail = heights.size, 0
    for v in range(n):
        heights[v], cursors[v] = n, starts[v]
        if excesses[v] < 0:
            heights[v], queue[tail], tail = 0, v, tail + 1
    for head in range(n):
        if head == tail:
            break
        v = queue[head]
        for arc in range(starts[v], starts[v + 1]):
            if heights[heads[arc]] == n and residuals[reverses[arc]] > 0:
                heights[heads[arc]], queue[tail], tail = heights[v] + 1, heads[arc], tail + 1


@inline
def _push(network: _Network, v: int, arc: int) -> None:
    residuals, excesses, w = network.residuals, network.excesses, network.heads[arc]
    amount = min(excesses[v], residuals[arc])
    residuals[arc] = 0.0 if amount == residuals[arc] else residuals[arc] - amount
    residuals[network.reverses[arc]] += amount
    excesses[w] += amount
    if excesses[v] < math.inf:
        excesses[v] -= amount


@kernel
def _round(network: _Network) -> int:
    """Measure the heights, and push for about as long as that took, from the furthest nodes on."""
    starts, heads, _, residuals, excesses, heights, cursors, queue = network
    _measure_heights(network)
    n, head, size = heights.size, 0, 0
    for v in range(n):
        size += heights[v] < n
    reached, size = size, 0
    for i in range(reached):
        if excesses[queue[i]] > 0:
            queue[size], size = queue[i], size + 1
    if size == 0:
        return _DONE
    for i in range(size // 2):
        queue[i], queue[size - 1 - i] = queue[size - 1 - i], queue[i]
    budget = _LEAST_ROUND + 3 * (n + heads.size)
    while size and budget > 0:
        v, head, size = queue[head], (head + 1) % n, size - 1
        while excesses[v] > 0 and cursors[v] < starts[v + 1]:
            arc, budget = cursors[v], budget - 1
            w = heads[arc]
            if residuals[arc] > 0 and heights[w] < heights[v]:
                was_idle = excesses[w] <= 0
                _push(network, v, arc)
                if math.isnan(excesses[w]):
                    return _UNBOUNDED
                if was_idle and excesses[w] > 0:
                    queue[(head + size) % n], size = w, size + 1
            cursors[v] += excesses[v] > 0
        if excesses[v] > 0:
            heights[v], cursors[v] = n, starts[v]
            for arc in range(starts[v], starts[v + 1]):
                if residuals[arc] > 0:
                    heights[v] = min(heights[v], heights[heads[arc]] + 1)
            budget -= 1 + starts[v + 1] - starts[v]
            if heights[v] < n:
                queue[(head + size) % n], size = v, size + 1
    return _GOING
