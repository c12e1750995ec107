"""Seeded batches of awkward rows, all within the promises of docs/limits.md.

Each row has a count k that its logits can reach and its potential allows, so none is infeasible.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

import cardinf as ci
from tests.strategies import MASKS

LARGEST = 1e3
# The shortest and longest row of each band, and its share of the batches.
BANDS = {(1, 16): 0.3, (17, 128): 0.37, (129, 2000): 0.32, (2001, 10_000): 0.01}
_MOST_ROWS, _MOST_UNITS, _MOST_CHAIN_STATES = 600, 100_000, 1_500_000
_MOST_DRAWS, _MOST_DRAWN_UNITS = 2000, 400_000


def _log_uniform(r, low, high, size=None):
    return np.exp(r.uniform(np.log(low), np.log(high), size))


class _Dice:
    """Random parts of a batch. Parameters are columns, so that each row has its own."""

    def __init__(self, r, k, n):
        self.r, self.k, self.n = r, k[:, None], n
        self.shape, self.counts = (k.size, n), np.arange(n + 1.0)
        self.rank = r.permuted(np.broadcast_to(np.arange(n), self.shape), axis=1)

    def size(self, low, high):
        return _log_uniform(self.r, low, high, self.k.shape)

    def signed(self, low, high):
        return self.size(low, high) * self.pick(-1, 1)

    def pick(self, *options):
        return self.r.choice(options, self.k.shape)

    def count(self):
        return self.r.integers(self.n + 1, size=self.k.shape)

    def noise(self, low, high, extra=0):
        return self.r.normal(size=(self.k.size, self.n + extra)) * self.size(low, high)

    def some(self, extra=0):
        return self.r.random((self.k.size, self.n + extra)) < self.size(0.01, 1)

    def sides(self):
        """1 for about k units, and -1 for the rest."""
        return np.where(self.rank < self.k + self.pick(0, 0, 0, 0, -1, 1, -2, 3), 1, -1)

    def levels(self, low, high):
        """A few values, of which some are far more common than others."""
        values = self.r.normal(size=(self.k.size, 6)) * self.size(low, high)
        which = self.r.random(self.shape) ** self.size(0.2, 5) * self.pick(2, 2, 3, 6)
        return np.take_along_axis(values, which.astype(int), axis=1)


def _saturated(d):
    is_uncertain = np.abs(d.rank - d.k + 0.5) < d.size(0.5, 20)
    return np.where(is_uncertain, d.noise(0.01, 5), d.sides() * d.size(5, 900) + d.noise(1e-3, 2))


LOGITS = {
    "mild": lambda d: d.noise(0.5, 4) + d.signed(0.1, 5),
    "normal": lambda d: d.noise(1e-3, 500) + d.signed(0.01, 100),
    "offset": lambda d: d.noise(0.01, 10) + d.signed(50, 990),
    "clustered": lambda d: d.levels(0.5, 300) + d.noise(1e-12, 1),
    "tied": lambda d: np.zeros(d.shape) + d.signed(1e-3, 1e3) * d.pick(0, 1, 1, 1),
    "few values": lambda d: d.levels(0.1, 100),
    "whole numbers": lambda d: d.noise(0.5, 50).round(),
    "gapped": lambda d: d.sides() * d.size(0.5, 900) + d.noise(1e-6, 3) + d.signed(0.01, 100),
    "heavy": lambda d: d.r.standard_t(d.size(0.5, 3), d.shape) * d.size(0.1, 10),
    "skewed": lambda d: d.r.exponential(size=d.shape) ** d.size(1, 3) * d.signed(0.1, 10),
    "ramp": lambda d: (d.k - d.rank) * d.size(1e-3, 30) + d.signed(0.01, 30),
    "saturated": lambda d: _saturated(d) + d.signed(0.01, 100),
    # Units that are each all but certain, and together still flip about once.
    "rare flips": lambda d: d.sides() * (np.log(d.n) + d.signed(0.1, 4)) + d.noise(1e-3, 1),
}
# Each keeps the state "rank < k" likely enough.
BLEMISHES = {
    "plain": lambda d, x: x,
    "sorted": lambda d, x: np.sort(x * d.pick(-1, 1)) * d.pick(-1, 1),
    "fixed": lambda d, x: np.where(d.some(), np.where(d.rank < d.k, np.inf, -np.inf), x),
    "padded": lambda d, x: np.where(np.arange(d.n) < np.maximum(d.k, d.count()), x, -np.inf),
    "masked": lambda d, x: np.where(d.some() & (d.rank >= d.k), d.pick(*MASKS), x),
}
COUNTS = {
    "tiny k": lambda r, n, size: r.integers(0, 5, size),
    "small k": lambda r, n, size: r.integers(1, 20, size),
    "sparse k": lambda r, n, size: np.ceil(n * r.uniform(0.02, 0.25, size)).astype(int),
    "any k": lambda r, n, size: r.integers(0, n + 1, size),
    "k near n": lambda r, n, size: n - r.geometric(0.25, size) + 1,
}


def _slack(d):
    return d.size(1, 2 * d.n).astype(int)[:, 0] - 1


BOUNDS = {
    "at_most": lambda d, k: ci.at_most(k),
    "exactly": lambda d, k: ci.exactly(k),
    "at_least": lambda d, k: ci.at_least(k),
    "between": lambda d, k: ci.between(k - _slack(d), k + _slack(d)),
    "loose": lambda d, k: ci.at_most(k + _slack(d)),
}


def _allow(is_allowed, table=0.0):
    return np.where(is_allowed, table, -np.inf)


def _cut(table):
    return _allow(table >= -LARGEST, table)


def _fit(table):
    return table / np.maximum(1, np.abs(table).max(axis=1, keepdims=True) / LARGEST)


def _wells(d, c):
    first, second = (-np.abs(c - at) * d.size(0.01, 30) for at in (d.k, d.count()))
    return np.maximum(first, second + d.signed(0.1, 100)).clip(-LARGEST)


TABLES = {
    "rough": lambda d, c: _fit(d.noise(0.1, 1e3, 1)),
    "walk": lambda d, c: _fit(d.noise(0.1, 30, 1).cumsum(axis=1)),
    "holes": lambda d, c: _allow((c == d.k) | d.some(1), _fit(d.noise(0.01, 100, 1))),
    "parity": lambda d, c: _allow((c - d.k) % d.pick(2, 2, 3, 7, 16) == 0),
    "two counts": lambda d, c: _allow((c == d.k) | (c == d.count()), d.noise(0.01, 30, 1)),
    "wells": _wells,
    "concave": lambda d, c: _cut(-(np.abs(c - d.k) ** d.pick(1, 2, 2, 4)) * d.size(1e-4, 30)),
    "convex": lambda d, c: _fit((c - d.k) ** 2 * d.size(0.01, 10) / d.n),
    "hinge": lambda d, c: _cut(-np.maximum((c - d.k) * d.pick(-1, 1), 0) * d.size(0.01, 100)),
    "flat law": lambda d, c: _fit((gammaln(c + 1) + gammaln(d.n + 1 - c)) * d.pick(1.0, 1.0, 0.9)),
    "cut rough": lambda d, c: _allow(c <= d.k, _fit(d.noise(0.01, 30, 1))),
    "masked": lambda d, c: np.where((c - d.k) * d.pick(-1, 1) <= 0, 0.0, d.pick(*MASKS)),
    "constant": lambda d, c: _allow(c <= d.k, d.signed(0.1, 1e3)),
}


def _take(operand, rows):
    """Some rows of bounds or of a table, which may be shared by all."""
    if isinstance(operand, ci.Bounds):
        ends = (end[rows] if np.ndim(end) else end for end in (operand.low, operand.high))
        return ci.between(*ends)
    return operand[rows] if operand.ndim == 2 else operand


@dataclass(frozen=True)
class Case:
    """A batch, with the arguments of its queries. Each of `dtypes` holds the logits exactly."""

    logit_family: str
    potential_family: str
    dtypes: tuple
    logits: np.ndarray
    potential: ci.Bounds | np.ndarray
    cotangent: np.ndarray
    event: ci.Bounds | np.ndarray
    state: np.ndarray
    n_draws: int = 1

    @property
    def n(self):
        return self.logits.shape[-1]

    def __len__(self):
        return len(self.logits)

    def __getitem__(self, rows):
        fields = "logits", "potential", "cotangent", "event", "state"
        return replace(self, **{name: _take(getattr(self, name), rows) for name in fields})

    def distribution(self, dtype, method="auto"):
        return ci.Cardinality(self.logits.astype(dtype), self.potential, method=method)


def _name(r, families):
    return str(r.choice(list(families)))


def _draw_logits(d):
    def draw(family, blemish):
        return BLEMISHES[blemish](d, LOGITS[family](d).clip(-LARGEST, LARGEST))

    if d.r.random() < 0.2:
        parts = [draw(_name(d.r, LOGITS), _name(d.r, BLEMISHES)) for _ in range(5)]
        return "mixed", np.choose(d.pick(*range(5)), parts)
    family = _name(d.r, LOGITS)
    return family, draw(family, "plain" if d.r.random() < 0.6 else _name(d.r, BLEMISHES))


def _draw_potential(d):
    """Its name, and a potential for each row."""
    if d.r.random() < 0.65:
        family = str(d.r.choice(list(BOUNDS), p=[0.35, 0.3, 0.12, 0.13, 0.1]))
        return family, BOUNDS[family](d, d.k[:, 0])
    family = _name(d.r, TABLES)
    return family, TABLES[family](d, d.counts)


def _draw_cotangent(d):
    """Of 1-norm 1, which has the least tolerance. One unit shows what a dense row would hide."""
    dense = d.r.normal(size=d.shape) + d.pick(0, 0, 10)
    cotangent = np.where(d.pick(True, False), dense, d.rank == np.minimum(d.k, d.n - 1))
    return (cotangent / np.abs(cotangent).sum(axis=1, keepdims=True)).astype(np.float32)


def _draw_event(d):
    if d.r.random() < 0.25:
        return d.some(1)
    near = d.k + d.signed(0.5, d.n).astype(int)
    return BOUNDS[_name(d.r, BOUNDS)](d, near[:, 0])


def _affordable_rows(potential, n):
    """How many rows the chain, which takes most of the time, can be given."""
    is_allowed = np.atleast_2d(ci.potential_table(potential, n)) > -np.inf
    widths = np.minimum(n - is_allowed[:, ::-1].argmax(axis=1), n - is_allowed.argmax(axis=1))
    return max(1, int(_MOST_CHAIN_STATES / (n * (widths.mean() + 1))))


def draw_case(seed, number):
    """One of the endless batches that belong to a seed."""
    r = np.random.default_rng([seed, number])
    shortest, longest = list(BANDS)[r.choice(len(BANDS), p=list(BANDS.values()))]
    n = int(_log_uniform(r, shortest, longest + 1) if shortest > 1 else r.integers(longest) + 1)
    if n > 16 and r.random() < 0.25:  # about a whole number of vectors
        n = int(np.clip(16 * round(n / 16) + r.integers(-1, 2), shortest, longest))
    most_rows = min(_MOST_ROWS, _MOST_UNITS // n)
    n_rows = int(_log_uniform(r, 1 if r.random() < 0.2 else min(20, most_rows), most_rows + 1))
    is_shared = r.random() < 0.6
    k = COUNTS[_name(r, COUNTS)](r, n, 1 if is_shared else n_rows).clip(0, n)
    d = _Dice(r, np.broadcast_to(k, n_rows), n)

    logit_family, logits = _draw_logits(d)
    dtypes = (np.float64,) if r.random() < 0.2 else (np.float64, np.float32)
    potential_family, potential = _draw_potential(d)
    potential = _take(potential, 0) if is_shared else potential
    case = Case(
        logit_family,
        potential_family,
        dtypes,
        logits.astype(dtypes[-1]).astype(np.float64),
        potential,
        _draw_cotangent(d),
        _draw_event(d),
        # The k largest logits, where the mass often is, or any k.
        np.where(d.pick(True, False), (-logits).argsort().argsort(), d.rank) < d.k,
    )[: _affordable_rows(potential, n)]
    # One draw may take a route of its own, and many give the statistics their power.
    most_draws = min(_MOST_DRAWS, _MOST_DRAWN_UNITS // case.logits.size)
    return replace(case, n_draws=int(r.choice([1, 1, _log_uniform(r, 2, most_draws), most_draws])))
