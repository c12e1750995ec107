"""Shapes, input forms, immutability and errors of `Cardinality`."""

import copy
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import cardinf as ci
from tests.checks import assert_logs, assert_probabilities

QUERIES = {
    "log_partition": lambda d: d.log_partition(),
    "marginals": lambda d: d.marginals(),
    "messages": lambda d: d.messages(),
    "max_messages": lambda d: d.max_messages(),
    "count_log_pmf": lambda d: d.count_log_pmf(),
    "count_log_prob": lambda d: d.count_log_prob(ci.at_most(1)),
    "count_log_prob_of_table": lambda d: d.count_log_prob(np.arange(d.event_shape[0] + 1) % 2 == 0),
    "mode": lambda d: d.mode(),
    "log_prob": lambda d: d.log_prob(np.arange(d.event_shape[0]) == 0),
    "entropy": lambda d: d.entropy(),
    "kl_divergence": lambda d: d.kl_divergence(
        ci.Cardinality(np.ones(d.event_shape, d.logits.dtype))
    ),
    "covariance": lambda d: d.covariance(),
    "logit_gradient": lambda d: d.marginals_vjp(np.arange(d.event_shape[0])),
    "potential_gradient": lambda d: d.marginals_vjp(np.arange(d.event_shape[0]), wrt="potential"),
    "finite_difference": lambda d: d.marginals_vjp(
        np.arange(d.event_shape[0]), scheme="finite_difference"
    ),
}
every_query = pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
LOGITS = np.random.default_rng(0).integers(-3, 4, (3, 5)).astype(np.float64)
D = ci.Cardinality(LOGITS, ci.at_most(2))


@every_query
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_batch_is_its_rows(query, dtype, method):
    logits, k = LOGITS.astype(dtype)[:, None], np.array([1, 3])
    tables = np.random.default_rng(1).normal(size=(2, 6))
    for potential, parts in (ci.at_most(k), [ci.at_most(1), ci.at_most(3)]), (tables, tables):
        d = ci.Cardinality(logits, potential, method=method)
        assert (d.batch_shape, d.event_shape, query(d).dtype) == ((3, 2), (5,), dtype)
        want = [
            [query(ci.Cardinality(x[0], part, method=method)) for part in parts] for x in logits
        ]
        assert_array_equal(query(d), want)


@every_query
@pytest.mark.parametrize("shape", [(0, 4), (2, 0, 4), (0, 0), (2, 0)])
def test_empty_axes(query, shape, method):
    one_row = query(ci.Cardinality(np.zeros(shape[-1])))
    for potential in ci.at_most(1), np.zeros((*shape[:-1], shape[-1] + 1)):
        d = ci.Cardinality(np.zeros(shape), potential, method=method)
        assert query(d).shape == shape[:-1] + one_row.shape
        assert d.sample(2).shape == (2, *shape)


def test_arguments_broadcast_against_the_batch(method):
    d = ci.Cardinality(LOGITS, ci.at_most(2), method=method)
    states, cotangents = d.sample(4, rng=0)[:, :1], np.eye(5)[:, None]
    assert_array_equal(d.log_prob(states), [d.log_prob(state) for state in states])
    assert_probabilities(d.marginals_vjp(cotangents).swapaxes(0, 1), d.covariance())
    assert_array_equal(d.marginals_vjp(2.0), d.marginals_vjp(np.full(5, 2.0)))
    assert_logs(d.count_log_prob(ci.exactly(np.arange(6)[:, None])).T, d.count_log_pmf())
    assert_logs(d.count_log_prob(np.eye(6, dtype=bool)[:, None]).T, d.count_log_pmf())
    divergences = d.kl_divergence(ci.Cardinality(LOGITS[:, None], ci.at_most(2)))
    assert_logs(divergences.diagonal(), np.zeros(3))
    assert (divergences + np.eye(3) > 0.1).all()


@pytest.mark.parametrize(
    "index", [[3, 0, 3], [-1], np.arange(5) > 2, slice(1, 4), [], np.uint8([4, 2])]
)
def test_covariance_of_some_units(method, index):
    units = np.arange(5)[index]
    got = ci.Cardinality(LOGITS, ci.at_most(2), method=method).covariance(index)
    assert_probabilities(got, D.covariance()[:, units][:, :, units])
    assert_array_equal(got, got.swapaxes(1, 2))


def test_finite_difference_takes_the_given_step():
    g = np.arange(5.0)
    ahead, behind = (ci.Cardinality(LOGITS + e * g, D.potential).marginals() for e in (0.1, -0.1))
    assert_probabilities(
        D.marginals_vjp(g, scheme="finite_difference", step=0.1), (ahead - behind) / 0.2
    )


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_finite_difference_scales_its_step(scale):
    d, g = ci.Cardinality([0.5, -1, 2, -1e30, np.inf], ci.at_most(3)), np.arange(5.0) * scale
    np.testing.assert_allclose(
        d.marginals_vjp(g, scheme="finite_difference"), d.marginals_vjp(g), rtol=1e-8
    )


def test_forced_units_are_exactly_zero_or_one(method):
    assert_array_equal(ci.Cardinality(LOGITS, ci.exactly(0), method=method).marginals(), 0)
    assert_array_equal(ci.Cardinality(LOGITS, ci.at_least(5), method=method).marginals(), 1)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.int8),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.longdouble),
        lambda x: x.astype(object),
        lambda x: np.broadcast_to(x, x.shape),
        pd.DataFrame,
        lambda x: pd.DataFrame(x).convert_dtypes(),
        sparse.csr_array,
        sparse.coo_matrix,
    ],
)
def test_other_forms_give_the_same_answer(form):
    table = np.arange(18.0).reshape(3, 6) % 4
    d, clean = ci.Cardinality(form(LOGITS), form(table)), ci.Cardinality(LOGITS, table)
    assert_array_equal(d.marginals(), clean.marginals(), strict=True)
    assert_array_equal(d.marginals_vjp(form(LOGITS)), clean.marginals_vjp(LOGITS), strict=True)
    assert_array_equal(d.log_prob(form(clean.mode())), clean.log_prob(clean.mode()), strict=True)


def test_big_endian_float32_stays_float32():
    assert ci.Cardinality(LOGITS.astype(">f4")).marginals().dtype == np.float32


def test_inputs_are_copied_and_results_are_fresh():
    logits, table = LOGITS.copy(), np.arange(6.0)
    d = ci.Cardinality(logits, table)
    before = d.marginals().copy()
    logits[:], table[:], d.marginals()[:] = 0, 0, 0
    assert_array_equal(d.marginals(), before)
    for array in d.logits, d.potential:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    for name in "logits", "potential", "batch_shape", "event_shape":
        with pytest.raises(AttributeError):
            setattr(d, name, None)


def test_a_callable_is_called_once_with_float_counts():
    calls = []
    d = ci.Cardinality(LOGITS, lambda counts: calls.append(counts.copy()) or -counts)
    assert_probabilities(d.marginals(), ci.Cardinality(LOGITS - 1).marginals())
    assert_array_equal(calls, [np.arange(6.0)], strict=True)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))])
def test_copies_answer_alike(duplicate):
    d = ci.Cardinality(LOGITS, lambda counts: -(counts**2), method="chain")
    assert_array_equal(duplicate(d).sample(9, rng=0), d.sample(9, rng=0))
    assert not duplicate(d).logits.flags.writeable


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ci.Cardinality([[0, 1], [np.nan, 0]]),
            r"logits contain NaN, first at \(1, 0\).*-inf",
        ),
        (lambda: ci.Cardinality(1.0), "logits needs a last axis"),
        (lambda: ci.Cardinality([[0, 1], [2]]), "logits must be a rectangular.*padded with -inf"),
        (lambda: ci.Cardinality(["1", "2"]), "logits must hold real numbers"),
        (lambda: ci.Cardinality([1j]), "logits must hold real numbers"),
        (lambda: ci.Cardinality(np.ma.masked_less(LOGITS, 0)), "logits is a masked array.*filled"),
        (lambda: ci.Cardinality(LOGITS, np.ma.zeros(6)), "potential is a masked array"),
        (lambda: ci.Cardinality(LOGITS, 3), "potential is a bare number.*at_most"),
        (lambda: ci.Cardinality(LOGITS, np.zeros(5)), r"potential has length 5.*n \+ 1 = 6"),
        (
            lambda: ci.Cardinality(np.zeros(10), lambda c: c <= 3),
            "potential is a boolean table.*np.where",
        ),
        (lambda: ci.Cardinality([0], [0, np.inf]), r"potential holds \+inf at \(1,\)"),
        (lambda: ci.Cardinality([0], [np.nan, 0]), "potential holds NaN"),
        (
            lambda: ci.Cardinality(LOGITS, ci.at_most([1, 2])),
            r"logits \(3,\) and potential \(2,\) do not broadcast",
        ),
        (lambda: ci.Cardinality(LOGITS, method="fft"), "method must be 'auto' or 'chain'"),
        (lambda: ci.Cardinality.from_probabilities([0.5, 1.1]), r"p must lie in \[0, 1\]"),
        (lambda: ci.Cardinality.from_probabilities([np.nan]), "p must .* not be NaN"),
        (lambda: D.log_prob([0, 0.5, 0, 0, 0]), "h must hold only 0 and 1"),
        (lambda: D.log_prob([0, 1]), "h has shape"),
        (lambda: D.log_prob(np.zeros((2, 5))), "do not broadcast"),
        (lambda: D.count_log_prob(2), "event must be a Bounds"),
        (lambda: D.count_log_prob(np.zeros(6)), "event must be a Bounds"),
        (lambda: D.count_log_prob([True]), "event has length 1"),
        (lambda: D.kl_divergence(LOGITS), "other must be a Cardinality"),
        (lambda: D.kl_divergence(ci.Cardinality([0])), "other has 1 units"),
        (lambda: D.covariance([5]), "index must list units"),
        (lambda: D.covariance([0.5]), "index must list units"),
        (lambda: D.marginals_vjp([0, 0, np.inf, 0, 0]), "cotangent must be finite"),
        (lambda: D.marginals_vjp(LOGITS, wrt="f"), "wrt must be"),
        (
            lambda: D.marginals_vjp(LOGITS, wrt="potential", scheme="finite_difference"),
            "logits.* only",
        ),
        (lambda: D.marginals_vjp(LOGITS, scheme="finite_difference", step=0), "step must be"),
        (lambda: D.marginals_vjp(LOGITS, step=0.1), "step has no use"),
        (lambda: D.sample(-1), "shape must be"),
        (lambda: D.sample(1.5), "shape must be"),
        (lambda: D.sample(rng="seed"), "rng must be"),
        (lambda: D.mode(dtype=str), "dtype must be"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", [*sorted(set(QUERIES) - {"log_partition"}), "sample"])
def test_infeasible_rows_are_named(name, method):
    d = ci.Cardinality(np.zeros(3), ci.exactly([[1, 2], [4, -1]]), method=method)
    assert_array_equal(d.log_partition() == -np.inf, [[False, False], [True, True]])
    with pytest.raises(ci.InfeasibleError, match=r"row \(1, 0\) has no allowed state"):
        QUERIES.get(name, ci.Cardinality.sample)(d)


def test_an_infeasible_row_keeps_its_name_under_broadcasting():
    with pytest.raises(ci.InfeasibleError, match="row 1 has"):
        ci.Cardinality(np.zeros(3), ci.exactly([1, 4])).marginals_vjp(np.ones((5, 1, 3)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ci.Cardinality(np.broadcast_to(0.0, (10**7, 10**7))),
        lambda: ci.Cardinality(np.zeros(10**7)).covariance(),
        lambda: D.sample(10**15),
        lambda: D.log_prob(np.broadcast_to(0, (10**14, 1, 5))),
        lambda: ci.Cardinality(np.zeros((10**7, 1, 1)), np.zeros((10**7, 2))).marginals(),
        lambda: ci.potential_table(ci.at_most(3), 10**14),
    ],
)
def test_requests_beyond_memory_are_refused(call):
    with pytest.raises(ValueError, match="GiB of memory"):
        call()


def test_a_huge_fallback_is_refused():
    n = 300_000
    table = np.full(n + 1, -np.inf)
    table[[20, n]] = 0.0
    with pytest.raises(ValueError, match='method="chain"'):
        ci.Cardinality(np.r_[-5.0 * n, np.full(n - 1, 5.0)], table).messages()


def test_every_public_parameter_is_documented():
    methods = [
        getattr(ci.Cardinality, name) for name in vars(ci.Cardinality) if not name.startswith("_")
    ]
    for function in filter(callable, [*methods, *(getattr(ci, name) for name in ci.__all__)]):
        if function is not ci.InfeasibleError:
            for name in inspect.signature(function).parameters.keys() - {"self"}:
                assert name in function.__doc__, (function, name)
