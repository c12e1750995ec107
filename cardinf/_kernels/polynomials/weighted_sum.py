"""Sums of independent whole numbers, such as weighted units, in extended numbers.

Let g(c) be the weight of what is still to come, given a total of c so far. Summing a variable out
is g(c) ← Σ p(step)·g(c + step). Every term is positive, so the farthest tails keep their digits.
`cells` has a row for the mantissas of g and one for the exponents, and `WIDTH` zeros follow each g.
"""

import math

from ..._runtime import simd
from ..._runtime.compiler import kernel, routine
from ..._runtime.simd import WIDTH, full, load, store
from ..numerics import extended
from ..numerics.arrays import Floats, Integers
from ..numerics.compensated import SHRINK


@routine
def sum_out(cells: Floats, at: int, width: int, kept: int, terms: Floats, maximise: bool) -> None:
    """Sum one variable out of the g at `at`, in place, for the first `kept` of its totals.

    Each term is a step and an extended weight, and the steps ascend.
    """
    mantissas, exponents, n_terms = cells[0], cells[1], len(terms)
    for c in range(at, at + kept, WIDTH):
        while n_terms and c + terms[n_terms - 1, 0] >= at + width:
            n_terms -= 1
        peak, whole = full(-math.inf), full(0.0)
        for i in range(n_terms):
            peak = simd.maximum(peak, load(exponents, c + int(terms[i, 0])) + terms[i, 2])
        for i in range(0 if maximise else n_terms):
            there = c + int(terms[i, 0])
            term = load(mantissas, there) * terms[i, 1], load(exponents, there) + terms[i, 2]
            whole += extended.relative_to(term, peak)
        mantissa, exponent = extended.normalised(simd.maximum(whole, 1.0), peak)
        store(mantissas, c, mantissa)
        store(exponents, c, exponent)


@kernel
def add_multiples(cells: Floats, laws: Floats, stages: Integers, terms: Floats) -> None:
    """For each row, compute the law of Σ step·count over independent counts, by convolution.

    A stage is one count: its step, the slice of `laws` with its log-weights, and the number of
    values that the sum can then take. The law is stored reversed, ending just before the zeros, so
    that a convolution is a `sum_out`. `terms` is scratch.
    """
    for row in range(len(cells)):
        for step, start, stop, width in stages:
            n_terms, at = 0, cells.shape[2] - WIDTH - width
            for count, log_p in enumerate(laws[row, start:stop]):
                if log_p > -math.inf:
                    terms[n_terms, 0] = count * step
                    terms[n_terms, 1], terms[n_terms, 2] = extended.from_log(log_p * SHRINK)
                    n_terms += 1
            sum_out(cells[row], at, width, width, terms[:n_terms], False)
