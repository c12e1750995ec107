"""A fast path for the layer and the count loss, for plain tensors under bounds.

The general path makes several queries, each of which can be mapped, compiled and differentiated
again. That takes ten times as long as a small batch itself, and a dozen launches. Here one call
answers and one gives the gradient. Whatever they decline, errors included, takes the general path.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._adapters.operands import NO_LIMIT
from .._distribution import Cardinality
from .._potentials import Bounds
from ._fused import route as fused
from ._fused.job import Job
from ._ops import seed
from ._tensors import is_plain

# From the logits and a cotangent to the gradient, or to None if it declines.
Pullback: TypeAlias = Callable[[Tensor, Tensor], Tensor | None]
General: TypeAlias = Callable[[Tensor], Tensor]
_MOST_TABULATED = 1 << 16  # rows times the square of their length
_HOST_DTYPES = torch.float32, torch.float64


class _Found(NamedTuple):
    result: Tensor
    pullback: Pullback
    general: General | None  # a function with the same gradient; None if there is to be none
    bounds: tuple[Tensor, ...] = ()  # for torch to notice if they are changed in place

    def attached_to(self, logits: Tensor) -> Tensor:
        return self.result if self.general is None else _Answered.apply(logits, self)


class _Answered(torch.autograd.Function):
    """A result that is known already. Its older style of `forward` is much quicker to call."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, found: _Found) -> Tensor:
        ctx.pullback, ctx.general = found.pullback, found.general
        ctx.save_for_backward(logits, *found.bounds)
        return found.result

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        logits, is_recorded = ctx.saved_tensors[0], torch.is_grad_enabled()
        if not is_recorded and is_plain(cotangent):
            with contextlib.suppress(ValueError):
                if (gradient := ctx.pullback(logits, cotangent)) is not None:
                    return gradient, None
        with torch.enable_grad():
            logits = logits if is_recorded else logits.detach().requires_grad_()
            result = ctx.general(logits)
        cotangent = cotangent.to(result.dtype)
        return torch.autograd.grad(result, logits, cotangent, create_graph=is_recorded)[0], None


def _fits(logits: Any, bounds: Any) -> bool:
    return (
        is_plain(logits) and logits.ndim > 0 and isinstance(bounds, Bounds) and not bounds._labels
    )


def _is_on_host(logits: Tensor, bounds: Bounds, method: str) -> bool:
    return method == "auto" and logits.is_cpu and logits.dtype in _HOST_DTYPES and bounds._is_read


def layer(
    name: str,
    logits: Tensor,
    bounds: Any,
    temperature: float,
    method: str,
    strict: int,
    marginals: General | None,
) -> Tensor | None:
    """The "marginals", the "mode" or a "sample", with the gradient of any `marginals`."""
    if not _fits(logits, bounds):
        return None
    marginals = marginals if logits.requires_grad and torch.is_grad_enabled() else None
    if _is_on_host(logits, bounds, method):
        with contextlib.suppress(ValueError):
            return _layer_on_host(name, logits, bounds, temperature, marginals)
        return None
    if not fused.covers(method, logits):
        return None
    low, high = _end(bounds.low, logits), _end(bounds.high, logits)
    if low is None or high is None:
        return None

    def pullback(logits: Tensor, g: Tensor) -> Tensor | None:
        job = Job("stopped_vjp", logits, low, high, g, temperature, strict)
        return fused.attempt(job, method, refuses=False)

    argument = seed(logits.device) if name == "sample" else None
    job = Job(name, logits, low, high, argument, temperature, strict)
    if (result := fused.attempt(job, method)) is None:
        return None
    tensors = tuple(end for end in (low, high) if isinstance(end, Tensor))
    return _Found(result, pullback, marginals, tensors).attached_to(logits)


def _end(end: Any, logits: Tensor) -> Any:
    """A bound as the kernels take it, unless it needs rounding or adds rows."""
    if isinstance(end, int):
        return min(max(end, -1), NO_LIMIT)
    if isinstance(end, np.ndarray):
        end = torch.tensor(end)
    if not is_plain(end) or end.dtype not in (torch.int32, torch.int64):
        return None
    batch = logits.shape[:-1]
    is_within = end.ndim <= len(batch) and all(
        own in (1, length) for own, length in zip(end.shape[::-1], batch[::-1], strict=False)
    )
    return end.to(logits.device).expand(batch) if is_within else None


def _layer_on_host(
    name: str, logits: Tensor, bounds: Bounds, temperature: float, general: General | None
) -> Tensor | None:
    x = (logits if temperature == 1 else logits.detach() / temperature).numpy(force=True)
    if (d := Cardinality(x, bounds)).batch_shape != x.shape[:-1]:
        return None
    is_stopped = None
    if name == "marginals" or general is not None:
        result = d.marginals()
        if general is not None and result.size and (result.min() == 0 or result.max() == 1):
            is_stopped = (result == 0) | (result == 1)
    if name != "marginals":
        result = d.mode() if name == "mode" else d.sample(rng=seed().tolist())

    def pullback(_: Tensor, cotangent: Tensor) -> Tensor:
        g = cotangent.numpy(force=True)
        gradient = d.marginals_vjp(g if is_stopped is None else np.where(is_stopped, 0, g))
        found: Tensor = torch.from_numpy(gradient)
        return found if temperature == 1 else found.div_(temperature)

    return _Found(torch.from_numpy(result), pullback, general).attached_to(logits)


def _count_log_prob(d: Cardinality, event: Bounds) -> NDArray[Any]:
    """In a small batch, all the counts take less time than planning for each row's own."""
    (n,), counts = d.event_shape, np.asarray(event.low)
    is_small = counts.shape == d.batch_shape and 0 < counts.size * n * n <= _MOST_TABULATED
    if is_small and ((counts == event.high) & (counts >= 0) & (counts <= n)).all():
        logs = d.count_log_pmf().reshape(-1, n + 1)[np.arange(counts.size), counts.ravel()]
        return np.reshape(logs, counts.shape)
    return np.asarray(d.count_log_prob(event))


def count_loss(logits: Tensor, event: Any, method: str, general: General) -> Tensor | None:
    """log P(Σh within bounds) for independent units."""
    if not _fits(logits, event) or not _is_on_host(logits, event, method):
        return None

    def pullback(_: Tensor, cotangent: Tensor) -> Tensor:
        change = Cardinality(free.logits, event).marginals() - free.marginals()
        return torch.from_numpy(change) * cotangent[..., None]

    with contextlib.suppress(ValueError):
        logs = _count_log_prob(free := Cardinality(logits.numpy(force=True)), event)
        if logs.shape == free.batch_shape and np.isfinite(logs).all():
            return _Found(torch.from_numpy(logs), pullback, general).attached_to(logits)
    return None
