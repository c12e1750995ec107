"""The exact mode of attractive parts."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import cardinf as ci
from cardinf.graph import FactorGraph, IntractableError
from cardinf.graph._choice import hard, whole
from tests.cardinf.graph.comparisons import right_or_refused
from tests.cardinf.graph.wide.loops import Mixed, approximating


@pytest.fixture
def _no_search(monkeypatch):
    monkeypatch.setattr(whole, "_ENOUGH", ())
    monkeypatch.delattr(hard, "stages_for")
    monkeypatch.delattr("cardinf.graph._wide.solver.Search")


def attractive(seed, mask):
    r = np.random.default_rng(seed)

    def table():
        values = r.normal(0, 2, (2, 2))
        values[1, 1] = values[0, 1] + values[1, 0] - values[0, 0] + r.exponential(2)
        values[[0, 1], [1, 0]] = np.where(r.random(2) < 0.12, mask, values[[0, 1], [1, 0]])
        if r.random() < 0.04:  # forces the first end on
            values = np.array([[mask, mask], np.sort(r.normal(0, 2, 2))])
        return values

    logits = [r.normal(0, 3, 2) if r.random() < 0.2 else r.normal(-2, 3) for _ in range(9)]
    logits[r.integers(9)] = [mask, 0.0] if r.random() < 0.5 else mask
    scopes = [[v, (v + 1) % 8] for v in range(8)] + [r.permutation(9)[:2] for _ in range(6)]
    factors = [("table", scope, table()) for scope in scopes]
    factors.append(("table", [8, 2, 5], [r.normal(0, 2, (2, 2)), table()]))
    factors.append(("count", [1, 8, 4], lambda c: 0.1 * c**2, [2, 1, 3], seed % 2))
    return Mixed(logits, factors, {8: 1})


@pytest.mark.usefixtures("_no_search")
@pytest.mark.parametrize("mask", [-50.0, -np.inf, -1e30, np.finfo(float).min])
def test_small_models_against_enumeration(mask):
    for seed in range(40):
        model = attractive(seed, mask)
        if model.gaps.max() == -np.inf:
            with pytest.raises(ci.InfeasibleError):
                approximating(model).mode(model.evidence)
            continue
        with right_or_refused(mask < -1e9 and attractive(seed, -np.inf).gaps.max() == -np.inf):
            assert model.gaps[model.number(approximating(model).mode(model.evidence))] > -1e-9


@pytest.mark.usefixtures("_no_search")
@pytest.mark.parametrize("seed", range(2))
def test_a_torus_against_its_linear_programme(seed):
    ids, x = np.arange(2500).reshape(50, 50), np.random.default_rng(seed).logistic(size=2500) - 6.4
    pairs = np.stack([np.tile(ids.ravel(), 2), np.append(*(np.roll(ids, 1, a) for a in (0, 1)))], 1)
    g = FactorGraph()
    g.add_variables(range(2500), x)
    g.add_edges(pairs, 3.2)
    rows = np.arange(10_000)
    below = sparse.coo_array(
        (np.repeat([1, -1], 10_000), (np.tile(rows, 2), np.append(2500 + rows // 2, pairs)))
    )
    best = linprog(-np.append(x, np.full(5000, 3.2)), below, np.zeros(10_000), bounds=(0, 1))
    for method in "auto", "exact":
        assert g.log_score(g.mode(method=method)) == pytest.approx(-best.fun, abs=1e-6)


def test_an_exact_mode_is_refused_only_for_wide_parts_that_are_not_attractive():
    g, n = FactorGraph(), 100
    g.add_variables(range(n + 2), np.append(np.full(n, -49.0), [1, 2]))
    g.add_edges([(n, n + 1)], -5.0)
    weights = np.ones(n * (n - 1) // 2)
    edges = g.add_edges(np.transpose(np.triu_indices(n, 1)), weights)
    modes = g.mode(parameters={edges: [weights, 0.9 * weights]}, method="exact")
    np.testing.assert_array_equal(modes, [[1] * n + [0, 1], [0] * n + [0, 1]])
    with pytest.raises(IntractableError):
        g.mode(parameters={edges: [weights, -weights]}, method="exact")


@pytest.mark.filterwarnings("ignore::cardinf.graph.ConvergenceWarning")
def test_each_row_and_part_is_cut_or_searched_by_its_own_weights():
    r, g = np.random.default_rng(0), FactorGraph()
    x, pairs = r.normal(-1, 1, 8), [(k + v, k + (v + 1) % 4) for k in (0, 4) for v in range(4)]
    weights = r.exponential(2, (4, 8)) * np.repeat([[1, 1], [1, -1], [-1, 1], [-1, -1]], 4, axis=1)
    g.add_variables(range(8), x)
    modes = g.mode(parameters={g.add_edges(pairs, 0.0): weights}, method="approximate")
    for mode, row in zip(modes, weights, strict=True):
        model = Mixed(x, [("table", p, [[0, 0], [0, w]]) for p, w in zip(pairs, row, strict=True)])
        assert model.gaps[model.number(mode)] == 0


@pytest.mark.usefixtures("_no_search")
def test_the_row_without_a_state_is_named():
    equal = np.where(np.eye(2), 0, -np.inf)
    g = Mixed(np.zeros(6), [("table", [u, v], equal) for u in range(6) for v in range(u)]).graph()
    with pytest.raises(ci.InfeasibleError, match=r"row \(1,\)"):
        g.mode({0: [1, 1, 0], 1: [1, 0, 0]}, method="approximate")


@pytest.mark.usefixtures("_no_search")
def test_ties_go_to_off():
    ring = [("table", [v, (v + 1) % 4], np.eye(2)) for v in range(4)]
    np.testing.assert_array_equal(approximating(Mixed(np.zeros(4), ring)).mode(), 0)
