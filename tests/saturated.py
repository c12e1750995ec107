"""Rows with nearly certain units, and their marginals and gradients in 60 digits."""

import functools

import numpy as np
from scipy.special import expit

import cardinf as ci
from tests.checks import assert_relative
from tests.oracle import Recursion

_COUNTS = np.arange(121.0)
# The units, how many of them are likely on, and the potential.
SHAPES = {
    "short": (6, 2, ci.exactly(2)),
    "strands": (120, 5, ci.exactly(5)),
    "at most": (120, 40, ci.at_most(40)),
    "at least": (120, 40, ci.at_least(40)),
    "binding": (120, 40, ci.between(20, 37)),
    "slack": (120, 60, ci.between(3, 110)),
    "short table": (6, 2, np.array([1, -np.inf, 0, -20, 3, 0, -np.inf])),
    "concave": (120, 40, -3 * (_COUNTS - 40) ** 2),
    "parity": (120, 40, np.where(_COUNTS % 2, -np.inf, 0)),
    "two peaks": (120, 40, np.select([_COUNTS == 40, _COUNTS == 44], [0, 20], -np.inf)),
}
GAPS = 0, 4, 11


@functools.cache
def row(shape, gap):
    """The logits, the potential, cotangents such as losses send, and the exact answers."""
    (n, on, potential), r = SHAPES[shape], np.random.default_rng(gap)
    x = r.normal(np.where(np.arange(n) < on, gap, -gap), 1.5).astype(np.float32)
    x[0], x[-1] = x[0] + 9, x[-1] - 14
    exact = Recursion(x, ci.potential_table(potential, n))
    variances = expit(log_odds := exact.marginal_logits()) * expit(-log_odds)
    g = np.float32([r.normal(size=n) / variances.clip(1e-12), *np.eye(n)[[0, -1]]])
    gradients = map(np.array, zip(*map(exact.gradients, g), strict=True))
    return x, potential, g, (exact.marginals(), variances, *gradients)


def assert_keeps_digits(make, shape, gap, dtype):
    """`make` takes NumPy logits and a potential, and gives a distribution of any library."""
    x, potential, g, (marginals, variances, *gradients) = row(shape, gap)
    d = make(x.astype(dtype), potential)
    assert_relative(np.asarray(d.marginals()), marginals, variances)
    for wrt, want in zip(("logits", "potential"), gradients, strict=True):
        got = np.asarray(d.marginals_vjp(g.astype(dtype), wrt=wrt))
        assert_relative(got, want, (abs(g) @ variances)[:, None])
