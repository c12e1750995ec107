"""Forward-backward over cumulative counts, in log space, for any potential.

A layer holds one cell for each count after j units: the weight of the units so far (forward) or
of those to come and the potential (backward). A cell can also carry the mean of g·h or the
entropy of the paths that it sums. Backward layers are kept only at checkpoints and recomputed
in between, so memory is O(k√n).
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import inline, macro, routine, shared
from ..._runtime.simd import WIDTH, Lanes, full, load, padded, store
from ..common.rows import Batch, Potential, logits_of, potential_of
from ..numerics import extended
from ..numerics.arrays import Flags, Floats, Integers
from ..numerics.compensated import SHRINK
from ..numerics.extended import ZERO, Extended
from ..numerics.vector_math import log
from ..scores.log_partition import Anchor, read_anchor
from ..scores.weights import count_weight, shift_for, unit_weights
from .trellis import Ends, Pruning, lay_out

# What the cells carry.
NOTHING, MEAN, ENTROPY = range(3)
# The index of a layer's lowest count. The ghost cells on either side hold zero, or where states
# are merged, a copy of the edge's backward weight.
ORIGIN = 2

Cell: TypeAlias = tuple[Extended, Lanes]

_CELLS_KEPT_WHOLE = 1 << 14  # a chain this small stays in cache and is not recomputed


class Buffers(NamedTuple):
    """One thread's memory for the chain."""

    is_on: Flags  # the mode
    spans: Integers
    weights: Floats  # (n, 4): each unit's extended weights for off and on
    forward: Floats  # (2, 3, cells): mantissas, exponents and what is carried
    backward: Floats  # (checkpoints + stride, 3, cells)
    stride: int


class ChainJob(NamedTuple):
    """Feasible rows, and what the chain needs for them."""

    batch: Batch
    modes: Floats
    pruning: Pruning
    buffers: Buffers


class Chain(NamedTuple):
    """A row that has been laid out in the buffers."""

    f: Potential
    mode: Anchor
    ends: Ends
    step_down: Extended  # what the tilt multiplies a merged state by, one count lower
    step_up: Extended
    carries: int
    g: Floats  # if the cells carry a mean: what each unit adds when off, and then when on


@shared
def _shape(n: int, widest: int, revisits: bool) -> tuple[int, int, int]:
    cells = padded(widest + ORIGIN + 2) + 2 * WIDTH
    if not revisits:
        return 0, 2, cells
    stride = min(n + 1, max(int(math.sqrt(n)), _CELLS_KEPT_WHOLE // cells, 1))
    return stride, n // stride + 1 + stride, cells


def buffer_bytes(n: int, widest: int, revisits: bool) -> int:
    """About how much `make_buffers` allocates."""
    _, layers, cells = _shape(n, widest, revisits)
    return 24 * (layers + 2) * cells + 49 * n


@shared
def make_buffers(n: int, widest: int, revisits: bool) -> Buffers:
    """Allocate for rows of `n` units; checkpoints only if the query `revisits` layers."""
    stride, layers, cells = _shape(n, widest, revisits)
    return Buffers(
        np.empty(n, np.bool_),
        np.empty((n + 1, 2), np.int64),
        np.empty((n, 4)),
        np.empty((2, 3, cells)),
        np.empty((layers, 3, cells)),
        stride,
    )


@routine
def set_up(job: ChainJob, row: int, carries: int, g: Floats) -> Chain:
    """Lay out one row's states and weigh its units."""
    batch, mode, pruning, buffers = job.batch, read_anchor(job.modes, row), job.pruning, job.buffers
    x, f, shift = logits_of(batch, row), potential_of(batch, row), shift_for(mode)
    ends = lay_out(x, f, mode, pruning, buffers.is_on, buffers.spans)
    weights = buffers.weights
    for j in range(x.size):
        off, on = unit_weights(x[j], buffers.is_on[j], shift)
        weights[j, 0], weights[j, 1], weights[j, 2], weights[j, 3] = off[0], off[1], on[0], on[1]
    step_down, step_up = extended.from_log(shift * SHRINK), extended.from_log(-shift * SHRINK)
    return Chain(f, mode, ends, step_down, step_up, carries, g)


@inline
def weights_of(buffers: Buffers, j: int) -> tuple[Extended, Extended]:
    """The weights of unit j being off and on."""
    weights = buffers.weights
    return (weights[j, 0], weights[j, 1]), (weights[j, 2], weights[j, 3])


@inline
def read_cell(layer: Floats, i: int) -> Cell:
    """One cell of a layer."""
    return (layer[0, i], layer[1, i]), layer[2, i]


@inline
def _write_cell(layer: Floats, i: int, weight: Extended, carried: float) -> None:
    layer[0, i], layer[1, i], layer[2, i] = weight[0], weight[1], carried


@inline
def _load_cells(layer: Floats, i: int) -> Cell:
    size = layer.shape[1]
    return (load(layer, i), load(layer, size + i)), load(layer, 2 * size + i)


@inline
def _store_cells(layer: Floats, i: int, weight: Extended, carried: Lanes) -> None:
    size = layer.shape[1]
    store(layer, i, weight[0])
    store(layer, size + i, weight[1])
    store(layer, 2 * size + i, carried)


@inline
def _seal(layer: Floats, width: int) -> None:
    """Zero the ghost cells on either side of a layer's counts."""
    for i in range(ORIGIN):
        _write_cell(layer, i, ZERO, 0.0)
    _store_cells(layer, ORIGIN + width, (full(ZERO[0]), full(ZERO[1])), full(0.0))


@routine
def _absorb_unit(
    chain: Chain, buffers: Buffers, j: int, source: Floats, target: Floats, cells: tuple[int, ...]
) -> None:
    """target[i] = off·source[i + if_off] + on·source[i + if_on], for the weights of unit j."""
    start, stop, if_off, if_on = cells
    off, on = weights_of(buffers, j)
    for i in range(start, stop, WIDTH):
        a, a_carried = _load_cells(source, i + if_off)
        b, b_carried = _load_cells(source, i + if_on)
        weight, a_share, b_share = extended.add(extended.times(a, off), extended.times(b, on))
        carried = full(0.0)
        if chain.carries == MEAN:
            adds_off, adds_on = chain.g[j], chain.g[len(buffers.weights) + j]
            carried = a_share * (a_carried + adds_off) + b_share * (b_carried + adds_on)
        elif chain.carries == ENTROPY:
            carried = a_share * (a_carried - log(a_share)) + b_share * (b_carried - log(b_share))
        _store_cells(target, i, weight, carried)


@inline
def _merged_edges(chain: Chain, spans: Integers, j: int) -> tuple[bool, bool]:
    """Whether the lowest and the highest cell of layer j stand for the counts beyond too."""
    ends, remaining = chain.ends, spans.shape[0] - 1 - j
    return (
        ends.merges_bottom and spans[j, 0] == ends.bottom - remaining,
        ends.merges_top and spans[j, 1] == ends.top,
    )


@macro
def backward_layer(buffers: Buffers, j: int) -> Floats:
    """Where backward layer j is kept."""
    stride = buffers.stride
    if stride == 0:  # the query never looks back
        slot = j % 2
    elif j % stride:
        slot = j % stride
    else:
        slot = stride + j // stride
    layer: Floats = buffers.backward[slot]
    return layer


@routine
def run_backward(chain: Chain, buffers: Buffers, first: int, last: int) -> None:
    """Compute the backward layers from `last` down to `first`."""
    spans = buffers.spans
    for j in range(last, first - 1, -1):
        layer, low, width = backward_layer(buffers, j), spans[j, 0], spans[j, 1] - spans[j, 0] + 1
        if j == spans.shape[0] - 1:
            for i in range(width):
                _write_cell(layer, ORIGIN + i, count_weight(chain.f, low + i, chain.mode), 0.0)
        else:
            slide, later = low - spans[j + 1, 0], backward_layer(buffers, j + 1)
            cells = ORIGIN, ORIGIN + width, slide, slide + 1
            _absorb_unit(chain, buffers, j, later, layer, cells)
        _seal(layer, width)
        merges_bottom, merges_top = _merged_edges(chain, spans, j)
        if merges_bottom:
            weight, carried = read_cell(layer, ORIGIN)
            _write_cell(layer, ORIGIN - 1, extended.times(weight, chain.step_down), carried)
        if merges_top:
            weight, carried = read_cell(layer, ORIGIN + width - 1)
            _write_cell(layer, ORIGIN + width, extended.times(weight, chain.step_up), carried)


@inline
def restore_segment(chain: Chain, buffers: Buffers, start: int) -> int:
    """Make the backward layers after the checkpoint `start` available; return the last one.

    Segments are visited in order, and the first is still in place after a whole backward pass.
    """
    n = buffers.weights.shape[0]
    if start > 0:
        run_backward(chain, buffers, start + 1, min(start + buffers.stride - 1, n))
    return min(start + buffers.stride, n)


@inline
def start_forward(buffers: Buffers) -> None:
    """Write forward layer 0."""
    _write_cell(buffers.forward[0], ORIGIN, extended.ONE, 0.0)
    _seal(buffers.forward[0], 1)


@routine
def _fold(layer: Floats, source: int, target: int, step: Extended) -> None:
    (a, a_carried), (b, b_carried) = read_cell(layer, source), read_cell(layer, target)
    weight, a_share, b_share = extended.add(extended.times(a, step), b)
    _write_cell(layer, target, weight, a_share * a_carried + b_share * b_carried)


@routine
def step_forward(chain: Chain, buffers: Buffers, j: int) -> None:
    """Compute forward layer j + 1. Layer j is `buffers.forward[j % 2]`."""
    spans, earlier, layer = buffers.spans, buffers.forward[j % 2], buffers.forward[(j + 1) % 2]
    slide, width = spans[j + 1, 0] - spans[j, 0], spans[j + 1, 1] - spans[j + 1, 0] + 1
    cells = ORIGIN - 1, ORIGIN + width + 1, slide, slide - 1
    _absorb_unit(chain, buffers, j, earlier, layer, cells)
    merges_bottom, merges_top = _merged_edges(chain, spans, j + 1)
    if merges_bottom:
        _fold(layer, ORIGIN - 1, ORIGIN, chain.step_down)
    if merges_top:
        _fold(layer, ORIGIN + width, ORIGIN + width - 1, chain.step_up)
    _seal(layer, width)


@routine
def leave_out(chain: Chain, buffers: Buffers, j: int, state: int) -> Cell:
    """The weight of all other units and the potential when unit j is in `state`, and their mean."""
    spans, before, after = buffers.spans, buffers.forward[j % 2], backward_layer(buffers, j + 1)
    slide = spans[j, 0] - spans[j + 1, 0] + state
    weight, mean = (full(ZERO[0]), full(ZERO[1])), full(0.0)
    for i in range(ORIGIN, ORIGIN + spans[j, 1] - spans[j, 0] + 1, WIDTH):
        (a, a_mean), (b, b_mean) = _load_cells(before, i), _load_cells(after, i + slide)
        weight, old_share, new_share = extended.add(weight, extended.times(a, b))
        if chain.carries == MEAN:
            mean = old_share * mean + new_share * (a_mean + b_mean)
    exponent = simd.largest(weight[1])
    parts = extended.relative_to(weight, exponent)
    whole = max(simd.total(parts), 1.0)
    return (whole, exponent), simd.total(parts * mean) / whole
