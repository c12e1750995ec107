"""Marginals over all of a row's windows, with error bounds, as the chance of the rarer state."""

import math

from ..._runtime import simd
from ..._runtime.compiler import inline, routine
from ..._runtime.simd import WIDTH, Lanes, load, multiply_add, store, where
from ..common.rows import GENERAL, Potential
from .cover import neglected_mass, tolerance, visit
from .leave_one_out import write_corrections
from .window import FULL_DEPTH, POLYNOMIAL_ERROR, Window
from .workspace import Workspace

# The spare rows that `mix_states` writes. The sign is 1 where the rarer state is on, and else -1.
RARE, SIGN, MARGIN, STATE_ROWS = 0, 1, 2, 5
# The tolerance for relative errors, as a multiple of that for absolute ones.
ALLOWANCE = 10.0
_LEAST_CHANCE = 1e-80  # a smaller one is promised only to within this


@inline
def chances(work: Workspace, j: int) -> tuple[Lanes, Lanes]:
    """1 - p and p under the current tilt, each with full relative accuracy."""
    p = load(work.p, j)
    return where(p > 0.5, load(work.u, j) / (p * 4.0), 1.0 - p), p


@inline
def sum_error(window: Window, depth: float) -> float:
    """The error of a window's leave-one-out sums, relative to its part of Z."""
    polynomial = POLYNOMIAL_ERROR * math.exp(-depth) if window.terms else 0.0
    return float(window.noise * window.gain + polynomial)


@routine
def mix_states(f: Potential, work: Workspace, n_windows: int, depth: float) -> None:
    """Write the rows RARE and SIGN, and in MARGIN each unit's tolerance less its error bound."""
    ons, offs, on_errors = work.units[RARE], work.units[SIGN], work.units[MARGIN]
    off_errors, corrections = work.units[3], work.units[4]
    lost_off, lost_on = neglected_mass(f, work, -math.log(_LEAST_CHANCE))
    all_lost = math.exp(-FULL_DEPTH)
    for w in range(n_windows):
        window = visit(w, f, work)
        write_corrections(window, window.mix_re, window.mix_im, work.p, corrections)
        share = window.share
        error = share * sum_error(window, FULL_DEPTH if f.form == GENERAL else depth)
        for j in range(0, ons.size, WIDTH):
            (q, p), twice_k = chances(work, j), load(corrections, j) * 2.0
            on, off = multiply_add(q, twice_k, 1.0) * p * share, (1.0 - p * twice_k) * q * share
            if w:
                on, off = on + load(ons, j), off + load(offs, j)
                on_error, off_error = load(on_errors, j), load(off_errors, j)
            else:
                on_error = simd.minimum((p + _LEAST_CHANCE) * lost_on, all_lost)
                off_error = simd.minimum((q + _LEAST_CHANCE) * lost_off, all_lost)
            store(ons, j, on)
            store(offs, j, off)
            store(on_errors, j, multiply_add(p, error, on_error))
            store(off_errors, j, multiply_add(q, error, off_error))
    allowed = ALLOWANCE * tolerance(work.p.size, depth)
    for j in range(0, ons.size, WIDTH):
        is_off = load(ons, j) < load(offs, j)
        rare = where(is_off, load(ons, j), load(offs, j))
        own_error = where(is_off, load(on_errors, j), load(off_errors, j))
        store(work.units[RARE], j, where(rare > own_error, rare, 0.0))
        store(work.units[SIGN], j, where(is_off, simd.full(1.0), -1.0))
        store(work.units[MARGIN], j, multiply_add(rare, allowed, _LEAST_CHANCE - own_error))


@inline
def marginals_at(work: Workspace, j: int) -> Lanes:
    """P(h_j = 1), after `mix_states`."""
    rare = load(work.units[RARE], j)
    return where(load(work.units[SIGN], j) > 0.0, rare, 1.0 - rare)
