"""The min-fill heuristic: eliminate next the variable that adds the fewest edges."""

import math
from typing import Any

import numpy as np

from ..._kernels.numerics import random
from ..._kernels.numerics.arrays import Floats, Integers, int64
from ..._runtime.compiler import inline, kernel
from .elimination_graph import (
    EliminationGraph,
    change_fill,
    eliminate,
    is_spent,
    join,
    without_edges,
)
from .network import NONE
from .orders import Neighbours, tables_of, variables_of
from .shapes import MOST_AXES


def min_fill(
    neighbours: Neighbours,
    sizes: Integers,
    variables: Integers,
    components: Integers,
    limits: Floats,
    seed: int,
) -> tuple[Integers, Floats]:
    """Order some variables, as if there were no others. Seeds from 1 up disturb the scores.

    Also return each component's rough terms. A component is given up once they pass its limit.
    """
    n, numbers = variables.size, np.full(sizes.size, NONE, np.int32)
    numbers[variables] = np.arange(n)
    _connect(neighbours, variables, numbers, graph := without_edges(sizes[variables]))
    order, costs, owners = np.empty(n, np.int64), np.zeros(limits.size), components[variables]
    tournament, clique = np.full(2 << n.bit_length(), np.inf), np.empty(MOST_AXES, np.int64)
    done = _order(graph, tournament, owners, limits, costs, seed, order, clique)
    order[done:] = rest = np.flatnonzero(graph.nodes["is_gone"] == 0)
    costs[owners[rest]] = np.inf
    return variables[order], costs


@kernel
def _connect(
    source: Neighbours, variables: Integers, numbers: Integers, graph: EliminationGraph
) -> None:
    for x, v in enumerate(variables):
        for table in tables_of(source, v):
            for other in variables_of(source, table):
                if numbers[other] > x:
                    join(graph, x, int64(numbers[other]))


@inline
def _score(node: Any, seed: int, noise: float) -> float:
    """A variable's priority, least first. Odd seeds only break ties; even ones weigh size too."""
    if node.is_gone or node.degree >= MOST_AXES:
        return math.inf
    if seed % 2:
        return float(node.fill + 0.5 * noise)
    score = node.fill + 0.01 * node.bits_around
    return float((score + 0.3 * node.bits_around) * (1 + 0.3 * noise) if seed else score)


@inline
def _enter(tournament: Floats, v: int, score: float) -> None:
    """Set a score in the tournament tree, each of whose nodes holds the least below it."""
    at = tournament.size // 2 + v
    while at and tournament[at] != score:
        tournament[at], score, at = score, min(score, tournament[at ^ 1]), at >> 1


@inline
def _winner(tournament: Floats) -> int:
    at = 1
    while at < tournament.size // 2:
        at = 2 * at + (tournament[2 * at + 1] < tournament[2 * at])
    return at - tournament.size // 2


@kernel
def _order(
    graph: EliminationGraph,
    tournament: Floats,
    owners: Integers,
    limits: Floats,
    costs: Floats,
    seed: int,
    order: Integers,
    clique: Integers,
) -> int:
    """Eliminate greedily, and return how many variables were ordered."""
    nodes, usage, stream = graph.nodes, graph.usage[0], random.stream_of(np.uint64(0), seed, 0)
    for turn in range(nodes.size):
        for v in graph.stale[: usage.n_stale]:
            nodes[v].is_stale = False
            _enter(tournament, v, _score(nodes[v], seed, random.uniform(stream, v)))
        usage.n_stale = 0
        if tournament[1] == math.inf or is_spent(graph):
            return turn
        v = order[turn] = _winner(tournament)
        change_fill(graph, v, 0)
        costs[owners[v]] += 2.0 ** (nodes[v].bits_around + nodes[v].bits)
        if costs[owners[v]] <= limits[owners[v]]:
            eliminate(graph, v, clique)
        nodes[v].is_gone = True
    return nodes.size
