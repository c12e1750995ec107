"""Nearly certain units keep their digits, and huge terms that cancel are right or refused."""

from functools import partial

import numpy as np
import pytest

import cardinf as ci
from cardinf import jit
from tests import saturated
from tests.checks import assert_logs, assert_matches_enumeration, assert_relative
from tests.oracle import Enumeration


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gap", saturated.GAPS)
@pytest.mark.parametrize("shape", saturated.SHAPES)
def test_errors_are_small_beside_the_variances(shape, gap, dtype, method):
    saturated.assert_keeps_digits(partial(ci.Cardinality, method=method), shape, gap, dtype)


@pytest.mark.parametrize("shape", saturated.SHAPES)
def test_one_compiled_row_keeps_its_digits_too(shape):
    x, potential, _, (marginals, variances, *_) = saturated.row(shape, 11)
    jit.marginals(x.astype(float), ci.potential_table(potential, x.size), out := np.empty(x.size))
    assert_relative(out, marginals, variances)


def test_a_rare_unit_moves_an_uncertain_one_by_its_own_variance():
    """On the flips route, the rare unit takes the count one step past all that have weight."""
    x = np.r_[-45.0, 0.9, np.full(98, -900.0)].astype(np.float32)
    got, variance = ci.Cardinality(x).marginals_vjp(np.eye(100)[0]), np.exp(-45.0)
    assert_relative(got, variance * np.eye(100)[0], variance)


def cancelling(size):
    yield [size, -size], [0, -np.inf, 1]
    yield [size + 0.3, -size, -3 * size], [0.1, -np.inf, 1, -np.inf]
    yield [size / 3, size / 7 + 0.1], [size / 3 + size / 7 + 0.7, -np.inf, 0.3]
    yield [size / 3, -1.0], [size / 3 + 0.7, 0.3, 0.1 - size]


@pytest.mark.parametrize("size", [1e5, 1e8, 1e11, 1e14])
def test_large_terms_cancel_exactly(size):
    tied = [size, -size - 0.9, 0.5], [0.7, 0.6 - size, -np.inf, 0.1 - size / 3]
    for logits, table in *cancelling(size), tied:
        assert_matches_enumeration(np.array(logits), np.array(table))
        other = np.add(logits, 0.5), table
        got = ci.Cardinality(logits, table).kl_divergence(ci.Cardinality(*other))
        assert_logs(got, Enumeration(logits, table).kl_divergence(Enumeration(*other)))


def test_a_huge_table_leaves_a_small_one_its_digits():
    own, other = ([0.5, 1e17], [0, 2e17, 2e17]), ([0.3, 0.1], [0, 0.4, -0.7])
    got = ci.Cardinality(*own).kl_divergence(ci.Cardinality(*other))
    assert_logs(got, Enumeration(*own).kl_divergence(Enumeration(*other)))


def test_a_divergence_that_is_left_of_large_terms_is_refused():
    d = ci.Cardinality([1e12 / 3, -1e12 / 3], [0, -np.inf, 1])
    with pytest.raises(ValueError, match="cancel each other"):
        d.kl_divergence(ci.Cardinality([0.3, 0.1]))


@pytest.mark.parametrize(("logits", "table"), list(cancelling(1e17)))
def test_huge_terms_that_cancel_are_refused(logits, table, method):
    d = ci.Cardinality(logits, table, method=method)
    queries = "log_partition", "marginals", "log_marginals", "messages", "entropy", "count_log_pmf"
    for query in (*queries, "covariance", "sample"):
        with pytest.raises(ValueError, match="cancel each other"):
            getattr(d, query)()
    np.testing.assert_array_equal(d.mode(), Enumeration(logits, table).mode())
    with pytest.raises(ValueError, match="cancel each other"):
        jit.log_partition(np.array(logits), np.array(table))


def test_an_event_in_which_masks_cancel_has_its_chance(method):
    logits, table = [0.5, 0, 0, -1e30], np.array([-1e30, -1e30, 0, 0, 0])
    events = np.array([[1, 1, 0, 0, 1], [0, 0, 1, 0, 0], [0] * 5], bool)
    d = ci.Cardinality(logits, table, method=method)
    want = [Enumeration(logits, table).count_log_prob(event) for event in events]
    np.testing.assert_allclose(d.count_log_prob(events), want, rtol=1e-12)
    assert d.count_log_prob(events[0]) == -1e30


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_whose_every_state_is_masked_has_its_log_partition(method, dtype):
    logits = np.array([[0.5, 0, 0, -1e30], [0.5, 0, 0, 1], [-np.inf] * 4], dtype)
    tables = np.array([[-1e30, -1e30, -np.inf, -np.inf, 0], [0, 1, 0, 2, 0], [-np.inf, 0, 0, 0, 0]])
    want = [Enumeration(*row).log_partition() for row in zip(logits, tables, strict=True)]
    assert_logs(ci.Cardinality(logits, tables, method=method).log_partition(), want)


def test_a_message_that_is_left_of_huge_terms_is_refused():
    d = ci.Cardinality([1e17, -1e17, 5e17], [0, -np.inf, -np.inf, 1])
    assert d.marginals().tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="cancel each other"):
        d.messages()
