"""The layer's options, its routes, what overflow does, and that the short way changes nothing."""

import numpy as np
import pytest
import torch

import cardinf as ci
from cardinf.torch import Cardinality, CardinalityLayer, _direct
from tests.cardinf.adapters.cases import COTANGENT, LOGITS
from tests.checks import assert_probabilities
from tests.oracle import Enumeration

TWO, G = ci.exactly(2), torch.tensor(COTANGENT)
OVERFLOWED = [LOGITS[0, 0].tolist(), [np.nan, 0, 0, 0, 0], [np.inf, np.inf, -np.inf, np.inf, 0]]


@pytest.fixture(params=["auto", "chain", "tensor"])
def method(request):
    return request.param


def leaf(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("hard", [False, True])
def test_a_temperature_divides_the_logits_and_training_can_pass_the_mode(hard, method):
    layer = CardinalityLayer(TWO, hard=hard, temperature=4, sample=False, method=method)
    layer.temperature = 0.25
    exact = Enumeration(4 * LOGITS[0, 0], ci.potential_table(TWO, 5))
    ((output := layer(x := leaf(LOGITS[0, 0]))) @ G).backward()
    assert_probabilities(output.detach().numpy(), exact.mode() if hard else exact.marginals())
    assert_probabilities(x.grad.numpy(), 4 * exact.covariance() @ COTANGENT)
    assert repr(layer).endswith("temperature=0.25, sample=False)")


def test_half_precision_is_divided_in_float32():
    x = torch.tensor([6e4, 6e4, 5e4, 0], dtype=torch.half)
    got = CardinalityLayer(ci.exactly(1), temperature=0.01)(x)
    assert (got.dtype, got.tolist()) == (torch.half, [0.5, 0.5, 0, 0])


@pytest.mark.parametrize("temperature", [0, -1.0, np.inf, np.nan, "1", torch.ones(())])
def test_a_bad_temperature_is_refused(temperature):
    with pytest.raises(ValueError, match="temperature must be a positive"):
        CardinalityLayer(TWO, temperature=temperature)


@pytest.mark.parametrize("dim", [-1, 1])
@pytest.mark.parametrize("options", [{}, {"hard": True}, {"hard": True, "sample": False}], ids=str)
def test_routes_are_the_chosen_part_of_the_output(options, dim):
    layer, x = CardinalityLayer(TWO, dim=dim, **options), leaf(LOGITS)
    torch.manual_seed(0)
    indices, weights = layer.route(x)
    torch.manual_seed(0)
    want = layer(x).gather(dim, indices)
    assert indices.shape[dim] == 2
    assert torch.equal(weights, want)
    assert torch.all(x.gather(dim, indices).diff(dim=dim) < 0)
    assert torch.equal(indices, x.topk(2, dim).indices) == (options != {"hard": True})
    assert torch.all(weights == 1) == bool(options)
    gradients = [torch.autograd.grad((each * indices).sum(), x)[0] for each in (weights, want)]
    torch.testing.assert_close(*gradients)
    assert gradients[0].any()


@pytest.mark.parametrize("potential", [None, ci.at_most(2), ci.exactly([1, 2, 3]), torch.zeros(6)])
def test_a_route_needs_one_k(potential):
    with pytest.raises(ValueError, match=r"exactly\(k\), for one integer"):
        CardinalityLayer(potential).route(leaf(LOGITS))


@pytest.mark.parametrize("hard", [False, True])
def test_overflow_gives_nan_by_default_and_raises_on_request(hard, method):
    x = leaf(OVERFLOWED, torch.half)
    output = CardinalityLayer(TWO, hard=hard, method=method)(x)
    output.square().sum().backward()
    for values in output, x.grad:
        assert values.isnan().all(dim=1).tolist() == [False, True, True]
    for row, error in (x[1], ValueError), (x[2], ci.InfeasibleError):
        with pytest.raises(error):
            CardinalityLayer(TWO, hard=hard, method=method, validate_args=True)(row)
    with pytest.raises(ci.InfeasibleError):  # a row of padding is no overflow
        CardinalityLayer(TWO, hard=hard, method=method)(torch.cat([x, x[:1] - np.inf]))


def test_overflow_passes_through_losses_under_autocast(method):
    x, sound = torch.tensor(OVERFLOWED), Cardinality(torch.zeros(5), TWO, method=method)
    with torch.autocast("cpu", torch.half):
        d = Cardinality(x, TWO, method=method)
        values = (
            d.marginal_logits()[:, 0],
            d.entropy(),
            d.count_log_prob(TWO),
            d.kl_divergence(sound),
        )
        assert torch.stack(values).isnan().tolist() == [[False, True, True]] * 4
        assert sound.kl_divergence(Cardinality(x[:2])).isnan().tolist() == [False, True]


def test_a_loss_scaler_skips_a_step_that_overflowed():
    network = torch.nn.Sequential(torch.nn.Linear(2, 6), CardinalityLayer(TWO))
    optimizer, scaler = torch.optim.SGD(network.parameters(), 0.1), torch.amp.GradScaler("cpu", 8.0)
    before = network[0].weight.clone()
    for size, is_skipped in (1e6, True), (1.0, False):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.half):
            loss = network(torch.full((3, 2), size))[:, 0].float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(network[0].weight, before) == is_skipped


CALLS = {
    "soft": CardinalityLayer(ci.at_most([1, 2, 3]), temperature=0.01),
    "hard": CardinalityLayer(TWO, hard=True),
    "more rows": CardinalityLayer(ci.exactly([[[1]], [[2]]])),
    "count loss": lambda x: Cardinality(x).count_log_prob(ci.exactly([0, 2, 5])),
    "impossible count": lambda x: Cardinality(x).count_log_prob(ci.exactly([0, 2, 6])),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_short_way_agrees_with_the_general_one(call, monkeypatch):
    def results():
        torch.manual_seed(0)
        value = call(x := leaf(LOGITS[0]))
        g = torch.randn(2, *value.shape, dtype=value.dtype)
        g[1, ..., 0] = np.inf
        plain = [torch.autograd.grad(value, x, each, retain_graph=True) for each in g]
        return value, plain, torch.autograd.grad(value, x, g, is_grads_batched=True)

    got = results()
    monkeypatch.setattr(_direct, "is_plain", lambda _: False)
    torch.testing.assert_close(got, results(), equal_nan=True)


def test_the_output_may_be_changed_in_place():
    (CardinalityLayer(TWO)(x := leaf(LOGITS[0, 0])).mul_(2) @ G).backward()
    assert_probabilities(x.grad.numpy(), ci.Cardinality(LOGITS[0, 0], TWO).marginals_vjp(2 * G))


@pytest.mark.filterwarnings("ignore:.*should not be instantiated")  # by torch's tracer
def test_routes_compile_with_a_temperature_that_changes():
    layer, x = CardinalityLayer(TWO, hard=True, sample=False), leaf(LOGITS[0])
    compiled = torch.compile(layer.route, fullgraph=True, backend="aot_eager")
    for layer.temperature in 1.0, 0.5, 0.25:
        got, want = (
            (i, torch.autograd.grad(w[:, 0].sum(), x)) for i, w in (compiled(x), layer.route(x))
        )
        torch.testing.assert_close(got, want)


def test_a_tracer_sees_the_layer():
    layer = CardinalityLayer(TWO)
    traced = torch.fx.experimental.proxy_tensor.make_fx(layer)(torch.zeros(3, 5))
    torch.testing.assert_close(traced(x := torch.randn(3, 5)), layer(x))
