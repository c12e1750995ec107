"""Warnings for training that has failed without an error."""

import inspect
import itertools
import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from cardinf._runtime.floats import ignoring_float_errors

from .._data.rows import Rows, fill_gaps
from .._linalg.arrays import Array
from .._model.imputation import Imputer
from .._model.machine import Machine
from .._model.units import MultinomialUnits, VisibleUnits
from .cd import State, mean_length

JUDGED_ROWS = 32  # enough to tell a failure from chance
_LEAST_RECONSTRUCTED = 1e-3  # share of the data's variance
_LEAST_LOG_RANGE = 0.02  # of a class's log-probability over the rows
_JUDGED_SWEEPS = 400
_HIDDEN_SHARE = 0.2  # of the known values, which are then imputed as a test
_SURE = 2.0  # standard errors by which the columns' means must win
# Draws fail if their mean's squared error exceeds a share of the variance plus a multiple of what
# chance gives, or if they have less than a share of the data's variance.
_MOST_BIAS, _CHANCE, _LEAST_VARIETY = 0.2, 8.0, 0.2


def warn(message: str) -> None:
    """A `ConvergenceWarning`, reported at the user's call."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames)
    depth = len(list(itertools.takewhile({"rbm", "numpy"}.__contains__, packages)))
    warnings.warn(message, ConvergenceWarning, stacklevel=depth + 1)


@ignoring_float_errors
def check_learning(machine: Machine, data: Rows) -> None:
    """Warn if the rows differ and their reconstructions hardly do."""
    rows = data.subsample(4 * JUDGED_ROWS, np.random.default_rng(0))
    rows = fill_gaps(np.nan_to_num(np.fmax.reduce(rows) + np.fmin.reduce(rows)) / 2, rows)
    means, own = machine.encode(rows), machine.like(rows)
    typical = own.decode(np.broadcast_to(means.mean(axis=0), means.shape).copy())
    changes = np.square(own.decode(means) - typical).sum(axis=1).mean()
    variance = (rows - typical).var(axis=0, dtype=np.float64).sum()
    if changes < _LEAST_RECONSTRUCTED * variance and np.ptp(rows, axis=0).any():
        warn(
            "training has learned next to nothing: the hidden units are nearly the same for every "
            'row. Use learning_rate="auto" and init="auto" or raise n_iter, lower l1 and l2, and '
            "check that each feature spreads over the visible units' range"
        )


@ignoring_float_errors
def check_predictions(log_probabilities: Callable[[Array], Array], data: Rows) -> None:
    """Warn if the rows differ and their classes' probabilities hardly do."""
    rows = data.subsample(4 * JUDGED_ROWS, np.random.default_rng(0))
    if np.ptp(log_probabilities(rows), axis=0).max() < _LEAST_LOG_RANGE and np.ptp(rows, 0).any():
        warn(
            "fine-tuning has learned next to nothing: every row gets nearly the same "
            'probabilities. Use learning_rate="auto" here and in the layers, or raise n_iter, and '
            "check that the labels depend on the features"
        )


def check_draws(draws: Array, units: VisibleUnits, state: State) -> None:
    """Warn if the draws lie far from the training data, or are all much alike."""
    seen, scales = state.seen, _scales(units, state)
    total = float(np.sum(seen.variances / scales**2))
    if isinstance(units, MultinomialUnits):  # the data's variance is mostly that of its lengths
        draws, total = draws * (mean_length(units, seen) / max(draws[0].sum(), 1)), 0.0
    gaps = (draws - seen.means) / scales
    gap, variance = gaps.mean(axis=0), float(gaps.var(axis=0).sum())
    most = _MOST_BIAS * max(variance, total) + _CHANCE * variance / len(draws)
    if gap @ gap > most or variance < _LEAST_VARIETY * total:
        cure = (
            "Train for longer, or raise gibbs_steps"
            if state.chains is not None
            else "Contrastive divergence learns features, not a density; train with "
            "persistent=True, or start short chains from data with gibbs"
        )
        warn(f"the draws are plainly unlike the training data. {cure}")


@ignoring_float_errors
def check_imputation(imputer: Imputer, rows: Array, state: State) -> None:
    """Hide some of the known values, and warn if the columns' means guess them better."""
    units = imputer.machine.visible
    groups = getattr(units, "groups", np.arange(rows.shape[1]))  # a category is hidden whole
    chances = np.random.default_rng(0).random(rows.shape)[:, groups]
    is_hidden = ~np.isnan(rows) & (chances < _HIDDEN_SHARE)
    guesses = replace(imputer, n_steps=_JUDGED_SWEEPS)(np.where(is_hidden, np.nan, rows))
    gaps = np.square(guesses - rows) - np.square(state.seen.means - rows)
    gaps /= _scales(units, state) ** 2
    excess = np.where(is_hidden, gaps, 0.0).sum(axis=1)
    if excess.sum() > _SURE * np.linalg.norm(excess):
        cure = "Train for longer" if state.chains is not None else "Train with persistent=True"
        warn(
            f"the model guesses known values worse than each column's mean does, so what it fills "
            f"in is poor. {cure}, and on rows like these"
        )


def _scales(units: VisibleUnits, state: State) -> Array:
    """So that no real feature outweighs the others by its size."""
    return np.sqrt(np.where(units.is_real, np.maximum(state.seen.variances, units.variance), 1))
