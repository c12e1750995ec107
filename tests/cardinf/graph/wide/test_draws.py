"""Sampling from graphs with loops."""

import itertools

import numpy as np
import pytest

import cardinf as ci
from cardinf.graph import ConvergenceWarning, IntractableError
from tests.cardinf.graph.models import Model, assignment, grid
from tests.cardinf.graph.wide.loops import DIFFER, Mixed, approximating, random_mixed
from tests.cardinf.graph.wide.test_loopy import ONE, TWO, normal
from tests.checks import assert_follows

pytestmark = pytest.mark.usefixtures("all_wide")
EQUAL = [[0, -np.inf], [-np.inf, 0]]
HARD_TO_MOVE_IN = {
    "exactly": lambda: grid(normal(-1, 1, (3, 4)), 0.5, ci.exactly(5), evidence={3: 1}),
    "strong edges": lambda: grid(normal(-4, 1, (3, 4)), 2.0, ci.exactly(5)),
    "a gap": lambda: grid(normal(0, 1, (2, 3)), 0.3, [-np.inf, 0, *[-np.inf] * 2, 0, -9, -np.inf]),
    "every flip accepted": lambda: grid(np.zeros((2, 2)), 0.0),
    "permutations": lambda: assignment(normal(0, 1, (4, 4)), ONE, ONE),
    "offsets": lambda: assignment(
        normal(0, 1, (4, 4)) + normal(0, 50, 4, 1) + normal(0, 50, (4, 1), 2), TWO, TWO
    ),
    "only long cycles": lambda: assignment(
        np.where(np.eye(3), -np.inf, normal(0, 1, (3, 3))), ONE, ONE
    ),
    "capacities": lambda: assignment(normal(3, 1, (3, 4)), TWO, ci.at_most(2)),
    "steep soft quotas": lambda: assignment(
        normal(0, 1, (3, 3)), [-1e30, 0, -1e30, -1e30], lambda c: -50 * (c - 1) ** 2
    ),
    "all equal": lambda: Model(
        normal(0, 0.5, 5), [("table", pair, EQUAL) for pair in itertools.combinations(range(5), 2)]
    ),
    "beside a tree": lambda: Model(
        normal(0, 1, 6),
        [*assignment(np.zeros((2, 2)), ONE, ONE).factors, ("edge", [4, 5], -1.0)],
    ),
}


@pytest.mark.usefixtures("one_method")
@pytest.mark.parametrize("name", HARD_TO_MOVE_IN)
def test_draws_follow_the_law(name):
    model = HARD_TO_MOVE_IN[name]()
    joint = model.joint()
    assert_follows(joint.number(model.graph().sample(6000, model.evidence, rng=0)), joint.probs)


def test_latin_squares_are_drawn_evenly():
    """Each flip breaks three factors. There are 12 squares of order 3."""
    cube = np.arange(27).reshape(3, 3, 3)
    lines = [line for axis in range(3) for line in np.moveaxis(cube, axis, -1).reshape(-1, 3)]
    draws = approximating(Model(np.zeros(27), [("count", line, ONE) for line in lines])).sample(
        600, rng=0
    )
    squares, numbers = np.unique(draws, axis=0, return_inverse=True)
    assert np.all(squares[:, lines].sum(axis=-1) == 1)
    assert_follows(numbers.ravel(), np.full(12, 1 / 12))


def test_a_large_assignment_mixes():
    g = approximating(assignment(normal(0, 3, (40, 40)), ci.exactly(3), ci.exactly(3)))
    draws, p = g.sample(200, rng=0), g.infer().marginals_array
    for axis in 1, 2:
        assert np.all(draws.reshape(-1, 40, 40).sum(axis=axis) == 3)
    # Independent draws would give 1, if the beliefs were exact.
    assert np.sum((draws.mean(axis=0) - p) ** 2) / np.sum(p * (1 - p) / 200) < 1.5


def test_samplers_that_cannot_mix_are_refused_or_warn():
    r = np.random.default_rng(0)
    pairs = itertools.combinations(range(60), 2)
    g = Model(np.zeros(60), [("table", p, r.normal(0, 10) * np.eye(2)) for p in pairs]).graph()
    with pytest.warns(ConvergenceWarning, match="did not mix"):
        g.sample(10, method="approximate", effort=1e-3, rng=0)
    with pytest.raises(IntractableError, match="the draws' marginals") as caught:
        g.sample(10, effort=1e-3, rng=0)
    assert caught.value.estimate.shape == (10, 60)


def test_a_seed_gives_the_same_draws_on_any_threads(threads):
    g, draws = approximating(HARD_TO_MOVE_IN["permutations"]()), []
    for n in 1, 3:
        threads(n)
        draws.append(g.sample(50, rng=7))
    np.testing.assert_array_equal(*draws)
    assert not np.array_equal(draws[0], g.sample(50, rng=8))


@pytest.mark.parametrize("seed", range(11))
def test_quick_draws_of_any_variables_follow_the_law(seed):
    model = random_mixed(seed, forbidden=0.03)
    draws = approximating(model).sample(4000, model.evidence, rng=0)
    assert_follows(model.number(draws), model.probs)


def test_draws_meet_an_exact_weighted_total():
    r, weights = np.random.default_rng(0), [13, 7, 20, 6, 27, 14, 1, 19]
    ring = [("table", [v, (v + 1) % 8], r.normal(0, 0.5, (2, 2))) for v in range(8)]
    model = Mixed(r.normal(0, 1, 8), [*ring, ("count", range(8), ci.exactly(47), weights, None)])
    assert_follows(model.number(approximating(model).sample(2000, rng=0)), model.probs)


def test_colourings_are_drawn_evenly():
    """No single change leads from one colouring of a triangle to another."""
    model = Mixed(np.zeros((3, 3)), [("table", p, DIFFER) for p in [(0, 1), (1, 2), (2, 0)]])
    assert_follows(model.number(approximating(model).sample(1200, rng=0)), model.probs)
