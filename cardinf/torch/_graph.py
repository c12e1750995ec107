"""A factor graph's queries as torch functions, with their gradients."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._adapters.graph.answers import answer
from .._adapters.graph.call import NO_SECOND_DERIVATIVE, GraphCall, Query, Role
from .._adapters.operands import unbroadcast
from ..graph import FactorGraph, Handle
from ..graph._model.naming.evidence import EvidenceLike
from ..graph._options import Method
from ._ops import is_autocast, widened
from ._tensors import widest_dtype


class _Answer(torch.autograd.Function):
    """The result, and then each row's gradient in the wanted tensors.

    Those are outputs so that autograd comes back here, and raises, if they are differentiated.
    """

    @staticmethod
    def forward(call: GraphCall, wanted: tuple[int, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        dtype, device = _dtype_of(call, tensors), _device_of(tensors)
        precision = "float64" if dtype == torch.float64 else "float32"
        if device.type == "meta":  # which has shapes and no values
            dtype, shapes = getattr(torch, precision), call.result_shapes(tensors, wanted)
            return tuple(torch.empty(shape, dtype=dtype, device=device) for shape in shapes)
        arrays = [widened(tensor).numpy(force=True) for tensor in tensors]
        found = answer(call, arrays, wanted, precision, refuses_infeasible=call.strict)
        return tuple(torch.from_numpy(each).to(device) for each in found)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.call, ctx.wanted, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *output[1:])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None, *others: Any) -> tuple[Tensor | None, ...]:
        if any(other is not None for other in others):
            raise NotImplementedError(NO_SECOND_DERIVATIVE)
        call, saved, wanted = ctx.call, ctx.saved_tensors, ctx.wanted
        tensors, by_row = saved[: len(call.slots)], saved[len(call.slots) :]
        gradients: list[Tensor | None] = [None] * len(tensors)
        if cotangent is None:
            return None, None, *gradients
        needed = _with_gradient(call, ctx.needs_input_grad[2:])
        if call.query == "marginals":
            wanted = needed
            by_row = _Answer.apply(call.pulled_back(), needed, *tensors, cotangent)[1:]
        elif not {*needed} <= {*wanted}:  # an inner transform can hide that a tensor needs one
            wanted, by_row = needed, _Answer.apply(call, needed, *tensors)[1:]
        for i, gradient in zip(wanted, by_row, strict=True):
            if call.query != "marginals":
                gradient = cotangent[(..., *[None] * len(call.slots[i].shape))] * gradient
            gradients[i] = unbroadcast(gradient, tensors[i]).to(tensors[i])
        return None, None, *gradients

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], call: GraphCall, *inputs: Any) -> tuple[Any, Any]:
        wanted, *tensors = inputs
        tensors = [
            tensor[None] if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, dims[2:], strict=True)
        ]
        return _Answer.apply(call, wanted, *tensors), (0,) * (1 + len(wanted))


def _with_gradient(call: GraphCall, needs: Sequence[bool]) -> tuple[int, ...]:
    return tuple(i for i, is_needed in enumerate(needs) if is_needed and call.slots[i].has_gradient)


def _dtype_of(call: GraphCall, tensors: Sequence[Tensor]) -> Any:
    own = (t for slot, t in zip(call.slots, tensors, strict=True) if slot.has_gradient)
    dtypes = [tensor.dtype for tensor in own if tensor.is_floating_point()]
    return functools.reduce(torch.promote_types, dtypes or [widest_dtype(_device_of(tensors))])


def _device_of(values: Iterable[Any]) -> Any:
    """The first accelerator that holds one of some tensors or modules, or else the CPU."""
    for value in values:
        is_module = isinstance(value, torch.nn.Module)
        for part in (*value.parameters(), *value.buffers()) if is_module else (value,):
            if isinstance(part, Tensor) and part.device.type != "cpu":
                return part.device
    return torch.device("cpu")


def _ask(
    graph: FactorGraph, query: Query, method: Any, strict: bool, given: dict[Role, Any]
) -> Tensor:
    """Answer in at least float32, and unless under autocast return the dtype of the parameters."""

    def counts(n: int) -> Tensor:
        mappings = [each for each in given.values() if isinstance(each, Mapping)]
        device = _device_of([*given.values(), *(x for each in mappings for x in each.values())])
        return torch.arange(n, dtype=widest_dtype(device), device=device)

    call = GraphCall(graph, query, method, strict)
    tensors = call.take(given, Tensor, counts)
    is_early = torch.is_grad_enabled() and query != "marginals"  # whose gradient needs a cotangent
    wanted = _with_gradient(call, [tensor.requires_grad and is_early for tensor in tensors])
    result: Tensor = _Answer.apply(call, wanted, *tensors)[0]
    return result if is_autocast(result.device) else result.to(_dtype_of(call, tensors))


def _uncompiled() -> Any:
    """torch's compiler would try to trace the graph's own code."""
    return torch.compiler.disable(_ask) if torch.compiler.is_compiling() else _ask


def log_partition(
    graph: FactorGraph,
    parameters: Mapping[Handle, Any],
    evidence: EvidenceLike = None,
    *,
    likelihoods: Mapping[Any, Any] | None = None,
    method: Method = "exact",
    validate_args: bool = True,
) -> Tensor:
    """log Z of a factor graph, differentiable once in its parameters and likelihoods.

    It is computed on the CPU, in float64.

    Parameters
    ----------
    graph : cardinf.graph.FactorGraph
    parameters : mapping from handles to values
        As for `FactorGraph.infer`: logits, weights, tables or potentials, with any batch axes
        first. Values that are not tensors are constants.
    evidence : mapping from names to values, or data frame, optional
        As for `FactorGraph.infer`. Tensors of states give a batch of cases, with NaN for a gap. An
        impossible case gives -inf and zero gradients.
    likelihoods : mapping from names to weights, optional
        As for `FactorGraph.infer`. They may be tensors.
    method : {"exact", "auto", "approximate"}
        As for `FactorGraph.infer`. Do not learn from an approximate log Z: an optimiser finds the
        parameters for which it is most wrong.
    validate_args : bool
        If false, a bad row raises nothing. One with no allowed state gives -inf and zero
        gradients, and NaN stays within its row.

    Returns
    -------
    tensor of the batch's shape
        In the promoted dtype of the tensors in `parameters`, and under autocast at least float32.

    Examples
    --------
    >>> import cardinf as ci
    >>> g = FactorGraph()
    >>> units = g.add_variables(range(4))
    >>> _ = g.add_cardinality(range(4), ci.exactly(1))
    >>> logits = torch.zeros(4, requires_grad=True)
    >>> log_partition(g, {units: logits}).backward()
    >>> logits.grad
    tensor([0.2500, 0.2500, 0.2500, 0.2500])
    """
    given = {"parameters": parameters, "evidence": evidence, "likelihoods": likelihoods}
    result: Tensor = _uncompiled()(graph, "log_partition", method, validate_args, given)
    return result


def log_score(
    graph: FactorGraph,
    states: Any,
    parameters: Mapping[Handle, Any],
    *,
    likelihoods: Mapping[Any, Any] | None = None,
    validate_args: bool = True,
) -> Tensor:
    """log p + log Z of states, differentiable once as `log_partition` is.

    Parameters
    ----------
    graph : cardinf.graph.FactorGraph
    states : tensor or array_like of shape (..., len(graph.variables))
        As for `FactorGraph.log_score`. A forbidden state has a score of -inf.
    parameters, likelihoods, validate_args
        As for `log_partition`. All batch axes broadcast.

    Returns
    -------
    tensor of the batch's shape

    Examples
    --------
    >>> g = FactorGraph()
    >>> units = g.add_variables(range(3))
    >>> log_score(g, torch.tensor([1, 0, 1]), {units: torch.tensor([1.0, 2.0, 4.0])})
    tensor(5.)
    """
    given = {"parameters": parameters, "states": states, "likelihoods": likelihoods}
    result: Tensor = _uncompiled()(graph, "log_score", "exact", validate_args, given)
    return result


def marginals(
    graph: FactorGraph,
    parameters: Mapping[Handle, Any],
    evidence: EvidenceLike = None,
    *,
    likelihoods: Mapping[Any, Any] | None = None,
    validate_args: bool = True,
) -> Tensor:
    """The exact marginals of a factor graph, differentiable once as `log_partition` is.

    One that is returned as exactly 0 or 1 passes no gradient, as with a sigmoid.

    Parameters
    ----------
    graph : cardinf.graph.FactorGraph
    parameters, evidence, likelihoods, validate_args
        As for `log_partition`. An impossible case gives NaN, and zero gradients.

    Returns
    -------
    tensor of shape (..., variables) or (..., variables, most states)
        As `Inference.marginals_array` if all the variables are binary, and otherwise as
        `Inference.probabilities`.

    Examples
    --------
    >>> import cardinf as ci
    >>> g = FactorGraph()
    >>> units = g.add_variables(range(3))
    >>> _ = g.add_cardinality(range(3), ci.exactly(1))
    >>> marginals(g, {units: torch.zeros(3)}, {0: 0})
    tensor([0.0000, 0.5000, 0.5000])
    """
    given = {"parameters": parameters, "evidence": evidence, "likelihoods": likelihoods}
    result: Tensor = _uncompiled()(graph, "marginals", "exact", validate_args, given)
    return torch.where((result == 0) | (result == 1), result.detach(), result)
