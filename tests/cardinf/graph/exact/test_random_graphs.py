"""Loopy graphs with every kind of variable and factor, against enumeration."""

import itertools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.cardinf.graph.comparisons import assert_batch_solved, assert_solved
from tests.cardinf.graph.recipes import MASKS, Maker
from tests.checks import assert_follows

seeds, scales = st.integers(0, 2**32), st.sampled_from([1.0, 1.0, 5.0, 40.0, 400.0])
n_tables, n_counts = st.integers(0, 5), st.integers(0, 3)


@pytest.mark.parametrize("mask", MASKS)
@given(seeds, scales, n_tables, n_counts)
def test_one_graph(mask, seed, scale, n_tables, n_counts):
    assert_solved(Maker(seed, scale, mask).recipe(n_tables, n_counts))


@given(seeds, scales, n_tables, st.integers(0, 1))
def test_small_graphs_are_exact_by_default(seed, scale, n_tables, n_counts):
    recipe = Maker(seed, scale, -np.inf).recipe(n_tables, n_counts)
    assert recipe.graph().is_exact(recipe.evidence)
    assert_solved(recipe, "auto")


@pytest.mark.parametrize("n_rows", [1, 3, 17, 70])
@settings(max_examples=settings().max_examples // 4)
@given(seeds, scales, st.sampled_from(MASKS), n_tables, n_counts)
@example(3833227648, 1.0, -np.inf, 0, 3)  # a forest with an infeasible row
@example(2856326755, 1.0, MASKS[-1], 3, 3)  # a repeated pair whose masks overflow
def test_a_batch(n_rows, seed, scale, mask, n_tables, n_counts):
    maker = Maker(seed, scale, mask, most_states=600)
    assert_batch_solved(maker.batch(maker.recipe(n_tables, n_counts), n_rows))


@pytest.mark.parametrize("n_counts", range(4))
@pytest.mark.parametrize("seed", range(4))
def test_draws_follow_the_joint_law(seed, n_counts):
    makers = (Maker([seed, n_counts, i], 0.6, -np.inf, 800) for i in itertools.count())
    recipes = (maker.recipe(3, n_counts) for maker in makers)
    recipe = next(recipe for recipe in recipes if recipe.joint().is_allowed.sum() >= 20)
    joint, draws = recipe.joint(), recipe.graph().sample(50_000, recipe.evidence, rng=seed)
    assert_follows(joint.number(draws), joint.probs)


@pytest.mark.parametrize("seed", range(4))
def test_the_rows_of_a_batch_are_drawn_independently(seed):
    """Each row has its own law, and two rows together have the product of theirs."""
    makers = (Maker([seed, i], 0.6, most_states=130) for i in itertools.count())
    batches = (maker.batch(maker.recipe(2, 1), 19) for maker in makers)
    batch = next(b for b in batches if all(row.joint().is_allowed.sum() > 3 for row in b.rows))
    batch.rows[1] = batch.rows[0]
    g, joints = batch.base.graph(), [row.joint() for row in batch.rows]
    numbers = joints[0].number(g.sample(20_000, **batch.arguments(g, (19,)), rng=seed))
    for row in 1, 16, 18:
        assert_follows(numbers[:, row], joints[row].probs)
        pairs = numbers[:, 0] * len(joints[0].probs) + numbers[:, row]
        assert_follows(pairs, np.outer(joints[0].probs, joints[row].probs).ravel())
