"""A tree's steps compiled to strided loops, which every semiring executes alike.

A step multiplies two tables a and b, and perhaps a variable's logits u. A *run* is its innermost
loop: it adds a·b·u to the result, at evenly spaced cells of all four. Steps of one form (see
`shapes`) share a list of runs, which is repeated for each *block*, an iteration of the outer loops.
"""

from typing import Any, NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Flags, Integers
from ...._runtime.compiler import inline, kernel
from ...._runtime.simd import WIDTH
from ..._model.arrays import running_starts, step_of
from ..._plan.network import NONE, Network, Records
from ..._plan.shapes import Shapes

# Offsets into the four tables. The runs of a form are sorted by the row of the result.
RUN = np.dtype([(name, "i4") for name in ("out", "a", "b", "u", "length", "out_stride")])
# A row is `row_length` cells. The first `n_summed` blocks are those of one cell.
_RANGES = "first_run", "end_run", "first_loop", "end_loop", "n_blocks", "n_summed"
_SIZES = "n_cells", "row_length", "a_stride", "b_stride", "u_stride"
# A *short* step has a result that fits in one vector, and each of its runs covers all of that.
BODY = np.dtype([(name, "i8") for name in (*_RANGES, *_SIZES, "is_short")])

_RUNS_IN_BLOCK, _TERMS_IN_BLOCK, _MOST_SPARSE_TERMS = 256, 4096, 1 << 26


class Program(NamedTuple):
    """A tree with the loops of each step, as the passes execute it."""

    tree: Integers
    form_of: Integers
    bodies: Records  # of each form
    loops: Records  # the outer ones, with the summed first
    runs: Records


class _Listing(NamedTuple):
    forms: Records
    loops: Records
    is_inner: Flags
    levels: Integers
    supports: Flags  # of the sparse tables, end to end
    support_starts: Integers  # for a and b of each form, or NONE


def program_of(network: Network, shapes: Shapes) -> Program:
    """Compile a measured tree: list the runs of each form."""
    forms, supports = shapes.forms, network.supports
    loops, starts = shapes.loops[: forms["end"][-1]], np.full((forms.size, 2), NONE)
    for leaf, start in zip(supports, running_starts([*map(len, supports.values())]), strict=False):
        starts[np.stack([forms["sparse_a"], forms["sparse_b"]], axis=1) == leaf] = start
    starts[forms["n_terms"] > _MOST_SPARSE_TERMS] = NONE
    flags = np.concatenate([[True][:0], *supports.values()]).astype(np.bool_)
    is_inner, bodies = np.zeros(loops.size, np.bool_), np.zeros(forms.size, BODY)
    listing = _Listing(forms, loops, is_inner, network.layout.states.levels, flags, starts)
    _arrange(listing, bodies)
    runs = np.empty(bodies["end_run"].sum(), RUN)
    if (n_runs := _list_runs(listing, bodies, runs)) > runs.size:
        _list_runs(listing, bodies, runs := np.empty(n_runs, RUN))
    owners = np.repeat(np.arange(forms.size), bodies["end_run"] - bodies["first_run"])
    rows = owners << 32 | runs["out"][:n_runs] // bodies["row_length"][owners]
    runs = runs.take(rows.argsort(kind="stable"))
    is_partial = (runs["length"] != bodies["n_cells"][owners]) | (runs["out_stride"] != 1)
    is_short = (bodies["n_blocks"] == 1) & (bodies["a_stride"] == 1) & (bodies["n_cells"] <= WIDTH)
    is_short &= (bodies["b_stride"] | bodies["u_stride"]) == 0
    bodies["is_short"] = is_short & (np.bincount(owners, is_partial, forms.size) == 0)
    owners = np.repeat(np.arange(forms.size), forms["end"] - forms["first"])
    loops = loops[~is_inner]
    loops = loops[np.argsort(2 * owners[~is_inner] + (loops["out"] > 0), kind="stable")]
    return Program(shapes.tree, shapes.form_of, bodies, loops, runs)


@inline
def offsets_of(program: Program, body: Any, block: int) -> tuple[int, int, int]:
    """Where a block starts in the result, in a and in b."""
    out = a = b = 0
    for i in range(body.first_loop, body.end_loop):
        loop = program.loops[i]
        block, turn = block // loop.size, block % loop.size
        out, a, b = out + turn * loop.out, a + turn * loop.a, b + turn * loop.b
    return out, a, b


@inline
def _turns(loop: Any, is_along: bool) -> int:
    """By what factor an inner loop multiplies the number of runs."""
    if loop.a_size:
        return int(loop.b_size * (1 if is_along else loop.a_size))
    return int(1 if is_along else loop.size)


@kernel
def _arrange(listing: _Listing, bodies: Records) -> None:
    """Split each form's loops into inner and outer. `end_run` gets an estimate of its runs."""
    n_outer = 0
    for number in range(bodies.size):
        form, body, n_runs, length = listing.forms[number], bodies[number], 1, 1
        is_sparse = max(listing.support_starts[number, 0], listing.support_starts[number, 1]) >= 0
        body.first_loop, body.n_cells = n_outer, int(form.n_cells)
        body.n_blocks = body.n_summed = body.row_length = 1
        if form.along != NONE:
            loop = listing.loops[form.along]
            length, body.row_length = loop.size, loop.size if loop.out else 1
            body.a_stride, body.b_stride = loop.a, 0 if loop.a_size else loop.b
            body.u_stride = loop.u
        for priority in range(3):  # those that have to be inner, the summed, and the rest
            for i in range(form.first, form.end):
                loop = listing.loops[i]
                must = is_sparse or i == form.along or (loop.a_size | loop.u) > 0
                if priority != (0 if must else 2 if loop.out else 1):
                    continue
                more = n_runs * _turns(loop, i == form.along)
                if must or (more <= _RUNS_IN_BLOCK and n_runs * length < _TERMS_IN_BLOCK):
                    listing.is_inner[i], n_runs = True, more
                else:
                    body.n_blocks, n_outer = body.n_blocks * loop.size, n_outer + 1
                    body.n_summed *= 1 if loop.out else loop.size
        body.end_loop, body.end_run = n_outer, n_runs


@kernel
def _list_runs(listing: _Listing, bodies: Records, runs: Records) -> int:
    """Write as many runs as fit, and return how many there are in all."""
    n = 0
    for number in range(bodies.size):
        form, body, n_runs = listing.forms[number], bodies[number], 1
        body.first_run = n
        for i in range(form.first, form.end):
            n_runs *= _turns(listing.loops[i], i == form.along) if listing.is_inner[i] else 1
        for index in range(n_runs):
            out, a, b, u, least, is_live = _locate(listing, form, index)
            # The run goes from turn `first` to `end`. From `tail` on it adds to one cell.
            first, tail, end = 0, 1, 1
            if form.along != NONE:
                loop = listing.loops[form.along]
                end = loop.a_size or loop.size
                first, tail = max(0, -least), min(end, loop.size - least) * loop.out
                end = tail if loop.out and not loop.is_lumped else end
            for is_tail in range(2 * is_live):
                start, stop = (max(first, tail), end) if is_tail else (first, tail)
                while start < stop:
                    start, length = _nonzero_turns(listing, number, body, a, b, start, stop)
                    if length and n < runs.size:
                        run, cell = runs[n], min(least + start, body.row_length - 1)
                        run.out, run.a = out + cell, a + start * body.a_stride
                        run.b, run.u = b + start * body.b_stride, u + start * body.u_stride
                        run.length, run.out_stride = length, 1 - is_tail
                    n, start = n + (length > 0), start + length
        body.end_run = n
    return n


@inline
def _locate(listing: _Listing, form: Any, index: int) -> tuple[int, int, int, int, int, bool]:
    """A run's four offsets, its first cell within a row of the result, and whether it is kept."""
    out = a = b = u = least = 0
    is_live = True
    for convolves in range(2):  # a sum moves with the state of u, which has to be known by then
        for i in range(form.end - 1, form.first - 1, -1):
            loop = listing.loops[i]
            if not listing.is_inner[i] or (loop.a_size > 0) != convolves:
                continue
            n_turns = _turns(loop, i == form.along)
            index, turn = index // n_turns, index % n_turns
            in_a, in_b, cell = turn, turn, turn
            if convolves:
                in_a, in_b = turn // loop.b_size, turn % loop.b_size
                cell = (
                    in_a + in_b + loop.shift + step_of(listing.levels, loop.stride, loop.target, u)
                )
            a, b, u = a + in_a * loop.a, b + in_b * loop.b, u + turn * loop.u
            if i == form.along:
                least = cell
            else:
                is_live &= cell >= 0 and (cell < loop.size or loop.is_lumped > 0)
                out += min(cell, loop.size - 1) * loop.out
    return out, a, b, u, least, is_live


@inline
def _nonzero_turns(
    listing: _Listing, number: int, body: Any, a: int, b: int, start: int, stop: int
) -> tuple[int, int]:
    """The next range of a loop in which no sparse table is zero: its start and its length."""
    in_a, in_b = listing.support_starts[number, 0], listing.support_starts[number, 1]
    if in_a == NONE and in_b == NONE:
        return start, stop - start
    for turn in range(start, stop):
        is_zero = in_a != NONE and not listing.supports[in_a + a + turn * body.a_stride]
        if is_zero or (in_b != NONE and not listing.supports[in_b + b + turn * body.b_stride]):
            if turn > start:
                return start, turn - start
            start += 1
    return start, stop - start
