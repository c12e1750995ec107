"""From an order of the variables to a program, and what it would cost.

A table waits in the *bucket* of its first variable. One with only counts waits in the *pool* until
the rest of a count arrives. A count's potential is applied as soon as its sum is complete.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers, int64
from ...._runtime.compiler import inline, kernel, routine
from ...._runtime.simd import padded
from ..._parts import Parts, incidence
from ..elimination import program as p
from ..elimination.program import MOST_AXES, NONE, Program
from . import shapes as s
from .counts import AXIS, TABLE, Counts, axis_of, is_lumped
from .shapes import FAILED, UNIT, Draft, Model, combine

_LEVELS = 64  # of a table's size, in bits
_FIRST_FORMS = 1 << 14
_MOST_TRIES = 8  # each with 8 times the room


class Written(NamedTuple):
    """The program is whole only if no part passed its limit."""

    program: Program
    costs: Floats  # for each part, in terms
    cells: Floats


class _Waiting(NamedTuple):
    positions: Integers  # of each variable in the order, or NONE
    buckets: Integers  # the first table of each variable's
    pool: Integers  # for each count
    roots: Integers  # for each part, the product of its finished tables
    potentials: Integers  # the first cell of each count's leaf
    levels: Integers  # the first table of each size, in the bucket at hand


def write(parts: Parts, order: Integers, counts: Counts, limits: Floats) -> Written:
    """Write the program for the parts whose limit is not 0."""
    layout, first = parts.layout, parts.layout.factors.first_count
    factors = parts.share(limits > 0).factors
    order = order if limits.all() else order[limits[parts.of_variable[order]] > 0]
    linked = factors[np.searchsorted(factors, first) :]
    linked = linked[counts.roles[linked - first] == AXIS]
    links = incidence(layout.factors, parts.is_free, linked)
    model = Model(layout.factors, layout.states, counts, links, linked)
    n_steps = 2 * order.size + factors.size
    leaves = np.empty((order.size + factors.size + 1, p.LEAF_COLUMNS), np.int64)
    n_axes = int(parts.sizes[factors].sum()) + 2 * n_steps + _FIRST_FORMS
    for scale in 8 ** np.arange(_MOST_TRIES):
        draft = Draft(
            np.empty((1 + factors.size + n_steps, s.TABLE_COLUMNS), np.int64),
            np.empty((scale * n_axes, 2), np.int32),
            np.empty((n_steps + 1, p.STEP_COLUMNS), np.int64),
            np.empty((scale * _FIRST_FORMS, p.FORM_COLUMNS), np.int64),
            np.full(s.KNOWN_FORMS, NONE),
            np.zeros(s.N_TALLIES, np.int64),
            np.zeros((len(parts), 2)),
            limits,
        )
        n, n_counts = layout.n_variables, counts.roles.size
        sizes = n, n, n_counts, len(parts), n_counts, _LEVELS
        waiting = _Waiting(*(np.full(size, NONE) for size in sizes))
        n_leaves = _write(model, draft, waiting, leaves, order, factors, parts.of_variable)
        if not draft.used[s.IS_FULL]:
            break
    steps, leaves = draft.steps[: draft.used[s.STEPS] + 1], leaves[: n_leaves + 1]
    program = Program(
        leaves,
        steps,
        draft.forms[: draft.used[s.FORMS]].copy(),
        parts.layout.states.levels,
        draft.tables[waiting.roots[waiting.roots >= 0], s.STEP],
        int(np.diff(leaves[:, p.START]).max(initial=1)),
        int(draft.used[s.MOST_CELL_TERMS]),
        int(steps[:-1, p.TERMS].max(initial=1)),
        int(steps[:-1, p.TERMS].sum()),
    )
    terms, cells = draft.costs.T
    return Written(program, terms + s.CELL_COST * cells, cells)


@kernel
def _write(
    model: Model,
    draft: Draft,
    waiting: _Waiting,
    leaves: Integers,
    order: Integers,
    factors: Integers,
    part_of: Integers,
) -> int:
    """Return how many leaves there are. The first are the variables', in order."""
    used = draft.used
    s.add_table(draft, 0, 1, 0, 0, NONE)
    used[s.CELLS] = 1
    for i, v in enumerate(order):
        waiting.positions[v] = i
        _add_leaf(draft, leaves, i, part_of[v], p.LOGITS, v, model.states.sizes[v])
    n_leaves = _add_factors(model, draft, waiting, leaves, order.size, factors, part_of)
    leaves[n_leaves, p.START] = used[s.CELLS]
    used[s.CELLS] = padded(used[s.CELLS])
    for i, v in enumerate(order):
        if not (used[s.IS_FULL] or s.is_over(draft, part_of[v])):
            _eliminate(model, draft, waiting, part_of[v], int64(v), leaves[i, p.START])
    draft.steps[used[s.STEPS], p.OUT] = used[s.CELLS]
    return n_leaves


@inline
def _add_leaf(
    draft: Draft, leaves: Integers, leaf: int, part: int, kind: int, source: int, size: int
) -> None:
    leaves[leaf, p.START], leaves[leaf, p.KIND] = draft.used[s.CELLS], kind
    leaves[leaf, p.SOURCE], leaves[leaf, p.USES] = source, 1
    draft.used[s.CELLS] += size
    draft.costs[part, 1] += size


@inline
def _add_factors(
    model: Model,
    draft: Draft,
    waiting: _Waiting,
    leaves: Integers,
    n_leaves: int,
    chosen: Integers,
    part_of: Integers,
) -> int:
    """Give each factor its leaf, and put the tables in their buckets."""
    factors, counts, axes = model.factors, model.counts, draft.axes
    shared, shared_leaf = NONE, NONE  # the offset of the last table with no fixed variable
    for a in chosen:
        c = a - factors.first_count
        is_table = c < 0 or counts.roles[c] == TABLE
        start = end = draft.used[s.AXES]
        size, part = 1, NONE
        for link in range(factors.starts[a], factors.starts[a + 1]):
            v = factors.members[link]
            if waiting.positions[v] != NONE:
                part = part_of[v]
                if not is_table:
                    break
                axes[end, s.SUBJECT], end, size = v, end + 1, size * model.states.sizes[v]
        if end - start > MOST_AXES:
            draft.costs[part, 0] = math.inf
        elif is_table:
            is_whole = end - start == factors.starts[a + 1] - factors.starts[a]
            leaf = shared_leaf if is_whole and factors.offsets[a] == shared else n_leaves
            if leaf == n_leaves:
                _add_leaf(draft, leaves, leaf, part, p.ENTRIES, a, size)
                n_leaves += 1
            else:
                leaves[leaf, p.USES] += 1
            if is_whole:
                shared, shared_leaf = factors.offsets[a], leaf
            _file(draft, waiting, s.add_table(draft, leaves[leaf, p.START], size, end, end, NONE))
        elif counts.roles[c] == AXIS:
            leaves[n_leaves, p.FIRST_TOTAL], size = axis_of(counts, c, counts.free_totals[c])
            kind = p.LUMPED_TOTALS if is_lumped(counts, c, counts.free_totals[c]) else p.TOTALS
            waiting.potentials[c] = draft.used[s.CELLS]
            _add_leaf(draft, leaves, n_leaves, part, kind, a, size)
            n_leaves += 1
    return n_leaves


@inline
def _n_variables(draft: Draft, table: int) -> int:
    return int(draft.tables[table, s.FIRST_COUNT] - draft.tables[table, s.FIRST_AXIS])


@inline
def _file(draft: Draft, waiting: _Waiting, table: int) -> None:
    """Put a table in its bucket."""
    start = draft.tables[table, s.FIRST_AXIS]
    first = draft.axes[start, s.SUBJECT]
    for k in range(start + 1, draft.tables[table, s.FIRST_COUNT]):
        if waiting.positions[draft.axes[k, s.SUBJECT]] < waiting.positions[first]:
            first = draft.axes[k, s.SUBJECT]
    draft.tables[table, s.NEXT], waiting.buckets[first] = waiting.buckets[first], table


@inline
def _set_pool(draft: Draft, waiting: _Waiting, table: int, value: int) -> None:
    """Put a value under each of a table's counts."""
    for k in range(draft.tables[table, s.FIRST_COUNT], draft.tables[table, s.END_AXIS]):
        waiting.pool[draft.axes[k, s.SUBJECT] - waiting.positions.size] = value


@inline
def _push(draft: Draft, levels: Integers, table: int) -> None:
    level = 0
    while draft.tables[table, s.N_CELLS] >> (level + 1):
        level += 1
    draft.tables[table, s.NEXT], levels[level] = levels[level], table


@inline
def _pop(draft: Draft, levels: Integers) -> int:
    """One of the smallest tables."""
    level = 0
    while levels[level] == NONE:
        level += 1
    table = levels[level]
    levels[level] = draft.tables[table, s.NEXT]
    return int(table)


@inline
def _eliminate(
    model: Model, draft: Draft, waiting: _Waiting, part: int, v: int, unary: int
) -> None:
    """Multiply a bucket's tables, the smallest first, and sum its variable out."""
    table, levels, n_tables, is_last = waiting.buckets[v], waiting.levels, 0, True
    while table != NONE:
        following, is_last = draft.tables[table, s.NEXT], is_last & (_n_variables(draft, table) < 2)
        _push(draft, levels, table)
        table, n_tables = following, n_tables + 1
    # Adding a variable to a partial sum is cheaper than convolving with its own message.
    for i in range(model.links.starts[v], model.links.starts[v + 1] if is_last else 0):
        table = waiting.pool[s.link_at(model, i)[0]]
        if table != NONE:
            _set_pool(draft, waiting, table, NONE)
            _push(draft, levels, table)
            n_tables += 1
    for left in range(max(2, n_tables), 1, -1):
        a = _pop(draft, levels) if n_tables > 0 else UNIT
        b = _pop(draft, levels) if n_tables > 1 else UNIT
        table = combine(
            model, draft, part, a, b, v if left == 2 else NONE, unary if left == 2 else 0
        )
        if table != FAILED and draft.tables[table, s.FIRST_COUNT] < draft.tables[table, s.END_AXIS]:
            table = _close_counts(model, draft, waiting, part, table)
        if table == FAILED:
            for level in range(_LEVELS):
                levels[level] = NONE
            return
        if left > 2:
            _push(draft, levels, table)
    if _n_variables(draft, table):
        _file(draft, waiting, table)
    elif draft.tables[table, s.FIRST_COUNT] < draft.tables[table, s.END_AXIS]:
        _set_pool(draft, waiting, table, table)
    elif waiting.roots[part] == NONE:
        waiting.roots[part] = table
    else:
        none, unit = int64(NONE), int64(UNIT)
        waiting.roots[part] = combine(model, draft, part, waiting.roots[part], table, none, unit)


@routine
def _close_counts(model: Model, draft: Draft, waiting: _Waiting, part: int, table: int) -> int:
    """Take in what the pool has for a table's counts, and sum out those that are complete."""
    tables, axes, n = draft.tables, draft.axes, waiting.positions.size
    k = tables[table, s.FIRST_COUNT]
    while k < tables[table, s.END_AXIS]:  # each new step uses up a count or a table of the pool
        subject = int64(axes[k, s.SUBJECT])
        other, missing = waiting.pool[subject - n], model.counts.free_totals[subject - n]
        missing -= axes[k, s.REACH]
        if not missing:
            other, unary = UNIT, waiting.potentials[subject - n]
        elif other != NONE and (
            not _n_variables(draft, table) or missing == _reach(draft, other, subject)
        ):
            _set_pool(draft, waiting, other, NONE)
            subject, unary = NONE, 0
        else:
            k += 1
            continue
        table = combine(model, draft, part, table, other, subject, unary)
        if table == FAILED:
            break
        k = tables[table, s.FIRST_COUNT]
    return table


@inline
def _reach(draft: Draft, table: int, subject: int) -> int:
    start, end = draft.tables[table, s.FIRST_COUNT], draft.tables[table, s.END_AXIS]
    return int(draft.axes[s.find_axis(draft.axes, start, end, subject), s.REACH])
