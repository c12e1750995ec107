"""What training relies on: gradients as tame as a sigmoid's, fine logs, and bounds from floats."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits

import cardinf as ci
from cardinf.torch import Cardinality, CardinalityLayer
from tests import saturated
from tests.cardinf.adapters.cases import LOGITS, QUERIES, by_route
from tests.checks import assert_logs
from tests.oracle import Enumeration

pytestmark = pytest.mark.filterwarnings("ignore:.*should not be instantiated")  # by torch's tracer
TWO, TARGETS = ci.exactly(2), torch.tensor([0.0, 0, 1, 1])
POTENTIALS = pytest.mark.parametrize(
    "potential", [TWO, ci.potential_table(TWO, 4)], ids=["bounds", "table"]
)
LOGS = (
    *("log_partition", "log_prob", "count_log_prob", "count_log_pmf", "events"),
    *("log_marginals", "marginal_logits", "entropy", "kl from"),
)


@pytest.fixture(params=["auto", "tensor"])
def method(request):
    return request.param


def with_gradient(loss, logits, dtype=torch.float32):
    value = loss(x := torch.tensor(logits, dtype=dtype, requires_grad=True))
    return value.item(), torch.autograd.grad(value, x)[0].double().numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gap", saturated.GAPS)
@pytest.mark.parametrize("shape", saturated.SHAPES)
def test_the_tensor_route_keeps_the_digits_of_nearly_certain_units(shape, gap, dtype):
    def make(x, potential):
        return Cardinality(torch.tensor(x), potential, method="tensor")

    saturated.assert_keeps_digits(make, shape, gap, dtype)


@POTENTIALS
def test_cross_entropy_of_a_confident_mistake(potential, method):
    layer = CardinalityLayer(potential, method=method)
    for loss in (
        lambda x: binary_cross_entropy(layer(x), TARGETS),
        lambda x: binary_cross_entropy_with_logits(
            Cardinality(x, potential).marginal_logits(), TARGETS
        ),
    ):
        value, gradient = with_gradient(loss, [15, 0, 1, 2])
        assert value == pytest.approx(3.977, abs=1e-3)
        np.testing.assert_allclose(gradient, [0.25, 0.006, -0.26, 0.005], atol=2e-3)


@POTENTIALS
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_cross_entropy_never_spikes(dtype, potential, method):
    def loss(x):
        marginals = Cardinality(x, potential, method=method).marginals()
        return binary_cross_entropy(marginals, TARGETS.expand_as(x).to(dtype), reduction="sum")

    rows = [[sign * size, 0, 1, 2] for size in np.arange(0, 120, 0.25) for sign in (1, -1)]
    assert np.abs(with_gradient(loss, rows, dtype)[1]).max() < 4


@POTENTIALS
def test_the_log_of_a_small_marginal_has_its_gradient(potential, method):
    def loss(x):
        return Cardinality(x, potential, method=method).marginals()[2].log()

    logits, table = [14.2, 12.6, -3.4, -2.2], ci.potential_table(TWO, 4)
    given, plain = (Enumeration(x, table) for x in ([14.2, 12.6, np.inf, -2.2], logits))
    value, gradient = with_gradient(loss, logits)
    assert value == pytest.approx(plain.log_marginals()[2], rel=1e-6)
    np.testing.assert_allclose(gradient, given.marginals() - plain.marginals(), atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.float32, 25), (torch.half, 12), (torch.bfloat16, 8)]
)
def test_a_marginal_that_is_returned_as_one_passes_no_gradient(dtype, size, method):
    marginal = Cardinality(
        x := torch.tensor([size, 0, 1, 2], dtype=dtype, requires_grad=True), TWO, method=method
    ).marginals()[0]
    assert marginal == 1
    assert not torch.autograd.grad(marginal * 1e4, x)[0].any()


def train(seed, method, steps):
    """The largest gradient in the logits and the last accuracy, on generated, noisy labels."""
    torch.manual_seed(seed)
    inputs = torch.randn(256, 8)
    targets = torch.zeros(256, 6).scatter(1, (inputs @ torch.randn(8, 6)).topk(2).indices, 1)
    targets[:4] = targets[:4].roll(1, 1)
    network, layer = torch.nn.Linear(8, 6), CardinalityLayer(TWO, method=method)
    optimizer, largest = torch.optim.Adam(network.parameters(), lr=0.3), 0.0
    for _ in range(steps):
        with torch.autocast("cpu", torch.bfloat16):
            (logits := network(inputs)).retain_grad()
            loss = binary_cross_entropy(marginals := layer(logits), targets, reduction="sum")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        largest = max(largest, logits.grad.abs().max().item())
    return largest, ((marginals > 0.5) == targets).float().mean()


@pytest.mark.parametrize("seed", range(3))
def test_training_under_autocast_has_no_spike(seed, method):
    largest, accuracy = train(seed, method, 40)
    assert largest < 6
    assert accuracy > 0.95


@pytest.mark.parametrize(("name", "method"), by_route(LOGS))
def test_logs_are_float32_under_autocast(name, method):
    x = torch.tensor(LOGITS[0], dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        d = Cardinality(x, ci.at_most(3), method=method)
        got, marginals = QUERIES[name](d, Cardinality), d.marginals()
    assert (got.dtype, marginals.dtype) == (torch.float32, torch.bfloat16)
    assert torch.equal(QUERIES[name](d, Cardinality), got)
    assert_logs(
        got.numpy(), QUERIES[name](ci.Cardinality(x.double(), ci.at_most(3)), ci.Cardinality)
    )


def test_ratios_of_probabilities_keep_their_digits_under_autocast(method):
    torch.manual_seed(0)
    old = torch.randn(64, 256)
    old, new, k = old.bfloat16(), (old + 0.02 * torch.randn(64, 256)).bfloat16(), ci.exactly(32)
    with torch.autocast("cpu", torch.bfloat16):
        h = Cardinality(old, k).sample()
        got = Cardinality(new, k, method=method).log_prob(h) - Cardinality(
            old, k, method=method
        ).log_prob(h)
    want = [ci.Cardinality(x.double(), k).log_prob(h.float()) for x in (new, old)]
    np.testing.assert_allclose(got, want[0] - want[1], atol=1e-4)


def test_probabilities_in_half_precision_are_not_rounded_again():
    p = torch.tensor([1e-4, 0.003, 0.3, 0.99], dtype=torch.bfloat16)
    assert torch.equal(Cardinality.from_probabilities(p).marginals(), p)


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize(
    "trace", [lambda f: f, torch.vmap, compiled], ids=["eager", "vmap", "compile"]
)
@pytest.mark.slow
def test_every_tracer_reads_float_bounds_alike(trace, method):
    def chance(x, p, validate_args=True):
        d = Cardinality(x, method=method, validate_args=validate_args)
        return d.count_log_prob(ci.exactly(p * 100))

    x, p = torch.zeros(2, 100, requires_grad=True), torch.tensor([0.15, 0.53])
    assert (p * 100 != (p * 100).round()).all()
    (got := trace(chance)(x, p)).sum().backward()
    np.testing.assert_allclose(got.detach(), [-29.24, -2.71], atol=0.01)
    np.testing.assert_allclose(x.grad[:, 0], p - 0.5, atol=1e-5)
    with pytest.raises((ValueError, RuntimeError), match="whole number"):
        trace(chance)(x, p + 0.005)


@pytest.mark.parametrize("ends", [(1.5, 3.0), (0.0, 2.5), (3.0, 2.0), (1.0, np.nan)], ids=str)
def test_unsound_bounds_give_nan_where_nothing_may_raise(ends, method):
    def answers(x, low, high):
        options, bounds = {"method": method, "validate_args": False}, ci.between(low, high)
        d, free = Cardinality(x, bounds, **options), Cardinality(x, **options)
        return torch.stack([d.log_partition(), d.marginals()[0], free.count_log_prob(bounds)])

    x, (low, high) = torch.zeros(2, 4), torch.tensor([(1.0, 3.0), ends]).T
    for function in answers, torch.func.jacrev(answers):
        sound, unsound = torch.vmap(function)(x, low, high)
        assert sound.isfinite().all()
        assert unsound.isnan().all()


def test_pandas_input_is_matched_by_its_labels():
    x = pd.Series([0.5, -1, 2], ["a", "b", "c"])
    assert_logs(
        Cardinality(x).log_prob(x.gt(1)[::-1]).numpy(), ci.Cardinality(x).log_prob([0, 0, 1])
    )
