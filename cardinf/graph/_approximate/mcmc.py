"""Markov chains on the loopy component: tuning them, and drawing from them."""

import numpy as np

from ..._kernels.numerics.arrays import Integers
from ..._runtime.threads import run_blocks
from .._model.arrays import running_starts
from .counters import UNLISTED, Roster
from .search import LoopyComponent
from .walk import BREAKS, LIFTED, Chain, Moves, Proposals, walk

_BREAKABLE = 5.0  # an entry may break if it is this far below its guide
_LARGEST_PRICE, _LARGEST_ERROR = 20.0, 3.0  # as logs
_GAINS = 0.05, 0.5
_EXTRA_PROPOSALS = 3  # for each variable, on average
_WORK_PER_VISIT = 20  # in the units of `run_blocks`
# The most steps for each unbroken state, on average. Once tuned, a chain takes about two.
_TUNING_STEPS, _DRAWING_STEPS = 6, 100
_VISITS_PER_CALL = 1 << 20  # keeps Ctrl-C prompt

_SHORTEST_SWEEP = 16
_MOST_SWEEPS, _MOST_VISITS = 64, 1 << 15  # between draws: whichever is longer
_MOST_VISITS_IN_ALL = 1 << 25  # unless that leaves fewer sweeps
_WARM_UP_ROUNDS = 4
_ROUND_SIZE = 1 << 15  # the variables that a round's draws hold in all, at least
_MIXED = 0.9  # successive draws differ by this share of what independent ones do
_TELLING_DRAWS = 40
_MASK = 1e3


class Chains:
    """Chains from given states, which share the made-up weights of broken factors.

    Such a weight is the entry's guide times a price for the factor. Tuning sets the prices so that
    about one factor is broken at a time, each for a share of the time that matches its size.
    """

    def __init__(
        self, component: LoopyComponent, states: list[Integers], rng: np.random.Generator
    ) -> None:
        self._component, self._rng = component, rng
        n, n_factors = component.variables.size, component.sizes.size
        self.sweep = max(n, _SHORTEST_SWEEP)
        self._proposals, self._longest = _proposals(component), 16 * n + (1 << 14)
        self._sizes = np.diff(self._proposals.starts)
        self._chains = [
            Chain(
                state,
                component.entries(state),
                Roster(np.empty(n_factors, np.int32), np.full(n_factors, UNLISTED, np.int32)),
                np.empty((2 * n + (1 << 12), 2), np.int32),
                np.zeros(n_factors),
            )
            for state in states
        ]
        self._visits, self.fell_short = 0, False
        self._prices = np.zeros(n_factors)  # as logs, beside the factor's share
        self._gains, self._errors = np.full(n_factors, _GAINS[1]), np.zeros(n_factors)
        self.set_inverse_temperature(1.0)

    def set_inverse_temperature(self, inverse_temperature: float) -> None:
        """Raise the distribution to a power."""
        component, counters = self._component, self._component.counters
        power = float(inverse_temperature)
        values, guides = power * counters.values, power * counters.guides
        is_sound = values > guides - _BREAKABLE
        self._weak = np.flatnonzero(~is_sound)
        self._owners, self._values = component.owners[self._weak], values[self._weak]
        sizes = np.where(np.bincount(self._owners, minlength=component.sizes.size), self._sizes, 0)
        self._shares = sizes / max(1, sizes.sum())
        # Counts beyond the sound ones fall away, to keep excursions short. Gaps can be crossed.
        before = np.append(0, np.cumsum(is_sound))
        ends = before[counters.entry_starts[[self._owners, self._owners + 1]]]
        is_outside = np.any(before[self._weak] == ends, axis=0)
        paces = counters.paces[self._owners]
        beyond = np.maximum(component.distances(is_sound)[self._weak] / paces - 1, 0)
        fall = np.where(is_outside, beyond, 0) + np.log(paces)
        self._guides = (
            guides[self._weak] - fall + np.log(np.maximum(self._shares, 1e-99))[self._owners]
        )
        self._table = np.zeros((values.size, 2))
        self._table[:, LIFTED] = values
        self._moves = Moves(counters, self._proposals, self._table, power, self._longest)
        self._apply_prices()

    def tune(self) -> None:
        """Adjust the prices by what the chains did since the last call."""
        exposure, wanted = sum(c.exposure for c in self._chains), self._visits * self._shares
        prior = self._component.sizes + 1.0  # one spell of being broken
        errors = np.log((wanted + prior) / (exposure + prior))
        # Where many factors must break at once the response is steep, so overshooting slows down.
        self._gains *= np.where(errors * self._errors < 0, 0.5, 1.2)
        self._gains, self._errors = self._gains.clip(*_GAINS), errors
        steps = self._gains * errors.clip(-_LARGEST_ERROR, _LARGEST_ERROR)
        self._prices = np.minimum(self._prices + steps, _LARGEST_PRICE)
        self._apply_prices()
        self._visits = 0
        for chain in self._chains:
            chain.exposure.fill(0.0)

    def draw(self, n_draws: int, spacing: int, steps: int = _TUNING_STEPS) -> Integers:
        """States of shape (draws, chains, variables), `spacing` unbroken states apart."""
        out = np.empty(
            (n_draws, len(self._chains), self._component.variables.size), self._component.dtype
        )
        self.fell_short, calls = False, -(-spacing // _VISITS_PER_CALL)
        for start in range(0, n_draws, at_once := max(1, _VISITS_PER_CALL // spacing)):
            for _ in range(calls):
                self._advance(out[start : start + at_once], -(-spacing // calls), steps)
        return out

    def _advance(self, out: Integers, spacing: int, steps: int) -> None:
        keys = self._rng.integers(2**64, size=len(self._chains), dtype=np.uint64)
        budget = len(out) * spacing * steps + self._longest * (steps // _TUNING_STEPS)

        def run(block: slice) -> None:
            for c in range(block.start, block.stop):
                chain = self._chains[c]
                if not walk(self._moves, chain, spacing, budget, keys[c], out, c):
                    self.fell_short = True

        run_blocks(run, len(self._chains), len(out) * spacing * _WORK_PER_VISIT)
        self._visits += len(self._chains) * len(out) * spacing

    def _apply_prices(self) -> None:
        made_up = self._guides + self._prices[self._owners]
        self._table[self._weak, LIFTED] = lifted = np.logaddexp(self._values, made_up)
        self._table[self._weak, BREAKS] = np.exp(made_up - lifted)


def sample(
    component: LoopyComponent, n_draws: int, sweeps: int | None, rng: np.random.Generator
) -> tuple[Integers, bool]:
    """Draws of shape (draws, variables), and whether the chains appear to have mixed.

    Without `sweeps`, the spacing doubles until a chain's draws differ from each other about as
    much as from those of other chains, which started elsewhere. It then doubles once more.
    """
    n = component.variables.size
    n_chains = min(max(2, (1 << 16) // n), 16)
    starts = [_start(component, rng, is_blind=c % 2 == 1) for c in range(n_chains)]
    chains = Chains(component, starts, rng)
    spacing = chains.sweep * (sweeps or 1)
    affordable = min(_MOST_VISITS, _MOST_VISITS_IN_ALL // n_draws)
    most = spacing if sweeps else max(_MOST_SWEEPS * chains.sweep, affordable)
    per_round = max(3, _ROUND_SIZE // (chains.sweep * n_chains))
    for _ in range(_WARM_UP_ROUNDS):
        chains.draw(per_round, spacing)
        chains.tune()
    while not (has_mixed := _has_mixed(chains.draw(per_round, spacing))) and spacing < most:
        chains.tune()
        spacing *= 2
    draws = chains.draw(-(-n_draws // n_chains), min(2 * spacing, most), _DRAWING_STEPS)
    has_mixed = has_mixed and not chains.fell_short and not _are_stuck(draws, per_round)
    return draws.reshape(-1, n)[:n_draws], has_mixed


def _proposals(component: LoopyComponent) -> Proposals:
    """Where few variables are uncertain, as in a large assignment, most proposals go to those."""
    starts, scopes = component.counters.state_starts[:-1], component.counters.scopes[:, 0]
    weights = np.exp(
        -0.5
        * np.minimum(component.margins(component.beliefs, component.best(component.beliefs)), 20.0)
    )
    numbers = 1 + np.rint(_EXTRA_PROPOSALS * weights / weights.mean()).astype(np.int64)
    # Beliefs can be too sure, so every allowed state keeps a fair chance of being offered.
    offers = np.exp(0.5 * component.beliefs) + np.repeat(1 / component.n_states, component.n_states)
    offers[component.beliefs == -np.inf] = 0.0
    offers /= np.repeat(np.add.reduceat(offers, starts), component.n_states)
    return Proposals(
        np.repeat(np.arange(numbers.size, dtype=np.int32), numbers),
        running_starts(numbers[scopes])[component.counters.scope_starts],
        np.repeat(scopes, numbers[scopes]),
        offers,
    )


def _start(component: LoopyComponent, rng: np.random.Generator, *, is_blind: bool) -> Integers:
    """A random state. A blind one heeds only masks, to find what propagation missed."""
    beliefs, values = component.beliefs, component.counters.values
    is_likely = component.is_likely
    if is_blind:
        logits = component.counters.logits
        best = np.maximum.reduceat(logits, component.counters.state_starts[:-1])
        beliefs = np.where(logits < np.repeat(best, component.n_states) - _MASK, beliefs, 0.0)
        is_likely = (
            values
            > np.maximum.reduceat(values, component.counters.entry_starts[:-1])[component.owners]
            - _MASK
        )
    preferences = beliefs + rng.gumbel(size=beliefs.size)
    return component.allowed_state(preferences, is_likely, rng.integers(2**64, dtype=np.uint64))


def _has_mixed(draws: Integers, share: float = _MIXED) -> bool:
    within = np.count_nonzero(draws[1:] != draws[:-1])
    between = np.count_nonzero(draws[1:] != np.roll(draws[1:], 1, axis=1))
    return bool(within >= share * between)


def _are_stuck(draws: Integers, per_round: int) -> bool:
    """Whether the chains have slowed, or a variable kept to other states in one than in another."""
    if len(draws) >= per_round and not _has_mixed(draws, _MIXED / 2):
        return True
    is_split = draws.min(axis=0).max(axis=0) > draws.max(axis=0).min(axis=0)
    return len(draws) >= _TELLING_DRAWS and bool(is_split.any())
