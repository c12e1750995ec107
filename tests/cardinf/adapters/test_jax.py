"""`cardinf.jax`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import cardinf as ci
from cardinf.jax import Cardinality
from tests.cardinf.adapters import cases
from tests.cardinf.adapters.cases import (
    BAD_ROWS,
    DIFFERENTIABLE,
    LOGITS,
    POTENTIALS,
    QUERIES,
    TABLE,
)
from tests.checks import assert_follows, assert_logs, assert_probabilities
from tests.oracle import Enumeration

TWO = ci.exactly(2)


@pytest.fixture(autouse=True)
def _float64():
    """For the whole process, since callbacks run on other threads."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def function(name):
    return lambda x, f: QUERIES[name](Cardinality(x, f), Cardinality)


@pytest.mark.parametrize("potential", POTENTIALS.values(), ids=POTENTIALS)
def test_queries_match_numpy_under_jit(potential):
    got = jax.jit(lambda x: {name: function(name)(x, potential) for name in QUERIES})(LOGITS)
    for name, query in QUERIES.items():
        assert_logs(np.asarray(got[name]), query(ci.Cardinality(LOGITS, potential), ci.Cardinality))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    is_scalar = name not in ("marginals", "log_marginals", "count_log_pmf")
    modes = ["rev", "fwd"] if is_scalar else ["rev"]
    check_grads(jax.jit(function(name)), (LOGITS[:, :1], TABLE[:2]), 1, modes)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_vmap_of_grad(name):
    gradient = jax.grad(lambda x, f: jnp.sum(function(name)(x, f) ** 2), (0, 1))
    got = jax.jit(jax.vmap(gradient, (1, 0)))(LOGITS[0].T, TABLE)
    for mapped, batched in zip(got, jax.jit(gradient)(LOGITS[0], TABLE), strict=True):
        np.testing.assert_allclose(mapped, batched, atol=1e-12)


def test_second_derivatives_in_reverse_mode():
    check_grads(jax.jit(function("log_partition")), (LOGITS[0, :2], TABLE[0]), 2, ["rev"])
    hessian = jax.jacrev(jax.grad(function("log_partition")))(LOGITS[0, 0], TABLE[0])
    np.testing.assert_allclose(hessian, Enumeration(LOGITS[0, 0], TABLE[0]).covariance())


def test_what_is_unsupported_raises():
    x = jnp.array(LOGITS[0, 0])
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jacfwd(lambda x: Cardinality(x, TWO).marginals())(x)
    with pytest.raises(NotImplementedError, match="messages has no gradient"):
        jax.grad(lambda x: Cardinality(x, TWO).messages()[0])(x)
    with pytest.raises(NotImplementedError, match="a higher one"):
        jax.jacrev(jax.jacrev(lambda x: Cardinality(x, TWO).marginals()))(x)


@pytest.mark.parametrize("mask", [-np.inf, -1e30])
def test_gradients_under_masks_in_the_default_precision(mask):
    jax.config.update("jax_enable_x64", False)
    logits, table = np.array([0.5, mask, -1, 2, 0]), np.array([mask, 1, 0.5, -1, mask, 0])
    gradients = jax.grad(function("entropy"), (0, 1))(jnp.array(logits), jnp.array(table))
    for got, want in zip(gradients, cases.entropy_gradients(logits, table), strict=True):
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, want, atol=1e-6)
    assert Cardinality(jnp.ones(3, jnp.bfloat16), ci.at_least(1)).marginals().dtype == jnp.bfloat16


def test_draws_follow_the_law_and_the_key():
    d, keys = Cardinality(LOGITS[0], TABLE), jax.random.split(jax.random.key(0), 3)
    draws = jax.jit(lambda d, key: d.sample(key, 5000))(d, keys[0])
    assert draws.shape == (5000, 3, 5)
    numbers = np.asarray(draws[:, 1]) @ [16, 8, 4, 2, 1]
    assert_follows(numbers, Enumeration(LOGITS[0, 1], TABLE[1]).probs)
    mapped = jax.vmap(lambda key: d.sample(key, (9, 2)))(keys)
    np.testing.assert_array_equal(mapped, [d.sample(key, (9, 2)) for key in keys])
    assert not np.array_equal(mapped[0], mapped[1])


def test_straight_through_draws_have_the_gradient_of_the_marginals():
    def loss(x):
        return Cardinality(x, TWO).sample_straight_through(jax.random.key(0)) @ cases.COTANGENT

    want = ci.Cardinality(LOGITS[0, 0], TWO).marginals_vjp(cases.COTANGENT)
    np.testing.assert_allclose(jax.grad(loss)(LOGITS[0, 0]), want)


@pytest.mark.parametrize("name", ["log_partition", "marginals", "entropy"])
def test_bad_rows_stay_apart(name):
    value, pull = jax.vjp(jax.jit(lambda x: function(name)(x, TWO)), BAD_ROWS)
    (gradient,) = pull(jnp.ones_like(value))
    assert_logs(np.asarray(value[0]), QUERIES[name](ci.Cardinality(BAD_ROWS[0], TWO), None))
    assert np.all(value[1] == (-np.inf if name == "log_partition" else 0))
    assert np.isfinite(gradient[0]).all()
    assert np.all(gradient[1] == 0)
    assert np.isnan(value[2]).all()


def test_the_log_of_a_tiny_marginal_has_its_gradient():
    x, bounds, want = cases.rare_unit()
    got = jax.jit(jax.grad(lambda x: Cardinality(x, bounds).log_marginals()[0]))(jnp.asarray(x))
    assert_probabilities(np.asarray(got), want)
