"""Belief propagation on graphs with loops."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given

import cardinf as ci
from cardinf.graph import ConvergenceWarning
from tests.cardinf.graph.models import Model, assignment, grid, tangles
from tests.cardinf.graph.wide.loops import approximating

pytestmark = pytest.mark.usefixtures("all_wide")
ONE, TWO = ci.exactly(1), ci.exactly(2)


def normal(mean, deviation, shape, seed=0):
    return np.random.default_rng(seed).normal(mean, deviation, shape)


LOOPY = {
    "area": lambda: grid(normal(-1, 1, (3, 4)), 0.5, ci.exactly(4)),
    "rough": lambda: grid(normal(0, 1, (3, 3)), -0.7, normal(0, 1, 10), evidence={0: 1}),
    "quotas": lambda: assignment(normal(0, 1, (3, 4)), TWO, ci.at_most(2), evidence={5: 0}),
}


def plain_propagation(model):
    """Damped parallel sum-product over full tables, and the Bethe free energy."""
    fields = np.stack([np.ones(len(model.logits)), np.exp(model.logits)], axis=1)
    for v, value in (model.evidence or {}).items():
        fields[v, 1 - value] = 0
    factors = [(list(scope), np.exp(table)) for scope, table in model.tables()]
    sent = [np.ones((len(scope), 2)) for scope, _ in factors]
    for _ in range(150):
        totals, beliefs = fields.copy(), []
        for (scope, _), messages in zip(factors, sent, strict=True):
            totals[scope] *= messages
        for (scope, table), messages in zip(factors, sent, strict=True):
            axes = range(len(scope))
            cavities = [(totals[scope[j]] / messages[j], [j]) for j in axes]
            for j in axes:
                others = itertools.chain(*cavities[:j], *cavities[j + 1 :])
                fresh = np.einsum(table, axes, *others, [j])
                messages[j] = 0.5 * messages[j] + 0.5 * fresh / fresh.sum()
            belief = np.einsum(table, axes, *itertools.chain(*cavities), axes)
            beliefs.append(belief / belief.sum())
    marginals = totals / totals.sum(axis=1, keepdims=True)
    log_z = sum(map(_negative_divergence, marginals, fields))
    for (scope, table), belief in zip(factors, beliefs, strict=True):
        log_z += _negative_divergence(belief, table) - _negative_divergence(marginals[scope], 1)
    return marginals[:, 1], log_z


def _negative_divergence(p, weights):
    return np.sum(p[p > 0] * np.log(np.broadcast_to(weights, p.shape)[p > 0] / p[p > 0]))


@pytest.mark.parametrize("name", LOOPY)
def test_the_fixed_point_is_that_of_plain_propagation(name):
    model = LOOPY[name]()
    r, (marginals, log_z) = (
        approximating(model).infer(model.evidence, tol=1e-10),
        plain_propagation(model),
    )
    assert r.converged
    assert not r.exact
    np.testing.assert_allclose(r.marginals_array, marginals, atol=1e-8)
    np.testing.assert_allclose(r.log_partition, log_z, atol=1e-8)


@pytest.mark.parametrize("name", LOOPY)
def test_a_count_factor_acts_as_its_full_table(name):
    model = LOOPY[name]()
    g, tables = (
        approximating(model),
        approximating(Model(model.logits, [("table", *f) for f in model.tables()])),
    )
    r, other = (each.infer(model.evidence, tol=1e-11) for each in (g, tables))
    np.testing.assert_allclose(r.marginals_array, other.marginals_array, atol=1e-9)
    np.testing.assert_allclose(r.log_partition, other.log_partition, atol=1e-9)
    table = other.belief(tables.handles[-1])
    by_count = np.bincount(np.indices(table.shape).sum(axis=0).ravel(), table.ravel())
    np.testing.assert_allclose(r.belief(g.handles[-1]), by_count, atol=1e-9)
    np.testing.assert_array_equal(g.mode(model.evidence), tables.mode(model.evidence))


def test_beliefs_are_the_gradient_of_the_bethe_estimate():
    r = np.random.default_rng(0)
    point = [r.normal(0, 0.5, shape) for shape in (5, (), (), (2, 2, 2), 6)]
    direction = [r.normal(0, 1, np.shape(part)) for part in point]

    def infer(step):
        x, *parameters = (a + step * b for a, b in zip(point, direction, strict=True))
        scopes = [("edge", [0, 1]), ("edge", [1, 2]), ("table", [2, 3, 0]), ("count", range(5))]
        g = approximating(
            Model(x, [(*scope, p) for scope, p in zip(scopes, parameters, strict=True)])
        )
        return g, g.infer(tol=1e-12)

    (g, here), slope = infer(0), (infer(1e-5)[1].log_partition - infer(-1e-5)[1].log_partition)
    gradient = sum(np.sum(here.belief(h) * d) for h, d in zip(g.handles, direction, strict=True))
    assert gradient == pytest.approx(slope / 2e-5, abs=1e-8)


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: grid(normal(-1, 1, (24, 24), seed), 0.5, ci.exactly(176)),
        lambda seed: grid(normal(-4, 1, (24, 24), seed), 2.0, ci.exactly(176)),
        lambda seed: assignment(normal(0, 3, (40, 40), seed), ci.exactly(3), ci.exactly(3)),
        lambda seed: assignment(normal(0, 3, (5, 5), seed + 13), ONE, ONE),
        lambda seed: assignment(normal(0, 2, (20, 10), seed), TWO, ci.at_most(4)),
    ],
    ids=["grid", "strong grid", "assignment", "towards a vertex", "no spare capacity"],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_defaults_converge(make, seed):
    model = make(seed)
    r = approximating(model).infer()
    assert r.converged
    assert r.residual <= 1e-6
    for _, scope, bounds in (factor for factor in model.factors if factor[0] == "count"):
        assert bounds.low - 1e-3 <= r.marginals_array[scope].sum() <= bounds.high + 1e-3


def stiff_chain(r):
    """Its messages spiral slowly, which momentum would make worse."""
    logits = r.normal(0, 0.5, 200) - 8
    logits[[0, -1]] += 4
    edges = [("edge", (j, j + 1), 8.0) for j in range(199)]
    return Model(logits, [*edges, ("count", range(200), ci.exactly(100))])


def spin_glass(r):
    pairs = [factor[1] for factor in grid(np.zeros((10, 10)), 1.0).factors]
    weights = r.normal(0, 4, len(pairs))
    logits = r.normal(0, 0.5, 100) - np.bincount(np.ravel(pairs), np.repeat(weights, 2)) / 2
    return Model(logits, [("edge", *edge) for edge in zip(pairs, weights, strict=True)])


@pytest.mark.filterwarnings("ignore::cardinf.graph.ConvergenceWarning")
@pytest.mark.parametrize("make", [stiff_chain, spin_glass])
def test_the_defaults_converge_where_a_fixed_damping_does(make):
    graphs = [approximating(make(np.random.default_rng(seed))) for seed in range(6)]
    solvable = [g for g in graphs if any(g.infer(damping=d).converged for d in (0, 0.25, 0.5))]
    assert len(solvable) >= 3
    assert all(g.infer().converged for g in solvable)


def test_results_do_not_depend_on_the_threads(threads):
    g = approximating(assignment(normal(0, 3, (150, 150)), TWO, TWO))
    g.add_edges(np.arange(22_500).reshape(-1, 2), 0.5)
    results = []
    for n in 1, 3:
        threads(n)
        results.append(g.infer())
    np.testing.assert_array_equal(*(r.marginals_array for r in results))
    assert results[0].log_partition == results[1].log_partition


def test_running_out_of_iterations_warns():
    g = approximating(LOOPY["area"]())
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        r = g.infer(max_iter=2)
    assert (r.converged, r.n_iter) == (False, 2)
    with pytest.warns(ConvergenceWarning, match="a better one"):
        assert g.mode(max_iter=1, effort=1e-4).sum() == 4


@given(tangles())
def test_any_graph_gives_numbers_and_allowed_states_or_a_true_refusal(model):
    g, joint = approximating(model), model.joint()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        if not joint.is_feasible:
            for query in g.mode, g.sample:
                with pytest.raises(ci.InfeasibleError):
                    query(evidence=model.evidence)
            return
        r = g.infer(model.evidence, max_iter=100)
        states = np.vstack([g.mode(model.evidence), g.sample(3, model.evidence, rng=0, sweeps=1)])
    assert np.isfinite(r.log_partition)
    assert np.all((r.marginals_array >= 0) & (r.marginals_array <= 1))
    assert all(np.isfinite(r.belief(handle)).all() for handle in g.handles)
    assert np.isfinite(joint.gaps[joint.number(states)]).all()
    if r.exact:
        np.testing.assert_allclose(r.marginals_array, joint.marginals, atol=1e-10)


def test_evidence_that_forces_everything():
    model = assignment(normal(0, 1, (3, 3)), ONE, ONE, evidence={0: 1, 4: 0})
    r = approximating(model).infer(model.evidence)
    np.testing.assert_array_equal(r.marginals_array, [1, 0, 0, 0, 0, 1, 0, 1, 0])
    assert r.log_partition == pytest.approx(model.joint().log_partition)


def test_propagation_names_a_contradiction():
    g = approximating(assignment(np.zeros((4, 4)), ONE, ONE))
    with pytest.raises(ci.InfeasibleError, match=r"over \[0, 1, 2, 3\]"):
        g.infer({0: 1, 1: 1})
