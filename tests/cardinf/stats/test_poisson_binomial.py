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
from cardinf._count import logs as count_logs
from cardinf.stats import poisson_binomial
from cardinf.stats._sums import classes
from tests.checks import assert_logs
from tests.oracle import Enumeration, mp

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


@pytest.mark.parametrize("p", [0.5, 1e-200])
def test_rank_sums_with_ties_as_by_counting_the_ways(p):
    ranks = (2 * stats.rankdata(np.random.default_rng(0).integers(0, 25, 70))).astype(int)
    ways = np.zeros((31, ranks.sum() + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    law = poisson_binomial(p, ranks, given=ci.exactly(30))
    assert_allclose(law.pmf(range(ways.shape[1])), ways[30] / float(math.comb(70, 30)), 1e-12)


@pytest.mark.parametrize("scale", [1, 3, 30], ids=["plain floats", "near their limit", "extended"])
@pytest.mark.parametrize(("low", "high"), [(25, 25), (20, 31), (0, 9), (44, 60)])
def test_unequal_chances_under_a_bound_or_a_table(scale, low, high):
    r = np.random.default_rng(0)
    p, weights = special.expit(-scale * r.exponential(2, 60)), r.integers(0, 20, 60)
    logs = np.full((61, weights.sum() + 1), -np.inf)
    logs[0, 0] = 0
    for x, weight in zip(special.logit(p), weights, strict=True):
        logs[1:] = np.logaddexp(logs[1:], np.roll(logs[:-1], weight, axis=1) + x)
    table = ci.potential_table(ci.between(low, high), 60) + r.normal(0, scale, 61)
    want = special.log_softmax(np.logaddexp.reduce(logs + table[:, None]))
    assert_logs(poisson_binomial(p, weights, given=table).logpmf(range(len(want))), want)


def test_fishers_noncentral_hypergeometric_law():
    is_marked = np.arange(20_000) % 5 < 2
    p, drawn = np.where(is_marked, 0.75, 0.5), ci.exactly(9000)
    law, logs = poisson_binomial(p, is_marked, given=drawn), [mp.mpf(0)]
    for k in range(8000):
        logs.append(logs[-1] + mp.log(mp.mpf(3 * (8000 - k) * (9000 - k)) / (k + 1) / (3001 + k)))
    whole = mp.log(mp.fsum(map(mp.exp, logs)))
    assert_allclose(law.logpmf(range(8001)), [float(log - whole) for log in logs], 1e-11)
    assert law.support() == (0, 8000)
    assert_allclose(law.mean(), stats.nchypergeom_fisher(20_000, 8000, 9000, 3).mean(), 1e-9)
    spread_out = poisson_binomial(p, 10**9 + 7 + 10**6 * is_marked, given=drawn)
    assert spread_out.cdf(9000 * (10**9 + 7) + 10**6 * 4900) == law.cdf(4900)


def test_a_million_equal_trials():
    count, peer = poisson_binomial(np.full(10**6, 0.3)), stats.binom(10**6, 0.3)
    k = np.linspace(285_000, 315_000, 31)
    assert_allclose([count.cdf(k), count.sf(k)], [peer.cdf(k), peer.sf(k)], 1e-9)
    assert_allclose(count.logpmf([0, 10**6]), 1e6 * np.log([0.7, 0.3]), 1e-13)


@pytest.mark.parametrize("bounds", [None, ci.at_most(150), ci.between(400, 900)])
@pytest.mark.parametrize("shift", [0, 1e12])
def test_runs_of_equal_units_among_others(bounds, shift):
    r = np.random.default_rng(0)
    values = [0.5, -np.inf, *r.normal(size=70), -40, 3, np.inf, 0.5, 0]
    x = shift + np.repeat(values, [400, 130, *[1] * 70, 300, 200, 140, 128, 127])
    want = ci.Cardinality(x, bounds, method="chain").count_log_pmf()
    assert_logs(ci.Cardinality(x, bounds).count_log_pmf(), want)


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
    monkeypatch.setattr(classes, "TERMS_AT_ONCE", 200)
    monkeypatch.setattr(count_logs, "_VALUES_AT_ONCE", 35)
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
        ([0.5, 1], [1, 2], ci.exactly([1, 0]), r"no number of successes .* in row \(1,\)"),
        (0.5, [1, 2], 1, "write at_most"),
    ],
)
def test_bad_input(p, weights, given, message):
    with pytest.raises(ValueError, match=message):
        poisson_binomial(p, weights, given=given)
