"""Checking a kernel against the host, on the device, before it answers for anyone.

The interpreter shows neither a device's rounding nor its compiler's mistakes. So each binary is
checked when it is first needed, on hard rows that run the same code as the job in hand.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._adapters import host
from ..._adapters.operands import NO_LIMIT, Operands, Request
from .job import GRADIENTS, Job
from .launch import tile_for
from .run import run

_TOLERANCE, _DEVIATIONS = 1e-5, 6.0
_TEMPERATURE, _DRAWS, _MASK = 0.7, 32, -1e30
_VECTOR = 16  # Triton compiles other code for lengths that this divides


class Variant(NamedTuple):
    """All that decides which binary a job runs."""

    name: str
    device: Any
    dtype: Any
    n: int
    ends: tuple[Any, ...]  # for each bound, int, NoneType or a tensor's dtype

    @classmethod
    def of(cls, job: Job) -> "Variant":
        """With the length of the rows rounded."""
        n, chunk = job.logits.shape[-1], tile_for(job.logits.shape[-1]).chunk
        length = 1 if n == 1 else chunk * (1 + (n > chunk)) - (n % _VECTOR > 0)
        ends = tuple(getattr(end, "dtype", type(end)) for end in (job.low, job.high))
        return cls(job.name, job.logits.device, job.logits.dtype, length, ends)


def _hard_rows(n: int, k: int, mask: float) -> NDArray[Any]:
    """Mild, steep, tied, saturated, with fixed units, and forced to take masked ones."""
    rng = np.random.default_rng(0)
    rows, rank = rng.normal(0, [[2], [30], [0], [1], [2], [1]], (6, n)), rng.permutation(n)
    rows[3] += np.where(rank < k, 11, -11)
    rows[4] = np.where(rank < k // 2, np.inf, np.where(rank > (n + k) // 2, -np.inf, rows[4]))
    rows[5, rank >= k - 1] = mask
    return rows


def hard_job(variant: Variant, low: int, high: int) -> Job:
    """One that runs a binary on hard rows."""
    name, device, dtype, n, kinds = variant
    rows = _hard_rows(n, low, max(_MASK, torch.finfo(dtype).min))
    ends: list[Any] = [
        end if kind is int else torch.full((len(rows),), end, dtype=kinds[i], device=device)
        for i, (kind, end) in enumerate(zip(kinds, (low, high), strict=True))
        if kind is not type(None)
    ]
    if len(ends) == 1:
        ends = [torch.stack([ends[0], ends[0] - low + high], -1), None]
    argument = torch.ones(1, dtype=torch.int64, device=device) if name == "sample" else None
    if name in GRADIENTS:  # the promise is relative to the cotangent's 1-norm
        g = np.cos(np.arange(n)) * (np.argsort(np.argsort(-abs(rows))) % max(1, n // 8) == 0)
        argument = torch.tensor(g, dtype=dtype, device=device)
    logits, size = torch.tensor(rows, dtype=dtype, device=device), _DRAWS * (name == "sample")
    return Job(name, logits, ends[0], ends[1], argument, _TEMPERATURE, size=size)


def _on_host(values: Tensor) -> NDArray[Any]:
    array: NDArray[Any] = values.cpu().double().numpy()
    return array


def _is_right(job: Job, low: int, high: int) -> bool:
    logits = _on_host(job.logits.cpu().float() * (1 / job.temperature))
    got, bounds = _on_host(run(job)[0]), np.array([low, high])

    def ask(name: str, argument: Any = None) -> NDArray[Any]:
        return host.answer(Request(name), Operands(logits, None, bounds, argument))

    if job.name == "sample":
        scores = np.tanh(logits - np.sort(logits)[:, -low, None].clip(_MASK, -_MASK))
        change = ((got.mean(1) - ask("marginals")) * scores).sum()
        spread = np.sqrt(abs(ask("vjp_in_logits", scores) * scores).sum() / _DRAWS)
        is_allowed = np.isfinite(ask("log_prob", got.swapaxes(0, 1))).all()
        return bool(is_allowed and abs(change) <= _DEVIATIONS * spread + _TOLERANCE)
    if job.name in GRADIENTS:
        g = _on_host(job.argument)
        if job.name == "stopped_vjp":
            marginals = _on_host(run(job._replace(name="marginals", argument=None))[0])
            g *= (marginals > 0) & (marginals < 1)
        want = ask(job.name.replace("stopped_vjp", "vjp_in_logits"), g) / job.temperature
        size = abs(g).sum(-1, keepdims=True)
    else:
        size = abs(want := ask(job.name))
    rounding = torch.finfo(job.logits.dtype).eps * abs(want)
    is_close = abs(got - want) <= np.nan_to_num(_TOLERANCE * size.clip(1) + rounding, posinf=0)
    return bool((is_close | (got == _on_host(torch.tensor(want).to(job.logits.dtype)))).all())


@np.errstate(all="ignore")
def fault_of(variant: Variant) -> str | None:
    """What is wrong with a binary, if anything."""
    k = max(1, variant.n // 8)
    try:
        for low, high in (k, k), (min(3 * k, variant.n), NO_LIMIT):
            if not _is_right(hard_job(variant, low, high), low, high):
                return "its answers differ from the host's"
    except Exception as error:  # Triton's errors have no common class, and all mean the same
        return f"it raised {error!r}"
    return None
