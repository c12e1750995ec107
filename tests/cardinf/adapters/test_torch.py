"""`cardinf.torch`."""

import pickle

import numpy as np
import pyro
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import cardinf as ci
from cardinf.torch import Cardinality, CardinalityLayer
from tests.cardinf.adapters import cases
from tests.cardinf.adapters.cases import (
    BAD_ROWS,
    DIFFERENTIABLE,
    LOGITS,
    POTENTIALS,
    QUERIES,
    TABLE,
    by_route,
)
from tests.checks import assert_follows, assert_logs, assert_probabilities
from tests.oracle import Enumeration

TWO = ci.exactly(2)


@pytest.fixture(params=["auto", "tensor"])
def method(request):
    return request.param


def leaf(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def function(name, **options):
    return lambda x, f: QUERIES[name](Cardinality(x, f, **options), Cardinality)


def finite_sum(values):
    return torch.where(values.isfinite(), values, 0).square().sum()


@pytest.mark.parametrize("potential", POTENTIALS.values(), ids=POTENTIALS)
def test_queries_match_numpy(potential, method):
    for name in (name for name, own in by_route(QUERIES) if own == method):
        want = QUERIES[name](ci.Cardinality(LOGITS, potential), ci.Cardinality)
        assert_logs(function(name, method=method)(torch.tensor(LOGITS), potential).numpy(), want)


@pytest.mark.parametrize(("name", "method"), by_route(DIFFERENTIABLE))
def test_gradients(name, method):
    assert gradcheck(function(name, method=method), (leaf(LOGITS[:, :1]), leaf(TABLE[:2])))
    if name != "count_log_pmf":  # which is infinite outside the bounds
        assert gradcheck(
            lambda x: function(name, method=method)(x, ci.between(1, [2, 4])), leaf(LOGITS[0, :2])
        )


@pytest.mark.parametrize("name", ["log_partition", "log_prob", "count_log_prob"])
def test_second_derivatives(name, method):
    assert gradgradcheck(function(name, method=method), (leaf(LOGITS[0, :2]), leaf(TABLE[0])))


def test_the_hessian_is_the_covariance(method):
    x, v = torch.tensor(LOGITS[0, 0]), torch.tensor(cases.COTANGENT)
    want = Enumeration(LOGITS[0, 0], ci.potential_table(TWO, 5)).covariance()

    def log_z(x):
        return Cardinality(x, TWO, method=method).log_partition()

    np.testing.assert_allclose(torch.func.jacrev(torch.func.grad(log_z))(x), want, atol=1e-12)
    np.testing.assert_allclose(torch.autograd.functional.hvp(log_z, x, v)[1], want @ v.numpy())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mask", [-np.inf, -1e9, -1e30])
def test_gradients_under_masks(mask, dtype, method):
    logits, table = np.array([0.5, mask, -1, 2, 0]), np.array([mask, 1, 0.5, -1, mask, 0])
    for name in (name for name, own in by_route(DIFFERENTIABLE) if own == method):
        x, f = leaf(logits, dtype), leaf(table, dtype)
        value = function(name, method=method)(x, f)
        gradients = torch.autograd.grad(value[value.abs() < 1e6].sum(), (x, f))
        assert all(gradient.isfinite().all() for gradient in gradients), name
        if name == "entropy":
            for got, want in zip(gradients, cases.entropy_gradients(logits, table), strict=True):
                np.testing.assert_allclose(
                    got, want, atol=1e-6 if dtype == torch.float32 else 1e-12
                )


def test_the_gradient_of_a_count_deep_in_the_tail():
    x = leaf(np.linspace(-2, 2, 2000))
    want = ci.Cardinality(x.detach(), ci.exactly(3)).marginals() - x.detach().sigmoid().numpy()
    for value in Cardinality(x).count_log_prob(ci.exactly(3)), Cardinality(x).count_log_pmf()[3]:
        np.testing.assert_allclose(torch.autograd.grad(value, x)[0], want, atol=1e-10)


@pytest.mark.parametrize(("name", "method"), by_route(DIFFERENTIABLE))
def test_vmap_of_grad(name, method):
    x, f = leaf(LOGITS[0]), leaf(TABLE)
    want = torch.autograd.grad(finite_sum(function(name, method=method)(x, f)), (x, f))
    per_row = torch.func.grad(lambda x, f: finite_sum(function(name, method=method)(x, f)), (0, 1))
    torch.testing.assert_close(torch.vmap(per_row, (1, 0))(x.T, f), want)


def test_vmap_over_a_table_of_lower_rank(method):
    x, f = torch.tensor(LOGITS), torch.tensor(TABLE)
    got = torch.vmap(lambda f: Cardinality(x, f, method=method).marginals())(f)
    torch.testing.assert_close(got, Cardinality(x, f[:, None, None], method=method).marginals())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*should not be instantiated")  # torch's own tracer does
def test_compiles_to_one_graph():
    def loss(x, f):
        d, bounded = Cardinality(x, f), Cardinality(x, ci.at_most(2), validate_args=True)
        state = bounded.sample_straight_through()
        terms = d.log_partition(), d.entropy(), d.log_prob(state.detach()), bounded.kl_divergence(d)
        return (
            sum(terms).sum()
            + d.count_log_prob(ci.at_least(1)).sum()
            + (CardinalityLayer.forward(layer, x) * state).square().sum()
        )

    layer, results = CardinalityLayer(TWO), []
    for run in loss, torch.compile(loss, fullgraph=True, backend="aot_eager"):
        for rows in 3, 2:  # the second has symbolic shapes
            torch.manual_seed(0)
            x, f = leaf(LOGITS[0, :rows]), leaf(TABLE[0])
            results.append((value := run(x, f), *torch.autograd.grad(value, (x, f))))
    torch.testing.assert_close(results[2:], results[:2])


def test_what_is_unsupported_raises():
    x = leaf(LOGITS[0, 0])
    with pytest.raises(NotImplementedError, match="log_marginals has no forward-mode"):
        torch.func.jvp(lambda x: Cardinality(x, TWO).log_marginals(), (x,), (x,))
    with torch.no_grad(), pytest.raises(NotImplementedError):
        torch.func.jvp(lambda x: Cardinality(x, TWO).marginals_vjp(x), (x,), (x,))
    with pytest.raises(NotImplementedError, match="messages has no gradient"):
        Cardinality(x, TWO).messages().sum().backward()
    with pytest.raises(NotImplementedError, match="in the state"):
        Cardinality(x, TWO).log_prob(leaf(cases.STATE)).backward()
    for name in "marginals", "entropy", "count_log_pmf":
        (gradient,) = torch.autograd.grad(finite_sum(function(name)(x, TWO)), x, create_graph=True)
        with pytest.raises(NotImplementedError, match="a higher one"):
            gradient[0].backward()


def test_draws_follow_the_law_and_the_seed(method):
    d = Cardinality(torch.tensor(LOGITS[0]), torch.tensor(TABLE), method=method)
    torch.manual_seed(0)
    draws = d.sample((100, 50))
    assert draws.shape == (100, 50, 3, 5)
    numbers = draws[:, :, 1].reshape(-1, 5).numpy() @ [16, 8, 4, 2, 1]
    assert_follows(numbers, Enumeration(LOGITS[0, 1], TABLE[1]).probs)
    assert not torch.equal(draws, d.sample((100, 50)))
    torch.manual_seed(0)
    assert torch.equal(draws, d.sample((100, 50)))


@pytest.mark.parametrize(("randomness", "n_distinct"), [("same", 1), ("different", 4)])
def test_draws_under_vmap(randomness, n_distinct, method):
    draw = torch.vmap(
        lambda x: Cardinality(x, ci.exactly(20), method=method).sample(), randomness=randomness
    )
    assert len(draw(torch.zeros(4, 40)).unique(dim=0)) == n_distinct


def test_straight_through_draws_are_exact_with_the_gradient_of_the_marginals(method):
    x, g = leaf(LOGITS[0]), torch.tensor(cases.COTANGENT)
    draws = Cardinality(x, TWO, method=method).sample_straight_through((4,))
    assert set(draws.unique().tolist()) == {0, 1}
    assert torch.all(draws.sum(-1) == 2)
    (draws @ g).sum().backward()
    np.testing.assert_allclose(x.grad, 4 * ci.Cardinality(LOGITS[0], TWO).marginals_vjp(g))


@pytest.mark.parametrize(("name", "method"), by_route(DIFFERENTIABLE))
def test_bad_rows_stay_apart_without_validation(name, method):
    def lenient(x, f):
        return Cardinality(x, f, validate_args=False, method=method)

    x, alone = leaf(BAD_ROWS), leaf(BAD_ROWS[0])
    value, want = (QUERIES[name](lenient(each, TWO), lenient) for each in (x, alone))
    for result in value, want:
        result.backward(torch.ones_like(result))
    torch.testing.assert_close((value[0], x.grad[0]), (want, alone.grad))
    assert torch.all((value[1] == 0) | (value[1] == -np.inf))
    assert torch.all(x.grad[1] == 0)
    assert value[2].isnan().all()
    assert x.grad[2].isnan().all()


def test_an_overflowed_cotangent_gives_nan_for_a_loss_scaler_to_see(method):
    x = leaf(LOGITS[0, :2])
    Cardinality(x, TWO, method=method).marginals().backward(
        torch.tensor([[np.inf] * 5, [1.0, 0, 0, 0, 0]])
    )
    assert x.grad.isnan().all(dim=1).tolist() == [True, False]


@pytest.mark.parametrize(
    ("logits", "potential", "error", "message"),
    [
        (BAD_ROWS, TWO, ValueError, "NaN"),
        (BAD_ROWS[:2], TWO, ci.InfeasibleError, "row 1"),
        (LOGITS, torch.zeros(5), ValueError, "length 5"),
        (LOGITS, torch.zeros(6, dtype=torch.bool), ValueError, "boolean"),
        (LOGITS, torch.full((6,), np.inf), ValueError, r"\+inf"),
        (LOGITS, 2, ValueError, "bare number"),
        (LOGITS, ci.exactly([1, 2]), ValueError, "do not broadcast"),
        (0.5, None, ValueError, "last axis"),
    ],
)
def test_bad_input_raises_with_validation(logits, potential, error, message):
    with pytest.raises(error, match=message):
        Cardinality(torch.tensor(logits), potential, validate_args=True).marginals()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(dtype, method):
    x = leaf(LOGITS, dtype)
    marginals = Cardinality(x, leaf(TABLE, dtype), method=method).marginals()
    want = Cardinality(x.float(), leaf(TABLE, dtype).float(), method=method).marginals().to(dtype)
    assert torch.equal(marginals, want)
    assert torch.autograd.grad(marginals[..., 0].sum(), x)[0].dtype == dtype


def test_it_behaves_as_a_distribution():
    d = Cardinality(torch.tensor(LOGITS[0]), TWO)
    other = Cardinality.from_probabilities(torch.tensor([0.5, 0.5, 0.2, 0.9, 0.3]))
    assert torch.equal(torch.distributions.kl_divergence(d, other), d.kl_divergence(other))
    wider = pickle.loads(pickle.dumps(d)).expand((4, 3))
    assert (wider.batch_shape, wider.event_shape, wider.sample().shape) == ((4, 3), (5,), (4, 3, 5))
    torch.testing.assert_close(d.variance, d.covariance().diagonal(dim1=1, dim2=2))
    joint = torch.distributions.Independent(d, 1)
    torch.testing.assert_close(joint.log_prob(d.mode), d.log_prob(d.mode).sum())
    assert Cardinality(torch.zeros(0, 5), TWO).mean.shape == (0, 5)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float16])
def test_states_of_any_dtype(dtype, method):
    x = leaf(LOGITS[0, 0])
    Cardinality(x, TWO, method=method).log_prob(torch.tensor(cases.STATE).to(dtype)).backward()
    np.testing.assert_allclose(x.grad, cases.STATE - ci.Cardinality(LOGITS[0, 0], TWO).marginals())


def test_the_gradient_in_probabilities(method):
    d = Cardinality.from_probabilities(p := leaf([0, 0.3, 1]), method=method)
    d.count_log_prob(ci.exactly(1)).exp().backward()
    np.testing.assert_allclose(p.grad, [-0.7, -1, 0.4])


@pytest.mark.parametrize("potential", [ci.between(2, 3), TABLE[0]], ids=["bounds", "table"])
@pytest.mark.parametrize(
    ("name", "method"),
    by_route(
        [
            "marginals",
            "log_marginals",
            "marginal_logits",
            "count_log_pmf",
            "count_log_prob",
            "log_prob",
        ]
    ),
)
def test_gradients_at_probabilities_of_0_and_1(name, method, potential):
    values = np.array([1, 0, 0.3, 0, 0.8])
    value = QUERIES[name](
        Cardinality.from_probabilities(p := leaf(values), potential, method=method), None
    )
    finite = value[value.isfinite()]
    (finite * torch.arange(1, len(finite) + 1)).sum().backward()
    np.testing.assert_allclose(p.grad, cases.edge_gradient(name, values, potential), 1e-5, 1e-5)


@pytest.mark.parametrize("outer", [torch.func.jacfwd, torch.func.jacrev])
@pytest.mark.parametrize("inner", [torch.func.jacfwd, torch.func.jacrev])
def test_second_derivatives_in_any_order_of_modes(outer, inner, method):
    second = outer(inner(function("log_partition", method=method), (0, 1)), (0, 1))
    blocks = second(torch.tensor(LOGITS[0, 0]), torch.tensor(TABLE[0]))
    got = np.block([[block.numpy() for block in row] for row in blocks])
    np.testing.assert_allclose(got, cases.hessian(LOGITS[0, 0], TABLE[0]), atol=1e-12)


def test_bounds_may_be_mapped_tensors(method):
    x, k = torch.tensor(LOGITS[0]), torch.tensor([1.0, 2.0, np.inf])
    got = torch.vmap(lambda x, k: Cardinality(x, ci.at_most(k), method=method).marginals())(x, k)
    assert_probabilities(got.numpy(), ci.Cardinality(LOGITS[0], ci.at_most([1, 2, 5])).marginals())
    with pytest.raises(ValueError, match="traced or on another device"):
        ci.Cardinality(LOGITS[0], ci.exactly(k.to("meta")))


def test_plain_data_is_taken_while_compiling():
    def answers(x):
        return [
            Cardinality(x, ci.exactly([1, 2, 3])).marginals(),
            Cardinality(x, ci.at_most(x[:, 0].abs().round())).count_log_prob(shared),
            Cardinality(x, TABLE).log_prob([1, 0, 1, 0, 0]),
            Cardinality(x, TWO).covariance([0, 1]),
        ]

    x, shared = torch.tensor(LOGITS[0]), ci.at_least(np.array([0, 1, 0]))
    torch.testing.assert_close(
        torch.compile(answers, fullgraph=True, backend="eager")(x), answers(x)
    )


def test_compiling_something_else_leaves_validation_on(method):
    torch.compile(torch.sin, backend="eager")(torch.zeros(1))
    with pytest.raises(ci.InfeasibleError, match="no allowed state"):
        CardinalityLayer(ci.exactly(8), method=method)(torch.zeros(3, 5))
    with pytest.raises(ValueError, match="only 0 and 1"):
        Cardinality(torch.zeros(2), method=method).log_prob([0, 2])


def test_the_hard_layer_draws_in_training_and_then_takes_the_top_k(method):
    layer, x = CardinalityLayer(TWO, hard=True, method=method), leaf(LOGITS)
    draws, g = layer(x), torch.tensor(cases.COTANGENT)
    assert torch.all(draws.sum(-1) == 2)
    assert set(draws.unique().tolist()) == {0, 1}
    (draws @ g).sum().backward()
    assert_probabilities(x.grad.numpy(), ci.Cardinality(LOGITS, TWO).marginals_vjp(g))
    assert torch.equal(layer.eval()(x), torch.zeros_like(x).scatter(-1, x.topk(2).indices, 1))


@pytest.mark.parametrize("dim", [0, 1, -2])
def test_the_layer_works_along_any_axis(dim):
    got = CardinalityLayer(ci.exactly(1), dim=dim)(x := torch.tensor(LOGITS))
    torch.testing.assert_close(got, x.softmax(dim))


def test_pyro_infers_from_latent_and_observed_sites():
    class Units(Cardinality, pyro.distributions.torch_distribution.TorchDistributionMixin):
        pass

    def model(seen=None):
        with pyro.plate("rows", 4):
            return pyro.sample("h", Units(x, TWO), obs=seen)

    x = leaf(LOGITS[0, 0])
    assert (draws := model()).sum(-1).tolist() == [2] * 4
    assert pyro.poutine.trace(model).get_trace(draws).log_prob_sum().item() == pytest.approx(
        ci.Cardinality(LOGITS[0, 0], TWO).log_prob(draws).sum()
    )
    assert pyro.infer.Trace_ELBO().loss(model, model) == pytest.approx(0)
    assert Units(x, TWO).expand((2,), made := Units.__new__(Units)) is made
    assert made.batch_shape == (2,)


def test_the_layer_learns_a_parameter_and_takes_an_override(method):
    layer, x = (
        CardinalityLayer(torch.nn.Parameter(torch.zeros(6)), method=method),
        torch.tensor(LOGITS[0]).float(),
    )
    layer(x).sum().backward()
    assert layer.potential.grad[-1] > 0 > layer.potential.grad[0]
    torch.testing.assert_close(layer(x, ci.exactly([1, 2, 3])).sum(-1), torch.tensor([1.0, 2, 3]))
    assert list(CardinalityLayer(torch.zeros(6), method=method).state_dict()) == ["potential"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_log_of_a_tiny_marginal_has_its_gradient(dtype):
    values, bounds, want = cases.rare_unit()
    Cardinality(x := leaf(values, dtype), bounds).log_marginals()[0].backward()
    assert_probabilities(x.grad.numpy(), want)
