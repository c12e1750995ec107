"""The fused kernels, built for GPUs that need not be there."""

import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import torch
import triton

from cardinf.torch._fused import check, launch, run

SOLVERS = "log_partition", "marginals", "vjp_in_logits", "sample", "mode"


def spilled_bytes(name, n, capability, dtype="float32", ends=(int, int)):
    """Of one thread.

    The job goes through Triton's own launcher, which is told of a card and stops before it runs.
    """
    driver, binaries, real_run = mock.Mock(), [], launch.kernel.run
    driver.active.get_current_device.return_value = capability
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    driver.active.get_current_target.return_value = target

    def compile_only(*arguments, **options):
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
    return usage["STACK"] + usage["LOCAL"]
