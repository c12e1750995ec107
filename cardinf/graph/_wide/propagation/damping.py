"""Adaptive damping for loopy propagation: damp messages that oscillate, speed up those that creep.

Neither changes the fixed points. Strong couplings make messages creep for thousands of sweeps, as
domain walls move. Momentum only hastens them along that path, whereas a secant method could settle
on an unstable fixed point. Creeping is judged every *period* of a few sweeps. A slow spiral looks
the same at that scale, so oscillation is judged every *epoch* of several, and ends the momentum.
"""

import math

import numpy as np

from ...._kernels.numerics.arrays import Floats
from ..._messages.links import CERTAIN
from ..._messages.passing import Propagation

_PERIOD = 5  # sweeps between jumps
_SLOW = 0.3  # progress is slow if a period leaves more than this share of the residual
_PROGRESS = 0.5  # it has stalled unless an epoch cuts the least residual to this share
# Messages move straight, and do not oscillate, if net distance over path length is above this.
_STRAIGHT_PERIOD, _STRAIGHT_EPOCH = 0.7, 0.5
_FIRST_MOMENTUM, _MOMENTUM_STEP = 0.7, 0.05  # it grows to 1 with each jump in a row
# The periods in an epoch, and the damping after so many epochs of swinging. Max-product seldom
# settles undamped, so it is given less time.
_FOR_SUMS, _FOR_MAXIMA = (6, {1: 0.3, 2: 0.5, 16: 0.75}), (3, {1: 0.5, 2: 0.75})


class AdaptiveDamping:
    """Watches the messages after each sweep, sets `damping`, and may extrapolate them."""

    def __init__(self, propagation: Propagation) -> None:
        self.damping = 0.0
        self._propagation, self._sent = propagation, propagation.messages.sent
        self._epoch, self._dampings = _FOR_MAXIMA if propagation.maximise else _FOR_SUMS
        self._sweeps, self._swings, self._residual = 0, 0, math.inf
        # Copies of the messages, made only once progress is slow.
        self._last = self._period_start = self._before_jump = self._epoch_start = np.empty(0)
        self._period_path, self._momentum = 0.0, _FIRST_MOMENTUM
        self._periods, self._epoch_path = 0, 0.0
        self._least = self._least_before = math.inf  # residuals, in this epoch and before it

    def after_sweep(self, residual: float) -> bool:
        """Return whether the messages were changed."""
        self._sweeps += 1
        if self._last.size:
            self._last -= self._sent
            self._period_path += _length(self._last)
            self._last[:] = self._sent
        if self._sweeps % _PERIOD:
            return False
        is_slow, self._residual = residual > _SLOW * self._residual, residual
        if self._last.size:
            return self._end_period()
        if is_slow:
            copies = np.tile(self._sent, (4, 1))
            self._last, self._period_start, self._before_jump, self._epoch_start = copies
        return False

    def _end_period(self) -> bool:
        swept, stride = self._sent - self._period_start, self._sent - self._before_jump
        is_uncertain = np.abs(self._propagation.log_odds()) < CERTAIN
        matters = is_uncertain[self._propagation.receivers]  # the rest may drift for ever
        stride *= matters
        is_straight = _length(swept) > _STRAIGHT_PERIOD * self._period_path
        self._epoch_path += max(_length(stride), 0.0 if is_straight else self._period_path)
        self._periods, self._least = self._periods + 1, min(self._least, self._residual)
        if self._periods % self._epoch == 0:
            self._end_epoch(_length((self._sent - self._epoch_start) * matters))
        may_jump = not (self._propagation.maximise or self._swings)
        jumps = may_jump and is_straight and _dot(swept, stride) > 0
        self._before_jump[:] = self._sent
        if jumps:
            self._sent += self._momentum * stride
        self._momentum = min(1.0, self._momentum + _MOMENTUM_STEP) if jumps else _FIRST_MOMENTUM
        self._last[:], self._period_start[:], self._period_path = self._sent, self._sent, 0.0
        return jumps

    def _end_epoch(self, distance: float) -> None:
        is_stalled = self._least >= _PROGRESS * self._least_before
        self._least_before = min(self._least, self._least_before)
        if is_stalled and distance <= _STRAIGHT_EPOCH * self._epoch_path:
            self._swings += 1
            if self._swings in self._dampings:
                self.damping, self._least_before = self._dampings[self._swings], math.inf
        self._epoch_start[:], self._epoch_path, self._least = self._sent, 0.0, math.inf


def _dot(a: Floats, b: Floats) -> float:
    """A dot product without BLAS, whose rounding depends on its threads."""
    return float(np.einsum("i,i", a, b))


def _length(a: Floats) -> float:
    return math.sqrt(_dot(a, a))
