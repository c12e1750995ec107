"""Exact sampling in linear time: first the count, then a state with that count.

A unit with probability p behaves like a fair coin with probability 2·min(p, 1 - p), and
otherwise takes its likelier value. One try decides which units are coins. It is accepted in
proportion to the chance that the coins complete the count, and the heads are then a uniform
subset. The coins hold at least half of the count's variance, so the expected number of tries
stays bounded, where plain rejection needs 2.5 for every unit of standard deviation.
"""

import math

import numpy as np

from .compiler import inline, kernel, routine
from .fourier import FULL_DEPTH, invert
from .lanes import WIDTH, full, load, minimum, total
from .rows import Batch, Flags, Floats, Integers, Potential, copy_padded, logits_of, potential_of
from .streams import stream_of, uniform
from .tilt import Tilt, apply_shift, reaches, take_census
from .vector_math import LOG_2
from .windows import cover, retilt, weigh
from .workspace import Workspace

_COIN = 2  # beside 0 and 1
# A try succeeds at least once in 30, so running out has a chance below 1e-140.
_MAX_TRIES = 10_000
# Fewer coins than the acceptance rule allows for turn up with a chance of exp(-this), 1e-18.
_COIN_DEPTH = 41.5


@routine
def _log_ceiling(p: Floats) -> float:
    """An upper bound on the log-chance that the coins of a try give any one count."""
    rare = full(0.0)
    for j in range(0, p.size, WIDTH):
        on = load(p, j)
        rare += minimum(on, 1.0 - on)
    expected = 2 * total(rare)
    fewest = expected - math.sqrt(2 * _COIN_DEPTH * expected)
    return -0.5 * math.log(math.pi / 2 * fewest) if fewest >= 1 else 0.0


@routine
def _choose_coins(p: Floats, stream: np.uint64, position: int, state: Integers) -> tuple[int, int]:
    """Mark each unit off, on or a coin, and return how many are coins and how many on."""
    coins = on = 0
    for j in range(state.size):
        is_coin = uniform(stream, position + j) < 2 * min(p[j], 1 - p[j])
        is_on = (p[j] > 0.5) & ~np.bool_(is_coin)
        state[j] = _COIN * is_coin + is_on
        coins += is_coin
        on += is_on
    return coins, on


@routine
def _draw_state(
    p: Floats, count: int, stream: np.uint64, places: Integers, state: Integers
) -> bool:
    """Draw independent units given their count. Positions 0 and 1 of the stream are taken."""
    log_ceiling = _log_ceiling(p)
    position = 2
    for _ in range(_MAX_TRIES):
        coins, on = _choose_coins(p, stream, position, state)
        position += state.size + 1
        heads = count - on
        if not 0 <= heads <= coins:
            continue
        log_ways = math.lgamma(coins + 1) - math.lgamma(heads + 1) - math.lgamma(coins - heads + 1)
        if uniform(stream, position - 1) >= math.exp(log_ways - coins * LOG_2 - log_ceiling):
            continue
        found = 0
        for j in range(state.size):
            places[found] = j
            found += state[j] == _COIN
        for i in range(coins):
            is_head = uniform(stream, position + i) * (coins - i) < heads
            state[places[i]] = is_head
            heads -= is_head
        return True
    return False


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
                is_drawn = reaches(tilt, count) and _draw_state(
                    work.p, count, stream, places, out[draw, row]
                )
            solved[task - first_task] = is_drawn
            task += 1
