"""Running a job on torch's tensors."""

import contextlib

import torch
from torch import Tensor

from .job import Job
from .launch import launch

_ALIGNMENT = 16  # bytes; Triton compiles other code for other addresses, which was not checked


def _packed(part: object) -> object:
    if not isinstance(part, Tensor):
        return part
    is_packed = part.is_contiguous() and not part.data_ptr() % _ALIGNMENT
    return part if is_packed else part.clone(memory_format=torch.contiguous_format)


def run(job: Job) -> tuple[Tensor, Tensor]:
    """The result in the dtype of the logits, and which of its rows pass the job's checks."""
    logits = job.logits
    batch = (*logits.shape[:-1], job.size) if job.size else logits.shape[:-1]
    out = logits.new_empty(batch if job.name == "log_partition" else (*batch, logits.shape[-1]))
    verdicts = logits.new_empty(batch, dtype=torch.bool)
    if verdicts.numel():
        with torch.cuda.device(logits.device) if logits.is_cuda else contextlib.nullcontext():
            launch(Job(*map(_packed, job)), out, verdicts)  # type: ignore[arg-type]
    return out, verdicts
