"""`cardinf.torch`."""

import pickle

import numpy as np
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
)
from tests.checks import assert_follows, assert_logs, assert_probabilities
from tests.oracle import Enumeration

TWO = ci.exactly(2)


def leaf(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def function(name, **options):
    return lambda x, f: QUERIES[name](Cardinality(x, f, **options), Cardinality)


def finite_sum(values):
    return torch.where(values.isfinite(), values, 0).square().sum()


@pytest.mark.parametrize("potential", POTENTIALS.values(), ids=POTENTIALS)
def test_queries_match_numpy(potential):
    for name, query in QUERIES.items():
        want = query(ci.Cardinality(LOGITS, potential), ci.Cardinality)
        assert_logs(function(name)(torch.tensor(LOGITS), potential).numpy(), want)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    assert gradcheck(function(name), (leaf(LOGITS[:, :1]), leaf(TABLE[:2])))
    if name != "count_log_pmf":  # which is infinite outside the bounds
        assert gradcheck(lambda x: function(name)(x, ci.between(1, [2, 4])), leaf(LOGITS[0, :2]))


@pytest.mark.parametrize("name", ["log_partition", "log_prob", "count_log_prob"])
def test_second_derivatives(name):
    assert gradgradcheck(function(name), (leaf(LOGITS[0, :2]), leaf(TABLE[0])))


def test_the_hessian_is_the_covariance():
    x, v = torch.tensor(LOGITS[0, 0]), torch.tensor(cases.COTANGENT)
    want = Enumeration(LOGITS[0, 0], ci.potential_table(TWO, 5)).covariance()

    def log_z(x):
        return Cardinality(x, TWO).log_partition()

    np.testing.assert_allclose(torch.func.jacrev(torch.func.grad(log_z))(x), want, atol=1e-12)
    np.testing.assert_allclose(torch.autograd.functional.hvp(log_z, x, v)[1], want @ v.numpy())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mask", [-np.inf, -1e9, -1e30])
def test_gradients_under_masks(mask, dtype):
    logits, table = np.array([0.5, mask, -1, 2, 0]), np.array([mask, 1, 0.5, -1, mask, 0])
    for name in DIFFERENTIABLE:
        x, f = leaf(logits, dtype), leaf(table, dtype)
        value = function(name)(x, f)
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


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_vmap_of_grad(name):
    x, f = leaf(LOGITS[0]), leaf(TABLE)
    want = torch.autograd.grad(finite_sum(function(name)(x, f)), (x, f))
    per_row = torch.func.grad(lambda x, f: finite_sum(function(name)(x, f)), (0, 1))
    torch.testing.assert_close(torch.vmap(per_row, (1, 0))(x.T, f), want)


def test_vmap_over_a_table_of_lower_rank():
    x, f = torch.tensor(LOGITS), torch.tensor(TABLE)
    got = torch.vmap(lambda f: Cardinality(x, f).marginals())(f)
    torch.testing.assert_close(got, Cardinality(x, f[:, None, None]).marginals())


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
    with pytest.raises(NotImplementedError):
        torch.func.jvp(lambda x: Cardinality(x, TWO).marginals(), (x,), (x,))
    with pytest.raises(NotImplementedError, match="messages has no gradient"):
        Cardinality(x, TWO).messages().sum().backward()
    with pytest.raises(NotImplementedError, match="in the state"):
        Cardinality(x, TWO).log_prob(leaf(cases.STATE)).backward()
    for name in "marginals", "entropy", "count_log_pmf":
        (gradient,) = torch.autograd.grad(finite_sum(function(name)(x, TWO)), x, create_graph=True)
        with pytest.raises(NotImplementedError, match="a higher one"):
            gradient[0].backward()


def test_draws_follow_the_law_and_the_seed():
    d = Cardinality(torch.tensor(LOGITS[0]), torch.tensor(TABLE))
    torch.manual_seed(0)
    draws = d.sample((100, 50))
    assert draws.shape == (100, 50, 3, 5)
    numbers = draws[:, :, 1].reshape(-1, 5).numpy() @ [16, 8, 4, 2, 1]
    assert_follows(numbers, Enumeration(LOGITS[0, 1], TABLE[1]).probs)
    assert not torch.equal(draws, d.sample((100, 50)))
    torch.manual_seed(0)
    assert torch.equal(draws, d.sample((100, 50)))


@pytest.mark.parametrize(("randomness", "n_distinct"), [("same", 1), ("different", 4)])
def test_draws_under_vmap(randomness, n_distinct):
    draw = torch.vmap(lambda x: Cardinality(x, ci.exactly(20)).sample(), randomness=randomness)
    assert len(draw(torch.zeros(4, 40)).unique(dim=0)) == n_distinct


def test_straight_through_draws_are_exact_with_the_gradient_of_the_marginals():
    x, g = leaf(LOGITS[0]), torch.tensor(cases.COTANGENT)
    draws = Cardinality(x, TWO).sample_straight_through((4,))
    assert set(draws.unique().tolist()) == {0, 1}
    assert torch.all(draws.sum(-1) == 2)
    (draws @ g).sum().backward()
    np.testing.assert_allclose(x.grad, 4 * ci.Cardinality(LOGITS[0], TWO).marginals_vjp(g))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_bad_rows_stay_apart_without_validation(name):
    def lenient(x, f):
        return Cardinality(x, f, validate_args=False)

    x, alone = leaf(BAD_ROWS), leaf(BAD_ROWS[0])
    value, want = (QUERIES[name](lenient(each, TWO), lenient) for each in (x, alone))
    for result in value, want:
        result.backward(torch.ones_like(result))
    torch.testing.assert_close((value[0], x.grad[0]), (want, alone.grad))
    assert torch.all((value[1] == 0) | (value[1] == -np.inf))
    assert torch.all(x.grad[1] == 0)
    assert value[2].isnan().all()
    assert x.grad[2].isnan().all()


def test_an_overflowed_cotangent_gives_nan_for_a_loss_scaler_to_see():
    x = leaf(LOGITS[0, :2])
    Cardinality(x, TWO).marginals().backward(torch.tensor([[np.inf] * 5, [1.0, 0, 0, 0, 0]]))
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
def test_half_precision_is_computed_in_float32(dtype):
    x = leaf(LOGITS, dtype)
    marginals = Cardinality(x, leaf(TABLE, dtype)).marginals()
    want = Cardinality(x.float(), leaf(TABLE, dtype).float()).marginals().to(dtype)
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
def test_states_of_any_dtype(dtype):
    x = leaf(LOGITS[0, 0])
    Cardinality(x, TWO).log_prob(torch.tensor(cases.STATE).to(dtype)).backward()
    np.testing.assert_allclose(x.grad, cases.STATE - ci.Cardinality(LOGITS[0, 0], TWO).marginals())


def test_the_gradient_in_probabilities():
    p = leaf([0.1, 0.5, 0.9, 0.0])
    Cardinality.from_probabilities(p).count_log_prob(ci.exactly(1)).exp().backward()
    np.testing.assert_allclose(p.grad, [-0.45, -0.73, -0.05, 0])


def test_the_layer_learns_a_parameter_and_takes_an_override():
    layer, x = CardinalityLayer(torch.nn.Parameter(torch.zeros(6))), torch.tensor(LOGITS[0]).float()
    layer(x).sum().backward()
    assert layer.potential.grad[-1] > 0 > layer.potential.grad[0]
    torch.testing.assert_close(layer(x, ci.exactly([1, 2, 3])).sum(-1), torch.tensor([1.0, 2, 3]))
    assert list(CardinalityLayer(torch.zeros(6)).state_dict()) == ["potential"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_log_of_a_tiny_marginal_has_its_gradient(dtype):
    values, bounds, want = cases.rare_unit()
    Cardinality(x := leaf(values, dtype), bounds).log_marginals()[0].backward()
    assert_probabilities(x.grad.numpy(), want)
