"""A graph's log Z in JAX, against its derivatives of a sum over all the states."""

import copy
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cardinf as ci
from cardinf.jax import log_partition
from tests.cardinf.adapters import graphs
from tests.cardinf.adapters.graphs import GRAPH, HANDLES, SHAPES, by_handle

ours = partial(log_partition, GRAPH)


def parameters(case="plain", dtype=jnp.float32):
    return by_handle(jnp.asarray(x, dtype) for x in graphs.values(case))


def enumerated(given, evidence=None):
    scores = graphs.scores(jnp, *(given[handle] for handle in HANDLES))
    if evidence:
        scores = jnp.where(evidence["b"][..., None] == graphs.B, scores, -jnp.inf)
    return jax.nn.logsumexp(scores, -1)


def assert_same(result, expected):
    jax.tree.map(partial(assert_allclose, rtol=1e-5, atol=1e-5, strict=True), result, expected)


def with_gradient(f):
    def run(given, *rest):
        value, pull_back = jax.vjp(lambda p: f(p, *rest), given)
        return value, pull_back(jnp.linspace(-1, 2, value.size).reshape(value.shape))

    return run


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("case", SHAPES)
def test_values_and_gradients(case, wrap):
    given = parameters(case)
    assert_same(wrap(with_gradient(ours))(given), jax.jit(with_gradient(enumerated))(given))


@pytest.mark.slow
def test_forward_mode():
    given = parameters("repeats")
    assert_same(*(jax.jit(jax.jacfwd(f))(given) for f in (ours, enumerated)))


@pytest.mark.parametrize("is_inside", [False, True])
def test_vmap_over_parameters_and_evidence(is_inside):
    given, evidence = parameters("repeats"), {"b": jnp.array([0, 2, 1])}
    given[HANDLES[4]] = jnp.linspace(-1, 1, 18).reshape(2, 3, 3)
    axes = dict.fromkeys(HANDLES) | {HANDLES[4]: 2}, 0

    def mapped(f):
        return with_gradient(jax.vmap(f, axes)) if is_inside else jax.vmap(with_gradient(f), axes)

    assert_same(*(jax.jit(mapped(f))(given, evidence) for f in (ours, enumerated)))


def test_constants_make_batches_under_jit():
    given, bounds, b = parameters(), ci.at_most([1, 2, 4]), np.array([[0], [2]])
    result = jax.jit(lambda p: ours(p | {HANDLES[5]: bounds}, {"b": b}))(given)
    table = jnp.asarray(ci.potential_table(bounds, 4))
    assert_same(result, enumerated(given | {HANDLES[5]: table}, {"b": b}))


def test_a_traced_call_keeps_the_graph_as_it_was():
    g, given = copy.copy(GRAPH), parameters()
    before = (compiled := jax.jit(partial(log_partition, g)))(given)
    g.add_variables(["w"])
    assert compiled(given) == before


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_dtypes_are_kept(dtype):
    given = parameters(dtype=dtype)
    found = jax.jit(jax.value_and_grad(ours))(given)
    wide = jax.jit(jax.value_and_grad(enumerated))(jax.tree.map(jnp.float32, given))
    for result, expected in zip(*map(jax.tree.leaves, (found, wide)), strict=True):
        assert result.dtype == dtype
        assert_allclose(np.float32(result), expected, rtol=float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("second", [jax.hessian, lambda f: jax.jacrev(jax.jit(jax.grad(f)))])
def test_second_derivatives_raise(second):
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        second(ours)(parameters())


def test_bad_rows_stay_apart():
    given, count = parameters(), HANDLES[5]
    rows = jnp.tile(given[count], (3, 1)).at[1].set(-jnp.inf).at[2, 0].set(jnp.nan)
    value, (gradient,) = jax.jit(with_gradient(ours))(given | {count: rows})
    expected, (expected_gradient,) = jax.jit(with_gradient(enumerated))(given)
    assert_allclose(value, [expected, -np.inf, np.nan], rtol=1e-6)
    by_row = [expected_gradient[count], np.full(5, np.nan), np.full(5, np.nan)]
    assert_allclose(gradient[count], by_row, atol=1e-6)


def test_shapes_are_checked_while_tracing():
    with pytest.raises(ValueError, match="needs 5 entries"):
        jax.jit(ours)({HANDLES[5]: jnp.zeros(4)})


def test_an_impossible_case_has_no_silent_gradient():
    given = parameters() | {HANDLES[5]: jnp.full(5, -jnp.inf)}
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        value, gradient = jax.value_and_grad(ours)(given)
    assert value == -np.inf
    assert all(np.isnan(each).all() for each in gradient.values())
