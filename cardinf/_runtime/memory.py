"""Allocation that refuses what cannot fit in memory, and keeps a pool of large blocks."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .limits import memory_limit

_ALWAYS_FITS = 1 << 24
# The C library gives blocks of these sizes back to the system once a query has freed a few. Each
# repeat would fault them in again, and take three times as long.
LEAST_KEPT, _MOST_KEPT = 1 << 17, 1 << 26  # bytes in a block, and in all the spare ones
_WIDEST = 16  # bytes in a number
spare_blocks: dict[int, NDArray[np.uint8]] = {}  # by address, oldest first


class TooLargeError(ValueError, MemoryError):
    """A request that exceeds this machine's memory."""


def require_memory(n_bytes: int, what: str, cure: str = "work on fewer rows at a time") -> None:
    """Raise if `n_bytes` exceed the machine's memory."""
    if n_bytes > _ALWAYS_FITS and n_bytes > memory_limit():
        raise TooLargeError(
            f"{what} would need {n_bytes / 2**30:,.1f} GiB of memory, but this machine has "
            f"{memory_limit() / 2**30:,.1f} GiB; {cure}"
        )


def allocate(
    shape: tuple[int, ...], dtype: DTypeLike, what: str, cure: str = "work on fewer rows at a time"
) -> NDArray[Any]:
    """An uninitialised array, if it fits."""
    if (size := math.prod(shape)) * _WIDEST >= LEAST_KEPT:
        require_memory(n_bytes := size * (dtype := np.dtype(dtype)).itemsize, what, cure)
        if LEAST_KEPT <= n_bytes <= _MOST_KEPT:
            return np.asarray(_PooledBlock(n_bytes, shape, dtype))
    return np.empty(shape, dtype)


def converted(array: NDArray[Any], dtype: DTypeLike, what: str) -> NDArray[Any]:
    """The array in a dtype. A large copy takes its memory from `allocate`."""
    if array.dtype == dtype or array.size * _WIDEST < LEAST_KEPT:
        return array.astype(dtype, copy=False)
    copy = allocate(array.shape, dtype, what)
    copy[...] = array
    return copy


class _PooledBlock:
    """The base of an array and of all its views. When the last has gone, it returns to the pool.

    That can happen at any moment on any thread, so `spare_blocks` sees only atomic operations.
    """

    def __init__(self, n_bytes: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        for address, block in reversed(spare_blocks.copy().items()):
            if block.size == n_bytes and spare_blocks.pop(address, None) is not None:
                break
        else:
            block = np.empty(n_bytes, np.uint8)
            address = block.ctypes.data
        self._entry = {address: block}
        layout = {"shape": shape, "typestr": dtype.str, "data": (address, False), "version": 3}
        self.__array_interface__ = layout

    def __del__(self) -> None:
        spare_blocks.update(getattr(self, "_entry", ()))  # there is none after a MemoryError
        excess = sum(map(len, (spare := spare_blocks.copy()).values())) - _MOST_KEPT
        for address, block in spare.items():
            if excess <= 0:
                break
            excess -= block.size
            spare_blocks.pop(address, None)
