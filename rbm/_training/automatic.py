"""What `learning_rate="auto"` decides: the start, the step, and the size of a minibatch.

From small weights, contrastive divergence spends its first hundreds of updates on growing the
data's principal directions, and a small table never gets so far. So training starts where that
would lead, and the step is chosen to keep what the start has. docs/rbm-training.md explains each
choice.
"""

import numpy as np

from cardinf._runtime.forks import delaying_forks

from .._data.rows import Average, Rows
from .._linalg.arrays import Array
from .._model.machine import Machine
from .._model.units import BernoulliUnits, MultinomialUnits, VisibleUnits
from .cd import Step, Trainer, mean_length

_MOMENTUM, _RATE = 0.9, 0.05
_MOST_PERSISTENT_RATE, _PERSISTENT_RATE_PER_ROW = 0.2, 0.16  # the second, over the data's variance
_LEAST_BATCH, _PERSISTENT_BATCHES, _WORD_BATCHES = 10, 160, 80  # the last two, in an epoch
_VARIANCE_FLOOR = 0.3  # as a share of the mean, so that rare features are not blown up
# The data's variance over the units' own: from where the hidden states keep no noise, to all.
_DISPERSIONS = 0.3, 0.6
_BINARY_DISPERSION = 0.95

_START_ROWS = 128, 384
_START_SPREAD = 1.5  # the most that the start makes a hidden input vary, in standard deviations
_PERSISTENT_GAIN = 0.1
_AMPLE_GROWTH = 70.0  # at which the start keeps half its variance
_MOST_BATCHES = 100  # that count towards it, so that a table of few columns always gets the start
_RIDGES = np.geomspace(0.1, 1e9, 200)  # as shares of the mean variance
_LEAST_SLOPE = 1e-3


def automatic_momentum(trainer: Trainer) -> float:
    """Persistent chains lag behind the parameters, and momentum turns the lag into swings."""
    return 0.0 if trainer.persistent else _MOMENTUM


def automatic_step(
    trainer: Trainer, seen: Average, n_hidden: int, momentum: float, centres: bool, progress: float
) -> Step:
    """The step for an epoch. `progress` is the share of the fit that is done."""
    units, variances = trainer.visible, trainer.visible.variances(seen.means)
    step = Step(_RATE, momentum, trainer.batch_size, 0, 1.0, centres, centres)
    mean_square = seen.total_variance + (0.0 if centres else float(seen.means @ seen.means))
    if isinstance(units, MultinomialUnits):
        # Words differ in frequency by thousands of times, and so would the speed of learning.
        size = _cut_batch(trainer, seen, _WORD_BATCHES)
        step = step._replace(
            rate=_RATE * min(1.0, size / 100) * (1 if trainer.persistent else 1 - progress),
            batch_size=size,
            visible_gains=1 / _floored(variances),
            hidden_gain=mean_length(units, seen) ** -2,
        )
        mean_square = len(variances)
    elif not trainer.persistent:
        dispersion = seen.total_variance / (variances.sum() or 1)
        if trainer.gibbs_steps == 1:
            # Grey values vary less than the units do, and noise would drown what they tell.
            step = step._replace(noise=float(np.interp(dispersion, _DISPERSIONS, (0, 1))))
        # Means vary less than binary data, and the weights would grow to make up for it.
        is_binary = isinstance(units, BernoulliUnits) and dispersion > _BINARY_DISPERSION
        step = step._replace(draws_visible=bool(is_binary))
    most_rate = units.most_rate(n_hidden, mean_square)
    if not trainer.persistent:
        return step._replace(rate=min(step.rate, most_rate))
    # The chains take one sweep an update, so many small updates let them keep up.
    size = _cut_batch(trainer, seen, _PERSISTENT_BATCHES)
    rate = min(_MOST_PERSISTENT_RATE, _PERSISTENT_RATE_PER_ROW * size / (mean_square or 1))
    rate = min(rate, most_rate) * (1 - momentum) * (1 - progress) ** 2
    return step._replace(rate=rate, batch_size=size, least_chains=trainer.batch_size)


def _cut_batch(trainer: Trainer, seen: Average, n_batches: int) -> int:
    return min(trainer.batch_size, max(_LEAST_BATCH, round(seen.n_rows / n_batches)))


def _floored(variances: Array) -> Array:
    floored: Array = variances + (_VARIANCE_FLOOR * variances.mean() or 1.0)
    return floored


def add_start(
    machine: Machine, data: Rows, seen: Average, trainer: Trainer, rng: np.random.Generator
) -> None:
    """Add random mixtures of the data's principal directions to the weights.

    With data scaled by the units' own deviations, and hidden units of slope s, a direction whose
    weights have squared length g / s comes back from a reconstruction g times as long. The start
    gives one of variance λ the gain g·λ / (λ + ridge), with the least ridge that keeps the hidden
    units from saturating. Weights that are large already get less, or nothing. So does data on
    which training soon finds the directions itself, since the mixtures' noise would stay.
    """
    rows = data.subsample(int(np.clip(16 * data.shape[1], *_START_ROWS)), rng)
    _add_mixtures(machine, rows, seen, trainer, rng)


@delaying_forks
def _add_mixtures(
    machine: Machine, rows: Array, seen: Average, trainer: Trainer, rng: np.random.Generator
) -> None:
    (weights, hidden_bias, _), units, hidden = machine
    length, n_hidden = mean_length(units, seen), len(hidden_bias)
    deviations = np.sqrt(_floored(units.variances(seen.means)))
    gaps = _gaps(units, rows, seen.means / length) / np.sqrt(len(rows))
    scaled = gaps / deviations
    variances, directions = np.linalg.eigh(scaled @ scaled.T)
    if (total := variances.sum()) < np.finfo(np.float32).eps ** 2:
        return
    activity = hidden.mean(length * hidden_bias[None].astype(np.float64))
    slope = max(float(np.mean(activity * (1 - activity))), _LEAST_SLOPE)
    gain = (_PERSISTENT_GAIN if trainer.persistent else units.start_gain) / (slope * n_hidden)
    ridges = _RIDGES[:, None] * total / min(scaled.shape)
    spreads = gain * np.sum(variances**2 / (variances + ridges), axis=1)
    chosen = np.argmax(spreads <= _START_SPREAD**2)
    wanting = 1 - np.sum(np.square(gaps @ weights)) / n_hidden / spreads[chosen]
    if not trainer.persistent:
        wanting /= 1 + (_growth(gaps, seen.n_rows / trainer.batch_size) / _AMPLE_GROWTH) ** 4
    sizes = np.sqrt(max(wanting, 0) * gain / (variances + ridges[chosen]))
    mixtures = directions * sizes @ (directions.T @ rng.standard_normal((len(rows), n_hidden)))
    start = scaled.T @ mixtures / deviations[:, None]
    weights += start
    hidden_bias -= seen.means / length @ start


def _growth(gaps: Array, n_batches: float) -> float:
    """How far an epoch grows small weights: its updates times a typical direction's variance."""
    products = gaps @ gaps.T
    return float(min(n_batches, _MOST_BATCHES) * np.vdot(products, products) / np.trace(products))


def _gaps(units: VisibleUnits, rows: Array, centre: Array) -> Array:
    gaps: Array = rows.astype(np.float64) - units.like(rows).length * centre
    return gaps
