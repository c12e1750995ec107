"""Mask selective regularisation against its equations. The step itself is in test_training."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from rbm import MSRRBM, RBM
from tests.rbm.machines import DIGITS, FEW, assert_same_parameters
from tests.rbm.oracle import msr_choice, msr_masks


def choices(model, weights):
    return np.array([msr_choice(model.masks_, w) for w in weights])


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 9), st.floats(0, 0.99), st.sampled_from([0, 1e6]))
def test_masks_and_first_choices(seed, n_features, alpha, offset):
    r = np.random.default_rng(seed)
    X = r.normal(size=(30, n_features)) @ r.normal(size=(n_features, n_features))
    X = X * (r.random(n_features) > 0.2) + offset
    model = MSRRBM(
        6, visible="gaussian", variance=1, mask_alpha=alpha, n_iter=0, random_state=0
    ).fit(X)
    assert model.masks_.dtype == bool
    assert_array_equal(model.masks_, msr_masks(X - offset, alpha))
    assert_array_equal(model.mask_index_, choices(model, model.components_))


def test_masks_of_digits():
    masks = MSRRBM(2, n_iter=0).fit(DIGITS).masks_
    assert_array_equal(masks, msr_masks(DIGITS, 0.7))
    assert_array_equal(masks.any(axis=1), DIGITS.any(axis=0))


def test_ties_go_to_the_lower_input_and_saturated_inputs_are_constant():
    X = np.repeat(np.eye(4), 3, axis=1)
    X[:, 11] = 1 - 1e-9 * np.arange(4)
    masks = MSRRBM(2, mask_alpha=0.6, n_iter=0).fit(X).masks_
    assert masks[4].nonzero()[0].tolist() == [0, 1, 3, 4, 5]  # 3 + 2/3 > 0.6 × (3 + 8/3)
    assert not masks[11].any()
    assert not masks[:, 11].any()


def test_the_chance_of_change_falls_to_nothing():
    """Fresh weights after each epoch make nearly every unit want another mask."""
    r, wanted, chosen = np.random.default_rng(0), [], []

    def scramble(model):
        chosen.append(model.mask_index_)
        model.components_ = r.normal(0, 0.01, model.components_.shape)
        wanted.append(choices(model, model.components_))

    model = MSRRBM(400, n_iter=5, random_state=0).fit(FEW[:, 18:38], callback=scramble)
    for epoch in range(1, 5):
        before, after, best = chosen[epoch - 1], chosen[epoch], wanted[epoch - 1]
        assert ((after == before) | (after == best)).all()
        share = np.mean((after == best)[before != best])
        assert share == pytest.approx(1 - epoch / 4, abs=0.08 * (epoch < 4))
        assert model.history_["mask_changes"][epoch] == np.sum(after != before)


def test_a_stream_keeps_running_correlations_and_reselects_each_call():
    model = MSRRBM(10, random_state=0).partial_fit(DIGITS[:1])
    assert not model.masks_.any()
    for chunk in np.array_split(DIGITS[1:], 3):
        weights = model.components_
        assert_array_equal(model.partial_fit(chunk).mask_index_, choices(model, weights))
    assert_array_equal(model.masks_, MSRRBM(1, n_iter=0).fit(DIGITS).masks_)


def test_masks_act_through_the_penalty_alone():
    options = {"n_components": 8, "l1": 0, "l2": 0, "n_iter": 4, "random_state": 0}
    plain = RBM(**options).fit(FEW)
    assert_same_parameters(MSRRBM(**options).fit(FEW), plain)
    assert not hasattr(plain, "masks_")


def test_too_many_features_are_refused_at_once():
    with pytest.raises(ValueError, match="at most 20,000; select features"):
        MSRRBM(2).fit(sparse.csr_array((3, 10**6)))
