"""The penalties: L1 and L2 on the weights, and lifetime sparsity on the hidden biases."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._linalg.arrays import Array

_ACTIVITY_DECAY, _DECAY_ROWS = 0.9, 100


class Shrinkage(NamedTuple):
    """A weight penalty as one step sees it. Each pair is for outside a mask, and inside."""

    decay: Array  # the velocity loses this times the weight
    l1_step: Array  # and this times its sign
    threshold: Array  # then the weight moves this far towards 0

    def is_even_decay(self) -> bool:
        """Whether it is no more than one decay for all weights."""
        return not (self.l1_step.any() or self.threshold.any() or self.decay[0] != self.decay[1])


@dataclass(frozen=True)
class WeightPenalty:
    """l1·|w| + l2·w² on every weight, or with masks, L2 inside them and L1 outside."""

    l1: float
    l2: float
    is_proximal: bool
    is_masked: bool

    def shrinkage(self, rate: float, momentum: float) -> Shrinkage:
        """The coefficients at this rate and momentum."""
        l1 = rate * self.l1 * np.array([1, not self.is_masked])
        decay = 2 * rate * self.l2 * np.array([not self.is_masked, 1])
        # Momentum multiplies a steady gradient by 1 / (1 - momentum); the threshold must keep up.
        l1_step, threshold = (0 * l1, l1 / (1 - momentum)) if self.is_proximal else (l1, 0 * l1)
        return Shrinkage(decay, l1_step, threshold)


@dataclass(frozen=True)
class LifetimeSparsity:
    """Moves each hidden unit's running mean activity towards a target, through its bias.

    With no target it is the mean over units. A fixed k / n would be out of reach under a bound
    of k, and would push every bias up for ever.
    """

    target: float | None
    cost: float

    def gradient(self, activity: Array) -> Array:
        """The term that is added to the hidden biases' gradient."""
        return self.cost * ((activity.mean() if self.target is None else self.target) - activity)


def track_activity(activity: Array | None, latest: Array, n_rows: int) -> Array:
    """The units' running mean activity, given their mean over a minibatch of so many rows."""
    decay: float = _ACTIVITY_DECAY ** min(1, n_rows / _DECAY_ROWS)
    return latest if activity is None else latest + decay * (activity - latest)
