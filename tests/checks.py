"""The accuracy rules as assertions, and a way to see which route a query took."""

import contextlib
import logging
import logging.handlers

import numpy as np
from scipy import stats

import cardinf as ci
from tests.oracle import Enumeration


def _assert_within(got, want, allowed):
    got = np.asarray(got)
    assert got.shape == np.shape(want)
    with np.errstate(over="ignore", invalid="ignore"):
        is_close = (got == np.asarray(want).astype(got.dtype)) | (np.abs(got - want) <= allowed)
    assert is_close.all(), f"got {got[~is_close][:5]}, want {np.asarray(want)[~is_close][:5]}"


def assert_probabilities(got, want, scale=1.0):
    """Marginals and covariances; gradients with the cotangent's 1-norm as `scale`."""
    tolerance = 1e-5 if got.dtype == np.float32 else 1e-10
    _assert_within(got, np.asarray(want, dtype=np.float64), tolerance * max(1.0, scale))


def assert_logs(got, want):
    """Any log quantity. Infinities must match exactly."""
    want = np.asarray(want, dtype=np.float64)
    tolerance = 1e-5 if got.dtype == np.float32 else 1e-9
    _assert_within(
        got, want, tolerance * np.maximum(1.0, np.abs(np.where(np.isinf(want), 0, want)))
    )


def assert_relative(got, want, scale):
    """Marginals with μ(1 - μ) as `scale`, and gradients with Σ|g|·μ(1 - μ)."""
    tolerance, want = 1e-5 if got.dtype == np.float32 else 1e-9, np.asarray(want, np.float64)
    _assert_within(got, want, tolerance * scale + np.spacing(abs(want).astype(got.dtype)))


def assert_matches_enumeration(logits, potential):
    """Check every deterministic query on one feasible row of about ten units or fewer."""
    n = len(logits)
    cotangent = np.cos(np.arange(n))
    for method in "auto", "chain":
        d = ci.Cardinality(logits, potential, method=method)
        exact = Enumeration(d.logits, ci.potential_table(potential, n))
        for query in "log_partition", "messages", "max_messages", "count_log_pmf", "entropy":
            assert_logs(getattr(d, query)(), getattr(exact, query)())
        assert_logs(d.log_marginals(), exact.log_marginals())
        assert_logs(d.marginal_logits(), exact.marginal_logits())
        assert_logs(d.log_prob(exact.states), exact.log_probs)
        assert_probabilities(d.marginals(), exact.marginals())
        assert_probabilities(d.covariance(), exact.covariance())
        assert_probabilities(d.marginals_vjp(cotangent), exact.covariance() @ cotangent, n)
        assert_probabilities(
            d.marginals_vjp(cotangent, wrt="potential"), exact.potential_gradient(cotangent), n
        )
        np.testing.assert_array_equal(d.mode(), exact.mode())


@contextlib.contextmanager
def fallbacks():
    """Collect the log records of the queries that hand rows to the chain."""
    logger, handler = logging.getLogger("cardinf"), logging.handlers.BufferingHandler(10**6)
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def without_fallback():
    with fallbacks() as records:
        yield
    assert not records, records[0].getMessage()


def assert_follows(values, pmf):
    """A chi-squared test, with rare values pooled and impossible ones absent."""
    seen, expected = np.bincount(values.astype(int), minlength=len(pmf)), pmf * len(values)
    assert not seen[pmf == 0].any()
    is_common = expected >= 10
    if expected[~is_common].sum() >= 1:
        seen, expected = (np.append(a[is_common], a[~is_common].sum()) for a in (seen, expected))
    else:
        assert seen[~is_common].sum() <= 8
        seen, expected = seen[is_common], expected[is_common]
    assert stats.chi2.sf(np.sum((seen - expected) ** 2 / expected), len(seen) - 1) > 1e-4
