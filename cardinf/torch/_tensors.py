"""The tensor route in torch: when it is taken, and how it checks rows and bounds its memory."""

import operator
from typing import Any, cast

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad

from .._adapters.operands import Operands, Request
from .._adapters.tensor import route
from .._adapters.tensor.library import Library

# Values in a block: enough to keep an accelerator busy, and few enough for a processor's cache.
_LEAST_ON_DEVICE, _LEAST_ON_CPU = 1 << 24, 1 << 20
_LONGEST_COMPILED = 32  # units under a table
_TRACING_MODES = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE


def is_exporting() -> bool:
    """In torch 2.9, `torch.compiler.is_exporting()` is true under `torch.compile` too."""
    return bool(torch.compiler._is_exporting_flag)


def is_taken(request: Request, operands: Operands[Any]) -> bool:
    """Whether to answer in torch's own operations. It raises if they are asked for in vain."""
    is_off_host = operands.logits.device.type != "cpu" or is_exporting()
    is_taken = route.is_taken(request, operands, is_off_host)
    if is_taken and torch.compiler.is_compiling():  # the number of steps depends on these
        operator.index(operands.logits.shape[-1]), operator.index(request.most)
    return is_taken


def is_readable(tensor: Tensor) -> bool:
    """Whether Python can branch on its values without waiting for a device."""
    return not torch.compiler.is_compiling() and tensor.device.type == "cpu" and not is_fake(tensor)


def is_plain(tensor: Tensor) -> bool:
    """Whether a tensor holds its own values, and no tracer or transform needs to see its use."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._functorch.is_legacy_batchedtensor(tensor)
        and forward_ad._current_level < 0
        and not torch._C._get_tracing_state()
        and not any(map(torch._C._get_dispatch_mode, _TRACING_MODES))
    )


def widest_dtype(device: Any) -> Any:
    """float64, which only Apple's GPUs lack."""
    return torch.float32 if device.type == "mps" else torch.float64


def _take(values: Tensor, places: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(values.shape[:-1], places.shape[:-1])
    return values.expand(*batch, -1).gather(-1, places.expand(*batch, -1))


def _library(device: Any) -> Library:
    return Library(
        torch,
        torch.int64,
        widest_dtype(device),
        lambda values, dtype: values.to(dtype),
        lambda n: torch.arange(n, device=device),
        torch.sigmoid,
        lambda values, n: values.topk(n).values,
        _take,
        lambda _, shape, dtype: torch.rand(shape, dtype=dtype, device=device),
    )


def check(request: Request, operands: Operands[Any]) -> None:
    """Raise for a bad row. Where values cannot be read, the device asserts when it gets there."""
    if not request.strict:
        return
    for is_bad, error, message in route.faults(_library(operands.logits.device), request, operands):
        is_good = ~is_bad.any() if torch.compiler.is_compiling() else torch._is_all_true(~is_bad)
        if not is_readable(is_bad):
            # Apple's GPUs cannot assert before torch 2.13.
            torch._assert_async(is_good.cpu() if is_good.device.type == "mps" else is_good, message)
        elif not is_good:
            raise error(message)


def is_compiled_badly(request: Request, operands: Operands[Any]) -> bool:
    """Whether the compiler would store a product tree's terms, which blocks of rows avoid."""
    if not torch.compiler.is_compiling() or is_exporting() or request.size:
        return False
    return route.needs_table(request, operands) and operands.logits.shape[-1] > _LONGEST_COMPILED


def answer(request: Request, operands: Operands[Any]) -> Tensor:
    """The result for operands of one rank, from blocks of rows unless a compiler will fuse it."""
    library = _library(device := operands.logits.device)
    least = _LEAST_ON_CPU if device.type == "cpu" else _LEAST_ON_DEVICE
    if torch.compiler.is_compiling() or not (blocks := route.blocks(request, operands, least)):
        return cast(Tensor, route.answer(library, request, operands))
    (axis, length, step), results = blocks, []
    for start in range(0, length, step):
        rows = (*[slice(None)] * axis, slice(start, start + step))
        parts = [part if part is None or part.shape[axis] == 1 else part[rows] for part in operands]
        results.append(route.answer(library, request, Operands(*parts)))
    return torch.cat(results, axis)
