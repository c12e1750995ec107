"""The table of routes: which rows each takes, which it leaves, and its answers."""

import functools

import numpy as np
import pytest

import cardinf as ci
from cardinf._engine.batch import row_potentials
from cardinf._engine.routes import ALIGNMENT, ROUTES, route_order
from cardinf._kernels.chain.queries import FALLBACKS
from cardinf._kernels.common.route import Task, Traits
from cardinf._kernels.common.rows import FLAT, LOW, Cotangents
from cardinf._kernels.fourier import cover
from cardinf._runtime.dispatch import Kernel
from cardinf._runtime.interpreter import scope
from tests import ways
from tests.checks import assert_logs, assert_probabilities
from tests.oracle import Enumeration, Recursion

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def normal(shape, spread=2.0, dtype=np.float64):
    return np.random.default_rng(0).normal(0, spread, shape).astype(dtype)


def chain(logits, potential):
    return ci.Cardinality(np.asarray(logits, np.float64), potential, method="chain")


def by_route(route, logits, potential, operand=None, query="marginals", is_alone=False):
    """Which rows one route solves, and its answers. It gets just the scratch that it asks for."""
    batch, (n_rows, n) = ci.Cardinality(logits, potential)._engine.batch, logits.shape
    if query == "logit_gradients":
        operand.setflags(write=False)
        operand = Cotangents(operand, np.arange(n_rows))
    width = {"entropies": 1, "anchors": 3, "log_pmfs": n + 1}.get(query, n)
    out = np.empty((n_rows, width), np.float64 if query == "anchors" else logits.dtype)
    is_single = route.startswith("single ")
    route = {r.name: r for r in ROUTES}[route.removeprefix("single ")]
    kernel, scratch_size, buffers, in_float32 = route.solvers[query]
    low, high, form = row_potentials(batch)[:, LOW:].T
    traits = Traits(n, low, high, form, logits.itemsize, width, is_alone)
    is_skipped = ~np.broadcast_to(
        route.applies(traits) & (not is_single or in_float32(traits)), n_rows
    )
    size = scratch_size(traits._replace(high=high.max(), form=form.max()), buffers) + ALIGNMENT
    fenced, solved = np.full(size + 200, 7.0, "f" if is_single else "d"), is_skipped.copy()
    shifts = np.full(n_rows, np.nan)
    kernel(batch, Task(0, n_rows, solved, shifts, fenced[100:-100], is_alone), out, operand)
    assert (fenced[:100] == 7).all()
    assert (fenced[-100:] == 7).all()
    return solved & ~is_skipped, out


def assert_anchors(anchors, x, potential):
    """By the definition of an anchor."""
    threshold, units, excess = anchors.T
    tables = np.broadcast_to(ci.potential_table(potential, x.shape[1]), (len(x), x.shape[1] + 1))
    above = np.where(np.isfinite(x), x.astype(np.float64) - threshold[:, None], 0).clip(0).sum(1)
    score = threshold * (units - (x == np.inf).sum(1)) + tables[range(len(x)), units.astype(int)]
    assert_logs((above + score + excess).astype(x.dtype), chain(x, potential).log_partition())


def assert_lockstep_matches_the_chain(x, potential):
    exact, g = chain(x, potential), np.cos(np.arange(x.size, dtype=x.dtype)).reshape(x.shape)
    for options, want, assert_close in [
        ({}, exact.marginals(), assert_probabilities),
        ({"operand": g, "query": "logit_gradients"}, exact.marginals_vjp(g), assert_probabilities),
        ({"query": "entropies"}, exact.entropy()[:, None], assert_logs),
    ]:
        solved, got = by_route("lockstep", x, potential, **options)
        assert solved.all()
        assert_close(got, want)
    solved, anchors = by_route("lockstep", x, potential, query="anchors")
    assert solved.all()
    assert_anchors(anchors, x, potential)
    solved, got = by_route("lockstep", x, potential, query="messages")
    assert (solved == np.isfinite(exact.messages()).all(axis=1)).all()
    assert_logs(got[solved], exact.messages()[solved])


def test_every_query_of_a_route_has_a_fallback():
    in_the_engine = {"covariances", "samples", "max_messages"}
    assert {query for route in ROUTES for query in route.solvers} <= {*FALLBACKS, *in_the_engine}


@DTYPES
@pytest.mark.parametrize("n", [1, 15, 32, 33, 64, 65, 129, 257, 513, 2000])
def test_lockstep_takes_small_bounds_in_every_layout(n, dtype):
    x, high = normal((19, n), 8, dtype), np.arange(19) % 17
    x[::3, : n // 2] = -np.inf
    bounds = ci.between(np.minimum(high, n // 2) * (high % 2), high)
    assert_lockstep_matches_the_chain(x, bounds)


@pytest.mark.parametrize("n", [7, 33, 64])
def test_lockstep_takes_any_table_on_short_rows(n):
    x, tables = normal((5, n)), normal((5, n + 1), 20)
    tables[:, 1::3] = -np.inf
    assert_lockstep_matches_the_chain(x, tables)
    got = by_route("lockstep", x, tables)[1][0]
    assert_probabilities(got, Recursion(x[0], tables[0]).marginals())


def test_lockstep_leaves_what_it_cannot_scale():
    x = normal((5, 8))
    x[1, 0], x[2, 0], x[3] = 600, np.inf, x[3] + 1e9
    assert by_route("lockstep", x, ci.exactly(3))[0].tolist() == [True, False, False, False, True]
    d, exact = ci.Cardinality(x, ci.exactly(3)), chain(x, ci.exactly(3))
    assert_probabilities(d.marginals(), exact.marginals())
    assert_logs(d.log_partition(), exact.log_partition())


def test_lockstep_reports_forced_units_exactly():
    x = normal((20, 12))
    x[:, 5:] = -np.inf
    assert (by_route("lockstep", x, ci.exactly(5))[1] == np.isfinite(x)).all()


@DTYPES
@pytest.mark.parametrize(
    "bounds", [ci.at_most(100), ci.exactly(500), ci.at_least(850), ci.between(480, 505), None]
)
def test_series_take_rows_with_many_uncertain_units(bounds, dtype):
    x, g = normal((6, 1003), dtype=dtype), normal((6, 1003), 1, dtype)[::-1].copy()
    x[1], x[2], x[3] = 0.7, x[2] * 3, x[3] + (0 if bounds is None else 0.3)
    x[4, :20], x[4, 20:40], x[4, 40:60] = np.inf, -np.inf, -1e30
    exact = chain(x, bounds)
    solved, got = by_route("series", x, bounds)
    assert solved.all()
    assert_probabilities(got, exact.marginals())
    solved, got = by_route("series", x, bounds, g, "logit_gradients")
    assert solved.all()
    assert_probabilities(got, exact.marginals_vjp(g))
    solved, got = by_route("series", x, bounds, query="messages")
    assert solved.all()
    assert_logs(got, exact.messages())


@pytest.mark.parametrize("route", ["series", "lockstep", "fourier"])
@pytest.mark.parametrize("bounds", [ci.at_most(30), ci.exactly(32), ci.at_least(35), None])
def test_marginals_and_messages_come_with_log_z(route, bounds):
    x = normal((5, 64), 0.3)
    exact = Recursion(x[0], ci.potential_table(bounds, 64))
    for query, assert_close in ("marginals", assert_probabilities), ("messages", assert_logs):
        solved, got = by_route(route, x, bounds, anchors := np.full((5, 3), np.nan), query)
        assert solved.all()
        assert_close(got[0], getattr(exact, query)())
        assert_anchors(anchors, x, bounds)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (5, 2), (16, 9), (17, 17), (64, 40), (300, 16)])
def test_a_row_alone_takes_sixteen_strands(n, k):
    x, anchors = normal((1, n), 5), np.empty((1, 3))
    table = ci.potential_table(ci.at_most(k), n) + normal(n + 1)
    exact = Recursion(x[0], table)
    for query, assert_close in ("marginals", assert_probabilities), ("messages", assert_logs):
        solved, got = by_route("lockstep", x, table, query=query, is_alone=True)
        assert solved.all()
        assert_close(got[0], getattr(exact, query)())
    assert by_route("lockstep", x, table, anchors, "messages", is_alone=True)[0].all()
    assert_anchors(anchors, x, table)


@pytest.mark.parametrize("n", [128, 500, 1000])
@pytest.mark.parametrize("k", [2, 4, 12])
def test_the_rounding_of_tied_units_does_not_add_up_in_log_z(n, k):
    rng = np.random.default_rng(0)
    is_on = rng.permuted(np.tile(np.arange(n) < k, (100, 1)), axis=1)
    x = np.where(is_on, 0, -rng.uniform(4, 20, (100, 1))).astype(np.float32)
    d, exact = ci.Cardinality(x, ci.exactly(k)), chain(x, ci.exactly(k))
    assert_logs(d.log_partition(), exact.log_partition())
    assert_logs(d.log_prob(is_on), exact.log_prob(is_on))
    assert_probabilities(d.marginals(), exact.marginals())


def test_lockstep_leaves_a_message_that_underflow_would_spoil():
    x = normal((2, 8))
    x[1, 0] += 700
    assert by_route("lockstep", x, ci.exactly(1))[0].all()
    assert by_route("lockstep", x, ci.exactly(1), query="messages")[0].tolist() == [True, False]


@DTYPES
def test_selection_takes_bounds_with_ties_and_fixed_units(dtype):
    x, high = normal((40, 30), dtype=dtype).round(), np.arange(40) % 31
    x[::3, :4], x[1::4, 4:9] = np.inf, -np.inf
    bounds = ci.between(high // 2 * (high % 2), high)
    solved, got = by_route("selection", x, bounds, query="max_messages")
    assert (solved == (chain(x, bounds).log_partition() > -np.inf)).all()
    sorting = chain(x[solved], ci.potential_table(bounds, 30)[solved])
    np.testing.assert_array_equal(got[solved], sorting.max_messages())


def test_series_against_sixty_digits():
    x, bounds = normal((1, 300), 1), ci.at_most(90)
    solved, got = by_route("series", x, bounds)
    assert solved.all()
    assert_probabilities(got[0], Recursion(x[0], ci.potential_table(bounds, 300)).marginals())


@pytest.mark.parametrize("k", [300, 100_000, 999_700])
def test_float32_sums_do_not_drift_over_a_million_equal_units(k):
    solved, got = by_route("series", np.full((1, 10**6), 0.3, np.float32), ci.exactly(k))
    assert solved.all()
    np.testing.assert_allclose(got, k / 10**6, rtol=2e-6)


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize(("route", "k"), [("series", 100), ("lockstep", 10)])
def test_gradients_scale_with_the_cotangent(route, k, size):
    x, g = normal((1, 500), dtype=np.float32), normal((1, 500), 1, np.float32)[:, ::-1]
    solved, got = by_route(route, x, ci.at_most(k), g * np.float32(size), "logit_gradients")
    assert solved.all()
    assert_probabilities(got / np.float32(size), chain(x, ci.at_most(k)).marginals_vjp(g))


@DTYPES
def test_rows_of_every_route_share_a_batch_and_keep_their_bits(dtype):
    x, k = normal((9, 400), dtype=dtype), np.array([3, 150, 150] * 3)
    x[2::3] *= 200
    assert by_route("lockstep", x, ci.exactly(k))[0].tolist() == [True, False, False] * 3
    assert by_route("series", x, ci.exactly(k))[0].tolist() == [False, True, False] * 3
    together = ci.Cardinality(x, ci.exactly(k)).marginals()
    assert_probabilities(together, chain(x, ci.exactly(k)).marginals())
    for logits, count, want in zip(x, k, together, strict=True):
        np.testing.assert_array_equal(ci.Cardinality(logits, ci.exactly(count)).marginals(), want)


@DTYPES
@pytest.mark.parametrize("n", [24, 64])
def test_a_rows_bits_do_not_depend_on_its_neighbours_bounds(n, dtype):
    x, k = normal((n, n), dtype=dtype), np.arange(n)
    together = ci.Cardinality(x, ci.at_most(k)).marginals()
    for logits, count, want in zip(x, k, together, strict=True):
        np.testing.assert_array_equal(ci.Cardinality(logits, ci.at_most(count)).marginals(), want)


def assert_route_matches_the_chain(route, x, potential, queries):
    """The route must solve every row."""
    exact, g = chain(x, potential), np.cos(np.arange(x.size, dtype=x.dtype)).reshape(x.shape)
    g /= np.abs(g).sum(axis=1, keepdims=True) ** 0.5
    for query in queries:
        operand = g if query == "logit_gradients" else None
        solved, got = by_route(route, x, potential, operand, query)
        assert solved.all(), query
        if query == "anchors":
            assert_anchors(got, x, potential)
        elif query == "entropies":
            assert_logs(got[:, 0], exact.entropy())
        elif query == "messages":
            assert_logs(got, exact.messages())
        else:
            assert_probabilities(
                got, exact.marginals() if operand is None else exact.marginals_vjp(g)
            )


SUMS = "marginals", "logit_gradients", "anchors", "entropies"


@DTYPES
@pytest.mark.parametrize("n", [3, 6, 17, 150, 257, 700, 1100, 5001])
@pytest.mark.parametrize("shape", ["exactly", "at_most", "all_but", "concave"])
def test_flips_take_narrow_counts_in_every_layout(shape, n, dtype):
    x, k = normal((19, n), 5, dtype) + 7, 1 + np.arange(19) % min(n - 1, 18)
    potential = {
        "exactly": ci.exactly(k),
        "at_most": ci.at_most(k),
        "all_but": ci.at_least(n - k),
        "concave": -1.5 * (np.arange(n + 1) - k[:, None]) ** 2,
    }[shape]
    x = -x if shape == "all_but" else x
    assert_route_matches_the_chain("flips", x, potential, SUMS)
    solved, got = by_route("flips", x, potential, query="messages")
    assert solved.mean() > 0.7
    assert_logs(got[solved], chain(x, potential).messages()[solved])


@DTYPES
def test_flips_against_sixty_digits(dtype):
    x, bounds = normal((1, 300), 12, dtype), ci.exactly(120)
    exact = Recursion(x[0], ci.potential_table(bounds, 300))
    for query, assert_close in ("marginals", assert_probabilities), ("messages", assert_logs):
        solved, got = by_route("flips", x, bounds, query=query)
        assert solved.all()
        assert_close(got[0], getattr(exact, query)())


@DTYPES
def test_flips_take_fixed_units_and_masks(dtype):
    x = normal((20, 90), 3, dtype)
    x[:, :20], x[:, 20:30], x[:, 30:40] = np.inf, -np.inf, -1e30
    assert_route_matches_the_chain("flips", x, ci.exactly(26), SUMS)
    marginals = by_route("flips", x, ci.exactly(26))[1]
    assert (marginals[:, :20] == 1).all()
    assert (marginals[:, 20:40] == 0).all()


@pytest.mark.parametrize(("n", "k"), [(128, 20), (2000, 12), (10**6, 5)])
def test_float32_flips_do_not_drift_over_equal_units(n, k):
    solved, got = by_route("flips", np.full((1, n), 0.3, np.float32), ci.exactly(k))
    assert solved.all()
    np.testing.assert_allclose(got, k / n, rtol=3e-6)


def test_flips_leave_wide_counts_and_logits_too_large_to_steer():
    x = normal((3, 600), 10)
    x[1], x[2] = x[1] / 10, 1e17
    assert by_route("flips", x, ci.exactly(300))[0].tolist() == [True, False, False]


@DTYPES
def test_flips_pass_over_whole_tiles_of_wide_counts(dtype):
    x, is_narrow = normal((40, 600), 1, dtype), np.isin(np.arange(40), [13, 14, 30])
    x[is_narrow] *= 10
    solved, got = by_route("flips", x, ci.exactly(300))
    assert (solved == is_narrow).all()
    assert_probabilities(got[solved], chain(x[solved], ci.exactly(300)).marginals())


def test_flips_leave_a_message_whose_rounding_would_show():
    x = np.array([[3, 0, -1], [90, 0, -1]], np.float32)
    assert by_route("flips", x, ci.exactly(1), query="messages")[0].tolist() == [True, False]


@pytest.mark.parametrize("n", [2, 5, 8, 64, 100, 300, 1024])
def test_single_lockstep_takes_small_bounds(n):
    x, high = normal((19, n), 1, np.float32), 1 + np.arange(19) % min(12, n - 1)
    queries = "marginals", "logit_gradients", "messages"
    assert_route_matches_the_chain("single lockstep", x, ci.at_most(high), queries)
    assert_logs(
        ci.Cardinality(x, ci.at_most(high)).log_partition(),
        chain(x, ci.at_most(high)).log_partition(),
    )


def test_single_lockstep_leaves_wide_rows_and_reports_forced_units_exactly():
    x = normal((200, 16), 1, np.float32)
    x[:, 12:], x[0, 0] = -np.inf, 30
    solved, got = by_route("single lockstep", x, ci.exactly(12))
    assert not solved[0]
    assert solved[1:].all()
    assert (got[1:] == np.isfinite(x[1:])).all()


@DTYPES
@pytest.mark.parametrize(
    ("n", "high"),
    [(1, 1), (7, 7), (24, 24), (64, 64), (40, 9), (500, 12), (400, 400), (1100, 40), (9000, 64)],
)
def test_lockstep_gives_every_count(n, high, dtype):
    x = normal((19, n), 8 if n <= 64 else 2, dtype)
    x[::3, 1::4] = -np.inf
    table = ci.potential_table(ci.at_most(high), n) + normal((19, n + 1))
    solved, got = by_route("lockstep counts", x, table, query="log_pmfs")
    assert solved.all()
    assert_logs(got, chain(x, table).count_log_pmf())


def test_lockstep_leaves_counts_past_the_range_of_a_float():
    x = normal((4, 10))
    x[1, 0], x[2, 0], x[3, 0] = -1e30, -900, np.inf
    assert by_route("lockstep counts", x, None, query="log_pmfs")[0].tolist() == [
        True,
        False,
        False,
        False,
    ]
    assert_logs(ci.Cardinality(x).count_log_pmf(), chain(x, None).count_log_pmf())


@DTYPES
@pytest.mark.parametrize("bounds", [ci.at_most(100), ci.at_most(470), ci.between(520, 524), None])
def test_series_give_log_z_and_entropy(bounds, dtype):
    x = normal((6, 1003), dtype=dtype)
    x[1] += 0 if bounds is None else 500
    assert_logs(ci.Cardinality(x, bounds).log_partition(), chain(x, bounds).log_partition())
    assert by_route("series", x, bounds, query="anchors")[0].all()
    assert_route_matches_the_chain("series", x, bounds, ["entropies"])


def test_float32_log_z_is_right_where_its_parts_cancel():
    x, bounds = normal((3, 20_000), 1, np.float32), ci.exactly(5000)
    x -= (chain(x, bounds).log_partition()[:, None] / 5000).astype(np.float32)
    want = chain(x, bounds).log_partition()
    assert np.abs(want).max() < 1
    assert_logs(ci.Cardinality(x, bounds).log_partition(), want)


@DTYPES
@pytest.mark.parametrize("n", [150, 3000])
@pytest.mark.parametrize("curvature", [1e-6, 0.1, 50])
def test_a_concave_table_takes_one_window(curvature, n, dtype):
    """The workspace of a concave table has room for no more."""
    table = -curvature * (np.arange(n + 1) - n / 7) ** 2
    assert_route_matches_the_chain("fourier", normal((4, n), 2, dtype), table, (*SUMS, "messages"))


def test_fourier_leaves_a_table_whose_counts_no_tilt_reaches():
    x, table = normal((2, 3)).round(), np.array([0, -np.inf, -1, 0.5])
    x[1] += 1e13
    tables = np.stack([table, table - 1e13 * np.arange(4)])
    assert by_route("fourier", x, tables)[0].tolist() == [True, False]
    want = [Enumeration(*row).marginals() for row in zip(x, tables, strict=True)]
    assert_probabilities(ci.Cardinality(x, tables).marginals(), want)


def test_fourier_leaves_a_table_whose_window_is_not_accurate(monkeypatch):
    """No row is known to fail this last check, so the test asks for impossible digits."""
    x, table = normal((1, 6)), np.sin(np.arange(7.0) ** 2)
    with ways.calling(Kernel.interpret):
        assert by_route("fourier", x, table, query="anchors")[0].all()
        monkeypatch.setattr(scope, "_translated", functools.cache(scope._translated.__wrapped__))
        monkeypatch.setattr(cover, "tolerance", lambda *_: 1e-30)
        assert not by_route("fourier", x, table, query="anchors")[0].any()


def test_routes_are_ordered_by_the_cost_of_each_row():
    def first(n, k, itemsize=4):
        step = route_order("marginals", n, k, k, FLAT, itemsize, n)[0]
        name = next(r.name for r in ROUTES if r.solvers.get("marginals") is step.solver)
        return "single " * (step.scratch_type is np.float32) + name

    assert first(256, 8) == first(224, 8) == "single lockstep"
    assert first(256, 8, itemsize=8) == "lockstep"
    assert first(65536, 8) == "flips"
    assert first(256, 64) == "series"
    for n in 100, 1000, 100_000:
        kernels = [
            step.solver.kernel for step in route_order("marginals", n, n // 3, n // 3, FLAT, 8, n)
        ]
        assert [kernel.__module__.split(".")[2] for kernel in kernels] == [
            "series",
            "flips",
            "fourier",
        ]


@DTYPES
def test_a_tilt_that_is_kept_changes_no_result(dtype):
    x = np.random.default_rng(0).exponential(3, (30, 800)).astype(dtype)
    used, fresh = (ci.Cardinality(x, ci.exactly(200)) for _ in range(2))
    marginals = used.marginals()
    assert np.isfinite(used._engine._shifts).all()
    np.testing.assert_array_equal(used.sample(3, rng=0), fresh.sample(3, rng=0))
    np.testing.assert_array_equal(used.marginals(), marginals)


@pytest.mark.parametrize("route", ["single lockstep", "flips"])
def test_subnormal_numbers_are_back_after_a_route(route):
    assert by_route(route, normal((3, 50), 1, np.float32), ci.exactly(3))[0].all()
    assert np.float32(1e-30) * np.float32(1e-10) > 0
