"""A contraction as an arithmetic circuit, with every term listed, since it is run many times.

A *node* is a cell of a step's table: a sum of terms. Node 0 stands for all the leaves.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers, int64
from ...._runtime.compiler import inline, kernel
from ..._model.arrays import aranges, running_starts, steps_of
from ..._plan import tree as trees
from ..._plan.memory import place
from ..._plan.network import NONE, Network
from ..._plan.shapes import Shapes
from ..engine.leaves import Leaves, leaves_of
from ..engine.program import Program, program_of
from ..engine.trace import list_terms

# The columns of `Circuit.terms`: three cells, the later first, and a place in `weights`.
FIRST, SECOND, UNARY, WEIGHT = range(4)
# The columns of `Flattened.steps`: its first node, the steps that it multiplies, the variable that
# it sums out, and the first cell of that one's logits.
NODE, A_STEP, B_STEP, VARIABLE, LOGITS = range(5)

_CACHED_NODES, _NODES_PER_CALL = 1 << 15, 128


class Circuit(NamedTuple):
    """The terms of node i are ``terms[starts[i]:starts[i + 1]]``."""

    starts: Integers
    terms: Integers
    weights: Integers  # what a term can add to the count, from 0 up
    base: int  # a node's cell, less its number
    root: int


class Flattened(NamedTuple):
    """A circuit with the leaves and steps that it was made from.

    Passes that hold a vector for each node go in segments, as in `memory`, to stay in the cache.
    """

    circuit: Circuit
    leaves: Leaves
    steps: Integers  # with a last row that holds only where the nodes end
    places: Integers  # of each node's vector
    cuts: list[int]  # the first node of each segment, and the end
    n_places: int


def links_of(network: Network, factor: int) -> Integers:
    """For each of a network's variables, its stride and its target in a count, or zeros."""
    layout, links = network.layout, np.zeros((2, 1 + network.variables.size), np.int32)
    own = slice(*layout.factors.starts[factor : factor + 2])
    unaries = network.unaries_of(layout.scope(factor))
    links[:, unaries] = layout.states.strides[own], layout.states.targets[own]
    return links[:, 1:]


def steps_of_tree(network: Network, shapes: Shapes) -> Integers:
    """`Flattened.steps` for a tree, with the columns NODE and LOGITS still to be filled."""
    tree, steps = shapes.tree, np.full((len(shapes.tree) + 1, LOGITS + 1), NONE, np.int32)
    n_leaves, unaries = shapes.sizes.size - len(tree), tree[:, trees.UNARY]
    steps[:-1, A_STEP:VARIABLE] = np.maximum(tree[:, : trees.UNARY] - n_leaves, NONE)
    steps[:-1, VARIABLE] = np.where(unaries <= network.variables.size, unaries - 1, NONE)
    return steps


def flatten(network: Network, shapes: Shapes, links: Integers) -> Flattened:
    """The circuit of a tree, for a count with these links."""
    sizes, tree, n = shapes.sizes.astype(np.int64), shapes.tree, network.variables.size
    (leaves, starts), n_leaves = leaves_of(network, sizes), sizes.size - len(tree)
    base, nodes = int(leaves.starts[-1]) - 1, 1 + running_starts(sizes[n_leaves:])
    steps = steps_of_tree(network, shapes)
    steps[:, NODE], steps[:-1, LOGITS] = nodes, starts[tree[:, trees.UNARY]]
    of_cells = np.zeros(leaves.starts[1 + n], np.int32)
    own = np.repeat(links, sizes[1 : 1 + n], axis=1)
    states = leaves.entries[1 : of_cells.size]
    of_cells[1:] = steps_of(network.layout.states.levels, own[0], own[1], states)
    weights, n_terms = np.append([0, 1], np.unique(of_cells[of_cells > 1])), n_terms_of(shapes)
    circuit = Circuit(
        np.zeros(nodes[-1] + 1, np.int32),
        np.empty((int(n_terms), WEIGHT + 1), np.int32),
        weights,
        base,
        int(nodes[-2]),
    )
    starts, of_cells = np.append(starts, base + nodes[:-1]), np.searchsorted(weights, of_cells)
    _list_terms(program_of(network, shapes), starts, of_cells, circuit)
    placement = place(tree, sizes, _CACHED_NODES, _NODES_PER_CALL)
    places = np.concatenate([[0], 1 + aranges(placement.starts, sizes[n_leaves:])], dtype=np.int32)
    cuts = nodes[placement.cuts].tolist()
    return Flattened(circuit, leaves, steps, places, cuts, 1 + placement.n_cells)


def n_terms_of(shapes: Shapes) -> float:
    """An upper bound on the terms of a tree's circuit."""
    return float(shapes.forms["n_terms"][shapes.form_of].sum())


@kernel
def _list_terms(program: Program, starts: Integers, weights: Integers, circuit: Circuit) -> None:
    tree, terms, node, n = program.tree, circuit.terms, 1, int64(0)
    for step in range(len(tree)):
        for cell in range(program.bodies[program.form_of[step]].n_cells):
            first, n = n, int64(list_terms(program, step, cell, terms, n))
            for i in range(first, n):
                a = starts[tree[step, trees.A]] + terms[i, trees.A]
                b = starts[tree[step, trees.B]] + terms[i, trees.B]
                terms[i, UNARY] += starts[tree[step, trees.UNARY]]
                terms[i, FIRST], terms[i, SECOND] = max(a, b), min(a, b)
                terms[i, WEIGHT] = weights[terms[i, UNARY]] if terms[i, UNARY] < weights.size else 0
            node += 1
            circuit.starts[node] = n


@inline
def column(circuit: Circuit, t: int, which: int) -> int:
    """One field of a term. It is unsigned, which spares numba's code for negative indices."""
    return np.uint32(circuit.terms[np.uint64(t), which])  # type: ignore[return-value]


@inline
def nodes_of(circuit: Circuit, t: int) -> tuple[int, int]:
    """The two nodes that a term multiplies. The second is 0 if the first is."""
    first, second = column(circuit, t, FIRST), column(circuit, t, SECOND)
    return max(first - circuit.base, 0), max(second - circuit.base, 0)


@inline
def weight_of(circuit: Circuit, t: int) -> int:
    """What a term adds to the count."""
    return int(circuit.weights[column(circuit, t, WEIGHT)])


@kernel
def find_reach(circuit: Circuit, logs: Floats, out: Floats) -> None:
    """Write each node's least and greatest count, or inf and -inf if its leaves allow none."""
    out[0, 0] = out[0, 1] = 0.0
    for node in range(1, len(out)):
        low, high = math.inf, -math.inf
        for t in range(circuit.starts[node], circuit.starts[node + 1]):
            (a, b), log = nodes_of(circuit, t), logs[column(circuit, t, UNARY)]
            log += 0.0 if a else logs[column(circuit, t, FIRST)]
            log += 0.0 if b else logs[column(circuit, t, SECOND)]
            if log > -math.inf:
                low = min(low, out[a, 0] + out[b, 0] + weight_of(circuit, t))
                high = max(high, out[a, 1] + out[b, 1] + weight_of(circuit, t))
        out[node, 0], out[node, 1] = low, high
