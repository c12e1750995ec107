"""The fused kernels in torch: when they are used, and how a refused row raises."""

import functools
import operator
import warnings
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from ..._adapters.operands import NO_LIMIT, Operands, Request
from .. import _tensors
from .job import MOST_UNITS, NAMES, Job

_HAS_TRITON = find_spec("triton") is not None
_IS_FOR_NVIDIA = torch.version.hip is None  # AMD's GPUs are called "cuda" too
_DTYPES = torch.float32, torch.float16, torch.bfloat16
_REFUSED = (
    "a row has no allowed state, or holds NaN, or has a bound that is not a whole number or is "
    "reversed; to let such rows through, pass validate_args=False"
)
_faults: dict[Any, str | None] = {}  # of the binaries that have been checked


def covers(method: str, logits: Tensor) -> bool:
    """Whether a method gives such logits to the kernels."""
    is_at_hand = _HAS_TRITON and _IS_FOR_NVIDIA and logits.is_cuda
    is_wanted = method == "triton" or (method == "auto" and is_at_hand)
    if not is_wanted or _tensors.is_exporting():
        return False
    return logits.dtype in _DTYPES and 0 < logits.shape[-1] <= MOST_UNITS


def is_taken(request: Request, operands: Operands[Any]) -> bool:
    """Whether to try the kernels."""
    is_covered = request.name in NAMES and operands.table is None
    if not is_covered or not covers(request.method, operands.logits):
        return False
    if torch.compiler.is_compiling():  # the tensor route may have to stand in
        operator.index(request.most)
    return True


@functools.cache
def _kernels() -> tuple[Any, Any, bool]:
    """Imported late, since Triton is optional, and reads TRITON_INTERPRET as it is imported."""
    if not _HAS_TRITON:
        raise ModuleNotFoundError('method="triton" needs Triton; run: pip install triton')
    from . import check, launch, run

    return run.run, check, launch.IS_INTERPRETED


def _is_trusted(job: Job, method: str) -> bool:
    """Whether the job's binary has passed its check. If "triton" was asked for, it must."""
    _, check, is_interpreted = _kernels()
    if job.logits.is_meta:
        return False
    if is_interpreted:
        return method == "triton"
    if not job.logits.is_cuda:
        raise ValueError(
            f'method="triton" needs logits on a GPU, not on "{job.logits.device}"; move them, use '
            f'method="auto", or set TRITON_INTERPRET=1 before Python starts'
        )
    if (variant := check.Variant.of(job)) not in _faults:
        if torch.cuda.is_current_stream_capturing():  # which cannot wait for the answer
            return False
        _faults[variant] = fault = check.fault_of(variant)
        if fault is not None and method == "auto":
            message = f"{_failure(variant)}, so the slower tensor route answers in its place"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    if _faults[variant] is not None and method == "triton":
        raise RuntimeError(f'{_failure(variant)}; use method="tensor"')
    return _faults[variant] is None


def _failure(variant: Any) -> str:
    return f"cardinf's kernel for {variant.name} failed on {variant.device}: {_faults[variant]}"


def attempt(job: Job, method: str, *, refuses: bool = True) -> Tensor | None:
    """A job's result; or None if another route must give it, or name the row that is refused."""
    if not _is_trusted(job, method):
        return None
    result, verdicts = _kernels()[0](job)
    if refuses and job.strict and not _tensors.is_readable(verdicts):
        torch._assert_async(verdicts.all(), _REFUSED)
    elif refuses and job.strict and not verdicts.all():
        return None
    found: Tensor = result
    return found


def answer(request: Request, operands: Operands[Any]) -> Tensor:
    """The result for operands of one rank. The argument of a draw is its seed."""
    logits, _, bounds, argument = operands
    batch = torch.broadcast_shapes(*(part.shape[:-1] for part in operands if part is not None))
    logits = logits.expand(*batch, -1)
    low, high = (0, NO_LIMIT) if bounds is None else (bounds.expand(*batch, 2), None)
    if argument is not None and request.name != "sample":
        argument = argument.to(logits.dtype).expand(logits.shape)
    if request.name == "sample" and not request.size:
        empty: Tensor = logits.new_empty((*batch, 0, logits.shape[-1]))
        return empty
    job = Job(request.name, logits, low, high, argument, strict=request.strict, size=request.size)
    if (result := attempt(job, request.method)) is not None:
        return result
    request = request._replace(method="tensor")
    _tensors.check(request, operands)
    return _tensors.answer(request, operands).contiguous()
