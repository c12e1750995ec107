"""What each "auto" means, given the data. docs/rbm-training.md explains the choices."""

import math

import numpy as np

from .._data.rows import Average
from .._linalg.arrays import Array
from .._model.units import BernoulliUnits, MultinomialUnits, VisibleUnits
from .cd import Step, Trainer, mean_length
from .schedules import USUAL_EPOCHS

# With persistent chains: the updates for each unit of the data's variance, and their range.
_UPDATES_PER_VARIANCE, _UPDATES, _MOST_EPOCHS = 200, (8000, 32_000), 200
_MOMENTUM, _RATE, _L2 = 0.9, 0.05, 1e-4
_MOST_PERSISTENT_RATE = 0.2
_PERSISTENT_RATE_PER_ROW = 0.2  # times a batch's rows, over the data's total variance
# The highest rates where variances are learned: overall, for Gaussian units, for hidden biases.
# The likelihood is sharply curved in the last two, because many hidden units share their weights.
_TABLE_RATE, _REAL_RATE, _STAIR_RATE = 0.15, 0.004, 0.03
_BATCH, _LEAST_BATCH = 100, 10
_PERSISTENT_BATCHES, _WORD_BATCHES = 160, 80  # in an epoch
_VARIANCE_FLOOR = 0.3  # as a share of the mean, so that rare features are not blown up
# Dispersion is the data's variance over that of units with the same means: 1 for binary data.
# Across this range, hidden states go from means to samples.
_DISPERSIONS = 0.3, 0.6
_BINARY_DISPERSION = 0.7  # above it the last reconstruction is sampled
# With r the data's total variance over its number of rows, the L2 cost is _PRIOR·r². Persistent
# chains mix better under small weights, and get at least _PERSISTENT_PRIOR·r.
_PRIOR, _PERSISTENT_PRIOR, _MOST_L2 = 0.3, 0.06, 0.03


def batch_size(trainer: Trainer, seen: Average) -> int:
    """Persistent chains take one sweep an update, so many small updates let them keep up."""
    if not (trainer.persistent or isinstance(trainer.visible, MultinomialUnits)):
        return _BATCH
    n_batches = _PERSISTENT_BATCHES if trainer.persistent else _WORD_BATCHES
    return min(_BATCH, max(_LEAST_BATCH, round(seen.n_rows / n_batches)))


def n_epochs(trainer: Trainer, seen: Average, n_batches: int) -> int:
    """Persistent training needs thousands of updates, however few the rows."""
    if not trainer.persistent:
        return USUAL_EPOCHS
    variance = np.where(trainer.visible.is_real, 1, seen.variances.clip(max=1)).sum()
    n_updates = np.clip(_UPDATES_PER_VARIANCE * variance, *_UPDATES)
    return min(max(USUAL_EPOCHS, math.ceil(n_updates / n_batches)), _MOST_EPOCHS)


def momentum(trainer: Trainer) -> float:
    """Persistent chains lag behind the parameters, and momentum turns the lag into swings."""
    return 0.0 if trainer.persistent else _MOMENTUM


def l2(trainer: Trainer, seen: Average) -> float:
    """Where the rows are few beside their total variance, the weights would learn them by heart."""
    if isinstance(trainer.visible, MultinomialUnits):
        return _L2
    ratio = seen.total_variance / seen.n_rows
    least = _PERSISTENT_PRIOR if trainer.persistent and not trainer.learns_variance else 0
    return float(np.clip(max(_PRIOR * ratio, least) * ratio, _L2, _MOST_L2))


def hidden_noise(trainer: Trainer, seen: Average) -> float:
    """Less for grey data, whose small variance the noise of sampling would drown."""
    units = trainer.visible
    if trainer.gibbs_steps > 1 or trainer.learns_variance or isinstance(units, MultinomialUnits):
        return 1.0
    return float(np.interp(_dispersion(units, seen), _DISPERSIONS, (0, 1)))


def samples_visible(trainer: Trainer, seen: Average) -> bool:
    """Means vary less than nearly binary data, and the weights would grow to make up for it."""
    if isinstance(trainer.visible, BernoulliUnits):
        return _dispersion(trainer.visible, seen) > _BINARY_DISPERSION
    return trainer.learns_variance or trainer.visible.name == "mixed"


def with_rates(step: Step, trainer: Trainer, seen: Average, n_hidden: int, progress: float) -> Step:
    """The step with its learning rates. `progress` is the share of the fit that is done."""
    units, rate = trainer.visible, _RATE
    mean_square = seen.total_variance + (not step.centres_visible) * float(seen.means @ seen.means)
    if isinstance(units, MultinomialUnits):
        # Words differ in frequency by thousands of times, and so would the speed of learning.
        gains = 1 / floored(units.variances(seen.means))
        step = step._replace(visible_gains=gains, hidden_gain=mean_length(units, seen) ** -2)
        rate, mean_square = rate * min(1, step.batch_size / _BATCH) * (1 - progress), len(gains)
    if trainer.persistent:
        rate = _PERSISTENT_RATE_PER_ROW * step.batch_size / (mean_square or 1)
        rate = min(rate, _MOST_PERSISTENT_RATE)
    if trainer.learns_variance:
        rate = min(rate, _TABLE_RATE)
        gains = np.where(units.is_real, min(1, _REAL_RATE / rate), 1)
        step = step._replace(visible_gains=gains, hidden_gain=min(1, _STAIR_RATE / rate))
    else:
        rate = min(rate, units.most_rate(n_hidden, mean_square))
    if trainer.persistent or trainer.learns_variance:
        rate *= (1 - step.momentum) * (1 - progress) ** 2
    return step._replace(rate=float(rate))


def floored(variances: Array) -> Array:
    """Variances that are safe to divide by."""
    raised: Array = variances + (_VARIANCE_FLOOR * variances.mean() or 1.0)
    return raised


def _dispersion(units: VisibleUnits, seen: Average) -> float:
    return float(seen.total_variance / (units.variances(seen.means).sum() or 1))
