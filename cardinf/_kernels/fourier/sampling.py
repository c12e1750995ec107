"""Exact sampling in linear time: first the count, then a state with that count."""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.compiler import inline, kernel, macro, routine
from ..common.route import Task, solver
from ..common.rows import Batch, Potential, logits_of, potential_of
from ..numerics.arrays import Flags, Integers, copy_padded
from ..numerics.random import stream_of, uniform
from ..tilting.sampling import AllowedCounts, draw_state, proposal_for
from ..tilting.search import reaches
from ..tilting.summary import LogitSummary, summarise
from ..tilting.units import NO_TILT, tilt_units
from .cover import cover, retilt, weigh
from .window import FULL_DEPTH, invert
from .workspace import Workspace, make_workspace, workspace_size


class DrawRange(NamedTuple):
    """Consecutive draws of one row."""

    first: int
    solved: Flags
    out: Integers


@inline
def _pick_window(work: Workspace, n_windows: int, chance: float) -> int:
    for w in range(n_windows - 1, 0, -1):
        chance -= work.windows[w].share
        if chance < 0:
            return w
    return 0


@routine
def _accumulate_counts(w: int, f: Potential, work: Workspace) -> None:
    """Leave the running sum of the window's count weights in `work.pmf`."""
    window = work.windows[w]
    weigh(window, w, f, work)
    invert(window, window.phi_re, window.phi_im, work.pmf)
    mass = 0.0
    for i in range(window.size):
        if work.pmf[i] > window.noise:  # the rest cannot be told from an impossible count
            mass += work.pmf[i] * work.weights[i]
        work.pmf[i] = mass


@inline
def _pick_count(w: int, work: Workspace, chance: float) -> int:
    low, high = 0, work.windows[w].size - 1
    level = chance * work.pmf[high]
    while low < high:
        middle = (low + high) // 2
        if work.pmf[middle] > level:
            high = middle
        else:
            low = middle + 1
    return int(work.windows[w].first + low)


@macro
def _draw_by_count(
    f: Potential, summary: LogitSummary, work: Workspace, key: np.uint64, row: int, draws: DrawRange
) -> None:
    n_windows = cover(f, work, FULL_DEPTH)
    current, tilt, home = -1, NO_TILT, NO_TILT
    for i in range(draws.solved.size if n_windows else 0):
        stream = stream_of(key, row, draws.first + i)
        w = _pick_window(work, n_windows, uniform(stream, 0))
        if w != current:
            _accumulate_counts(w, f, work)
            current = w
            tilt = home = tilt_units(work.x, work.windows[w].shift, work.p, work.u)
        count = _pick_count(w, work, uniform(stream, 1))
        # Always starting from the window's own tilt keeps a draw free of earlier ones.
        if reaches(home, count) and tilt.shift != home.shift:
            tilt_units(work.x, home.shift, work.p, work.u)
        tilt = retilt(home, count, f, summary, work)
        if reaches(tilt, count):
            proposal = proposal_for(work.p, AllowedCounts(count, count, 0.0), work.units[0])
            draws.solved[i] = draw_state(proposal, stream, draws.out[draws.first + i, row])


@solver(workspace_size, buffers=1)
@kernel
def samples(batch: Batch, task: Task, out: Integers, key: np.uint64) -> None:
    """Fill `out[draw, row]`. Here the task counts draws, row after row."""
    per_row, at = out.shape[0], task.start
    work = make_workspace(
        task.scratch, batch, task.start // per_row, (task.stop - 1) // per_row + 1
    )
    while at < task.stop:
        row, first_draw = divmod(at, per_row)
        end = min(at + per_row - first_draw, task.stop)
        f, draws = potential_of(batch, row), DrawRange(first_draw, task.solved[at:end], out)
        if not draws.solved.all():
            copy_padded(logits_of(batch, row), work.x, -math.inf)
            _draw_by_count(f, summarise(work.x, out.shape[2]), work, key, row, draws)
        at = end
