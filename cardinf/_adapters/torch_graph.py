"""A factor graph's log Z as a torch function, with its gradient."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..graph import FactorGraph, Handle
from ..graph._options import Method
from .graphs import NO_SECOND_DERIVATIVE, GraphCall
from .operands import unbroadcast
from .torch_ops import is_autocast, widened
from .torch_tensors import widest_dtype


class _LogPartition(torch.autograd.Function):
    """log Z, and then the wanted beliefs.

    They are outputs so that autograd comes back here, and raises, if they are differentiated.
    """

    @staticmethod
    def forward(call: GraphCall, wanted: tuple[int, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        dtype, device = _dtype_of(call, tensors), _device_of(tensors)
        precision = "float64" if dtype == torch.float64 else "float32"
        if device.type == "meta":  # which has shapes and no values
            batch, own = call.batch_shape(tensors), [(), *(call.shapes[i] for i in wanted)]
            dtype = getattr(torch, precision)
            return tuple(torch.empty(batch + shape, dtype=dtype, device=device) for shape in own)
        found = call.answer([widened(t).numpy(force=True) for t in tensors], wanted, precision)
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
        tensors, beliefs = saved[: len(call.shapes)], saved[len(call.shapes) :]
        gradients: list[Tensor | None] = [None] * len(tensors)
        if cotangent is None:
            return None, None, *gradients
        needed = _with_gradient(call, ctx.needs_input_grad[2:])
        if not {*needed} <= {*wanted}:  # an inner transform can hide that a tensor needs one
            wanted, beliefs = needed, _LogPartition.apply(call, needed, *tensors)[1:]
        for i, belief in zip(wanted, beliefs, strict=True):
            product = cotangent[(..., *[None] * len(call.shapes[i]))] * belief
            gradients[i] = unbroadcast(product, tensors[i]).to(tensors[i])
        return None, None, *gradients

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], call: GraphCall, *inputs: Any) -> tuple[Any, Any]:
        wanted, *tensors = inputs
        tensors = [
            tensor[None] if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, dims[2:], strict=True)
        ]
        return _LogPartition.apply(call, wanted, *tensors), (0,) * (1 + len(wanted))


def _with_gradient(call: GraphCall, needs: Sequence[bool]) -> tuple[int, ...]:
    return tuple(i for i, is_needed in enumerate(needs) if is_needed and call.is_parameter(i))


def _dtype_of(call: GraphCall, tensors: Sequence[Tensor]) -> Any:
    dtypes = [
        t.dtype for i, t in enumerate(tensors) if call.is_parameter(i) and t.is_floating_point()
    ]
    return functools.reduce(torch.promote_types, dtypes or [widest_dtype(_device_of(tensors))])


def _device_of(values: Iterable[Any]) -> Any:
    """The first accelerator that holds one of some tensors or modules, or else the CPU."""
    for value in values:
        is_module = isinstance(value, torch.nn.Module)
        for part in (*value.parameters(), *value.buffers()) if is_module else (value,):
            if isinstance(part, Tensor) and part.device.type != "cpu":
                return part.device
    return torch.device("cpu")


def _log_partition(
    graph: FactorGraph, parameters: Any, evidence: Any, method: Any, strict: bool
) -> Tensor:
    """Answer in at least float32, and unless under autocast return the dtype of the parameters."""

    def counts(n: int) -> Tensor:
        given = [each for each in (parameters, evidence) if hasattr(each, "items")]
        device = _device_of(value for each in given for _, value in each.items())
        return torch.arange(n, dtype=widest_dtype(device), device=device)

    call = GraphCall(graph, method, strict)
    tensors = call.take(parameters, evidence, Tensor, counts)
    wanted = _with_gradient(call, [t.requires_grad and torch.is_grad_enabled() for t in tensors])
    result: Tensor = _LogPartition.apply(call, wanted, *tensors)[0]
    return result if is_autocast(result.device) else result.to(_dtype_of(call, tensors))


def log_partition(
    graph: FactorGraph,
    parameters: Mapping[Handle, Any],
    evidence: Mapping[Any, Any] | None = None,
    *,
    method: Method = "exact",
    validate_args: bool = True,
) -> Tensor:
    """log Z of a factor graph, differentiable once in the tensors among its parameters.

    It is computed on the CPU, in float64.

    Parameters
    ----------
    graph : cardinf.graph.FactorGraph
    parameters : mapping from handles to values
        As for `FactorGraph.infer`: logits, weights, tables or potentials, with any batch axes
        first. Values that are not tensors are constants.
    evidence : mapping from names to values, optional
        As for `FactorGraph.infer`. Tensors of states give a batch.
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
    run = _log_partition
    if torch.compiler.is_compiling():  # which would try to trace the graph's own code
        run = torch.compiler.disable(run)
    return run(graph, parameters, evidence, method, validate_args)
