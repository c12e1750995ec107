"""Answering queries from `bands` of partial sums, widened until their error bound is met."""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.limits import memory_limit
from ...._runtime.memory import allocate
from ..._plan.network import NONE
from ..._progress import progress_bar
from ..engine.trace import slots_of
from . import bands, ties
from .bands import COUNT, LOW, NODE, SIZE, START, Bands, BandTraceback
from .circuit import A_STEP, VARIABLE
from .convolution import LEAST_TRANSFORMED, scratch_for
from .cover import DEPTH, TOLERANCE, Cover, TiltedRange, UnsureError
from .inversion import PieceSums
from .tilt import Tilter

# The least probability that is kept, and whether long convolutions go by Fourier transforms.
_ATTEMPTS = (1e-22, True), (1e-22, False), (1e-60, False), (1e-140, False), (1e-280, False)
_MOST_ROUNDS, _GROWTH = 20, 8  # of widening the bands for a mode, and the factor in each
_LEAST_CAPACITY, _MOST_RETRIES = 1 << 16, 12
_PICKS_AT_ONCE, _ENTRIES_AT_ONCE = 1 << 24, 1 << 20
_ROUNDING = 1e-16


class Budget(NamedTuple):
    """The work that a solver may spend, and whether its tree is balanced, and so kept whole."""

    most_work: float
    is_balanced: bool = False


class _Filled:
    """The bands of one piece, computed on construction.

    Attributes
    ----------
    loss : as in `bands.fill`, with the rounding of any transforms
    first, entries : the root's entries for the totals from `first` on, with the potential's gaps
    """

    def __init__(
        self, tilter: Tilter, piece: TiltedRange, attempt: tuple[float, bool], budget: Budget
    ) -> None:
        self._tilter, self._most_work, n_nodes = tilter, budget.most_work, len(tilter.moments)
        steps, width = tilter.flattened.steps, 20 * math.sqrt(piece.tilt.variance)
        self._parents = np.zeros(len(steps), np.int64)
        self._is_whole = (is_whole := budget.is_balanced)
        self._parents[steps[:-1, A_STEP:VARIABLE]] = np.arange(tilter.n_steps)[:, None]
        is_path = (steps[:, A_STEP:VARIABLE].min(axis=1) == NONE).all()
        self._work = n_nodes * min(width, piece.potential.high) / 2 * (not is_whole)
        if is_path and self._work > budget.most_work:
            raise UnsureError
        places, limits = np.empty((n_nodes, 3), np.int64), np.tile([1 << 62, -1], (n_nodes, 1))
        places[0], limits[-1] = (0, 1, 0), (piece.potential.low, piece.potential.high)
        zero, reaches = -math.inf if tilter.is_max else 0.0, tilter.reaches()
        bands.find_limits(tilter.circuit, tilter.shares, zero, reaches, limits)
        scratch = scratch_for(int(reaches[-1, 1]) if attempt[1] and not is_path else 0)
        capacity = _LEAST_CAPACITY + (32 * n_nodes if is_whole else int(width * n_nodes**0.5))
        for _ in range(_MOST_RETRIES):
            size = capacity if is_whole else 4 * (capacity + n_nodes)
            if capacity > 1 << 22 and 32 * size > memory_limit():
                break
            entries = allocate((size,), np.float64, "exact inference")
            entries[0] = 0.0 if tilter.is_max else 1.0
            arrays = tilter.circuit, steps, tilter.shares, places, entries
            self._bands = Bands(*arrays, capacity, attempt[0], limits, scratch, tilter.is_max)
            if self._fill():
                self._read_root(piece)
                return
            capacity *= 4
        raise UnsureError

    def _fill(self) -> bool:
        """Compute the bands, segment by segment. Return False if they need more capacity."""
        n_steps, kept, first, used, work = self._tilter.n_steps, self._bands.capacity, 0, 1, 0.0
        self._cuts, self.loss = [0], 0.0
        with progress_bar(self._work) as advance:
            while first < n_steps:
                end, used, loss, spent = bands.fill(self._bands, first, n_steps, used)
                if (work := work + spent) > self._most_work:
                    raise UnsureError
                if end < n_steps and not self._is_whole:
                    kept, used = bands.keep(self._bands, self._parents, first, end, kept), 1
                    self._cuts.append(end)
                if end == first or kept == NONE:
                    return False
                advance(self._work * (end - first) / n_steps)
                first, self.loss = end, self.loss + loss
        self._cuts.append(n_steps)
        return True

    def _read_root(self, piece: TiltedRange) -> None:
        places, is_max = self._bands.places, self._tilter.is_max
        low, size, start = places[-1, [LOW, SIZE, START]].tolist()
        own = piece.potential.within(low, low + size - 1)
        self.first, self._start = own.low, start - low + own.low
        gaps = own.gaps(piece.tilt.shift, piece.peak) if own.low <= own.high else np.zeros(0)
        entries = self._bands.entries[self._start : self._start + gaps.size]
        self._heights: Floats = np.exp(gaps)
        self.entries: Floats = entries + gaps if is_max else entries * self._heights
        n_long = np.count_nonzero(places[:, SIZE] >= LEAST_TRANSFORMED)
        if self._bands.scratch.size and n_long:
            # Each transform adds a rounding error at every frequency, and the rest of the tree
            # smooths it to about the width of the whole law.
            peak = 1 / math.sqrt(1 + 6 * piece.tilt.variance)
            spread = max(1.0, self._heights.sum())
            self.loss += _ROUNDING * (1 + n_long * peak) * spread

    def piece_sums(self) -> PieceSums:
        """The piece's part of Z and of the beliefs. All the bands must be in memory."""
        gradients, masses = np.zeros(self._bands.capacity), np.zeros(self._tilter.circuit.base + 1)
        gradients[self._start : self._start + self._heights.size] = self._heights
        sizes = self._bands.places[:, SIZE]
        spare, loads = np.empty(sizes.max()), np.cumsum(sizes) // _ENTRIES_AT_ONCE
        cuts = [1, *(1 + np.flatnonzero(np.diff(loads))).tolist(), sizes.size]
        for end, first in itertools.pairwise(reversed(cuts)):
            bands.distribute(self._bands, first, end, gradients, spare, masses)
        return PieceSums(self.entries.sum(), self.loss, masses, self.first, self.entries)

    def follow(self, totals: Integers, draws: Integers, key: np.uint64, states: Integers) -> None:
        """Backtrack some draws from their totals to states. The bands are overwritten."""
        _, leaves, steps, *_ = self._tilter.flattened
        slots = slots_of(np.ascontiguousarray(steps[:-1, A_STEP : VARIABLE + 1]), 0)
        picks = allocate((slots.max() + 1, draws.size, 2), np.int64, "the sample")
        picks[0, :, NODE], picks[0, :, COUNT] = self._tilter.circuit.root, totals
        traceback = BandTraceback(slots, picks, draws, key, leaves.sources[1:], states)
        n_steps = self._cuts[-1]
        stride, work = max(1, _PICKS_AT_ONCE // draws.size), self._work + 4 * draws.size * n_steps
        with progress_bar(work) as advance:
            for end, first in itertools.pairwise(reversed(self._cuts)):
                if end < n_steps:
                    bands.fill(self._bands, first, end, 1)
                for stop in range(end, first, -stride):
                    bands.follow(self._bands, traceback, start := max(first, stop - stride), stop)
                    advance(work * (stop - start) / n_steps)


def sums_of(tilter: Tilter, piece: TiltedRange, before: float, budget: Budget) -> _Filled:
    """Widen a piece's bands until the trimmed mass is negligible beside Z so far."""
    for attempt in _ATTEMPTS:
        filled = _Filled(tilter, piece, attempt, budget)
        if filled.loss <= 0.5 * TOLERANCE * (before + filled.entries.sum()):
            break
    return filled


def draw(
    tilter: Tilter, cover: Cover, rng: np.random.Generator, states: Integers, budget: Budget
) -> Fraction | float:
    """Write draws, and return log Z. Each piece takes over draws as in reservoir sampling."""
    log_z: Fraction | float = -math.inf
    errors = []
    for piece in cover:
        before = math.exp(min(log_z - piece.bound, DEPTH))
        total = (filled := sums_of(tilter, piece, before, budget)).entries.sum()
        errors.append(piece.bound + Fraction(math.log(filled.loss + _ATTEMPTS[-1][0])))
        if total:
            log_z = piece.bound + Fraction(math.log(before + total))
            cover.floor = log_z - DEPTH
            draws = np.flatnonzero(rng.random(states.shape[1]) * (before + total) >= before)
            if draws.size:
                totals = rng.choice(filled.entries.size, draws.size, p=filled.entries / total)
                key = np.uint64(rng.integers(2**64, dtype=np.uint64))
                filled.follow(filled.first + totals, draws, key, states)
    if not errors or sum(math.exp(min(error - log_z, 0)) for error in errors) > TOLERANCE:
        raise UnsureError
    return log_z


def choose(tilter: Tilter, cover: Cover, states: Integers, budget: Budget) -> Fraction | float:
    """Write the best state, and return its score.

    A state's *loss* is how far it falls short of its piece's bound. Bands that are trimmed at some
    loss hold every state that loses less.
    """
    for piece in cover:
        allowed, needed = 32 / tilter.n_steps, float(piece.bound - cover.floor)
        if found := ties.best_state(tilter, piece):
            if found[0] < needed:
                variables = tilter.flattened.leaves.sources[1:][: found[1].size]
                cover.floor, states[variables, 0] = piece.bound - Fraction(found[0]), found[1]
            continue
        for _ in range(_MOST_ROUNDS):
            filled = _Filled(tilter, piece, (-allowed, False), budget)
            loss = -filled.entries.max(initial=-math.inf)
            if min(loss, needed) <= allowed or not filled.loss:
                break
            allowed = min(_GROWTH * allowed, 1.001 * min(loss, needed))
        else:
            raise UnsureError
        if loss < needed:
            cover.floor = piece.bound - Fraction(loss)
            totals = filled.entries.argmax(0, keepdims=True)
            filled.follow(filled.first + totals, np.zeros(1, np.int64), np.uint64(0), states)
    if cover.floor == -math.inf:  # the totals within reach have gaps
        raise UnsureError
    return cover.floor
