"""The one entry to the kernels, and the shapes of their tiles."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..._adapters.operands import NO_LIMIT, UNSOUND
from ..._runtime.floats import ignoring_float_errors
from . import means, states
from .job import Job
from .rows import Rows, reach_of

_UNITS_PER_WARP, _MOST_WARPS = 128, 8
_NARROWEST, _ALL_REGISTERS = 8, 255
_INTERPRETED_UNITS = 1 << 15  # the interpreter's time goes by the programs, not by their size
_NO_LIMIT, _UNSOUND = tl.constexpr(NO_LIMIT), tl.constexpr(UNSOUND)

# For each query, the function that answers it and the form of the marginals.
SOLVERS = {
    "log_partition": (means.log_partition, means.PLAIN),
    "marginals": (means.marginals, means.PLAIN),
    "log_marginals": (means.marginals, means.LOGS),
    "marginal_logits": (means.marginals, means.LOGITS),
    "vjp_in_logits": (means.gradient, means.PLAIN),
    "log_vjp_in_logits": (means.gradient, means.LOGS),
    "logit_vjp_in_logits": (means.gradient, means.LOGITS),
    "stopped_vjp": (means.gradient, means.STOPPED),
    "mode": (states.mode, means.PLAIN),
    "sample": (states.sample, means.PLAIN),
}


class Tile(NamedTuple):
    """What a program holds at once. Each tile of each solver is compiled separately."""

    rows: int
    chunk: int
    warps: int


def tile_for(n: int) -> Tile:
    """For rows of n units."""
    chunk = min(max(triton.next_power_of_2(n), _NARROWEST), _UNITS_PER_WARP * _MOST_WARPS)
    return Tile(max(1, _UNITS_PER_WARP // chunk), chunk, max(1, chunk // _UNITS_PER_WARP))


@triton.jit
def _bound(end: tl.tensor, sources: tl.tensor) -> tl.tensor:
    values = tl.load(end + sources) if end.dtype.is_ptr() else sources * 0 + end
    return tl.minimum(tl.maximum(values, -1), _NO_LIMIT).to(tl.int32)


@triton.jit(do_not_specialize=["n_rows", "repeats", "low", "high", "strict", "form"])
def kernel(
    logits: tl.tensor,
    argument: tl.tensor,
    out: tl.tensor,
    verdicts: tl.tensor,
    n: tl.tensor,
    n_rows: tl.tensor,
    repeats: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    scale: tl.tensor,
    strict: tl.tensor,
    form: tl.tensor,
    SOLVE: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Each row of the logits serves `repeats` rows of the result."""
    numbers = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None, None]
    numbers = tl.minimum(numbers, n_rows - 1)
    sources, units = numbers // repeats, tl.arange(0, CHUNK)[None, None, :]
    length = tl.cast(n, tl.int32)  # Triton makes a constant of 1
    rows = Rows(logits + sources * n, units, length, scale, numbers, verdicts, strict)
    if high is None:
        lows, highs = _bound(low, 2 * sources), _bound(low, 2 * sources + 1)
        is_unsound = tl.load(low + 2 * sources) == _UNSOUND
    else:
        lows, highs = _bound(low, sources), _bound(high, sources)
        is_unsound = (lows > highs) & (lows > 0)
    SOLVE(rows, reach_of(rows, lows, highs, is_unsound), argument, out, form)


IS_INTERPRETED = not isinstance(kernel, triton.JITFunction)


@ignoring_float_errors  # the interpreter computes with NumPy
def launch(job: Job, out: Any, verdicts: Any) -> None:
    """Fill the result, and for each of its rows whether it passes the job's checks."""
    n, n_rows, (solve, form) = job.logits.shape[-1], verdicts.numel(), SOLVERS[job.name]
    rows, chunk, warps = tile_for(n)
    if IS_INTERPRETED:
        rows = max(rows, min(triton.next_power_of_2(n_rows), _INTERPRETED_UNITS // chunk))
    tensors = job.logits, job.argument, out, verdicts
    numbers = n, n_rows, job.size or 1, job.low, job.high, 1 / job.temperature, job.strict
    # Left to itself, the assembler spills a few float64 values in order to fit more programs.
    registers = _ALL_REGISTERS if job.name == "log_partition" else None
    options = {"num_warps": warps, "maxnreg": registers, "enable_fp_fusion": True}
    grid = (triton.cdiv(n_rows, rows),)
    kernel[grid](*tensors, *numbers, form.value, solve, rows, chunk, **options)
