"""The recursion over partial sums, pruned to a *band* of the likely ones at each node.

Under a tilt, a node's entries are probabilities that add up to 1, or in max-sum scores whose best
is 0, so one threshold trims them all. To bound the memory, the steps go in segments that reuse one
buffer. Only checkpoints are kept, and each segment is recomputed on the way back.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics import random
from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import inline, kernel, macro
from ..._plan.network import NONE
from . import circuit as c
from .circuit import FIRST, SECOND, UNARY, Circuit, column, nodes_of, weight_of
from .convolution import convolve, maximise

# The columns of `Bands.places`.
LOW, SIZE, START = range(3)
# The columns of `BandTraceback.picks`.
NODE, COUNT = range(2)

_WORK_AT_ONCE = 5e8  # keeps Ctrl-C prompt


class Bands(NamedTuple):
    """Each node's band. The entry for the partial sum LOW + i lies at START + i."""

    circuit: Circuit
    steps: Integers
    shares: Floats
    places: Integers
    entries: Floats
    capacity: int  # the entries of a segment; those that are kept lie after them
    threshold: float
    limits: Integers  # for each node, the least and the greatest partial sum that can matter
    scratch: Floats  # for Fourier transforms, which are not used if it is empty
    is_max: bool


class BandTraceback(NamedTuple):
    """The state of some draws as they are traced back from the root."""

    slots: Integers  # for each step, its row of `picks`
    picks: Integers
    draws: Integers  # their columns of `states`
    key: np.uint64
    variables: Integers  # their rows of `states`
    states: Integers


@inline
def _nodes(bands: Bands, step: int) -> range:
    return range(bands.steps[step, c.NODE], bands.steps[step + 1, c.NODE])


@macro
def _band(cells: Floats, places: Integers, node: int) -> Floats:
    return cells[places[node, START] : places[node, START] + places[node, SIZE]]


@kernel
def find_limits(
    circuit: Circuit, shares: Floats, zero: float, reaches: Floats, out: Integers
) -> None:
    """Given the root's limits, write the partial sums from which each node can still meet them."""
    for node in range(circuit.root, 0, -1):
        for t in range(circuit.starts[node], circuit.starts[node + 1]):
            for side in range(2 if shares[t] > zero and out[node, 0] <= out[node, 1] else 0):
                a, b = nodes_of(circuit, t)
                own, other = (b, a) if side else (a, b)
                low = out[node, 0] - weight_of(circuit, t) - int(reaches[other, 1])
                high = out[node, 1] - weight_of(circuit, t) - int(reaches[other, 0])
                out[own, 0], out[own, 1] = min(out[own, 0], low), max(out[own, 1], high)


@kernel
def fill(bands: Bands, first: int, end: int, used: int) -> tuple[int, int, float, float]:
    """Compute bands until the buffer is full. Return the next step and entry, loss and work.

    The loss bounds the probability of all that was trimmed. In max-sum it is 0 only if nothing was.
    """
    circuit, places, entries, shares = bands.circuit, bands.places, bands.entries, bands.shares
    lost, work, zero = 0.0, 0.0, -math.inf if bands.is_max else 0.0
    for step in range(first, end):
        most_lost, before = 0.0, used
        for node in _nodes(bands, step):
            low, high, own_lost = 1 << 62, -1, 0.0
            for t in range(circuit.starts[node], circuit.starts[node + 1]):
                a, b = nodes_of(circuit, t)
                if shares[t] < bands.threshold:
                    own_lost += _loss(bands, shares[t])
                elif places[a, SIZE] and places[b, SIZE]:
                    start = places[a, LOW] + places[b, LOW] + weight_of(circuit, t)
                    low = min(low, start)
                    high = max(high, start + places[a, SIZE] + places[b, SIZE] - 2)
            low, high = max(low, bands.limits[node, 0]), min(high, bands.limits[node, 1])
            start, stop = used, used + max(0, high - low + 1)
            if stop > bands.capacity:
                return step, before, lost, work
            out = entries[start:stop]
            for i in range(out.size):
                out[i] = zero
            for t in range(circuit.starts[node], circuit.starts[node + 1]):
                if shares[t] >= bands.threshold:
                    work += _add_term(bands, t, out, low)
            while start < stop and entries[start] < bands.threshold:
                own_lost, start = own_lost + _loss(bands, entries[start]), start + 1
            while start < stop and entries[stop - 1] < bands.threshold:
                own_lost, stop = own_lost + _loss(bands, entries[stop - 1]), stop - 1
            places[node, LOW] = low + start - used
            places[node, SIZE] = stop - start
            places[node, START] = start
            used, most_lost = stop, max(most_lost, own_lost)
        lost += most_lost
        if work > _WORK_AT_ONCE:
            return step + 1, used, lost, work
    return end, used, lost, work


@inline
def _loss(bands: Bands, entry: float) -> float:
    return 1.0 * (entry > -math.inf) if bands.is_max else entry


@inline
def _add_term(bands: Bands, t: int, out: Floats, low: int) -> float:
    """Convolve a term's two bands into its node's. Return the work that it took."""
    (a, b), places, share = nodes_of(bands.circuit, t), bands.places, bands.shares[t]
    a, b = (a, b) if places[a, SIZE] >= places[b, SIZE] else (b, a)
    offset = places[a, LOW] + places[b, LOW] + weight_of(bands.circuit, t) - low
    x, y = _band(bands.entries, places, a), _band(bands.entries, places, b)
    if bands.is_max:
        return maximise(x, y, out, offset, share)
    return convolve(x, y, False, out, offset, share, bands.scratch)


@kernel
def keep(bands: Bands, parents: Integers, first: int, end: int, used: int) -> int:
    """Checkpoint what later steps need of a segment. Return the end of that, or NONE if full."""
    places, entries = bands.places, bands.entries
    for step in range(first, end):
        if parents[step] >= end:
            for node in _nodes(bands, step):
                if used + places[node, SIZE] > entries.size:
                    return NONE
                for i in range(places[node, SIZE]):
                    entries[used + i] = entries[places[node, START] + i]
                places[node, START], used = used, used + places[node, SIZE]
    return used


@kernel
def distribute(
    bands: Bands, first: int, end: int, gradients: Floats, spare: Floats, masses: Floats
) -> None:
    """Backpropagate through some nodes, and add to the leaves' posterior masses."""
    circuit, places, entries = bands.circuit, bands.places, bands.entries
    for node in range(end - 1, first - 1, -1):
        for t in range(circuit.starts[node], circuit.starts[node + 1] if places[node, SIZE] else 0):
            (a, b), share, mass = nodes_of(circuit, t), bands.shares[t], 0.0
            offset = places[a, LOW] + places[b, LOW] + weight_of(circuit, t) - places[node, LOW]
            for side in range(0 if share < bands.threshold else 2 if b else 1):
                own, other = (b, a) if side else (a, b)
                x, y = _band(gradients, places, node), _band(entries, places, other)
                out, start, mass = spare[: places[own, SIZE]], places[own, START], 0.0
                for i in range(out.size):
                    out[i] = 0.0
                convolve(x, y, True, out, 1 - y.size - offset, share, bands.scratch)
                for i in range(out.size):
                    gradients[start + i] += out[i]
                    mass += out[i] * entries[start + i]
            masses[column(circuit, t, UNARY)] += mass
            if not a:
                masses[column(circuit, t, FIRST)] += mass
            if not b:
                masses[column(circuit, t, SECOND)] += mass


@kernel
def follow(bands: Bands, traceback: BandTraceback, first: int, end: int) -> None:
    """Take each draw back through a segment that has just been filled."""
    circuit, steps, picks = bands.circuit, bands.steps, traceback.picks
    for step in range(end - 1, first - 1, -1):
        children = steps[step, c.A_STEP], steps[step, c.B_STEP]
        later, earlier, subject = max(children), min(children), steps[step, c.VARIABLE]
        own, stream = traceback.slots[step], random.stream_of(traceback.key, 0, step)
        for i, draw in enumerate(traceback.draws):
            node, count = picks[own, i, NODE], picks[own, i, COUNT]
            t, second = _choose(bands, node, count, random.uniform(stream, draw))
            a, b = nodes_of(circuit, t)
            if later != NONE:
                picks[traceback.slots[later], i, NODE] = a
                picks[traceback.slots[later], i, COUNT] = count - weight_of(circuit, t) - second
            if earlier != NONE:
                picks[traceback.slots[earlier], i, NODE] = b
                picks[traceback.slots[earlier], i, COUNT] = second
            if subject != NONE:
                state = column(circuit, t, UNARY) - steps[step, c.LOGITS]
                traceback.states[traceback.variables[subject], draw] = state


@inline
def _choose(bands: Bands, node: int, count: int, uniform: float) -> tuple[int, int]:
    """Draw a term of a node at a partial sum, and the part of that sum from its second node.

    A draw takes the last product that starts at or below its level, so never one that is 0.
    """
    circuit, places, entries = bands.circuit, bands.places, bands.entries
    node = np.uint64(node)  # type: ignore[assignment]
    left = uniform * entries[np.uint64(places[node, START] + count - places[node, LOW])]
    chosen, second, level = 0, 0, -math.inf if bands.is_max else left
    for t in range(circuit.starts[node], circuit.starts[node + np.uint64(1)]):
        (a, b), share = nodes_of(circuit, t), bands.shares[np.uint64(t)]
        both = count - weight_of(circuit, t) - places[a, LOW] - places[b, LOW]
        if share < bands.threshold:
            continue
        if not b:  # as all along a chain
            if 0 <= both < places[a, SIZE]:
                x = entries[np.uint64(places[a, START] + both)]
                is_taken, level = _weigh(bands, x, entries[0], share, level)
                chosen, second = (t, 0) if is_taken else (chosen, second)
            continue
        for j in range(max(0, both - places[a, SIZE] + 1), min(places[b, SIZE], both + 1)):
            x, y = entries[places[a, START] + both - j], entries[places[b, START] + j]
            is_taken, level = _weigh(bands, x, y, share, level)
            chosen, second = (t, places[b, LOW] + j) if is_taken else (chosen, second)
    return chosen, second


@inline
def _weigh(bands: Bands, x: float, y: float, share: float, level: float) -> tuple[bool, float]:
    """Whether a product is taken, and then the best so far, or what is left of a draw's level."""
    if bands.is_max:
        return x + y + share > level, max(level, x + y + share)
    product = x * (y * share)
    return (level >= 0) & (product > 0), level - product
