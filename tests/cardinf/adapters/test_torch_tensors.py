"""`method="tensor"` on hard rows, and that nothing leaves the device."""

import io
import types

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import cardinf as ci
from cardinf.torch import Cardinality, CardinalityLayer, _tensors
from tests.checks import assert_follows, assert_logs, assert_probabilities
from tests.stress.cases import draw_case

DEVICES = ["cpu", "cuda"][: 1 + torch.cuda.is_available()]
BIG = float(np.finfo(np.float32).max)


def assert_matches_the_chain(logits, potential, cotangent, event, state, device):
    want = ci.Cardinality(logits.astype(float), potential, method="chain")
    d = Cardinality(torch.tensor(logits, device=device), potential, method="tensor")
    for query, *arguments in ("log_partition",), ("log_prob", state), ("count_log_prob", event):
        assert_logs(getattr(d, query)(*arguments).cpu().numpy(), getattr(want, query)(*arguments))
    assert_probabilities(d.marginals().cpu().numpy(), want.marginals())
    assert_probabilities(d.marginals_vjp(cotangent).cpu().numpy(), want.marginals_vjp(cotangent))
    for query in "marginal_logits", "log_marginals", "entropy":
        assert_logs(getattr(d, query)().cpu().numpy(), getattr(want, query)())
    np.testing.assert_array_equal(d.mode.cpu(), want.mode())
    assert np.isfinite(want.log_prob(d.sample((3,)).cpu())).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(4))
def test_awkward_rows(seed, device):
    for number in range(25):
        case = draw_case(seed, number)[:6]
        if case.n <= 512 or {type(case.potential), type(case.event)} == {ci.Bounds}:
            arguments = case.potential, case.cotangent, case.event, case.state
            assert_matches_the_chain(case.logits.astype(case.dtypes[-1]), *arguments, device)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize(
    "logits",
    [[1e17] * 5, [-1e30, 0.5, -1e30, -1e30, -1e30], [-BIG, 1, 2, -BIG, 0], [1e30, 1, 0, 2, 0]],
)
def test_huge_logits(logits, as_table, dtype):
    potential = ci.potential_table(ci.between(2, 3), 5) if as_table else ci.between(2, 3)
    arguments = potential, np.eye(5)[2], ci.exactly(2), [0, 1, 1, 0, 0]
    assert_matches_the_chain(np.array(logits, dtype), *arguments, "cpu")


@pytest.mark.parametrize("device", DEVICES)
def test_the_divergence_between_long_rows_under_bounds(device):
    r = np.random.default_rng(0)
    x = r.normal([[0], [0], [200], [0], [0]], 3, (5, 700)).astype(np.float32)
    y = x + np.float32([[0.01], [30], [1], [1], [1]]) * r.normal(size=700).astype(np.float32)
    x[3, 20:] = y[3, 10:] = -1e30
    own, other = (
        ci.between([32, 0, 9, 30, 5], [32, 40, 50, 30, 9]),
        ci.between(0, [32, 700, 50, 30, 8]),
    )

    def divergence(dtype, method, device):
        logits = [
            torch.tensor(each, dtype=dtype, device=device, requires_grad=True) for each in (x, y)
        ]
        p, q = (
            Cardinality(*each, method=method) for each in zip(logits, (own, other), strict=True)
        )
        value = p.kl_divergence(q)
        found = value, *torch.autograd.grad(value[value < 1e6].sum(), logits)
        return [each.detach().cpu().numpy() for each in found]

    got, want = (
        divergence(torch.float32, "tensor", device),
        divergence(torch.float64, "chain", "cpu"),
    )
    assert want[0][4] == np.inf
    for pair in zip(got, want, strict=True):
        assert_logs(*pair)


@pytest.mark.parametrize("potential", [ci.exactly(2), [0, -np.inf, 1, -400, 0, 0]], ids=type)
@pytest.mark.parametrize("name", ["log_marginals", "marginal_logits"])
def test_logs_of_marginals_have_their_gradient_in_any_tail(name, potential):
    def gradient(dtype, method):
        x = torch.tensor([[900, 0, 1, -700, 2], [300, 301, -300, -302, -303]], dtype=dtype)
        query = lambda x: getattr(Cardinality(x, potential, method=method), name)()  # noqa: E731
        return torch.func.grad(lambda x: (query(x) * torch.arange(-2, 3)).sum())(x).numpy()

    assert_probabilities(gradient(torch.float32, "tensor"), gradient(torch.float64, "chain"))


@pytest.mark.parametrize("logit", [0.0, -0.9, -12.0])
def test_long_tied_rows_keep_their_digits(logit):
    n, mean = 10_000, round(10_000 / (1 + np.exp(-logit)))
    x, event = np.full(n, logit, np.float32), ci.at_least(mean + 30)
    got = Cardinality(torch.tensor(x), method="tensor").count_log_prob(event)
    assert_logs(got.numpy(), ci.Cardinality(x.astype(float)).count_log_prob(event))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bounds", [ci.at_most(12), ci.at_least(170), ci.between([90], [400])])
def test_draws_from_long_rows_follow_the_law(bounds, device):
    x = np.random.default_rng(0).normal(0, 2, (1, 300)).astype(np.float32)
    torch.manual_seed(0)
    draws = Cardinality(torch.tensor(x, device=device), bounds, method="tensor").sample((2000,))
    draws, want = draws[:, 0].cpu().numpy(), ci.Cardinality(x.astype(float), bounds)
    assert_follows(draws.sum(axis=1), np.exp(want.count_log_pmf()[0]))
    means, spread = want.marginals()[0], np.sqrt(want.covariance()[0].diagonal() / 2000)
    assert np.all(np.abs(draws.mean(axis=0) - means) < 5 * spread + 1e-3)
    halves = draws[:, :128].sum(axis=1)
    assert halves.var() == pytest.approx(want.covariance(slice(128)).sum(), rel=0.15)


def test_blocks_of_rows_change_nothing(monkeypatch):
    x, k = torch.randn(2, 50, 9), torch.randint(9, (50,))
    want = (d := Cardinality(x, ci.exactly(k), method="tensor")).marginals()
    monkeypatch.setattr(_tensors, "_LEAST_ON_CPU", 1)
    torch.testing.assert_close(d.marginals(), want)
    assert torch.equal(d.sample((2,)).sum(-1), k.expand(2, 2, 50).float())


@pytest.mark.parametrize("is_table", [False, True])
@pytest.mark.slow
def test_meta_tensors_take_the_route_by_default(is_table, monkeypatch):
    """They hold no values, so any copy to the host or branch on a value would raise."""
    monkeypatch.delattr("cardinf.torch._ops._query")
    x, f = (torch.empty(3, n, device="meta", requires_grad=True) for n in (20, 21))
    d = Cardinality(x, f if is_table else ci.exactly(torch.ones(3, device="meta")))
    logs = d.log_partition() + d.log_prob(d.mode) + d.count_log_prob(ci.at_most(2))
    logs = logs + d.entropy() + d.kl_divergence(Cardinality(2 * x, ci.at_most(9)))
    logs = logs[:, None] + d.marginal_logits() + d.log_marginals()
    (logs.sum() + d.sample_straight_through().sum()).backward()
    assert (x.grad.shape, x.grad.device.type) == (x.shape, "meta")


def test_fake_tensors_and_uncovered_queries_give_shapes():
    assert Cardinality(torch.empty(3, 900, device="meta"), np.zeros(901)).entropy().shape == (3,)
    with torch._subclasses.FakeTensorMode():
        assert CardinalityLayer(ci.exactly(2))(torch.empty(3, 5)).shape == (3, 5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*should not be instantiated")  # torch's own tracer does
def test_it_compiles_to_one_graph_that_still_refuses_bad_rows():
    def loss(x, k):
        return layer(x, ci.exactly(k)).square().sum()

    layer, x = CardinalityLayer(method="tensor"), torch.randn(2, 6, requires_grad=True)
    compiled, k = torch.compile(loss, fullgraph=True, backend="aot_eager"), torch.tensor([1, 3])
    got, want = (torch.autograd.grad(run(x, k), x) for run in (compiled, loss))
    torch.testing.assert_close(got, want)
    with pytest.raises(RuntimeError, match="no allowed state"):
        compiled(x, 3 * k)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*should not be instantiated")
def test_a_long_table_compiles_to_one_graph(monkeypatch):
    monkeypatch.delattr("cardinf._adapters.host.answer")
    layer = CardinalityLayer(torch.nn.Parameter(torch.randn(41)), method="tensor")
    x, compiled = torch.randn(2, 40), torch.compile(layer, fullgraph=True, backend="aot_eager")
    got, want = (torch.autograd.grad(run(x)[0, 0], layer.potential) for run in (compiled, layer))
    torch.testing.assert_close(got, want)


@pytest.mark.slow
@pytest.mark.parametrize("hard", [False, True])
def test_an_exported_layer_needs_nothing_of_ours(hard):
    layer, file = CardinalityLayer(ci.exactly(2), hard=hard).eval(), io.BytesIO()
    rows = ({0: torch.export.Dim("rows")},)
    torch.export.save(torch.export.export(layer, (torch.randn(3, 6),), dynamic_shapes=rows), file)
    program = torch.export.load(io.BytesIO(file.getvalue()))
    assert "cardinf" not in str(program.graph)
    torch.testing.assert_close(program.module()(x := torch.randn(7, 6)), layer(x))


@pytest.mark.slow
def test_losses_can_be_exported():
    class Losses(torch.nn.Module):
        def forward(self, x):
            d = Cardinality(x, ci.exactly(2))
            return d.log_marginals()[:, 0] + d.kl_divergence(Cardinality(2 * x))

    program = torch.export.export(Losses(), (x := torch.randn(3, 4),))
    assert "cardinf" not in str(program.graph)
    torch.testing.assert_close(program.module()(x), Losses()(x))


@pytest.mark.parametrize(
    ("n", "query", "gap"),
    [(4, "messages", "messages"), (513, "count_log_pmf", "tables"), (0, "marginals", "rows of no")],
)
def test_what_it_lacks_is_named(n, query, gap):
    with pytest.raises(ValueError, match=f'does not cover {gap}.*method="auto"'):
        getattr(Cardinality(torch.zeros(n), method="tensor"), query)()


class Crossings(TorchDispatchMode):
    """Records the operators that take a tensor with values from the CPU."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        if any(torch.is_tensor(a) and a.is_cpu and a.ndim for a in args):
            self.seen.append(operator)
        return operator(*args, **kwargs or {})


def test_an_event_and_another_distribution_follow_the_logits():
    d, event = Cardinality(torch.empty(3, 4, device="meta")), torch.arange(5) > 2
    assert d.count_log_prob(event).is_meta
    assert d.kl_divergence(Cardinality(torch.zeros(4))).is_meta


def test_a_layer_takes_its_bounds_to_its_device_and_back():
    layer, x = CardinalityLayer(ci.exactly(torch.tensor([1, 3]))), torch.zeros(2, 4)
    layer, away = layer.to("meta").half(), x.to("meta")
    with Crossings() as crossings:
        assert layer(away).is_meta
    assert not crossings.seen
    assert layer.to_empty(device="cpu")(x).sum(1).tolist() == [1, 3]
    assert not layer.state_dict()


def test_apples_gpus_are_not_asked_to_assert(monkeypatch):
    """Without such a GPU not even fake tensors work there, so a stand-in is the verdict."""
    verdict, seen = types.SimpleNamespace(device=torch.device("mps"), cpu=lambda: "on the CPU"), []
    monkeypatch.setattr(torch, "_is_all_true", lambda _: verdict)
    monkeypatch.setattr(torch, "_assert_async", lambda value, _: seen.append(value))
    Cardinality(torch.empty(3, 5, device="meta"), ci.exactly(2)).marginals()
    assert set(seen) == {"on the CPU"}


def test_the_host_operator_is_kept_out_of_cuda_graphs():
    assert torch.Tag.cudagraph_unsafe in torch.ops.cardinf.query.default.tags


@pytest.mark.parametrize("n", [12, 300, 5000])
def test_logs_are_right_on_a_device_with_rough_functions_and_no_float64(n, monkeypatch):
    for name in "log", "log1p":
        exact = getattr(torch, name)
        monkeypatch.setattr(torch, name, lambda x, exact=exact: exact(x) * (1 + 5e-4))
    monkeypatch.setattr(torch, "expm1", lambda x: (x.exp() - 1) * (1 + 5e-4))
    monkeypatch.setattr(_tensors, "widest_dtype", lambda _: torch.float32)
    p = np.random.default_rng(0).beta(1, 3, n).astype(np.float32)
    for potential in [ci.at_most(n // 3), np.cos(np.arange(n + 1.0))][: 1 + (n < 500)]:
        d = Cardinality.from_probabilities(torch.tensor(p), potential, method="tensor")
        want = ci.Cardinality.from_probabilities(p.astype(float), potential)
        state, event = want.sample(rng=0), ci.between(n // 8, n // 6)
        for query, *arguments in ("log_partition",), ("log_prob", state), ("count_log_prob", event):
            assert_logs(getattr(d, query)(*arguments).numpy(), getattr(want, query)(*arguments))
        assert_probabilities(d.marginals().numpy(), want.marginals())


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 1e8), (torch.float64, 1e17)])
def test_huge_terms_that_cancel_are_refused(dtype, size):
    x, table = torch.tensor([[size, -size], [1e3, -1e3]], dtype=dtype), [0, -np.inf, 1]
    with pytest.raises(ValueError, match="cancel each other"):
        Cardinality(x, table, method="tensor").marginals()
    got = Cardinality(x, table, method="tensor", validate_args=False).marginals()
    np.testing.assert_allclose(got[:, 0], [np.nan, 0.7310586], 1e-6)
