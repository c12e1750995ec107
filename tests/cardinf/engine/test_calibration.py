"""`Cardinality.from_marginals`."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import cardinf as ci
from tests import strategies
from tests.checks import assert_probabilities


def test_recovers_the_weights_of_a_known_design(method):
    d = ci.Cardinality.from_marginals(np.array([9, 16, 21]) / 23, method=method)
    assert d.potential == ci.exactly(2)
    assert_allclose(np.exp(d.logits - d.logits[0]), [1, 2, 7], rtol=1e-8)


@settings(max_examples=settings().max_examples // 4)
@given(strategies.long_rows)
def test_reaches_the_marginals_of_any_long_row(row):
    logits, potential, _ = row
    table = ci.potential_table(potential, len(logits))
    target = ci.Cardinality(logits, table).marginals()
    assert_probabilities(ci.Cardinality.from_marginals(target, table).marginals(), target)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_each_row_gets_its_own_size(dtype):
    sizes = np.random.default_rng(0).uniform(0.1, 1, (2, 3000))
    target = (sizes / sizes.sum(axis=1, keepdims=True) * [[7], [900]]).astype(dtype)
    d = ci.Cardinality.from_marginals(target)
    assert (d.potential, d.logits.dtype) == (ci.exactly([7, 900]), dtype)
    assert_probabilities(d.marginals(), target)


@pytest.mark.parametrize(
    "target", [[], [1, 0], [1, 0.25, 0, 0.75], [1e-300, 0.5, 0.5], [0.1] * 9 + [0.1 + 1e-11]]
)
def test_edge_targets(target):
    d = ci.Cardinality.from_marginals(target)
    assert_probabilities(d.marginals(), target)
    assert_array_equal(np.isinf(d.logits), np.isin(target, [0, 1]))


def test_the_potential_broadcasts():
    d = ci.Cardinality.from_marginals([0.2, 0.5, 0.6], ci.at_most([2, 3]))
    assert_probabilities(d.marginals(), [[0.2, 0.5, 0.6]] * 2)


@pytest.mark.parametrize(
    ("target", "potential"),
    [
        ([0.5, 0.6], None),
        ([0.5, 0.5 + 1e-6], None),
        ([0.9, 0.9], ci.at_most(1)),
        ([1, 1, 0], ci.exactly(1)),
        ([0.3, 0.7], [0, -np.inf, 0]),  # both units or neither
    ],
)
def test_unattainable_targets_raise(target, potential):
    with pytest.raises(ValueError, match="target is unattainable"):
        ci.Cardinality.from_marginals(target, potential)


@pytest.mark.parametrize(("slope", "dtype"), [(1, "f4"), (100, "f4"), (1e4, "f8"), (1e6, "f8")])
def test_logits_are_rounded_only_if_the_marginals_stay(slope, dtype):
    target = np.random.default_rng(0).uniform(0.02, 0.98, 50).astype(np.float32)
    d = ci.Cardinality.from_marginals(target, lambda c: -slope * np.abs(c - 16))
    assert d.logits.dtype == dtype
    assert_allclose(d.marginals(), target, rtol=0, atol=1e-5)


@pytest.mark.parametrize("mask", [-1e4, -1e12, -1e30, np.finfo(float).min])
@pytest.mark.parametrize("compare", [np.equal, np.less_equal, np.greater_equal])
def test_the_rounding_of_a_target_pays_no_mask(mask, compare):
    sizes = np.random.default_rng(0).uniform(0.1, 1, (8, 20))
    target = (6 * sizes / sizes.sum(axis=1, keepdims=True)).astype(np.float32)
    d = ci.Cardinality.from_marginals(target, np.where(compare(np.arange(21), 6), 0, mask))
    assert d.logits.dtype == np.float32
    assert_probabilities(d.marginals(), target)


def test_a_target_that_needs_a_masked_count_raises():
    with pytest.raises(ValueError, match="allow more counts"):
        ci.Cardinality.from_marginals(np.full(20, 0.325), np.where(np.arange(21) == 6, 0, -1e30))


@pytest.mark.parametrize("target", [[15, 25, 160], [0.15, 0.25, 1.6], [0.15, 0.25, 1]])
def test_errors_point_to_inclusion_probabilities(target):
    with pytest.raises(ValueError, match=r"cardinf\.stats\.inclusion_probabilities"):
        ci.Cardinality.from_marginals(target)


def test_a_fractional_sum_is_told_the_bounds_that_attain_it():
    target = [0.25, 0.5, 0.75, 1.0]
    with pytest.raises(ValueError, match=r"between\(2, 3\)"):
        ci.Cardinality.from_marginals(target)
    assert_probabilities(
        ci.Cardinality.from_marginals(target, ci.between(2, 3)).marginals(), target
    )
