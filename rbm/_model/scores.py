"""Scores that need no log Z: how well each part of a row is predicted from the rest."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array, Indices, blocks
from .._linalg.products import dense
from .machine import Machine
from .units import IndependentUnits, MixedUnits, MultinomialUnits
from .units.base import LogRatios

_CACHED_ENTRIES = 1 << 16  # of the hidden inputs of the rows that are scored together
_NODES_AT_ONCE, _SHIFT_ENTRIES = 1 << 14, 1 << 20


def scorer(machine: Machine, n_terms: int | None) -> Callable[..., Array]:
    """The function that scores a block of rows, from at most `n_terms` terms of each kind.

    It may be told which values are `known`, and then counts the terms of those alone.
    """
    units, every = machine.visible, np.arange(len(machine.parameters.weights))
    if isinstance(units, MultinomialUnits):
        return functools.partial(_predict_words, machine, n_terms)
    parts = units.parts if isinstance(units, MixedUnits) else [(every, units)]
    scorers = [
        _PseudoLikelihood(machine, at, own, n_terms)
        if isinstance(own, IndependentUnits)
        else functools.partial(_predict_categories, machine, at, own)
        for at, own in parts
    ]

    def score(block: Any, known: Any = True) -> Array:
        visible, inputs = dense(block), machine.hidden_input(block)
        known, scores = np.broadcast_to(known, visible.shape), np.zeros(len(inputs))
        step = max(1, _CACHED_ENTRIES // inputs.shape[1])
        for rows in (slice(start, start + step) for start in range(0, len(inputs), step)):
            for (at, _), of_part in zip(parts, scorers, strict=True):
                scores[rows] += of_part(visible[rows][:, at], inputs[rows], known[rows][:, at])
        return scores

    return score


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


@delaying_forks
def _predict_categories(
    machine: Machine, at: Indices, units: Any, visible: Array, inputs: Array, known: Any
) -> Array:
    """Σ log p(category | the rest of its row)."""
    (weights, _, bias), hidden, scores = machine.parameters, machine.hidden, np.zeros(len(inputs))
    whole = hidden.log_normaliser(inputs, np.zeros(1))
    for start, size in zip(units.starts, units.sizes, strict=True):
        own, group = visible[:, start : start + size], at[start : start + size]
        rest = inputs - own @ weights[group]
        logs = [bias[unit] + hidden.log_normaliser(rest, weights[unit]) for unit in group]
        scores += known[:, start] * (own @ bias[group] + whole - logsumexp(logs, axis=0))
    return scores


class _PseudoLikelihood:
    """Σ_i log p(v_i | the other visible units), from at most `n_terms` terms a row."""

    def __init__(
        self, machine: Machine, at: Indices, units: IndependentUnits, n_terms: int | None
    ) -> None:
        """Real values are measured in their units' standard deviations."""
        self._hidden, self._deviations = machine.hidden, np.sqrt(units.variance * np.ones(len(at)))
        self._weights = machine.parameters.weights[at] * self._deviations[:, None]
        self._bias = machine.parameters.visible_bias[at] * self._deviations
        self._units, self._n_terms = units.with_variance(1.0), min(n_terms or len(at), len(at))
        self._nodes, self._width = self._units.nodes(self._bias, self._weights)

    def __call__(self, visible: Array, inputs: Array, known: Any) -> Array:
        """The score of each row."""
        features, multipliers = self._choose_terms(visible)
        multipliers = multipliers * np.take_along_axis(known, features, axis=1)
        log_ratios, terms = self._hidden.log_ratios(inputs), np.empty(features.size)
        step = max(
            1, min(_NODES_AT_ONCE, _SHIFT_ENTRIES // inputs.shape[1]) // self._nodes.shape[1]
        )
        for start in range(0, terms.size, step):  # unit by unit, so that rows share their shifts
            places, rows = np.divmod(np.arange(start, min(start + step, terms.size)), len(visible))
            units = features[rows, places]
            values = visible[rows, units] / self._deviations[units]
            terms[start : start + step] = self._log_conditionals(units, values, rows, log_ratios)
        scores: Array = np.vecdot(terms.reshape(-1, len(visible)).T, multipliers)
        return scores

    def _log_conditionals(
        self, units: Indices, values: Array, rows: Indices, log_ratios: LogRatios
    ) -> Array:
        """log p(value | the rest of its row), for one unit of each of these rows."""
        weights, visible = self._weights, self._units
        steps, bias = visible.steps(self._nodes[units], values), self._bias[units, None]
        logs = visible.energy(values[:, None], bias)[:, None] + np.log(self._width)
        logs = logs - visible.energy((values[:, None] + steps)[..., None], bias[..., None])
        terms, columns = steps.nonzero()
        sizes, own = np.unique(steps[terms, columns], return_inverse=True)
        moves, which = np.unique(units[terms] * len(sizes) + own, return_inverse=True)
        shifts = sizes[moves % len(sizes), None] * weights[moves // len(sizes)]
        logs[terms, columns] += log_ratios(shifts, which, rows[terms])
        log_conditionals: Array = -logsumexp(logs, axis=1) - np.log(self._deviations[units])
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
