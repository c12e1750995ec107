"""Independent binary units, for either layer."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from cardinf._runtime.simd import WIDTH

from ..._linalg.arrays import Array, Indices, scratch
from ..._linalg.kernels import draw_bits, log_products
from .base import LARGEST_EXPONENT, HiddenUnits, IndependentUnits, LogRatios, Scheme

_FACTORS_PER_LOG = 1000  # each is at most 2
# A float32 scaler overshoots [0, 1] by 1e-7 times a column's offset over its range.
_RANGE_SLACK = 0.01
_LARGEST_FACTOR = 1e290  # so that a chance which has underflowed still counts for nothing


@dataclass(frozen=True)
class BernoulliUnits(IndependentUnits, HiddenUnits):
    """Independent binary units."""

    name = "bernoulli"
    start_gain = 6.0  # they saturate, so a large one is safe, and it gives stronger features

    def mean(self, inputs: Array) -> Array:
        """The sigmoid. NumPy's vectorised exp makes it twice as fast as SciPy's expit."""
        odds: Array = np.negative(inputs, out=scratch(inputs.shape, inputs.dtype))
        limit = LARGEST_EXPONENT[odds.itemsize]
        odds.clip(-limit, limit, out=odds)
        np.exp(odds, out=odds)
        odds += 1
        return np.divide(1, odds, out=odds)

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        return self.mean_and_sample(inputs, rng)[1]

    def mean_and_sample(self, inputs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        means, states = self.mean(inputs), scratch(inputs.shape, inputs.dtype)
        draw_bits(means.ravel(), rng, states.ravel())
        return means, states

    def energy(self, states: Array, bias: Array) -> Array:
        energies: Array = -np.vecdot(states, bias)
        return energies

    def log_normaliser(self, bias: Array, drive: Array) -> Array:
        """The sum of softplus, with one log for many units."""
        like = np.broadcast_shapes(bias.shape, drive.shape), np.result_type(bias, drive)
        inputs = np.add(bias, drive, out=scratch(*like))
        factors = np.copysign(inputs, -1, out=scratch(*like))
        np.exp(factors, out=factors)
        factors += 1
        starts = np.arange(0, inputs.shape[-1], _FACTORS_PER_LOG)
        products = np.multiply.reduceat(factors, starts, axis=-1, dtype=np.float64)
        sums: Array = np.maximum(inputs, 0, out=inputs).sum(axis=-1) + np.log(products).sum(axis=-1)
        return sums

    def log_normalisers(self, bias: Array, drive: Array) -> Array:
        logs: Array = np.logaddexp(0, bias + drive)
        return logs

    def log_ratios(self, inputs: Array) -> LogRatios:
        """Each is the log of Π(P(off) + P(on)·exp(shift)), so no pair needs an exponential."""
        n = inputs.shape[1]
        padded = np.pad(inputs, [(0, 0), (0, -n % WIDTH)], constant_values=-np.inf)
        off, on, by_sums = expit(-padded), expit(padded), HiddenUnits.log_ratios(self, inputs)

        def of(shifts: Array, which: Indices, rows: Indices) -> Array:
            factors, logs = np.empty((len(shifts), padded.shape[1])), np.empty(len(rows))
            np.exp(shifts, out=factors[:, :n])
            factors[:, n:] = 1
            if factors.max(initial=0) > _LARGEST_FACTOR:
                return by_sums(shifts, which, rows)
            log_products(off, on, factors, rows, which, logs)
            if (far := np.flatnonzero(~np.isfinite(logs))).size:
                logs[far] = by_sums(shifts, which[far], rows[far])
            return logs

        return of

    def count_states(self, n_units: int) -> float:
        return 1 << n_units

    def states_at(self, numbers: Indices, n_units: int) -> Array:
        """The binary digits."""
        return (numbers[:, None] >> np.arange(n_units) & 1).astype(np.float64)

    def check_range(self, lowest: float, highest: float, overshoot: float = 0.0) -> None:
        if max(-lowest, highest - 1) > max(overshoot, _RANGE_SLACK):
            raise ValueError(
                f"X holds values from {lowest:g} to {highest:g}, but Bernoulli visible units need "
                f"[0, 1]; scale X to that range, as MinMaxScaler(clip=True) does, and give NaN "
                f"for what is missing. Or train with the threshold binarize=, on measurements with "
                f'visible="gaussian", on a table with "mixed", or on word counts with "multinomial"'
            )

    def check_states(self, values: Array) -> None:
        if ((values != 0) & (values != 1)).any():
            raise ValueError(
                "X has values other than 0 and 1, which have no probability under Bernoulli "
                "visible units; threshold or sample X first, or set binarize="
            )

    def variances(self, means: Array) -> Array:
        return np.maximum(means * (1 - means), 0)

    def bias_for(self, means: Array, n_rows: float) -> Array:
        """The log-odds. One imagined row of each value keeps a constant unit's finite."""
        log_odds: Array = logit((means.clip(0, 1) * n_rows + 1) / (n_rows + 2))
        return log_odds

    def nodes(self, bias: Array, weights: Array) -> tuple[Array, float]:
        return np.tile([0.0, 1.0], (len(bias), 1)), 1.0

    def backward(self, inputs: Array, means: Array, cotangent: Array, scheme: Scheme) -> Array:
        """The sigmoid's derivative, under either scheme."""
        return cotangent * means * (1 - means)
