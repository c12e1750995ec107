"""Finding a connected component of a case's free variables, and a greedy elimination order."""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._runtime.compiler import inline, routine
from ..._model.arrays import FREE, Factors, Incidence, States

MOST_VARIABLES = 62  # in a component, so that a set of them is the bits of one integer
NONE = -1
_CELL_WORK, _TERM_WORK = 20.0, 3.0  # for each cell of a bucket; for each table that is added to it


class Graph(NamedTuple):
    """One row's factors, and the links of all the variables."""

    factors: Factors
    states: States
    links: Incidence


class BucketTree(NamedTuple):
    """One component and its elimination order. Variables go by their place in `variables`.

    Each has a *bucket*: a table over it and the neighbours that it has when it is eliminated.
    """

    variables: Integers
    factors: Integers
    places: Integers  # of every variable in its component, or NONE if it has not been reached
    is_reached: Flags  # every factor
    scopes: Integers  # of the component's factors, as bit sets
    homes: Integers  # the bucket of each of them, which is the first to hold all of its scope
    neighbours: Integers  # as bit sets
    sizes: Floats  # of the buckets
    order: Integers
    parents: Integers  # the bucket that takes each one's message, or NONE


def new_tree(n_variables: int, n_factors: int) -> BucketTree:
    """Empty arrays that fit any component of a graph of this size."""
    variables, neighbours, order, parents = np.zeros((4, MOST_VARIABLES), np.int64)
    factors, scopes, homes = np.zeros((3, n_factors), np.int64)
    marks = np.zeros(n_variables, np.int64), np.zeros(n_factors, np.bool_)
    sizes = np.zeros(MOST_VARIABLES)
    return BucketTree(variables, factors, *marks, scopes, homes, neighbours, sizes, order, parents)


@inline
def holds(members: int, place: int) -> bool:
    """Whether a bit set has a variable."""
    return (members >> place) & 1 == 1


@routine
def find(graph: Graph, fixed: Integers, seed: int, tree: BucketTree) -> tuple[int, int]:
    """List a variable's component. Return its numbers of variables and factors, or NONE twice."""
    factors, links, n, m = graph.factors, graph.links, 1, 0
    tree.variables[0], tree.places[seed] = seed, 0
    for place in range(MOST_VARIABLES):
        if place == n:
            break
        v = tree.variables[place]
        for a in links.factors[links.starts[v] : links.starts[v + 1]]:
            if tree.is_reached[a]:
                continue
            scope = 0
            for u in factors.members[factors.starts[a] : factors.starts[a + 1]]:
                if fixed[u] == FREE and tree.places[u] == NONE:
                    if n == MOST_VARIABLES:
                        return NONE, NONE
                    tree.variables[n], tree.places[u], n = u, n, n + 1
                if fixed[u] == FREE:
                    scope |= 1 << tree.places[u]
            tree.is_reached[a], tree.factors[m], tree.scopes[m], m = True, a, scope, m + 1
    return n, m


@inline
def _size(states: States, tree: BucketTree, n: int, members: int) -> float:
    size = 1.0
    for place in range(n):
        size *= states.sizes[tree.variables[place]] if holds(members, place) else 1
    return size


@routine
def arrange(states: States, tree: BucketTree, n: int, m: int) -> tuple[float, float]:
    """Order greedily, the smallest bucket first. Return the work, and all the buckets' cells."""
    neighbours, sizes, left = tree.neighbours, tree.sizes, (1 << n) - 1
    for place in range(n):
        neighbours[place], tree.parents[place] = 1 << place, NONE
        for i in range(m):
            neighbours[place] |= tree.scopes[i] if holds(tree.scopes[i], place) else 0
        sizes[place] = _size(states, tree, n, neighbours[place])
    tree.homes[:m] = NONE
    work, n_cells = 0.0, 0.0
    for turn in range(n):
        own, least, n_terms = 0, math.inf, 0
        for place in range(n):
            if holds(left, place) and sizes[place] <= least:
                own, least = place, sizes[place]
        tree.order[turn], left = own, left - (1 << own)
        for i in range(m):
            if tree.homes[i] == NONE and holds(tree.scopes[i], own):
                tree.homes[i], n_terms = own, n_terms + 1
        for place in range(n):
            if place == own or not holds(neighbours[place], own):
                continue
            if holds(left, place):
                neighbours[place] = (neighbours[place] | neighbours[own]) & left
                sizes[place] = _size(states, tree, n, neighbours[place])
            elif tree.parents[place] == NONE:
                tree.parents[place], n_terms = own, n_terms + 1
        work, n_cells = work + least * (_CELL_WORK + _TERM_WORK * n_terms), n_cells + least
    return work, n_cells
