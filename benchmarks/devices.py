"""What the layer costs on a device. As a script, it times the layer on this machine's GPU."""

import sys
from functools import partial
from importlib.metadata import version
from typing import Any
from unittest import mock

import cardinf as ci
from benchmarks.adapters import soft_top_k
from benchmarks.inputs import require
from benchmarks.measure import best_times
from benchmarks.pages import DOCS, update_page
from rbm._experiments.runner.tables import table

_SHAPES = (128, 8, 2), (16_384, 256, 8), (4096, 16_384, 32)  # rows, units and k
_TITLES = [f"{n_rows:,} × {n:,}, k = {k}" for n_rows, n, k in _SHAPES]


def _layers(k: int) -> dict[str, Any]:
    require("torch"), require("triton")
    from cardinf.torch import CardinalityLayer

    fused = partial(CardinalityLayer, ci.exactly(k), method="triton")
    return {
        "`softmax` with `topk`, which is not exact": partial(soft_top_k, k),
        "The layer, fused": fused(),
        "The layer, fused, `hard=True`": fused(hard=True),
        "The layer, tensor route": CardinalityLayer(ci.exactly(k), method="tensor"),
    }


def trace(layer: Any, shape: tuple[int, ...], dtype: Any = None) -> tuple[int, float]:
    """The launches of a forward and a backward pass, and all that they allocate over the input.

    The tensors hold no values, so the layer acts as on a device, and its kernels are only counted.
    """
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    launches, sizes = [], []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None):
            result = operator(*args, **kwargs or {})
            if not operator.is_view:
                parts = result if isinstance(result, tuple) else (result,)
                sizes.extend(part.nbytes for part in parts if torch.is_tensor(part))
                launches.extend([] if "empty" in operator.name() else [operator])
            return result

    logits, cotangent = (torch.empty(shape, dtype=dtype, device="meta") for _ in range(2))
    with (
        mock.patch("cardinf.torch._fused.route._is_trusted", return_value=True),
        mock.patch("cardinf.torch._fused.run.launch", lambda job, *_: launches.append(job)),
        Counting(),
    ):
        torch.autograd.grad(layer(logits.requires_grad_()), logits, cotangent)
    return len(launches), sum(sizes) / logits.nbytes


def launches() -> list[str]:
    """The layer's launches and memory, which need no device to be counted."""
    columns = [
        {name: trace(layer, (n_rows, n)) for name, layer in _layers(k).items()}
        for n_rows, n, k in _SHAPES
    ]

    def cell(name: str, count: int, memory: float) -> str:
        return f"{count:,}; {memory:.1f} ×" if "fused" in name else f"{count:,}"

    rows = [(name, *(cell(name, *column[name]) for column in columns)) for name in columns[0]]
    return [table(("Launches; memory allocated, over the input's", *_TITLES), rows)]


def race(device: str, n_rows: int, n: int, k: int) -> dict[str, str]:
    """The time of a forward and a backward pass in float32, and on a GPU their peak memory."""
    import torch

    generator = torch.Generator(device).manual_seed(0)
    x, cotangent = torch.randn(2, n_rows, n, generator=generator, device=device)
    logits = (2 * x).requires_grad_()

    def step(layer: Any) -> None:
        torch.autograd.grad(layer(logits), logits, cotangent)[0][0, 0].item()  # waits for it

    jobs = {name: partial(step, layer) for name, layer in _layers(k).items()}
    times, cells = best_times(*jobs.values()), {}
    for (name, job), time in zip(jobs.items(), times, strict=True):
        cells[name] = f"{1e3 * time:,.2f} ms, {time / times[0]:,.1f} ×"
        if logits.is_cuda:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            job()
            peak = (torch.cuda.max_memory_allocated() - before) / logits.nbytes
            cells[name] += f"; {peak:.1f} × the input's memory"
    return cells


def main() -> None:
    """Measure, print and write."""
    torch = require("torch")
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU; check the driver, and torch's build.")
    columns = [race("cuda", *shape) for shape in _SHAPES]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    versions = f"torch {torch.__version__}, Triton {version('triton')}."
    sections = [table((torch.cuda.get_device_name(), *_TITLES), rows), versions]
    print(*sections, sep="\n\n")
    update_page(DOCS / "gpu.md", "gpu", sections)


if __name__ == "__main__":
    main()
