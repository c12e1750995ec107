"""The queries as a torch operator, with its gradients.

The operator alone would give silent zeros in forward mode and fail under `func.grad`, and an
`autograd.Function` alone cannot be compiled. So the second wraps the first, or the tensor route.
"""

import functools
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._adapters import host
from .._adapters.operands import (
    LENIENT,
    Backend,
    Operands,
    Request,
    TorchMethod,
    aligned,
    unbroadcast,
)
from .._adapters.queries import QUERIES, jvp, vjp
from . import _tensors
from ._fused import route as fused


def _compute(
    logits: Tensor,
    table: Tensor | None,
    bounds: Tensor | None,
    argument: Tensor | None,
    name: str,
    method: str,
    strict: int,
    size: int,
    most: int,
) -> Tensor:
    request = Request(name, cast(TorchMethod, method), strict, size, most)
    operands: Operands[Any] = Operands(logits, table, bounds, argument)
    if fused.is_taken(request, operands):
        return fused.answer(request, operands)
    if method == "tensor":
        return _tensors.answer(request, operands).contiguous()
    parts: list[Any] = [None if part is None else part.numpy(force=True) for part in operands]
    return torch.from_numpy(host.answer(request, Operands(*parts))).to(logits.device)


def _shaped_like_result(*inputs: Any) -> Tensor:
    operands, request = Operands(*inputs[:4]), Request(*inputs[4:])
    batch = torch.broadcast_shapes(*(part.shape[:-1] for part in operands if part is not None))
    empty: Tensor = operands.logits.new_empty((*batch, *host.row_shape(request, operands)))
    return empty


def _map(operator: Any, info: Any, dims: tuple[Any, ...], *inputs: Any) -> tuple[Tensor, int]:
    parts = [
        None if part is None else part[None] if dim is None else part.movedim(dim, 0)
        for part, dim in zip(inputs[:4], dims, strict=False)
    ]
    if not QUERIES[inputs[4]].is_random:
        return operator(*parts, *inputs[4:]), 0
    # Each call has one seed, so that `randomness="same"` and "different" mean what they say.
    calls = [
        operator(*(None if part is None else part[i % len(part)] for part in parts), *inputs[4:])
        for i in range(info.batch_size)
    ]
    return torch.stack(calls), 0


def _operator(name: str, *tags: Any) -> Any:
    operator = torch.library.custom_op(f"cardinf::{name}", _compute, mutates_args=(), tags=tags)
    operator.register_fake(_shaped_like_result)
    operator.register_vmap(functools.partial(_map, operator))
    return operator


# A CUDA graph can capture the kernels, but not the copy to the host.
_query, _fused = _operator("query", torch.Tag.cudagraph_unsafe), _operator("fused")


@torch.library.custom_op("cardinf::refuse", mutates_args=())
def _refuse(gradient: Tensor, name: str) -> Tensor:
    raise NotImplementedError(QUERIES[name].refusal.format(name))


_refuse.register_fake(lambda gradient, _: torch.empty_like(gradient))
_refuse.register_vmap(lambda _, dims, gradient, name: (_refuse(gradient, name), dims[0]))


class _Fence(torch.autograd.Function):
    """The identity, which raises only if a gradient is really sent through it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Tensor, name: str) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.query_name = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _refuse(gradient, ctx.query_name), None


def seed(device: Any = "cpu") -> Tensor:
    """For one call's draws, from torch's generator for a device."""
    return torch.randint(2**62, (1,), device=device)


def _answer(request: Request, operands: Operands[Any]) -> Tensor:
    is_fused = fused.is_taken(request, operands)
    if not is_fused and _tensors.is_taken(request, operands):
        if not _tensors.is_compiled_badly(request, operands):
            return _tensors.answer(request, operands)
        request = Request(request.name, "tensor", request.strict)
    elif QUERIES[request.name].is_random:
        operands = operands.with_argument(seed(operands.logits.device if is_fused else "cpu"))
    operator: Any = _compute if _is_plain(operands) else _fused if is_fused else _query
    result: Tensor = operator(*aligned(operands), *request[:5])
    return result


def _is_plain(operands: Operands[Any]) -> bool:
    """If so, they can skip torch's dispatcher, which takes longer than a small query."""
    is_real = not operands.logits.is_meta
    return is_real and all(part is None or _tensors.is_plain(part) for part in operands)


class _Query(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        logits: Tensor,
        table: Tensor | None,
        bounds: Tensor | None,
        argument: Tensor | None,
        name: str,
        method: Any,
        strict: int,
        most: int,
    ) -> Tensor:
        request = Request(name, method, strict, 0, most)
        return _answer(request, Operands(logits, table, bounds, argument))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.query_name, ctx.method, _, ctx.most = inputs[4:]
        # Callers may change other results in place.
        ctx.save_for_backward(*inputs[:4], output if QUERIES[inputs[4]].uses_value else None)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        if cotangent is None:
            return (None,) * 8
        logits, table, bounds, argument, value = ctx.saved_tensors
        needs = ctx.needs_input_grad[0], ctx.needs_input_grad[1], ctx.needs_input_grad[3]
        query, operands = QUERIES[ctx.query_name], Operands(logits, table, bounds, argument)
        found = vjp(query, _backend_of(ctx), operands, value, cotangent, needs)
        in_logits, in_table, in_argument = (
            _fit(gradient, operand) if is_needed else None
            for gradient, operand, is_needed in zip(
                found, (logits, table, argument), needs, strict=True
            )
        )
        return in_logits, in_table, None, in_argument, None, None, None, None


class _QueryInBothModes(_Query):
    """With forward mode, which the compiler refuses in any function."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _Query.setup_context(ctx, inputs, output)
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(*inputs[:4], output if QUERIES[inputs[4]].uses_value else None)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        # torch switches forward mode off here, so that an outer one would silently get zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            *parts, value = (
                None if part is None else forward_ad.unpack_dual(part).primal
                for part in ctx.saved_tensors
            )
            moves = *tangents[:2], tangents[3]
            change: Tensor = jvp(ctx.query_name, _backend_of(ctx), Operands(*parts), value, moves)
            return change.to(ctx.saved_tensors[0].dtype)


def _backend_of(ctx: Any) -> Backend:
    return backend(Request(ctx.query_name, ctx.method, LENIENT, 0, ctx.most))


def _fit(gradient: Tensor | None, operand: Tensor) -> Tensor:
    if gradient is None:  # it goes to a fence
        return torch.zeros_like(operand)
    summed: Tensor = unbroadcast(gradient, operand)
    return summed.to(operand.device, operand.dtype)


def widened(part: Tensor | None) -> Any:
    """Half precision as float32, and anything else as it is."""
    is_narrow = part is not None and part.is_floating_point() and part.dtype.itemsize < 4
    return part.float() if part is not None and is_narrow else part


def is_autocast(device: Any) -> bool:
    """Whether autocast is on for a device."""
    return bool(device.type != "meta" and torch.is_autocast_enabled(device.type))


def _fenced(part: Tensor | None, name: str) -> Any:
    if part is None or not part.is_floating_point() or not torch.is_grad_enabled():
        return part
    return _Fence.apply(part, name)


def ask(request: Request, operands: Operands[Any]) -> Tensor:
    """Answer a query in at least float32."""
    name, method, strict, _, most = request[:5]
    query, (logits, table, bounds, argument) = QUERIES[name], map(widened, aligned(operands))
    wide = Operands(logits, table, bounds, argument)
    if strict and not fused.is_taken(request, wide) and _tensors.is_taken(request, wide):
        _tensors.check(request, wide)
    if query.is_state:
        constants = Operands(logits.detach(), None if table is None else table.detach(), bounds)
        return _answer(request, constants)
    if not torch.is_grad_enabled() and _is_plain(wide):
        return _answer(request, wide)
    if not query.in_distribution:
        logits, table = _fenced(logits, name), _fenced(table, name)
    if not query.in_argument:
        argument = _fenced(argument, name)
    function = _Query if torch.compiler.is_compiling() else _QueryInBothModes
    result: Tensor = function.apply(logits, table, bounds, argument, name, method, strict, most)
    return result


def _counts(logits: Tensor) -> Tensor:
    return torch.arange(logits.shape[-1] + 1, device=logits.device)


def backend(request: Request) -> Backend:
    """torch, for the gradient formulas of a request."""
    return Backend(
        torch, lambda name, operands: ask(request.following(name), operands), _counts, widened
    )
