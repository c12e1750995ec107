"""The two passes: `collect` goes from the leaves to Z, and `distribute` back to the beliefs."""

import math
from typing import Any

from ...._kernels.numerics.arrays import Integers
from ...._runtime.compiler import inline, kernel
from ..._plan.tree import UNARY, A, B
from . import semirings
from .program import Program, offsets_of
from .semirings import EXTENDED, FLOATS, MAXIMA, Planes, Span, write


@inline
def planes_of(planes: Planes, row: int) -> Planes:
    """The planes of one row."""
    values, exponents, posteriors, shifts = planes
    return Planes(values[row], exponents[row], posteriors[row], shifts[row])


@inline
def _n_spans(body: Any, run: Any) -> int:
    """A span holds b and u fixed, so a run that moves along either has one for each term."""
    return int(run.length) if body.b_stride | body.u_stride else 1


@inline
def _span(body: Any, run: Any, starts: tuple[int, int, int, int], turn: int) -> Span:
    out, a, b, u = starts
    return Span(
        out + run.out + turn * run.out_stride,
        a + run.a + turn * body.a_stride,
        b + run.b + turn * body.b_stride,
        u + run.u + turn * body.u_stride,
        1 if body.b_stride | body.u_stride else run.length + 0,
        run.out_stride + 0,
        body.a_stride,
    )


@inline
def _starts(program: Program, starts: Integers, step: int, block: int) -> tuple[int, int, int, int]:
    tree = program.tree
    out, a, b = offsets_of(program, program.bodies[program.form_of[step]], block)
    return (
        starts[starts.size - len(tree) + step] + out,
        starts[tree[step, A]] + a,
        starts[tree[step, B]] + b,
        starts[tree[step, UNARY]],
    )


@kernel
def collect(
    program: Program, starts: Integers, planes: Planes, semiring: int, first: int, end: int
) -> None:
    """Fill the tables of some steps. `starts` gives each table's first cell."""
    for row in range(len(planes.shifts)):
        own = planes_of(planes, row)
        for step in range(first, end):
            body = program.bodies[program.form_of[step]]
            out = starts[starts.size - len(program.tree) + step]
            if body.is_short and semiring == FLOATS:
                runs = program.runs[body.first_run : body.end_run]
                at = _starts(program, starts, step, 0)
                own.shifts[step] = semirings.collect_short(own.values, runs, at, body.n_cells)
                continue
            for is_sum in range(semiring == FLOATS, 1 + (semiring != MAXIMA)):
                cells = own.values if is_sum else own.exponents
                for cell in range(out, out + body.n_cells):
                    write(cells, cell, 0.0 if is_sum else -math.inf)
                for block in range(body.n_blocks):
                    at = _starts(program, starts, step, block)
                    for i in range(body.first_run, body.end_run):
                        for turn in range(_n_spans(body, program.runs[i])):
                            span = _span(body, program.runs[i], at, turn)
                            if semiring == FLOATS:
                                semirings.add_floats(cells, span)
                            elif is_sum:
                                semirings.add_extended(cells, own.exponents, span)
                            else:
                                semirings.maximise(cells, span)
            own.shifts[step] = semirings.normalise(own, semiring, out, out + body.n_cells)


@kernel
def distribute(
    program: Program, starts: Integers, planes: Planes, semiring: int, first: int, end: int
) -> float:
    """Split each cell's posterior among its terms. Return the posterior of the raised cells."""
    raised = 0.0
    for row in range(len(planes.shifts)):
        own = planes_of(planes, row)
        for step in range(end - 1, first - 1, -1):
            body = program.bodies[program.form_of[step]]
            out = starts[starts.size - len(program.tree) + step]
            if body.is_short and semiring == FLOATS:
                runs = program.runs[body.first_run : body.end_run]
                at = _starts(program, starts, step, 0)
                raised += semirings.distribute_short(own, runs, at, body.n_cells, own.shifts[step])
                continue
            raised += semirings.divide(own, out, out + body.n_cells, own.shifts[step])
            for block in range(body.n_blocks):
                at = _starts(program, starts, step, block)
                for i in range(body.first_run, body.end_run):
                    for turn in range(_n_spans(body, program.runs[i])):
                        span = _span(body, program.runs[i], at, turn)
                        if semiring == EXTENDED:
                            semirings.distribute_span(own, EXTENDED, span)
                        else:
                            semirings.distribute_span(own, FLOATS, span)
    return raised
