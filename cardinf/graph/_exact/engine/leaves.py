"""The leaves of a contraction: loading them from the parameters, and reading off beliefs."""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics import compensated, extended, vector_math
from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._kernels.numerics.compensated import SHRINK
from ...._kernels.numerics.vector_math import LOG_2, LOG_2_HEAD, LOG_2_TAIL
from ...._runtime import simd
from ...._runtime.compiler import inline, kernel
from ...._runtime.simd import WIDTH
from ..._model.arrays import (
    NO_SLOTS,
    Factors,
    Parameters,
    States,
    aranges,
    entry_of,
    factors_in,
    logit_of,
    row_of,
    running_starts,
    step_at,
    value_at,
)
from ..._plan.network import Network, are_lumped, first_totals
from .passes import planes_of
from .semirings import FLOOR, Planes, largest_of, raised_in, read, write

_ROUNDER = 1.5 * 2.0**52


class Leaves(NamedTuple):
    """The distinct leaves. Leaf 0 is the constant, and the variables follow."""

    starts: Integers  # their first cells, and the end of the last
    sources: Integers  # a variable or a factor
    uses: Integers  # how many factors share each
    is_read: Flags  # whether its posteriors are beliefs that are wanted
    entries: Integers  # for each cell, its state or its factor's entry, without the fixed variables
    n_variables: int


class Inputs(NamedTuple):
    """The graph and a query's parameters, for the rows from `first_row` on."""

    factors: Factors
    states: States
    parameters: Parameters
    first_row: int


def leaves_of(network: Network, sizes: Integers) -> tuple[Leaves, Integers]:
    """The distinct leaves, and the first cell of every leaf. Equal tables share their cells."""
    layout, structure, n = network.layout, network.structure, network.variables.size
    first_table = 1 + structure.sizes.size
    uses = np.bincount(network.twins, minlength=network.twins.size)
    uses = np.concatenate([np.ones(first_table, np.int32), uses], dtype=np.int32)
    kept = np.flatnonzero(uses)
    sources = np.concatenate([[0], network.variables, network.counts, network.tables])[kept]
    starts, is_read = running_starts(sizes[kept]), np.ones(kept.size, np.bool_)
    is_read[0], is_read[1 + n : first_table] = False, ~are_lumped(structure.counts)
    if network.unread is not None:
        is_read[1 + n :] &= ~np.isin(sources[1 + n :], network.unread)
    entries = np.zeros(starts[-1], np.int32)
    firsts = np.concatenate([np.zeros(n, np.int64), first_totals(structure.counts)])
    entries[1 : starts[first_table]] = aranges(firsts, structure.sizes)
    if network.allowed is not None:
        allowed = network.allowed.copy()
        allowed[network.conditioned] = np.arange(allowed.shape[1]) == 0
        entries[1 : starts[1 + n]] = allowed.nonzero()[1]
    leaves = Leaves(starts, sources.astype(np.int32), uses[kept], is_read, entries, n)
    factors, own = layout.factors, sources[first_table:]
    lengths = factors.starts[own + 1] - factors.starts[own]
    members = factors.members[aranges(factors.starts[own], lengths)]
    _list_entries(leaves, first_table, factors, layout.states, network.unaries_of(members))
    return leaves, np.repeat(starts[:-1], leaves.uses)


@kernel
def _list_entries(
    leaves: Leaves, first_table: int, factors: Factors, states: States, unaries: Integers
) -> None:
    """Fill `entries` for the tables. `unaries` has each link's variable's leaf, or 0 if fixed."""
    starts, entries, end = leaves.starts, leaves.entries, 0
    for leaf in range(first_table, leaves.sources.size):
        a, start, n = leaves.sources[leaf], starts[leaf], 1
        end += factors.starts[a + 1] - factors.starts[a]
        for link in range(factors.starts[a + 1] - 1, factors.starts[a] - 1, -1):
            unary = unaries[end + link - factors.starts[a + 1]]
            size = starts[unary + 1] - starts[unary]
            for place in range(size - 1 if unary else -1, -1, -1):
                step = step_at(states, link, entries[starts[unary] + place])
                for i in range(n):
                    entries[start + place * n + i] = entries[start + i] + step
            n *= size


@kernel
def load(leaves: Leaves, inputs: Inputs, logs: Floats) -> None:
    """Write the leaves of each row as logarithms."""
    states = inputs.states
    parameters = inputs.parameters
    starts = leaves.starts
    entries = leaves.entries
    for place in range(len(logs)):
        row, own = inputs.first_row + place, logs[place]
        factors, fixed = factors_in(inputs.factors, parameters, row), row_of(parameters.states, row)
        logits, own[0] = row_of(parameters.logits, row), 0.0
        for leaf in range(1, 1 + leaves.n_variables):
            v = leaves.sources[leaf]
            for cell in range(starts[leaf], starts[leaf + 1]):
                write(own, cell, logit_of(states, logits, v, max(fixed[v], entries[cell])))
        for leaf in range(1 + leaves.n_variables, leaves.sources.size):
            a = leaves.sources[leaf]
            first = entry_of(factors, states, a, fixed)
            for cell in range(starts[leaf], starts[leaf + 1]):
                write(own, cell, value_at(factors, a, first + entries[cell]))


@kernel
def centre(starts: Integers, uses: Integers, logs: Floats, out: Floats) -> None:
    """Take each leaf's largest logarithm out of it, and write their sum for each row."""
    for place in range(len(logs)):
        own, whole = logs[place], (0.0, 0.0)
        for leaf in range(uses.size):
            top = largest_of(own, starts[leaf], starts[leaf + 1])
            if top > -math.inf:
                for cell in range(starts[leaf], starts[leaf + 1]):
                    write(own, cell, read(own, cell) - top)
                rounded, error = compensated.two_sum(whole[0], top * uses[leaf])
                whole = rounded, whole[1] + error
        out[place] = whole[0] + whole[1]


@kernel
def to_floats(values: Floats, end: int) -> None:
    """Exponentiate logarithms of at most 0 in place, raising tiny values to `FLOOR`."""
    for place in range(len(values)):
        for at in range(0, end, WIDTH):
            logs = simd.load(values[place], at)
            raised = simd.maximum(vector_math.exp(simd.maximum(logs, -300.0)), FLOOR)
            simd.store(values[place], at, simd.where(logs > -math.inf, raised, 0.0))


@kernel
def to_extended(values: Floats, exponents: Floats, end: int) -> None:
    """Convert logarithms, which lie in `exponents`, to extended numbers."""
    for place in range(len(values)):
        for at in range(0, end, WIDTH):
            logs = simd.load(exponents[place], at)
            value = simd.where(logs > -math.inf, logs, 0.0)
            k = simd.multiply_add(value, 1 / LOG_2, _ROUNDER) - _ROUNDER
            rest = simd.fused_multiply_add(k, -LOG_2_HEAD, value) - k * LOG_2_TAIL
            mantissa, exponent = extended.normalised(vector_math.exp(rest), k * SHRINK)
            simd.store(values[place], at, mantissa)
            simd.store(exponents[place], at, simd.where(logs > -math.inf, exponent, logs))


@kernel
def drop_raised(planes: Planes, end: int, raised: float) -> float:
    """Return the posterior of all raised cells, and zero the beliefs that it could explain."""
    for place in range(len(planes.shifts)):
        raised += raised_in(planes_of(planes, place), 0, end)
    for place in range(len(planes.shifts) if raised else 0):
        own = planes.posteriors[place]
        for cell in range(end):
            write(own, cell, read(own, cell) if read(own, cell) > 2 * raised else 0.0)
    return raised


@inline
def _scale(leaves: Leaves, leaf: int, posteriors: Floats) -> float:
    """What a leaf's posteriors are divided by, so that rounding takes no probability past 1."""
    whole = 0.0
    for cell in range(leaves.starts[leaf], leaves.starts[leaf + 1]):
        whole += read(posteriors, cell)
    return float(whole / leaves.uses[leaf]) if leaves.uses[leaf] and whole else 1.0


@kernel
def gather(
    leaves: Leaves, inputs: Inputs, posteriors: Floats, of_logits: Floats, of_values: Floats
) -> None:
    """Write the variables' beliefs, and add to the factors'."""
    states, starts, entries = inputs.states, leaves.starts, leaves.entries
    for place in range(len(posteriors)):
        row, own = inputs.first_row + place, posteriors[place]
        fixed = row_of(inputs.parameters.states, row)
        logits = of_logits[row]
        values = of_values[row]
        for leaf in range(leaves.sources.size):
            if not leaves.is_read[leaf]:
                continue
            source, whole = leaves.sources[leaf], _scale(leaves, leaf, own)
            if leaf > leaves.n_variables:
                first = inputs.factors.offsets[source] + entry_of(
                    inputs.factors, states, source, fixed
                )
                for cell in range(starts[leaf], starts[leaf + 1]):
                    at = first + entries[cell]
                    write(values, at, read(values, at) + read(own, cell) / whole)
                continue
            for cell in range(starts[leaf], starts[leaf + 1]):
                state, belief = max(fixed[source], entries[cell]), read(own, cell) / whole
                if states.slots[source] != NO_SLOTS:
                    write(logits, states.slots[source] + state, belief)
                elif state:
                    logits[source] = belief
