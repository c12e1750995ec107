"""Building graphs, reading results, and bad input."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import cardinf as ci
from cardinf.graph import FactorGraph
from tests.cardinf.graph.exact.test_exact import mixed_tree
from tests.cardinf.graph.models import Model


@pytest.fixture
def g():
    graph = FactorGraph()
    graph.add_variables(["a", ("b", 1), 3], [0.5, -1.0, 2.0])
    graph.add_edges([("a", 3)], 1.0)
    return graph


def test_marginals_match_pgmpy():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it announces its own future
        pytest.importorskip("pgmpy")
        from pgmpy.factors.discrete import DiscreteFactor
        from pgmpy.inference import VariableElimination
        from pgmpy.models import DiscreteMarkovNetwork

    model, network = mixed_tree(np.random.default_rng(3)), DiscreteMarkovNetwork()
    for scope, table in [*model.tables(), *(([v], [0, x]) for v, x in enumerate(model.logits))]:
        names = [f"h{v}" for v in scope]
        network.add_nodes_from(names)
        network.add_edges_from(nx.complete_graph(names).edges)
        network.add_factors(DiscreteFactor(names, [2] * len(names), np.exp(table)))
    r, peer = model.graph().infer({2: 1, 8: 0}), VariableElimination(network)
    for v in set(range(12)) - {2, 8}:
        off, on = peer.query([f"h{v}"], {"h2": 1, "h8": 0}, show_progress=False).values
        assert r.marginals[v] == pytest.approx(on / (off + on), abs=1e-10)
    assert model.graph().infer().log_partition == pytest.approx(
        np.log(network.get_partition_function()), abs=1e-9
    )


def test_results_follow_the_order_of_the_variables(g):
    r = g.infer({3: True})
    assert g.variables == tuple(r.marginals) == ("a", ("b", 1), 3)
    np.testing.assert_array_equal(list(r.marginals.values()), r.marginals_array)
    np.testing.assert_array_equal(g.mode({3: 0}), [1, 0, 0])
    assert r.log_partition == pytest.approx(2 + np.log1p(np.exp([1.5, -1])).sum())


def test_shapes_and_dtypes_of_states(g):
    shapes = [g.sample(shape, rng=0).shape for shape in ((), 0, 5, (2, 4))]
    assert shapes == [(3,), (0, 3), (5, 3), (2, 4, 3)]
    assert (g.mode().dtype, g.sample(dtype=bool).dtype) == (np.int64, np.bool_)


def test_an_empty_graph():
    g = FactorGraph()
    g.add_edges([], [])
    assert (g.infer().log_partition, g.mode().shape, g.sample(2).shape) == (0, (0,), (2, 0))


def test_a_result_outlives_changes_to_the_graph(g):
    r = g.infer()
    g.add_variables(["new"])
    later = g.add_cardinality(["a", "new"], ci.exactly(2))
    assert len(r.marginals) == 3
    assert "new" not in r.marginals
    assert g.infer().marginals["a"] == 1 > r.marginals["a"]
    with pytest.raises(ValueError, match=r"call infer\(\) again"):
        r.belief(later)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))]
)
def test_copies_are_separate_and_keep_the_handles(g, clone):
    r, other = g.infer(), clone(g)
    other.add_variables(["new"])
    g.add_variables(["new"], 1.0)
    assert other.infer().belief(g.handles[1]) == r.belief(g.handles[1])
    assert other.infer().marginals["new"] == 0.5


def test_queries_from_many_threads():
    g = mixed_tree(np.random.default_rng(0)).graph()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda v: g.infer({v % 12: 1}).log_partition, range(48)))
    assert results == [g.infer({v: 1}).log_partition for v in range(12)] * 4


def test_other_forms_of_input_give_the_same_graph():
    logits, weights = np.arange(6.0).reshape(2, 3) / 4, np.array([[1.0, -2], [0.5, 3]])
    ids = np.arange(6).reshape(2, 3)
    pairs = np.stack([ids[:, :-1], ids[:, 1:]], axis=-1)
    text = pd.DataFrame(pairs.reshape(-1, 2).astype(str))
    forms = [
        (ids, logits, pairs, weights, {1: 1}),
        (np.asfortranarray(ids, ">u2"), logits.astype("f4"), pairs.astype("u1"), weights, {1.0: 1}),
        (ids + 10, logits, pairs + 10, weights.tolist(), {np.int8(11): np.True_}),
        (
            iter(range(6)),
            logits.flat,
            zip(*pairs.reshape(-1, 2).T, strict=True),
            weights.flat,
            {1: 1},
        ),
        (
            pd.Index([*"012345"]),
            pd.Series(logits.ravel()),
            text,
            weights.ravel(),
            pd.Series({"1": 1}),
        ),
    ]
    results = []
    for names, x, ends, w, evidence in forms:
        g = FactorGraph()
        g.add_variables(names, x)
        edges = g.add_edges(ends, w)
        belief = g.infer(evidence).belief(edges)
        assert belief.shape == np.shape(w)
        results.append(belief.ravel())
    np.testing.assert_array_equal(results, results[:1] * len(forms))


def test_arguments_are_copied(g):
    table, scope = np.zeros(3), ["a", 3]
    g.add_cardinality(scope, table)
    table[:], scope[0] = [5, 0, 0], ("b", 1)
    assert g.infer().marginals[3] > 0.9


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_variables", (["new", "a"],), "'a' is repeated"),
        ("add_variables", (["new", "new"],), "'new' is repeated"),
        ("add_variables", ("rain", 0.3), r"pass \['rain'\]"),
        ("add_variables", ([["new"]],), "hashable"),
        ("add_variables", (["new"], [np.nan]), "NaN"),
        ("add_variables", (["new"], [1, 2]), "one value for each"),
        ("add_variables", ({"x", "y"}, [1, 2]), "no order"),
        ("add_variables", (range(10**13),), "memory"),
        ("add_edges", ([("a", "z")], 1), "unknown variable 'z'"),
        ("add_edges", ([("a", "a")], 1), "'a' is repeated"),
        ("add_edges", (("a", 3), 1), "pairs of names"),
        ("add_edges", (np.zeros((2, 3), int), 1), r"\(\.\.\., 2\)"),
        ("add_edges", ([("a", 3)], np.inf), r"\+inf"),
        ("add_table", (["a", 3], np.zeros(4)), r"need \(2, 2\)"),
        ("add_table", (["a"], [True, False]), "boolean"),
        ("add_table", (["a"], [0, np.nan]), "NaN"),
        ("add_table", ([3, 3], np.zeros((2, 2))), "3 is repeated"),
        ("add_cardinality", ([("b", 2)], None), r"unknown variable \('b', 2\)"),
        ("add_cardinality", (["a", 3, "a"], None), "'a' is repeated"),
        ("add_cardinality", (["a", 3], 1), "bare number"),
        ("add_cardinality", (["a", 3], ci.exactly([1, 2])), "once for each"),
        ("add_cardinality", (np.array([[3]]), None), "ravel"),
        ("infer", ({"z": 1},), "unknown variable 'z'"),
        ("infer", ({"a": 0.5},), "'a' must be 0 or 1"),
        ("infer", (["a"],), "must map names"),
        ("sample", (-1,), "shape"),
        ("sample", (10**13,), "memory"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(g, method, arguments, message):
    before = g.variables, g.handles, g.infer().log_partition
    with pytest.raises(ValueError, match=message):
        getattr(g, method)(*arguments)
    assert (g.variables, g.handles, g.infer().log_partition) == before
    g.add_variables(["new"])


@pytest.mark.parametrize("option", [{"max_iter": 0}, {"tol": np.nan}, {"damping": 1}])
def test_bad_options_are_named(g, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        g.infer(**option)


@pytest.mark.parametrize("name", [-1, 3])
def test_numbers_outside_the_graph_are_unknown(name):
    with pytest.raises(ValueError, match=f"unknown variable {name}"):
        Model(np.zeros(3)).graph().add_edges(np.array([[0, name]]), 1.0)


@pytest.mark.parametrize("scope", [range(-1, 2), range(1, 4), range(3, 0, -1), range(2, -2, -1)])
def test_a_range_that_leaves_the_graph_is_unknown(scope):
    with pytest.raises(ValueError, match="unknown variable"):
        Model(np.zeros(3)).graph().add_cardinality(scope, None)


@pytest.mark.parametrize("names", [range(5), [4, 2, 0, 1, 3]])
@pytest.mark.parametrize("scope", [range(1, 4), range(4, -1, -2), range(2, 2)])
def test_a_range_counts_the_variables_that_it_names(names, scope):
    g = FactorGraph()
    g.add_variables(names, 0.0)
    g.add_cardinality(scope, ci.exactly(0))
    marginals = g.infer().marginals
    assert [marginals[name] for name in range(5)] == [0.5 * (i not in scope) for i in range(5)]


def test_evidence_against_a_fixed_variable():
    with pytest.raises(ci.InfeasibleError, match="gives 0 the value 1"):
        Model([-np.inf]).graph().infer({0: 1})
