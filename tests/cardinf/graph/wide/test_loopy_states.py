"""Categorical variables, shared tables and weighted counts in the approximate algorithms."""

import numpy as np
import pytest

import cardinf as ci
from cardinf.graph import FactorGraph, IntractableError
from tests.cardinf.graph.wide.loops import Mixed, approximating, random_mixed

pytestmark = pytest.mark.usefixtures("all_wide")
unconverged = pytest.mark.filterwarnings("ignore::cardinf.graph.ConvergenceWarning")


@pytest.mark.parametrize("seed", range(20))
def test_the_fixed_point_is_that_of_plain_propagation(seed):
    model = random_mixed(seed)
    g, (marginals, beliefs, log_z) = approximating(model), model.propagate()
    r = g.infer(model.evidence, tol=1e-11)
    for row, marginal in zip(r.probabilities, marginals, strict=True):
        np.testing.assert_allclose(row[: marginal.size], marginal, atol=1e-8)
    np.testing.assert_allclose(r.log_partition, log_z, atol=1e-8)
    handles = g.handles[len(model.logits) :]
    for handle, (kind, scope, _, *rest), belief in zip(
        handles, model.factors, beliefs, strict=True
    ):
        if kind == "count":
            belief = np.bincount(model.totals(scope, *rest).ravel(), belief.ravel())
        np.testing.assert_allclose(r.belief(handle), belief, atol=1e-8)


@unconverged
@pytest.mark.parametrize("seed", range(40))
def test_modes_are_found_and_refusals_are_true(seed):
    model = random_mixed(seed, scale=2.0, forbidden=0.1)
    g = approximating(model)
    if model.gaps.max() == -np.inf:
        for query in g.mode, g.sample:
            with pytest.raises(ci.InfeasibleError):
                query(evidence=model.evidence)
        return
    assert model.gaps[model.number(g.mode(model.evidence))] > -1e-9
    r = g.infer(model.evidence)
    assert np.isfinite(r.log_partition)
    np.testing.assert_allclose(r.probabilities.sum(axis=1), 1)


def test_a_shared_table_and_a_batch_act_as_separate_graphs():
    r, pairs = np.random.default_rng(0), [(v, (v + 1) % 5) for v in range(5)]
    logits, table, g = r.normal(0, 1, (3, 5, 3)), r.normal(0, 0.5, (3, 3)), FactorGraph()
    logits[1, 2, :2] = -np.inf
    tags, steps = g.add_categorical(range(5), logits[0]), g.add_tables(pairs, table)
    g.add_cardinality(range(5), ci.at_most(2), state=2)
    query = {"evidence": {0: [0, 1, 2]}, "parameters": {tags: logits}, "method": "approximate"}
    result, modes = g.infer(**query, tol=1e-11), g.mode(**query)
    factors = [("table", p, table) for p in pairs] + [("count", range(5), ci.at_most(2), None, 2)]
    for row in range(3):
        model = Mixed(logits[row], factors, {0: row})
        marginals, beliefs, log_z = model.propagate()
        np.testing.assert_allclose(result.probabilities[row], marginals, atol=1e-8)
        np.testing.assert_allclose(result.belief(steps)[row], sum(beliefs[:5]), atol=1e-8)
        np.testing.assert_allclose(result.log_partition[row], log_z, atol=1e-8)
        assert model.gaps[model.number(modes[row])] == 0


def test_variables_with_more_states_than_a_byte_holds():
    logits = np.full((3, 300), -8.0)
    logits[[0, 1, 2], [299, 280, 3]] = 8.0
    g = FactorGraph()
    g.add_categorical(range(3), logits)
    g.add_tables([(0, 1), (1, 2), (2, 0)], 0.1 * np.eye(300))
    np.testing.assert_array_equal(g.mode(method="approximate"), [299, 280, 3])
    np.testing.assert_array_equal(g.sample(method="approximate", rng=0), [299, 280, 3])


@pytest.mark.parametrize("potential", [ci.exactly(700), ci.at_most(90), ci.at_least(1500)])
def test_a_long_weighted_count_is_exact_beside_loops_that_weigh_nothing(potential):
    r = np.random.default_rng(0)
    x, weights, g = r.normal(0, 2, 77), r.integers(1, 50, 77), FactorGraph()
    g.add_variables(range(77), x)
    g.add_edges([(0, 1)], 0.0)
    count = g.add_cardinality(range(77), potential, weights=weights)
    f, result = ci.potential_table(potential, weights.sum()), g.infer(method="approximate")

    def law(on=None):
        logs = np.append(0.0, np.full(weights.sum(), -np.inf))
        for j in range(77):
            logs = np.logaddexp(logs - (np.inf if j == on else 0), np.roll(logs, weights[j]) + x[j])
        return logs + f

    log_z = np.logaddexp.reduce(law())
    assert not result.exact
    assert result.log_partition == pytest.approx(log_z, abs=1e-9)
    np.testing.assert_allclose(result.belief(count), np.exp(law() - log_z), atol=1e-10)
    marginals = [np.exp(law(j) - log_z).sum() for j in range(77)]
    np.testing.assert_allclose(result.marginals_array, marginals, atol=1e-10)


def test_a_weighted_count_past_the_limit_is_refused():
    g = FactorGraph()
    g.add_variables(range(3000))
    g.add_edges([(0, 1)], 0.5)
    g.add_cardinality(range(3000), ci.at_least(5), weights=1 + np.arange(3000))
    with pytest.raises(IntractableError, match="coarser unit"):
        g.infer(method="approximate")


@pytest.mark.parametrize("state", [None, 0])
@pytest.mark.parametrize(
    ("potential", "weights"),
    [
        (ci.exactly(3), [2, 2, 2]),
        (ci.exactly(3), [2, 4, 6]),
        (ci.exactly(4), [2, 3, 3]),
        (ci.between(-3, -1), [1, 2, 3]),
        (ci.between(-3, -1), None),
        (ci.at_least(9), [1, 2, 3]),
        (ci.at_least(9), None),
    ],
)
def test_bounds_that_hold_no_total(potential, weights, state):
    factors = [("table", [0, 1], np.eye(2)), ("count", range(3), potential, weights, state)]
    for some in factors, factors[1:]:
        g = approximating(Mixed(np.zeros(3), some))
        for query in g.infer, g.mode, g.sample:
            with pytest.raises(ci.InfeasibleError):
                query()
