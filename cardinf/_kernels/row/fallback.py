"""What no route solved, for one row. Each function returns an anchor, perhaps an infeasible one."""

import numpy as np

from ..._runtime.compiler import allocating_routine, macro
from ..._runtime.simd import read_only
from ..chain import queries, trellis
from ..chain.forward_backward import ChainJob, make_buffers
from ..chain.queries import ANCHORS
from ..chain.trellis import MAX_FALLBACK_STEPS, Pruning
from ..common.rows import COLUMNS, FORM, HIGH, LOGITS, LOW, POTENTIAL, TABLE, Batch, Potential
from ..numerics.arrays import Floats, Integers
from ..scores import mode
from ..scores.log_partition import INFEASIBLE, Anchor, read_anchor

INDICES = COLUMNS + 2

_TOO_LONG = (
    f"no fast route can answer this row exactly, and the chain would take more than "
    f'{MAX_FALLBACK_STEPS:.0e} steps; only Cardinality(..., method="chain") runs it anyway'
)


@macro
def batch_of(x: Floats, f: Potential, indices: Integers) -> Batch:
    """A batch of one row, given room for `INDICES` numbers."""
    potential, lookup = indices[:COLUMNS], indices[COLUMNS:INDICES]
    potential[TABLE] = lookup[LOGITS] = lookup[POTENTIAL] = 0
    potential[LOW], potential[HIGH], potential[FORM] = f.low, f.high, f.form
    logits, tables = read_only(np.expand_dims(x, 0)), np.expand_dims(f.table, 0)
    return Batch(logits, tables, np.expand_dims(potential, 0), np.expand_dims(lookup, 0))


@allocating_routine
def _ranking(x: Floats) -> Integers:
    return np.argsort(x, kind="mergesort")  # numba's quicksort can take quadratic time


@allocating_routine
def _mode_of(ranked: Floats, f: Potential, for_sums: np.bool_) -> Floats:
    """A literal flag would compile this once for each value."""
    modes = np.empty((1, 3))
    mode.modes(batch_of(ranked, f, np.empty(INDICES, np.int64)), bool(for_sums), modes)
    return modes


@allocating_routine
def _job_for(x: Floats, f: Potential, modes: Floats) -> ChainJob:
    batch, pruning = batch_of(x, f, np.empty(INDICES, np.int64)), Pruning(True, True)
    sizes = np.empty((1, 2), np.int64)
    is_on, spans = np.empty(x.size, np.bool_), np.empty((x.size + 1, 2), np.int64)
    trellis.measure(batch, modes, pruning, is_on, spans, sizes)
    if sizes[0, 0] > MAX_FALLBACK_STEPS:
        raise ValueError(_TOO_LONG)
    return ChainJob(batch, modes, pruning, make_buffers(x.size, sizes[0, 1], True))


@allocating_routine
def sum_product(code: int, x: Floats, f: Potential, needs_total: bool, out: Floats) -> Anchor:
    """Write one of the chain's `per_unit` results, or nothing for ANCHORS."""
    modes, nothing = _mode_of(x[_ranking(x)], f, np.bool_(True)), np.empty((1, 0))
    if modes[0, 1] != INFEASIBLE:
        job = _job_for(x, f, modes)
        if code != ANCHORS:
            queries.per_unit(job, np.expand_dims(out, 0), code, nothing)
        if needs_total:
            queries.totals(job, modes, ANCHORS, nothing)
    return read_anchor(modes, 0)


@allocating_routine
def max_product(x: Floats, f: Potential, out: Floats) -> Anchor:
    """Write the max-product messages, by sorting."""
    order = _ranking(x)
    ranked = x[order]
    modes = _mode_of(ranked, f, np.bool_(False))
    if modes[0, 1] != INFEASIBLE:
        messages = np.empty((1, x.size))
        mode.max_messages(
            batch_of(ranked, f, np.empty(INDICES, np.int64)), modes, np.empty((x.size, 2)), messages
        )
        for i in range(x.size):
            out[order[i]] = messages[0, i]
    return read_anchor(modes, 0)


@allocating_routine
def draw(x: Floats, f: Potential, key: np.uint64, out: Integers) -> None:
    """Fill `out[draw, 0]` for a feasible row."""
    job = _job_for(x, f, _mode_of(x[_ranking(x)], f, np.bool_(True)))
    queries.samples(job, out, key, np.zeros(1, np.int64), np.empty(len(out), np.int64))
