"""The k best states, marginal MAP, joint laws, the entropy and the printed plan."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import entr, logsumexp

import cardinf as ci
from cardinf.graph import FactorGraph
from tests.cardinf.graph.models import grid
from tests.cardinf.graph.recipes import Maker
from tests.cardinf.graph.trees import FAMILIES
from tests.checks import assert_logs, assert_probabilities

graphs = given(
    st.integers(0, 2**32),
    st.sampled_from([1.0, 5.0, 150.0]),
    st.sampled_from([None, -np.inf, -1e4]),
    st.integers(0, 5),
    st.integers(0, 3),
)


def scores_over(joint, over):
    """The score of each joint state of some variables, with the others summed out."""
    gaps = np.moveaxis(joint.gaps.reshape(joint.sizes), over, range(len(over)))
    return joint.best + logsumexp(gaps.reshape(joint.sizes[over].prod(), -1), axis=1)


def assert_ranked(states, scores, joint, over):
    want = scores_over(joint, over)
    best = np.sort(want)[::-1][: len(scores)]
    assert_logs(scores, best)
    numbers = joint.number(states[best > -np.inf], over)
    assert len(set(numbers)) == len(numbers)
    assert_logs(want[numbers], best[best > -np.inf])


def assert_queries(g, arguments, joints, r):
    """The rows of any batch are the joints."""
    n, shape = len(joints[0].sizes), np.shape((result := g.infer(**arguments)).log_partition)
    assert np.shape(result.entropy) == shape
    assert_logs(np.ravel(result.entropy), [entr(joint.probs).sum() for joint in joints])
    some = r.permutation(n)[: r.integers(4)].tolist()
    want = np.array([joint.table_belief(some) for joint in joints])
    assert_probabilities(result.joint(some), want.reshape(shape + want.shape[1:]))
    for k, over in itertools.product([1, 12], [None, r.permutation(n)[: r.integers(n + 1)]]):
        found, own = g.modes(k, over=over, **arguments), [*(range(n) if over is None else over)]
        n_allowed = max(np.isfinite(scores_over(joint, own)).sum() for joint in joints)
        k = min(k, n_allowed)
        assert found.states.shape == (k, *shape, len(own))
        assert found.exact
        np.testing.assert_array_equal(found.bound, found.log_scores[0])
        states = found.states.reshape(k, len(joints), len(own))
        for row, joint in enumerate(joints):
            assert_ranked(states[:, row], found.log_scores.reshape(k, -1)[:, row], joint, own)


@graphs
def test_one_graph(seed, scale, mask, n_tables, n_counts):
    recipe = (maker := Maker(seed, scale, mask, 1000)).recipe(n_tables, n_counts)
    if (joint := recipe.joint()).is_feasible:
        assert_queries(recipe.graph(), {"evidence": recipe.evidence}, [joint], maker.r)
    else:
        with pytest.raises(ci.InfeasibleError):
            recipe.graph().modes(3, recipe.evidence)


@settings(max_examples=settings().max_examples // 2)
@graphs
def test_a_batch(seed, scale, mask, n_tables, n_counts):
    maker = Maker(seed, scale, mask, 300)
    batch = maker.batch(maker.recipe(n_tables, n_counts), 4)
    batch.rows = [row for row in batch.rows if row.joint().is_feasible]
    if batch.rows:
        g, joints = batch.base.graph(), [row.joint() for row in batch.rows]
        assert_queries(g, batch.arguments(g, (len(joints),)), joints, maker.r)


def test_results_use_the_states_values_and_the_order_asked_for():
    g = FactorGraph()
    g.add_categorical(["die"], np.log([0.2, 0.5, 0.3]), states=[1, 2, 6])
    g.add_variables(["coin"], np.log(3))
    found = g.modes(2, over=["coin", "die"])
    assert found.states.tolist() == [[1, 2], [1, 6]]
    assert_logs(found.log_scores, np.log([1.5, 0.9]))
    assert_probabilities(g.infer().joint(["coin", "die"]), np.outer([0.25, 0.75], [0.2, 0.5, 0.3]))
    assert len(g.modes(10**12).states) == 6


def test_a_pickled_result_still_answers():
    g = grid(np.random.default_rng(0).normal(size=(3, 3)), 1.0, ci.at_least(2)).graph()
    result = g.infer()
    copy = pickle.loads(pickle.dumps(result))
    assert_probabilities(copy.belief(g.handles[-1]), result.belief(g.handles[-1]))
    assert_probabilities(copy.joint([0, 8]), result.joint([0, 8]))


def test_nothing_to_ask_about():
    g = FactorGraph()
    assert (g.infer().entropy, g.modes(3).states.shape, g.plan().exact) == (0, (1, 0), True)
    g.add_variables(["a", "b"])
    for k in 1, 2:
        assert g.modes(k, {"a": []}).states.shape == (1, 0, 2)
    assert g.infer({"a": []}).joint(["a", "b"]).shape == (0, 2, 2)


def test_a_long_chain_with_a_count():
    """The entropy is the mean of -log p, and the second best state is no worse than any swap."""
    tree = FAMILIES["chain"](np.random.default_rng(0), 1500)
    r = (g := tree.graph(ci.exactly(400))).infer()
    surprises = r.log_partition - g.log_score(g.sample(2000, rng=0))
    assert abs(surprises.mean() - r.entropy) < 5 * surprises.std() / np.sqrt(2000)
    assert_probabilities(r.joint([7, 8])[1, 1], r.belief(g.handles[1])[7])
    found = g.modes(4)
    assert_logs(found.log_scores, g.log_score(found.states))
    assert_logs(found.log_scores[0], g.log_score(g.mode()))
    assert len(np.unique(found.states, axis=0)) == 4
    edges = np.flatnonzero(np.diff(found.states[0]))
    swaps = np.tile(found.states[0], (edges.size, 1))
    swaps[np.arange(edges.size)[:, None], edges[:, None] + [0, 1]] ^= 1
    assert g.log_score(swaps).max() <= found.log_scores[1] + 1e-9


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda g: g.modes(0), "k must be an integer from 1 up"),
        (lambda g: g.modes(over=["z"]), "unknown variable 'z'"),
        (lambda g: g.modes(over=[0, 0]), "once"),
        (lambda g: g.infer().joint([0, "z"]), "unknown variable 'z'"),
        (lambda g: g.infer().joint({0, 1}), "order"),
        (lambda g: g.infer().joint(range(60)), "fewer variables"),
    ],
)
def test_bad_arguments(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(grid(np.zeros((30, 2)), 1.0).graph())


def test_the_plan_names_each_method_and_never_raises():
    g = grid(np.zeros((3, 3)), 1.0).graph()
    assert g.plan().exact
    g.add_variables(range(9, 3009))
    g.add_edges(itertools.pairwise(range(9, 3009)), 1.0)
    g.add_cardinality(range(9, 3009), ci.exactly(900))
    g.add_variables(wide := [f"w{i}" for i in range(70)])
    g.add_edges(itertools.combinations(wide, 2), -0.1)
    plan = g.plan({0: 1})
    header, *lines, verdict = str(plan).splitlines()
    assert header.split()[:6] == ["method", "components", "variables", "width", "work", "memory"]
    assert [line.split("  ")[0] for line in lines] == [
        "estimate",
        "tilted count",
        "contraction",
        "fixed",
    ]
    assert lines[0].endswith("'w0'")
    assert (plan.exact, verdict) == (False, "estimated, and checked")
    assert g.plan(dict.fromkeys(wide[5:], 0)).exact
