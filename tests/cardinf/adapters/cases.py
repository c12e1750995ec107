"""Inputs for all adapters, and gradients by enumeration."""

import itertools

import numpy as np

import cardinf as ci
from tests.oracle import Enumeration

N = 5
_rng = np.random.default_rng(0)
LOGITS, OTHER = _rng.normal(0, 1.5, (2, 2, 3, N))
TABLE, COTANGENT = _rng.normal(0, 1, (3, N + 1)), _rng.normal(0, 1, N)
STATE = np.array([1.0, 0, 1, 0, 0])
POTENTIALS = {
    "none": None,
    "bounds": ci.between(1, 3),
    "per row": ci.at_most([2, 3, 9]),
    "table": TABLE,
    "callable": lambda c: -((c - 2) ** 2) / 3,
}
# Each takes a distribution, and a function that makes another of its kind.
DIFFERENTIABLE = {
    "log_partition": lambda d, _: d.log_partition(),
    "marginals": lambda d, _: d.marginals(),
    "log_marginals": lambda d, _: d.log_marginals(),
    "marginal_logits": lambda d, _: d.marginal_logits(),
    "count_log_pmf": lambda d, _: d.count_log_pmf(),
    "count_log_prob": lambda d, _: d.count_log_prob(ci.between(2, 3)),
    "log_prob": lambda d, _: d.log_prob(STATE),
    "entropy": lambda d, _: d.entropy(),
    "kl from": lambda d, make: d.kl_divergence(make(OTHER[0, 0], None)),
    "kl to": lambda d, make: make(STATE * 2 - 1, ci.exactly(2)).kl_divergence(d),
}
QUERIES = DIFFERENTIABLE | {
    "messages": lambda d, _: d.messages(),
    "max_messages": lambda d, _: d.max_messages(),
    "mode": lambda d, _: d.mode() if callable(d.mode) else d.mode,
    "covariance": lambda d, _: d.covariance([3, 0]),
    "events": lambda d, _: d.count_log_prob(np.eye(N + 1, dtype=bool)[1:4]),
    "states": lambda d, _: d.log_prob(np.eye(N)[:4, None, None]),
    "vjp": lambda d, _: d.marginals_vjp(COTANGENT),
    "vjp in the table": lambda d, _: d.marginals_vjp(COTANGENT, wrt="potential"),
}
ON_HOST_ONLY = {"messages", "max_messages", "covariance"}


def by_route(names):
    """Each query with each method that covers it."""
    pairs = itertools.product(names, ["auto", "tensor"])
    return [
        (name, method) for name, method in pairs if method == "auto" or name not in ON_HOST_ONLY
    ]


# Rows: sound; with no allowed state under exactly(2); with NaN.
BAD_ROWS = np.array([LOGITS[0, 0], [0, *[-np.inf] * 4], [np.nan, 0, 0, 0, 0]])


def entropy_gradients(logits, table):
    """-Cov(statistics, log p) over the states that have any mass."""
    states = np.array([*itertools.product([0, 1], repeat=len(logits))])
    scores = np.where(states, logits, 0).sum(axis=1) + table[states.sum(axis=1)]
    states, scores = states[scores > -500], scores[scores > -500]
    p = np.exp(scores) / np.exp(scores).sum()
    weights = -p * (scores - p @ scores)
    return weights @ states, np.bincount(states.sum(axis=1), weights, len(table))


def rare_unit():
    """Logits whose first has a marginal of 1e-36, their bounds, and the gradient of its log."""
    x, bounds = np.random.default_rng(0).normal(0, 2, 1000).astype(np.float32), ci.exactly(100)
    x[0] = -80
    on, plain = (np.r_[first, x[1:].astype(float)] for first in (np.inf, -80.0))
    given, marginals = (
        ci.Cardinality(row, bounds, method="chain").marginals() for row in (on, plain)
    )
    return x, bounds, given - marginals


def edge_gradient(name, p, potential):
    """The gradient of a query's finite entries in probabilities, by differences from inside."""

    def answer(p):
        return QUERIES[name](ci.Cardinality.from_probabilities(p, potential), None)

    is_finite, steps = np.isfinite(answer(p)), np.diag(np.where(p == 1, -1e-8, 1e-8))
    weights = np.arange(1.0, is_finite.sum() + 1)
    changes = [(answer(p + step)[is_finite] - answer(p)[is_finite]) @ weights for step in steps]
    return changes / steps.diagonal()


def hessian(logits, table):
    """Of log Z in the logits and the table: the covariance of the units and the one-hot count."""
    exact = Enumeration(logits, table)
    statistics = np.c_[exact.states, np.eye(len(table))[exact.states.sum(axis=1).astype(int)]]
    return np.cov(statistics.T, aweights=exact.probs, ddof=0)
