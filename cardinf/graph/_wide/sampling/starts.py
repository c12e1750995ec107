"""Allowed states from which chains can start."""

import numpy as np

from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._kernels.numerics.random import key_from
from ..model import Model
from .repair import LocalSearch, empty_factor_set, repair

_ALL_BUT_FORBIDDEN = 1e3  # a term this far below its table's best is avoided if it can be
_LEAST_BUDGET, _BUDGET_PER_LINK = 3_000_000, 100  # changes that one repair may look at


class Starts:
    """Makes states allowed by local search. It stops trying once that has failed."""

    def __init__(self, model: Model) -> None:
        self._model, lengths = model, np.diff(model.table_starts)
        tops = np.repeat(np.maximum.reduceat(model.values, model.table_starts[:-1]), lengths)
        is_likely, is_allowed = model.values > tops - _ALL_BUT_FORBIDDEN, model.values > -np.inf
        is_good = [is_likely, is_allowed] if (is_likely != is_allowed).any() else [is_allowed]
        self._distances = [_distances(model, each) for each in is_good]
        tops = np.repeat(model.maxima(model.logits), model.sizes)
        # Preferences for a start that only avoids masks.
        self.neutral = np.where(model.logits > tops - _ALL_BUT_FORBIDDEN, 0.0, model.logits - tops)

    def near(self, preferences: Floats, rng: np.random.Generator) -> Integers | None:
        """An allowed state that follows the strong preferences, which are logits."""
        model, n_factors = self._model, self._model.origins.size
        preferred, others = model.best(preferences), preferences.copy()
        others[model.state_starts[:-1] + preferred] = -np.inf
        order = (model.maxima(preferences) - model.maxima(others)).argsort(kind="stable")
        budget = _LEAST_BUDGET + _BUDGET_PER_LINK * len(model.links)
        while self._distances:
            state, entries = preferred.copy(), model.entries(preferred)
            weights = np.ones(n_factors)
            search = LocalSearch(model, self._distances[0], preferences, weights, state, entries)
            if not search.distances[entries].any():
                return state
            if repair(search, order, empty_factor_set(n_factors), budget, key_from(rng)):
                return state
            del self._distances[0]
        return None


def _distances(model: Model, is_good: Flags) -> Floats:
    """From each entry to a good one: 1 in a table, and in a count about how many changes."""
    distances, first = 1.0 - is_good, model.first_count
    for table, step in zip(model.tables[first:], model.longest_steps(), strict=True):
        own = distances[model.table_starts[table] : model.table_starts[table + 1]]
        totals = np.arange(own.size)
        below = np.maximum.accumulate(np.where(own, -own.size, totals))
        above = np.minimum.accumulate(np.where(own, 2 * own.size, totals)[::-1])[::-1]
        own[:] = np.minimum(totals - below, above - totals) / step
    return distances
