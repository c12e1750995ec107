"""The series route's solvers, in the precision of the logits."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import inline, kernel, routine, shared
from ..._runtime.simd import WIDTH, full, load, load_native, local_array, multiply_add, store
from ..common.route import Task, Traits, solver
from ..common.rows import FLAT, Batch, Cotangents, cotangent_of, logits_of, potential_of
from ..fourier.window import FULL_DEPTH, POLYNOMIAL_ERROR, depth_for
from ..numerics.arrays import LONGEST_COUNTED_ROW, Floats, copy_padded
from ..numerics.vector_math import EXP_LIMIT, log
from ..scores.log_partition import Anchor, write_anchor
from ..tilting.units import mode_surprisal, tilt_row
from . import spectrum as spectral
from .moments import MOST_TERMS, SERIES_SIZE, evaluate, sum_powers
from .spectrum import SPECTRUM_SIZE, Grid

_SHORTEST_ROW = 32  # shorter ones have too few uncertain units

_MORE_TERMS, _MOST_EXTRA_TERMS = 3, 6
_LEAST_RATIO = 0.1  # of a leave-one-out sum to Z; with so much variance they are all near 1


class Workspace(NamedTuple):
    """Padded rows, as many as a solver has room for."""

    x: Floats
    p: Floats
    u: Floats
    result: Floats
    cotangent: Floats


class Expansion(NamedTuple):
    """A row whose spectrum has been filled, unless it has no terms."""

    grid: Grid
    terms: int
    shift: float
    norm: float  # Σ probability·weight


_NO_EXPANSION = Expansion(Grid(0, 0, 0, 0), 0, 0.0, 0.0)


@shared
def _least_variance(depth: float) -> float:
    """With less variance in the count the series grow so long that another route is faster."""
    return 9.0 if depth < FULL_DEPTH else 13.0


@shared
def applies(traits: Traits) -> Any:
    """Bounds that leave room for enough variance, which is below the counts on and off."""
    n, least = traits.n, _least_variance(depth_for(traits.itemsize))
    has_room = (traits.high > least) & (n - traits.low > least) & (traits.low <= traits.high)
    return _SHORTEST_ROW <= n <= LONGEST_COUNTED_ROW and (traits.form == FLAT) & has_room


@shared
def cost(traits: Traits) -> Any:
    """Light passes over the units, and work on the frequencies, with more terms if few vary."""
    variance = np.maximum(
        np.minimum(np.minimum(traits.high, traits.n - traits.low), traits.n / 4), 1
    )
    return (1.7 * traits.n + 440 + 4000 / variance) * (1.0 if traits.itemsize == 4 else 2.0)


@shared
def _scratch_size(traits: Traits, buffers: int) -> int:
    return buffers * simd.padded(traits.n)


@routine
def _make_workspace(batch: Batch, task: Task) -> Workspace:
    size = simd.padded(batch.logits.shape[1])
    own = simd.view_as(simd.aligned(task.scratch), batch.logits.dtype)
    return Workspace(
        own[:size],
        own[size : 2 * size],
        own[2 * size : 3 * size],
        own[3 * size : 4 * size],
        own[4 * size : 5 * size],
    )


@inline
def _terms_expected(variance: float, digits: float) -> int:
    """About how many terms bring the error to exp(-digits); fitted to normal logits."""
    return int(digits / 6.5 + digits * digits / (3.7 * variance) + 0.8)


@routine
def _expand(
    batch: Batch, task: Task, work: Workspace, row: int, order: int, spectrum: Floats
) -> Expansion:
    """Tilt a row and fill its spectrum, for derivatives of the marginals up to `order`."""
    f, depth = potential_of(batch, row), depth_for(batch.logits.itemsize)
    x, p, u, _, _ = work
    if task.solved[row]:
        return _NO_EXPANSION
    copy_padded(logits_of(batch, row), x, -math.inf)
    tilt = tilt_row(x, f, task.shifts[row], _least_variance(depth), p, u)
    if not tilt.variance >= _least_variance(depth):
        return _NO_EXPANSION
    task.shifts[row] = tilt.shift
    grid, moments = spectral.grid_for(tilt, f.low, f.high, depth), local_array(SERIES_SIZE)
    digits = depth - math.log(POLYNOMIAL_ERROR)
    expected = min(_terms_expected(tilt.variance, digits + 3 * order), MOST_TERMS)
    for terms in range(expected, min(expected + _MOST_EXTRA_TERMS, MOST_TERMS) + 1, _MORE_TERMS):
        sum_powers(u, p, u, terms, moments)
        error, slope_error, norm = spectral.mix(grid, tilt, moments, terms, spectrum)
        if (slope_error if order else error) <= math.exp(-digits):
            return Expansion(grid, terms, tilt.shift, norm)
    return _NO_EXPANSION


@routine
def _correct(work: Workspace, found: Expansion, spectrum: Floats) -> None:
    """Write each unit's (marginal - p) / u as the result."""
    series = local_array(SERIES_SIZE)
    spectral.marginal_series(spectrum, found.grid.frequencies, found.terms, series)
    evaluate(series, found.terms, work.p, work.u, work.result)


@inline
def _anchor_of(work: Workspace, found: Expansion) -> Anchor:
    excess = mode_surprisal(work.p, work.u) + math.log(found.norm)
    return Anchor(-found.shift, found.grid.heaviest, excess)


@solver(_scratch_size, buffers=3)
@kernel
def anchors(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """log Z, as an anchor."""
    spectrum, work = local_array(SPECTRUM_SIZE), _make_workspace(batch, task)
    for row in range(task.start, task.stop):
        found = _expand(batch, task, work, row, 0, spectrum)
        if found.terms:
            task.solved[row] = True
            write_anchor(out, row, _anchor_of(work, found))


@solver(_scratch_size, buffers=4)
@kernel
def marginals(batch: Batch, task: Task, out: Floats, anchors: Floats | None) -> None:
    """P(h_j = 1)."""
    _, p, u, result, _ = work = _make_workspace(batch, task)
    spectrum, n = local_array(SPECTRUM_SIZE), out.shape[1]
    for row in range(task.start, task.stop):
        found = _expand(batch, task, work, row, 0, spectrum)
        if not found.terms:
            continue
        _correct(work, found, spectrum)
        task.solved[row] = True
        for first in range(0, n, WIDTH):
            j = min(first, n - WIDTH)  # the last vector overlaps the one before
            marginal = multiply_add(load_native(result, j), load_native(u, j), load_native(p, j))
            store(out, row * n + j, simd.minimum(simd.maximum(marginal, 0.0), 1.0))
        if anchors is not None:
            write_anchor(anchors, row, _anchor_of(work, found))


@solver(_scratch_size, buffers=4)
@kernel
def messages(batch: Batch, task: Task, out: Floats, anchors: Floats | None) -> None:
    """The log-odds sent to each unit: the shift, and the change that the window makes to them."""
    _, p, _, result, _ = work = _make_workspace(batch, task)
    spectrum, n = local_array(SPECTRUM_SIZE), out.shape[1]
    for row in range(task.start, task.stop):
        found = _expand(batch, task, work, row, 0, spectrum)
        if not found.terms:
            continue
        _correct(work, found, spectrum)
        least = simd.full_like(p, math.inf)
        for first in range(0, n, WIDTH):
            j = min(first, n - WIDTH)
            correction = load_native(result, j) * 4.0
            off = 1.0 - load_native(p, j) * correction
            least = simd.minimum(simd.minimum(off + correction, off), least)
            store(out, row * n + j, log((off + correction) / off) + found.shift)
        task.solved[row] = simd.smallest(least) >= _LEAST_RATIO
        if anchors is not None:
            write_anchor(anchors, row, _anchor_of(work, found))


@solver(_scratch_size, buffers=4)
@kernel
def entropies(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """The anchor's excess, less the mean log weight of the unlikelier states and of the count."""
    work = _make_workspace(batch, task)
    x, p, u, result = work[:4]
    spectrum = local_array(SPECTRUM_SIZE)
    for row in range(task.start, task.stop):
        found = _expand(batch, task, work, row, 0, spectrum)
        if not found.terms:
            continue
        _correct(work, found, spectrum)
        surprise = full(0.0)
        for j in range(0, x.size, WIDTH):
            on, tilted = load_native(p, j), load_native(x, j) + found.shift
            tilted = simd.minimum(simd.maximum(tilted, -EXP_LIMIT), EXP_LIMIT)
            rare = simd.absolute(tilted) / (simd.maximum(on, 1.0 - on) * 4.0)  # times |tilted| / u
            surprise += simd.widen((rare - tilted * load_native(result, j)) * load_native(u, j))
        fall = spectral.mean_fall(found.grid, found.shift, spectrum)
        task.solved[row] = True
        out[row, 0] = _anchor_of(work, found).excess + simd.total(surprise) + fall


@routine
def _normalise(values: Floats, out: Floats) -> float:
    """Write the values divided by their largest magnitude, and return that scale."""
    sizes, last = full(1e-300), values.size - WIDTH
    for j in range(0, values.size, WIDTH):
        sizes = simd.maximum(simd.absolute(load(values, min(j, last))), sizes)
    size = float(simd.largest(sizes))
    store(out, out.size - WIDTH, full(0.0))
    for j in range(0, values.size, WIDTH):
        store(out, min(j, last), load(values, min(j, last)) * (1 / size))
    return size


@solver(_scratch_size, buffers=5)
@kernel
def logit_gradients(batch: Batch, task: Task, out: Floats, g: Cotangents) -> None:
    """Cov·g, as the mean of the components' own variances plus the covariance between them."""
    spectrum, series = local_array(SPECTRUM_SIZE), local_array(SERIES_SIZE)
    within, p, u, between, own = work = _make_workspace(batch, task)
    n = out.shape[1]
    for row in range(task.start, task.stop):
        found = _expand(batch, task, work, row, 1, spectrum)
        frequencies, terms = found.grid.frequencies, found.terms
        if terms:
            task.solved[row] = True
            size = _normalise(cotangent_of(g, row), own)
            spectral.variance_series(spectrum, frequencies, terms, series)
            evaluate(series, terms, p, u, within)
            for j in range(0, p.size, WIDTH):
                store(between, j, load_native(own, j) * load_native(u, j))
            sum_powers(between, p, u, terms, series)
            spectral.weigh_by_deviation(spectrum, frequencies, terms, series)
            spectral.marginal_series(spectrum, frequencies, terms, series)
            evaluate(series, terms, p, u, between)
            for first in range(0, n, WIDTH):
                j = min(first, n - WIDTH)
                value = multiply_add(load(own, j), load(within, j), load(between, j))
                store(out, row * n + j, value * load(u, j) * size)
