"""Modes of wide graphs: proved by default, and otherwise with a true bound."""

import itertools

import numpy as np
import pytest
from scipy.optimize import OptimizeResult, linear_sum_assignment

import cardinf as ci
from cardinf.graph import FactorGraph, IntractableError, SearchError
from cardinf.graph._wide.sampling import starts
from cardinf.graph._wide.search import highs, ilp, modes
from tests.cardinf.graph.models import assignment, grid
from tests.cardinf.graph.wide.loops import DIFFER, Mixed, approximating, random_mixed
from tests.cardinf.graph.wide.test_loopy import ONE, TWO, normal

pytestmark = pytest.mark.usefixtures("all_wide")


def frustrated(n, seed=0):
    r = np.random.default_rng(seed)
    pairs = itertools.combinations(range(n), 2)
    return Mixed(r.normal(0, 1, n), [("table", p, r.normal(0, 2) * np.eye(2)) for p in pairs])


@pytest.mark.usefixtures("no_annealing")
@pytest.mark.parametrize("seed", range(30))
def test_the_programme_proves_the_k_best_or_that_none_is_allowed(seed):
    model = random_mixed(seed, scale=2.0, forbidden=0.12)
    g = model.graph()
    if model.gaps.max() == -np.inf:
        with pytest.raises(ci.InfeasibleError):
            g.modes(3, model.evidence)
        return
    assert model.gaps[model.number(g.mode(model.evidence))] > -1e-9
    found, want = g.modes(3, model.evidence), np.sort(model.gaps[model.gaps > -np.inf])[::-1][:3]
    assert found.exact
    assert found.bound == found.log_scores[0]
    assert len({*model.number(found.states)}) == want.size
    np.testing.assert_allclose(model.gaps[model.number(found.states)], want, atol=1e-9)
    np.testing.assert_allclose(found.log_scores, g.log_score(found.states))


@pytest.mark.usefixtures("no_annealing")
@pytest.mark.parametrize("seed", range(12))
def test_the_best_states_under_several_budgets_may_leave_some_unspent(seed):
    r, n = np.random.default_rng(seed), 12
    costs = r.integers(1, 300, (3, n))
    values, budgets = costs.mean(axis=0) / 150 + r.random(n), costs.sum(axis=1) // 2
    g = FactorGraph()
    g.add_variables(range(n), values)
    for own, budget in zip(costs, budgets, strict=True):
        g.add_cardinality(range(n), ci.at_most(budget), weights=own)
    states = np.array([*itertools.product([0, 1], repeat=n)])
    want = np.sort(states[(states @ costs.T <= budgets).all(axis=1)] @ values)[::-1]
    assert g.mode() @ values == pytest.approx(want[0])
    np.testing.assert_allclose(g.modes(3).log_scores, want[:3])


def test_a_solver_that_denies_a_known_state_proves_nothing(monkeypatch):
    real = ilp.highs

    def denying(name, *args, **kwargs):
        return OptimizeResult(status=2, x=None) if name == "milp" else real(name, *args, **kwargs)

    monkeypatch.setattr(ilp, "highs", denying)
    monkeypatch.setattr(modes, "BUCKET_WORK", np.inf)
    with pytest.raises(IntractableError, match="could not prove"):
        frustrated(10).graph().mode()


@pytest.mark.usefixtures("no_annealing")
@pytest.mark.parametrize("scale", [1e-9, 1e-4, 1e5])
def test_a_proof_holds_on_any_scale(scale):
    model = frustrated(9)
    scaled = Mixed(scale * np.array(model.logits), [(k, s, scale * t) for k, s, t in model.factors])
    assert model.gaps[model.number(scaled.graph().mode())] == 0


@pytest.mark.filterwarnings("ignore::cardinf.graph.ConvergenceWarning")
@pytest.mark.usefixtures("no_annealing")
@pytest.mark.parametrize("source", ["relaxation", "buckets", "maxima"])
@pytest.mark.parametrize("seed", range(8))
def test_every_bound_holds(source, seed, monkeypatch):
    if source != "relaxation":
        monkeypatch.setattr(modes, "relaxation_work", lambda _: np.inf)
    monkeypatch.setattr(modes, "BUCKET_WORK", 1 if source == "buckets" else np.inf)
    monkeypatch.setattr(modes, "_BUCKET", 4)
    model = random_mixed(seed, scale=2.0) if seed % 2 else frustrated(8, seed)
    g = model.graph()
    found = g.modes(1, model.evidence, method="approximate")
    best = g.log_score(model.states[model.gaps.argmax()])
    assert found.log_scores[0] <= best + 1e-9 <= found.bound + 2e-9 < np.inf
    assert not found.exact or found.log_scores[0] == pytest.approx(best)


def test_a_mode_without_proof_is_refused_and_carried_by_the_error():
    model = frustrated(14)
    g = model.graph()
    for query in g.mode, g.modes:
        with pytest.raises(
            IntractableError, match=r"could not prove.*effort.*approximate"
        ) as caught:
            query(effort=1e-3)
        assert not (found := caught.value.estimate).exact
        assert found.bound > g.log_score(model.states[model.gaps.argmax()]) - 1e-9
    assert model.gaps[model.number(g.mode())] == 0


def test_annealing_lists_the_k_best():
    model = frustrated(12)
    found = model.graph().modes(4, method="approximate")
    assert not found.exact
    np.testing.assert_allclose(model.gaps[model.number(found.states)], -np.sort(-model.gaps)[:4])


@pytest.mark.parametrize("n", [25, 120])
def test_an_assignment_is_proved_by_its_relaxation(n, monkeypatch):
    """The larger starts from too few of its unknowns."""
    monkeypatch.delattr(ilp.ModeILP, "solve")
    monkeypatch.setattr(ilp, "_FIRST_COLUMNS", 1)
    logits = normal(0, 1, (n, 2)) @ normal(0, 1, (2, n), 1)
    found = assignment(logits, ONE, ONE).graph().modes()
    assert found.exact
    assert found.bound == pytest.approx(logits[linear_sum_assignment(logits, maximize=True)].sum())


def test_a_batch_has_a_bound_for_each_row():
    g, logits = frustrated(10).graph(), normal(0, 3, (2, 3, 1))
    found = g.modes(parameters={g.handles[0]: logits}, method="approximate", effort=1e-4)
    best = g.modes(parameters={g.handles[0]: logits})
    assert found.bound.shape == (2, 3)
    assert np.all(found.bound >= best.bound - 1e-9)


def test_marginal_map_has_no_search():
    with pytest.raises(IntractableError):
        frustrated(5).graph().modes(over=[0], method="approximate")


@pytest.mark.parametrize("seed", range(5))
def test_the_mode_of_an_assignment_is_the_best_matching(seed):
    logits = normal(0, 3, (25, 25), seed)
    logits[normal(0, 1, (25, 25), seed + 9) > 1] = -np.inf
    best = np.zeros((25, 25))
    best[linear_sum_assignment(logits, maximize=True)] = 1
    np.testing.assert_array_equal(approximating(assignment(logits, ONE, ONE)).mode(), best.ravel())


def test_ties_still_give_an_allowed_state():
    state = approximating(assignment(np.zeros((40, 60)), ci.exactly(3), TWO)).mode().reshape(40, 60)
    assert set(state.sum(axis=1)) == {3}
    assert set(state.sum(axis=0)) == {2}


@pytest.mark.filterwarnings("ignore::cardinf.graph.ConvergenceWarning")
@pytest.mark.parametrize("weight", [0.5, 2.0])
@pytest.mark.parametrize("seed", range(3))
def test_annealing_finds_the_mode_that_propagation_misses(seed, weight):
    model = grid(normal(-2 * weight, 1, (4, 4), seed), weight, ci.exactly(5))
    joint = model.joint()
    assert joint.gaps[joint.number(approximating(model).mode())] == 0


def test_the_solver_takes_over_from_local_search(monkeypatch):
    monkeypatch.setattr(starts, "_LEAST_BUDGET", 0)
    monkeypatch.setattr(starts, "_BUDGET_PER_LINK", 0)
    model = assignment(np.zeros((4, 4)), TWO, np.array([0, -np.inf, 0, -np.inf, 0]))
    model.factors.append(("table", [0, 5], [[-np.inf, 0], [0, -np.inf]]))
    joint = model.joint()
    assert joint.gaps[joint.number(approximating(model).mode())] == 0


def test_impossible_quotas_are_proved_so_or_reported_as_not_found(monkeypatch):
    g = approximating(assignment(np.zeros((4, 4)), ONE, TWO))
    with pytest.raises(ci.InfeasibleError):
        g.mode()
    monkeypatch.setattr(ilp, "relaxation_work", lambda _: np.inf)
    with pytest.raises(SearchError, match="found no state"):
        g.mode()


def test_four_variables_cannot_differ_in_three_states():
    pairs = itertools.combinations(range(4), 2)
    with pytest.raises(ci.InfeasibleError):
        approximating(Mixed(np.zeros((4, 3)), [("table", p, DIFFER) for p in pairs])).mode()


@pytest.mark.slow
def test_a_long_programme_gives_the_same_answers_from_its_own_process(monkeypatch):
    monkeypatch.setattr(highs, "_MOST_TERMS_HERE", 0)
    model = frustrated(8)
    assert model.gaps[model.number(model.graph().mode())] == 0
