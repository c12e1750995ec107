"""The fused kernels, built for GPUs that need not be there."""

import re
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.inputs import require
from rbm._experiments.runner.tables import table

SOLVERS = {
    "log Z": "log_partition",
    "Marginals, their logs and their logits": "marginals",
    "The gradients of those": "vjp_in_logits",
    "A draw": "sample",
    "The mode": "mode",
}
_LENGTHS, _CAPABILITIES = (8, 64, 256, 16_384), (80, 90)


def build(
    name: str, n: int, capability: int, dtype: str = "float32", ends: Any = (int, int)
) -> tuple[int, int]:
    """The registers of a thread, and the bytes that it spills.

    The job goes through Triton's own launcher, which is told of a card and stops before it runs.
    """
    torch, triton = require("torch"), require("triton")
    from cardinf.torch._fused import check, launch, run

    driver, binaries, real_run = mock.Mock(), [], launch.kernel.run
    driver.active.get_current_device.return_value = capability
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    driver.active.get_current_target.return_value = target

    def compile_only(*arguments: Any, **options: Any) -> None:
        binaries.append(real_run(*arguments, **options | {"warmup": True}))

    with (
        mock.patch("triton.runtime.jit.driver", driver),
        mock.patch.object(launch.kernel, "run", compile_only),
    ):
        run.run(check.hard_job(check.Variant(name, "cpu", getattr(torch, dtype), n, ends), 1, 1))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(binaries[0].asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    usage = {key: int(value) for key, value in re.findall(r"(\w+):(\d+)", report)}
    return usage["REG"], usage["STACK"] + usage["LOCAL"]


def _cell(name: str, n: int) -> str:
    found = [build(name, n, capability) for capability in _CAPABILITIES]
    return "; ".join(" / ".join(map(str, each)) for each in zip(*found, strict=True))


def builds() -> list[str]:
    """Registers and spills of the fused kernels, as NVIDIA's compiler reports them."""
    rows = [(title, *(_cell(name, n) for n in _LENGTHS)) for title, name in SOLVERS.items()]
    heads = "Registers; bytes spilled (sm_80 / sm_90)", *(f"{n:,} units" for n in _LENGTHS)
    return [table(heads, rows), f"Triton {version('triton')}."]
