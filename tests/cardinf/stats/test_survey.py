"""`inclusion_probabilities`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cardinf as ci
from cardinf.stats import inclusion_probabilities

SIZES = st.lists(st.floats(1e-30, 1e30) | st.integers(0, 4), max_size=12)


def test_a_large_unit_is_certain():
    pi = inclusion_probabilities([15, 25, 160], 2)
    assert_allclose(pi, [0.375, 0.625, 1])
    assert_allclose(ci.Cardinality.from_marginals(pi).marginals(), pi)


@given(SIZES, st.floats(0, 1), st.booleans())
def test_matches_capping_one_unit_at_a_time(sizes, share, is_whole):
    sizes = np.array(sizes, float)
    n = (round if is_whole else float)(share * np.count_nonzero(sizes))
    want, left = np.zeros(len(sizes)), sizes.copy()
    while left.any() and (n - want.sum()) * left.max() >= left.sum():
        want[left.argmax()], left[left.argmax()] = 1, 0
    want += (n - want.sum()) * left / (left.sum() or 1)
    got = inclusion_probabilities(sizes, n)
    assert_allclose(got, want, atol=1e-14)
    assert got.max(initial=0) <= 1


def test_rows_and_sample_sizes_broadcast():
    got = inclusion_probabilities(np.uint8([[200, 100, 100], [0, 3, 1]]), [[1], [2]])
    assert_allclose(got, [[[0.5, 0.25, 0.25], [0, 0.75, 0.25]], [[1, 0.5, 0.5], [0, 1, 1]]])


@pytest.mark.parametrize(
    ("sizes", "n", "message"),
    [
        ([1, -1], 1, "from 0 up"),
        ([1, np.nan], 1, "holds nan"),
        ([1e308, 1e308], 1, "common factor"),
        ([1, 2, 0], 3, "positive size, 2, but is 3"),
        ([1, 2], np.nan, "n must lie"),
        (5, 1, "last axis"),
    ],
)
def test_bad_input(sizes, n, message):
    with pytest.raises(ValueError, match=message):
        inclusion_probabilities(sizes, n)


def test_tables_that_would_be_misread():
    frame = pd.DataFrame({"east": [1, 2], "west": [3, 4]}, index=["a", "b"])
    assert_allclose(inclusion_probabilities(frame, frame["east"]), [[0.25, 0.75], [1, 1]])
    for sizes, n, message in (
        (frame[["west"]], 1, "sizes is a column"),
        (frame, frame[["east"]], "n is a column"),
        (frame, frame["east"][::-1], "different indexes"),
        (np.ma.array([1, 2], mask=[0, 1]), 1, "masked"),
    ):
        with pytest.raises(ValueError, match=message):
            inclusion_probabilities(sizes, n)
