"""Models that look wide or quadratic and are not, against a recursion written for each."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import expit, gammaln, logsumexp

import cardinf as ci
from cardinf.graph import FactorGraph
from tests.cardinf.graph.models import grid
from tests.cardinf.graph.oracle import potential_at
from tests.cardinf.graph.trees import POTENTIALS, Tree
from tests.checks import assert_logs, assert_probabilities


def binary(logits):
    g = FactorGraph()
    g.add_variables(range(len(logits)), logits)
    return g


def log_z(g):
    r = g.infer()
    assert r.exact
    return np.float64(r.log_partition)


def test_at_most_one_in_any_thirty():
    g, sums = binary(x := np.random.default_rng(0).normal(size=365)), [0.0] * 30
    for first in range(336):
        g.add_cardinality(range(first, first + 30), ci.at_most(1))
    for logit in x:
        sums.append(np.logaddexp(sums[-1], sums[-30] + logit))
    assert_logs(log_z(g), sums[-1])
    assert round(sums[-1], 3) == 36.217
    assert np.diff(np.flatnonzero(g.mode())).min() >= 30


def test_a_clique_with_one_on():
    g = binary(np.zeros(40))
    g.add_edges(itertools.combinations(range(40), 2), 1.0)
    g.add_cardinality(range(40), ci.exactly(1))
    assert_logs(log_z(g), math.log(40))


def listed(n, most):
    sets = [own for k in range(most + 1) for own in itertools.combinations(range(n), k)]
    states = np.zeros((len(sets), n))
    for state, own in zip(states, sets, strict=True):
        state[list(own)] = 1
    return states


def test_all_pairs_under_a_small_bound():
    r, states = np.random.default_rng(0), listed(60, 3)
    g, weights = binary(x := r.normal(size=60)), np.triu(r.normal(size=(60, 60)), 1)
    edges = g.add_edges(np.argwhere(weights), weights[weights != 0])
    g.add_cardinality(range(60), ci.at_most(3))
    scores = states @ x + (states @ weights * states).sum(axis=1)
    chances = np.exp(scores - logsumexp(scores))
    assert_logs(log_z(g), logsumexp(scores))
    assert_probabilities(g.infer().belief(edges), (states.T * chances @ states)[weights != 0])
    np.testing.assert_array_equal(g.modes(3).states, states[np.argsort(-scores)[:3]])


def test_a_boltzmann_machine_with_three_hidden_units_on():
    r, hidden = np.random.default_rng(0), listed(40, 3)
    g, weights = binary(x := r.normal(size=104)), r.normal(0, 0.5, (64, 40))
    g.add_edges(itertools.product(range(64), range(64, 104)), weights.ravel())
    g.add_cardinality(range(64, 104), ci.at_most(3))
    inputs = hidden @ weights.T + x[:64]
    scores = hidden @ x[64:] + np.logaddexp(0, inputs).sum(axis=1)
    assert_logs(log_z(g), logsumexp(scores))
    want = np.exp(scores - logsumexp(scores)) @ np.hstack([expit(inputs), hidden])
    assert_probabilities(g.infer().marginals_array, want)


def test_every_class_total():
    g = FactorGraph()
    g.add_categorical(range(300), np.zeros(3))
    for state in range(3):
        g.add_cardinality(range(300), ci.exactly(100), state=state)
    assert_logs(log_z(g), gammaln(301) - 3 * gammaln(101))


def test_a_child_for_every_pair_of_bits():
    g, pairs = binary(np.zeros(32 + 496)), np.array([*itertools.combinations(range(32), 2)])
    g.add_table([0, 1], np.where(np.eye(2), 0, -np.inf))
    is_even = np.indices((2, 2, 2)).sum(axis=0) % 2 == 0
    g.add_tables(np.column_stack([pairs, 32 + np.arange(496)]), np.where(is_even, 0, -np.inf))
    assert_logs(log_z(g), 31 * math.log(2))
    assert_probabilities(g.infer().marginals_array[32:], [0] + [0.5] * 495)
    assert (g.log_score([g.mode(), *g.sample(5, rng=0)]) == 0).all()


def test_a_hidden_class_under_a_weighted_count():
    weights, g = np.random.default_rng(0).integers(1, 1000, 500), binary(np.zeros(501))
    g.add_tables([(500, child) for child in range(500)], np.log([[0.7, 0.3], [0.3, 0.7]]))
    low, high = weights.sum() // 2 + [-1000, 1000]
    g.add_cardinality(range(500), ci.between(low, high), weights=weights)
    laws, on = np.eye(1, high + 1).repeat(2, axis=0), np.array([[0.3], [0.7]])
    for weight in weights:
        laws = (1 - on) * laws + on * np.pad(laws[:, :-weight], [(0, 0), (weight, 0)])
    assert_logs(log_z(g), np.log(laws[:, low:].sum()))
    assert_probabilities(
        np.float64(g.infer().marginals[500]), laws[1, low:].sum() / laws[:, low:].sum()
    )
    assert round(log_z(g), 4) == -34.0959
    assert np.isfinite(g.log_score(g.sample(3, rng=0))).all()


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_a_left_to_right_chain(noise):
    """A state is where the middle stretch starts."""
    n, k, g = 20_000, 5000, FactorGraph()
    g.add_categorical(range(n), x := np.random.default_rng(0).normal(0, noise, (n, 3)))
    moves = [[0, -3, -np.inf], [-np.inf, 0, -3], [-np.inf, -np.inf, 0]]
    g.add_tables(itertools.pairwise(range(n)), moves)
    g.add_cardinality(range(n), ci.exactly(k), state=1)
    before, middle, after = np.vstack([np.zeros(3), x.cumsum(axis=0)]).T
    scores = before[:-k] + middle[k:] - middle[:-k] + after[-1] - after[k:] - 6
    scores[[0, -1]] += 3
    assert_logs(log_z(g), logsumexp(scores))
    want = np.convolve(np.exp(scores - logsumexp(scores)), np.ones(k))
    assert_probabilities(g.infer().probabilities[:, 1], want)
    assert_logs(g.log_score(g.mode()), scores.max())
    assert np.isfinite(g.log_score(g.sample(3, rng=0))).all()


def test_a_very_sticky_chain_by_its_runs():
    """So many runs of each state divide its steps in as many ways as there are compositions."""
    n, k, p = 30_000, 10_000, 1e-3
    g, runs = binary(np.zeros(n)), np.arange(1, 500)
    steps = g.add_tables(itertools.pairwise(range(n)), np.log([[1 - p, p], [p, 1 - p]]))
    g.add_cardinality(range(n), ci.exactly(k))
    on, off = np.concatenate(
        [[runs, runs], [runs, runs], [runs + 1, runs], [runs, runs + 1]], axis=1
    )
    ways = sum(gammaln(m) - gammaln(r) - gammaln(m - r + 1) for m, r in [(k, on), (n - k, off)])
    scores = ways + (on + off - 1) * np.log(p) + (n - on - off) * np.log1p(-p)
    assert_logs(log_z(g), logsumexp(scores))
    switches, draws = (
        np.exp(scores - logsumexp(scores)) @ (on + off - 1),
        g.sample(200, rng=0, dtype=bool),
    )
    assert g.infer().belief(steps)[[0, 1], [1, 0]].sum() == pytest.approx(switches, rel=1e-9)
    seen = np.diff(draws).sum(axis=1)
    assert (draws.sum(axis=1) == k).all()
    assert abs(seen.mean() - switches) < 5 * seen.std() / np.sqrt(200)


def test_a_nest_with_an_inert_variable():
    r, ranges = np.random.default_rng(0), [range(1024)]
    g = binary(r.normal(size=1024))
    for whole in ranges:  # grows as it goes
        ranges += [whole[: len(whole) // 2], whole[len(whole) // 2 :]] * (len(whole) > 2)
        g.add_cardinality(whole, r.normal(size=len(whole) + 1))
    want = g.infer()
    g.add_categorical(["inert"], np.zeros(3))
    g.add_table([0, "inert"], np.zeros((2, 3)))
    assert_logs(log_z(g), want.log_partition + math.log(3))
    assert_probabilities(g.infer().probabilities[:-1, 1], want.marginals_array)


def test_a_banded_chain_costs_what_its_transitions_do():
    x, g = np.random.default_rng(0).normal(size=(300, 500)), FactorGraph()
    g.add_categorical(range(300), x)
    is_near = abs(np.subtract.outer(range(500), range(500))) <= 1
    g.add_tables(itertools.pairwise(range(300)), np.where(is_near, 0, -np.inf))
    sums = np.exp(x[0])
    for logits in x[1:]:
        sums = np.convolve(sums, np.ones(3), "same") * np.exp(logits)
    assert_logs(log_z(g), np.log(sums.sum()))
    assert g.plan().work < 300 * is_near.sum() * 20


def test_separate_chains_each_with_a_count():
    x, pairs = np.random.default_rng(0).normal(-2, 1, (3, 1000)), np.arange(999)[:, None] + [0, 1]
    g = binary(x.T.ravel())  # their variables take turns
    for chain in range(3):
        g.add_edges(3 * pairs + chain, 2.0)
        g.add_cardinality(range(chain, 3000, 3), ci.exactly(300))
    f = np.where(np.arange(1001) == 300, 0, -np.inf)
    assert_logs(log_z(g), sum(Tree(np.arange(999), own, 2.0).sums.total(f) for own in x))


def test_the_beliefs_of_many_lower_bounds_take_one_more_plan():
    g = binary(np.random.default_rng(0).normal(size=1000))
    g.add_edges(itertools.pairwise(range(1000)), 1.0)
    blocks = [g.add_cardinality(range(i, i + 10), ci.at_least(2)) for i in range(0, 1000, 10)]
    r = g.infer()
    means = [r.belief(block) @ np.arange(11) for block in blocks]
    assert_probabilities(np.array(means), r.marginals_array.reshape(100, 10).sum(axis=1), 10)
    assert len(g._planner._plans) == 2


@pytest.mark.parametrize(("weight", "best"), [(1.0, 19_999), (0.0, 0), (-1.0, 0)])
def test_the_mode_of_a_chain_with_equal_logits_needs_no_bands(weight, best, monkeypatch):
    monkeypatch.delattr("cardinf.graph._exact.tilted.banded._Filled")
    g = binary(np.zeros(60_000))
    g.add_edges(np.arange(59_999)[:, None] + [0, 1], weight)
    g.add_cardinality(range(60_000), ci.exactly(20_000))
    assert g.log_score(g.mode()) == best


@pytest.mark.parametrize("seed", range(12))
def test_the_mode_of_a_chain_with_a_few_kinds_of_step(seed):
    r, n, n_states = np.random.default_rng(seed), 1500, 2 + seed % 2
    logits = r.normal(size=(1 + seed % 3, n_states)).repeat(n // (1 + seed % 3), axis=0)
    logits += r.normal(0, 1e-9 * (seed > 8), logits.shape)
    tree = Tree(
        np.arange(n - 1), logits, r.normal(size=(n_states, n_states)) + np.eye(n_states), state=1
    )
    f = POTENTIALS[["exactly", "between", "convex", "gappy"][seed % 4]](r, tree.totals, 600)
    table = potential_at(f, tree.totals)
    assert_logs(tree.scores(tree.graph(f).mode(), table)[0], tree.maxima.total(table))


def test_a_grid_past_the_range_of_a_float_by_its_transfer_matrix():
    """Within one table the entries are up to e^700 apart."""
    x = np.random.default_rng(0).normal(-60, 20, (30, 12))
    rows = np.array([*itertools.product(range(2), repeat=12)])
    sums = np.zeros((2,) * 12)
    for i, logits in enumerate(x):
        for axis in range(12 * bool(i)):
            off, on = np.moveaxis(sums, axis, 0)
            sums = np.stack([np.logaddexp(off, on), np.logaddexp(off, on + 30)], axis)
        sums += (rows @ logits + 30 * (rows[:, 1:] & rows[:, :-1]).sum(axis=1)).reshape(sums.shape)
    assert_logs(log_z(grid(x, 30.0).graph()), logsumexp(sums))


def test_a_complete_bipartite_graph_by_listing_one_side():
    r, side = np.random.default_rng(0), np.array([*itertools.product(range(2), repeat=18)], float)
    g, weights = binary(x := r.normal(size=38)), r.normal(size=(18, 20))
    g.add_edges(itertools.product(range(18), range(18, 38)), weights.ravel())
    inputs = side @ weights + x[18:]
    scores = side @ x[:18] + np.logaddexp(0, inputs).sum(axis=1)
    want = np.exp(scores - logsumexp(scores)) @ np.hstack([side, expit(inputs)])
    assert_logs(log_z(g), logsumexp(scores))
    assert_probabilities(g.infer().marginals_array, want)
    assert_logs(g.log_score(g.mode()), (side @ x[:18] + inputs.clip(0).sum(axis=1)).max())
