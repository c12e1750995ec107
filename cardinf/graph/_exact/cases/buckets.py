"""Bucket elimination on one component. A bucket's own variable is its innermost axis.

The collect pass works in logarithms, so nothing underflows, and leaves in each bucket the law of
its variable given the others. Beliefs and draws then need only products of those probabilities.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics import random
from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import inline, routine
from ..._model.arrays import ANY_STATE, FREE, NO_SLOTS, entry_of, logit_of, step_of, value_at
from .ordering import MOST_VARIABLES, NONE, BucketTree, Graph, holds


class Buckets(NamedTuple):
    """The tables of one component's buckets, and scratch for indexing them."""

    cells: Floats
    messages: Floats  # a bucket's sums over its variable, and later the chances of those cells
    starts: Integers  # of each bucket, in both
    entries: Integers  # for each cell of one bucket, the entry of a table that is added to it
    strides: Integers  # of that table for each variable, as in `States`
    targets: Integers
    picks: Integers  # the states of one draw


def new_buckets(n_cells: int) -> Buckets:
    """Empty tables for a component with up to so many cells."""
    starts, strides, targets, picks = np.zeros((4, MOST_VARIABLES), np.int64)
    cells, messages = np.empty((2, n_cells))
    return Buckets(cells, messages, starts, np.empty(n_cells, np.int64), strides, targets, picks)


@inline
def _n_states(graph: Graph, tree: BucketTree, place: int) -> int:
    return int(graph.states.sizes[tree.variables[place]])


@routine
def _list_entries(
    graph: Graph, tree: BucketTree, n: int, own: int, first: int, out: Buckets
) -> None:
    """Map each cell of a bucket to a table's entry, by `out.strides`, which are then cleared."""
    entries, count = out.entries, 1
    entries[0] = first
    for i in range(-1, n):
        place = own if i < 0 else i
        if i == own or not holds(tree.neighbours[own], place):
            continue
        for state in range(_n_states(graph, tree, place) - 1, -1, -1):
            step = step_of(graph.states.levels, out.strides[place], out.targets[place], state)
            for cell in range(count):
                entries[state * count + cell] = entries[cell] + step
        count *= _n_states(graph, tree, place)
        out.strides[place], out.targets[place] = 0, ANY_STATE


@routine
def _list_factor(
    graph: Graph, fixed: Integers, tree: BucketTree, n: int, i: int, out: Buckets
) -> None:
    factors, states, a = graph.factors, graph.states, tree.factors[i]
    for link in range(factors.starts[a], factors.starts[a + 1]):
        if fixed[factors.members[link]] == FREE:
            place = tree.places[factors.members[link]]
            out.strides[place], out.targets[place] = states.strides[link], states.targets[link]
    _list_entries(graph, tree, n, tree.homes[i], entry_of(factors, states, a, fixed), out)


@routine
def _list_message(graph: Graph, tree: BucketTree, n: int, child: int, out: Buckets) -> None:
    stride = 1
    for place in range(n):
        if place != child and holds(tree.neighbours[child], place):
            out.strides[place], out.targets[place] = stride, ANY_STATE
            stride *= _n_states(graph, tree, place)
    _list_entries(graph, tree, n, tree.parents[child], out.starts[child], out)


@inline
def _normalise(cells: Floats, start: int, end: int, is_max: bool) -> float:
    """From logarithms to chances, or to 1 for the first of the best. Return their total's log."""
    best, whole = start, 0.0
    for cell in range(start, end):
        best = cell if cells[cell] > cells[best] else best
    top = cells[best]
    for cell in range(start, end):
        is_live = not is_max and cell != best and cells[cell] > -math.inf
        cells[cell] = math.exp(cells[cell] - top) if is_live else 1.0 * (cell == best)
        whole += cells[cell]
    for cell in range(start, end):
        cells[cell] /= whole
    return float(top + math.log(whole))


@routine
def collect(
    graph: Graph,
    logits: Floats,
    fixed: Integers,
    tree: BucketTree,
    n: int,
    m: int,
    buckets: Buckets,
    is_max: bool,
) -> float:
    """Eliminate the n variables and m factors. Return their log Z, or their best score."""
    cells, messages, entries, start = buckets.cells, buckets.messages, buckets.entries, 0
    for own in tree.order[:n]:
        size, n_states = int(tree.sizes[own]), _n_states(graph, tree, own)
        buckets.starts[own] = start
        for state in range(n_states):
            logit = logit_of(graph.states, logits, tree.variables[own], state)
            for cell in range(start + state, start + size, n_states):
                cells[cell] = logit
        for i in range(m):
            if tree.homes[i] == own:
                _list_factor(graph, fixed, tree, n, i, buckets)
                for cell in range(size):
                    cells[start + cell] += value_at(graph.factors, tree.factors[i], entries[cell])
        for child in range(n):
            if tree.parents[child] == own:
                _list_message(graph, tree, n, child, buckets)
                for cell in range(size):
                    cells[start + cell] += messages[entries[cell]]
        for j in range(size // n_states):
            first = start + j * n_states
            messages[start + j] = _normalise(cells, first, first + n_states, is_max)
        start += size
    return float(messages[buckets.starts[tree.order[n - 1]]])


@routine
def distribute(
    graph: Graph,
    fixed: Integers,
    tree: BucketTree,
    n: int,
    m: int,
    buckets: Buckets,
    of_logits: Floats,
    of_values: Floats,
) -> None:
    """Write the variables' beliefs, and add to the factors' unless `of_values` is empty."""
    cells, messages, entries = buckets.cells, buckets.messages, buckets.entries
    messages[buckets.starts[tree.order[n - 1]]] = 1.0
    for turn in range(n - 1, -1, -1):
        own = tree.order[turn]
        v, start, size = tree.variables[own], buckets.starts[own], int(tree.sizes[own])
        n_states, slot, whole = _n_states(graph, tree, own), graph.states.slots[v], 0.0
        for state in range(n_states):
            belief = 0.0
            for j in range(size // n_states):
                cells[start + j * n_states + state] *= messages[start + j]
                belief += cells[start + j * n_states + state]
            of_logits[v if slot == NO_SLOTS else slot + state], whole = belief, whole + belief
        for at in range(v, v + 1) if slot == NO_SLOTS else range(slot, slot + n_states):
            of_logits[at] /= whole  # so that rounding takes no probability past 1
        for i in range(m if of_values.size else 0):
            if tree.homes[i] == own:
                _list_factor(graph, fixed, tree, n, i, buckets)
                offset = graph.factors.offsets[tree.factors[i]]
                for cell in range(size):
                    of_values[offset + entries[cell]] += cells[start + cell]
        for child in range(n):
            if tree.parents[child] == own:
                _list_message(graph, tree, n, child, buckets)
                for cell in range(size):
                    messages[entries[cell]] = 0.0
                for cell in range(size):
                    messages[entries[cell]] += cells[start + cell]


@routine
def draw(
    graph: Graph, tree: BucketTree, n: int, buckets: Buckets, stream: np.uint64, out: Integers
) -> None:
    """Draw the component's variables from the root down. After max-product, that is the mode."""
    for turn in range(n - 1, -1, -1):
        own = tree.order[turn]
        v, first, stride = tree.variables[own], buckets.starts[own], _n_states(graph, tree, own)
        for place in range(n):
            if place != own and holds(tree.neighbours[own], place):
                first += stride * buckets.picks[place]
                stride *= _n_states(graph, tree, place)
        rest, pick = random.uniform(stream, v), NONE
        for state in range(_n_states(graph, tree, own)):
            if rest >= 0 and buckets.cells[first + state] > 0:
                rest, pick = rest - buckets.cells[first + state], state
        out[v] = buckets.picks[own] = pick
