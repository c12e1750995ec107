"""The networkx form of categorical variables, shared tables and weighted counts."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cardinf as ci
from cardinf.graph import FactorGraph

STATES = np.indices((2, 3, 3, 2, 3, 2)).reshape(6, -1).T


@pytest.fixture
def g():
    r, graph = np.random.default_rng(0), FactorGraph()
    graph.add_variables(["on"], 0.5)
    graph.add_categorical(["a", "b"], r.normal(size=(2, 3)), states=["x", ("y", 1), 0])
    graph.add_categorical(["coin"], [0.25, -1.0])
    graph.add_categorical([("factor", 0)], [0.0, -np.inf, 1.0])
    graph.add_variables([7], -0.5)
    graph.add_edges([(7, "on")], 1.5)
    graph.add_tables([("b", "a"), (("factor", 0), "b")], r.normal(size=(3, 3)))
    graph.add_tables([("a", 7), ("b", "coin")], r.normal(size=(2, 3, 2)))
    graph.add_table([], 0.125)
    graph.add_cardinality(["b", "a"], r.normal(size=8), weights=[2, 5], state=("y", 1))
    graph.add_cardinality([7, "a", "coin", "on"], ci.at_most(8), weights=[6, 2, 0, 4])
    graph.add_cardinality(["on", "coin", "b"], r.normal(size=4), state=0)
    return graph


def test_the_round_trip_keeps_every_score(g):
    back = FactorGraph.from_networkx(g.to_networkx())
    assert back.variables == g.variables
    assert_allclose(back.log_score(STATES), g.log_score(STATES), rtol=0, atol=1e-12)


def test_the_round_trip_keeps_kinds_and_labels(g):
    evidence = {"a": ("y", 1), "b": "x"}
    r, expected = FactorGraph.from_networkx(g.to_networkx()).infer(evidence), g.infer(evidence)
    for name in g.variables:
        assert_allclose(r.marginals[name], expected.marginals[name], atol=1e-12, strict=True)


def test_the_written_arrays_are_private(g):
    before, graph = g.log_score(STATES), g.to_networkx()
    for _, data in graph.nodes(data=True):
        for value in data.values():
            if isinstance(value, np.ndarray):
                value += 1
    assert_allclose(g.log_score(STATES), before, rtol=0, atol=0)


def test_a_graph_written_by_hand():
    graph = nx.Graph()
    graph.add_nodes_from("ab", logits=[0.0, 1.0, 2.0], states=["low", "mid", "high"])
    graph.add_node("f", kind="factor", potential=[0.0, -0.5, -np.inf], state="high")
    graph.add_edges_from([("f", "a"), ("f", "b")], weight=9.0)
    scores = FactorGraph.from_networkx(graph).log_score([[0, 1], [2, 1], [2, 2]])
    assert scores.tolist() == [1.0, 2.5, -np.inf]


@pytest.mark.parametrize(
    ("node", "change", "message"),
    [
        ("a", {"logit": 1.0}, "node 'a' is neither binary nor categorical"),
        ("a", {"logits": 1.0}, "node 'a' is neither binary nor categorical"),
        ("a", {"states": ["x"]}, r"nodes \['a'\]: states has 1 labels"),
        ("f", {"weights": [1, 2]}, "factor node 'f': give its edges an axis each"),
    ],
)
def test_what_is_ambiguous_is_refused(node, change, message):
    graph = nx.Graph([("f", "a"), ("f", "b")])
    graph.nodes["a"]["logits"] = [0.0, 1.0, 2.0]
    graph.nodes["f"].update(kind="factor", potential=ci.at_most(1))
    graph.nodes[node].update(change)
    with pytest.raises(ValueError, match=message):
        FactorGraph.from_networkx(graph)
