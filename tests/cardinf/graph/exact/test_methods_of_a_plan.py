"""Each thing that the planner does for a hard component, forced on graphs that can be listed."""

import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cardinf as ci
from cardinf.graph import FactorGraph
from cardinf.graph._choice import component, hard, pruning, stages, tilting, whole
from cardinf.graph._exact.tilted.cover import UnsureError
from cardinf.graph._plan import search
from tests.cardinf.graph.comparisons import assert_batch_solved, assert_solved
from tests.cardinf.graph.recipes import MASKS, Call, Maker, Recipe
from tests.cardinf.graph.test_queries import assert_queries
from tests.checks import assert_follows


def conditioning(patch):
    def fitted(start, limits, annealer, is_late):
        for _ in range(2):
            if (variable := search._to_condition(start, is_late)) is not None:
                start = search._measured(
                    start.network.given(np.array([variable])), start.shapes.tree
                )
        return search.with_memory(start)

    patch.setattr(search, "_fitted", fitted)


def annealing(patch):
    patch.setattr(search, "_PLANNING_SHARE", 1e4)
    patch.setattr(search, "_MOST_ROUNDS", 2)


def checkpoints(patch):
    def place(tree, sizes, most_cells):
        return search.place(tree, sizes, 0 if most_cells < np.inf else most_cells, 1)

    patch.setattr("cardinf.graph._exact.engine.schedule.place", place)


def matrices(patch):
    def contracting(candidate, is_late=None):
        forms, loops = candidate.shapes.forms, candidate.shapes.loops
        for form in forms:
            own = loops[form["first"] : form["end"]]
            form["is_matrix"] = not (own["a_size"] | own["u"]).any()
        return stages.contracting(candidate, is_late)

    annealing(patch)
    patch.setattr(component, "contracting", contracting)


def listing(patch):
    listed = hard._listed
    patch.setattr(hard, "_has_hard_counts", lambda _: True)
    patch.setattr(hard, "_listed", lambda *args: listed(*args[:-1], 1e9))


WAYS = [conditioning, annealing, checkpoints, matrices, listing]


@pytest.fixture
def _all_are_hard(monkeypatch):
    monkeypatch.setattr(whole, "_ENOUGH", ())
    monkeypatch.setattr(hard, "_WORTH_SIMPLIFYING", 0)
    monkeypatch.setattr(hard, "_WORTH_REPLANNING", 0)


@pytest.mark.usefixtures("_all_are_hard")
@pytest.mark.parametrize("way", WAYS)
@settings(
    max_examples=settings().max_examples // 2,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.integers(0, 2**32),
    st.sampled_from([1.0, 5.0, 200.0]),
    st.sampled_from(MASKS),
    st.integers(2, 7),
    st.integers(0, 2),
)
def test_every_query(way, seed, scale, mask, n_tables, n_counts):
    maker = Maker(seed, scale, mask, 1500)
    recipe = maker.recipe(n_tables, 0 if way in (annealing, matrices) else n_counts)
    with pytest.MonkeyPatch.context() as patch:
        way(patch)
        if assert_solved(recipe) and mask in MASKS[:3]:
            assert_queries(recipe.graph(), {"evidence": recipe.evidence}, [recipe.joint()], maker.r)
        assert_batch_solved(maker.batch(recipe, 3))


@pytest.mark.usefixtures("_all_are_hard")
@pytest.mark.parametrize("way", WAYS)
def test_draws_follow_the_joint_law(way, monkeypatch):
    way(monkeypatch)
    r, pairs = np.random.default_rng(0), np.array([*itertools.combinations(range(8), 2)])
    calls = [
        Call("variables", np.arange(8), r.normal(size=8)),
        Call("edges", pairs, r.normal(0, 0.5, 28)),
    ]
    calls += [Call("cardinality", np.arange(8), ci.at_most(4))] * (way not in (annealing, matrices))
    joint, g = Recipe(calls).joint(), Recipe(calls).graph()
    methods = {conditioning: "conditioned on 2", listing: "reachable states"}
    assert methods.get(way, "contraction") in str(g.plan())
    assert_follows(joint.number(g.sample(50_000, rng=0)), joint.probs)


@pytest.mark.parametrize("scope", [range(10), range(1490, 1505)], ids=["inside", "across"])
def test_a_lower_bound_keeps_its_belief_when_a_tilt_falls_back(scope, monkeypatch):
    def beliefs():
        g = FactorGraph()
        g.add_variables(range(1505), np.sin(np.arange(1505)))
        g.add_edges(itertools.pairwise(range(1505)), 0.5)
        large = g.add_cardinality(range(1500), ci.at_least(800))
        small = g.add_cardinality(scope, ci.at_least(2))
        assert "tilted" in str(g.plan())
        return [*map(g.infer().belief, [large, small])]

    def unsure(*_):
        raise UnsureError

    monkeypatch.setattr(tilting, "_TILT_WORK", 0)
    monkeypatch.setattr(tilting, "_TERM_WORK", 1)
    monkeypatch.setattr(tilting, "_SOON", 1e6)
    want = beliefs()
    monkeypatch.setattr(tilting.Tilted, "infer", unsure)
    for got, wanted in zip(beliefs(), want, strict=True):
        assert got.sum() == pytest.approx(1, abs=1e-12)
        np.testing.assert_allclose(got, wanted, atol=1e-10)


def network(seed, evidence):
    """A Bayesian network with one table of each shape, a count on its roots, and a zero."""
    r = np.random.default_rng(seed)
    tables = r.dirichlet([1, 1], (2, 2))
    tables[0, 0] = 1, 0
    scopes = np.array([[*r.permutation(v)[:2], v] for v in range(5, 11)])
    with np.errstate(divide="ignore"):
        calls = [
            Call("variables", np.arange(11), np.append(r.normal(size=5), np.zeros(6))),
            Call("categorical", np.array([11]), np.zeros((1, 3))),
            Call("tables", scopes, np.log(tables) + 0.3),
            Call(
                "table", np.array([10, 11, 9]), np.log(r.dirichlet([1] * 3, (2, 2))).swapaxes(1, 2)
            ),
            Call("cardinality", np.arange(5), ci.at_least(2)),
        ]
    return Recipe(calls, evidence)


@pytest.mark.usefixtures("_all_are_hard")
@pytest.mark.parametrize("evidence", [{}, {6: 1}, {0: 0, 8: 0}])
@pytest.mark.parametrize("seed", range(3))
def test_barren_variables(seed, evidence, monkeypatch):
    monkeypatch.setattr(
        hard, "pruned", lambda own, facts: pruning.pruned(own.within(work=1e9), facts)
    )
    monkeypatch.setattr(pruning, "_GROUP_WORK", 300 * seed)
    g, joint = (recipe := network(seed, evidence)).graph(), recipe.joint()
    assert "barren" in str(g.plan(evidence))
    assert_solved(recipe)
    assert_follows(joint.number(g.sample(50_000, evidence, rng=0)), joint.probs)
    recipe.calls[0].parameters[10] = 2.0  # the same graph may no longer prune that variable
    r = g.infer(evidence, parameters={g.handles[0]: recipe.calls[0].parameters})
    np.testing.assert_allclose(r.probabilities, recipe.joint().probabilities(), atol=1e-12)


@pytest.mark.usefixtures("_all_are_hard")
@pytest.mark.parametrize(
    "last", [ci.exactly(2), ci.exactly(3), ci.at_most(4), np.arange(8.0)], ids=str
)
def test_an_implied_count(last):
    calls = [Call("categorical", np.arange(7), np.random.default_rng(0).normal(size=(7, 3)))]
    for state, potential in enumerate([ci.exactly(2), last, ci.exactly(3)]):
        calls.append(Call("cardinality", np.arange(7), potential, {"state": state}))
    recipe = Recipe(calls, {3: 1})
    assert "implied" in str(recipe.graph().plan())
    if assert_solved(recipe):
        assert_queries(
            recipe.graph(), {"evidence": {3: 1}}, [recipe.joint()], np.random.default_rng(0)
        )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("has_count", [False, True])
def test_a_shared_table_with_many_zeros_and_then_with_others(seed, has_count):
    r, pairs = np.random.default_rng(seed), np.array([(0, 1), (2, 1), (2, 3)])
    calls = [
        Call("categorical", np.arange(4), r.normal(size=(4, 8))),
        Call("tables", pairs, np.zeros((8, 8))),
    ]
    calls += [Call("cardinality", np.arange(4), ci.between(9, 20))] * has_count
    g = Recipe(calls).graph()
    for _ in range(2):
        calls[1].parameters = np.where(r.random((8, 8)) < 0.3, r.normal(size=(8, 8)), -np.inf)
        assert assert_solved(Recipe(calls))
        got = g.infer(parameters={g.handles[1]: calls[1].parameters}).probabilities
        np.testing.assert_allclose(got, Recipe(calls).joint().probabilities(), atol=1e-12)
