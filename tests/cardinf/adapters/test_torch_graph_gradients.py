"""Scores, marginals and soft evidence in torch and JAX, against autograd over all the states."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import cardinf as ci
import cardinf.jax as cj
import cardinf.torch as ct
from cardinf._adapters.graph.covariance import marked
from cardinf.graph import FactorGraph
from tests.cardinf.adapters import graphs
from tests.cardinf.adapters.graphs import GRAPH, HANDLES, SHAPES, A, B, C, U, V, by_handle
from tests.cardinf.adapters.test_torch_graph import TRANSFORMS, assert_same, leaves
from tests.cardinf.graph.models import grid

STATES = np.stack([U, V, A, B, C], axis=1)
ONE_HOT = np.eye(3)[STATES]
GAPS = np.array([0, np.nan, 2, np.nan])
ALLOWED = (np.isnan(GAPS[:, None]) | (GAPS[:, None] == B)) & (A != 1)
WEIGHTS = [[1e-30, 2.0], [0.0, 1.0], [1.0, 0.0], [0.3, 0.6]], [0.5, 0.0, 1e-90]


def products(xp, parameters, on_u, on_c, allowed=ALLOWED):
    """The unnormalised chance of each state."""
    return (
        xp.exp(graphs.scores(xp, *parameters)) * on_u[..., U] * on_c[..., C] * xp.asarray(allowed)
    )


def marginals_of(xp, weights):
    each = (weights / weights.sum(-1)[..., None]) @ xp.asarray(
        ONE_HOT.reshape(-1, 15), dtype=weights.dtype
    )
    return each.reshape(*weights.shape[:-1], 5, 3)


def enumerated(*tensors):
    return marginals_of(torch, torch.exp(graphs.scores(torch, *tensors)))


@pytest.mark.parametrize("case", SHAPES)
def test_marginals_and_scores(case):
    tensors = leaves(case)
    assert_same(ct.marginals(GRAPH, by_handle(tensors)), enumerated(*tensors), tensors)
    own = np.flatnonzero(graphs.scores(np, *graphs.values("plain")) > -np.inf)[::7]
    for states in torch.tensor(STATES[own, None, None]), STATES[own, None, None]:
        found = ct.log_score(GRAPH, states, by_handle(tensors))
        want = graphs.scores(torch, *tensors)[..., own].movedim(-1, 0)
        assert_same(found, want.reshape(found.shape), tensors)


@pytest.mark.parametrize("form", ["tensor", "frame"])
def test_gaps_sets_and_likelihoods_with_zeros(form):
    tensors = leaves()
    soft = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in WEIGHTS]
    evidence = {"b": torch.tensor(GAPS), "a": {0, 2}}
    if form == "frame":
        evidence = pd.DataFrame({"b": GAPS, "a": [{0, 2}] * 4})
    given = GRAPH, by_handle(tensors), evidence
    likelihoods, every = dict(zip("uc", soft, strict=True)), tensors + soft
    found = ct.log_partition(*given, likelihoods=likelihoods)
    assert_same(found, products(torch, tensors, *soft).sum(-1).log(), every)
    found = ct.marginals(*given, likelihoods=likelihoods)
    want = marginals_of(torch, products(torch, tensors, *soft))
    assert_same(found, torch.where((found == 0) | (found == 1), want.detach(), want), every)


def test_a_score_includes_the_likelihoods():
    weights = torch.tensor([0.5, 0.0, 2.0], requires_grad=True)
    ct.log_score(GRAPH, [1, 0, 0, 0, 2], {}, likelihoods={"c": weights}).backward()
    assert weights.grad.tolist() == [0, 0, 0.5]


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms(transform):
    _, tags, *rest = (tensor.detach() for tensor in leaves())
    units = torch.linspace(-2, 2, 8, dtype=torch.float64).view(2, 4)

    def ours(*tensors):
        scores = ct.log_score(GRAPH, torch.tensor(STATES[0]), by_handle(tensors))
        return ct.marginals(GRAPH, by_handle(tensors)).square().sum((-2, -1)) * scores

    def theirs(*tensors):
        return enumerated(*tensors).square().sum((-2, -1)) * graphs.scores(torch, *tensors)[..., 0]

    found = [transform(lambda x, y, f=f: f(x, y, *rest))(units, tags) for f in (ours, theirs)]
    assert_close(*found, rtol=0, atol=1e-10)


def test_the_log_of_a_rare_marginal_has_an_accurate_gradient():
    """The rare states of a sticky chain come together, which no finite difference survives."""
    g, states = FactorGraph(), torch.tensor([*itertools.product([0.0, 1.0], repeat=6)]).double()
    units = g.add_variables(range(6))
    g.add_tables([*itertools.pairwise(range(6))], 30 * np.eye(2))
    logits = torch.linspace(-9, -6, 6, dtype=torch.float64, requires_grad=True)
    found = ct.marginals(g, {units: logits})
    assert found.shape == (6,)
    assert found.max() < 1e-15
    logs = (states @ logits + torch.tensor(g.log_score(states.numpy()))).log_softmax(0)
    assert_same(found.log(), (logs[:, None] + states.log()).logsumexp(0), [logits])


@pytest.mark.parametrize("n", [40, 3000])
def test_under_a_count_they_are_those_of_cardinality(n):
    g, r = FactorGraph(), np.random.default_rng(0)
    units, _ = g.add_variables(range(n)), g.add_cardinality(range(n), ci.exactly(n // 3))
    logits, cotangent = torch.tensor(r.normal(size=n), requires_grad=True), r.normal(size=n)
    ct.marginals(g, {units: logits}).backward(torch.tensor(cotangent))
    want = ci.Cardinality(logits.detach().numpy(), ci.exactly(n // 3)).marginals_vjp(cotangent)
    assert_allclose(logits.grad, want, rtol=0, atol=1e-9)


def test_the_gradient_stays_cheap_on_a_grid_and_on_separate_counts():
    g, n, r = grid(np.zeros((14, 14)), 0.5).graph(), 2000, np.random.default_rng(0)
    for start in range(196, 196 + 3 * n, n):
        g.add_variables(own := range(start, start + n))
        g.add_edges(itertools.pairwise(own), 0.5)
        g.add_cardinality(own, ci.exactly(n // 3))
    assert marked(g).graph.plan().work < 10 * g.plan().work
    cotangent = r.normal(size=len(g.variables))
    given = {g.handles[0]: torch.zeros(196), g.handles[-9]: torch.zeros(n)}
    given = {handle: x.double().requires_grad_() for handle, x in given.items()}
    ct.marginals(g, given).backward(torch.tensor(cotangent))
    for (handle, logits), own in zip(
        given.items(), np.split(cotangent, [196, 196 + n])[:2], strict=True
    ):
        up, down = g.infer(parameters={handle: np.outer([1e-5, -1e-5], own)}).belief(handle)
        assert_allclose(logits.grad, (up - down) / 2e-5, rtol=0, atol=1e-7)


def test_a_saturated_marginal_passes_no_gradient():
    g = FactorGraph()
    logits = torch.tensor([20.0, -torch.inf, 0.0], requires_grad=True)
    found = ct.marginals(g, {g.add_variables(range(3)): logits})
    torch.nn.functional.binary_cross_entropy(found, torch.tensor([0.0, 1.0, 1.0])).backward()
    assert_close(logits.grad, torch.tensor([0, 0, -1 / 6]))


def test_an_impossible_case_can_be_left_out_of_a_loss():
    evidence = {"a": np.array([0, 0, 2]), "b": np.array([0, 1, 0])}  # a table forbids (0, 1)
    kept = {name: x[::2] for name, x in evidence.items()}

    def loss(library, parameters, evidence, rows):
        log_z, marginals = (
            f(GRAPH, parameters, evidence) for f in (library.log_partition, library.marginals)
        )
        return log_z[rows].sum() + marginals[rows, 4, 0].sum(), (log_z[1], marginals[1, 4, 0])

    tensors = leaves()
    found, (log_z, marginal) = loss(ct, by_handle(tensors), evidence, slice(0, 3, 2))
    assert log_z == -torch.inf
    assert marginal.isnan()
    want = torch.autograd.grad(loss(ct, by_handle(tensors), kept, slice(2))[0], tensors)
    assert_close(torch.autograd.grad(found, tensors), want)
    given = by_handle(map(jnp.float32, graphs.values("plain")))
    gradient = jax.jit(jax.grad(lambda p, e: loss(cj, p, e, slice(0, 3, 2))[0]))(given, evidence)
    for handle, each in zip(HANDLES, want, strict=True):
        assert_allclose(gradient[handle], each, atol=1e-5)


def test_an_impossible_model_raises_or_gives_nan():
    table = np.full(5, -np.inf, np.float32)
    for library, array in (ct, torch.tensor(table)), (cj, jnp.asarray(table)):
        with pytest.raises(ci.InfeasibleError):
            library.marginals(GRAPH, {HANDLES[5]: array})
    first = jax.jit(jax.value_and_grad(lambda x: cj.marginals(GRAPH, {HANDLES[5]: x})[0, 0]))
    assert all(np.isnan(each).all() for each in first(table))


def test_nan_stays_within_its_row():
    logits = torch.tensor([[0.0, 1], [torch.nan, 0], [0, 1]], requires_grad=True)
    found = ct.marginals(GRAPH, {HANDLES[0]: logits}, validate_args=False)
    found[:, 0, 1].backward(torch.tensor([1, 1, torch.inf]))
    assert found[:, 0, 1].isnan().tolist() == [False, True, False]
    assert logits.grad.isnan().tolist() == [[False] * 2, [True] * 2, [True] * 2]


def test_empty_batches_shapes_alone_and_second_derivatives():
    for logits in torch.zeros(0, 2), torch.zeros(4, 2, device="meta"):
        given = {HANDLES[0]: logits.requires_grad_()}
        found = ct.marginals(GRAPH, given), ct.log_score(GRAPH, STATES[0], given)
        assert [each.shape for each in found] == [(len(logits), 5, 3), (len(logits),)]
        sum(each.sum() for each in found).backward()
        assert logits.grad.shape == logits.shape
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.func.jacrev(torch.func.grad(lambda x: ct.marginals(GRAPH, {HANDLES[0]: x})[0, 0]))(
            torch.zeros(2)
        )
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.hessian(lambda x: cj.marginals(GRAPH, {HANDLES[0]: x})[0, 0])(jnp.zeros(2))


@pytest.mark.parametrize("is_mapped", [False, True])
def test_jax_with_everything_traced(is_mapped):
    def ours(parameters, on_u, on_c, gaps, states):
        given, soft = by_handle(parameters), {"likelihoods": {"u": on_u, "c": on_c}}
        evidence = {"b": gaps, "a": {0, 2}}
        loss = cj.log_partition(GRAPH, given, evidence, **soft) - cj.log_score(GRAPH, states, given)
        return loss + (cj.marginals(GRAPH, given, evidence, **soft)[..., 1, :] ** 2).sum(-1)

    def theirs(parameters, on_u, on_c):
        weights = products(jnp, parameters, on_u, on_c)
        loss = jnp.log(weights.sum(-1)) - graphs.scores(jnp, *parameters)[np.array([0, 2, 26, 54])]
        return loss + (marginals_of(jnp, weights)[..., 1, :] ** 2).sum(-1)

    run = jax.vmap(ours, (None, 0, None, 0, 0)) if is_mapped else ours
    given = [*map(jnp.float32, graphs.values("plain"))], *map(jnp.float32, WEIGHTS)
    found, want = (
        jax.jit(jax.value_and_grad(lambda *x, f=f: f(*x) @ jnp.arange(1.0, 5), (0, 1, 2)))(
            *given, *rest
        )
        for f, rest in [(run, (GAPS, STATES[[0, 2, 26, 54]])), (theirs, ())]
    )
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-4), found, want)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: ct.log_score(GRAPH, torch.zeros(4), {}), "over the 5 variables"),
        (lambda: ct.log_score(GRAPH, torch.full((5,), -100), {}), "states holds -100"),
        (lambda: ct.marginals(GRAPH, {}, likelihoods={"a": torch.ones(2)}), "a weight for each"),
        (lambda: ct.marginals(GRAPH, {}, likelihoods={"u": -torch.ones(2)}), "from 0 up"),
    ],
)
def test_bad_arguments(ask, message):
    with pytest.raises(ValueError, match=message):
        ask()
