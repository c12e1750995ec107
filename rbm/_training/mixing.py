"""Moving persistent chains between a machine's modes, which Gibbs sweeps hardly ever do.

A mode that holds too few chains keeps gaining mass, since the data raises it and no chain lowers
it. Tempered transitions ("jumps") leave the machine's distribution invariant, but are rejected
where modes are narrow or the units many. Resampling is only approximate, and reaches those too.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data.rows import Rows, fill_gaps
from .._linalg.arrays import Array
from .._model.annealing import Annealer
from .._model.machine import Machine
from .._model.tempering import MOST_COMPONENTS, Base, jump

# The range of batches between jumps. It shortens while this share of them is accepted.
_JUMP_INTERVALS, _ENOUGH_JUMPS = (4, 256), 0.03
_JUMP_STEPS = 1.5  # times the root of the interval, since rarer jumps can afford longer paths
_SEARCHED_ROWS, _N_ANNEALED = 2000, 100


class Jumps:
    """An epoch's tempered transitions, which are tried less often as fewer are accepted.

    Attributes
    ----------
    next_batch : the number of the batch at which they are due
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._interval = rng, _JUMP_INTERVALS[0]
        # At random, since an epoch of a stream may be a single batch.
        self.next_batch = float(rng.integers(self._interval))

    def move(self, machine: Machine, chains: Array, batch: Array, means: Array) -> Array:
        """Let visible states move among the modes that hold a batch with these hidden means."""
        rows, interval = slice(MOST_COMPONENTS), self._interval
        places = machine.like(batch[rows]).decode(means[rows])
        base = Base.around(machine.visible, places, MOST_COMPONENTS)
        chains, share = jump(machine, base, chains, round(_JUMP_STEPS * interval**0.5), self._rng)
        factor = 4 if share < _ENOUGH_JUMPS else 1 / 4
        self._interval = int(np.clip(factor * interval, *_JUMP_INTERVALS))
        self.next_batch += self._interval if share or interval == _JUMP_INTERVALS[0] else math.inf
        return chains


class Resampling(NamedTuple):
    """Replacing some chains by ones that annealing puts where the mass is."""

    interval: int  # the mean number of batches between two turns
    n_steps: int  # in the path
    share: float  # of the chains

    def apply(
        self, machine: Machine, chains: Array, data: Rows, means: Array, rng: np.random.Generator
    ) -> Array:
        """New hidden states. False modes grow around outliers, so the search starts there."""
        rows = fill_gaps(means, replace(data, weights=None).subsample(_SEARCHED_ROWS, rng))
        gaps = rows - means
        farthest = rows[np.argsort(-np.vecdot(gaps, gaps))[:MOST_COMPONENTS]]
        hints = np.concatenate([farthest, machine.decode(chains[:_N_ANNEALED])])
        run = Annealer(self.n_steps, "", rng, False, hints).settle(machine, _N_ANNEALED, 0)
        states = run.resample(math.ceil(self.share * len(chains)), rng)
        kept = rng.permutation(chains)[len(states) :]
        return np.concatenate([machine.hidden.sample(machine.hidden_input(states), rng), kept])


# Units whose variance is learned become narrow, and their false modes grow soonest.
NARROW_RESAMPLING, RESAMPLING = Resampling(100, 50, 0.3), Resampling(160, 100, 0.1)
