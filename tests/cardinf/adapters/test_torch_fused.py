"""The Triton kernels: in the interpreter, or on a GPU under `python3 run.py gpu`."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import cardinf as ci
from benchmarks import devices
from cardinf.torch import Cardinality, CardinalityLayer, _tensors
from cardinf.torch._fused import check, launch, route
from tests import saturated
from tests.cardinf.adapters.cases import BAD_ROWS, COTANGENT, LOGITS, rare_unit
from tests.checks import assert_follows, assert_logs, assert_probabilities, assert_relative
from tests.oracle import Enumeration
from tests.stress.cases import draw_case

DEVICE = "cpu" if launch.IS_INTERPRETED else "cuda"
TWO, BIG = ci.exactly(2), float(np.finfo(np.float32).max)
pytestmark = pytest.mark.filterwarnings("ignore:.*should not be instantiated")  # by torch's tracer


@pytest.fixture(autouse=True)
def _without_the_tensor_route(monkeypatch):
    """Or it could stand in unnoticed."""
    monkeypatch.delattr(_tensors, "answer")


def leaf(values, dtype=torch.float32):
    return torch.tensor(np.asarray(values), dtype=dtype, device=DEVICE, requires_grad=True)


def read(tensor):
    return tensor.detach().float().cpu().numpy()


def fused(logits, potential, **options):
    return Cardinality(logits, potential, method="triton", **options)


def pull(value, x, cotangent):
    return read(torch.autograd.grad(value, x, torch.tensor(np.array(cotangent)).to(value))[0])


def assert_matches_the_chain(logits, bounds, cotangent):
    want = ci.Cardinality(logits.astype(float), bounds, method="chain")
    d = fused(leaf(logits), bounds)
    assert_logs(read(d.log_partition()), want.log_partition())
    assert_logs(read(d.marginal_logits()), want.marginal_logits())
    assert_probabilities(read(d.marginals()), want.marginals())
    assert_probabilities(read(d.marginals_vjp(cotangent)), want.marginals_vjp(cotangent))
    np.testing.assert_array_equal(read(d.mode), want.mode())
    assert np.isfinite(want.log_prob(read(d.sample()))).all()


def test_awkward_rows_with_bounds_of_their_own():
    """Padded to one length, since the interpreter takes as long over many rows as over one."""
    width = 128
    cases = [draw_case(0, number)[:6] for number in range(150)]
    cases = [case for case in cases if case.n <= width and isinstance(case.potential, ci.Bounds)]
    logits, low, high = [], [], []
    for case in cases:
        logits.append(np.pad(case.logits, [(0, 0), (0, width - case.n)], constant_values=-np.inf))
        low.append(np.broadcast_to(case.potential.low, len(case.logits)))
        high.append(np.broadcast_to(case.potential.high, len(case.logits)))
    logits, low, high = map(np.concatenate, (logits, low, high))
    assert len(logits) > 150
    bounds, cotangent = ci.between(low, high), np.cos(np.arange(width, dtype=np.float32))
    logits = np.where(np.isinf(logits), logits, logits.clip(-BIG, BIG)).astype(np.float32)
    assert_matches_the_chain(logits, bounds, cotangent)


def test_huge_logits():
    rows = [
        [1e17] * 5,
        [-1e30, 0.5, -1e30, -1e30, -1e30],
        [-BIG, 1, 2, -BIG, 0],
        [1e30, 1, 0, 2, 0],
    ]
    assert_matches_the_chain(np.float32(rows), ci.between(2, 3), np.eye(5, dtype=np.float32)[2])


def test_one_unit():
    assert_matches_the_chain(np.float32([[0.5]] * 3), ci.between([0, 0, 1], [0, 1, 1]), [1.0])


@pytest.mark.slow
def test_rows_of_several_chunks_in_several_programs(monkeypatch):
    monkeypatch.setattr(launch, "_INTERPRETED_UNITS", 2048)
    x = np.float32(
        [np.random.default_rng(0).normal(0, 2, 2100), np.full(2100, -0.9), np.zeros(2100)]
    )
    assert_matches_the_chain(x, ci.between([32, 640, 0], [32, 2100, 1040]), np.eye(2100)[-1])


@pytest.mark.slow
def test_the_width_of_a_large_autoencoder():
    x, bounds = np.random.default_rng(0).normal(0, 2, 65_536).astype(np.float32), ci.exactly(32)
    want = ci.Cardinality(x.astype(float), bounds).marginals()
    got = read(CardinalityLayer(bounds, method="triton")(leaf(x)))
    assert_relative(got, want, want * (1 - want))


def test_nearly_certain_units_keep_their_digits():
    shapes = "strands", "at most", "at least", "binding", "slack"
    rows = [saturated.row(shape, gap) for shape in shapes for gap in saturated.GAPS]
    x, g = (np.array([row[i] for row in rows]) for i in (0, 2))
    marginals, variances, gradients = (np.array([row[3][i] for row in rows]) for i in range(3))
    bounds = ci.between([[row[1].low] for row in rows], [[row[1].high] for row in rows])
    d = fused(leaf(x[:, None]), bounds)
    assert_relative(read(d.marginals())[:, 0], marginals, variances)
    assert_relative(read(d.marginals_vjp(g)), gradients, abs(g) @ variances[..., None])


@pytest.mark.parametrize("name", ["log_marginals", "marginal_logits"])
def test_logs_and_their_gradients_by_enumeration(name):
    logits = np.float32([LOGITS[0, 0], [900, 0, 1, -700, 2], [300, 301, -300, -302, -303]])
    value = getattr(fused(x := leaf(logits), TWO), name)()
    table, gradients = ci.potential_table(TWO, 5), pull(value, x, np.tile(COTANGENT, (3, 1)))
    for row, got, gradient in zip(logits.astype(float), read(value), gradients, strict=True):
        assert_logs(got, getattr(exact := Enumeration(row, table), name)())
        on, off = (
            np.array(
                [Enumeration(np.where(unit, end, row), table).marginals() for unit in np.eye(5)]
            )
            for end in (np.inf, -np.inf)
        )
        want = COTANGENT @ (on - (off if name == "marginal_logits" else exact.marginals()))
        assert_probabilities(gradient, want)


def test_the_log_of_a_tiny_marginal_has_its_gradient():
    values, bounds, want = rare_unit()
    assert_probabilities(pull(fused(x := leaf(values), bounds).log_marginals()[0], x, 1.0), want)


def test_draws_follow_the_law_and_the_seed():
    bounds = ci.between([2, 0, 3], [2, 1, 5])
    d = fused(leaf(LOGITS[0]), bounds)
    torch.manual_seed(0)
    draws = d.sample((2000,))
    for i, table in enumerate(ci.potential_table(bounds, 5)):
        assert_follows(read(draws[:, i]) @ [16, 8, 4, 2, 1], Enumeration(LOGITS[0, i], table).probs)
    torch.manual_seed(1)
    first = d.sample((9,))
    assert not torch.equal(first, d.sample((9,)))
    torch.manual_seed(1)
    assert torch.equal(first, d.sample((9,)))
    assert d.sample((0,)).shape == (0, 3, 5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_layer_matches_the_host_and_stops_at_the_ends(dtype):
    rows = [[sign * size, 0, 1, 2] for size in np.arange(0, 30, 0.125) for sign in (1, -1)]
    x, options = leaf(np.transpose(rows), dtype), {"temperature": 0.5, "dim": 0}
    got = CardinalityLayer(TWO, method="triton", **options)(x)
    d, eps = ci.Cardinality(2.0 * read(x).T.astype(float), TWO), torch.finfo(dtype).eps
    assert got.dtype == dtype
    np.testing.assert_allclose(read(got).T, d.marginals(), max(eps / 1.9, 1e-5), 1e-7)
    is_end = (read(got).T == 0) | (read(got).T == 1)
    assert is_end.any()
    g = np.where(is_end, 1e4, [1.0, -1, 2, 0])
    np.testing.assert_allclose(pull(got, x, g.T).T, 2 * d.marginals_vjp(g * ~is_end), eps, 1e-5)


@pytest.mark.parametrize("sample", [True, False])
def test_the_hard_layer_with_a_k_for_each_row(sample):
    x, k = leaf(LOGITS), torch.tensor([1, 2, 4], device=DEVICE)
    state = CardinalityLayer(hard=True, sample=sample, method="triton")(x, ci.exactly(k))
    want = ci.Cardinality(LOGITS, ci.exactly([1, 2, 4]))
    assert np.isfinite(want.log_prob(read(state))).all()
    assert np.array_equal(read(state), want.mode()) != sample
    g = np.broadcast_to(COTANGENT, LOGITS.shape).copy()
    assert_probabilities(pull(state, x, g), want.marginals_vjp(g))


@pytest.mark.parametrize(
    ("name", "if_infeasible"),
    [("log_partition", -np.inf), ("marginal_logits", -np.inf), ("marginals", 0), ("sample", 0)],
)
def test_bad_rows_stay_apart(name, if_infeasible):
    x, high = leaf([*BAD_ROWS, BAD_ROWS[0]]), torch.tensor([2, 2, 2, 2.5], device=DEVICE).bfloat16()
    value = getattr(fused(x, ci.between(2, high), validate_args=False), name)()
    assert value[0].isfinite().all()
    assert torch.all(value[1] == if_infeasible)
    assert value[2:].isnan().all()
    if name == "marginals":
        gradient = pull(value, x, [[np.inf] * 5, *[COTANGENT] * 3])
        assert np.isnan(gradient).all(axis=1).tolist() == [True, False, True, True]
        assert not gradient[1].any()


def test_overflow_passes_through_the_layer():
    x = leaf([LOGITS[0, 0], [np.nan, 0, 0, 0, 0], [np.inf] * 5], torch.half)
    got = CardinalityLayer(TWO, hard=True, method="triton")(x)
    for values in read(got), pull(got, x, np.ones((3, 5))):
        assert np.isnan(values).all(axis=1).tolist() == [False, True, True]


@pytest.mark.skipif(DEVICE != "cpu", reason="a failed assertion would end the use of the GPU")
def test_bad_rows_raise(monkeypatch):
    with pytest.raises(ci.InfeasibleError, match="no allowed state"):
        CardinalityLayer(TWO, hard=True, method="triton").eval()(leaf(BAD_ROWS))
    monkeypatch.setattr(_tensors, "is_readable", lambda _: False)
    with pytest.raises(RuntimeError, match="holds NaN"):
        CardinalityLayer(TWO, hard=True, method="triton", validate_args=True)(leaf(BAD_ROWS[2]))


def test_the_kernels_can_be_mapped_and_compiled():
    def loss(x):
        return fused(x, TWO).log_partition().sum()

    x, want = leaf(LOGITS[0]), ci.Cardinality(LOGITS[0], TWO).marginals()
    assert_probabilities(read(torch.vmap(torch.func.grad(loss))(x)), want)
    backend = "aot_eager" if DEVICE == "cpu" else "inductor"
    assert_probabilities(
        pull(torch.compile(loss, fullgraph=True, backend=backend)(x), x, 1.0), want
    )
    assert torch.Tag.cudagraph_unsafe not in torch.ops.cardinf.fused.default.tags


def test_the_tensor_route_serves_the_rest(monkeypatch):
    monkeypatch.undo()
    monkeypatch.delattr("cardinf._adapters.host.answer")
    want = ci.Cardinality(LOGITS, TWO)
    assert_logs(read(fused(leaf(LOGITS), TWO).entropy()), want.entropy())
    got = fused(leaf(LOGITS, torch.float64), TWO).marginals()
    assert_probabilities(got.detach().cpu().numpy(), want.marginals())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("k", [8, torch.empty(512, dtype=torch.int64, device="meta")], ids=type)
def test_a_pass_takes_few_launches_and_little_memory(k, hard, dtype):
    layer = CardinalityLayer(ci.exactly(k), hard=hard, temperature=0.5, method="triton")
    launches, memory = devices.trace(layer, (512, 256), dtype)
    assert launches == 4 + hard
    assert memory < 2.1


def test_the_benchmark_for_devices_runs(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(devices, "best_times", lambda *jobs: [job() or 0.002 for job in jobs])
    assert all("2.00 ms, 1.0 ×" in cell for cell in devices.race(DEVICE, 2, 4, 1).values())


def variant(name, n=7, dtype=torch.float32, ends=(int, int)):
    return check.Variant(name, torch.device(DEVICE), dtype, n, ends)


CHECKED = [
    variant("log_partition", ends=(torch.int64, type(None))),
    variant("stopped_vjp", dtype=torch.bfloat16, ends=(int, torch.int32)),
    variant("sample", 15, torch.float16),
    variant("mode", 1),
]
if DEVICE != "cpu":  # where there is time for every kind of binary
    CHECKED += [variant(name, n) for name in launch.SOLVERS for n in (7, 64, 255, 512, 2048)]


@pytest.mark.parametrize("each", CHECKED, ids=lambda each: f"{each.name}-{each.n}")
def test_the_kernels_pass_their_own_check(each):
    assert check.fault_of(each) is None


@pytest.mark.parametrize("name", ["marginals", "sample"])
def test_the_check_catches_a_kernel_that_is_off(name, monkeypatch):
    run, factor = check.run, 1.001 if name == "marginals" else 3
    monkeypatch.setattr(check, "run", lambda job: run(job._replace(temperature=factor * 0.7)))
    assert "differ" in check.fault_of(variant(name, 15))


def test_a_binary_that_fails_its_check_is_not_used(monkeypatch):
    def broken(*_):
        raise OSError("no compiler")

    monkeypatch.undo()
    monkeypatch.setattr(check, "run", broken)
    monkeypatch.setattr(route, "_faults", {})
    monkeypatch.setattr(route, "_kernels", lambda: (broken, check, False))
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    x, want = leaf(LOGITS[0]), ci.Cardinality(LOGITS[0], TWO).marginals()
    with pytest.warns(RuntimeWarning, match="no compiler.*tensor route"):
        assert_probabilities(read(Cardinality(x, TWO).marginals()), want)
    assert_probabilities(read(Cardinality(x, TWO).marginals()), want)  # with no second warning
    with pytest.raises(RuntimeError, match="no compiler"):
        fused(x, TWO).marginals()


def test_outside_the_interpreter_the_kernels_need_a_gpu(monkeypatch):
    monkeypatch.setattr(route, "_kernels", lambda: (None, check, False))
    with pytest.raises(ValueError, match="needs logits on a GPU"):
        fused(torch.zeros(4), TWO).marginals()


@pytest.mark.skipif(DEVICE == "cpu", reason="it needs a GPU")
def test_a_gpu_takes_the_kernels_by_default_and_can_capture_them():
    layer, x = CardinalityLayer(TWO), torch.zeros(3, 5, device=DEVICE)
    layer(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = layer(x)
    x.copy_(leaf(LOGITS[0]).detach())
    graph.replay()
    assert_probabilities(read(got), ci.Cardinality(LOGITS[0], TWO).marginals())


BUILD = """
import torch
from tests.cardinf.adapters.torch_fused_builds import SOLVERS, spilled_bytes

for name in SOLVERS:
    assert spilled_bytes(name, 64, 80, "bfloat16", (torch.int64, type(None))) == 0, name
    assert spilled_bytes(name, 256, 90) == 0, name
spilled_bytes("mode", 1, 80, "float16", (int, torch.int32))
"""


@pytest.mark.slow
def test_the_kernels_build_for_real_cards_and_spill_nothing(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", BUILD], env=environment, check=True)
