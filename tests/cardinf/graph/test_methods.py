"""Choosing between exact and approximate inference."""

import itertools
import os
import tracemalloc

import numpy as np
import pytest

import cardinf as ci
from cardinf.graph import FactorGraph, IntractableError
from cardinf.graph._exact.forest import solver as forest
from tests.cardinf.graph.models import Model, assignment, grid
from tests.checks import assert_probabilities
from tests.processes import python


def clique(n):
    return Model(
        np.zeros(n), [("edge", pair, -0.01) for pair in itertools.combinations(range(n), 2)]
    )


def many_counts():
    """A chain is thin, but not with a dozen counts that each span it."""
    r, n = np.random.default_rng(0), 300
    counts = [("count", r.permutation(n)[:150], ci.between(60, 90)) for _ in range(12)]
    return Model(np.zeros(n), [("edge", (j, j + 1), 0.1) for j in range(n - 1)] + counts)


WIDE = {
    "clique": lambda: clique(60),
    "grid": lambda: grid(np.zeros((60, 60)), -0.1),
    "assignment": lambda: assignment(np.zeros((60, 60)), ci.exactly(3), ci.exactly(3)),
    "many counts": many_counts,
}


@pytest.mark.parametrize("name", WIDE)
def test_an_exact_answer_for_a_wide_graph_is_refused_before_anything_is_allocated(name):
    g = WIDE[name]().graph()
    assert not g.is_exact()
    assert not g.infer(method="approximate").exact
    tracemalloc.start()
    try:
        for query in g.infer, g.mode, g.sample:
            with pytest.raises(IntractableError, match=r'\d.*method="auto"') as caught:
                query(method="exact")
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert isinstance(caught.value, ValueError)
    assert caught.value.estimate is None


def test_conditioning_is_not_planned_where_it_saves_no_memory():
    """Three counts along a chain have 137³ partial sums at each step."""
    counts = [("count", range(first, 820, 3), ci.exactly(136)) for first in range(3)]
    plan = (
        Model(np.zeros(820), [("edge", (j, j + 1), 0.1) for j in range(819)] + counts)
        .graph()
        .plan()
    )
    assert plan.work < 100 * 820 * 137**3


def test_evidence_can_make_a_wide_graph_exact():
    g, evidence = clique(60).graph(), dict.fromkeys(range(8, 60), 1)
    small = Model(np.full(8, -0.52), clique(8).factors)
    assert g.is_exact(evidence)
    assert not g.is_exact()
    r = g.infer(evidence)
    assert r.exact
    assert_probabilities(r.marginals_array[:8], small.joint().marginals)


def test_a_wide_part_beside_a_thin_one_is_named():
    thin = grid(np.random.default_rng(0).normal(-4, 1, (3, 3)), 3.0, ci.between(3, 6))
    g = thin.graph()
    g.add_variables(range(9, 69), -0.3)
    g.add_edges(itertools.combinations(range(9, 69), 2), 0.02)
    with pytest.raises(IntractableError, match="the 60 variables joined to 9 "):
        g.infer(method="exact")
    joint, mode = thin.joint(), g.mode()  # a cut proves the wide part's
    assert mode.tolist() == [*joint.states[joint.gaps.argmax()], *[1] * 60]


def rigid(n, unit=1000):
    """A strip of variables that all agree, so that no tilt makes a middling total likely."""
    ids, g = np.arange(4 * n).reshape(n, 4), FactorGraph()
    g.add_variables(ids)
    for a, b in (ids[1:], ids[:-1]), (ids[:, 1:], ids[:, :-1]):
        g.add_tables(np.stack([a.ravel(), b.ravel()], axis=1), 200 * np.eye(2))
    return g, g.add_cardinality(
        ids.ravel(), ci.between(2 * unit * n, (2 * unit + 1) * n), weights=unit + ids.ravel() % 7
    )


def test_a_linear_route_that_fails_its_check_is_foreseen_and_left_to_an_estimate():
    g, count = rigid(1000)
    assert g.plan().exact
    assert not g.is_exact()
    with pytest.raises(IntractableError, match="coarser unit"):
        g.infer()
    small = rigid(100, 30)[0]
    assert "tilted" in repr(small.plan(effort=5e-4))
    with pytest.raises(IntractableError, match="could not estimate"):
        small.infer(effort=5e-4)
    assert g.is_exact(parameters={count: ci.at_most(10)})


def test_nests_past_the_limit_are_foreseen(monkeypatch):
    monkeypatch.setattr(forest, "_MOST_NEST_TERMS", 1000)
    g = Model(np.zeros(200), [("count", range(n), np.sin) for n in (100, 200)]).graph()
    assert not g.is_exact()
    with pytest.raises(IntractableError):
        g.infer()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_child_forked_while_another_thread_plans():
    code = """
import os, signal, threading, cardinf.graph
from cardinf.graph._simplify import components as _parts
g = cardinf.graph.FactorGraph()
g.add_variables([0, 1])
g.add_edges([(0, 1)], 1.0)
g.infer()
inside, forked, bincount = threading.Event(), threading.Event(), _parts.np.bincount

def pausing(*args, **kwargs):  # first reached inside a cached property of the plan
    if not inside.is_set():
        inside.set()
        forked.wait()
    return bincount(*args, **kwargs)

_parts.np.bincount = pausing
threading.Thread(target=g.infer, args=[{0: 1}]).start()
inside.wait()
if not os.fork():
    signal.alarm(300)
    print(round(g.infer({1: 1}).marginals[0], 3), flush=True)
    os._exit(0)
forked.set()
os.wait()
"""
    assert python(code) == "0.731\n"


def test_a_loop_is_approximate_only_on_request():
    model = grid(np.random.default_rng(0).normal(-2, 1, (3, 3)), 1.5)
    g, want = model.graph(), model.joint().marginals
    approximate, exact = g.infer(method="approximate"), g.infer()
    assert (approximate.exact, exact.exact, exact.converged, exact.n_iter) == (False, True, True, 1)
    assert np.abs(approximate.marginals_array - want).max() > 1e-4
    assert_probabilities(exact.marginals_array, want)


def test_a_tree_is_exact_under_every_method():
    model = Model([0.3, -1, 2], [("edge", [0, 1], 1.0), ("edge", [1, 2], -2.0)])
    for method in "auto", "exact", "approximate":
        r = model.graph().infer(method=method)
        assert r.exact
        assert_probabilities(r.marginals_array, model.joint().marginals)


@pytest.mark.parametrize("query", ["infer", "mode", "sample"])
@pytest.mark.parametrize("method", ["Exact", "chain", None, ["exact"]])
def test_an_unknown_method_is_named(query, method):
    with pytest.raises(ValueError, match="'auto', 'exact' or 'approximate'"):
        getattr(FactorGraph(), query)(method=method)


def test_is_exact_checks_its_evidence():
    with pytest.raises(ValueError, match="unknown variable 'z'"):
        clique(3).graph().is_exact({"z": 1})
