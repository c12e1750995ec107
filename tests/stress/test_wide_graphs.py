"""The same random graphs, with every scale of term and kind of mask, treated as too wide."""

import numpy as np
import pytest

import cardinf as ci
from cardinf.graph import IntractableError
from tests.cardinf.graph.comparisons import right_or_refused
from tests.cardinf.graph.wide.conftest import all_wide, no_annealing, no_minimum  # noqa: F401
from tests.stress.test_graphs import r, small_graph  # noqa: F401


def pytest_generate_tests(metafunc):
    metafunc.parametrize("number", range(metafunc.config.getoption("graphs") // 10))


@pytest.mark.usefixtures("all_wide")
def test_an_answer_is_within_twice_its_tolerance_or_is_refused(r):  # noqa: F811
    """One in a hundred may miss the tolerance itself."""
    recipe = small_graph(r, 3000)[1]
    g, joint, evidence = recipe.graph(), recipe.joint(), recipe.evidence
    if not joint.is_feasible:
        for query in g.infer, g.mode, g.sample:
            with pytest.raises(ci.InfeasibleError):
                query(evidence=evidence)
        return
    with right_or_refused(may_refuse := joint.best < -1e8):
        assert joint.gaps[joint.number(g.mode(evidence))] > -1e-5
    try:
        with right_or_refused(may_refuse):
            draws = g.sample(20, evidence, effort=0.05, rng=0)
            assert joint.gaps[joint.number(draws)].min() > -30
            found = g.infer(evidence, effort=0.05)
            np.testing.assert_allclose(found.probabilities, joint.probabilities(), atol=0.1)
            assert found.log_partition == pytest.approx(joint.log_partition, rel=1e-9, abs=0.4)
    except IntractableError as error:
        print("refused:", error)


@pytest.mark.usefixtures("all_wide", "no_annealing")
def test_the_proof_alone_finds_the_best_states(r):  # noqa: F811
    recipe = small_graph(r, 3000)[1]
    g, joint = recipe.graph(), recipe.joint()
    if not joint.is_feasible:
        with pytest.raises(ci.InfeasibleError):
            g.modes(3, recipe.evidence)
        return
    with right_or_refused(joint.best < -1e8):
        gaps = joint.gaps[joint.number(g.modes(3, recipe.evidence).states)]
        want = -np.sort(-joint.gaps[joint.gaps > -1e8])[:3]
        np.testing.assert_allclose(gaps[: want.size], want, atol=1e-5)
