"""Improving a tree by simulated annealing over its rotations (Kalachev et al. 2021).

A rotation turns ((x, y), z) into ((x, z), y), which changes one table and the work of two steps.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics import random
from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.compiler import inline, kernel
from .._model.arrays import aranges
from .network import ONE, Structure
from .shapes import MOST_AXES, Shapes
from .tree import UNARY

MOVE_WORK = 90.0

_TERM_WORK, _CELL_WORK = 0.2, 9.0
_HOTTEST, _COLDEST = 1.0, 30.0  # inverse temperatures, for the logarithm of the two steps' work
_MOVES_AT_ONCE = 1 << 22  # keeps Ctrl-C prompt


class _Nodes(NamedTuple):
    """A binary tree, with the variables of each table."""

    children: Integers
    scopes: Integers
    lengths: Integers
    cells: Floats
    works: Floats


def without_unaries(tree: Integers, structure: Structure, n_frozen: int) -> tuple[Integers, int]:
    """Move each variable's logits to a leaf, so that later steps can be rotated freely.

    The first `n_frozen` steps stay. Return the tree, and the first step that may be rotated.
    """
    n_leaves, starts = structure.scope_starts.size - 1, structure.scope_starts
    steps, first = tree[:n_frozen].tolist(), n_leaves + n_frozen
    parents = np.zeros(n_leaves + len(tree), np.int64)
    parents[tree] = n_leaves + np.arange(len(tree))[:, None]
    for table in range(first - 1, 0, -1):  # now the frozen table that holds each
        parents[table] = parents[parents[table]] if parents[table] < first else table
    holders = np.zeros(structure.sizes.size, np.int64)
    leaves = np.repeat(np.arange(n_leaves), np.diff(starts))
    np.maximum.at(holders, structure.scopes, leaves * (leaves > structure.sizes.size))
    renamed = {ONE: ONE}
    for unary in tree[n_frozen:, UNARY][tree[n_frozen:, UNARY] != ONE].tolist():
        holder = int(parents[holders[unary - 1]]) if holders[unary - 1] else unary
        steps.append([renamed.get(holder, ONE if holder == unary else holder), ONE, unary])
        renamed[holder] = n_leaves + len(steps) - 1
    n_fixed = len(steps)
    for table, (a, b, unary) in enumerate(tree[n_frozen:].tolist(), first):
        lone = unary if unary != ONE and not holders[unary - 1] else ONE
        product, *others = [t for t in (renamed.get(t, t) for t in (a, b, lone)) if t != ONE]
        for other in others:
            steps.append([product, other, ONE])
            product = n_leaves + len(steps) - 1
        renamed[table] = product
    return np.array(steps, np.int32), n_fixed


def anneal(shapes: Shapes, sizes: Integers, n_fixed: int, n_sweeps: int, seed: int) -> Integers:
    """Rotate the steps from `n_fixed` on. An even seed starts warm, and an odd one hot."""
    tree, n_leaves = shapes.tree, shapes.sizes.size - len(shapes.tree)
    products = n_leaves + np.arange(n_fixed, len(tree))
    operands = tree[n_fixed:, :UNARY]
    tables = np.append(np.sort(operands[operands < n_leaves + n_fixed]), products)
    starts, first = shapes.axis_starts[tables], tables.size - products.size
    lengths = shapes.axis_starts[tables + 1] - starts
    scopes = np.zeros((tables.size, MOST_AXES), np.int32)
    scopes[np.arange(MOST_AXES) < lengths[:, None]] = shapes.axes["variable"][
        aranges(starts, lengths)
    ]
    children = np.zeros((tables.size, 2), np.int64)
    children[first:] = np.searchsorted(tables, operands)
    nodes = _Nodes(children, scopes, lengths, shapes.sizes[tables], np.zeros(tables.size))
    schedule = np.geomspace(_HOTTEST * (1 if seed % 2 else 4), _COLDEST, n_sweeps)
    chunks = np.array_split(schedule, 1 + n_sweeps * tables.size // _MOVES_AT_ONCE)
    for chunk, inverse_temperatures in enumerate(chunks):
        marks, key = np.zeros(sizes.size, np.uint8), np.uint64(seed << 32 | chunk)
        _sweep(nodes, first, sizes.astype(np.float64), marks, inverse_temperatures, key)
    order, pending, pairs = [], [tables.size - 1], children.tolist()
    while pending:
        if (node := pending.pop()) >= first:
            order.append(node)
            pending += pairs[node]
    tables[order[::-1]], tree = products, tree.copy()
    tree[n_fixed:, :UNARY] = tables[children[order[::-1]]]
    return tree


@inline
def _mark(nodes: _Nodes, node: int, marks: Integers, bit: int) -> None:
    for i in range(nodes.lengths[node]):
        marks[np.uint32(nodes.scopes[node, i])] ^= bit


@kernel
def _sweep(
    nodes: _Nodes, first: int, sizes: Floats, marks: Integers, schedule: Floats, key: np.uint64
) -> None:
    """Try one rotation at each node, at each temperature. Nodes before `first` are leaves."""
    children, scopes, cells, works = nodes.children, nodes.scopes, nodes.cells, nodes.works
    for node in range(first, len(children)):
        x, z = children[node, 0], children[node, 1]
        _mark(nodes, x, marks, 1)
        n_terms = cells[x]
        for v in scopes[z, : nodes.lengths[z]]:
            n_terms *= 1.0 if marks[v] else sizes[v]
        _mark(nodes, x, marks, 1)
        works[node] = _TERM_WORK * n_terms + _CELL_WORK * cells[node]
    for sweep, inverse_temperature in enumerate(schedule):
        stream = random.stream_of(key, 0, sweep)
        for top in range(first, len(children)):
            variate = 4 * random.uniform(stream, top)
            side, which = int(variate) & 1, int(variate) >> 1
            side = side if children[top, side] >= first else 1 - side
            middle, z = children[top, side], children[top, 1 - side]
            if middle < first:
                continue
            x, y = children[middle, which], children[middle, 1 - which]
            # A variable of x or z stays if y or the top has it.
            _mark(nodes, x, marks, 1)
            _mark(nodes, y, marks, 2)
            _mark(nodes, top, marks, 4)
            below, size, above, length = 1.0, 1.0, cells[y], 0
            for is_z in range(2):
                node = z if is_z else x
                for v in scopes[node, : nodes.lengths[node]]:
                    mark, n_states = marks[np.uint32(v)], sizes[np.uint32(v)]
                    is_new = not mark & is_z
                    stays = is_new & (mark > 1)
                    below = below * (n_states if is_new else 1)
                    size = size * (n_states if stays else 1)
                    above *= n_states if stays & (not mark & 2) else 1
                    length += stays
            lower = _TERM_WORK * below + _CELL_WORK * size
            upper = _TERM_WORK * above + _CELL_WORK * cells[top]
            ratio = (lower + upper) / (works[middle] + works[top])
            if length <= MOST_AXES and (
                ratio <= 1 or math.log(variate % 1) < -inverse_temperature * math.log(ratio)
            ):
                nodes.lengths[middle], length = length, 0
                for is_z in range(2):
                    node = z if is_z else x
                    for v in scopes[node, : nodes.lengths[node]]:
                        if marks[v] > 1 and not marks[v] & is_z:
                            scopes[middle, length], length = v, length + 1
                children[middle, 1 - which], children[top, 1 - side] = z, y
                cells[middle], works[middle], works[top] = size, lower, upper
            _mark(nodes, x, marks, 1)
            _mark(nodes, y, marks, 2)
            _mark(nodes, top, marks, 4)
