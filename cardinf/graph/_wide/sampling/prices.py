"""The *prices* of broken factors: the weights (fugacities) of the extended space in `sites`.

Too low, and no chain crosses a hard constraint. Too high, and no state counts. They are tuned on
each rung so that about half of the sweeps end unbroken, and each factor has its share of the rest.
"""

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from .sites import Breaks

_FAULTS, _MOST_BROKEN = 0.9, 4  # the aim and the cap; one fault may break several factors at once
_HIGHEST, _LARGEST_ERROR, _GAINS, _MOST_SPEEDUP = 20.0, 3.0, (0.1, 0.7), 1e6
_PRIOR = 8  # a pseudo-count of breaks, so that a rarely used price follows the others


class Prices:
    """The prices on each rung of a ladder, which starts with one rung.

    Attributes
    ----------
    logs : (rungs, prices)
    """

    def __init__(self, breaks: Breaks) -> None:
        self._breaks, self.logs = breaks, np.log(breaks.shares / 2)[None]
        self._gains, self._errors = np.full_like(self.logs, _GAINS[1]), np.zeros_like(self.logs)
        self._speedup = np.ones((1, 1))

    def select(self, rungs: Integers) -> None:
        """Make each new rung a copy of an old one."""
        self.logs, self._gains = self.logs[rungs], self._gains[rungs]
        self._errors, self._speedup = self._errors[rungs], self._speedup[rungs]

    def lift(self, values: Floats, betas: Floats) -> tuple[Floats, Floats]:
        """For each rung, the log-potentials with the auxiliary weights added, and their share."""
        entries, heights, prices, _ = self._breaks
        values, shares = betas[:, None] * values, np.zeros((betas.size, values.size))
        auxiliary = betas[:, None] * heights + self.logs[:, prices]
        values[:, entries] = lifted = np.logaddexp(values[:, entries], auxiliary)
        shares[:, entries] = np.exp(auxiliary - lifted)
        return values, shares

    def tune(self, n_breaks: Floats, unbroken: Floats, n_sweeps: int) -> None:
        """Adapt to the breaks, as (rungs, entries), and the unbroken sweeps, as (rungs, runs)."""
        entries, _, prices, shares = self._breaks
        if not entries.size:
            return
        seen = np.array([np.bincount(prices, own[entries]) for own in n_breaks])
        in_all = seen.sum(axis=1, keepdims=True) + 1
        # Runs that never come near a break must not drive the others into one for good.
        is_near = unbroken < n_sweeps
        n_near, n_good = (x.sum(1, keepdims=True) for x in (n_sweeps * is_near, unbroken * is_near))
        n_faults = -np.log((n_good + 1) / (n_near + 1.1))
        most = _MOST_BROKEN * n_sweeps * unbroken.shape[1] / in_all
        common = np.minimum(_FAULTS / n_faults, most)
        errors = np.log(common * (in_all * shares + _PRIOR) / (seen + _PRIOR))
        # Where many factors must break at once the response is steep, so overshooting slows down.
        self._gains = (self._gains * np.where(errors * self._errors < 0, 0.5, 1.2)).clip(*_GAINS)
        steps = self._gains * errors.clip(-_LARGEST_ERROR, _LARGEST_ERROR)
        # Strong terms can pull a factor apart by any amount, which doubling steps soon match.
        is_trapped = (n_near > 0) & (n_good == 0)
        self.logs = np.minimum(self.logs + steps * np.where(steps < 0, self._speedup, 1), _HIGHEST)
        self._speedup = np.where(is_trapped, 2 * self._speedup, 1).clip(max=_MOST_SPEEDUP)
        self._errors = errors
