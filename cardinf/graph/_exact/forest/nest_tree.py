"""Nested count factors as a binary tree over counts (Tarlow et al. 2012).

A node is a leaf for one variable, the sum of two counts, or a potential on one count. Nodes come
after their children, and keep only the counts that the potentials below and above them allow.
"""

import math

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import allocating, inline, routine
from ..._model.arrays import Factors, is_free, scope_of

# The columns of a node. A leaf has no LEFT, and only a sum has a RIGHT.
LEFT, RIGHT, LOW, HIGH = range(4)
AT = 4  # where its sequences are stored
SUBJECT = 5  # a leaf's position in the outermost factor, or a potential's factor
FIXED_ON = 6  # how many of that factor's variables are on, and have no leaf
_COLUMNS = 7
NONE = -1


@inline
def _write(nodes: Integers, node: int, left: int, right: int, low: int, high: int) -> None:
    nodes[node, LEFT] = left
    nodes[node, RIGHT] = right
    nodes[node, LOW] = low
    nodes[node, HIGH] = high


@routine
def _add_factor(
    factors: Factors,
    a: int,
    log_odds: Floats,
    tops: Integers,
    queue: Integers,
    nodes: Integers,
    n: int,
) -> int:
    """Sum the factor's parts in pairs, put its potential on top, and return the new node count."""
    scope, head, tail, fixed_on = scope_of(factors, a), 0, 0, 0
    for v in scope:
        fixed_on += log_odds[v] == math.inf
        if is_free(log_odds[v]) and nodes[tops[v], AT] == 0:
            nodes[tops[v], AT] = 1  # queued
            queue[tail] = tops[v]
            tail += 1
    while tail - head > 1:
        left, right = queue[head], queue[head + 1]
        low, high = nodes[left, LOW] + nodes[right, LOW], nodes[left, HIGH] + nodes[right, HIGH]
        _write(nodes, n, left, right, low, high)
        queue[tail] = n
        head, tail, n = head + 2, tail + 1, n + 1
    whole, bounds = queue[head], factors.bounds[a - factors.first_count]
    low = max(nodes[whole, LOW], bounds[0] - fixed_on)
    _write(nodes, n, whole, NONE, low, min(nodes[whole, HIGH], bounds[1] - fixed_on))
    nodes[n, SUBJECT], nodes[n, FIXED_ON] = a, fixed_on
    for v in scope:
        tops[v] = n
    return n + 1


@routine
def _narrow(nodes: Integers) -> None:
    """Drop the counts that no allowed count of the parent needs."""
    for node in range(len(nodes) - 1, -1, -1):
        for side in range(LEFT, RIGHT + 1):
            child, sibling = nodes[node, side], nodes[node, LEFT + RIGHT - side]
            if child != NONE:
                least = 0 if sibling == NONE else nodes[sibling, LOW]
                most = 0 if sibling == NONE else nodes[sibling, HIGH]
                nodes[child, LOW] = max(nodes[child, LOW], nodes[node, LOW] - most)
                nodes[child, HIGH] = min(nodes[child, HIGH], nodes[node, HIGH] - least)


@allocating
def build(
    factors: Factors, log_odds: Floats, nested: Integers, roots: Integers, n_nodes: int
) -> tuple[Integers, Integers]:
    """The nodes, without AT, and for each count factor its range of them if it is outermost.

    `nested` lists factors nest by nest, the smaller first, and `roots` the outermost for each.
    """
    nodes, ranges = np.zeros((n_nodes, _COLUMNS), np.int64), np.zeros_like(factors.bounds[:, :2])
    tops, queue, n = np.empty(log_odds.size, np.int64), np.empty(n_nodes, np.int64), 0
    for i, root in enumerate(roots):
        if i == 0 or root != roots[i - 1]:
            ranges[root - factors.first_count, 0] = n
            for position, v in enumerate(scope_of(factors, root)):
                if is_free(log_odds[v]):
                    _write(nodes, n, NONE, NONE, 0, 1)
                    nodes[n, SUBJECT], tops[v] = position, n
                    n += 1
        n = _add_factor(factors, nested[i], log_odds, tops, queue, nodes, n)
        ranges[root - factors.first_count, 1] = n
    _narrow(nodes[:n])
    return nodes[:n], ranges
