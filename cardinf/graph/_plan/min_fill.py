"""The greedy order that joins the fewest unjoined neighbours at each step.

Each variable's fill is kept up to date as edges come and go, so a hub costs no more than a leaf.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics import random
from ..._kernels.numerics.arrays import Floats, Integers, int64
from ..._runtime.compiler import inline, kernel, routine
from .network import NONE
from .orders import Neighbours, tables_of, variables_of
from .shapes import MOST_AXES

# The columns of `_Graph.nodes`.
_FIRST_LINK, _DEGREE, _FILL, _IS_GONE, _IS_STALE, _NODE_COLUMNS = range(6)
# The columns of `_Graph.links`.
_OTHER, _NEXT = range(2)
# The entries of `_Graph.used`.
_LINKS, _STALE, _VISITS = range(3)

_EDGES_PER_VARIABLE = 32  # a graph with more, once filled in, is too wide
_VISITS_PER_VARIABLE = 20_000
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


class _Graph(NamedTuple):
    """Over variables numbered from 0. Each has a linked list of its neighbours."""

    nodes: Integers
    links: Integers
    edges: Integers  # a hash set
    own_bits: Floats  # log2 of each variable's number of states
    bits: Floats  # the sum of its neighbours'
    stale: Integers  # the variables whose scores have changed
    used: Integers


def min_fill(
    graph: Neighbours,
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
    n_edges = _EDGES_PER_VARIABLE * n
    work = _Graph(
        np.zeros((n, _NODE_COLUMNS), np.int64),
        np.empty((2 * n_edges + 1, 2), np.int32),
        np.zeros(1 << (3 * n_edges // 2).bit_length(), np.int64),
        np.log2(sizes[variables], dtype=np.float64),
        np.zeros(n),
        np.empty(n, np.int64),
        np.array([1, 0, 0]),  # link 0 ends every list
    )
    scores = np.full(2 << n.bit_length(), np.inf)
    order, costs = np.empty(n, np.int64), np.zeros(limits.size)
    owners, clique = components[variables], np.empty(MOST_AXES, np.int64)
    _connect(graph, variables, numbers, work)
    done = _eliminate(work, scores, owners, limits, costs, seed, order, clique)
    order[done:] = rest = np.flatnonzero(work.nodes[:, _IS_GONE] == 0)
    costs[owners[rest]] = np.inf
    return variables[order], costs


@inline
def _place(edges: Integers, x: int, y: int) -> tuple[int, int]:
    """Where an edge is in the set, or else an empty place; and its key."""
    key = (max(x, y) << 32) + min(x, y)
    at = int64((np.uint64(key) * _SCRAMBLER) >> np.uint64(24)) & (edges.size - 1)
    while edges[at] and edges[at] != key:  # the set is never full
        at = (at + 1) & (edges.size - 1)
    return at, key


@inline
def _change_fill(graph: _Graph, v: int, change: int) -> None:
    graph.nodes[v, _FILL] += change
    if not graph.nodes[v, _IS_STALE]:
        graph.nodes[v, _IS_STALE], graph.stale[graph.used[_STALE]] = True, v
        graph.used[_STALE] += 1


@inline
def _is_spent(graph: _Graph) -> bool:
    return bool(
        graph.used[_LINKS] + 2 > len(graph.links)
        or graph.used[_VISITS] > _VISITS_PER_VARIABLE * len(graph.nodes)
    )


@routine
def _join(graph: _Graph, x: int, y: int) -> None:
    nodes, links, (at, key) = graph.nodes, graph.links, _place(graph.edges, x, y)
    if graph.edges[at] or _is_spent(graph):
        return
    if nodes[x, _DEGREE] > nodes[y, _DEGREE]:
        x, y = y, x
    link, previous, n_common = nodes[x, _FIRST_LINK], 0, 0
    while link:
        other, following = links[link, _OTHER], links[link, _NEXT]
        if not nodes[other, _IS_GONE]:
            previous = link
            if graph.edges[_place(graph.edges, other, y)[0]]:
                _change_fill(graph, other, -1)
                n_common += 1
        elif previous:
            links[previous, _NEXT] = following
        else:
            nodes[x, _FIRST_LINK] = following
        link = following
    graph.edges[at] = key
    graph.used[_VISITS] += nodes[x, _DEGREE]
    for v, other in (x, y), (y, x):
        _change_fill(graph, v, nodes[v, _DEGREE] - n_common)
        link = graph.used[_LINKS]
        links[link, _OTHER], links[link, _NEXT] = other, nodes[v, _FIRST_LINK]
        nodes[v, _FIRST_LINK], graph.used[_LINKS] = link, link + 1
        nodes[v, _DEGREE] += 1
        graph.bits[v] += graph.own_bits[other]


@kernel
def _connect(source: Neighbours, variables: Integers, numbers: Integers, graph: _Graph) -> None:
    for x, v in enumerate(variables):
        _change_fill(graph, x, 0)
        for table in tables_of(source, v):
            for other in variables_of(source, table):
                if numbers[other] > x:
                    _join(graph, x, int64(numbers[other]))


@inline
def _set_score(scores: Floats, v: int, score: float) -> None:
    """`scores` is a tournament: each node holds the less of its two children."""
    at = scores.size // 2 + v
    while at and scores[at] != score:
        scores[at], score, at = score, min(score, scores[at ^ 1]), at >> 1


@kernel
def _eliminate(
    graph: _Graph,
    scores: Floats,
    owners: Integers,
    limits: Floats,
    costs: Floats,
    seed: int,
    order: Integers,
    clique: Integers,
) -> int:
    """Return how many variables were ordered."""
    nodes, stream, n = graph.nodes, random.stream_of(np.uint64(0), seed, 0), 0
    for _ in range(len(nodes)):
        for v in graph.stale[: graph.used[_STALE]]:
            nodes[v, _IS_STALE] = False
            noise = random.uniform(stream, v) if seed else 0.0
            # Odd seeds only break ties; even ones also weigh the size of the table.
            score = nodes[v, _FILL] + (0.5 * noise if seed % 2 else 0.01 * graph.bits[v])
            score = (
                score
                if seed % 2
                else (score + 0.3 * graph.bits[v] * (seed > 0)) * (1 + 0.3 * noise)
            )
            is_out = nodes[v, _IS_GONE] or nodes[v, _DEGREE] >= MOST_AXES
            _set_score(scores, v, math.inf if is_out else score)
        graph.used[_STALE], at = 0, 1
        if scores[1] == math.inf or _is_spent(graph):
            break
        while at < scores.size // 2:
            at = 2 * at + (scores[2 * at + 1] < scores[2 * at])
        v = at - scores.size // 2
        order[n], n = v, n + 1
        _change_fill(graph, v, 0)
        costs[owners[v]] += 2.0 ** (graph.bits[v] + graph.own_bits[v])
        if costs[owners[v]] <= limits[owners[v]]:
            _remove(graph, v, clique)
        nodes[v, _IS_GONE] = True
    return n


@inline
def _remove(graph: _Graph, v: int, clique: Integers) -> None:
    nodes, link, size = graph.nodes, graph.nodes[v, _FIRST_LINK], 0
    while link:
        if not nodes[graph.links[link, _OTHER], _IS_GONE]:
            clique[size], size = graph.links[link, _OTHER], size + 1
        link = graph.links[link, _NEXT]
    for i in range(size if nodes[v, _FILL] else 0):
        for j in range(i):
            _join(graph, clique[i], clique[j])
    for other in clique[:size]:
        _change_fill(graph, other, size - nodes[other, _DEGREE])
        nodes[other, _DEGREE] -= 1
        graph.bits[other] -= graph.own_bits[v]
