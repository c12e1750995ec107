"""A graphical model solved by listing its states. It shares no code with cardinf."""

import itertools
import math
import sys
from fractions import Fraction

import numpy as np

_HUGE, _LOWEST = 1e4, Fraction(-sys.float_info.max)


class Joint:
    """Every state of some variables, under factors given as (variables, full log-table).

    A binary variable has one logit, and a categorical variable a vector of them.
    """

    def __init__(self, logits, factors, evidence=None):
        self.sizes = np.array([len(x) if np.ndim(x) else 2 for x in logits], int)
        self.states = np.array([*itertools.product(*map(range, self.sizes))], int)
        terms = [np.zeros(len(self.states))]
        terms += [_unary_table(x)[h] for h, x in zip(self.states.T, logits, strict=True)]
        for scope, table in factors:
            terms.append(terms[0] + np.asarray(table)[tuple(self.states[:, list(scope)].T)])
        self._terms = np.transpose(terms)
        self.is_allowed = np.isfinite(self._terms).all(axis=1)
        for v, value in (evidence or {}).items():
            self.is_allowed &= self.states[:, v] == value
        self.is_feasible = bool(self.is_allowed.any())
        if self.is_feasible:
            self.best, self.gaps = self._relative_scores()
            self.probs = np.exp(self.gaps) / np.exp(self.gaps).sum()
            self.log_partition = self.best + np.log(np.exp(self.gaps).sum())
            self.marginals = self.probs @ self.states

    def _relative_scores(self):
        """The best score, and each state's less that. Huge terms are added as exact fractions."""
        terms, gaps = self._terms[self.is_allowed], np.full(len(self.states), -np.inf)
        is_huge = np.abs(terms) > _HUGE
        scores, top = np.where(is_huge, 0, terms).sum(axis=1), Fraction(0)
        if is_huge.any():
            huge = np.sort(np.where(is_huge, terms, 0), axis=1)
            distinct, places = np.unique(huge, axis=0, return_inverse=True)
            sums = [sum(map(Fraction, row[row != 0]), Fraction(0)) for row in distinct]
            top = max(sums)
            scores += np.array([float(max(total - top, _LOWEST)) for total in sums])[places.ravel()]
        gaps[self.is_allowed] = scores - scores.max()
        return float(max(top, _LOWEST)) + scores.max(), gaps

    def number(self, states, scope=slice(None)):
        """Each state's place in `states`, or in a table over some of the variables."""
        sizes = self.sizes[scope]
        strides = np.array([math.prod(sizes[i + 1 :]) for i in range(len(sizes))], int)
        return states.astype(int) @ strides

    def log_score(self, states):
        """Without regard to the evidence."""
        with np.errstate(over="ignore"):
            return self._terms[self.number(states)].sum(axis=-1)

    def table_belief(self, scope):
        scope = list(scope)
        entries, shape = self.number(self.states[:, scope], scope), self.sizes[scope]
        return np.bincount(entries, self.probs, math.prod(shape)).reshape(shape)

    def count_belief(self, scope):
        return np.bincount(self.states[:, list(scope)].sum(axis=1), self.probs, len(scope) + 1)

    def probabilities(self):
        """A row for each variable, padded with zeros."""
        return np.array([np.bincount(h, self.probs, self.sizes.max()) for h in self.states.T])


def _unary_table(logits):
    if np.ndim(logits):
        return np.asarray(logits)
    return np.array([-np.inf, 0.0] if logits == np.inf else [0.0, logits])


def full_table(f):
    """The table over all states that a potential on the count stands for."""
    return np.asarray(f)[totals([2] * (len(f) - 1))]


def totals(sizes, weights=1, state=None):
    """The weighted count at each entry of a table, of the values or of those in one state."""
    values = np.moveaxis(np.indices(sizes), 0, -1)
    return ((values if state is None else values == state) * np.asarray(weights, int)).sum(axis=-1)


def potential_at(potential, total):
    """Bounds, a table or None, at some totals."""
    if potential is None:
        return np.zeros(np.shape(total))
    if hasattr(potential, "low"):
        return np.where((potential.low <= total) & (total <= potential.high), 0.0, -np.inf)
    return np.asarray(potential, float)[total]
