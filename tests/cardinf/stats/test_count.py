"""`Count`, beside SciPy's distributions and exact arithmetic."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cardinf as ci
from cardinf.stats import Count, poisson_binomial
from tests.oracle import Enumeration, mp

POINTS = [
    -np.inf,
    -1e300,
    -3,
    -1,
    -0.5,
    -0.0,
    0.5,
    1,
    2.999,
    3,
    11.5,
    12,
    13,
    1e300,
    np.inf,
    np.nan,
]
SHARES = [-np.inf, -0.1, 0, 1e-15, 1e-9, 0.025, 0.3, 0.5, 0.975, 1 - 1e-9, 1, 1.1, np.inf, np.nan]


@pytest.mark.parametrize("p", [0.7, 0.04, 0, 1])
def test_every_method_and_edge_is_scipys(p):
    ours, peer = poisson_binomial([p] * 12), stats.binom(12, p)
    with np.errstate(all="ignore"):
        for name in "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf":
            want = np.where(np.isinf(POINTS) & (name == "pmf"), 0, getattr(peer, name)(POINTS))
            want = np.where(np.isinf(POINTS) & (name == "logpmf"), -np.inf, want)
            assert_allclose(getattr(ours, name)(POINTS), want, 1e-11, 1e-15, err_msg=name)
        for name in "mean", "var", "std", "entropy", "median", "support":
            assert_allclose(getattr(ours, name)(), getattr(peer, name)(), 1e-12, err_msg=name)
        assert_array_equal(ours.ppf(SHARES), peer.ppf(SHARES))
        assert_array_equal(ours.isf(SHARES), peer.isf(SHARES))
        assert_array_equal(ours.interval([0, 0.9, 1, np.nan]), peer.interval([0, 0.9, 1, np.nan]))


def test_no_method_of_a_frozen_distribution_is_missing():
    peer = stats.binom(3, 0.5)
    methods = {name for name in dir(peer) if inspect.ismethod(getattr(peer, name))}
    assert {name for name in methods if name[0] != "_"} <= set(dir(Count))


@pytest.mark.parametrize("p", [0.7, 0.04])
def test_moments_and_means_are_scipys(p):
    ours, peer = poisson_binomial([p] * 12), stats.binom(12, p)
    assert_allclose(ours.stats(), peer.stats(), 1e-12)
    for letters in "mvsk", "k", "km":
        assert_allclose(ours.stats(moments=letters), peer.stats(moments=letters), 1e-11)
    for order in 0, 1, 2, 3.0, 7:
        assert_allclose(ours.moment(order), peer.moment(order), 1e-12)
    for arguments in (), (np.sqrt,), (np.cos, 2, 9), (None, 3, None, True), (lambda k: 1, None, 5):
        assert_allclose(ours.expect(*arguments), peer.expect(*arguments), 1e-11)


def test_moments_of_rows_that_start_at_different_sums():
    weights = np.array([[10, 13, 19, 31], [100, 103, 103, 130]])
    count = poisson_binomial(0.5, weights, given=ci.exactly(2))
    sums = weights[:, list(itertools.combinations(range(4), 2))].sum(axis=2).T
    want = sums.mean(0), sums.var(0), stats.skew(sums), stats.kurtosis(sums)
    assert_allclose(count.stats("mvsk"), want, 1e-12, 1e-14)
    assert_allclose(count.moment(3), (sums**3).mean(0), 1e-12)
    assert_allclose(count.expect(np.log, [29, 0]), (np.log(sums) * (sums >= 29)).mean(0), 1e-12)
    assert_array_equal(count.support(), [sums.min(0), sums.max(0)])
    assert_array_equal(count.median(), np.sort(sums, axis=0)[2])
    assert [set(own) for own in count.rvs((200, 2), 0).T] == [set(own) for own in sums.T]


def test_means_reach_into_the_far_tails():
    count = poisson_binomial([0.01] * 2000)
    assert_allclose(count.expect(np.exp), (0.99 + 0.01 * np.e) ** 2000, 1e-11)  # exp(710) is inf
    assert_allclose(count.expect(lb=1999, conditional=True), 1999 + 1 / 198_001, 1e-14)
    assert np.isnan(count.expect(lb=2001, conditional=True))
    assert_allclose(poisson_binomial([1e-200] * 2).moment(1500), 2**1500 / 10**400, 1e-11)
    assert_allclose(poisson_binomial([1e-250]).stats("sk"), [1e125, 1e250], 1e-11)
    assert_array_equal(poisson_binomial([1, 0]).stats("mvsk"), [1, 0, np.nan, np.nan])


def test_underflow_raises_nothing():
    with np.errstate(all="raise"):
        count = poisson_binomial([1e-200] * 3, [1, 2, 2], given=ci.at_most(2))
        results = count.var(), count.moment(2), count.expect(np.square), count.stats("v")
    assert_allclose(results, 9e-200, 1e-12)


def test_known_values():
    assert poisson_binomial([0.7] * 30).ppf(1) == 30
    assert_allclose(poisson_binomial([0.04] * 20).logcdf(14), -1.375e-17, rtol=1e-3)
    rows = poisson_binomial([[0.1, 0.2, 0.3], [0.9, 0.8, 0.7]])
    assert_array_equal(rows.median(), [0, 3])
    assert_allclose(rows.mean(), [0.6, 2.4])


def test_both_tails_keep_their_digits():
    n, p = 1500, mp.mpf(0.3)
    terms = [mp.binomial(n, k) * p**k * (1 - p) ** (n - k) for k in range(n + 1)]
    count = poisson_binomial([0.3] * n)
    for k in 0, 10, 200, 449, 450, 700, 1000, 1499:
        lower, upper = mp.fsum(terms[: k + 1]), mp.fsum(terms[k + 1 :])
        for log_tail, own, other in (count.logcdf, lower, upper), (count.logsf, upper, lower):
            want = mp.log(own) if own < other else mp.log1p(-other)
            assert_allclose(log_tail(k), float(want), rtol=1e-10)
    assert count.isf(1.01 * float(mp.fsum(terms[1001:]))) == 1000
    assert count.ppf(0.99 * float(mp.fsum(terms[:11]))) == 10


@pytest.mark.parametrize("n", range(1, 60, 2))
def test_a_tail_of_exactly_a_half_is_reached(n):
    count = poisson_binomial([0.5] * n)
    assert count.median() == count.isf(0.5) == n // 2


def test_quantiles_invert_the_tails():
    r = np.random.default_rng(0)
    count = poisson_binomial(r.random((3, 2, 25)), r.integers(1, 9, 25) * 3)
    k = np.arange(count.support()[1].max() + 1)[:, None, None]
    for tail, inverse in (count.cdf, count.ppf), (count.sf, count.isf):
        is_step = (np.abs(tail(k) - tail(k - 1)) > 1e-11 * tail(k)) & (tail(k) % 1 > 0)
        assert is_step.sum() > 200
        assert_array_equal(inverse(tail(k))[is_step], np.broadcast_to(k, is_step.shape)[is_step])


def test_a_tiny_variance_keeps_its_digits():
    count = ci.Cardinality([80.0] * 100).count_distribution()
    assert_allclose(count.var(), 100 * np.exp(-80), rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_count_under_a_potential(dtype, method):
    logits, table = dtype([0.3, -2, np.inf, 1, 4, -np.inf]), [0, -np.inf, 1, -np.inf, 2, 0, 9]
    count = ci.Cardinality(logits, table, method=method).count_distribution()
    assert isinstance(count, Count)
    assert_allclose(count.logpmf(range(7)), Enumeration(logits, table).count_log_pmf(), 1e-12)
    assert count.support() == (2, 5)
    assert_array_equal(count.ppf([0, 1e-300, count.cdf(3), 1]), [1, 2, 2, 5])
    assert set(count.rvs(2000, 0)) == {2, 4, 5}
    with pytest.raises(ci.InfeasibleError):
        ci.Cardinality(logits, ci.exactly(6)).count_distribution()


@pytest.mark.parametrize("make", [int, np.random.default_rng, np.random.RandomState])
def test_draws_follow_each_row(make):
    count = poisson_binomial([[0.1, 0.2, 0.3], [0.9, 0.8, 0.7]], 5)
    draws = count.rvs((20_000, 2), make(0))
    assert_array_equal(draws, count.rvs((20_000, 2), random_state=make(0)))
    for own, chances in zip(draws.T, count.pmf(np.arange(0, 20, 5)[:, None]).T, strict=True):
        assert stats.chisquare(np.bincount(own // 5), 20_000 * chances).pvalue > 1e-3


def test_shapes():
    one, rows = poisson_binomial([0.5] * 3), poisson_binomial(np.full((2, 1, 3), 0.5))
    results = one.pmf(1), one.cdf(1), one.ppf(0.3), one.mean(), one.rvs(), *one.support()
    assert all(isinstance(result, np.generic) for result in results)
    assert rows.batch_shape == rows.rvs().shape == rows.var().shape == (2, 1)
    assert rows.sf([0, 1, 2]).shape == rows.isf([0.1] * 3).shape == rows.rvs((2, 3)).shape == (2, 3)
    assert poisson_binomial(np.zeros((0, 3)), [1, 2, 3]).median().shape == (0,)
    assert poisson_binomial([]).pmf(0) == 1
    assert pickle.loads(pickle.dumps(one)).cdf(1) == one.cdf(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda count: count.cdf([0, 1, 2]), "do not broadcast"),
        (lambda count: count.pmf("1"), "real numbers"),
        (lambda count: count.interval(95), "write 95% as 0.95"),
        (lambda count: count.stats("mean"), "letters from 'mvsk'"),
        (lambda count: count.moment(0.5), "order must be a whole number"),
        (lambda count: count.expect(lambda k: k[:1]), "one value for each"),
        (lambda count: count.expect(lb=[[0], [1]]), "lb must be a number"),
        (lambda count: count.rvs(1), "must end with the batch shape"),
        (lambda count: count.rvs(random_state="a"), "random_state must be"),
        (lambda count: count.rvs((10**15, 2)), "draw fewer"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(poisson_binomial(np.full((2, 3), 0.5)))
