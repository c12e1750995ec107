"""Seeded work for each part of the library, large enough to be shared among threads."""

import numpy as np
from numpy.testing import assert_allclose

import cardinf as ci
from cardinf.graph import FactorGraph
from rbm import CaRBM

LOGITS = np.random.default_rng(0).normal(0, 2, (600, 100))
LOGITS[::50] *= 1e16  # some rows fall back
DATA = (np.random.default_rng(0).random((200, 400)) < 0.1).astype(np.float64)


def make_distribution(logits=LOGITS):
    return ci.Cardinality(logits, ci.at_most(9))


def make_graph(side=130):
    """A matrix with a count factor on each row and each column."""
    g, cells = FactorGraph(), np.arange(side * side).reshape(side, side)
    g.add_variables(cells, np.random.default_rng(0).normal(size=cells.shape))
    for line in *cells, *cells.T:
        g.add_cardinality(line, ci.at_most(3))
    return g


def make_machine(data=DATA):
    return CaRBM(500, n_iter=1, random_state=0).fit(data)


def ask_distribution(d, seed):
    cotangent = np.random.default_rng(seed).normal(size=d.event_shape)
    return [d.marginals(), d.sample(2, rng=seed), d.marginals_vjp(cotangent), d.log_partition()]


def ask_graph(g, seed):
    result = g.infer({seed: 1}, method="approximate", tol=1e-2)
    return [result.marginals_array, result.log_partition]


def ask_machine(model, seed):
    return [model.transform(DATA), model.gibbs(DATA, random_state=seed)]


PARTS = {
    "distribution": (make_distribution, ask_distribution),
    "graph": (make_graph, ask_graph),
    "machine": (make_machine, ask_machine),
}


def answers(seed, logits=LOGITS, data=DATA):
    """Of every part, from new objects."""
    return [
        *ask_distribution(make_distribution(logits), seed),
        *ask_graph(make_graph(), seed),
        *ask_machine(make_machine(data), seed),
    ]


def assert_same(got, want):
    """Up to the rounding of BLAS, which depends on its number of threads."""
    for part, wanted in zip(got, want, strict=True):
        assert_allclose(part, wanted, rtol=0, atol=1e-12, equal_nan=False)
