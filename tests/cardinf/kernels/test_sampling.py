"""The law of the draws, and what they may depend on."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import cardinf as ci
from cardinf._kernels.tilting.sampling import AllowedCounts, draw_state, proposal_for
from cardinf._runtime.compiler import kernel
from tests.checks import assert_follows, without_fallback
from tests.oracle import Enumeration, Recursion


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "potential",
    [
        None,
        ci.at_most(3),
        ci.at_least(5),
        ci.exactly(4),
        [0, 9, -np.inf, 1, -np.inf, -np.inf, 2, 5, 0],
    ],
)
def test_joint_frequencies(method, dtype, potential):
    logits = np.array([0.3, -1, 2, np.inf, 0.3, -0.5, -np.inf, 1], dtype)
    with without_fallback():
        draws = ci.Cardinality(logits, potential, method=method).sample(100_000, rng=0)
    exact = Enumeration(logits, ci.potential_table(potential, 8))
    assert_follows(draws @ 2.0 ** np.arange(8)[::-1], exact.probs)


def test_joint_frequencies_of_huge_logits(method):
    logits = [1e17, 1e17, 1e17, 1e17, 0]
    draws = ci.Cardinality(logits, ci.exactly(2), method=method).sample(20_000, rng=0)
    assert_follows(
        draws @ 2.0 ** np.arange(5)[::-1],
        Enumeration(logits, ci.potential_table(ci.exactly(2), 5)).probs,
    )


@pytest.mark.parametrize(
    ("n", "k", "draws"), [(60, 20, 100_000), (1000, 300, 30_000), (4000, 400, 5000)]
)
def test_two_groups_follow_fishers_distribution(method, n, k, draws):
    """Long rows complete the count with coins; the groups supply unequal shares of them."""
    logits = np.where(np.arange(n) < n // 4, 2.0, -1.0)
    with without_fallback():
        states = ci.Cardinality(logits, ci.exactly(k), method=method).sample(
            draws, rng=1, dtype=bool
        )
    assert_array_equal(states.sum(axis=1), k)
    pmf = stats.nchypergeom_fisher(n, n // 4, k, np.exp(3.0)).pmf(np.arange(k + 1))
    assert_follows(states[:, : n // 4].sum(axis=1), np.maximum(pmf, 1e-300))


@pytest.mark.parametrize("n", [17, 40, 500])
def test_few_uncertain_units(n):
    """They must keep their joint law among many fixed ones."""
    logits, uncertain = np.where(np.arange(n) % 3, -np.inf, np.inf), [0, 1, 2, 5, 7, 16]
    uncertain += [n - 8, n - 6, n - 5, n - 4]
    logits[uncertain] = np.linspace(-2, 2, 10)
    potential = ci.exactly(np.sum(logits == np.inf) + 4)
    with without_fallback():
        draws = ci.Cardinality(logits, potential).sample(100_000, rng=0, dtype=bool)
    exact = Enumeration(logits[uncertain], ci.potential_table(ci.exactly(4), 10))
    assert_follows(draws[:, uncertain] @ 2.0 ** np.arange(10)[::-1], exact.probs)
    assert (draws == (logits > 0))[:, np.isinf(logits)].all()


@pytest.mark.parametrize(
    ("centre", "potential"),
    [
        (-2, ci.at_most(30)),
        (-3.2, ci.at_most(30)),
        (-4, ci.at_most(30)),
        (3, ci.at_least(170)),
        (-5, ci.between(20, 23)),
        (-3.6, ci.between(20, 28)),
    ],
)
def test_counts_and_marginals_of_direct_draws(centre, potential):
    """Small bounds need no count distribution, under a strong tilt, a slight one or none."""
    logits = np.random.default_rng(0).normal(centre, 2.5, 200)
    exact = Recursion(logits, ci.potential_table(potential, 200))
    with without_fallback():
        draws = ci.Cardinality(logits, potential).sample(60_000, rng=0, dtype=bool)
    assert_follows(draws.sum(axis=1), np.exp(exact.count_log_pmf()))
    assert np.abs(draws.mean(axis=0) - exact.marginals()).max() < 4.5 * 0.5 / np.sqrt(60_000)


def test_counts_and_marginals_over_many_windows(method):
    r = np.random.default_rng(0)
    logits = r.normal(0, 1, 150)
    table = r.normal(0, 1, 151) - 0.9 * ci.Cardinality(logits).count_log_pmf()
    exact = Recursion(logits, table)
    with without_fallback():
        draws = ci.Cardinality(logits, table, method=method).sample(40_000, rng=r)
    assert_follows(draws.sum(axis=1), np.exp(exact.count_log_pmf()))
    assert np.abs(draws.mean(axis=0) - exact.marginals()).max() < 4.5 * 0.5 / np.sqrt(40_000)


def test_equal_rows_are_drawn_independently(method):
    draws = ci.Cardinality(np.zeros((2, 3)), ci.exactly(1), method=method).sample(20_000, rng=0)
    assert_follows(draws.argmax(axis=-1) @ [3, 1], np.full(9, 1 / 9))


def test_seeds_repeat_and_generators_advance(method):
    d, r = ci.Cardinality(np.zeros(80), ci.at_most(30), method=method), np.random.default_rng(5)
    first = d.sample(3, rng=r)
    assert_array_equal(first, d.sample(3, rng=5))
    assert (first != d.sample(3, rng=r)).any()


def test_a_rows_draws_ignore_the_other_rows(method):
    logits = np.random.default_rng(0).normal(0, 2, (3, 100))
    before = ci.Cardinality(logits, ci.at_most(10), method=method).sample(5, rng=0)
    logits[0], logits[2] = 1e17, -np.inf  # the first row now falls back
    after = ci.Cardinality(logits, ci.at_most(10), method=method).sample(5, rng=0)
    assert_array_equal(before[:, 1], after[:, 1])


@pytest.mark.parametrize(
    ("shape", "want"), [((), ()), (4, (4,)), ((2, 0), (2, 0)), ([np.int8(2), 3], (2, 3))]
)
@pytest.mark.parametrize("dtype", [None, bool, np.int16])
def test_shape_and_dtype(method, shape, want, dtype):
    draws = ci.Cardinality(np.zeros((5, 6), np.float32), method=method).sample(shape, dtype=dtype)
    assert draws.shape == (*want, 5, 6)
    assert draws.dtype == (dtype or np.float32)


@pytest.mark.parametrize("n", [6, 70, 250, 1500])
@pytest.mark.parametrize("potential", [ci.exactly(3), ci.at_most(4)])
def test_strands_share_out_a_small_count(n, potential):
    """The free units lie in different strands, and two in the part where the last two overlap."""
    logits, free = np.full(n, -np.inf), np.unique([0, 1, n // 2 - 1, n // 2, n * 3 // 4 - 1, n - 1])
    logits[free] = np.linspace(-1, 1.5, free.size)
    with without_fallback():
        draws = ci.Cardinality(logits, potential).sample(20_000, rng=0, dtype=bool)
    exact = Enumeration(logits[free], ci.potential_table(potential, free.size))
    assert_follows(draws[:, free] @ 2.0 ** np.arange(free.size)[::-1], exact.probs)
    assert draws.sum() == draws[:, free].sum()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("sign", [1, -1])
def test_chances_below_sixteen_bits_are_kept(sign, dtype):
    """Each unit's rarer state has a third of the least chance that 16 bits can tell."""
    chance, n = 2.0**-16 / 3, 20_000
    logits = np.full(n, sign * np.log(chance / (1 - chance)), dtype)
    draws = ci.Cardinality(logits).sample(3000, rng=0, dtype=bool)
    assert_follows(
        (draws != (logits > 0)).sum(axis=1), stats.binom(n, chance).pmf(np.arange(n + 1))
    )


@pytest.mark.parametrize("potential", [ci.at_most(300), ci.between(150, 160), ci.at_least(700)])
def test_coins_give_the_count_its_law(potential):
    logits = np.random.default_rng(0).normal(0, 1, 1000)
    d = ci.Cardinality(logits, potential)
    with without_fallback():
        draws = d.sample(20_000, rng=0, dtype=bool)
    assert_follows(draws.sum(axis=1), np.exp(d.count_log_pmf()))
    assert np.abs(draws.mean(axis=0) - d.marginals()).max() < 5 * 0.5 / np.sqrt(20_000)


@kernel
def _draw_with_count(p, count, spare, state):
    return draw_state(proposal_for(p, AllowedCounts(count, count, 0.0), spare), np.uint64(1), state)


def test_a_draw_gives_up_on_a_count_that_never_comes():
    p, spare, state = np.repeat([0.5, 0.0], 8), np.empty(16), np.empty(16, np.uint8)
    assert not _draw_with_count(p, 9, spare, state)
    assert _draw_with_count(p, 8, spare, state)
    assert_array_equal(state, p > 0)
