"""Tiny marginals, and the gradient of their logs."""

import numpy as np
import pytest

import cardinf as ci
from cardinf._adapters.queries import QUERIES
from tests.checks import assert_logs, assert_probabilities
from tests.oracle import Enumeration, Recursion

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
C = np.arange(201.0)
POTENTIALS = pytest.mark.parametrize(
    "potential",
    [
        ci.exactly(3),
        ci.exactly(40),
        ci.at_most(90),
        -0.1 * (C - 20) ** 2,
        np.where(C % 2, -np.inf, -C / 3),
    ],
    ids=["few", "some", "many", "concave", "even"],
)


def logits_with_outliers(spread, dtype):
    x = np.random.default_rng(0).normal(0, spread, 200)
    x[:6] = -30, -80, -130, -800, -5000, -1e30
    return x.astype(dtype)


def given_on(x, potential, unit):
    return ci.Cardinality(np.where(np.arange(x.size) == unit, np.inf, x), potential, method="chain")


@DTYPES
@POTENTIALS
@pytest.mark.parametrize("spread", [0.5, 4, 100])
def test_against_sixty_digits(spread, potential, dtype):
    x = logits_with_outliers(spread, dtype)[np.arange(200) != 5]
    table = ci.potential_table(potential, 200)[:200]
    assert_logs(ci.Cardinality(x, table).log_marginals(), Recursion(x, table).log_marginals())


@pytest.mark.parametrize("offset", [1e3, 1e9, 1e15, -1e15])
def test_a_logit_may_cancel_its_message(offset):
    x = np.array([[0, 1, -3, -900, -np.inf], [2, 0, 1, 5, np.inf]]) + np.array([[offset], [0]])
    table = ci.potential_table(ci.exactly(2), 5)
    want = [Enumeration(row, table).log_marginals() for row in x]
    assert_logs(ci.Cardinality(x, table).log_marginals(), want)


@DTYPES
@POTENTIALS
@pytest.mark.parametrize("spread", [0.5, 4, 100])
def test_the_gradient_is_the_change_from_fixing_a_unit_on(spread, potential, dtype):
    x, units = logits_with_outliers(spread, dtype), [0, 1, 2, 3, 4, 5, 50, 51]
    cotangents = np.vstack([np.eye(8), np.cos(np.arange(8)) / 5]) @ np.eye(200)[units]
    d, wide = ci.Cardinality(x, potential), x.astype(np.float64)
    exact = ci.Cardinality(wide, potential, method="chain")
    given = [given_on(wide, potential, unit) for unit in units]
    for name, mean in (
        ("logits", lambda d: d.marginals()),
        ("table", lambda d: np.exp(d.count_log_pmf())),
    ):
        want = cotangents[:, units] @ np.array([mean(other) - mean(exact) for other in given])
        assert_probabilities(QUERIES[f"log_vjp_in_{name}"].answer(d, cotangents), want)


def test_a_marginal_of_zero_has_no_gradient():
    d = ci.Cardinality([[-np.inf, 0, 1], [0, np.inf, 1]], ci.exactly(1))
    assert (d.log_marginals()[:, 0] == -np.inf).all()
    assert not QUERIES["log_vjp_in_logits"].answer(d, [1.0, 0, 0]).any()
