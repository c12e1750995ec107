"""From an order of the variables to a tree of pairwise contractions.

A tree is an array with a row for each step: the tables `a` and `b` that it multiplies, and the
leaf of a variable whose logits it takes in, or `ONE`. Tables are numbered with the leaves first,
and then the result of each step. A variable is summed out as soon as no other table holds it.
"""

from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Integers, int64
from ..._runtime.compiler import inline, kernel
from .._model.arrays import running_starts
from .network import NONE, ONE, Structure
from .orders import Neighbours, tables_of

A, B, UNARY = range(3)


class _Forest(NamedTuple):
    """The trees so far, as a union-find over the tables."""

    steps: Integers
    parents: Integers  # or NONE for a root
    loose: Integers  # of a root: how many links to tables its variables have still to close
    used: Integers  # how many tables there are


def tree_of(
    structure: Structure, graph: Neighbours, order: Integers, totals_wait: bool = False
) -> Integers:
    """The tree of variable elimination in this order.

    A count's total is eliminated right after its last member, which joins all that its members
    touch. With `totals_wait`, the totals follow the whole order.
    """
    n_leaves, n, links = structure.scope_starts.size - 1, order.size, structure.links["total"]
    members = np.repeat(np.arange(structure.sizes.size), np.diff(structure.link_starts))
    missing = np.bincount(links - n, minlength=structure.counts.size)
    members, starts = 1 + members[np.argsort(links, kind="stable")], running_starts(missing)
    n_tables = 2 * n_leaves + structure.sizes.size
    forest = _Forest(
        np.empty((n_tables - n_leaves, 3), np.int32),
        np.full(n_tables, NONE, np.int32),
        np.zeros(n_tables, np.int32),
        np.array([n_leaves]),
    )
    forest.loose[:n_leaves] = np.diff(structure.scope_starts)
    pending, latest = np.flatnonzero(missing == 0) + n, np.full(missing.size, ONE)
    waiting = np.flatnonzero(missing * totals_wait)
    missing[waiting] += 1
    stack = np.concatenate([np.empty(missing.size, np.int64), pending, order, waiting + n])
    _eliminate(structure, graph, stack, starts, members, missing, latest, forest, totals_wait)
    return forest.steps[: forest.used[0] - n_leaves].copy()


@inline
def _root(forest: _Forest, table: int) -> int:
    parents, at = forest.parents, int64(table)
    while parents[at] != NONE:
        above = parents[parents[at]]
        parents[at] = parents[at] if above == NONE else above
        at = int64(parents[at])
    return int(at)


@inline
def _step(forest: _Forest, a: int, b: int, unary: int) -> int:
    table = forest.used[0]
    row = table - (forest.parents.size - len(forest.steps))
    forest.steps[row, A], forest.steps[row, B], forest.steps[row, UNARY] = a, b, unary
    forest.parents[a] = forest.parents[b] = forest.parents[unary] = table
    forest.parents[ONE], forest.loose[table] = NONE, forest.loose[a] + forest.loose[b]
    forest.used[0] += 1
    return int(table)


@inline
def _take(forest: _Forest, a: int, b: int, table: int) -> tuple[int, int]:
    """Add a table's tree to a product of two, whose last step is still to be written."""
    root = _root(forest, table)
    if root in (a, b):
        return a, b
    return (root, b) if a == ONE else (a if b == ONE else _step(forest, a, b, ONE), root)


@kernel
def _eliminate(
    structure: Structure,
    graph: Neighbours,
    stack: Integers,
    starts: Integers,
    members: Integers,
    missing: Integers,
    latest: Integers,
    forest: _Forest,
    totals_wait: bool,
) -> None:
    """Write the steps. `stack` has the order, with space in front for totals once complete."""
    n, at, one = graph.starts.size - 1, missing.size, int64(ONE)
    while at < stack.size:
        v, at, a, b = stack[at], at + 1, one, one
        tables = tables_of(graph, v) if v < n else graph.tables[:0]
        # The leaves go first, since they are small; but last if the others have sums to convolve.
        for is_second_pass in range(2):
            for table in tables:
                if is_second_pass or (forest.parents[table] == NONE) != totals_wait:
                    a, b = _take(forest, a, b, table)
        for i in range(starts[v - n] if v >= n else 0, starts[v - n + 1] if v >= n else 0):
            a, b = _take(forest, a, b, members[i])
        if v >= n and b != ONE:  # a total must be whole before its potential applies
            a, b = _step(forest, a, b, ONE), one
        is_last = forest.loose[a] + forest.loose[b] == tables.size
        for i in range(structure.link_starts[v], structure.link_starts[v + 1]):
            c = structure.links[i].total - n
            # To shift a finished partial sum is cheaper than to convolve it with a new one.
            if is_last and latest[c] != ONE and not forest.loose[_root(forest, latest[c])]:
                a, b = _take(forest, a, b, latest[c])
            latest[c], missing[c] = 1 + v, missing[c] - 1
            if not missing[c]:
                at -= 1
                stack[at] = n + c
        forest.loose[_step(forest, a, b, 1 + v)] -= tables.size
    a = b = one
    for table in range(1, forest.used[0]):
        if forest.parents[table] == NONE:
            a, b = _take(forest, a, b, table)
    if b != ONE:
        _step(forest, a, b, ONE)
