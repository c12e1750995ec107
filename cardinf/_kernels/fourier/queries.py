"""log Z, marginals, messages and entropy on the Fourier route."""

import math
from typing import Any

from ..._runtime import simd
from ..._runtime.compiler import inline, kernel, macro, routine, shared
from ..._runtime.simd import WIDTH, full, load, multiply_add, store, where
from ..common.route import Task, Traits, solver
from ..common.rows import GENERAL, Batch, Potential, logits_of, potential_of
from ..numerics.arrays import Flags, Floats, copy, copy_padded, fill
from ..numerics.vector_math import EXP_LIMIT, log, sigmoid
from ..scores.log_partition import Anchor, write_anchor
from ..tilting.units import mode_surprisal
from .cover import cover, neglected_mass, tolerance, visit, weigh
from .leave_one_out import write_corrections
from .mixture import ALLOWANCE, MARGIN, RARE, STATE_ROWS, marginals_at, mix_states, sum_error
from .window import FULL_DEPTH, depth_for, invert
from .workspace import Workspace, make_workspace, workspace_size

# Windows whose shifts differ by more cannot be added without overflow.
_LARGEST_DRIFT = 300.0


@shared
def applies(_: Traits) -> bool:
    """Any row may be tried."""
    return True


@shared
def cost(traits: Traits) -> Any:
    """A general table takes a search, and several windows."""
    return (16.0 * traits.n + 2500) * (1 + 3 * (traits.form == GENERAL))


@macro
def cover_row(
    batch: Batch, row: int, solved: Flags, work: Workspace, depth: float
) -> tuple[Potential, int]:
    """Open a row's windows, and return its potential and their number.

    That is 0 if it fails or was solved before; otherwise the row counts as solved from now on.
    """
    f, n_windows = potential_of(batch, row), 0
    if not solved[row]:
        copy_padded(logits_of(batch, row), work.x, -math.inf)
        n_windows = cover(f, work, depth)
        solved[row] = n_windows > 0
    return f, n_windows


@inline
def _anchor_of_cover(f: Potential, work: Workspace) -> Anchor:
    first = work.windows[0]
    own = first.excess
    if f.form != GENERAL:
        own = mode_surprisal(work.p, work.u) + math.log(first.norm)
    return Anchor(-first.shift, first.reference, own - math.log(first.share))


@solver(workspace_size, buffers=0)
@kernel
def anchors(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """log Z, as an anchor."""
    work = make_workspace(task.scratch, batch, task.start, task.stop)
    for row in range(task.start, task.stop):
        f, n_windows = cover_row(batch, row, task.solved, work, FULL_DEPTH)
        if n_windows:
            write_anchor(out, row, _anchor_of_cover(f, work))


@solver(workspace_size, buffers=STATE_ROWS)
@kernel
def marginals(batch: Batch, task: Task, out: Floats, anchors: Floats | None) -> None:
    """P(h_j = 1). The anchors are as precise as the logits."""
    work = make_workspace(task.scratch, batch, task.start, task.stop)
    depth = depth_for(batch.logits.itemsize)
    for row in range(task.start, task.stop):
        f, n_windows = cover_row(batch, row, task.solved, work, depth)
        if n_windows:
            mix_states(f, work, n_windows, depth)
            result, margin = work.units[RARE], full(math.inf)
            for j in range(0, result.size, WIDTH):
                store(result, j, marginals_at(work, j))
                margin = simd.minimum(load(work.units[MARGIN], j), margin)
            task.solved[row] = simd.smallest(margin) >= 0
            copy(result, out[row], out.shape[1])
            if anchors is not None:
                write_anchor(anchors, row, _anchor_of_cover(f, work))


@routine
def _mix_messages(f: Potential, work: Workspace, n_windows: int, n: int) -> bool:
    """Leave the messages in the first spare row, and say whether all are accurate.

    The two leave-one-out sums are added up under the first window's tilt. A message is the log
    of their ratio, so each must stand well above its own error.
    """
    corrections, on_sums, off_sums = work.units[0], work.units[1], work.units[2]
    on_errors, off_errors = work.units[3], work.units[4]
    fill(on_sums, 0.0)
    fill(off_sums, 0.0)
    lost_off, lost_on = neglected_mass(f, work, math.inf)
    fill(on_errors, max(lost_off, lost_on))
    fill(off_errors, max(lost_off, lost_on))
    shift = work.windows[0].shift
    for w in range(n_windows):
        window = visit(w, f, work)
        if abs(window.shift - shift) > _LARGEST_DRIFT:
            return False
        write_corrections(window, window.mix_re, window.mix_im, work.p, corrections)
        odds = math.exp(window.shift - shift)
        share = window.share
        error = sum_error(window, FULL_DEPTH)
        for j in range(0, corrections.size, WIDTH):
            p, twice_k = load(work.p, j), load(corrections, j) * 2.0
            q = sigmoid(-window.shift - load(work.x, j)) if w else 1.0 - p
            on_scale = multiply_add(q, odds, p) * share
            off_scale = on_scale * (1 / odds)
            store(on_sums, j, multiply_add(on_scale, 1.0 + q * twice_k, load(on_sums, j)))
            store(off_sums, j, multiply_add(off_scale, 1.0 - p * twice_k, load(off_sums, j)))
            store(on_errors, j, multiply_add(on_scale, error, load(on_errors, j)))
            store(off_errors, j, multiply_add(off_scale, error, load(off_errors, j)))
    for j in range(n, corrections.size):  # the padding needs no message
        on_sums[j] = off_sums[j] = math.inf
    allowed = ALLOWANCE * tolerance(n, FULL_DEPTH)
    margin = full(math.inf)
    for j in range(0, corrections.size, WIDTH):
        on, off = load(on_sums, j), load(off_sums, j)
        margin = simd.minimum(on * allowed - load(on_errors, j), margin)
        margin = simd.minimum(off * allowed - load(off_errors, j), margin)
        store(corrections, j, log(on / off) + shift)
    return bool(simd.smallest(margin) > 0)


@solver(workspace_size, buffers=5)
@kernel
def messages(batch: Batch, task: Task, out: Floats, anchors: Floats | None) -> None:
    """The log-odds sent to each unit."""
    work = make_workspace(task.scratch, batch, task.start, task.stop)
    for row in range(task.start, task.stop):
        f, n_windows = cover_row(batch, row, task.solved, work, FULL_DEPTH)
        if n_windows:
            task.solved[row] = _mix_messages(f, work, n_windows, out.shape[1])
            copy(work.units[0], out[row], out.shape[1])
            if anchors is not None:
                write_anchor(anchors, row, _anchor_of_cover(f, work))


@routine
def _window_entropy(w: int, f: Potential, work: Workspace) -> float:
    """-E[log p(h)] within a window, from terms that are all small where the entropy is."""
    window, corrections = visit(w, f, work), work.units[0]
    write_corrections(window, window.mix_re, window.mix_im, work.p, corrections)
    surprise = full(0.0)
    for j in range(0, corrections.size, WIDTH):
        tilted = load(work.x, j) + window.shift
        size = simd.minimum(simd.absolute(tilted), EXP_LIMIT)
        rare = sigmoid(size * -1.0)
        towards_rare = load(corrections, j) * where(tilted > 0.0, -2.0, 2.0)
        surprise = multiply_add(size * rare, multiply_add(1.0 - rare, towards_rare, 1.0), surprise)
    weigh(window, w, f, work)
    invert(window, window.phi_re, window.phi_im, work.pmf)
    mean_log_weight = 0.0
    for i in range(window.size):
        if work.weights[i] > 0:
            mean_log_weight += work.pmf[i] * work.weights[i] * math.log(work.weights[i])
    norm = float(window.norm)
    of_units = mode_surprisal(work.p, work.u) + float(simd.total(surprise))
    return of_units + math.log(norm) - mean_log_weight / norm


@solver(workspace_size, buffers=1)
@kernel
def entropies(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """The entropy in nats, as the one value in each row of `out`."""
    work = make_workspace(task.scratch, batch, task.start, task.stop)
    for row in range(task.start, task.stop):
        f, n_windows = cover_row(batch, row, task.solved, work, FULL_DEPTH)
        entropy = 0.0
        for w in range(n_windows):
            share = work.windows[w].share
            if share > 0:
                entropy += share * (_window_entropy(w, f, work) - math.log(share))
        if n_windows:
            out[row, 0] = max(0.0, entropy)
