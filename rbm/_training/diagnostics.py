"""Warnings for training that has failed without an error."""

import inspect
import itertools
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from cardinf._runtime.floats import ignoring_float_errors

from .._data.rows import Rows
from .._linalg.arrays import Array
from .._model.machine import Machine
from .._model.units import MultinomialUnits, VisibleUnits
from .cd import State, mean_length

JUDGED_ROWS = 32  # enough to tell a failure from chance
_LEAST_RECONSTRUCTED = 1e-3  # share of the data's variance
_LEAST_LOG_RANGE = 0.02
_HIDDEN_SHARE, _SURE = 0.2, 2.0  # of the known values; in standard errors
_MOST_BIAS, _CHANCE, _LEAST_VARIETY = 0.2, 8.0, 0.2  # in terms of a variance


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
    means, own = machine.encode(rows), machine.like(rows)
    typical = own.decode(np.broadcast_to(means.mean(axis=0), means.shape).copy())
    changes = np.square(own.decode(means) - typical).sum(axis=1).mean()
    variance = (rows - typical).var(axis=0, dtype=np.float64).sum()
    if changes < _LEAST_RECONSTRUCTED * variance and np.ptp(rows, axis=0).any():
        warn(
            "training has learned next to nothing: the hidden units are nearly the same for every "
            'row. Use learning_rate="auto" or raise n_iter, lower l1 and l2, and check that each '
            "feature spreads over the visible units' range"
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
    seen = state.seen
    if isinstance(units, MultinomialUnits):  # the data's variance is mostly that of its lengths
        draws = draws * (mean_length(units, seen) / max(draws[0].sum(), 1))
        seen = seen._replace(total_variance=0.0)
    gap, variance = draws.mean(axis=0) - seen.means, float(draws.var(axis=0).sum())
    most = _MOST_BIAS * max(variance, seen.total_variance) + _CHANCE * variance / len(draws)
    if gap @ gap > most or variance < _LEAST_VARIETY * seen.total_variance:
        cure = (
            "Train for longer, raise gibbs_steps, or raise n_steps"
            if state.chains is not None
            else "Contrastive divergence learns features, not a density; train with "
            "persistent=True, or start short chains from data with gibbs"
        )
        warn(f"the draws are plainly unlike the training data. {cure}")


@ignoring_float_errors
def check_imputation(fill: Callable[[Array, Any], Array], rows: Array, state: State) -> None:
    """Hide some of the known values, and warn if the columns' means guess them better."""
    known = ~np.isnan(rows)
    is_hidden = known & (np.random.default_rng(0).random(rows.shape) < _HIDDEN_SHARE)
    guesses = fill(rows, known & ~is_hidden)
    gaps = np.square(guesses - rows) - np.square(state.seen.means - rows)
    excess = np.where(is_hidden, gaps, 0.0).sum(axis=1)
    if excess.sum() > _SURE * np.linalg.norm(excess):
        cure = "Train for longer" if state.chains is not None else "Train with persistent=True"
        warn(
            f"the model guesses known values worse than each column's mean does, so what it fills "
            f"in is poor. {cure}, and on rows like these"
        )
