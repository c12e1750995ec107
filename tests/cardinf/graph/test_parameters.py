"""New parameters for one query, and the shapes of batches."""

import numpy as np
import pytest

import cardinf as ci
from cardinf.graph import FactorGraph
from tests.checks import assert_logs, assert_probabilities

N, S = 6, 3
PAIRS = [(i, (i + 1) % N) for i in range(N)]


def ring(logits=0.0, table=0.0, potential=None):
    g = FactorGraph()
    g.add_categorical(range(N), logits + np.zeros((N, S)))
    g.add_tables(PAIRS, table + np.eye(S))
    g.add_cardinality(range(N), potential or ci.at_most(2), state=1)
    return g


def test_batch_axes_broadcast_and_lead_every_result():
    r, g = np.random.default_rng(0), ring()
    logits, tables = r.normal(size=(4, 1, 1, N, S)), r.normal(size=(3, 1, S, S))
    unary, steps, _ = g.handles
    query = {"evidence": {0: [2, 1]}, "parameters": {unary: logits, steps: tables + np.eye(S)}}
    result, modes = g.infer(**query), g.mode(**query)
    assert g.sample((5, 7), **query, rng=0).shape == (5, 7, 4, 3, 2, N)
    scores = g.log_score(modes, parameters=query["parameters"])
    for row in np.ndindex(4, 3, 2):
        alone, seen = ring(logits[row[0], 0, 0], tables[row[1], 0]), {0: [2, 1][row[2]]}
        want = alone.infer(seen)
        assert_logs(result.log_partition[row], want.log_partition)
        assert_probabilities(result.probabilities[row], want.probabilities)
        assert_probabilities(result.marginals[3][row], want.marginals[3])
        for handle, own in zip(g.handles, alone.handles, strict=True):
            assert_probabilities(result.belief(handle)[row], want.belief(own))
        assert_logs(scores[row], alone.log_score(alone.mode(seen)))


def test_an_empty_batch():
    g = ring()
    parameters = {g.handles[0]: np.zeros((0, N, S))}
    r = g.infer(parameters=parameters)
    assert (r.log_partition.shape, r.probabilities.shape) == ((0,), (0, N, S))
    assert [r.belief(h).shape for h in g.handles] == [(0, N, S), (0, S, S), (0, N + 1)]
    assert g.mode(parameters=parameters).shape == (0, N)
    assert g.sample(2, parameters=parameters).shape == (2, 0, N)


def test_parameters_last_for_one_query():
    g, logits = ring(), np.random.default_rng(0).normal(size=(N, S))
    before, want = g.infer().log_partition, ring(logits, potential=ci.exactly(5)).infer()
    r = g.infer(parameters={g.handles[0]: logits, g.handles[2]: ci.exactly(5)})
    logits[:] = 0
    assert g.infer().log_partition == before
    assert_probabilities(r.probabilities, want.probabilities)
    assert_probabilities(r.belief(g.handles[2]), np.eye(N + 1)[5])


def test_a_plan_for_narrow_bounds_is_not_reused_for_wide_ones():
    n, g = 300, FactorGraph()
    logits = np.random.default_rng(0).normal(size=n)
    g.add_variables(range(n), logits)
    g.add_edges([(j, j + 1) for j in range(n - 1)], 0.0)
    count = g.add_cardinality(range(n), ci.at_most(1))
    table = np.random.default_rng(1).normal(size=n + 1)
    for potential in ci.at_most(1), ci.at_least(290), table, ci.exactly([3, 150, 299]), None:
        r, d = g.infer(parameters={count: potential}), ci.Cardinality(logits, potential)
        assert_probabilities(r.marginals_array, d.marginals())
        assert_logs(np.asarray(r.log_partition), d.log_partition())


def test_parameters_can_free_a_variable_that_was_fixed():
    g = ring(np.where(np.arange(S) == 0, 0, -np.inf))
    assert_probabilities(g.infer().probabilities[:, 0], np.ones(N))
    freed = g.infer(parameters={g.handles[0]: np.zeros(S)})
    assert_probabilities(freed.probabilities, ring().infer().probabilities)


def test_an_infeasible_row_is_named():
    g = ring()
    with pytest.raises(ci.InfeasibleError, match=r"row \(1, 0\)"):
        g.mode({0: [1, 0]}, parameters={g.handles[2]: ci.at_most([[1], [0]])})
    with pytest.raises(ci.InfeasibleError, match=r"row \(1, 0\)"):
        g.infer({0: 1}, parameters={g.handles[2]: ci.at_most([[1], [0]])})


@pytest.mark.parametrize("query", ["infer", "mode", "sample"])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda unary, steps, count: [np.zeros(S)], "must map handles"),
        (lambda unary, steps, count: {"logits": np.zeros(S)}, "not a factor of the graph"),
        (lambda unary, steps, count: {ring().handles[0]: np.zeros(S)}, "not a factor of the graph"),
        (lambda unary, steps, count: {unary: np.zeros((N, S + 1))}, "does not fit"),
        (lambda unary, steps, count: {unary: np.full((2, N, S), np.nan)}, "NaN"),
        (lambda unary, steps, count: {unary: np.full((N, S), np.inf)}, r"\+inf"),
        (lambda unary, steps, count: {steps: np.zeros(S)}, r"must end in \(3, 3\)"),
        (lambda unary, steps, count: {count: np.zeros(N)}, "7 entries"),
        (lambda unary, steps, count: {count: 2}, "bare number"),
        (
            lambda unary, steps, count: {unary: np.zeros((2, N, S)), count: ci.exactly([1, 2, 3])},
            "broadcast",
        ),
        (lambda unary, steps, count: {unary: np.broadcast_to(0.0, (10**12, N, S))}, "memory"),
    ],
)
def test_bad_parameters_are_named(query, make, message):
    g = ring()
    with pytest.raises(ValueError, match=message):
        getattr(g, query)(parameters=make(*g.handles))


def test_evidence_that_does_not_broadcast():
    with pytest.raises(ValueError, match=r"evidence\[0\].*evidence\[1\]"):
        ring().infer({0: [0, 1], 1: [0, 1, 2]})
