"""Binary forests, nested families and loops, against enumeration and other exact methods."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import cardinf as ci
from cardinf.graph import FactorGraph
from tests import strategies
from tests.cardinf.graph.models import Model, forests, grid, nests, tangles
from tests.checks import assert_follows, assert_logs, assert_probabilities


def assert_exact(model, method="auto"):
    g, joint = model.graph(), model.joint()
    if not joint.is_feasible:
        for query in g.infer, g.mode, g.sample:
            with pytest.raises(ci.InfeasibleError):
                query(evidence=model.evidence, method=method)
        return
    r = g.infer(model.evidence, method=method)
    assert r.exact
    assert r.converged
    assert_probabilities(r.marginals_array, joint.marginals)
    assert_logs(np.float64(r.log_partition), joint.log_partition)
    for handle, (kind, scope, _) in zip(g.handles[1:], model.factors, strict=True):
        want = joint.count_belief(scope) if kind == "count" else joint.table_belief(scope)
        assert_probabilities(r.belief(handle), want[1:, 1] if kind == "edge" else want)
    assert joint.gaps[joint.number(g.mode(model.evidence, method=method))] > -1e-9
    assert joint.gaps[joint.number(g.sample(20, model.evidence, method=method, rng=0))].min() > -30


# Without loops there is nothing to approximate.
methods = st.sampled_from(["auto", "approximate"])


@given(forests(), methods)
def test_forests(model, method):
    assert_exact(model, method)


@given(nests(), methods)
def test_nested_families(model, method):
    assert_exact(model, method)


@given(tangles())
def test_loops(model):
    assert_exact(model)


def mixed_tree(r):
    """Every kind of factor, each with a parent."""
    return Model(
        r.normal(0, 1, 12),
        [
            ("count", [0, 1, 2, 3], r.normal(0, 1, 5)),
            ("table", [4, 3, 5], r.normal(0, 1, (2, 2, 2))),
            ("edge", [0, 6], 1.5),
            ("count", [7, 6, 8], ci.between(1, 2)),
            ("count", [9, 10, 5], ci.at_most(2)),
            ("count", [5, 9], r.normal(0, 1, 3)),
        ],
    )


@pytest.mark.parametrize("evidence", [None, {3: 1, 9: 0}])
def test_draws_follow_the_law(evidence):
    model = mixed_tree(np.random.default_rng(0))
    model.evidence = evidence
    assert_exact(model)
    joint = model.joint()
    assert_follows(joint.number(model.graph().sample(200_000, evidence, rng=0)), joint.probs)


@pytest.mark.parametrize("mask", [*strategies.MASKS, -1e300])
@pytest.mark.parametrize("seed", range(5))
def test_masks_cost_no_accuracy(mask, seed):
    r = np.random.default_rng(seed)
    model = mixed_tree(r)
    model.logits[r.choice(12, 2, replace=False)] = mask
    model.factors[0][2][[0, 4]] = model.factors[1][2][0, :, 1] = model.factors[5][2][2] = mask
    model.factors[2] = ("edge", [0, 6], mask)
    assert_exact(model)


@pytest.mark.parametrize("kind", ["count", "table"])
def test_a_constraint_can_overrule_a_huge_logit(kind):
    forces = {"count": ci.exactly(2), "table": [[-np.inf, -np.inf], [-np.inf, 0.3]]}[kind]
    assert_exact(Model([-1e9, 0.5, 0.2], [(kind, [0, 1], forces), ("edge", [1, 2], 1.0)]))


@pytest.mark.parametrize(
    "model",
    [
        Model([1e17] * 3, [("count", [0, 1, 2], ci.exactly(1))]),
        Model([1e17] * 3, [("count", [0, 1, 2], ci.exactly(1)), ("count", [0, 1], None)]),
    ],
)
def test_huge_terms_that_cancel_are_refused(model):
    for query in model.graph().infer, model.graph().sample:
        with pytest.raises(ValueError, match="round the others away"):
            query()


def test_a_constant_table_costs_no_accuracy_however_large():
    assert_exact(Model([0.5, 0.2], [("table", [0, 1], np.full((2, 2), -1e30))]))


def test_a_bound_on_fifty_variables():
    r = Model(np.zeros(50), [("count", range(50), ci.at_most(10))]).graph().infer()
    assert_logs(np.float64(r.log_partition), 23.320960516687453)
    assert_probabilities(r.marginals_array, np.full(50, 0.19411210018463643))


def test_evidence_can_cut_every_loop():
    model = grid(np.random.default_rng(0).normal(0, 1, (3, 3)), 1.0, evidence={1: 1, 4: 0})
    assert not model.graph().infer(method="approximate").exact
    assert_exact(model, "approximate")


def test_a_pair_given_twice_is_one_edge():
    assert_exact(
        Model([0.3, -1, 2], [("edge", [0, 1], 1), ("edge", [1, 0], -3), ("edge", [1, 2], 1)])
    )


def test_a_nest_stays_exact_beside_a_loop():
    nest = [("count", [0, 1, 2, 3], ci.exactly(2)), ("count", [0, 1, 2], [0, 2, -1, 0])]
    model = Model(
        np.arange(7) / 3, nest + [("edge", [4 + i, 4 + (i + 1) % 3], 1) for i in range(3)]
    )
    r = model.graph().infer(method="approximate")
    assert not r.exact
    assert_probabilities(r.marginals_array[:4], model.joint().marginals[:4])


def test_a_long_chain_matches_its_transfer_matrix():
    n, g = 200_000, FactorGraph()
    g.add_variables(range(n), -1.0)
    g.add_edges(np.stack([np.arange(n - 1), np.arange(1, n)], axis=1), 1.5)
    values, vectors = np.linalg.eigh(np.exp([[0, -0.5], [-0.5, 0.5]]))
    ends = (vectors[:, 1] @ np.exp([0, -0.5])) ** 2
    r = g.infer()
    assert_logs(np.float64(r.log_partition), (n - 1) * np.log(values[1]) + np.log(ends))
    assert_probabilities(r.marginals_array[n // 2], vectors[1, 1] ** 2)


@given(strategies.long_rows, st.integers(2, 16))
def test_a_long_nest_without_inner_potentials_is_one_factor(row, parts):
    x, potential, _ = row
    inner = [("count", part, None) for part in np.array_split(np.arange(len(x)), parts)]
    g = Model(x, [("count", range(len(x)), potential), *inner]).graph()
    d = ci.Cardinality(x, potential, method="chain")
    if d.log_partition() < -1e8:  # every state is masked
        return
    r = g.infer()
    assert_probabilities(r.marginals_array, d.marginals())
    assert_logs(np.float64(r.log_partition), d.log_partition())
    assert_probabilities(r.belief(g.handles[1]), np.exp(d.count_log_pmf()))
    assert_logs(d.log_prob(g.mode()), d.log_prob(d.mode()))


@pytest.mark.parametrize("family", ["rough", "parity", "holes", "double_well", "masked_table"])
def test_long_nests_with_any_tables(family):
    """Against summing over both halves' counts."""
    n, r = 300, np.random.default_rng(1)
    x, make = r.normal(0, 2, 2 * n), strategies.POTENTIAL_FAMILIES[family]
    tables = [make(r, np.arange(size + 1.0), size // 5 * 2) for size in (n, n, 2 * n)]
    halves = [ci.Cardinality(half, f) for half, f in zip(x.reshape(2, n), tables, strict=False)]
    joint = np.add.outer(*(d.count_log_pmf() for d in halves))
    joint += tables[2][np.add.outer(np.arange(n + 1), np.arange(n + 1))]
    scopes = [range(n), range(n, 2 * n), range(2 * n)]
    g = Model(x, [("count", *factor) for factor in zip(scopes, tables, strict=True)]).graph()
    result, total = g.infer(), logsumexp(joint)
    assert_logs(np.float64(result.log_partition), total + sum(d.log_partition() for d in halves))
    assert_probabilities(result.belief(g.handles[1]), np.exp(logsumexp(joint, axis=1) - total))
    first = ci.Cardinality(x[:n], logsumexp(joint, axis=1) - ci.Cardinality(x[:n]).count_log_pmf())
    assert_probabilities(result.marginals_array[:n], first.marginals())
