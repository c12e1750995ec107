"""Covering the counts that carry a row's mass with windows.

Each window owns some counts, so the distribution is a mixture of the windows, and each is well
conditioned under its own tilt. Bounds and concave tables need one window. For any other table,
every tilt tried gives an upper bound on the mass of every count (Chernoff's), and windows are
opened at the largest bound until what is left is negligible.
"""

import math

from ..._runtime import simd
from ..._runtime.compiler import inline, macro, routine
from ..._runtime.simd import WIDTH, full, load, multiply_add, store, where
from ..common.rows import FLAT, GENERAL, Potential
from ..numerics.arrays import Floats, fill, int64
from ..numerics.vector_math import exp
from ..scores.log_partition import Anchor, log_ratio
from ..tilting import search
from ..tilting.search import Tilt, reaches
from ..tilting.summary import LogitSummary, guess_shift, shift_scale, summarise
from ..tilting.units import find_tilt, mode_surprisal, tilt_units
from .chebyshev import terms_needed
from .window import FULL_DEPTH, POLYNOMIAL_ERROR, Window, invert, mix, open_window
from .workspace import Workspace

# The rows of `Workspace.counts`.
_HEIGHT = 0  # f less its maximum; -inf once a window owns the count
_BOUND = 1  # an upper bound on the log weight of the states with that count
_BOUND_SHIFT = 2  # the shift that gave the bound

_UNOWNED = -1
_PROBES_PER_WINDOW = 4
# Past this size, float64 bounds no longer resolve which counts matter.
_LARGEST_BOUND = 1e12
# No tilt reaches a count that needs a unit with a huge mask, but a steep one rules it out.
_STEEP_SHIFT = 1e6
_LARGEST_LINE_ERROR = 0.1  # in nats; past it, rounding makes the Chernoff bounds useless


@inline
def tolerance(n: int, depth: float) -> float:
    """The relative error that a window may have: half of what the results promise."""
    return (5e-11 if depth == FULL_DEPTH else 5e-6) * max(1.0, n / 1e4)


@routine
def weigh(window: Window, label: int, f: Potential, work: Workspace) -> None:
    """Write the tilted weights of the window's counts that carry this owner's label."""
    weights, first, reference = work.weights, window.first, window.reference
    if f.form == FLAT:
        for i in range(0, window.size, WIDTH):
            store(weights, i, (simd.lane_numbers() + (first + i - reference)) * -window.shift)
    else:
        for c in range(first, first + window.size):
            is_owned = f.form != GENERAL or work.owner[c] == label
            tilted = search.log_weight(f, window.shift, c, reference)
            weights[c - first] = tilted if is_owned else -math.inf
    for i in range(0, window.size, WIDTH):
        store(weights, i, where(simd.lane_numbers() < window.size - i, exp(load(weights, i)), 0.0))


@routine
def _finish(window: Window, label: int, f: Potential, work: Workspace, depth: float) -> bool:
    """Mix the window's own counts, and say whether the result is accurate."""
    weigh(window, label, f, work)
    mix(window, work.weights)
    window.terms = terms_needed(window, work.p.size, POLYNOMIAL_ERROR * math.exp(-depth))
    return bool(0 < window.noise * window.gain <= tolerance(work.p.size, depth))


@macro
def _cover_concave(f: Potential, summary: LogitSummary, work: Workspace, depth: float) -> int:
    tilt = find_tilt(work.x, summary, f, search.first_guess(summary, f), work.p, work.u)
    if math.isnan(tilt.shift):
        return 0
    low, high = search.significant_counts(
        f.low, f.high, tilt.shift if f.form == FLAT else 0.0, depth
    )
    window = work.windows[0]
    open_window(window, work.p, tilt, low, high, depth)
    window.reference = search.heaviest_count(tilt, f)
    window.share = 1.0
    return 1 if _finish(window, 0, f, work, depth) else 0


@inline
def _line_error(work: Workspace, shift: float) -> float:
    """How far rounding can move the bounds that a tilt gives."""
    return 1e-16 * abs(shift) * work.x.size * math.sqrt(work.x.size)


@routine
def _tighten(work: Workspace, shift: float) -> None:
    """Tighten each count's bound by the current tilt's Chernoff bound, which is linear in it."""
    # Σ max(x + shift, 0) - Σ max(x, 0), in a form that huge logits leave exact.
    lower, upper = min(0.0, -shift), max(0.0, -shift)
    gain = full(0.0)
    for j in range(0, work.x.size, WIDTH):
        gain += simd.minimum(simd.maximum(load(work.x, j), lower), upper) - lower
    level = (
        math.copysign(simd.total(gain), shift)
        + mode_surprisal(work.p, work.u)
        + _line_error(work, shift)
    )
    bounds, shifts = work.counts[_BOUND], work.counts[_BOUND_SHIFT]
    for c in range(0, bounds.size, WIDTH):
        line, bound = multiply_add(simd.lane_numbers() + c, -shift, level), load(bounds, c)
        store(shifts, c, where(line < bound, shift, load(shifts, c)))
        store(bounds, c, simd.minimum(line, bound))


@routine
def _largest_bound(counts: Floats, low: int, high: int) -> tuple[int, float]:
    """The unowned count whose mass may be largest, and the log of that bound."""
    best, best_count = full(-math.inf), full(0.0)
    for c in range(low - low % WIDTH, high + 1, WIDTH):
        count = simd.lane_numbers() + c
        mass = load(counts[_HEIGHT], c) + load(counts[_BOUND], c)
        is_better = (mass > best) & (count >= low) & (count <= high)
        best, best_count = where(is_better, mass, best), where(is_better, count, best_count)
    top = simd.largest(best)
    return int(simd.smallest(where(best >= top, best_count, math.inf))), top


@routine
def _claim_counts(window: Window, label: int, f: Potential, work: Workspace) -> None:
    """Give the window the counts that it computes accurately, or that are too light to matter."""
    weigh(window, _UNOWNED, f, work)
    invert(window, window.phi_re, window.phi_im, work.pmf)
    trusted = 2 * window.noise / tolerance(work.p.size, FULL_DEPTH)
    mass = 0.0
    for i in range(window.size):
        if work.pmf[i] >= trusted:
            mass += work.pmf[i] * work.weights[i]
    harmless = mass / (trusted * window.size)
    for i in range(window.size):
        c = window.first + i
        if work.owner[c] == _UNOWNED and (work.pmf[i] >= trusted or work.weights[i] <= harmless):
            work.owner[c] = label
            work.counts[_HEIGHT, c] = -math.inf


@inline
def _reset_counts(f: Potential, work: Workspace, low: int, high: int) -> bool:
    """Mark every count as unowned and unbounded; False if none from low to high is allowed."""
    top = -math.inf
    for c in range(low, high + 1):
        top = max(top, f.table[c])
    fill(work.counts[_HEIGHT], -math.inf)
    fill(work.counts[_BOUND], math.inf)
    for c in range(f.low, f.high + 1):
        work.owner[c] = _UNOWNED
    # The counts just out of the free units' reach still decide the fixed units' messages.
    for c in range(max(f.low, low - 1), min(f.high, high + 1) + 1):
        work.counts[_HEIGHT, c] = f.table[c] - top
    return top > -math.inf


@inline
def retilt(tilt: Tilt, count: int, f: Potential, summary: LogitSummary, work: Workspace) -> Tilt:
    """Move from the current tilt to one that reaches the count, if there is one."""
    if reaches(tilt, count):
        return tilt
    shift = search.newton_shift(summary, tilt, count)
    if not abs(shift - tilt.shift) < shift_scale(summary):
        shift = guess_shift(summary, count)
    return find_tilt(
        work.x, summary, Potential(f.table, count, count, int64(FLAT)), shift, work.p, work.u
    )


@macro
def _cover_table(f: Potential, summary: LogitSummary, work: Workspace, low: int, high: int) -> int:
    if not _reset_counts(f, work, low, high):
        return 0
    tilt = tilt_units(work.x, 0.0, work.p, work.u)
    _tighten(work, 0.0)
    n_windows, heaviest = 0, -math.inf
    for _ in range(_PROBES_PER_WINDOW * work.windows.size):
        count, most = _largest_bound(work.counts, low, high)
        if most == -math.inf or most < heaviest - FULL_DEPTH - math.log(f.table.size):
            _share_out(f, work, n_windows)
            return n_windows
        is_beyond = False
        if not reaches(tilt, count):
            steep = math.copysign(_STEEP_SHIFT, count - tilt.mean)
            tilt = retilt(tilt, count, f, summary, work)
            is_beyond = math.isnan(tilt.shift)
            if is_beyond:
                tilt = tilt_units(work.x, steep, work.p, work.u)
            _tighten(work, tilt.shift)
        bound = work.counts[_HEIGHT, count] + work.counts[_BOUND, count]
        if bound < most - 1:
            continue  # the bound was loose, so another count may be ahead now
        is_coarse = (
            abs(bound) > _LARGEST_BOUND or _line_error(work, tilt.shift) > _LARGEST_LINE_ERROR
        )
        if is_beyond or is_coarse or n_windows == work.windows.size:
            break
        window = work.windows[n_windows]
        open_window(window, work.p, tilt, f.low, f.high, FULL_DEPTH)
        window.reference = count
        _claim_counts(window, n_windows, f, work)
        if work.owner[count] != n_windows or not _finish(window, n_windows, f, work, FULL_DEPTH):
            break
        window.excess = mode_surprisal(work.p, work.u) + math.log(window.norm)
        heaviest = max(heaviest, bound + math.log(window.norm))
        n_windows += 1
    return 0


@inline
def _anchor_of(window: Window) -> Anchor:
    """The window's part of Z."""
    return Anchor(-window.shift, window.reference, window.excess)


@inline
def _share_out(f: Potential, work: Workspace, n_windows: int) -> None:
    # The first window was opened at the largest bound, so no other dwarfs it.
    windows = work.windows
    windows[0].share = whole = 1.0
    for w in range(1, n_windows):
        ratio = log_ratio(work.x, f.table, _anchor_of(windows[w]), _anchor_of(windows[0]))
        windows[w].share = math.exp(ratio)
        whole += windows[w].share
    for w in range(n_windows):
        windows[w].share /= whole


@routine
def cover(f: Potential, work: Workspace, depth: float) -> int:
    """Open the windows for the logits in `work.x`, and return how many; 0 means failure.

    A row fails when it has no allowed state, needs too many windows or would be inaccurate.
    General tables are always taken to full depth. Call `visit` before reading `work.p`.
    """
    summary = summarise(work.x, f.table.size - 1)
    low = max(f.low, int(summary.fixed_on))
    high = min(f.high, int(summary.fixed_on + summary.free))
    if low > high:
        return 0
    if f.form != GENERAL:
        return _cover_concave(f, summary, work, depth)
    return _cover_table(f, summary, work, low, high)


@inline
def visit(w: int, f: Potential, work: Workspace) -> Window:
    """Put the probabilities of window `w` in `work.p`, and return the window."""
    if f.form == GENERAL:  # the one window of a concave potential is still in place
        tilt_units(work.x, work.windows[w].shift, work.p, work.u)
    return work.windows[w]


@routine
def neglected_mass(f: Potential, work: Workspace, most_drift: float) -> tuple[float, float]:
    """Bound the error that the uncovered counts leave in a unit's leave-one-out sums, off and on.

    The bounds are under the first window's tilt, for a state with a chance above exp(-most_drift).
    """
    if f.form != GENERAL:
        return 0.0, 0.0  # all weights are at most 1, so the window's own error covers it
    first = work.windows[0]
    top = f.table[first.reference]
    # The bound is at most the first window's own line, so this is at most log Z.
    whole = work.counts[_BOUND, first.reference] + math.log(first.norm / first.share)
    off = on = 0.0
    for c in range(f.low, f.high + 1):
        drift = work.counts[_BOUND_SHIFT, c] - first.shift
        log_mass = f.table[c] - top + work.counts[_BOUND, c] - whole
        log_more = log_mass + min(abs(drift), most_drift)
        # All the smaller terms together are lost in a window's own error.
        if log_more > -2 * FULL_DEPTH and work.counts[_HEIGHT, c] > -math.inf:
            more = math.exp(log_more)
            less = math.exp(log_mass) if drift else more
            off, on = (off + less, on + more) if drift > 0 else (off + more, on + less)
    return off, on
