"""Quick elimination orders, which suit trees and strips. They leave out the counts' totals."""

from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Integers
from ..._runtime.compiler import kernel, macro
from .._model.arrays import running_starts
from .network import Network


class Neighbours(NamedTuple):
    """The variables of each leaf, and the tables of each variable."""

    scope_starts: Integers
    scopes: Integers
    starts: Integers
    tables: Integers


def neighbours(network: Network) -> Neighbours:
    """The adjacency of a network's variables and tables."""
    structure, n = network.structure, network.variables.size
    starts = running_starts(structure.degrees[:n] - 1)
    graph = Neighbours(*structure[2:4], starts, np.empty(starts[-1], np.int32))
    _list_tables(graph, 1 + structure.sizes.size, starts[:-1].copy())
    return graph


@macro
def variables_of(graph: Neighbours, leaf: int) -> Integers:
    """The variables of a leaf."""
    return graph.scopes[graph.scope_starts[leaf] : graph.scope_starts[leaf + 1]]


@macro
def tables_of(graph: Neighbours, v: int) -> Integers:
    """The tables that hold a variable."""
    return graph.tables[graph.starts[v] : graph.starts[v + 1]]


@kernel
def _list_tables(graph: Neighbours, first_table: int, ends: Integers) -> None:
    for leaf in range(first_table, graph.scope_starts.size - 1):
        for v in variables_of(graph, leaf):
            graph.tables[ends[v]] = leaf
            ends[v] += 1


def peel(graph: Neighbours, sequence: Integers) -> tuple[Integers, int]:
    """First the variables that add no fill, from the leaves inwards, and then the rest in sequence.

    Return the order, and where the rest starts.
    """
    order, degrees = np.empty_like(sequence), np.zeros(sequence.size, np.int64)
    n_peeled = _peel(graph, sequence, np.diff(graph.scope_starts), degrees, order)
    order[n_peeled:] = sequence[degrees[sequence] >= 0]
    return order, n_peeled


@kernel
def _peel(
    graph: Neighbours, sequence: Integers, sizes: Integers, degrees: Integers, order: Integers
) -> int:
    """A variable's degree counts its tables that hold others, and is -1 once it is peeled."""
    n = 0
    for v in sequence:
        for table in tables_of(graph, v):
            degrees[v] += sizes[table] > 1
    for start in sequence:
        v = start
        while 0 <= degrees[v] <= 1:
            order[n], degrees[v], n = v, -1, n + 1
            for table in tables_of(graph, v):
                sizes[table] -= 1
                if sizes[table] == 1:
                    for other in variables_of(graph, table):
                        v = other if degrees[other] >= 0 else v
                    degrees[v] -= 1
    return n


def sweep(graph: Neighbours, seeds: Integers) -> Integers:
    """A breadth-first order from a peripheral variable, as in Cuthill-McKee. It suits strips."""
    order = np.empty_like(seeds)
    _sweep(graph, seeds, np.zeros(seeds.size, np.int8), order)
    return order


@kernel
def _sweep(graph: Neighbours, seeds: Integers, marks: Integers, order: Integers) -> None:
    n = 0
    for seed in seeds:
        start, tail = seed, n
        for mark in range(3 if marks[seed] else 1, 3):
            order[n], marks[start], head, tail = start, mark, n, n + 1
            while head < tail:
                start, head = order[head], head + 1
                for table in tables_of(graph, start):
                    for other in variables_of(graph, table):
                        if marks[other] != mark:
                            order[tail], marks[other], tail = other, mark, tail + 1
        n = tail


def by_count(network: Network) -> Integers:
    """Count by count, the smallest first, so that few partial sums are open at once."""
    structure, n = network.structure, network.variables.size
    totals = structure.links["total"][: structure.link_starts[n]]
    ranks = np.bincount(totals).argsort(kind="stable").argsort()
    firsts = np.full(n, ranks.size)
    members = np.repeat(np.arange(n), np.diff(structure.link_starts[: n + 1]))
    np.minimum.at(firsts, members, ranks[totals])
    return np.argsort(firsts, kind="stable")


def halving(order: Integers) -> Integers:
    """Cyclic reduction: every other variable, and so on. On a chain it gives a balanced tree."""
    places = np.arange(1, order.size + 1)
    return order[np.argsort(places & -places, kind="stable")]
