import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cardinf as ci


@pytest.mark.parametrize(
    ("potential", "allowed"),
    [
        (None, [0, 1, 2, 3]),
        (ci.at_most(1), [0, 1]),
        (ci.at_most(-1), []),
        (ci.at_most(10**30), [0, 1, 2, 3]),
        (ci.at_most(np.uint64(2**64 - 1)), [0, 1, 2, 3]),
        (ci.at_least(2.0), [2, 3]),
        (ci.at_least(4), []),
        (ci.exactly(np.float16(3)), [3]),
        (ci.between(-5, 2), [0, 1, 2]),
        (ci.between(1, np.inf), [1, 2, 3]),
    ],
)
def test_tables_of_bounds(potential, allowed):
    assert_array_equal(
        ci.potential_table(potential, 3), np.where(np.isin(range(4), allowed), 0, -np.inf)
    )


def test_array_bounds_give_a_table_for_each_row():
    table = ci.potential_table(ci.between(np.uint8([[0], [1]]), [1.0, 2.0]), 2)
    assert_array_equal(table == 0, [[[1, 1, 0], [1, 1, 1]], [[0, 1, 0], [0, 1, 1]]])


def test_a_table_is_a_writable_copy():
    original = np.zeros(3)
    ci.potential_table(original, 2)[0] = 1
    assert not original.any()


def test_bounds_are_equal_by_value():
    same = [
        ci.exactly([1, 2]),
        ci.between(np.int8([1, 2]), [1.0, 2.0]),
        pickle.loads(pickle.dumps(ci.exactly([1, 2]))),
    ]
    assert len(set(same)) == 1
    assert ci.at_most(3) == ci.between(0.0, np.array(3))
    assert len({ci.at_most(3), ci.at_most([3]), ci.at_least(3), ci.exactly(3), 3}) == 5


def test_bounds_are_immutable():
    k = np.array([1, 2])
    bounds = ci.exactly(k)
    k[0] = 9
    assert_array_equal(bounds.low, [1, 2])
    with pytest.raises(AttributeError):
        bounds.low = 0
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(bounds)).high[0] = 0


@pytest.mark.parametrize("text", ["at_most(3)", "at_least(3)", "exactly(3)", "between(1, 3)"])
def test_repr_is_the_call(text):
    assert repr(eval(text, vars(ci))) == text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ci.at_most(2.5), "k must be a whole number, not 2.5"),
        (lambda: ci.exactly([1, np.nan]), "k must be a whole number, not nan"),
        (lambda: ci.at_least("3"), "k must hold real numbers"),
        (lambda: ci.between(3, 2), r"low \(3\) exceeds high \(2\)"),
        (lambda: ci.between([1, 5], 4), r"low \(5\) exceeds high \(4\)"),
        (lambda: ci.between([1, 2], [3, 4, 5]), "do not broadcast"),
        (lambda: ci.potential_table(None, -1), "n must be"),
        (lambda: ci.potential_table(None, 2.5), "n must be"),
    ],
)
def test_bad_bounds(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("k", "want"),
    [(np.float32(0.15) * 100, 15), (0.07 * 100, 7), (0.57 * 100, 57), (0.3 - 0.1 * 3, 0)],
)
def test_a_float_within_rounding_of_a_whole_number_is_that_number(k, want):
    assert k != want
    assert ci.exactly(k) == ci.exactly(want)
    assert ci.at_most(np.array([k])) == ci.at_most([want])


@pytest.mark.parametrize("k", [np.float32(15.001), 15 + 1e-9, np.float32(4e6 + 0.5)])
def test_any_other_fraction_is_refused(k):
    with pytest.raises(ValueError, match="whole number"):
        ci.at_least(k)
