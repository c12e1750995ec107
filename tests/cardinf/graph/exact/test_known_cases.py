"""Models on which belief propagation, or careless arithmetic, gives a wrong answer."""

import itertools

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy import optimize, stats

import cardinf as ci
from cardinf.graph import FactorGraph
from tests.cardinf.graph.comparisons import assert_solved
from tests.cardinf.graph.models import Model
from tests.cardinf.graph.oracle import Joint, full_table
from tests.cardinf.graph.recipes import Call, Recipe
from tests.cardinf.graph.trees import Tree, sticky
from tests.checks import assert_follows, assert_logs, assert_probabilities

LOWEST = float(np.finfo(float).min)


def test_a_bayesian_network_of_three():
    g = FactorGraph()
    g.add_variables(["a", "b", "c"])
    for names, on in ("a", 0.3), ("ab", [0.5, 0.05]), ("abc", [[0, 0.85], [0.7, 0.95]]):
        with np.errstate(divide="ignore"):
            g.add_table([*names], np.log(np.stack([np.subtract(1, on), on], axis=-1)))
    with_a, without_a = 0.3 * (0.95 * 0.7 + 0.05 * 0.95), 0.7 * 0.5 * 0.85
    assert g.infer({"c": 1}).marginals["a"] == pytest.approx(with_a / (with_a + without_a), 1e-12)
    assert round(g.infer({"c": 1}).marginals["a"], 4) == 0.4181
    assert g.infer().log_partition == pytest.approx(0, abs=1e-12)


def test_three_variables_cannot_differ_pairwise():
    g = FactorGraph()
    g.add_variables(range(3))
    g.add_tables([(0, 1), (1, 2), (0, 2)], [[-np.inf, 0], [0, -np.inf]])
    for query in g.infer, g.mode, g.sample:
        with pytest.raises(ci.InfeasibleError):
            query()


def test_a_chain_of_a_thousand_with_a_hundred_on():
    tree = Tree(np.arange(999), np.random.default_rng(0).normal(0, 2, 1000), 0.5)
    tree.assert_solved(ci.exactly(100), n_draws=200)


def test_a_stiff_chain_that_must_be_half_on():
    logits = np.random.default_rng(0).normal(0, 0.5, 200) - 8
    logits[[0, -1]] += 4
    Tree(np.arange(199), logits, 8.0).assert_solved(ci.exactly(100), n_draws=2000)


@pytest.mark.parametrize(
    ("stay", "bounds"),
    [(0.98, ci.at_most(500)), (0.99, ci.exactly(700)), (0.998, ci.exactly(1200))],
)
def test_sticky_chains(stay, bounds):
    sticky(np.random.default_rng(0), 2000, stay).assert_solved(bounds, n_draws=200)


def test_a_hidden_markov_model_matches_hmmlearn():
    r, n, peer = np.random.default_rng(0), 500, GaussianHMM(3)
    peer.startprob_, peer.transmat_ = (
        r.dirichlet([1] * 3),
        r.dirichlet([1] * 3, 3) / 5 + 0.8 * np.eye(3),
    )
    peer.means_, peer.covars_ = np.array([[-1.0], [0], [1]]), np.ones((3, 1))
    x, g = peer.sample(n, random_state=0)[0], FactorGraph()
    g.add_categorical(range(n), stats.norm.logpdf(x, peer.means_[:, 0]))
    g.add_table([0], np.log(peer.startprob_))
    g.add_tables(itertools.pairwise(range(n)), np.log(peer.transmat_))
    result = g.infer()
    assert result.exact
    assert_probabilities(result.probabilities, peer.predict_proba(x))
    assert_logs(np.float64(result.log_partition), peer.score(x))
    np.testing.assert_array_equal(g.mode(), peer.predict(x))


@pytest.mark.parametrize("mask", [-1e30, LOWEST])
def test_the_mode_avoids_a_mask_that_it_can(mask):
    factors = [
        ("count", [0, 1, 2, 3, 5], ci.exactly(3)),
        ("count", [0], ci.exactly(0)),
        ("count", [1, 4], ci.between(1, 2)),
        ("count", [4], [-105, -564]),
        ("table", [1, 3], [[-156, 92], [415, mask]]),
    ]
    model = Model([-423, mask, -864, -307, -167, 40], factors)
    np.testing.assert_array_equal(model.graph().mode(), [0, 0, 1, 1, 1, 1])
    assert_probabilities(model.graph().infer().marginals_array, model.joint().marginals)


@pytest.mark.parametrize("n_on", [2, 4, 5, 6], ids=lambda k: f"{max(0, k - 3)} masks paid")
@pytest.mark.parametrize("mask", [-1e30, LOWEST])
def test_masks_that_overflow_when_added(mask, n_on):
    calls = [
        Call("variables", np.arange(7), np.array([0.5, mask, -1, mask, 2, mask, mask])),
        Call("edges", np.array([(1, 3), (0, 2), (2, 4), (4, 0)]), np.array([mask, 1, -1, 2])),
        Call("cardinality", np.arange(7), ci.exactly(n_on)),
    ]
    assert assert_solved(Recipe(calls), "auto")


@pytest.mark.parametrize("n", [7, 9, 12])
def test_draws_from_a_strong_loopy_model(n):
    r = np.random.default_rng(n)
    edges = [("edge", pair, r.normal(0, 4)) for pair in itertools.combinations(range(n), 2)]
    model = Model(r.normal(0, 2, n), [*edges, ("count", range(n), ci.between(3, n - 3))])
    joint = model.joint()
    assert_follows(joint.number(model.graph().sample(100_000, rng=0)), joint.probs)


def test_fitting_on_the_gradient_reports_the_true_likelihood():
    """All pairs and a count table, on generated rows whose units rise and fall together."""
    r, n, g = np.random.default_rng(0), 8, FactorGraph()
    data, pairs = (
        r.random((2000, n)) < r.beta(0.5, 1, (2000, 1)),
        np.transpose(np.triu_indices(n, 1)),
    )
    g.add_variables(range(n))
    g.add_edges(pairs, 0.0)
    g.add_cardinality(range(n), None)
    counts = np.bincount(data.sum(axis=1)) / len(data)
    means = np.concatenate([data.mean(axis=0), data[:, pairs].all(axis=-1).mean(axis=0), counts])

    def loss(theta):
        parts = np.split(theta, [n, n + len(pairs)])
        result = g.infer(parameters=dict(zip(g.handles, parts, strict=True)))
        beliefs = np.concatenate([result.belief(handle) for handle in g.handles])
        return result.log_partition - theta @ means, beliefs - means

    fit = optimize.minimize(loss, np.zeros(means.size), jac=True, method="L-BFGS-B")
    logits, weights, f = np.split(fit.x, [n, n + len(pairs)])
    edges = [(pair, [[0, 0], [0, w]]) for pair, w in zip(pairs, weights, strict=True)]
    joint = Joint(logits, [*edges, (range(n), full_table(f))])
    assert_logs(np.float64(-fit.fun), np.log(joint.probs[joint.number(data)]).mean())
    np.testing.assert_allclose(joint.count_belief(range(n)), counts, atol=1e-3)


def test_the_power_of_weighted_voters():
    """A voter decides as often as a motion passes with its vote, less as often as without."""
    g = FactorGraph()
    g.add_variables(range(4))
    g.add_cardinality(range(4), ci.at_least(12), weights=[8, 6, 4, 2])
    passes = np.exp([g.infer({v: [0, 1]}).log_partition for v in range(4)]) / 2**3
    assert_probabilities(passes[:, 1] - passes[:, 0], [0.625, 0.375, 0.375, 0.125])


@pytest.mark.parametrize("n_rows", [1, 20])
@pytest.mark.parametrize("cost", [20.0, 45.0, 75.0, 150.0, 228.0, 230.0, 400.0])
def test_sums_on_either_side_of_the_range_of_a_float(cost, n_rows):
    """Every state pays the cost five times, for each repelling triangle has an edge that agrees."""
    r, g = np.random.default_rng(0), FactorGraph()
    pairs = [pair for v in range(0, 10, 2) for pair in itertools.combinations(range(v, v + 3), 2)]
    logits, table = r.normal(size=(n_rows, 11)), -cost * np.eye(2)
    unary = g.add_variables(range(11))
    g.add_tables(pairs, table)
    result = g.infer(parameters={unary: logits})
    joint = Joint(logits[-1], [(pair, table) for pair in pairs])
    assert_probabilities(result.marginals_array[-1], joint.marginals)
    assert_logs(result.log_partition[-1], joint.log_partition)


@pytest.mark.parametrize("n", [300, 400, 1100])
def test_more_states_than_a_float_can_count(n):
    g = FactorGraph()
    g.add_variables(range(n))
    g.add_edges(itertools.pairwise(range(n)), 0.0)
    assert_logs(np.float64(g.infer().log_partition), n * np.log(2))
