"""The cost model: the axes of each table of a tree, the loops of each step, and their work.

A step's *form* is its list of loops, which all the steps of a chain share. Work is counted in
operations of about a nanosecond, for both passes together.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers, int64
from ..._runtime.compiler import inline, kernel
from .network import NONE, ONE, Records, Structure, extent_of
from .tree import UNARY, A, B

MOST_AXES = 64

# `reach` counts the leaves that a variable's axis has taken in, or bounds a partial sum.
AXIS = np.dtype([(name, "i4") for name in ("variable", "reach", "low", "size")])
# `out`, `a`, `b` and `u` are strides, and `out` is 0 for a loop that is summed. If `a_size` is not
# 0, the loop convolves: cells i of a and j of b add to cell i + j + shift + step_of(stride, target,
# the state of u). Outer loops repeat the others, which are listed once as runs.
_STRIDES, _SUMS = ("out", "a", "b", "u"), ("a_size", "b_size", "shift", "stride", "target")
LOOP = np.dtype([(name, "i4") for name in ("size", *_STRIDES, *_SUMS, "is_lumped")])
# Its loops are `first` to `end`. `sparse_a` and `sparse_b` are as in `Structure.sparse`.
FORM = np.dtype(
    [(name, "i8") for name in ("first", "end", "along", "sparse_a", "sparse_b", "is_matrix")]
    + [(name, "f8") for name in ("n_cells", "n_terms", "work")]
)

_WIDTH, _KNOWN_FORMS = LOOP.itemsize // 4, 1 << 12
_MOST_CELLS = 2**31 - 1
_STEP_WORK, _CELL_WORK, _RUN_WORK, _VECTOR_WORK, _SCALAR_WORK = 50.0, 3.0, 7.0, 0.6, 1.6
_CALL_WORK, _MATRIX_WORK, _COPY_WORK, _BLAS_WORK = 60_000.0, 300.0, 6.0, 0.2
_AXES, _LOOPS, _FORMS = range(3)
_SHORTEST_VECTOR_RUN = 16


class Shapes(NamedTuple):
    """A tree with its shapes and costs. It is incomplete for a component past its work limit."""

    tree: Integers  # with the operand along which vectors run as `a`
    form_of: Integers  # each step
    forms: Records
    loops: Records
    sizes: Floats  # the cells of each table
    axis_starts: Integers  # of each table's axes, the outermost first
    axes: Records
    works: Floats  # of each component


class _Scratch(NamedTuple):
    used: Integers  # how many axes, loops and forms there are
    known: Integers  # forms, by their hash
    words: Integers  # the loops, as plain numbers
    places: Integers  # of each variable among the step's axes, or NONE
    merged: Records  # the step's axes
    strides: Records  # a loop for each
    stride_words: Integers
    owners: Integers  # the component of each table
    limits: Floats


def measure(structure: Structure, tree: Integers, components: Integers, limits: Floats) -> Shapes:
    """Measure a tree. `components` has each variable's and total's, `limits` their most work."""
    n_leaves, n = structure.scope_starts.size - 1, structure.sizes.size
    n_tables, room = n_leaves + len(tree), 4 * MOST_AXES
    shapes = Shapes(
        tree.copy(),
        np.zeros(len(tree), np.int32),
        np.zeros(room, FORM),
        np.empty(8 * room, LOOP),
        np.ones(n_tables),
        np.empty(n_tables + 1, np.int64),
        np.empty(structure.scopes.size + 2 * len(tree) + 8 * room, AXIS),
        np.zeros(limits.size),
    )
    scratch = _Scratch(
        np.array([structure.scopes.size, 0, 0]),
        np.full(_KNOWN_FORMS, NONE),
        shapes.loops.view(np.int32),
        np.full(n, NONE, np.int32),
        np.empty(room, AXIS),
        strides := np.empty(room, LOOP),
        strides.view(np.int32),
        np.zeros(n_tables, np.int32),
        limits,
    )
    scratch.owners[1 : 1 + n], step = components, 0
    while (step := _measure(structure, shapes, scratch, step)) < len(tree):
        arrays = zip((shapes.axes, shapes.loops, shapes.forms), scratch.used, strict=True)
        axes, loops, forms = (x if used + room < x.size else _grown(x) for x, used in arrays)
        shapes = shapes._replace(axes=axes, loops=loops, forms=forms)
        scratch = scratch._replace(words=loops.view(np.int32))
    return shapes._replace(forms=shapes.forms[: scratch.used[_FORMS]])


def _grown(array: Records) -> Records:
    grown = np.empty(4 * array.size, array.dtype)
    grown.view(np.int32)[: array.nbytes // 4] = array.view(np.int32)  # records are slow to copy
    return grown


@kernel
def _measure(structure: Structure, shapes: Shapes, scratch: _Scratch, first: int) -> int:
    """Measure the steps from `first` on. Return the step at which an array has to grow."""
    tree, used, owners = shapes.tree, scratch.used, scratch.owners
    n_leaves = structure.scope_starts.size - 1
    for leaf in range(0 if first else n_leaves):
        shapes.axis_starts[leaf], shapes.sizes[leaf] = structure.scope_starts[leaf], 1.0
        for i in range(structure.scope_starts[leaf], structure.scope_starts[leaf + 1]):
            axis, v = shapes.axes[i], structure.scopes[i]
            axis.variable, axis.reach, axis.low, axis.size = v, 1, 0, structure.sizes[v]
            shapes.sizes[leaf], owners[leaf] = shapes.sizes[leaf] * axis.size, owners[1 + v]
    for step in range(first, len(tree)):
        room = min(shapes.axes.size - used[_AXES], shapes.loops.size - used[_LOOPS])
        if room < scratch.merged.size or used[_FORMS] == shapes.forms.size:
            return step
        a, b, unary, out = tree[step, A], tree[step, B], tree[step, UNARY], n_leaves + step
        owners[out] = owner = max(owners[a], owners[b], owners[unary])
        shapes.axis_starts[out] = shapes.axis_starts[out + 1] = used[_AXES]
        if shapes.works[owner] > scratch.limits[owner] or shapes.works[owner] == math.inf:
            continue
        if _priority(structure, shapes, a, unary) < _priority(structure, shapes, b, unary):
            tree[step, A], tree[step, B] = b, a
        n_axes = _merge(structure, shapes, scratch, step)
        shapes.works[owner] += _write(structure, shapes, scratch, step, n_axes)
    return len(tree)


@inline
def _priority(structure: Structure, shapes: Shapes, table: int, unary: int) -> float:
    """The operand with the higher one becomes `a`: longer partial sums, or else more cells."""
    first_total, priority = structure.sizes.size - structure.counts.size, shapes.sizes[table]
    for i in range(shapes.axis_starts[table], shapes.axis_starts[table + 1]):
        if first_total <= shapes.axes[i].variable != unary - 1:
            priority += shapes.axes[i].size * 1e10
    return float(priority)


@inline
def _place(scratch: _Scratch, variable: int, n_axes: int) -> tuple[int, int]:
    """Where a variable's axis is among the step's, and how many there are now."""
    if scratch.places[variable] != NONE:
        return int64(scratch.places[variable]), n_axes
    axis, loop = scratch.merged[n_axes], scratch.strides[n_axes]
    scratch.places[variable], axis.variable, axis.reach, axis.low = n_axes, variable, 0, 0
    loop.out = loop.a = loop.b = loop.u = loop.a_size = loop.b_size = 0
    loop.shift = loop.stride = loop.target = loop.is_lumped = 0
    return n_axes, n_axes + 1


@inline
def _merge(structure: Structure, shapes: Shapes, scratch: _Scratch, step: int) -> int:
    """List the axes of the operands, the innermost first, and return how many there are."""
    n_axes, v = 0, shapes.tree[step, UNARY] - 1
    for side in range(2):
        table, stride = shapes.tree[step, side], 1
        for i in range(shapes.axis_starts[table + 1] - 1, shapes.axis_starts[table] - 1, -1):
            axis = shapes.axes[i]
            at, n_axes = _place(scratch, axis.variable, n_axes)
            loop = scratch.strides[at]
            if side == A:
                loop.a, loop.a_size = stride, axis.size
            else:
                loop.b, loop.b_size = stride, axis.size
            scratch.merged[at].reach += axis.reach
            loop.shift, stride = loop.shift + axis.low, min(stride * axis.size, _MOST_CELLS)
    if v == NONE:
        return n_axes
    at, n_axes = _place(scratch, v, n_axes)
    scratch.strides[at].u = 1
    scratch.merged[at].reach += 1
    for i in range(structure.link_starts[v], structure.link_starts[v + 1]):
        link = structure.links[i]
        if link.reach and n_axes < scratch.merged.size - 1:
            at, n_axes = _place(scratch, link.total, n_axes)
            loop = scratch.strides[at]
            loop.stride = link.stride
            loop.target = link.target
            loop.shift = loop.shift + link.origin
            scratch.merged[at].reach += link.reach
    return n_axes


@inline
def _rank(structure: Structure, axis: Any, loop: Any) -> int:
    """Partial sums lie innermost; then the axes of `a` alone, of `b` alone and of both.

    That is how a batch of matrix products gives its result. The summed axes come last.
    """
    if axis.variable >= structure.sizes.size - structure.counts.size:
        return 4 if loop.u else 0
    if axis.reach == structure.degrees[axis.variable]:
        return 4
    return 1 if not loop.b else 2 if not loop.a else 3


@inline
def _write(
    structure: Structure, shapes: Shapes, scratch: _Scratch, step: int, n_axes: int
) -> float:
    """Write a step's axes and its form, whose loops go from the innermost out. Return its work."""
    used, loops, out = scratch.used, shapes.loops, structure.scope_starts.size - 1 + step
    first = end = used[_LOOPS]
    n_cells, n_kept, first_total = 1.0, 0, structure.sizes.size - structure.counts.size
    for i in range(n_axes):
        scratch.places[scratch.merged[i].variable] = NONE
        n_kept += _rank(structure, scratch.merged[i], scratch.strides[i]) < 4
    if n_kept > MOST_AXES:
        return math.inf
    used[_AXES] = shapes.axis_starts[out + 1] = at = used[_AXES] + n_kept
    for rank in range(5):
        for i in range(n_axes):
            axis, loop = scratch.merged[i], scratch.strides[i]
            if _rank(structure, axis, loop) != rank:
                continue
            axis.size, convolves = structure.sizes[axis.variable], False
            if rank == 0:
                count = structure.counts[axis.variable - first_total]
                axis.low, axis.size = extent_of(count, axis.reach)
                convolves = loop.stride > 0 or min(loop.a_size, loop.b_size) > 0
                loop.is_lumped = convolves and count.is_open and count.high < axis.reach
            loop.size, loop.shift = axis.size, (loop.shift - axis.low) * convolves
            loop.a_size = max(1, loop.a_size) * convolves
            loop.b_size = max(1, loop.b_size) * convolves
            if rank < 4:
                at, loop.out, n_cells = at - 1, min(n_cells, _MOST_CELLS), n_cells * axis.size
                own = shapes.axes[at]
                own.variable = axis.variable
                own.reach = axis.reach
                own.low = axis.low
                own.size = axis.size
            if end > first and _continues(loops[end - 1], loop):
                loops[end - 1].size *= loop.size
            elif loop.size > 1 or convolves:
                for word in range(_WIDTH):
                    scratch.words[_WIDTH * end + word] = scratch.stride_words[_WIDTH * i + word]
                end += 1
    shapes.sizes[out] = n_cells
    shapes.form_of[step] = number = _form_for(structure, shapes, scratch, step, end)
    return float(shapes.forms[number].work)


@inline
def _continues(inner: Any, outer: Any) -> bool:
    """Whether two loops are one longer loop."""
    n = inner.size
    is_plain = not (inner.a_size | outer.a_size | inner.u | outer.u) and n * outer.size < 2**31
    return is_plain and (outer.out, outer.a, outer.b) == (n * inner.out, n * inner.a, n * inner.b)


@inline
def _form_for(structure: Structure, shapes: Shapes, scratch: _Scratch, step: int, end: int) -> int:
    """The form with the loops that were just written, which may be known already."""
    used, words, n_leaves = scratch.used, scratch.words, structure.sparse.size
    a, b, width = shapes.tree[step, A], shapes.tree[step, B], _WIDTH
    a_leaf, b_leaf = a if a < n_leaves else ONE, b if b < n_leaves else ONE
    sparse_a, sparse_b = structure.sparse[a_leaf], structure.sparse[b_leaf]
    first, code = used[_LOOPS], np.int64(sparse_a) + sparse_b
    for i in range(width * first, width * end):
        code += words[i] * (2 * (i - width * first) + 1) ** 2
    number, code = scratch.known[code % _KNOWN_FORMS], code % _KNOWN_FORMS
    form = shapes.forms[number]
    if number != NONE and form.end - form.first == end - first:
        differs = (form.sparse_a ^ sparse_a) | (form.sparse_b ^ sparse_b)
        for i in range(width * (end - first)):
            differs |= words[width * first + i] ^ words[width * form.first + i]
        if not differs:
            return int(number)
    scratch.known[code] = number = used[_FORMS]
    form, used[_FORMS], used[_LOOPS] = shapes.forms[number], number + 1, end
    form.first, form.end, form.sparse_a, form.sparse_b = first, end, sparse_a, sparse_b
    form.n_cells = shapes.sizes[n_leaves + step]
    density = float(structure.densities[a_leaf]) * structure.densities[b_leaf]
    _price(form, shapes.loops, density, shapes.sizes[a] + shapes.sizes[b])
    return int(number)


@inline
def _price(form: Any, loops: Records, density: float, n_read: float) -> None:
    """Estimate a form's work. That chooses its innermost loop, and whether it goes to BLAS."""
    n_terms, n_matrices, is_linked, is_plain = 1.0, 1.0, False, True
    for i in range(form.first, form.end):
        loop = loops[i]
        pairs = float(loop.a_size) * loop.b_size
        if not loop.is_lumped:
            pairs = min(pairs, float(loop.size) * min(loop.a_size, loop.b_size))
        n_terms *= pairs if loop.a_size else loop.size
        n_matrices *= loop.size if loop.out and loop.a and loop.b else 1
        is_linked, is_plain = is_linked or loop.stride > 0, is_plain and not (loop.a_size | loop.u)
    form.along, length, term_work = NONE, 1, _SCALAR_WORK
    for i in range(form.first, form.end):
        loop = loops[i]
        own = min(loop.size, loop.a_size) if loop.a_size else loop.size
        is_vector = loop.out == loop.a == 1 and (loop.a_size > 0 or not (loop.b | loop.u))
        may_run = (loop.out == 0 or (loop.out == 1 and i == form.first)) and not (
            loop.u and is_linked
        )
        if may_run and own > length and term_work != _VECTOR_WORK:
            form.along, length = i, own
            term_work = _VECTOR_WORK if is_vector and own >= _SHORTEST_VECTOR_RUN else _SCALAR_WORK
            term_work += _RUN_WORK / 2 * (not loop.a_size and (loop.b | loop.u) > 0)
    by_runs = n_terms * density * (term_work + _RUN_WORK / length)
    by_blas = _CALL_WORK + _MATRIX_WORK * n_matrices + _COPY_WORK * n_read + _BLAS_WORK * n_terms
    form.n_terms, form.is_matrix = n_terms, is_plain and by_blas < by_runs
    form.work = _STEP_WORK + _CELL_WORK * form.n_cells + (by_blas if form.is_matrix else by_runs)
