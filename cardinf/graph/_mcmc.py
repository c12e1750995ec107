"""Markov chains on the loopy part: tuning them, drawing from them, and annealing one for a mode."""

import numpy as np

from .._kernels.rows import Floats, Integers
from .._threads import run_blocks
from ._kernels.counters import UNLISTED, Roster
from ._kernels.walk import BREAKS, LIFTED, Chain, walk
from ._search import LoopyPart

_BREAKABLE = 5.0  # an entry may break if it is this far below its guide
_LARGEST_PRICE = 20.0
_WORK_PER_VISIT = 20  # in the units of `run_blocks`
_STEPS_PER_VISIT = 100  # at most, on average
_VISITS_PER_CALL = 1 << 20  # keeps Ctrl-C prompt

_SHORTEST_SWEEP = 16
_MOST_SWEEPS, _MOST_VISITS = 64, 1 << 15  # between draws: whichever is longer
_WARM_UP_ROUNDS = 4
_ROUND_SIZE = 1 << 15  # the variables that a round's draws hold in all, at least
_FORGOTTEN = 0.9  # successive draws differ by this share of what independent ones do
_TELLING_DRAWS = 40
_MASK = 1e3
_COLDNESS = np.geomspace(0.5, 64, 15)


class Chains:
    """Chains from given states, which share the made-up weights of broken factors.

    Such a weight is the entry's guide times a price for the factor. Tuning sets the prices so that
    about one factor is broken at a time, each for a share of the time that matches its size.
    """

    def __init__(self, part: LoopyPart, states: list[Integers], rng: np.random.Generator) -> None:
        self._part, self._rng = part, rng
        n, n_factors = part.variables.size, part.sizes.size
        self.sweep = max(n, _SHORTEST_SWEEP)
        self._longest = 16 * n + (1 << 14)
        self._chains = [
            Chain(
                state,
                part.entries(state),
                Roster(np.empty(n_factors, np.int32), np.full(n_factors, UNLISTED, np.int32)),
                np.empty(2 * n + (1 << 12), np.int32),
                np.zeros(n_factors),
            )
            for state in states
        ]
        self._visits, self.fell_short = 0, False
        self._prices = np.zeros(n_factors)  # as logs, beside the factor's share
        self.set_coldness(1.0)

    def set_coldness(self, coldness: float) -> None:
        """Raise the distribution to a power."""
        part, counters = self._part, self._part.counters
        with np.errstate(over="ignore"):
            values, guides = coldness * counters.values, coldness * counters.guides
        is_sound = values > guides - _BREAKABLE
        self._coldness, self._weak = coldness, np.flatnonzero(~is_sound)
        self._owners, self._values = part.owners[self._weak], values[self._weak]
        sizes = np.where(np.bincount(self._owners, minlength=part.sizes.size), part.sizes, 0)
        self._shares = sizes / max(1, sizes.sum())
        # Counts beyond the sound ones fall away, to keep excursions short. Gaps can be crossed.
        before = np.append(0, np.cumsum(is_sound))
        ends = before[counters.entry_starts[[self._owners, self._owners + 1]]]
        is_outside = np.any(before[self._weak] == ends, axis=0)
        fall = np.where(is_outside, part.distances(is_sound)[self._weak] - 1, 0)
        self._guides = (
            guides[self._weak] - fall + np.log(np.maximum(self._shares, 1e-99))[self._owners]
        )
        self._table = np.zeros((values.size, 2))
        self._table[:, LIFTED] = values
        self._apply_prices()

    def tune(self) -> None:
        """Adjust the prices by what the chains did since the last call."""
        exposure, wanted = sum(c.exposure for c in self._chains), self._visits * self._shares
        prior = self._part.sizes + 1.0  # one spell of being broken
        self._prices += np.clip(0.5 * np.log((wanted + prior) / (exposure + prior)), -2.0, 1.5)
        self._prices = np.minimum(self._prices, _LARGEST_PRICE)
        self._apply_prices()
        self._visits, self.fell_short = 0, False
        for chain in self._chains:
            chain.exposure.fill(0.0)

    def draw(self, n_draws: int, spacing: int) -> Integers:
        """States of shape (draws, chains, variables), `spacing` unbroken states apart."""
        out = np.empty((n_draws, len(self._chains), self._part.variables.size), np.uint8)
        calls = -(-spacing // _VISITS_PER_CALL)
        for start in range(0, n_draws, at_once := max(1, _VISITS_PER_CALL // spacing)):
            for _ in range(calls):
                self._advance(out[start : start + at_once], -(-spacing // calls))
        return out

    def _advance(self, out: Integers, spacing: int) -> None:
        keys = self._rng.integers(2**64, size=len(self._chains), dtype=np.uint64)
        budget = len(out) * spacing * _STEPS_PER_VISIT + 4 * self._longest

        def run(block: slice) -> None:
            for c in range(block.start, block.stop):
                limits = (spacing, self._longest, budget)
                counters, chain = self._part.counters, self._chains[c]
                if not walk(counters, self._table, self._coldness, chain, *limits, keys[c], out, c):
                    self.fell_short = True

        run_blocks(run, len(self._chains), len(out) * spacing * _WORK_PER_VISIT)
        self._visits += len(self._chains) * len(out) * spacing

    def _apply_prices(self) -> None:
        made_up = self._guides + self._prices[self._owners]
        self._table[self._weak, LIFTED] = lifted = np.logaddexp(self._values, made_up)
        self._table[self._weak, BREAKS] = np.exp(made_up - lifted)


def sample(
    part: LoopyPart, n_draws: int, sweeps: int | None, rng: np.random.Generator
) -> tuple[Integers, bool]:
    """Draws of shape (draws, variables), and whether the chains appear to have mixed.

    Without `sweeps`, the spacing doubles until a chain's draws differ from each other about as
    much as from those of other chains, which started elsewhere. It then doubles once more.
    """
    n = part.variables.size
    n_chains = min(max(2, (1 << 16) // n), 16)
    starts = [_preferences(part.beliefs, rng, is_blind=c % 2 == 1) for c in range(n_chains)]
    keys = rng.integers(2**64, size=n_chains, dtype=np.uint64)
    chains = Chains(part, list(map(part.allowed_state, starts, keys)), rng)
    spacing = chains.sweep * (sweeps or 1)
    most = spacing if sweeps else max(_MOST_SWEEPS * chains.sweep, _MOST_VISITS)
    per_round = max(3, _ROUND_SIZE // (chains.sweep * n_chains))
    for _ in range(_WARM_UP_ROUNDS):
        chains.draw(per_round, spacing)
        chains.tune()
    while not (has_mixed := _forget(chains.draw(per_round, spacing))) and spacing < most:
        chains.tune()
        spacing *= 2
    draws = chains.draw(-(-n_draws // n_chains), min(2 * spacing, most))
    has_mixed = has_mixed and not chains.fell_short and not _are_stuck(draws)
    return draws.reshape(-1, n)[:n_draws], has_mixed


def anneal(part: LoopyPart, state: Integers, rng: np.random.Generator) -> Integers:
    """The best of an allowed state and those that a cooling chain visits from it."""
    chains, best = Chains(part, [state.copy()], rng), state
    for coldness in _COLDNESS:
        chains.set_coldness(coldness)
        for draw in chains.draw(4, max(chains.sweep, 1 << 11))[:, 0]:
            best = draw if part.advantage(draw, best) > 0 else best
        chains.tune()
    return best


def _preferences(beliefs: Floats, rng: np.random.Generator, *, is_blind: bool) -> Floats:
    """A random start. A blind one heeds only masks, so that it can find what propagation missed."""
    heeded = np.where(np.abs(beliefs) > _MASK, beliefs, 0.0) if is_blind else beliefs
    return heeded + rng.logistic(size=beliefs.size)


def _forget(draws: Integers) -> bool:
    within = np.count_nonzero(draws[1:] != draws[:-1])
    between = np.count_nonzero(draws[1:] != np.roll(draws[1:], 1, axis=1))
    return bool(within >= _FORGOTTEN * between)


def _are_stuck(draws: Integers) -> bool:
    """Whether some variable was always on in one chain, and always off in another."""
    if len(draws) < _TELLING_DRAWS:
        return False
    return bool(np.any(draws.min(axis=0).max(axis=0) > draws.max(axis=0).min(axis=0)))
