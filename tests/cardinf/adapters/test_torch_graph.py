"""A graph's log Z in torch, against autograd through a sum over all the states."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import cardinf as ci
from cardinf.graph import FactorGraph, IntractableError
from cardinf.torch import log_partition
from tests.cardinf.adapters import graphs
from tests.cardinf.adapters.graphs import GRAPH, HANDLES, SHAPES, by_handle


def leaves(case="plain", dtype=torch.float64):
    return [torch.tensor(x, dtype=dtype, requires_grad=True) for x in graphs.values(case)]


def ours(*tensors, **options):
    return log_partition(GRAPH, by_handle(tensors), **options)


def enumerated(*tensors, allowed=True):
    scores = graphs.scores(torch, *tensors)
    return torch.where(torch.as_tensor(allowed), scores, -torch.inf).logsumexp(-1)


def assert_same(result, expected, tensors):
    weights = torch.linspace(-1, 2, expected.numel(), dtype=expected.dtype).view(expected.shape)
    found = [(each, torch.autograd.grad(each, tensors, weights)) for each in (result, expected)]
    assert_close(*found, rtol=0, atol=1e-10)


@pytest.mark.parametrize("case", SHAPES)
def test_values_and_gradients(case):
    tensors = leaves(case)
    assert_same(ours(*tensors), enumerated(*tensors), tensors)


@pytest.mark.parametrize("form", [torch.tensor, np.array])
def test_evidence_and_bounds_make_batches(form):
    tensors, b, k = leaves()[:5], np.array([[0], [2]]), np.array([1, 2, 4])
    result = ours(*tensors, ci.at_most(form(k)), evidence={"b": form(b), "u": 1})
    allowed = (b[..., None] == graphs.B) & (graphs.U == 1) & (k[:, None] >= graphs.COUNT)
    assert_same(result, enumerated(*tensors, torch.zeros(5), allowed=allowed), tensors)


def test_a_callable_potential_is_differentiable():
    *tensors, slope = *leaves()[:5], torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    expected = enumerated(*tensors, slope * torch.arange(5) ** 2)
    assert_same(ours(*tensors, lambda counts: slope * counts**2), expected, [slope])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_dtypes_are_kept(dtype):
    tensors = leaves("batches", dtype)
    wide = [tensor.detach().double().requires_grad_() for tensor in tensors]
    result, expected = ours(*tensors), enumerated(*wide)
    assert_close(result, expected.to(dtype))
    gradients = [each.to(dtype) for each in torch.autograd.grad(expected.sum(), wide)]
    assert_close(torch.autograd.grad(result.sum(), tensors), gradients)
    assert ours(*tensors[:5], wide[5]).dtype == torch.float64


def test_without_tensors_and_without_rows():
    assert_close(log_partition(GRAPH, {}), torch.tensor(108.0, dtype=torch.float64).log())
    logits = torch.zeros(0, 2, requires_grad=True)
    log_partition(GRAPH, {HANDLES[0]: logits}).sum().backward()
    assert logits.grad.shape == (0, 2)


TRANSFORMS = {
    "vmap": lambda f: torch.vmap(f, (1, None)),
    "vmap of grad": lambda f: torch.vmap(torch.func.grad(f, (0, 1)), (1, None)),
    "grad of vmap": lambda f: torch.func.grad(
        lambda x, y: torch.vmap(f, (1, None))(x, y).square().sum(), (0, 1)
    ),
    "jacrev": lambda f: torch.func.jacrev(lambda x, y: f(x.T, y), (0, 1)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms(transform):
    _, tags, *rest = (tensor.detach() for tensor in leaves())
    units = torch.linspace(-2, 2, 8, dtype=torch.float64).view(2, 4)
    found = [transform(lambda x, y, f=f: f(x, y, *rest))(units, tags) for f in (ours, enumerated)]
    assert_close(*found, rtol=0, atol=1e-10)


# At any graph break, torch's compiler causes this warning itself, and hides it unless it raises.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_compiled_code_can_call_it():
    tensors = leaves()
    compiled = torch.compile(lambda x, *rest: 2 * ours(x.sin(), *rest), backend="aot_eager")
    expected = 2 * enumerated(tensors[0].sin(), *tensors[1:])
    assert_same(compiled(*tensors), expected, tensors)


def test_second_derivatives_raise():
    units, *rest = leaves()
    (gradient,) = torch.autograd.grad(ours(units, *rest), units, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        (gradient.square().sum() + units.sum()).backward()
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.func.jacrev(torch.func.grad(ours))(units, *rest)
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.hessian(ours)(units, *rest)


def test_bad_rows_raise_or_stay_apart():
    *rest, potential = leaves()
    rows = potential.detach().repeat(3, 1)
    rows[1], rows[2, 0] = -torch.inf, torch.nan
    with pytest.raises(ci.InfeasibleError, match=r"row \(1,\)"):
        ours(*rest, rows[:2])
    with pytest.raises(ValueError, match="NaN"):
        ours(*rest, rows[::2])
    result = ours(*rest, rows.requires_grad_(), validate_args=False)
    result.sum().backward()
    (expected := enumerated(*rest, potential)).backward()
    assert_close((result[0], rows.grad[0]), (expected, potential.grad))
    assert result[1] == -torch.inf
    assert not rows.grad[1].any()
    assert result[2].isnan() & rows.grad[2].isnan().all()


def test_it_is_exact_unless_asked():
    g = FactorGraph()
    units = g.add_variables(range(80))
    g.add_edges(np.transpose(np.triu_indices(80, 1)), 0.001)
    with pytest.raises(IntractableError):
        log_partition(g, {units: torch.zeros(80)})
    bethe = log_partition(g, {units: torch.zeros(80)}, method="approximate")
    assert_close(bethe, torch.tensor(g.infer(method="approximate").log_partition))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({}, {}), "must be a FactorGraph"),
        ((GRAPH, [torch.zeros(2)]), "must map handles"),
        ((GRAPH, {"u": torch.zeros(2)}), "not a factor of the graph"),
        ((GRAPH, {HANDLES[3]: torch.zeros(3)}), r"has shape \(3,\), but must end in"),
        ((GRAPH, {HANDLES[0]: torch.zeros(4, 2), HANDLES[2]: torch.zeros(3, 1)}), "broadcast"),
        ((GRAPH, {}, {"z": torch.tensor(0)}), "unknown variable 'z'"),
        ((GRAPH, {}, {"a": torch.tensor([0, 3])}), "evidence for 'a' must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        log_partition(*arguments)


def test_a_callable_potential_gets_its_counts_on_the_device():
    logits, scale = (torch.empty(shape, device="meta", requires_grad=True) for shape in (3, 4))
    g = FactorGraph()
    units, count = g.add_variables(range(3)), g.add_cardinality(range(3), np.zeros(4))
    log_partition(g, {count: lambda counts: scale * counts, units: logits}).backward()
    assert scale.grad.is_meta


def test_log_z_is_float32_under_autocast():
    g = FactorGraph()
    units = g.add_variables(range(300))
    with torch.autocast("cpu", torch.bfloat16):
        got = log_partition(g, {units: torch.zeros(300, dtype=torch.bfloat16)})
    assert got.item() == pytest.approx(300 * np.log(2))
