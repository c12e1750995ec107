"""Categorical variables, many tables at once and weighted counts: their forms, and bad input."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import cardinf as ci
from cardinf.graph import FactorGraph
from tests.checks import assert_follows, assert_logs, assert_probabilities

SKIES = ["sun", "cloud", "rain"]
LOGITS = np.array([[1.0, 0, -1], [0.5, 0.2, 0.1]])


@pytest.fixture
def g():
    graph = FactorGraph()
    graph.add_variables(["a", "b"], [0.5, -1.0])
    graph.add_categorical(["mon", "tue"], LOGITS, states=SKIES)
    graph.add_categorical(["die"], np.zeros(6))
    return graph


def test_results_have_a_column_for_each_state(g):
    r, want = g.infer(), np.zeros((5, 6))
    want[:2, :2] = softmax([[0, 0.5], [0, -1]], axis=1)
    want[2:4, :3], want[4] = softmax(LOGITS, axis=1), 1 / 6
    assert_probabilities(r.probabilities, want)
    assert_probabilities(r.marginals["tue"], want[3, :3])
    assert r.marginals["a"] == pytest.approx(want[0, 1], abs=1e-12)
    with pytest.raises(ValueError, match="probabilities"):
        _ = r.marginals_array


def test_evidence_takes_labels_and_states_come_as_indices(g):
    evidence = {"mon": "rain", "die": 4}
    np.testing.assert_array_equal(g.mode(evidence), [1, 0, 2, 0, 4])
    assert_probabilities(g.infer(evidence).marginals["mon"], [0, 0, 1])
    np.testing.assert_array_equal(g.mode({"tue": SKIES})[:, 3], [0, 1, 2])


def test_a_label_may_have_another_index_in_each_variable():
    g = FactorGraph()
    g.add_categorical(range(3), np.zeros(3), states=SKIES)
    g.add_categorical(range(3, 6), np.zeros(2), states=["rain", "dry"])
    count = g.add_cardinality(range(6), None, state="rain")
    law = np.convolve(stats.binom.pmf(range(4), 3, 1 / 3), stats.binom.pmf(range(4), 3, 1 / 2))
    assert_probabilities(g.infer().belief(count), law)
    assert_probabilities(pickle.loads(pickle.dumps(g)).infer().belief(count), law)


def test_a_potential_may_be_a_function_of_the_weighted_total():
    g, weights = FactorGraph(), [10, 10, 10, 10, 10, 0]
    g.add_variables(range(6))
    count = g.add_cardinality(range(6), lambda total: total * np.log(2) / 10, weights=weights)
    r, law = g.infer(), np.zeros(51)
    law[::10] = stats.binom.pmf(range(6), 5, 2 / 3)
    assert_probabilities(r.belief(count), law)
    assert_probabilities(r.marginals_array, [2 / 3] * 5 + [0.5])


def test_huge_weights_with_a_common_factor_cost_nothing():
    g = FactorGraph()
    g.add_variables(range(9))
    g.add_cardinality(range(9), ci.between(10**12 + 1, 3 * 10**12 - 1), weights=10**12)
    assert_logs(np.float64(g.infer().log_partition), np.log(36))


def test_more_states_than_a_byte_holds():
    g, logits = FactorGraph(), np.linspace(0, 3, 300)
    g.add_categorical(["x", "y"], logits)
    g.add_table(["x", "y"], np.where(np.eye(300), 0, -np.inf))
    draws = g.sample(20_000, rng=0, dtype=int)
    np.testing.assert_array_equal(draws[:, 0], draws[:, 1])
    assert_follows(draws[:, 0], softmax(2 * logits))
    np.testing.assert_array_equal(g.mode(), [299, 299])
    with pytest.raises(ValueError, match="cannot hold"):
        g.mode(dtype=np.uint8)


def test_a_variable_with_no_allowed_state(g):
    g.add_categorical(["void"], np.full(3, -np.inf))
    for query in g.infer, g.mode, g.sample:
        with pytest.raises(ci.InfeasibleError, match="void"):
            query()


DAYS, SQUARE = [("mon", "tue")], np.zeros((3, 3))


@pytest.mark.parametrize(
    ("method", "arguments", "options", "message"),
    [
        ("add_categorical", (["new", "a"], [0, 0]), {}, "'a' is repeated"),
        ("add_categorical", (["new"], 0.0), {}, "last axis over the states"),
        ("add_categorical", (["new"], []), {}, "last axis over the states"),
        ("add_categorical", (["new"], np.zeros((2, 3))), {}, "one value for each"),
        ("add_categorical", (["new"], [0, np.nan]), {}, "NaN"),
        ("add_categorical", (["new"], [0, np.inf]), {}, r"\+inf"),
        ("add_categorical", (["new"], [0, 0]), {"states": SKIES}, "2 different labels"),
        ("add_categorical", (["new"], [0, 0]), {"states": ["x", "x"]}, "different labels"),
        ("add_categorical", (["new"], [0, 0]), {"states": "xy"}, "list with a label"),
        ("add_categorical", (["new"], [0, 0]), {"states": {"x", "y"}}, "no order"),
        ("add_categorical", (["new"], [0, 0]), {"states": [[0], [1]]}, "hashable"),
        ("add_categorical", (range(10**6), np.zeros(10**7)), {}, "memory"),
        ("add_edges", ([("a", "mon")], 1.0), {}, "'mon'.* is categorical; use add_tables"),
        ("add_table", (["a", "mon"], np.zeros((3, 2))), {}, r"need \(2, 3\)"),
        ("add_tables", ([("mon", "z")], SQUARE), {}, "unknown variable 'z'"),
        ("add_tables", ([("mon", "mon")], SQUARE), {}, "'mon' is repeated"),
        ("add_tables", ([("mon", "tue"), ("mon",)], SQUARE), {}, "scopes"),
        ("add_tables", (["mon", "tue"], SQUARE), {}, "scopes"),
        ("add_tables", (DAYS, np.zeros(9)), {}, "need 2 axes"),
        ("add_tables", (DAYS, np.zeros((2, 3, 3))), {}, "a first of 1"),
        ("add_tables", ([*DAYS, ("tue", "die")], SQUARE), {}, r"need \(3, 6\)"),
        ("add_tables", (DAYS, SQUARE + np.nan), {}, "NaN"),
        ("add_tables", (DAYS, SQUARE == 0), {}, "boolean"),
        ("add_cardinality", (["a", "b"], None), {"weights": [1, -1]}, "whole numbers"),
        ("add_cardinality", (["a", "b"], None), {"weights": [1, 0.5]}, "whole numbers"),
        ("add_cardinality", (["a", "b"], None), {"weights": [1, np.nan]}, "whole numbers"),
        ("add_cardinality", (["a", "b"], None), {"weights": [1, 2, 3]}, "one value for each"),
        ("add_cardinality", ({"a", "b"}, None), {"weights": [1, 2]}, "no order"),
        ("add_cardinality", (["a", "b"], None), {"weights": [1, 10**12]}, "coarser unit"),
        ("add_cardinality", (["a", "b"], [0, 0, 0]), {"weights": [1, 2]}, "needs 4 entries"),
        ("add_cardinality", (["mon", "tue"], [0, 0, 0]), {}, "needs 5 entries"),
        ("add_cardinality", (["mon", "tue"], None), {"state": "snow"}, "one of .*'rain'"),
        ("add_cardinality", (["mon", "tue"], None), {"state": 3}, "one of .*'rain'"),
        ("add_cardinality", (["die", "a"], None), {"state": 2}, "0 or 1 for .*'a'"),
        ("infer", ({"mon": 3},), {}, "'mon' must be one of"),
        ("infer", ({"mon": ["sun", "snow"]},), {}, "not 'snow'"),
        ("infer", ({"die": 6},), {}, "from 0 to 5"),
        ("infer", ({"die": np.array([1, -1])},), {}, "from 0 to 5"),
        ("infer", ({"die": 0.5},), {}, "give None if it is unknown"),
        ("sample", (), {"dtype": bool}, "cannot hold"),
        ("log_score", ([0, 0, 0, 0],), {}, "over the 5 variables"),
        ("log_score", ([0, 0, 3, 0, 0],), {}, "'mon' is .* 0 to 2"),
        ("log_score", ([0, 0.5, 0, 0, 0],), {}, "'b' is 0 or 1"),
        ("log_score", ([0, np.nan, 0, 0, 0],), {}, "'b' is 0 or 1"),
        ("log_score", ([0, 0, "sun", "snow", 0],), {}, "states holds 'snow'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(g, method, arguments, options, message):
    before = g.variables, g.handles, g.infer().log_partition
    with pytest.raises(ValueError, match=message):
        getattr(g, method)(*arguments, **options)
    assert (g.variables, g.handles, g.infer().log_partition) == before
    g.add_variables(["new"])
    assert g.infer().marginals["new"] == 0.5
