"""The buffers that one thread needs on the linear-time route."""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .fourier import WINDOW, largest_size
from .lanes import WIDTH, padded
from .rows import Floats, Integers

_MOST_WINDOWS = 2048
_UNITS_PER_WINDOW = 8  # with more windows than one for this many units, the chain is cheaper
_MOST_SPARE_ROWS = 5
_LINE = 64  # bytes
# For short rows allocating takes longer than inference, so each thread keeps its last buffers.
_LONGEST_KEPT = 2048
_latest = threading.local()


class Workspace(NamedTuple):
    """Buffers for one row at a time, padded to whole vectors."""

    x: Floats  # the logits; padding is a unit fixed off
    p: Floats  # the probabilities under the current tilt
    units: Floats  # spare rows, one value per unit
    windows: NDArray[Any]
    weights: Floats  # one value per count of the current window
    pmf: Floats
    counts: Floats  # for tables: three rows, one value per count
    owner: Integers  # for tables: the window that covers each count


def workspace_for(n: int, spare_rows: int, has_tables: bool) -> Workspace:
    """Buffers for rows of `n` units, for this thread's next kernel call."""
    if n > _LONGEST_KEPT:
        return _allocate(n, spare_rows, has_tables)
    key, work = getattr(_latest, "entry", (None, None))
    if work is None or key != (n, has_tables):
        work = _allocate(n, _MOST_SPARE_ROWS, has_tables)
        _latest.entry = (n, has_tables), work
    return work


def _aligned(rows: int, length: int) -> Floats:
    """Rows that start on cache lines, so that no load straddles two."""
    block = np.empty(rows * length + _LINE // 8)
    start = -block.ctypes.data % _LINE // 8
    return block[start : start + rows * length].reshape(rows, length)


def _allocate(n: int, spare_rows: int, has_tables: bool) -> Workspace:
    units, local = _aligned(2 + spare_rows, padded(n)), _aligned(2, padded(largest_size(n)))
    n_windows = min(WIDTH + n // _UNITS_PER_WINDOW, _MOST_WINDOWS) if has_tables else 1
    n_counts = padded(n + 1) if has_tables else 0
    return Workspace(
        units[0],
        units[1],
        units[2:],
        np.empty(n_windows, WINDOW),
        local[0],
        local[1],
        _aligned(3, n_counts),
        np.empty(n_counts, np.int32),
    )
