"""How much weight each independent run has put on each state and entry of a model."""

import math

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import kernel
from ..model import Model

N_RUNS = 32


class Tallies:
    """Weighted histograms of the runs. Runs come in groups, whose draws are interleaved.

    Attributes
    ----------
    sums, totals : the weights as (groups, cells, width), and (groups, width)
    log_scales : for each group, what its weights are relative to
    n_draws, draw_work : how many have been added in all, and the work of adding one
    """

    def __init__(self, model: Model, width: int) -> None:
        self._model, self.sums = model, np.zeros((N_RUNS // width, model.n_cells, width))
        self.totals = np.zeros((len(self.sums), width))
        self.log_scales = np.full(len(self.sums), -np.inf)
        self.n_draws = 0
        self.draw_work = 1.2 * (model.sizes.size + model.origins.size) + 0.5 * len(model.scopes)

    @property
    def log_weights(self) -> Floats:
        """The total weight of each run, as a log."""
        return np.ravel(np.log(self.totals) + self.log_scales[:, None])

    def add(self, group: int, states: Integers, weights: Floats, log_scale: float = 0.0) -> None:
        """Add weighted states, (variables, draws). Threads may add to different groups at once."""
        if (gap := log_scale - self.log_scales[group]) > 0:
            for sums in (self.sums, self.totals) if gap < math.inf else ():
                sums[group] *= math.exp(-gap)
            self.log_scales[group] = log_scale
        weights = weights * math.exp(min(gap, 0))
        self.totals[group] += weights.reshape(-1, self.totals.shape[1]).sum(axis=0)
        lanes = np.arange(weights.size) % self.totals.shape[1]
        _tally(self._model, states, weights, lanes, np.empty_like(lanes), self.sums[group])


@kernel
def _tally(
    model: Model, states: Integers, weights: Floats, lanes: Integers, entries: Integers, out: Floats
) -> None:
    for v in range(len(states)):
        own, state = out[model.state_starts[v] :], states[v]
        for i in range(weights.size):
            own[np.uint32(state[i]), np.uint64(lanes[i])] += weights[i]
    for a in range(model.origins.size):
        for i in range(weights.size):
            entries[i] = model.logits.size + model.origins[a]
        for link in range(model.scope_starts[a], model.scope_starts[a + 1]):
            state, stride = states[model.scopes[link, 0]], model.scopes[link, 1]
            levels = model.levels[model.scopes[link, 2] :]
            for i in range(weights.size):
                entries[i] += stride * (
                    levels[np.uint32(state[i])] if model.scopes[link, 2] else state[i]
                )
        for i in range(weights.size):
            out[np.uint64(entries[i]), np.uint64(lanes[i])] += weights[i]
