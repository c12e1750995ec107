"""The torch layer on each route, beside plain autograd and beside a softmax with top-k."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import psutil

import cardinf as ci
from benchmarks.inputs import MissingDataError, require
from benchmarks.measure import Job, best_times, timed
from benchmarks.report import machine
from rbm._experiments.runner.tables import table

_SHAPES = (4096, 64, 8), (4096, 256, 8), (256, 12_288, 32)  # rows, units and k
_IMPOSSIBLE = -1e30  # with -inf, autograd through logaddexp gives NaN


def _plain_marginals(k: int, logits: Any) -> Any:
    """Forward-backward over counts in log space, vectorised over rows and counts."""
    import torch

    def prefixes(units: Any) -> Any:
        layer = logits.new_full((len(logits), k + 1), _IMPOSSIBLE)
        layer[:, 0] = 0
        layers = []
        for logit in units:
            layers.append(layer)
            shifted = torch.nn.functional.pad(layer[:, :-1], (1, 0), value=_IMPOSSIBLE)
            layer = torch.logaddexp(layer, shifted + logit[:, None])
        return layers, layer[:, k]

    units = logits.unbind(1)
    (before, log_z), (after, _) = prefixes(units), prefixes(units[::-1])
    others = [
        torch.logsumexp(a[:, :k] + b[:, :k].flip(1), 1)
        for a, b in zip(before, after[::-1], strict=True)
    ]
    return torch.exp(logits + torch.stack(others, 1) - log_z[:, None])


def soft_top_k(k: int, logits: Any) -> Any:
    """The usual router."""
    weights, chosen = logits.softmax(-1).topk(k)
    return logits.new_zeros(logits.shape).scatter(-1, chosen, weights)


def _in_numpy(logits: Any, cotangent: Any, potential: ci.Bounds) -> Any:
    d = ci.Cardinality(logits, potential)
    d.marginals()
    return d.marginals_vjp(cotangent)


def _peak_bytes(job: Any) -> int:
    """The most that torch holds at once on the CPU, beyond what it held before."""
    import torch

    with torch.profiler.profile(profile_memory=True) as profile:
        job()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return int(np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max())


def _column(n_rows: int, n: int, k: int) -> dict[str, str]:
    import torch

    from cardinf.torch import CardinalityLayer

    x, g = np.random.default_rng(0).normal(0, [[[2]], [[1]]], (2, n_rows, n)).astype(np.float32)
    logits = torch.tensor(x, requires_grad=True)
    cotangent, potential = torch.tensor(g), ci.exactly(k)

    def through(layer: Any) -> Any:
        return torch.autograd.grad(layer(logits), logits, cotangent)[0]

    uncompiled = CardinalityLayer(potential, method="tensor")
    layers = {
        "`softmax` with `topk`, which is not exact": partial(soft_top_k, k),
        "The layer, by the host": CardinalityLayer(potential),
        "The tensor route, compiled": torch.compile(uncompiled, fullgraph=True, dynamic=False),
        "The tensor route, not compiled": uncompiled,
    }
    jobs = {name: partial(through, layer) for name, layer in layers.items()}
    quick, slow = (
        [partial(_in_numpy, x, g, potential), *jobs.values()][:4],
        jobs["The tensor route, not compiled"],
    )
    times = [*best_times(*quick), timed(slow)[1]]
    times.append(timed(through, partial(_plain_marginals, k))[1])
    names = "The two NumPy calls", *jobs, "A plain torch recursion"
    cells = {name: f"{1e3 * each:,.1f} ms" for name, each in zip(names, times, strict=True)}
    exact = ci.Cardinality(x.astype(float), potential).marginals_vjp(g)
    for name in names[3:5]:
        assert np.abs(jobs[name]().numpy() - exact).max() < 1e-4
        cells[name] += f", {_peak_bytes(jobs[name]) / x.nbytes:.0f} × the input's memory"
    return cells


def torch_layer() -> list[str]:
    """Marginals and their backward pass in torch, on the CPU."""
    if not find_spec("torch"):
        raise MissingDataError("install torch")
    import torch

    torch.set_num_threads(1)
    shapes = [f"{n_rows:,} × {n:,}, k = {k}" for n_rows, n, k in _SHAPES]
    columns = [_column(*shape) for shape in _SHAPES]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    return [table(("CPU", *shapes), rows), machine(["torch"])]


def _small_calls(n_rows: int, n: int, k: int) -> dict[str, Job]:
    import torch

    from cardinf.torch import Cardinality, CardinalityLayer

    rng, potential = np.random.default_rng(0), ci.exactly(k)
    x, g = rng.normal(0, [[[2]], [[1]]], (2, n_rows, n)).astype(np.float32)
    logits, cotangent = torch.tensor(x, requires_grad=True), torch.tensor(g)
    counts = torch.tensor(rng.integers(n + 1, size=n_rows))

    def through(layer: Any) -> None:
        torch.autograd.grad(layer(logits), logits, cotangent)

    def count_loss(k: Any) -> None:
        torch.autograd.grad(Cardinality(logits).count_log_prob(ci.exactly(k)).sum(), logits)

    return {
        "`softmax` with `topk`": partial(through, partial(soft_top_k, k)),
        "The two NumPy calls": partial(_in_numpy, x, g, potential),
        "The layer": partial(through, CardinalityLayer(potential)),
        "The layer, `hard=True`": partial(through, CardinalityLayer(potential, hard=True)),
        "The count loss, with one count": partial(count_loss, k),
        "The count loss, with a count for each row": partial(count_loss, counts),
    }


def overheads() -> list[str]:
    """A forward and a backward pass over small batches, where overheads take the time."""
    require("torch").set_num_threads(1)
    columns = []
    for shape, peer in ((64, 8, 2), 0), ((256, 1000, 100), 1):
        times = best_times(*(jobs := _small_calls(*shape)).values())
        columns.append([f"{1e6 * each:,.0f} µs, {each / times[peer]:.1f} ×" for each in times])
    heads = "CPU", "64 × 8, k = 2, beside `topk`", "256 × 1,000, k = 100, beside NumPy"
    return [table(heads, list(zip(jobs, *columns, strict=True)))]


def jax_calls() -> list[str]:
    """The time and the memory of calls outside `jit`."""
    if not find_spec("jax"):
        raise MissingDataError("install jax")
    from cardinf.jax import Cardinality

    logits, process = np.zeros((4, 8), np.float32), psutil.Process()

    def call(n_calls: int) -> None:
        for _ in range(n_calls):
            Cardinality(logits, ci.exactly(2)).marginals().block_until_ready()

    call(100)
    before, seconds = process.memory_info().rss, timed(call, 10_000)[1]
    growth = (process.memory_info().rss - before) / 1e6
    return [
        f"Outside `jit`, 10,000 calls of `marginals` on a 4 × 8 array take {seconds / 10:.2f} ms "
        f"each, and the process grows by {growth:.1f} MB."
    ]
