"""Rows long enough for the Fourier route to drop counts and frequencies."""

import numpy as np
import pytest
from hypothesis import example, given
from scipy.special import expit, logsumexp

import cardinf as ci
from tests import strategies
from tests.checks import (
    assert_logs,
    assert_probabilities,
    assert_relative,
    fallbacks,
    without_fallback,
)
from tests.oracle import Recursion
from tests.strategies import long_row


@given(strategies.long_rows, strategies.dtypes)
@example(long_row("gapped", "quadratic", 87, 1073609377), np.float64)
@example(long_row("masked", "flat_posterior", 17, 17), np.float64)
def test_the_routes_match_the_chain(row, dtype):
    logits, potential, r = row
    fast = ci.Cardinality(logits.astype(dtype), potential)
    chain = ci.Cardinality(fast.logits.astype(np.float64), potential, method="chain")
    n = len(logits)
    # Single units show errors that a dense cotangent's larger tolerance would hide.
    cotangents = np.vstack([r.dirichlet(np.ones(n)) * r.choice([-1, 1], n), np.eye(n)[:4]])
    index, event = r.integers(n, size=5), ci.at_most(r.integers(n + 1))
    with without_fallback():
        assert_probabilities(fast.covariance(index), chain.covariance(index))
        for query in "log_partition", "entropy", "count_log_pmf":
            assert_logs(getattr(fast, query)(), getattr(chain, query)())
        states = fast.sample(3, rng=r)
        assert_logs(fast.log_prob(states), chain.log_prob(states))
    assert (chain.log_prob(states) > -n - 50).all()
    # These may fall back: they keep their digits even where they hinge on states of no weight.
    variances = expit(log_odds := chain.marginal_logits()) * expit(-log_odds)
    variances += 1e-20 if dtype == np.float32 else 1e-70
    assert_relative(fast.marginals(), chain.marginals(), variances)
    for wrt in "logits", "potential":
        got, want = (d.marginals_vjp(cotangents, wrt=wrt) for d in (fast, chain))
        assert_relative(got, want, (abs(cotangents) @ variances)[:, None])
    assert_logs(fast.messages(), chain.messages())
    assert_logs(fast.count_log_prob(event), chain.count_log_prob(event))


@pytest.mark.parametrize(
    ("logit_family", "potential_family", "n"),
    [
        ("normal", "at_most", 300),
        ("equal", "exactly", 200),
        ("offset", "exactly", 200),
        ("wide", "between", 200),
        ("heavy", "at_least", 200),
        ("normal", "quadratic", 200),
        ("tied", "rough", 150),
        ("normal", "parity", 150),
        ("narrow", "two_point", 150),
        ("normal", "double_well", 150),
        ("normal", "flat_posterior", 150),
        ("normal", "masked_table", 150),
    ],
)
def test_both_methods_match_mpmath(logit_family, potential_family, n):
    logits, potential, r = long_row(logit_family, potential_family, n, seed=1)
    assert_matches_mpmath(logits, potential, r)


def test_thousands_of_units_match_mpmath():
    r = np.random.default_rng(0)
    assert_matches_mpmath(r.normal(0, 2, 2000), ci.at_most(40), r)


def assert_matches_mpmath(logits, potential, r):
    n, table = len(logits), ci.potential_table(potential, len(logits))
    # Values that float32 holds exactly, so that one reference serves both precisions.
    logits, nearby = logits.astype(np.float32), (logits + r.normal(0, 0.01, n)).astype(np.float32)
    exact, cotangent = Recursion(logits, table), r.normal(size=n) / n
    gradients, divergence = (
        exact.gradients(cotangent),
        exact.kl_divergence(Recursion(nearby, table)),
    )
    event = np.arange(n + 1) <= np.flatnonzero(table > -np.inf)[0] + 2
    for method in "auto", "chain":
        for dtype in np.float64, np.float32:
            d, other = (
                ci.Cardinality(x.astype(dtype), potential, method=method) for x in (logits, nearby)
            )
            with without_fallback():
                assert_probabilities(d.marginals(), exact.marginals())
                for query in "log_partition", "messages", "entropy", "count_log_pmf":
                    assert_logs(getattr(d, query)(), getattr(exact, query)())
                for wrt, gradient in zip(["logits", "potential"], gradients, strict=True):
                    assert_probabilities(d.marginals_vjp(cotangent, wrt=wrt), gradient)
                assert_logs(d.count_log_prob(event), exact.count_log_prob(event))
                assert_logs(d.log_prob(d.mode()), exact.log_prob(d.mode()))
                assert_logs(d.kl_divergence(other), divergence)


def test_far_apart_peaks_of_large_logits(method):
    """Two states, whose scores of about 1 are sums of 10,000 terms of about 1,000."""
    half = np.random.default_rng(0).uniform(900, 1000, 5000)
    logits = np.concatenate([half, -half[::-1], [0.75]])
    table = np.full(logits.size + 1, -np.inf)
    table[[0, -1]] = 0.0
    d, p = ci.Cardinality(logits, table, method=method), expit(0.75)
    assert_logs(d.log_partition(), np.logaddexp(0, 0.75))
    assert_logs(d.entropy(), -p * np.log(p) - (1 - p) * np.log1p(-p))
    assert_logs(d.log_prob(np.ones(logits.size)), np.log(p))
    assert_logs(d.max_messages()[:-1], 0.75 - logits[:-1])
    assert_probabilities(d.marginals(), np.full(logits.size, p))


def test_a_row_falls_back_alone():
    logits = np.random.default_rng(0).normal(0, 2, (3, 200))
    logits[1] = np.where(np.arange(200) < 20, 600, -600)
    with fallbacks() as records:
        messages = ci.Cardinality(logits, ci.exactly(20)).messages()
    assert [record.args for record in records] == [(1, 3)]
    assert_logs(messages, ci.Cardinality(logits, ci.exactly(20), method="chain").messages())


def test_saturated_rows_fall_back_in_linear_time_for_any_table():
    """The whole chain would take 2e10 steps here, and be refused."""
    n = 200_000
    logits = np.random.default_rng(0).normal(np.where(np.arange(n) < n // 2, 900, -900), 1)
    with fallbacks() as records:
        messages = ci.Cardinality(logits, lambda c: np.where(c % 2, -np.inf, 0.0)).messages()
    assert records
    # To keep the count even, exactly one other unit flips too.
    want = [-logsumexp(-np.abs(logits[1:])), logsumexp(-np.abs(logits[:-1]))]
    assert_logs(messages[[0, -1]], want)


@pytest.mark.parametrize("potential", [ci.at_least(3), ci.at_most(199_997), ci.exactly(199_997)])
def test_chain_counts_the_cheaper_side(potential):
    """Without merging or trimming, each of these would take 2e10 steps."""
    logits = np.random.default_rng(0).normal(-11 if potential.low == 3 else 11, 1, 200_000)
    assert_probabilities(
        *(ci.Cardinality(logits, potential, method=m).marginals() for m in ("auto", "chain"))
    )


@pytest.mark.parametrize("mask", [-1e30, 1e30, np.finfo(float).min])
def test_a_table_may_favour_counts_that_masks_put_out_of_reach(mask):
    x = np.random.default_rng(0).normal(0, 2, 300)
    table = (np.arange(301) - 150.0) ** 2 / 50
    is_masked = np.arange(300) % 5 == 0
    masked = ci.Cardinality(np.where(is_masked, mask, x), table)
    fixed = ci.Cardinality(np.where(is_masked, np.sign(mask) * np.inf, x), table, method="chain")
    with without_fallback():
        assert_probabilities(masked.marginals(), fixed.marginals())
        assert_probabilities(masked.covariance([0, 1, 2]), fixed.covariance([0, 1, 2]))
