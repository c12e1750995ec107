"""Huge terms in forests of counts, and around loops."""

import numpy as np
import pytest
from scipy.special import expit

import cardinf as ci
from cardinf.graph import FactorGraph
from tests.cardinf.graph.comparisons import assert_solved, right_or_refused
from tests.cardinf.graph.recipes import Call, Recipe
from tests.cardinf.graph.wide.loops import Mixed, approximating, random_mixed
from tests.checks import assert_follows, assert_probabilities

LOWEST = np.finfo(float).min
MASKS = [-1e9, -1e30, -1e200, LOWEST]
unconverged = pytest.mark.filterwarnings("ignore::cardinf.graph.ConvergenceWarning")


def count(scope, potential):
    return "count", scope, potential, None, None


def forest(seed, masks, share):
    """A nest, a plain count and tables, with masks anywhere."""
    r = np.random.default_rng(seed)

    def values(*shape):
        return np.where(r.random(shape) < share, r.choice(masks, shape), r.normal(0, 2, shape))

    factors = [
        count([0, 1, 2, 3], values(5)),
        count([0, 1], values(3)),
        count([3, 4, 5], ci.exactly(2)),
        ("table", [5, 6], values(2, 2)),
        ("table", [7, 0], values(2, 2)),
    ]
    return Mixed(values(8), factors)


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_on_a_loop_through_a_nest(mask):
    factors = [
        count([0, 1, 2, 3, 5], ci.exactly(3)),
        count([0], ci.exactly(0)),
        count([1, 4], ci.between(1, 2)),
        count([4], [-105, -564]),
        ("table", [1, 3], [[-156, 92], [415, mask]]),
    ]
    g = approximating(Mixed([-423, mask, -864, -307, -167, 40], factors))
    np.testing.assert_array_equal(g.mode(), [0, 0, 1, 1, 1, 1])
    np.testing.assert_array_equal(g.sample(rng=0), [0, 0, 1, 1, 1, 1])
    assert_probabilities(g.infer().marginals_array, [0, 0, 1, 1, 1, 1])


@pytest.mark.parametrize("masks", [*([mask] for mask in MASKS), [-1e30, LOWEST]])
@pytest.mark.parametrize("share", [0.15, 0.5])
def test_a_forest_is_right_or_refuses_only_if_every_state_pays(masks, share):
    for seed in range(25):
        model = forest(seed, masks, share)
        g = model.graph()
        must_pay = forest(seed, [-np.inf] * len(masks), share).gaps.max() == -np.inf
        with right_or_refused(must_pay and masks != [-1e9]):
            assert model.gaps[model.number(g.mode())] > -1e-9
        if must_pay:
            continue
        r = g.infer()
        assert_probabilities(r.marginals_array, model.probs @ model.states)
        best = model.gaps.argmax()
        assert r.log_partition == pytest.approx(
            g.log_score(model.states[best]) - np.log(model.probs[best])
        )


def assert_refused(*queries, **arguments):
    for query in queries:
        with pytest.raises(ValueError, match="round the others away") as caught:
            query(**arguments)
        assert not isinstance(caught.value, ci.InfeasibleError)


def forced(logit):
    return Mixed([logit, 0.5, 0.2], [count([0, 1], ci.exactly(2)), ("table", [1, 2], np.eye(2))])


@pytest.mark.parametrize("logit", [-1e9, 1e9, 1e30, -LOWEST])
def test_a_huge_term_that_leaves_the_others_their_digits_is_part_of_log_z(logit):
    r = (model := forced(logit)).graph().infer()
    assert_probabilities(r.marginals_array, model.probs @ model.states)
    assert r.log_partition == pytest.approx(logit)


@pytest.mark.parametrize("mask", MASKS[1:])
def test_a_forced_mask_is_refused(mask):
    g = forced(mask).graph()
    assert_refused(g.infer, g.mode, g.sample, lambda: g.modes(2))


@pytest.mark.parametrize("method", ["auto", "approximate"])
def test_a_huge_weight_turns_both_ends_on(method):
    g = FactorGraph()
    g.add_variables(range(4), [0.0, -1.0, 0.3, 0.0])
    g.add_edges([(0, 1), (1, 2), (2, 0), (2, 3)], [1e30, 0.2, 0.1, 0.0])
    r = g.infer(method=method)
    assert_probabilities(r.marginals_array, [1, 1, expit(0.6), 0.5])
    assert r.log_partition == 1e30


def test_a_mask_that_the_other_terms_outweigh_is_refused():
    g = FactorGraph()
    g.add_variables(range(7), [-4e9, *[1e9] * 6])
    g.add_tables([(0, v) for v in range(1, 7)], [[0, -np.inf], [0, 0]])
    assert_refused(g.infer, g.mode, g.sample)


@pytest.mark.parametrize("loop", [[], [("table", [0, 1], np.eye(2))]])
def test_masks_whose_sum_overflows_are_refused(loop):
    g = approximating(Mixed([LOWEST, LOWEST, 0.5], [count([0, 1, 2], ci.exactly(3)), *loop]))
    assert_refused(g.infer, g.mode)


def test_a_log_z_that_overflows_is_refused_but_has_a_mode():
    g = Mixed([-LOWEST, -LOWEST, 0.5], []).graph()
    np.testing.assert_array_equal(g.mode(), 1)
    with pytest.raises(ValueError, match="beyond the range of a float"):
        g.infer()


def test_forbidden_evidence_is_reported_before_masks_that_overflow():
    g = Mixed([LOWEST, LOWEST, -np.inf], [count([0, 1], ci.exactly(2))]).graph()
    with pytest.raises(ci.InfeasibleError, match="evidence gives 2"):
        g.infer({2: 1})


def masked_twice(n, n_on):
    """Units 0 and 1 are joined both ways by a mask, whose sum is no float."""
    g = FactorGraph()
    g.add_variables(range(n), np.linspace(2, 1, n))
    g.add_cardinality(range(n), ci.at_least(n_on))
    return g, g.add_edges([(0, 1), (1, 0)], LOWEST)


def test_a_pair_that_is_masked_twice_is_forbidden_if_it_can_be():
    g, _ = masked_twice(3, 2)
    np.testing.assert_array_equal(g.mode(), [1, 0, 1])
    assert_probabilities(g.infer().marginals_array, [expit(0.5), expit(-0.5), 1])
    assert g.sample(0).shape == (0, 3)


@pytest.mark.parametrize("method", ["auto", "exact", "approximate"])
def test_a_pair_that_is_masked_twice_proves_no_graph_infeasible(method):
    g, edges = masked_twice(3, 3)
    for parameters in None, {edges: [[0, 0], [LOWEST, LOWEST]]}:
        assert_refused(g.infer, g.mode, parameters=parameters, method=method)
    for query in g.infer, g.mode, g.sample:
        with pytest.raises(ci.InfeasibleError, match=r"row \(1,\)"):
            query(parameters={edges: [[0, 0], [LOWEST, -np.inf]]}, method=method)
        with pytest.raises(ci.InfeasibleError):
            query(evidence={2: 0}, method=method)


def test_a_choice_between_masks_is_refused():
    g, _ = masked_twice(3, 2)
    for _ in range(3):
        g.add_table([2], [0, LOWEST])
    assert_refused(g.mode)


@pytest.mark.parametrize("mask", [-1e3, -1e5, -1e12, -1e30, LOWEST])
@pytest.mark.parametrize("weight", [-0.3, 0.3])
def test_a_weight_still_counts_on_a_masked_pair(mask, weight):
    """Unit 0 and one other are on, so each state pays one mask, and the weight decides."""
    g = FactorGraph()
    g.add_variables(range(3))
    g.add_cardinality([1, 2], ci.exactly(1))
    masks = g.add_edges([(0, 1), (0, 2)], mask)
    g.add_edges([(1, 0)], weight)
    if mask > -1e9:
        np.testing.assert_array_equal(g.mode({0: 1}), [1, weight > 0, weight < 0])
        assert_probabilities(g.infer({0: 1}).belief(masks), expit([weight, -weight]))
    else:
        assert_refused(g.infer, g.mode, evidence={0: 1})
    assert g.infer().marginals[0] == 0


@pytest.mark.parametrize("mask", [-1e30, LOWEST])
def test_many_repeated_pairs_with_masks(mask):
    for seed in range(30):
        r = np.random.default_rng(seed)
        pairs = np.array([r.choice(5, 2, replace=False) for _ in range(12)])
        calls = [
            Call("variables", np.arange(5), r.normal(size=5)),
            Call("edges", pairs, np.where(r.random(12) < 0.35, mask, r.normal(size=12))),
            Call("cardinality", np.arange(5), ci.at_least(3 + seed % 2)),
        ]
        assert_solved(Recipe(calls), "auto")


@unconverged
@pytest.mark.parametrize("mask", [-1e30, LOWEST])
@pytest.mark.parametrize("share", [0.1, 0.4])
def test_modes_around_loops_pay_no_mask_that_they_can_avoid(mask, share):
    for seed in range(15):
        model = random_mixed(seed, 2.0, share, mask)
        if random_mixed(seed, 2.0, share, -np.inf).gaps.max() == 0:
            found = approximating(model).mode(model.evidence)  # which need not be the best
            assert model.gaps[model.number(found)] > mask / 2


@pytest.mark.parametrize("seed", range(3))
def test_draws_and_beliefs_around_loops_treat_masks_as_forbidden(seed):
    model, hard = (random_mixed(seed, 0.5, 0.05, mask) for mask in (LOWEST, -np.inf))
    g = approximating(model)
    assert_follows(model.number(g.sample(2000, model.evidence, rng=0)), model.probs)
    want = approximating(hard).infer(model.evidence).probabilities
    assert_probabilities(g.infer(model.evidence).probabilities, want)
