"""Exact sampling in linear time: first the count, then a state with that count."""

import math

import numpy as np

from .compiler import inline, kernel, routine
from .completion import draw_state
from .fourier import FULL_DEPTH, invert
from .rows import Batch, Flags, Integers, Potential, copy_padded, logits_of, potential_of
from .streams import stream_of, uniform
from .tilt import Tilt, apply_shift, reaches, take_census
from .windows import cover, retilt, weigh
from .workspace import Workspace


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


@kernel
def samples(
    batch: Batch,
    work: Workspace,
    solved: Flags,
    out: Integers,
    key: np.uint64,
    first_task: int,
    places: Integers,
) -> None:
    """Fill `out[draw, row]` for the tasks from `first_task` on, which run row by row.

    `solved` has one entry per task, and `places` is a buffer of n + 1 indices.
    """
    task, end = first_task, first_task + solved.size
    while task < end:
        row, first_draw = task // out.shape[0], task % out.shape[0]
        n_draws = min(out.shape[0] - first_draw, end - task)
        f = potential_of(batch, row)
        copy_padded(logits_of(batch, row), work.x, -math.inf)
        n_windows, census = cover(f, work, FULL_DEPTH), take_census(work.x, out.shape[2])
        current, tilt, home = -1, Tilt(math.nan, 0.0, 0.0), Tilt(math.nan, 0.0, 0.0)
        for draw in range(first_draw, first_draw + n_draws):
            is_drawn = False
            if n_windows:
                stream = stream_of(key, row, draw)
                w = _pick_window(work, n_windows, uniform(stream, 0))
                if w != current:
                    _accumulate_counts(w, f, work)
                    current = w
                    tilt = home = apply_shift(work.x, work.windows[w].shift, work.p)
                count = _pick_count(w, work, uniform(stream, 1))
                # Always starting from the window's own tilt keeps a draw free of earlier ones.
                if reaches(home, count) and tilt.shift != home.shift:
                    apply_shift(work.x, home.shift, work.p)
                tilt = retilt(home, count, census, work)
                is_drawn = reaches(tilt, count) and draw_state(
                    work.p, count, stream, places, out[draw, row]
                )
            solved[task - first_task] = is_drawn
            task += 1
