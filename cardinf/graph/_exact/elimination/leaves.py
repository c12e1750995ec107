"""Between a query's arrays and the cells: parameters go in, and log Z and the beliefs come out.

Here `cells` is always (groups, planes, cells, lanes), where there may be just one lane.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics import compensated, extended, vector_math
from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.compensated import SHRINK, Sum
from ...._kernels.numerics.vector_math import LOG_2, LOG_2_HEAD, LOG_2_TAIL
from ...._runtime import simd
from ...._runtime.compiler import inline, kernel
from ...._runtime.simd import WIDTH
from ..._model.arrays import (
    FREE,
    NO_SLOTS,
    Factors,
    Parameters,
    States,
    entry_of,
    factors_in,
    logit_of,
    row_of,
    step_at,
    value_at,
)
from . import program as p
from .passes import ERRORS, EXPONENTS, LOGS, MANTISSAS, POSTERIORS
from .program import Program

# Up to here, logarithms keep their digits in an `Extended`.
HUGE = 1e12

_WHOLE = 2.0**50 * SHRINK  # beyond it a logarithm is only an exponent
_ROUNDER = 1.5 * 2.0**52


class Query(NamedTuple):
    """The rows from `first_row` to `end_row`. Spare lanes repeat the last."""

    factors: Factors
    states: States
    parameters: Parameters
    first_row: int
    end_row: int


class Centre(NamedTuple):
    """A state whose terms all become 0, and a factor for those that are then HUGE."""

    values: Integers
    inflation: float


NO_CENTRE = Centre(np.empty(0, np.int32), 1.0)


@inline
def _list_entries(
    query: Query, leaves: Integers, leaf: int, fixed: Integers, entries: Integers
) -> None:
    """The entry of its factor for each cell of a leaf."""
    factors, states, a = query.factors, query.states, leaves[leaf, p.SOURCE]
    entries[0], n = entry_of(factors, states, a, fixed), 1
    if leaves[leaf, p.KIND] != p.ENTRIES:
        entries[0] += leaves[leaf, p.FIRST_TOTAL]
        for i in range(1, leaves[leaf + 1, p.START] - leaves[leaf, p.START]):
            entries[i] = entries[0] + i
        return
    for link in range(factors.starts[a + 1] - 1, factors.starts[a] - 1, -1):
        v = factors.members[link]
        if fixed[v] == FREE:
            for state in range(states.sizes[v] - 1, -1, -1):
                step = step_at(states, link, state)
                for i in range(n):
                    entries[state * n + i] = entries[i] + step
            n *= states.sizes[v]


@kernel
def load(
    program: Program, query: Query, centre: Centre, cells: Floats, entries: Integers, scales: Floats
) -> None:
    """Write the leaves as compensated logarithms, each less its largest or its centre's.

    What is taken out goes to `scales`, a compensated sum for each row.
    """
    leaves, states, n_lanes = program.leaves, query.states, cells.shape[3]
    for place in range(len(cells) * n_lanes):
        row = min(query.first_row + place, query.end_row - 1)
        own, lane, scale = cells[place // n_lanes], place % n_lanes, (0.0, 0.0)
        factors = factors_in(query.factors, query.parameters, row)
        logits, fixed = row_of(query.parameters.logits, row), row_of(query.parameters.states, row)
        for leaf in range(len(leaves) - 1):
            start, end = leaves[leaf, p.START], leaves[leaf + 1, p.START]
            source, is_unary = leaves[leaf, p.SOURCE], leaves[leaf, p.KIND] == p.LOGITS
            if not is_unary:
                _list_entries(query, leaves, leaf, fixed, entries)
            top = -math.inf
            for i in range(end - start):
                value = SHRINK * (
                    logit_of(states, logits, source, i)
                    if is_unary
                    else value_at(factors, source, entries[i])
                )
                own[LOGS, start + i, lane], top = value, max(top, value)
            if centre.values.size and leaves[leaf, p.USES] == 1:
                top = SHRINK * (
                    logit_of(states, logits, source, centre.values[source])
                    if is_unary
                    else value_at(factors, source, entry_of(factors, states, source, centre.values))
                )
            top = top if top > -math.inf else 0.0
            for cell in range(start, end):
                value, error = compensated.two_sum(own[LOGS, cell, lane], -top)
                own[LOGS, cell, lane] = value * centre.inflation if value > HUGE * SHRINK else value
                own[ERRORS, cell, lane] = error if value > -math.inf else 0.0
            scale = compensated.add(
                scale, compensated.two_product(top, float(leaves[leaf, p.USES]))
            )
        own[LOGS, 0, lane] = own[ERRORS, 0, lane] = 0.0
        for cell in range(leaves[-1, p.START], program.steps[0, p.OUT]):
            own[LOGS, cell, lane] = own[ERRORS, cell, lane] = 0.0
        scales[place, 0], scales[place, 1] = scale


@kernel
def exponentiate(program: Program, cells: Floats) -> None:
    """Turn what `load` wrote into `Extended` numbers."""
    for group in range(len(cells)):
        mantissas, exponents = cells[group, MANTISSAS], cells[group, EXPONENTS]
        for at in range(0, program.steps[0, p.OUT] * cells.shape[3], WIDTH):
            shrunken = simd.load(exponents, at)
            is_usual = simd.absolute(shrunken) < _WHOLE
            value = simd.where(is_usual, shrunken, 0.0) * (1 / SHRINK)
            error = simd.where(is_usual, simd.load(mantissas, at), 0.0) * (1 / SHRINK)
            k = simd.multiply_add(value, 1 / LOG_2, _ROUNDER) - _ROUNDER
            rest = simd.fused_multiply_add(k, -LOG_2_HEAD, value) - k * LOG_2_TAIL + error
            mantissa, exponent = extended.normalised(vector_math.exp(rest), k * SHRINK)
            simd.store(mantissas, at, mantissa)
            simd.store(exponents, at, simd.where(is_usual, exponent, shrunken * (1 / LOG_2)))


@inline
def log_of(mantissa: float, exponent: float) -> Sum:
    """The logarithm of an `Extended` that is not zero."""
    rounded, error = compensated.two_product(exponent, LOG_2_HEAD)
    return compensated.two_sum(rounded, error + exponent * LOG_2_TAIL + math.log(mantissa) * SHRINK)


@kernel
def close(
    program: Program, cells: Floats, scales: Floats, log_z: Floats, distances: Floats
) -> None:
    """Write each row's log Z, and the farthest that a part's lies from the leaves' scales.

    That distance is infinite if no state is allowed. Unless it is HUGE, the posteriors are set.
    """
    n_lanes = cells.shape[3]
    for place in range(log_z.size):
        own, lane = cells[place // n_lanes], place % n_lanes
        whole, distance = (scales[place, 0], scales[place, 1]), 0.0
        for step in program.roots:
            cell = program.steps[step, p.OUT]
            exponent = own[EXPONENTS, cell, lane]
            if exponent == -math.inf:
                distance = math.inf
                break
            whole = compensated.add(whole, log_of(own[MANTISSAS, cell, lane], exponent))
            distance = max(distance, min(abs(exponent) / SHRINK * LOG_2, 1e300))
        log_z[place], distances[place] = compensated.value_of(whole), distance
        for step in program.roots[: program.roots.size if len(own) > POSTERIORS else 0]:
            own[POSTERIORS, program.steps[step, p.OUT], lane] = distance < HUGE


@kernel
def gather(
    program: Program,
    query: Query,
    cells: Floats,
    entries: Integers,
    of_logits: Floats,
    of_values: Floats,
) -> None:
    """Add the leaves' posteriors to the beliefs."""
    leaves, slots, n_lanes = program.leaves, query.states.slots, cells.shape[3]
    for row in range(query.first_row, query.end_row):
        group, lane = divmod(row - query.first_row, n_lanes)
        posteriors, fixed = cells[group, POSTERIORS], row_of(query.parameters.states, row)
        for leaf in range(len(leaves) - 1):
            start, source = leaves[leaf, p.START], leaves[leaf, p.SOURCE]
            size, whole = leaves[leaf + 1, p.START] - start, 0.0
            for i in range(size):
                whole += posteriors[start + i, lane]
            if not whole > 0 or leaves[leaf, p.KIND] == p.LUMPED_TOTALS:
                continue
            whole /= leaves[leaf, p.USES]  # so that rounding takes no probability past 1
            if leaves[leaf, p.KIND] != p.LOGITS:
                _list_entries(query, leaves, leaf, fixed, entries)
                offset = query.factors.offsets[source]
                for i in range(size):
                    of_values[row, offset + entries[i]] += posteriors[start + i, lane] / whole
            elif slots[source] == NO_SLOTS:
                of_logits[row, source] = posteriors[start + 1, lane] / whole
            else:
                for i in range(size):
                    of_logits[row, slots[source] + i] = posteriors[start + i, lane] / whole
