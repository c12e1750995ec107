"""Backtracking from the root by one term of each step: backward sampling, or Viterbi decoding."""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics import random
from ...._kernels.numerics.arrays import Floats, Integers, int64
from ...._runtime.compiler import inline, kernel
from ..._model.arrays import running_starts
from ..._plan.tree import UNARY, A, B
from .leaves import Leaves
from .passes import planes_of
from .program import Program, offsets_of
from .semirings import MAXIMA, Planes, read, weight_of

_REMEMBERED = 256  # cells of a step, whose terms serve all the draws that pick them


class Traceback(NamedTuple):
    """The state of some draws as they are traced back from the root."""

    slots: Integers  # for each step, its place in `picks`
    picks: Integers  # (rows, slots, draws): the cell of a step's table that a draw has picked
    states: Integers  # (rows, variables, draws), as in `Decoding`
    first_row: int
    first_draw: int
    key: np.uint64
    ranks: Integers  # for the k best: how many better terms each step skips
    regrets: Floats  # (rows, steps): the score that skipping one more would lose


class Terms(NamedTuple):
    """A cache of the terms of some cells, so that draws that reach the same cell share them."""

    cells: Integers  # offsets into a, b and u
    weights: Floats
    known: Integers  # a cell, and the range of its terms


def new_terms(program: Program) -> Terms:
    """An empty cache that can hold the terms of any two cells of a program."""
    bodies, runs = program.bodies, program.runs
    before = running_starts(np.where(runs["out_stride"], 1, runs["length"]))
    most = (before[bodies["end_run"]] - before[bodies["first_run"]]) * bodies["n_summed"]
    size = 2 * int(most.max()) + 8 * _REMEMBERED
    known = np.empty((_REMEMBERED, 3), np.int64)
    return Terms(np.empty((size, 3), np.int32), np.empty(size), known)


def slots_of(tree: Integers, n_leaves: int) -> Integers:
    """Allocate `Traceback.picks` like registers: a step's slot is reused once it is traced."""
    slots = np.zeros(len(tree), np.int32)
    _assign_slots(tree, n_leaves, np.empty(len(tree) + 1, np.int32), slots)
    return slots


@kernel
def _assign_slots(tree: Integers, n_leaves: int, spare: Integers, slots: Integers) -> None:
    n_spare, n_slots = 0, 1
    for step in range(len(tree) - 1, -1, -1):
        spare[n_spare], n_spare = slots[step], n_spare + 1
        for side in range(2):
            if tree[step, side] >= n_leaves:
                if not n_spare:
                    spare[0], n_spare, n_slots = n_slots, 1, n_slots + 1
                slots[tree[step, side] - n_leaves], n_spare = spare[n_spare - 1], n_spare - 1


@inline
def list_terms(program: Program, step: int, cell: int, out: Integers, n: int) -> int:
    """Write the offsets into a, b and u of a cell's terms from row `n` on, and return their end."""
    body, runs, a, b = program.bodies[program.form_of[step]], program.runs, 0, 0
    inner = cell
    for i in range(body.first_loop, body.end_loop):
        loop = program.loops[i]
        turn = cell // loop.out % loop.size if loop.out else 0
        inner, a, b = inner - turn * loop.out, a + turn * loop.a, b + turn * loop.b
    row = 0 if inner < body.row_length else inner - inner % body.row_length
    first, end = body.first_run, body.end_run if row else body.first_run
    while first < end:
        middle = (first + end) // 2
        first, end = (middle + 1, end) if runs[middle].out < row else (first, middle)
    for block in range(body.n_summed):
        _, to_a, to_b = offsets_of(program, body, block)
        for i in range(first, body.end_run):
            run = runs[i]
            if run.out >= row + body.row_length:
                break
            turn = inner - run.out
            if 0 <= turn < (run.length if run.out_stride else 1):
                for t in range(turn, turn + 1 if run.out_stride else run.length):
                    out[n, A] = a + to_a + run.a + t * body.a_stride
                    out[n, B] = b + to_b + run.b + t * body.b_stride
                    out[n, UNARY], n = run.u + t * body.u_stride, n + 1
    return n


@kernel
def follow(
    program: Program,
    starts: Integers,
    leaves: Leaves,
    planes: Planes,
    semiring: int,
    traceback: Traceback,
    terms: Terms,
    first: int,
    end: int,
) -> None:
    """Take the draws back through some steps. Every row must allow a state."""
    tree, (cells, weights, known), n_leaves = program.tree, terms, starts.size - len(program.tree)
    for row in range(len(planes.shifts)):
        own, picks, states = planes_of(planes, row), traceback.picks[row], traceback.states[row]
        for step in range(end - 1, first - 1, -1):
            a, b, unary = tree[step, A], tree[step, B], tree[step, UNARY]
            stream = random.stream_of(traceback.key, traceback.first_row + row, step)
            n = weights.size
            picked, entries = picks[traceback.slots[step]], leaves.entries[starts[unary] :]
            in_a = picks[traceback.slots[max(0, a - n_leaves)]]
            in_b = picks[traceback.slots[max(0, b - n_leaves)]]
            is_variable = 0 < unary <= leaves.n_variables
            values = states[leaves.sources[unary] if is_variable else 0][traceback.first_draw :]
            for draw in range(picked.size):
                cell = picked[draw]
                i = cell & (_REMEMBERED - 1)
                if 2 * n > weights.size:  # half holds the terms of any cell
                    for place in range(
                        min(_REMEMBERED, program.bodies[program.form_of[step]].n_cells)
                    ):
                        known[place, 0] = -1
                    n = 0
                if known[i, 0] != cell:
                    known[i, 0], known[i, 1], whole = cell, n, 0.0
                    known[i, 2] = n = list_terms(program, step, cell, cells, n)
                    for t in range(known[i, 1], n):
                        at = (
                            starts[a] + cells[t, A],
                            starts[b] + cells[t, B],
                            starts[unary] + cells[t, UNARY],
                        )
                        weight = weight_of(own, semiring, starts[n_leaves + step] + cell, at)
                        weights[t] = whole = weight if semiring == MAXIMA else whole + weight
                if semiring == MAXIMA:
                    t, traceback.regrets[row, step] = _ranked(weights, n, traceback.ranks[step])
                else:
                    variate = random.uniform(stream, traceback.first_draw + draw)
                    t = _drawn(weights, known[i, 1], known[i, 2], variate)
                term = cells[np.uint32(t)]
                if a >= n_leaves:
                    in_a[draw] = term[A]
                if b >= n_leaves:
                    in_b[draw] = term[B]
                if is_variable:
                    values[draw] = entries[np.uint32(term[UNARY])]


@inline
def _drawn(running_sums: Floats, first: int, end: int, variate: float) -> int:
    """Draw a term, by bisection without branches, which a processor would mispredict."""
    level, size = variate * read(running_sums, end - 1), end - first
    while size > 1:
        half = size >> 1
        first += half & -int64(read(running_sums, first + half - 1) <= level)
        size -= half
    return first


@inline
def _ranked(scores: Floats, n: int, rank: int) -> tuple[int, float]:
    """The term of a given rank, and its lead over the next. The scores are overwritten."""
    chosen, best, second = 0, -math.inf, -math.inf
    for _ in range(rank + 1):
        best = second = -math.inf
        for t in range(n):
            second = max(second, min(best, scores[t]))
            chosen, best = t if scores[t] > best else chosen, max(best, scores[t])
        scores[chosen] = -math.inf
    return chosen, best - second
