"""A graph from which variables are eliminated, which joins their neighbours to each other.

A variable's *fill* is how many pairs of its neighbours are not joined yet. It is kept up to date as
edges come and go, so a hub costs no more than a leaf.
"""

from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Integers, int64
from ..._runtime.compiler import inline, routine
from .network import Records

# `bits` is log2 of its number of states, and `bits_around` the sum of its neighbours'.
_NODE = np.dtype(
    [(name, "i8") for name in ("first_link", "degree", "fill", "is_gone", "is_stale")]
    + [("bits", "f8"), ("bits_around", "f8")]
)
_LINK = np.dtype([("neighbour", "i4"), ("next", "i4")])  # link 0 ends every list
_USAGE = np.dtype([(name, "i8") for name in ("n_links", "n_stale", "n_visits")])

_EDGES_PER_VARIABLE = 32  # a graph with more, once filled in, is too wide
_VISITS_PER_VARIABLE = 20_000
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


class EliminationGraph(NamedTuple):
    """Over variables numbered from 0. Each has a linked list of its neighbours."""

    nodes: Records
    links: Records
    edges: Integers  # a hash set of pairs
    stale: Integers  # the variables whose fill has changed
    usage: Records  # just one


def without_edges(sizes: Integers) -> EliminationGraph:
    """For variables with so many states, all of them stale."""
    n_edges = _EDGES_PER_VARIABLE * sizes.size
    nodes = np.zeros(sizes.size, _NODE)
    usage = np.zeros(1, _USAGE)
    nodes["bits"], nodes["is_stale"] = np.log2(sizes, dtype=np.float64), True
    usage["n_links"], usage["n_stale"] = 1, sizes.size
    edges = np.zeros(1 << (3 * n_edges // 2).bit_length(), np.int64)
    links = np.empty(2 * n_edges + 1, _LINK)
    return EliminationGraph(nodes, links, edges, np.arange(sizes.size), usage)


@inline
def _find(edges: Integers, x: int, y: int) -> tuple[int, int]:
    """Where an edge is in the set, or else an empty place; and its key."""
    key = (max(x, y) << 32) + min(x, y)
    at = int64((np.uint64(key) * _SCRAMBLER) >> np.uint64(24)) & (edges.size - 1)
    while edges[at] and edges[at] != key:  # the set is never full
        at = (at + 1) & (edges.size - 1)
    return at, key


@inline
def change_fill(graph: EliminationGraph, v: int, change: int) -> None:
    """Change a variable's fill, and mark its score as stale."""
    node, usage = graph.nodes[v], graph.usage[0]
    node.fill += change
    if not node.is_stale:
        node.is_stale, graph.stale[usage.n_stale] = True, v
        usage.n_stale += 1


@inline
def is_spent(graph: EliminationGraph) -> bool:
    """Whether the graph has used up its memory or its work, and takes no more edges."""
    is_full = graph.usage[0].n_links + 2 > graph.links.size
    return bool(is_full or graph.usage[0].n_visits > _VISITS_PER_VARIABLE * graph.nodes.size)


@inline
def _close_triangles(graph: EliminationGraph, x: int, y: int) -> int:
    """Count the common neighbours, each of which loses one fill. Unlink any that are gone."""
    link, previous, n_common = graph.nodes[x].first_link, 0, 0
    while link:
        other, following = graph.links[link].neighbour, graph.links[link].next
        if not graph.nodes[other].is_gone:
            previous = link
            if graph.edges[_find(graph.edges, other, y)[0]]:
                change_fill(graph, other, -1)
                n_common += 1
        elif previous:
            graph.links[previous].next = following
        else:
            graph.nodes[x].first_link = following
        link = following
    return n_common


@routine
def join(graph: EliminationGraph, x: int, y: int) -> None:
    """Add an edge, unless it is there."""
    nodes, usage, (at, key) = graph.nodes, graph.usage[0], _find(graph.edges, x, y)
    if graph.edges[at] or is_spent(graph):
        return
    if nodes[x].degree > nodes[y].degree:
        x, y = y, x
    n_common, graph.edges[at] = _close_triangles(graph, x, y), key
    usage.n_visits += nodes[x].degree
    for v, other in (x, y), (y, x):
        node, link = nodes[v], graph.links[usage.n_links]
        change_fill(graph, v, node.degree - n_common)
        link.neighbour, link.next, node.first_link = other, node.first_link, usage.n_links
        node.degree, node.bits_around = node.degree + 1, node.bits_around + nodes[other].bits
        usage.n_links += 1


@inline
def eliminate(graph: EliminationGraph, v: int, clique: Integers) -> None:
    """Remove a variable, and join its neighbours to each other. `clique` is scratch."""
    nodes, link, size = graph.nodes, graph.nodes[v].first_link, 0
    while link:
        if not nodes[graph.links[link].neighbour].is_gone:
            clique[size], size = graph.links[link].neighbour, size + 1
        link = graph.links[link].next
    for i in range(size if nodes[v].fill else 0):
        for j in range(i):
            join(graph, clique[i], clique[j])
    for other in clique[:size]:
        change_fill(graph, other, size - nodes[other].degree)
        nodes[other].degree -= 1
        nodes[other].bits_around -= nodes[v].bits
