import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from rbm.datasets import add_noise

KINDS = ["random", "border", "block"]


def test_random_noise_turns_on_a_tenth_of_the_pixels_evenly():
    noisy = add_noise(np.zeros((3000, 784)), "random")
    assert set(noisy.sum(axis=1)) == {78}
    assert np.abs(noisy.mean(axis=0) - 78 / 784).max() < 0.025


@pytest.mark.parametrize("side", [16, 28])
def test_the_border_is_two_pixels_wide(side):
    want = np.pad(np.full((side - 4, side - 4), 0.25), 2, constant_values=1)
    assert_array_equal(add_noise(np.full((1, side**2), 0.25), "border")[0], want.ravel())


def test_blocks_are_whole_squares_and_reach_every_place():
    corners = set()
    for image in add_noise(np.zeros((3000, 256)), "block").reshape(-1, 16, 16):
        top, left = np.argwhere(image)[0]
        assert image.sum() == image[top : top + 4, left : left + 4].sum() == 16
        corners.add((top, left))
    assert len(corners) == 13 * 13


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "form", [np.asfortranarray, np.ndarray.tolist, sparse.csc_array, pd.DataFrame]
)
def test_every_form_gets_the_same_noise_and_is_left_alone(form, kind):
    X = np.random.default_rng(0).random((5, 64))
    before, noisy = X.copy(), add_noise(X, kind, random_state=3)
    assert_array_equal(add_noise(form(X), kind, random_state=3), noisy)
    assert_array_equal(X, before)
    assert np.all((noisy == X) | (noisy == 1))
    assert add_noise(X.astype(np.float32), kind).dtype == np.float32


@pytest.mark.parametrize(
    ("X", "kind", "message"),
    [
        (np.zeros((1, 16)), "salt", "choose from"),
        (np.zeros((1, 3072)), "block", "square grey images"),
        (np.full((1, 16), 255), "block", r"scale X to \[0, 1\]"),
        (np.full((1, 16), np.nan), "block", "NaN"),
    ],
)
def test_refusals(X, kind, message):
    with pytest.raises(ValueError, match=message):
        add_noise(X, kind)


def test_a_share_sets_the_size_of_the_noise():
    blank = np.zeros((3, 256))
    assert set(add_noise(blank, "random", share=0.2).sum(axis=1)) == {51}
    assert set(add_noise(blank, "block", share=0.1).sum(axis=1)) == {25}
    for kind, share in ("border", 0.1), ("random", 0), ("block", 10):
        with pytest.raises(ValueError, match="share is"):
            add_noise(blank, kind, share=share)
