"""The two fastest routes, each for some rows only. They mark the rows that they have solved.

A route is not started, and so not compiled, unless a row can take it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._batch import take
from ._kernels import lockstep, series
from ._kernels.lanes import WIDTH, padded
from ._kernels.rows import FLAT, FORM, HIGH, Batch, Flags, Floats, Integers
from ._memory import require_memory
from ._threads import run_blocks

_LINE = 64  # bytes
_SERIES_OVERHEAD = 8 * WIDTH  # what a row costs beside its units, counted in units
_ALIGNED_FROM = 1 << 12  # units in the block; for fewer, aligning costs more than it saves


def _buffer(size: int, dtype: DTypeLike, n_units: int) -> Floats:
    """An uninitialised array that starts on a cache line, so that no load straddles two."""
    if n_units < _ALIGNED_FROM:
        return np.empty(size, dtype)
    block = np.empty(size + _LINE, dtype)
    return block[-block.ctypes.data % _LINE // block.itemsize :][:size]


def run_lockstep(batch: Batch, solved: Flags, out: Floats) -> None:
    """Write the marginals of short rows, and of rows with a small upper bound."""
    n = out.shape[1]
    highest = lockstep.highest_count(n)
    if highest < n and not np.count_nonzero(batch.plan[:, HIGH] <= highest):
        return

    def run(rows: slice) -> None:
        buffer = _buffer(lockstep.buffer_size(n), np.float64, n * (rows.stop - rows.start))
        lockstep.marginals(take(batch, rows), buffer, solved[rows], out[rows])

    run_blocks(run, len(out), n)


def run_series(
    kernel: Callable[..., None],
    batch: Batch,
    solved: Flags,
    out: Floats,
    *shared: Any,
    per_row: Integers | None = None,
) -> None:
    """Run a kernel of the series route on the rows under bounds that are not yet solved."""
    n, dtype = out.shape[1], batch.logits.dtype
    if not series.SHORTEST_ROW <= n <= series.LONGEST_ROW:
        return
    if not np.count_nonzero((batch.plan[:, FORM] == FLAT) > solved):
        return
    size = series.BUFFERS * padded(n)
    require_memory(size * dtype.itemsize, "the buffers for one row", "use shorter rows")

    def run(rows: slice) -> None:
        buffers = _buffer(size, dtype, n * (rows.stop - rows.start)).reshape(series.BUFFERS, -1)
        operands = shared if per_row is None else (per_row[rows], *shared)
        kernel(take(batch, rows), buffers, solved[rows], out[rows], *operands)

    run_blocks(run, len(out), n // 2 + _SERIES_OVERHEAD)
