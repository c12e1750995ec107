"""Finding states of the loopy component that keep its hard constraints."""

import numpy as np

from ..._kernels.numerics.arrays import Flags, Floats, Integers
from .._errors import SearchError
from .._messages.passing import Propagation
from .counters import choose, locate, measure_distances, measure_margins
from .integer_program import solve
from .listing import list_factors
from .repair import repair

# An entry this far below its guide is as good as forbidden, unless there is no other way.
_ALL_BUT_FORBIDDEN = 30.0
_LEAST_BUDGET, _BUDGET_PER_LINK = 5_000_000, 100  # changes that local search may look at


class LoopyComponent:
    """The factors that lie on or near loops, and their free variables.

    Attributes
    ----------
    variables : their numbers in the graph
    beliefs : the log-odds of each of their states against the likeliest, as far as propagation got
    dtype : that holds their states
    counters, sizes : the factors, and how many of the variables each has
    owners, is_likely : the factor of each entry, and whether propagation gives it a chance
    """

    def __init__(self, propagation: Propagation, values: Integers) -> None:
        """`values` has a state for each variable of the graph, or FREE."""
        self.variables, self.beliefs, self.counters = list_factors(propagation, values)
        self.sizes, self.n_states = map(
            np.diff, (self.counters.scope_starts, self.counters.state_starts)
        )
        self.dtype = np.dtype(np.uint8 if self.n_states.max(initial=0) <= 256 else np.int32)
        n_entries = np.diff(self.counters.entry_starts)
        self.owners = np.repeat(np.arange(self.sizes.size, dtype=np.int32), n_entries)
        self.is_likely = self.counters.values > self.counters.guides - _ALL_BUT_FORBIDDEN
        self._solved: Integers | None = None

    def entries(self, state: Integers) -> Integers:
        """Each factor's entry for a state."""
        entries = np.empty(self.sizes.size, np.int64)
        locate(self.counters, state, entries)
        return entries

    def advantage(self, state: Integers, other: Integers) -> float:
        """log p(state) - log p(other), for allowed states. What they share costs no digits."""
        values, logits, starts = (
            self.counters.values,
            self.counters.logits,
            self.counters.state_starts,
        )
        gains = values[self.entries(state)] - values[self.entries(other)]
        v = np.flatnonzero(state != other)
        return float(
            gains.sum() + (logits[starts[v] + state[v]] - logits[starts[v] + other[v]]).sum()
        )

    def best(self, preferences: Floats) -> Integers:
        """The state that each variable prefers."""
        state = np.empty(self.variables.size, self.dtype)
        choose(self.counters.state_starts, preferences, state)
        return state

    def margins(self, preferences: Floats, state: Integers) -> Floats:
        """How much each variable prefers its state to the best of the others."""
        margins = np.empty(state.size)
        measure_margins(self.counters.state_starts, preferences, state, margins)
        return margins

    def distances(self, is_good: Flags) -> Integers:
        """How far each entry is from a good one."""
        distances = np.empty(is_good.size, np.int32)
        measure_distances(self.counters, is_good, distances)
        return distances

    def allowed_state(self, preferences: Floats, is_likely: Flags, stream: np.uint64) -> Integers:
        """An allowed state, at likely entries if it can be, that follows the strong preferences."""
        if self._solved is None:
            preferred = self.best(preferences)
            if is_likely[self.entries(preferred)].all():
                return preferred
            is_allowed = self.counters.values > -np.inf
            order = self.margins(preferences, preferred).argsort()
            budget = _LEAST_BUDGET + _BUDGET_PER_LINK * len(self.counters.scopes)
            for is_good in [is_likely] + [is_allowed] * bool(np.any(is_likely != is_allowed)):
                state, distances = preferred.copy(), self.distances(is_good)
                if repair(self.counters, distances, preferences, order, budget, stream, state):
                    return state
            self._solved = self._solve()  # local search is not tried again
        return self._solved.copy()

    def _solve(self) -> Integers:
        chances = solve(self.counters, self.owners)
        state = None if chances is None else self.best(chances)
        if state is None or not (self.counters.values[self.entries(state)] > -np.inf).all():
            raise SearchError(
                "found no state that satisfies the hard constraints, though one may exist; check "
                "that they agree (do the row and column quotas have the same sum?), or make "
                "some soft"
            )
        return state
