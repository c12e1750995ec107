"""Scores that need no log Z: how well each part of a row is predicted from the rest."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from .._linalg.arrays import Array, Indices, blocks
from .._linalg.products import dense
from .machine import Machine
from .units import IndependentUnits
from .units.base import LogRatios

_CACHED_ENTRIES = 1 << 16  # of the hidden inputs of the rows that are scored together
_NODES_AT_ONCE, _SHIFT_ENTRIES = 1 << 14, 1 << 20


def scorer(machine: Machine, n_terms: int | None) -> Callable[[Any], Array]:
    """The function that scores a block of rows, from at most `n_terms` terms each."""
    if isinstance(machine.visible, IndependentUnits):
        return _PseudoLikelihood(machine, machine.visible, n_terms)
    return functools.partial(_predict_words, machine, n_terms)


def _offset(row: Array) -> float:
    """A number in [0, 1) that depends on the row alone. Adding 0 makes -0.0 hash as 0.0."""
    return zlib.crc32((row + 0.0).astype("<f4").tobytes()) / 2**32


def _predict_words(machine: Machine, n_terms: int | None, block: Any) -> Array:
    """Σ log p(word | the hidden means that the rest of its document gives), over every word."""
    counts, inputs = dense(block), machine.hidden_input(block)
    shares = counts.astype(np.float64)
    for row in np.flatnonzero(np.count_nonzero(counts, axis=1) > (n_terms or np.inf)):
        ends = shares[row].cumsum()
        spacing = ends[-1] / n_terms
        passed = np.ceil(ends / spacing - _offset(counts[row]))
        shares[row] = np.diff(passed, prepend=0) * spacing
    (weights, hidden_bias, _), (rows, words) = machine.parameters, shares.nonzero()
    terms = np.empty(rows.size)
    for part in blocks(rows.size, machine.width):
        own = np.minimum(counts[rows[part], words[part]], 1)[:, None]
        means = machine.hidden.mean(inputs[rows[part]] - own * (weights[words[part]] + hidden_bias))
        logs = log_softmax(machine.parameters.visible_input(means), axis=1)
        terms[part] = logs[np.arange(len(logs)), words[part]]
    return np.bincount(rows, terms * shares[rows, words], len(counts)).astype(np.float64)


class _PseudoLikelihood:
    """Σ_i log p(v_i | the other visible units), from at most `n_terms` terms a row."""

    def __init__(self, machine: Machine, units: IndependentUnits, n_terms: int | None) -> None:
        weights, _, visible_bias = machine.parameters
        self._machine, self._units = machine, units
        self._n_terms = min(n_terms or len(weights), len(weights))
        self._nodes, self._width = units.nodes(visible_bias, weights)

    def __call__(self, block: Any) -> Array:
        """The score of each row."""
        visible, inputs = dense(block), self._machine.hidden_input(block)
        step = max(1, _CACHED_ENTRIES // inputs.shape[1])
        parts = (slice(start, start + step) for start in range(0, len(inputs), step))
        return np.concatenate([self._scores(visible[rows], inputs[rows]) for rows in parts])

    def _scores(self, visible: Array, inputs: Array) -> Array:
        features, multipliers = self._choose_terms(visible)
        log_ratios, terms = self._machine.hidden.log_ratios(inputs), np.empty(features.size)
        step = max(
            1, min(_NODES_AT_ONCE, _SHIFT_ENTRIES // inputs.shape[1]) // self._nodes.shape[1]
        )
        for start in range(0, terms.size, step):  # unit by unit, so that rows share their shifts
            places, rows = np.divmod(np.arange(start, min(start + step, terms.size)), len(visible))
            units = features[rows, places]
            values = visible[rows, units].astype(np.float64)
            terms[start : start + step] = self._log_conditionals(units, values, rows, log_ratios)
        scores: Array = np.vecdot(terms.reshape(-1, len(visible)).T, multipliers)
        return scores

    def _log_conditionals(
        self, units: Indices, values: Array, rows: Indices, log_ratios: LogRatios
    ) -> Array:
        """log p(value | the rest of its row), for one unit of each of these rows."""
        (weights, _, visible_bias), visible = self._machine.parameters, self._units
        steps, bias = visible.steps(self._nodes[units], values), visible_bias[units, None]
        logs = visible.energy(values[:, None], bias)[:, None] + np.log(self._width)
        logs = logs - visible.energy((values[:, None] + steps)[..., None], bias[..., None])
        terms, columns = steps.nonzero()
        sizes, own = np.unique(steps[terms, columns], return_inverse=True)
        moves, which = np.unique(units[terms] * len(sizes) + own, return_inverse=True)
        shifts = sizes[moves % len(sizes), None] * weights[moves // len(sizes)]
        logs[terms, columns] += log_ratios(shifts, which, rows[terms])
        log_conditionals: Array = -logsumexp(logs, axis=1)
        return log_conditionals

    def _choose_terms(self, visible: Array) -> tuple[Indices, Array]:
        """Each row's features, and the multipliers that make their sum an unbiased estimate.

        It is a systematic sample whose start is a checksum of the row, so that a score depends
        on nothing else. Half of it falls on the non-zeros, which in sparse data are the surprises.
        """
        n_rows, n_features = visible.shape
        if self._n_terms == n_features:
            return np.tile(np.arange(n_features), (n_rows, 1)), np.ones(n_features)
        is_set = visible != 0
        shares = 1 / n_features + is_set / np.maximum(is_set.sum(axis=1, keepdims=True), 1)
        shares *= self._n_terms / shares.sum(axis=1, keepdims=True)
        features = np.empty((n_rows, self._n_terms), np.intp)
        for row, ends in enumerate(shares.cumsum(axis=1)):
            features[row] = ends[:-1].searchsorted(_offset(visible[row]) + np.arange(self._n_terms))
        return features, 1 / np.take_along_axis(shares, features, axis=1)
