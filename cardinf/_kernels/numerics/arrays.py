"""The kinds of array, and copying and filling by whole vectors."""

from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from ..._runtime.compiler import inline, routine
from ..._runtime.simd import WIDTH, full, load, store

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]

# numba's `int` keeps a narrow, unsigned or literal type, for which callees would compile again.
int64 = cast(Callable[[Any], int], np.int64)

LONGEST_COUNTED_ROW = WIDTH << 24  # float32 lanes count so many units exactly


@inline
def precision_of(x: Floats) -> int:
    """0 for float32 and 1 for float64."""
    return int(x.itemsize // 8)


@routine
def copy(source: Floats, target: Floats, size: int) -> None:
    """Copy the first `size` values, converting their precision."""
    if size < WIDTH:
        for j in range(size):
            target[j] = source[j]
        return
    for j in range(0, size - WIDTH, WIDTH):
        store(target, j, load(source, j))
    store(target, size - WIDTH, load(source, size - WIDTH))


@inline
def copy_padded(source: Floats, target: Floats, padding: float) -> None:
    """Copy into a buffer that is `padded(source.size)` long, and fill the rest."""
    if target.size:
        store(target, target.size - WIDTH, full(padding))
    copy(source, target, source.size)


@inline
def fill(target: Floats, value: float) -> None:
    """Fill a padded buffer."""
    for j in range(0, target.size, WIDTH):
        store(target, j, full(value))
