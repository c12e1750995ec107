"""What `init="auto"` adds to the small random weights.

From those, training spends its first hundreds of updates on growing the data's principal
directions, and a small table never gets so far. So it starts where that would lead.
"""

import numpy as np

from cardinf._runtime.forks import delaying_forks

from .._data.rows import Average, Rows
from .._linalg.arrays import Array
from .._model.machine import Machine
from .automatic import floored
from .cd import mean_length

_START_ROWS = 128, 384
_START_SPREAD = 1.5  # the most that the start makes a hidden input vary, in standard deviations
_PERSISTENT_GAIN = 0.1
_AMPLE_GROWTH = 70.0  # the `_growth` at which the added weights keep half their variance
_MOST_BATCHES = 100  # a cap in `_growth`, so that a long table of few columns still gets them
_RIDGES = np.geomspace(0.1, 1e9, 200)  # as shares of the mean variance
_LEAST_SLOPE = 1e-3

_STAIR_ROWS, _MOST_STAIR_FEATURES = 4000, 500
# The share of hidden units that staircases may take, from few visible units being real to all.
_STAIR_SHARES = 0.4, 0.9
# A staircase's step, in the visible units' standard deviations; the second if units are short.
# Longer steps would make the density multimodal, and slow the chains.
_STEPS = 2.0, 2.5
_REACH = 4.0  # of a staircase, in the data's standard deviations
_LEAST_NOISE, _NOISE_SHARE = 0.015, 0.4  # of a feature's variance, and of its residual variance


def add_mixtures(
    machine: Machine, data: Rows, seen: Average, n_batches: float | None, rng: np.random.Generator
) -> None:
    """Add random mixtures of the data's principal directions to the weights.

    With data scaled by the units' own deviations, and hidden units of slope s, a direction whose
    weights have squared length g / s comes back from a reconstruction g times as long. The start
    gives one of variance λ the gain g·λ / (λ + ridge), with the least ridge that keeps the hidden
    units from saturating. Weights that are large already get less, or nothing. So does data on
    which an epoch of `n_batches` soon finds the directions itself, since the mixtures' noise would
    stay. For persistent chains that is None, and the gain is low.
    """
    rows = data.subsample(int(np.clip(16 * data.shape[1], *_START_ROWS)), rng)
    (weights, hidden_bias, _), units, hidden = machine
    length, n_hidden = mean_length(units, seen), len(hidden_bias)
    deviations = np.sqrt(floored(units.variances(seen.means)))
    gaps = np.nan_to_num(rows - units.like(rows).length * (seen.means / length))
    gaps /= np.sqrt(len(rows))
    scaled = gaps / deviations
    with delaying_forks:
        variances, directions = np.linalg.eigh(scaled @ scaled.T)
        if (total := variances.sum()) < np.finfo(np.float32).eps ** 2:
            return
        activity = hidden.mean(length * hidden_bias[None].astype(np.float64))
        slope = max(float(np.mean(activity * (1 - activity))), _LEAST_SLOPE)
        gain = (units.start_gain if n_batches else _PERSISTENT_GAIN) / (slope * n_hidden)
        ridges = _RIDGES[:, None] * total / min(scaled.shape)
        spreads = gain * np.sum(variances**2 / (variances + ridges), axis=1)
        chosen = np.argmax(spreads <= _START_SPREAD**2)
        wanting = 1 - np.sum(np.square(gaps @ weights)) / n_hidden / spreads[chosen]
        if n_batches:
            wanting /= 1 + (_growth(gaps, n_batches) / _AMPLE_GROWTH) ** 4
        sizes = np.sqrt(max(wanting, 0) * gain / (variances + ridges[chosen]))
        noise = rng.standard_normal((len(rows), n_hidden))
        start = scaled.T @ (directions * sizes @ (directions.T @ noise)) / deviations[:, None]
        weights += start
        hidden_bias -= seen.means / length @ start


def _growth(gaps: Array, n_batches: float) -> float:
    """How far an epoch grows small weights: its updates times a typical direction's variance."""
    products = gaps @ gaps.T
    return float(min(n_batches, _MOST_BATCHES) * np.vdot(products, products) / np.trace(products))


def add_staircases(machine: Machine, data: Rows, rng: np.random.Generator) -> Machine | None:
    """Give the real units the covariance of standardised data, if the hidden ones suffice.

    A binary unit can move the visible means by one step only, so a direction that is many times as
    wide as the noise needs a staircase: units with the same weights, and evenly spaced thresholds.
    Their softplus terms add up to the parabola of a Gaussian. Gradient steps hardly ever find that.
    The noise is raised until the staircases fit.
    """
    (weights, hidden_bias, visible_bias), visible, hidden = machine
    real = np.flatnonzero(visible.is_real & np.ones(len(weights), np.bool_))
    if len(weights) > _MOST_STAIR_FEATURES:
        return None
    rows = data.subsample(_STAIR_ROWS, rng).astype(np.float64)
    # Some of the steps are on at any time, and a cardinality potential must leave room for them.
    room = np.interp(len(real) / len(weights), (0, 1), _STAIR_SHARES) * min(
        len(hidden_bias), 6 * hidden.mean(0 * weights[:1]).sum()
    )
    with delaying_forks:
        correlations = _correlations(rows)
        least = _NOISE_SHARE / np.linalg.inv(correlations).diagonal()[real]
        rows, correlations = rows[:, real], correlations[np.ix_(real, real)]
        for number, floor in enumerate(np.geomspace(_LEAST_NOISE, 1, 25)):
            step = _STEPS[number > 0]
            noise = np.maximum(least, floor)
            variances, directions = np.linalg.eigh(correlations / np.sqrt(np.outer(noise, noise)))
            directions *= np.copysign(1, directions[0])  # or rounding would choose the signs
            variances, directions = variances[variances > 1], directions[:, variances > 1]
            places = np.nan_to_num(rows) @ (directions := directions / np.sqrt(noise)[:, None])
            reach, gains = _REACH * np.sqrt(variances), 1 - 1 / variances
            lows, highs = np.minimum(places.min(axis=0), -reach), np.maximum(places.max(0), reach)
            if (counts := np.rint((highs - lows) * gains / step).astype(np.intp)).sum() <= room:
                break
        else:
            return None
        owners = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(owners)) - (counts.cumsum() - (counts + 1) / 2)[owners]
        thresholds = ((lows + highs) / 2)[owners] + ranks * step / gains[owners]
        signs, used = np.where(thresholds > 0, step, -step), slice(len(owners))
        weights[real, used] += directions[:, owners] * signs
        hidden_bias[used] -= signs * thresholds
        visible_bias[real] -= weights[real] @ hidden.mean(hidden_bias[None])[0]
    variance = np.ones_like(visible_bias)
    variance[real] = noise
    return machine._replace(visible=visible.with_variance(variance))


def _correlations(rows: Array) -> Array:
    """Of each pair of columns, over the rows that have both."""
    known, values = 1.0 - np.isnan(rows), np.nan_to_num(rows)
    counts = np.maximum(known.T @ known, 1)
    means = values.T @ known / counts
    variances = np.square(values).T @ known / counts - means**2
    scales = np.sqrt(np.maximum(variances * variances.T, 1e-12))
    variances, directions = np.linalg.eigh((values.T @ values / counts - means * means.T) / scales)
    shrinkage = min(1.0, (rows.shape[1] / len(rows)) ** 2)  # or few rows would make it singular
    variances = np.maximum(variances + shrinkage * (1 - variances), _LEAST_NOISE / 10)
    correlations: Array = directions * variances @ directions.T
    return correlations
