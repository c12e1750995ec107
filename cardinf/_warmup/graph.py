"""Small graphs that between them reach every solver's kernels."""

import contextlib
from collections.abc import Callable
from functools import partial

import numpy as np

from .._potentials import at_most, exactly
from ..graph import FactorGraph, IntractableError
from ..graph._options import Method

_BATCH = 2


def _chain(n: int, *, is_soft: bool = False) -> FactorGraph:
    """Short ones are contracted, and long ones tilted."""
    graph = FactorGraph()
    graph.add_variables(range(n), np.sin(np.arange(n)))
    graph.add_edges([(j, j + 1) for j in range(n - 1)], 0.5)
    graph.add_cardinality(range(n), np.sin if is_soft else exactly(n // 3))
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


def _mixed(n_states: int = 2) -> FactorGraph:
    """Every kind of factor, with loops and a mask. States take more bytes if there are many."""
    graph, letters = _grid(4), list("abcd")
    graph.add_categorical(letters, np.zeros((4, 3)))
    graph.add_categorical(["e"], np.zeros((1, n_states)))
    graph.add_table([0, "e"], np.eye(2, n_states))
    graph.add_tables([("a", "b"), ("b", "c"), ("c", "a")], np.eye(3))
    graph.add_table([0, 1, "d"], np.where(np.arange(12).reshape(2, 2, 3) == 5, -1e30, 0.0))
    graph.add_cardinality(letters, at_most(2), state=0)
    graph.add_cardinality(range(8), exactly(3))
    graph.add_cardinality(range(4, 12), exactly(4))
    graph.add_cardinality(range(8, 16), at_most(9), weights=np.arange(1, 9))
    return graph


def _uniform(n: int) -> FactorGraph:
    """So sticky that it takes a balanced tree, and with ties everywhere."""
    graph = FactorGraph()
    graph.add_variables(range(n))
    graph.add_tables([(j, j + 1) for j in range(n - 1)], 7 * np.eye(2))
    graph.add_cardinality(range(n), exactly(n // 3))
    return graph


def _dense(n: int) -> FactorGraph:
    """Wide enough for the search, with a zero to prune."""
    graph = FactorGraph()
    graph.add_variables(range(2 * n))
    graph.add_edges([(i, n + j) for i in range(n) for j in range(n)], np.sin(np.arange(n * n)))
    graph.add_table([1], [0, -np.inf])
    return graph


def _wide() -> None:
    """A matrix with fixed margins, of which one entry is ruled out."""
    graph, cells = FactorGraph(), np.arange(400).reshape(20, 20)
    graph.add_variables(cells, np.where(cells, np.sin(cells), -np.inf))
    graph.add_edges([(1, 22)], 0.5)
    for line in *cells, *cells.T:
        graph.add_cardinality(line, exactly(5))
    with contextlib.suppress(IntractableError):
        graph.infer(effort=0.05)


def _gaps() -> None:
    """Cases that each leave little of a wide graph unobserved."""
    graph = _grid(20)
    graph.infer({v: [None if v % 7 == case else 0 for case in range(3)] for v in range(400)})


def _ask(make: Callable[[], FactorGraph], method: Method = "auto") -> None:
    graph = make()
    for evidence in None, {0: 1}:
        result = graph.infer(evidence, method=method)
        graph.log_score(graph.mode(evidence, method=method))
        graph.sample(2, evidence, method=method, rng=0, sweeps=2)
    if method == "auto":
        graph.modes(2 if len(graph.variables) < 100 else 1)
    logits = np.zeros((_BATCH, result.belief(graph.handles[0]).size))
    graph.infer(parameters={graph.handles[0]: logits}, method=method)
    for handle in graph.handles:
        result.belief(handle)


TASKS = [
    partial(_ask, _mixed, "approximate"),
    partial(_ask, partial(_mixed, 300), "approximate"),
    _wide,
    _gaps,
    partial(_ask, _mixed),
    partial(_ask, partial(_mixed, 300)),
    partial(_ask, partial(_chain, 20)),
    partial(_ask, partial(_chain, 6000)),
    partial(_ask, partial(_chain, 6000, is_soft=True)),
    partial(_ask, partial(_uniform, 6000)),
    partial(_ask, partial(_dense, 20)),
    partial(_ask, _nested_counts),
    partial(_ask, partial(_grid, 40), "approximate"),
]
