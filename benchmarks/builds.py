"""The fused kernels, built for GPUs that need not be there."""

import re
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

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
_ALIGNED = [["tt.divisibility", 16]]


def build(
    name: str, n: int, capability: int, dtype: str = "fp32", bound: str = "i32"
) -> tuple[int, int]:
    """The registers of a thread, and the bytes that it spills, as a launch would compile it."""
    triton = require("triton")
    from cardinf._adapters.fused import job, launch

    tile = launch.tile_for(n)
    argument = "*i64" if name == "sample" else f"*{dtype}" if name in job.GRADIENTS else None
    types = dict.fromkeys(launch.kernel.arg_names, "i32") | {"scale": "fp32", "verdicts": "*u1"}
    types |= {"logits": f"*{dtype}", "out": f"*{dtype}", "argument": argument}
    types |= {"low": bound, "high": bound}
    constants = {"SOLVE": launch.SOLVERS[name][0], "ROWS": tile.rows, "CHUNK": tile.chunk}
    constants |= {} if argument else {"argument": None}
    types |= dict.fromkeys(constants, "constexpr")
    hints = {
        (i,): _ALIGNED
        for i, (key, kind) in enumerate(types.items())
        if kind.startswith("*") or (key == "n" and n % 16 == 0)
    }
    binary = triton.compile(
        triton.compiler.ASTSource(launch.kernel, types, constants, hints),
        triton.backends.compiler.GPUTarget("cuda", capability, 32),
        {"num_warps": tile.warps, **launch.OPTIONS},
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(binary.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    usage = {key: int(value) for key, value in re.findall(r"(\w+):(\d+)", report)}
    return usage["REG"], usage["STACK"] + usage["LOCAL"]


def builds() -> list[str]:
    """Registers and spills of the fused kernels, as NVIDIA's compiler reports them."""
    rows, spilled = [], 0
    for title, name in SOLVERS.items():
        found = [[build(name, n, each) for each in _CAPABILITIES] for n in _LENGTHS]
        rows.append((title, *(" / ".join(str(each[0]) for each in pair) for pair in found)))
        spilled += sum(each[1] for pair in found for each in pair)
    heads = "Registers, sm_80 / sm_90", *(f"{n:,} units" for n in _LENGTHS)
    summary = f"Bytes spilled, in all these builds together: {spilled}. Triton {version('triton')}."
    return [table(heads, rows), summary]
