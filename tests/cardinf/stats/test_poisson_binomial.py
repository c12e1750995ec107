"""Weighted and conditioned sums, against enumeration, whole-number arithmetic and peers."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import cardinf as ci
from cardinf import _count
from cardinf.stats import _poisson_binomial, poisson_binomial
from tests.checks import assert_logs
from tests.oracle import Enumeration

CHANCES = st.floats(0, 1) | st.sampled_from([0, 1, 0.5, 1e-300, 1 - 1e-16])
FRAME = pd.DataFrame({"p": [0.1, 0.2], "w": [1, 2]}, index=["a", "b"])
SCORES = st.floats(-50, 50) | st.sampled_from([-np.inf, -np.inf, 0, -1e30])


@given(st.lists(st.tuples(CHANCES, st.integers(0, 9)), max_size=7), st.integers(1, 3), st.data())
def test_any_few_trials(trials, factor, data):
    p, weights = np.reshape(trials, (-1, 2)).T * [[1], [factor]]
    table = data.draw(st.none() | st.lists(SCORES, min_size=len(p) + 1, max_size=len(p) + 1))
    exact = Enumeration(special.logit(p), table or [0] * (len(p) + 1))
    if not exact.is_feasible:
        with pytest.raises(ci.InfeasibleError):
            poisson_binomial(p, weights, given=table)
        return
    count, totals = poisson_binomial(p, weights, given=table), exact.states @ weights
    logs, k = np.asarray(exact.log_probs), np.arange(-1, weights.sum() + 2)[:, None]
    for got, event in (
        (count.logpmf, totals == k),
        (count.logcdf, totals <= k),
        (count.logsf, totals > k),
    ):
        assert_logs(got(k[:, 0]), np.logaddexp.reduce(np.where(event, logs, -np.inf), axis=1))
    assert_allclose(count.mean(), np.exp(logs) @ totals, atol=1e-10)


def test_the_far_tails_of_many_weights():
    r = np.random.default_rng(0)
    odds, weights = r.integers(1, 40, 300).tolist(), r.integers(1, 12, 300)
    ways = np.zeros(weights.sum() + 1, object)
    ways[0] = 1
    for own, weight in zip(odds, weights, strict=True):
        ways[weight:] += own * ways[:-weight]
    want = [math.log(way) - math.log(ways.sum()) for way in ways]
    count = poisson_binomial(np.divide(odds, np.add(odds, 1)), weights)
    assert min(want) < -800
    assert_allclose(count.logpmf(range(len(ways))), want, rtol=0, atol=1e-11)


def test_a_near_certain_sum_has_a_log_with_all_its_digits():
    assert_allclose(poisson_binomial([1e-30, 2e-30], [1, 2]).logpmf(0), -3e-30, rtol=1e-10)
    assert_allclose(poisson_binomial([1e-30, 2e-30]).logpmf(0), -3e-30, rtol=1e-10)


def test_a_rank_sum_as_coin_gives_it():
    x, y = (
        [1.15, 0.88, 0.90, 0.74, 1.21],
        [0.80, 0.83, 1.89, 1.04, 1.45, 1.38, 1.91, 1.64, 0.73, 1.46],
    )
    ranks = stats.rankdata(x + y)
    law = poisson_binomial(0.5, ranks, given=ci.exactly(5))
    assert_allclose(2 * law.cdf(ranks[:5].sum()), 0.2544123, rtol=2e-7)


@pytest.mark.parametrize("m", [3, 20, 37])
def test_rank_sums_as_scipy_gives_them(m):
    ranks = np.random.default_rng(m).permutation(40) + 1
    want = stats.mannwhitneyu(ranks[:m], ranks[m:], alternative="less", method="exact").pvalue
    law = poisson_binomial(0.5, ranks, given=ci.exactly(m))
    assert_allclose(law.cdf(ranks[:m].sum()), want, rtol=1e-11)
    assert law.support() == (sum(range(1, m + 1)), sum(range(41 - m, 41)))


def test_leaving_out_few_costs_as_little_as_choosing_few():
    law = poisson_binomial(0.5, np.arange(2000), given=ci.exactly(1999))
    assert_allclose(law.pmf(sum(range(2000)) - np.arange(2000)), 1 / 2000)


@pytest.mark.parametrize("sizes", [None, [[[1]], [[4]]]])
def test_chances_weights_and_conditions_broadcast(sizes):
    r = np.random.default_rng(0)
    p, weights = r.random((4, 5)), r.integers(0, 7, (3, 1, 5))
    rows = poisson_binomial(p, weights, given=sizes and ci.exactly(sizes))
    logs = rows.logpmf(np.arange(31).reshape(-1, *[1] * len(rows.batch_shape)))
    for index in np.ndindex(rows.batch_shape):
        given = sizes and ci.exactly(sizes[index[0]][0][0])
        one = poisson_binomial(p[index[-1]], weights[index[-2], 0], given=given)
        assert_allclose(logs[:, *index], one.logpmf(range(31)), atol=1e-12)
        assert one.support() == tuple(end[index] for end in rows.support())


@pytest.mark.parametrize("given", [None, ci.between(9, 12)])
def test_small_pieces_of_work_give_the_same_law(given, monkeypatch):
    r = np.random.default_rng(0)
    p, weights, k = r.random((5, 40)), r.integers(0, 4, 40), np.arange(-1, 90)[:, None]
    want = poisson_binomial(p, weights, given=given)
    want.sf(0)
    monkeypatch.setattr(_poisson_binomial, "_TERMS_AT_ONCE", 200)
    monkeypatch.setattr(_count, "_VALUES_AT_ONCE", 35)
    got = poisson_binomial(p, weights, given=given)
    for name in "logpmf", "logcdf", "logsf", "cdf", "sf":
        assert_allclose(getattr(got, name)(k), getattr(want, name)(k), rtol=1e-11)


def test_a_column_of_chances_is_a_batch_if_it_cannot_be_the_trials():
    assert_allclose(poisson_binomial([[0.1], [0.5]], [1, 2, 3]).mean(), [0.6, 3])


def test_a_common_factor_is_free():
    count = poisson_binomial(0.5, [10**12, 2 * 10**12])
    assert_array_equal(count.pmf([0, 1, 10**12, 3 * 10**12]), [0.25, 0, 0.25, 0.25])
    assert (count.median(), count.cdf(10**12 - 1)) == (1e12, 0.25)
    assert_allclose([count.mean(), count.var()], [1.5e12, 1.25e24])


def test_forms_of_input():
    p, weights = np.array([0.25, 0.5, 0.875]), np.array([200, 100, 3])
    want = poisson_binomial(p, weights).cdf(range(304))
    for forms in (
        (p.astype("f4"), weights.astype("u1")),
        (pd.Series(p), pd.Series(weights, dtype="Int64")),
    ):
        assert_array_equal(poisson_binomial(*forms).cdf(range(304)), want)


@pytest.mark.parametrize(
    ("p", "weights", "given", "message"),
    [
        ([0.5, 1.5], None, None, r"p must lie in \[0, 1\]"),
        (0.5, None, None, "needs a last axis"),
        (0.5, [1, 2.5], None, "doubling midranks"),
        (0.5, [1, -2], None, "the chance 1 - p"),
        (0.5, [1, np.nan], None, "whole numbers"),
        ([0.5] * 3, [1, 2], None, "do not broadcast"),
        (FRAME[["p"]], [1, 2], None, r"p is a column of shape \(2, 1\).*beside the shape \(2,\)"),
        (FRAME[["p"]], None, None, "p is a column"),
        ([[0.1], [0.2]], [1, 2], None, "p is a column"),
        (FRAME["p"], [[1], [2]], None, "weights is a column"),
        (FRAME["p"], FRAME["w"][::-1], None, "different indexes"),
        (FRAME[["p", "p"]].T, FRAME["w"][::-1], None, "different indexes"),
        (FRAME[["w", "w"]] / 2, FRAME[["w", "w"]][::-1], None, "different indexes"),
        (np.ma.array([0.1, 0.2], mask=[0, 1]), None, None, "masked"),
        (0.5, np.ma.array([1, 2], mask=[0, 1]), None, "masked"),
        (0.5, [1, 1e300], None, r"less than 2\*\*53"),
        (0.5, [1, 10**15], None, "GiB of memory.*coarser unit"),
        (0.5, np.arange(5000), ci.exactly(2500), "GiB of memory.*coarser unit"),
        (0.5, np.arange(2 * 10**6) % 2 + 1, None, "terms, and the limit"),
        (0.5, [1, 2], 1, "write at_most"),
    ],
)
def test_bad_input(p, weights, given, message):
    with pytest.raises(ValueError, match=message):
        poisson_binomial(p, weights, given=given)
