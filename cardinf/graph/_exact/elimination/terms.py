"""Listing the terms a·b·unary[s] of the cells of a step.

The innermost axes of a table make a *block*. Its terms are listed once, as a *pattern* that serves
every value of the outer axes, and every following step of the same form.
"""

from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Integers
from ...._runtime.compiler import inline, routine
from ..._model.arrays import step_of
from . import program as p
from .program import MOST_AXES, NONE, Program

# The columns of `Pattern.terms`: offsets into a, b and the unary.
IN_A, IN_B, STATE = range(3)
# The entries of `Pattern.held`: a form, its block, and the cells of it that are listed.
_FORM, _BLOCK, _FIRST_INNER, _FIRST, _END = range(5)

_LEAST_BLOCK = 256  # repays the divisions that find where it starts
_USUAL_TERMS = 1 << 17


class Pattern(NamedTuple):
    """The terms of the i-th listed cell are ``terms[starts[i]:starts[i + 1]]``."""

    starts: Integers
    terms: Integers
    held: Integers
    digits: Integers


def new_pattern(program: Program) -> Pattern:
    """Room for one thread's."""
    n_terms = program.most_cell_terms + min(program.most_step_terms, _USUAL_TERMS)
    return Pattern(
        np.zeros(n_terms + 1, np.int64),
        np.empty((n_terms + 1, 3), np.int64),
        np.full(_END + 1, NONE),
        np.empty(MOST_AXES + 1, np.int64),
    )


@inline
def seek(
    program: Program, step: int, cell: int, end: int, pattern: Pattern
) -> tuple[int, int, int, int]:
    """List the terms of some cells of a step, from `cell` to at most `end`.

    Return the cells that their offsets into a and b start from, the place of the first in the
    pattern, and how many are listed.
    """
    steps, forms, held = program.steps, program.forms, pattern.held
    head, a, b = steps[step, p.FORM], steps[step, p.A], steps[step, p.B]
    if head != held[_FORM]:
        _choose_block(forms, head, held)
    inner = cell - steps[step, p.OUT]
    if inner >= held[_BLOCK]:
        outer, inner = divmod(inner, held[_BLOCK])
        for row in range(held[_FIRST_INNER] - 1, head, -1):
            outer, digit = divmod(outer, forms[row, p.SIZE])
            a, b = a + digit * forms[row, p.A_STRIDE], b + digit * forms[row, p.B_STRIDE]
    if not held[_FIRST] <= inner < held[_END]:
        _list_terms(forms, program.levels, pattern, inner, min(held[_BLOCK], inner + end - cell))
    return a, b, inner - held[_FIRST], min(held[_END] - inner, end - cell)


@inline
def terms_of(pattern: Pattern, place: int) -> range:
    """Those of a listed cell."""
    return range(pattern.starts[np.uint64(place)], pattern.starts[np.uint64(place + 1)])


@inline
def _choose_block(forms: Integers, head: int, held: Integers) -> None:
    """It has all the counts, since their terms differ from cell to cell."""
    row, block = head + forms[head, p.N_AXES], 1
    while row > head and (
        row > head + forms[head, p.N_VARIABLE_AXES] or _may_grow(forms, row, block)
    ):
        row, block = row - 1, block * forms[row, p.SIZE]
    held[_FORM], held[_BLOCK], held[_FIRST_INNER] = head, block, row + 1
    held[_FIRST] = held[_END] = 0


@inline
def _may_grow(forms: Integers, row: int, block: int) -> bool:
    return block == 1 or block * forms[row, p.SIZE] <= _LEAST_BLOCK


@routine
def _list_terms(forms: Integers, levels: Integers, pattern: Pattern, first: int, end: int) -> None:
    """Of as many of these cells of the block as there is room for."""
    terms, digits, head, top = (
        pattern.terms,
        pattern.digits,
        pattern.held[_FORM],
        len(pattern.terms),
    )
    first_inner, last = pattern.held[_FIRST_INNER], head + forms[head, p.N_AXES]
    first_count, rest, a, b = head + forms[head, p.N_VARIABLE_AXES] + 1, first, 0, 0
    for row in range(last, first_inner - 1, -1):
        rest, digit = divmod(rest, forms[row, p.SIZE]) if rest else (0, 0)
        digits[row - head] = digit
        if row < first_count:
            a, b = a + digit * forms[row, p.A_STRIDE], b + digit * forms[row, p.B_STRIDE]
    n, cell, end = 0, first, min(end, first + top - 1)
    n_states, a_stride, b_stride = (
        forms[head, p.SIZE],
        forms[head, p.A_STRIDE],
        forms[head, p.B_STRIDE],
    )
    while cell < end and n + forms[head, p.CELL_TERMS] < top:
        for state in range(n_states):
            start, n = n, n + 1
            terms[start, IN_A], terms[start, IN_B] = a + state * a_stride, b + state * b_stride
            terms[start, STATE] = state
            for row in range(first_count, last + 1):
                step = step_of(levels, forms[row, p.WEIGHT], forms[row, p.TARGET], state)
                n = _convolve(forms, row, digits[row - head], step, terms, start, n)
        cell += 1
        pattern.starts[cell - first] = n
        for row in range(last, first_inner - 1, -1):
            move = 1 if digits[row - head] + 1 < forms[row, p.SIZE] else -digits[row - head]
            digits[row - head] += move
            if row < first_count:
                a, b = a + move * forms[row, p.A_STRIDE], b + move * forms[row, p.B_STRIDE]
            if move > 0:
                break
    pattern.held[_FIRST], pattern.held[_END] = first, cell


@inline
def _convolve(
    forms: Integers, row: int, digit: int, step: int, terms: Integers, start: int, end: int
) -> int:
    """Repeat some terms for each pair of partial sums that gives a digit. Return their end."""
    a_last, b_last = forms[row, p.A_SIZE] - 1, forms[row, p.B_SIZE] - 1
    least = digit - forms[row, p.SHIFT] - step
    is_open = forms[row, p.IS_LUMPED] and digit == forms[row, p.SIZE] - 1
    most, n, a, b = a_last + b_last if is_open else least, start, 0, 0
    if not (b_last or is_open):  # as all along a chain
        for t in range(start, end):
            terms[t, IN_A] += least * forms[row, p.A_STRIDE]
        return end if 0 <= least <= a_last else start
    for j in range(max(0, least - a_last), min(b_last, most) + 1):
        for i in range(max(0, least - j), min(a_last, most - j) + 1):
            to_a, to_b = i * forms[row, p.A_STRIDE] - a, j * forms[row, p.B_STRIDE] - b
            if n == start:  # the first pair moves the originals
                a, b = to_a, to_b
            for t in range(start, end):
                terms[n, IN_A], terms[n, IN_B] = terms[t, IN_A] + to_a, terms[t, IN_B] + to_b
                terms[n, STATE], n = terms[t, STATE], n + 1
    return n
