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

_CACHE_FACTOR = 16  # smaller blocks, since each is passed over several times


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
        self._machine = machine
        self._n_terms = min(n_terms or len(weights), len(weights))
        self._nodes, self._log_widths = units.nodes(visible_bias, weights)

    def __call__(self, block: Any) -> Array:
        """The score of each row."""
        visible = dense(block)
        drives = self._machine.hidden_drive(block)
        log_sums = self._machine.hidden.log_normaliser(self._machine.parameters.hidden_bias, drives)
        features, multipliers = self._choose_terms(visible)
        terms = np.empty(features.size)
        for part in blocks(terms.size, _CACHE_FACTOR * self._nodes.shape[1] * drives.shape[1]):
            rows = np.arange(part.start, part.stop) // self._n_terms
            units = features.flat[part]
            values = visible[rows, units].astype(np.float64)
            terms[part] = self._log_conditionals(units, values, drives[rows], log_sums[rows])
        scores: Array = np.vecdot(terms.reshape(features.shape), multipliers)
        return scores

    def _log_conditionals(
        self, units: Indices, values: Array, drives: Array, log_sums: Array
    ) -> Array:
        """log p(value | the rest of its row), for one unit of each row of drives."""
        (weights, hidden_bias, visible_bias), visible, hidden = self._machine
        nodes, bias = self._nodes[units], visible_bias[units, None]
        steps = nodes - values[:, None]
        terms, columns = steps.nonzero()
        moved = drives[terms] + steps[terms, columns, None] * weights[units[terms]]
        log_ratios = visible.energy(values[:, None], bias)[:, None] + self._log_widths[units]
        log_ratios = log_ratios - visible.energy(nodes[..., None], bias[..., None])
        log_ratios[terms, columns] += hidden.log_normaliser(hidden_bias, moved) - log_sums[terms]
        log_conditionals: Array = -logsumexp(log_ratios, axis=1)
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
