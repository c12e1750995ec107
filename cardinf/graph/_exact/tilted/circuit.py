"""A program with every term spelled out, since a tilted count goes over them many times.

A *node* is a cell of a step. Node 0 stands for all the leaves, which hold no count.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import inline, kernel
from ..._model.arrays import step_of
from ..._model.layout import Layout
from ..elimination import program as p
from ..elimination.passes import cells_of
from ..elimination.program import Program
from ..elimination.terms import Pattern, new_pattern, seek

# The columns of `Circuit.terms`: three cells, the later first, and a place in `weights`.
FIRST, SECOND, UNARY, WEIGHT = range(4)


class Circuit(NamedTuple):
    """The terms of node i are ``terms[starts[i]:starts[i + 1]]``."""

    starts: Integers
    terms: Integers
    weights: Integers  # what a term can add to the count, from 0 up
    base: int  # a node's cell, less its number
    root: int


def link_columns(layout: Layout, factor: int) -> Integers:
    """For each variable, its stride and its target in a count. The stride is 0 outside it."""
    links, columns = (
        slice(*layout.factors.starts[factor : factor + 2]),
        np.zeros((2, layout.n_variables), np.int32),
    )
    columns[0, layout.scope(factor)] = layout.states.strides[links]
    columns[1, layout.scope(factor)] = layout.states.targets[links]
    return columns


def flatten(program: Program, links: Integers) -> Circuit:
    """The circuit of one part's program, for a count with these `link_columns`."""
    base = int(program.steps[0, p.OUT]) - 1
    of_cells = np.zeros(base + 1, np.int64)
    _weigh_leaves(program.leaves, program.levels, links, of_cells)
    weights = np.append([0, 1], np.unique(of_cells[of_cells > 1]))
    circuit = Circuit(
        np.zeros(p.n_cells(program) - base + 1, np.int64),
        np.empty((program.n_terms, WEIGHT + 1), np.int32),
        weights,
        base,
        int(program.steps[program.roots[0], p.OUT]) - base,
    )
    _list_terms(program, new_pattern(program), np.searchsorted(weights, of_cells), circuit)
    return circuit


@kernel
def _weigh_leaves(leaves: Integers, levels: Integers, links: Integers, out: Integers) -> None:
    for leaf in range(len(leaves) - 1):
        if leaves[leaf, p.KIND] == p.LOGITS:
            v, start = leaves[leaf, p.SOURCE], leaves[leaf, p.START]
            for state in range(leaves[leaf + 1, p.START] - start):
                out[start + state] = step_of(levels, links[0, v], links[1, v], state)


@kernel
def _list_terms(program: Program, pattern: Pattern, places: Integers, circuit: Circuit) -> None:
    steps, terms, n_terms = program.steps, circuit.terms, 0
    for step in range(len(steps) - 1):
        cell, end = steps[step, p.OUT], steps[step + 1, p.OUT]
        while cell < end:
            a, b, first, n = seek(program, step, cell, end, pattern)
            for place in range(first, first + n):
                for t in range(pattern.starts[place], pattern.starts[place + 1]):
                    i, j, k = cells_of(pattern.terms, t, a, b, steps[step, p.UNARY])
                    terms[n_terms, FIRST], terms[n_terms, SECOND] = max(i, j), min(i, j)
                    terms[n_terms, UNARY], terms[n_terms, WEIGHT] = k, places[k]
                    n_terms += 1
                cell += 1
                circuit.starts[cell - circuit.base] = n_terms


@inline
def column(circuit: Circuit, t: int, which: int) -> int:
    """Unsigned, which spares the code for negative indices."""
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
