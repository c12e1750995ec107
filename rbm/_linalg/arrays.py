"""The array type, and the sizes that bound every temporary."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cardinf._runtime.memory import allocate

Array: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.intp]

MOST_ENTRIES = 1 << 29
_BLOCK_ENTRIES = 1 << 20
_BLOCK_ROWS = 1024


def scratch(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised array whose memory is used again once it has gone.

    From the C library, each step of a loop would fault its large arrays in afresh.
    """
    return allocate(shape, dtype, "a block of rows")


def check_size(what: str, shape: tuple[int, ...], cure: str) -> None:
    """Refuse an array past the size limit before it is allocated."""
    if math.prod(map(int, shape)) > MOST_ENTRIES:
        size = " × ".join(f"{length:,}" for length in shape)
        raise ValueError(f"{what} would have {size} entries, above {MOST_ENTRIES:,}; {cure}")


def blocks(n_rows: int, width: int, *, least: int = 1) -> Iterator[slice]:
    """Slices of the rows, small enough for temporaries of this width."""
    step = max(least, min(_BLOCK_ROWS, _BLOCK_ENTRIES // max(1, width)))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))
