"""Small graphs that between them reach every solver's kernels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._potentials import at_most, exactly
from ..graph import FactorGraph
from ..graph._options import Method


def _chain(n: int, coupling: float = 0.5) -> FactorGraph:
    """Short ones are eliminated, and long ones tilted."""
    graph = FactorGraph()
    graph.add_variables(range(n), np.sin(np.arange(n)))
    graph.add_edges([(j, j + 1) for j in range(n - 1)], coupling)
    graph.add_cardinality(range(n), exactly(n // 3))
    return graph


def _nested_counts() -> FactorGraph:
    graph = FactorGraph()
    graph.add_variables(range(3000), np.sin(np.arange(3000)))
    graph.add_cardinality(range(3000), exactly(1000))
    graph.add_cardinality(range(1500), at_most(400))
    graph.add_variables(["a", "b", "c", "d"])
    graph.add_cardinality(["a", "b", "c"], exactly(1))
    graph.add_table(["c", "d"], np.eye(2))
    return graph


def _grid(side: int) -> FactorGraph:
    """Its edges attract, so a cut gives its mode."""
    graph, cells = FactorGraph(), np.arange(side * side).reshape(side, side)
    graph.add_variables(range(cells.size), np.sin(cells.ravel()) - 1)
    for a, b in (cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1]):
        graph.add_edges(np.stack([a.ravel(), b.ravel()], axis=1).tolist(), 0.5)
    return graph


def _mixed() -> FactorGraph:
    """Every kind of factor, with loops and a mask."""
    graph, letters = _grid(4), list("abcd")
    graph.add_categorical(letters, np.zeros((4, 3)))
    graph.add_tables([("a", "b"), ("b", "c"), ("c", "a")], np.eye(3))
    graph.add_table([0, 1, "d"], np.where(np.arange(12).reshape(2, 2, 3) == 5, -1e30, 0.0))
    graph.add_cardinality(letters, at_most(2), state=0)
    graph.add_cardinality(range(8), exactly(3))
    graph.add_cardinality(range(4, 12), exactly(4))
    graph.add_cardinality(range(8, 16), at_most(9), weights=np.arange(1, 9))
    return graph


def _ask(make: Callable[[], FactorGraph], method: Method = "auto") -> None:
    graph = make()
    for evidence in None, {0: 1}:
        result = graph.infer(evidence, method=method)
        graph.log_score(graph.mode(evidence, method=method))
        graph.sample(2, evidence, method=method, rng=0, sweeps=2)
    for handle in graph.handles:
        result.belief(handle)


TASKS = [
    partial(_ask, _mixed, "approximate"),
    partial(_ask, _mixed),
    partial(_ask, partial(_chain, 20)),
    partial(_ask, partial(_chain, 20, 900.0)),
    partial(_ask, partial(_chain, 6000)),
    partial(_ask, _nested_counts),
    partial(_ask, partial(_grid, 40)),
]
