"""`cardinf.jit`, called from compiled code."""

import numba
import numpy as np
import pytest
from hypothesis import given

import cardinf as ci
from cardinf import jit
from tests import strategies
from tests.cardinf.engine.test_routes import by_route
from tests.checks import assert_follows, assert_logs, assert_probabilities
from tests.oracle import Enumeration

pytestmark = pytest.mark.slow
UNTOUCHED = 7.0


@numba.njit(fastmath=True)  # the caller's flags must not reach the kernels
def ask(x, f, rng):
    totals, out = np.empty(5), np.full((4, x.size), UNTOUCHED)
    totals[0] = jit.marginals(x, f, out[0])
    totals[1] = jit.messages(x, f, out[1])
    totals[2] = jit.sample(x, f, rng, out[2])
    totals[3] = jit.log_partition(x, f)
    totals[4] = jit.max_messages(x, f, out[3])
    return totals, out


def assert_agrees(x, f, reference):
    totals, (marginals, messages, state, max_messages) = ask(x, f, np.random.default_rng(0))
    assert_logs(totals[:4], np.full(4, reference.log_partition()))
    assert_probabilities(marginals, reference.marginals())
    assert_logs(messages, reference.messages())
    assert_logs(max_messages, reference.max_messages())
    assert ci.Cardinality(x, f).log_prob(state) > -np.inf
    return totals[4]


@given(strategies.rows())
def test_short_rows_match_enumeration(row):
    x, f = row[0].astype(float), ci.potential_table(row[1], len(row[0]))
    exact = Enumeration(x, f)
    if exact.is_feasible:
        assert_logs(assert_agrees(x, f, exact), float(exact._score(exact.mode().tolist())))
    else:
        totals, out = ask(x, f, np.random.default_rng(0))
        assert np.all(totals == -np.inf)
        assert np.all(out == UNTOUCHED)


@given(strategies.long_rows)
def test_long_rows_match_the_chain(row):
    x, f = row[0], ci.potential_table(row[1], len(row[0]))
    assert_agrees(x, f, ci.Cardinality(x, f, method="chain"))


@pytest.mark.parametrize("offset", [0, 1e15], ids=["linear", "chain"])
def test_draws_follow_the_law(offset):
    x, f = offset + np.array([0.5, -1, 2, 0]), ci.potential_table(ci.exactly(2), 4)
    rng, out = np.random.default_rng(0), np.empty((4000, 4))
    for state in out:
        jit.sample(x, f, rng, state)
    assert_follows(out @ [8, 4, 2, 1], Enumeration(x, f).probs)


def test_other_layouts_and_types_give_the_same_result():
    x, f = np.array([0.5, -1, 2, 0]), np.array([0, 3, -1, 2, 0])
    want = ci.Cardinality(x, f).marginals()
    columns, f.flags.writeable = np.stack([x, x], axis=1).astype(np.float32), False
    jit.marginals(columns[:, 0], f, columns[:, 0])
    assert_probabilities(columns[:, 0], want)
    np.testing.assert_array_equal(columns[:, 1], x)


@pytest.mark.parametrize(
    ("x", "f", "message"),
    [
        ([0, np.nan], [0, 0, 0], "x contains NaN"),
        ([0, 0], [0, np.nan, 0], "f holds NaN"),
        ([0, 0], [0, np.inf, 0], r"\+inf"),
        ([0, 0], [0, 0], "f must have length"),
    ],
)
def test_bad_rows_raise(x, f, message):
    with pytest.raises(ValueError, match=message):
        ask(np.array(x, float), np.array(f, float), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("x", "f", "out", "message"),
    [
        (np.zeros(2), np.zeros(3), np.zeros(3), "length of x"),
        (np.zeros(2), np.zeros(3), np.zeros(2, int), "must hold floats"),
        (np.zeros(2), np.zeros(3, bool), np.zeros(2), "boolean"),
        (np.zeros((1, 2)), np.zeros(3), np.zeros((1, 2)), "one row"),
        (np.zeros(2, ">f8"), np.zeros(3), np.zeros(2), "native byte order"),
        (np.zeros(2), np.zeros(3), np.zeros(2, np.float16), "dtype that numba has"),
        ([0.0, 0.0], np.zeros(3), np.zeros(2), "takes NumPy arrays"),
    ],
)
def test_wrong_arrays_raise(x, f, out, message):
    with pytest.raises(ValueError, match=message):
        jit.max_messages(x, f, out)


@pytest.mark.parametrize(
    "call",
    [
        jit.max_messages,
        jit.max_messages.compiled.interpret,
        numba.njit(lambda x, f, out: jit.max_messages(x, f, out)),
    ],
    ids=["python", "interpreted", "numba"],
)
def test_a_read_only_output_is_refused(call):
    with pytest.raises(ValueError, match="out is read-only"):
        call(np.zeros(2), np.zeros(3), out := np.frombuffer(bytes(16)))
    assert not out.any()


def test_a_fallback_that_would_take_too_long_is_refused():
    n = 400_000
    f = np.where(np.isin(np.arange(n + 1), [n // 10, n // 2]), 0.0, -np.inf)
    with pytest.raises(ValueError, match='method="chain"'):
        jit.log_partition(np.full(n, 1e15), f)


@pytest.mark.parametrize(
    ("route", "n", "k"),
    [("lockstep", 12, 3), ("fourier", 60, 30), ("lockstep", 900, 2), ("series", 900, 200)],
)
def test_a_row_takes_the_routes_of_a_batch(route, n, k):
    """Routes round differently, so equal bits show which one ran."""
    x = np.random.default_rng(0).normal(0, 2, n)
    f = ci.potential_table(ci.at_most(k), n)
    _, (marginals, messages, _, _) = ask(x, f, np.random.default_rng(0))
    for query, got in ("marginals", marginals), ("messages", messages):
        solved, want = by_route(route, x[None], f, query=query, is_alone=True)
        assert solved.all()
        np.testing.assert_array_equal(got, want[0])
