"""Slow, plain references for one row of logits and a table. They share no code with cardinf."""

import itertools
import math
from fractions import Fraction
from functools import cached_property

import mpmath
import numpy as np

mp = mpmath.MPContext()
mp.dps = 60


def _rounded(value):
    """A fraction as a float, with None for -inf."""
    if value is None:
        return -math.inf
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _best(scores):
    return max((score for score in scores if score is not None), default=None)


def _log_sum_exp(scores):
    top = _best(scores)
    if top is None:
        return None
    terms = [math.exp(_rounded(score - top)) for score in scores if score is not None]
    return top + Fraction(math.log(math.fsum(terms)))


def _difference(a, b):
    return -math.inf if a is None else math.inf if b is None else _rounded(a - b)


class Enumeration:
    """Every query by listing all 2**n states. Scores are exact fractions, so any size is fine."""

    def __init__(self, logits, table):
        self.logits, self.table = [float(x) for x in logits], [float(f) for f in table]
        self.n = len(self.logits)
        states = list(itertools.product([0, 1], repeat=self.n))
        self.states = np.array(states, dtype=int).reshape(len(states), self.n)
        self._scores = [self._score(state) for state in states]
        self._log_z = _log_sum_exp(self._scores)
        self.is_feasible = self._log_z is not None

    def _score(self, state, without=None):
        """logits·h + f(Σh), or None for a forbidden state."""
        if self.table[sum(state)] == -math.inf:
            return None
        score = Fraction(self.table[sum(state)])
        for j, (x, h) in enumerate(zip(self.logits, state, strict=True)):
            if j == without:
                continue
            if math.isinf(x):
                if h != (x > 0):
                    return None
            elif h:
                score += Fraction(x)
        return score

    def log_partition(self):
        return _rounded(self._log_z)

    @cached_property
    def log_probs(self):
        """log p of each row of `states`."""
        return np.array([_difference(score, self._log_z) for score in self._scores])

    @property
    def probs(self):
        return np.exp(self.log_probs)

    def marginals(self):
        return self.probs @ self.states

    def log_marginals(self):
        parts = (list(itertools.compress(self._scores, is_on)) for is_on in self.states.T)
        return np.array([_difference(_log_sum_exp(part), self._log_z) for part in parts])

    def marginal_logits(self):
        sides = (
            [_log_sum_exp(list(itertools.compress(self._scores, own == value))) for value in (1, 0)]
            for own in self.states.T
        )
        return np.array([_difference(*pair) for pair in sides])

    def _messages(self, combine):
        def side(j, value):
            return combine(
                [self._score(h, without=j) for h in self.states.tolist() if h[j] == value]
            )

        return np.array([_difference(side(j, 1), side(j, 0)) for j in range(self.n)])

    def messages(self):
        return self._messages(_log_sum_exp)

    def max_messages(self):
        return self._messages(_best)

    def count_log_prob(self, is_counted):
        counts = self.states.sum(axis=1)
        scores = [score for score, c in zip(self._scores, counts, strict=True) if is_counted[c]]
        return _difference(_log_sum_exp(scores), self._log_z)

    def count_log_pmf(self):
        return np.array([self.count_log_prob(event) for event in np.eye(self.n + 1, dtype=bool)])

    def mode(self):
        top = _best(self._scores)
        best = [
            h for h, score in zip(self.states.tolist(), self._scores, strict=True) if score == top
        ]
        return np.array(max(best, key=lambda h: (-sum(h), h)))

    def entropy(self):
        return -math.fsum(
            p * log_p for p, log_p in zip(self.probs, self.log_probs, strict=True) if p
        )

    def kl_divergence(self, other):
        terms = []
        for p, own, others in zip(self.probs, self._scores, other._scores, strict=True):
            if own is not None and others is None:
                return math.inf
            if p:
                terms.append(Fraction(p) * (own - self._log_z - others + other._log_z))
        return _rounded(sum(terms))

    def covariance(self):
        centred = self.states - self.marginals()
        return centred.T @ (centred * self.probs[:, None])

    def potential_gradient(self, cotangent):
        deviations = self.probs * ((self.states - self.marginals()) @ cotangent)
        return np.bincount(self.states.sum(axis=1), deviations, minlength=self.n + 1)


class Recursion:
    """Polynomial multiplication in 60 digits, for hundreds or thousands of finite logits."""

    def __init__(self, logits, table):
        self.n = len(logits)
        self._logits = [x if isinstance(x, mp.mpf) else mp.mpf(float(x)) for x in logits]
        self._table = [float(f) for f in table[: np.flatnonzero(np.isfinite(table))[-1] + 1]]
        self._odds = [mp.exp(x) for x in self._logits]
        self._weights = [mp.exp(f) for f in self._table]
        self._prefixes = [[mp.one]]
        for odds in self._odds:
            last = self._prefixes[-1]
            product = [off + odds * on for off, on in zip([*last, 0], [0, *last], strict=True)]
            self._prefixes.append(product[: len(self._table)])
        masses = [
            ways * weight for ways, weight in zip(self._prefixes[-1], self._weights, strict=True)
        ]
        self._z = mp.fsum(masses)
        self._pmf = [mass / self._z for mass in masses] + [mp.zero] * (self.n + 1 - len(masses))

    @cached_property
    def _sums(self):
        """For each unit, the weight of everything else when it is off and when it is on."""
        future, sums = [*self._weights, mp.zero], []
        for odds, prefix in zip(self._odds[::-1], self._prefixes[-2::-1], strict=True):
            sums.append((mp.fdot(prefix, future), mp.fdot(prefix, future[1:])))
            future = [off + odds * on for off, on in itertools.pairwise(future[: len(prefix) + 1])]
            future.append(mp.zero)
        return sums[::-1]

    @cached_property
    def _marginals(self):
        return [odds * on / self._z for odds, (_, on) in zip(self._odds, self._sums, strict=True)]

    def log_partition(self):
        return float(mp.log(self._z))

    def marginals(self):
        return np.array(self._marginals, dtype=float)

    def log_marginals(self):
        return np.array([mp.log(marginal) for marginal in self._marginals], dtype=float)

    def marginal_logits(self):
        return np.array(self._logits, dtype=float) + self.messages()

    def messages(self):
        return np.array([mp.log(on) - mp.log(off) for off, on in self._sums], dtype=float)

    def count_log_pmf(self):
        return np.array([mp.log(p) for p in self._pmf], dtype=float)

    def count_log_prob(self, is_counted):
        return float(mp.log(mp.fsum(itertools.compress(self._pmf, is_counted))))

    def log_prob(self, state):
        score = mp.fsum(itertools.compress(self._logits, state)) + self._table[int(sum(state))]
        return float(score - mp.log(self._z))

    def _mean_score(self, of):
        potential = mp.fsum(p * f for p, f in zip(self._pmf, of._table, strict=False) if p)
        return mp.fdot(self._marginals, of._logits) + potential

    def entropy(self):
        return float(mp.log(self._z) - self._mean_score(self))

    def kl_divergence(self, other):
        return float(self._mean_score(self) - self._mean_score(other) + mp.log(other._z / self._z))

    def gradients(self, cotangent):
        """Of cotangent·marginals in the logits and in the table, by a step of 1e-25."""
        step = mp.mpf(10) ** -25
        table = [*self._table, *[-math.inf] * (self.n + 1 - len(self._table))]
        moved = Recursion(
            [x + step * float(g) for x, g in zip(self._logits, cotangent, strict=True)], table
        )
        return tuple(
            np.array([(a - b) / step for a, b in zip(after, before, strict=True)], dtype=float)
            for after, before in [(moved._marginals, self._marginals), (moved._pmf, self._pmf)]
        )
