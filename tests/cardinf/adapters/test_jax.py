"""`cardinf.jax`."""

import itertools
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import cardinf as ci
from cardinf.jax import Cardinality, _routes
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

pytestmark = pytest.mark.slow
TWO = ci.exactly(2)


@pytest.fixture(autouse=True)
def _float64():
    """For the whole process, since callbacks run on other threads."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def function(name, method="auto"):
    return lambda x, f: QUERIES[name](Cardinality(x, f, method=method), Cardinality)


@pytest.mark.parametrize("potential", POTENTIALS.values(), ids=POTENTIALS)
def test_queries_match_numpy_under_jit(potential):
    got = jax.jit(lambda x: {name: function(name)(x, potential) for name in QUERIES})(LOGITS)
    for name, query in QUERIES.items():
        assert_logs(np.asarray(got[name]), query(ci.Cardinality(LOGITS, potential), ci.Cardinality))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    modes = (
        ["rev"] if name in ("log_marginals", "marginal_logits", "count_log_pmf") else ["rev", "fwd"]
    )
    check_grads(jax.jit(function(name)), (LOGITS[:, :1], TABLE[:2]), 1, modes)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_vmap_of_grad(name):
    gradient = jax.grad(lambda x, f: jnp.sum(function(name)(x, f) ** 2), (0, 1))
    got = jax.jit(jax.vmap(gradient, (1, 0)))(LOGITS[0].T, TABLE)
    for mapped, batched in zip(got, jax.jit(gradient)(LOGITS[0], TABLE), strict=True):
        np.testing.assert_allclose(mapped, batched, atol=1e-12)


@pytest.mark.parametrize("method", ["auto", "tensor"])
def test_second_derivatives_in_any_order_of_modes(method):
    for outer, inner in itertools.product([jax.jacfwd, jax.jacrev], repeat=2):
        second = jax.jit(outer(inner(function("log_partition", method), (0, 1)), (0, 1)))
        got = np.block([list(row) for row in second(LOGITS[0, 0], TABLE[0])])
        np.testing.assert_allclose(got, cases.hessian(LOGITS[0, 0], TABLE[0]), atol=1e-12)


def test_what_is_unsupported_raises():
    x = jnp.array(LOGITS[0, 0])
    with pytest.raises(NotImplementedError, match="forward-mode"):
        jax.jacfwd(lambda x: Cardinality(x, TWO).log_marginals())(x)
    with pytest.raises(ValueError, match="does not cover messages"):
        jax.make_jaxpr(function("messages", "tensor"))(x, TABLE[0])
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


@pytest.mark.parametrize("method", ["auto", "tensor"])
def test_draws_follow_the_law_and_the_key(method):
    d, keys = Cardinality(LOGITS[0], TABLE, method=method), jax.random.split(jax.random.key(0), 3)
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


@pytest.mark.parametrize(("name", "method"), cases.by_route(DIFFERENTIABLE))
def test_bad_rows_stay_apart(name, method):
    value, pull = jax.vjp(jax.jit(lambda x: function(name, method)(x, TWO)), BAD_ROWS)
    (gradient,) = pull(jnp.ones_like(value))
    assert_logs(
        np.asarray(value[0]), QUERIES[name](ci.Cardinality(BAD_ROWS[0], TWO), ci.Cardinality)
    )
    np.testing.assert_array_equal(value[1], -np.inf if name == "log_partition" else np.nan)
    assert np.isfinite(gradient[0]).all()
    assert np.isnan(gradient[1]).all()
    assert np.isnan(value[2]).all()


def test_the_log_of_a_tiny_marginal_has_its_gradient():
    x, bounds, want = cases.rare_unit()
    got = jax.jit(jax.grad(lambda x: Cardinality(x, bounds).log_marginals()[0]))(jnp.asarray(x))
    assert_probabilities(np.asarray(got), want)


def loss(x, k, method="auto"):
    d = Cardinality(x, ci.at_most(k), method=method)
    return jnp.sum(d.marginals() ** 2) + d.count_log_prob(ci.at_least(1)).sum()


def test_the_tensor_route_has_no_callback_and_gives_the_same_answers():
    jax.config.update("jax_enable_x64", False)
    x, k = jnp.array(LOGITS[0]).at[0, 0].set(-np.inf), jnp.array([1, 2, 3])
    lowered = jax.jit(jax.value_and_grad(loss), static_argnums=2).lower(x, k, "tensor")
    assert "callback" not in lowered.as_text()
    want = jax.value_and_grad(loss)(x, [1, 2, 3])
    for got, each in zip(lowered.compile()(x, k), want, strict=True):
        np.testing.assert_allclose(got, each, atol=1e-5)


@pytest.mark.parametrize("potential", [TWO, ci.potential_table(TWO, 5)], ids=["bounds", "table"])
def test_the_tensor_route_keeps_bad_rows_apart_across_blocks(potential, monkeypatch):
    monkeypatch.setattr(_routes, "_LEAST_BLOCK", 1)
    got, want = (
        jax.jit(partial(function("marginals", m), f=potential))(BAD_ROWS)
        for m in ("tensor", "auto")
    )
    np.testing.assert_allclose(got, want, atol=1e-12)


def test_rows_in_blocks_get_draws_of_their_own(monkeypatch):
    monkeypatch.setattr(_routes, "_LEAST_BLOCK", 1)
    draws = Cardinality(np.zeros((4800, 4)), ci.exactly(1), method="tensor").sample(
        jax.random.key(0)
    )
    assert_follows(np.argmax(draws, axis=1), np.full(4, 0.25))


def test_it_exports_for_any_batch_by_default():
    jax.config.update("jax_enable_x64", False)
    gradient = jax.jit(jax.grad(lambda x: jnp.sum(Cardinality(x, TWO).marginals() ** 2)))
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 5"), np.float32)
    exported = jax.export.export(gradient, platforms=["cpu", "cuda", "tpu"])(rows)
    np.testing.assert_allclose(exported.call(x := jnp.array(LOGITS[0])), gradient(x), atol=1e-6)


def test_losses_and_their_gradients_export_without_a_callback():
    def losses(x):
        d = Cardinality(x, TWO)
        terms = d.entropy(), d.kl_divergence(Cardinality(2 * x)), d.marginal_logits()[..., 0]
        return sum(terms).sum()

    jax.config.update("jax_enable_x64", False)
    function, x = jax.jit(jax.value_and_grad(losses)), jnp.array(LOGITS[0])
    exported = jax.export.export(function, platforms=["cpu", "cuda"])(x)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), exported.call(x), function(x))


def test_calls_outside_jit_compile_once(caplog):
    d = Cardinality(np.zeros((4, 8)), TWO)
    for is_watched in False, True:
        with jax.log_compiles(is_watched):
            jax.grad(lambda x: Cardinality(x, TWO).marginals()[0, 0])(d.logits)
    assert "Compiling" not in caplog.text


def test_masks_make_no_nan_on_the_way():
    def everything(x):
        d = Cardinality(x, ci.at_most(2))
        terms = d.entropy(), d.kl_divergence(Cardinality(2 * x)), d.log_marginals()[1]
        return loss(x, 2) + sum(terms) + d.log_prob(d.mode()) + d.count_log_pmf()[1]

    with jax.debug_nans(True):
        assert np.isfinite(jax.grad(everything)(np.array([-np.inf, 0, 1, 2]))).all()


def test_an_unused_higher_derivative_is_no_error():
    def outer(x):
        return x @ jax.lax.stop_gradient(jax.grad(loss)(x, 2))

    np.testing.assert_allclose(jax.grad(outer)(LOGITS[0, 0]), jax.grad(loss)(LOGITS[0, 0], 2))


def test_the_gradient_in_probabilities():
    def chance(p):
        return jnp.exp(Cardinality.from_probabilities(p).count_log_prob(ci.exactly(1)))

    got = jax.jit(jax.vmap(jax.grad(chance)))(np.array([[0, 0.3, 1], [0.1, 0.5, 0.9]]))
    np.testing.assert_allclose(got, [[-0.7, -1, 0.4], [-0.45, -0.73, -0.05]])


@pytest.mark.parametrize("name", sorted(set(QUERIES) - {"log_partition", "kl to"}))
def test_an_impossible_row_raises_when_it_is_known(name):
    with pytest.raises(ci.InfeasibleError, match="row 1"):
        function(name)(BAD_ROWS, TWO)


def test_only_an_impossible_row_raises():
    d = Cardinality(jnp.zeros(4), ci.exactly(5), method="tensor")
    assert d.log_partition() == -np.inf
    for query in d.marginals, partial(d.sample, jax.random.key(0)):
        with pytest.raises(ci.InfeasibleError):
            query()
    with pytest.raises(ci.InfeasibleError):
        Cardinality(jnp.zeros(4)).kl_divergence(d)
    assert np.isnan(Cardinality(BAD_ROWS[2], TWO).marginals()).all()
    impossible = jax.grad(lambda x: Cardinality(x, TWO).count_log_prob(ci.exactly(3)))
    assert not impossible(jnp.zeros(4)).any()


@pytest.mark.parametrize("method", ["auto", "tensor"])
def test_float_bounds_are_read_as_in_numpy(method):
    def chance(x, p):
        return Cardinality(x, method=method).count_log_prob(ci.exactly(p * 100))

    jax.config.update("jax_enable_x64", False)
    x, p = jnp.zeros(100), jnp.array([0.15, 0.155])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(chance), (None, 0)))(x, p)
    np.testing.assert_allclose(values, [-29.24, np.nan], atol=0.01)
    np.testing.assert_allclose(gradients[:, 0], [-0.35, np.nan], atol=1e-5)
    assert chance(x, p[0]) == values[0]
    for dtype in jnp.float32, jnp.bfloat16:
        with pytest.raises(ValueError, match="whole number"):
            chance(x, p[1].astype(dtype))


@pytest.mark.parametrize("method", ["auto", "tensor"])
def test_the_marginals_pass_gradients_as_a_sigmoid_does(method):
    def log_marginal(x, unit):
        return jnp.log(Cardinality(x, TWO, method=method).marginals()[unit])

    jax.config.update("jax_enable_x64", False)
    gradient, x = jax.jit(jax.grad(log_marginal)), jnp.array([14.2, 12.6, -3.4, -2.2])
    np.testing.assert_allclose(gradient(x, 2), [-0.168, -0.832, 1, 0], atol=1e-3)
    assert gradient(x, 0).any()
    assert not gradient(x.astype(jnp.bfloat16), 0).any()


@pytest.mark.parametrize("method", ["auto", "tensor"])
@pytest.mark.parametrize("is_table", [False, True])
def test_strict_promotion_changes_nothing(is_table, method):
    def loss(p, f, k):
        d = Cardinality.from_probabilities(p, f if is_table else ci.between(1, k), method=method)
        draws = d.sample_straight_through(jax.random.key(0), 2)
        terms = [d.marginals() ** 2, d.log_prob(d.mode()), d.count_log_prob(ci.at_most(k)), draws]
        if method == "auto":
            terms += [d.entropy(), d.kl_divergence(Cardinality(p[0])), d.marginal_logits()]
        return sum(term.sum() for term in terms)

    jax.config.update("jax_enable_x64", False)
    arguments = jax.nn.sigmoid(jnp.array(LOGITS[0])), jnp.array(TABLE[0]), jnp.array([2.0, 3, 4])
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        got = jax.jit(jax.value_and_grad(loss))(*arguments)
    want = jax.jit(jax.value_and_grad(partial(loss)))(*arguments)
    jax.tree.map(np.testing.assert_allclose, got, want)


SHARDED = """
import jax, numpy as np, cardinf as ci
from jax.sharding import PartitionSpec as P
from cardinf.graph import FactorGraph
from cardinf.jax import Cardinality, log_partition

jax.config.update("jax_num_cpu_devices", 2)
g = FactorGraph()
units = g.add_variables(range(3))
count = g.add_cardinality(range(3), np.zeros(4))

def loss(x, f):
    return (Cardinality(x, f).marginals() ** 2).sum(-1) + log_partition(g, {units: x, count: f})

mesh = jax.sharding.Mesh(jax.devices(), "rows")
sharded = jax.shard_map(loss, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
x, f = np.arange(12.0).reshape(4, 3) % 5, np.array([0.0, 1, -1, -4])
got, want = (jax.jit(jax.grad(lambda *a: h(*a).sum(), (0, 1)))(x, f) for h in (sharded, loss))
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), got, want)
"""


def test_gradients_under_shard_map():
    """In a process of its own, which can still be given two devices."""
    subprocess.run([sys.executable, "-c", SHARDED], check=True)
