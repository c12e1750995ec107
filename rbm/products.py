"""Matrix products that skip the zeros of their left factor where that pays.

The route depends on the values alone, so sparse and dense input round alike and train the same
model. A factor is a dense array, or a CSR matrix with sorted columns and no repeated entries.
"""

from typing import Any

import numpy as np
from scipy import sparse

from . import kernels
from .arrays import Array

# The sparse kernel does a multiply-add in about three times as long as BLAS.
_MOST_DENSITY = 0.25
# Smaller products would never repay compiling it.
_LEAST_WORK = 1 << 23


def product(left: Any, right: Array) -> Array:
    """``left @ right``, in the precision of `right`."""
    if (parts := _compress(left, right)) is None:
        return _dense_product(left, right)
    out = np.zeros((left.shape[0], right.shape[1]), right.dtype)
    kernels.add_sparse_product(*parts, right, out)
    return out


def add_product(out: Array, left: Any, right: Array) -> None:
    """``out += left @ right``."""
    if (parts := _compress(left, right)) is None:
        out += _dense_product(left, right)
    else:
        kernels.add_sparse_product(*parts, right, out)


def dense(block: Any) -> Array:
    """A dense or sparse block as an array."""
    array: Array = block.toarray() if sparse.issparse(block) else block
    return array


def _dense_product(left: Any, right: Array) -> Array:
    return dense(left).astype(right.dtype, copy=False) @ right


def _compress(left: Any, right: Array) -> tuple[Any, Any, Array] | None:
    """The CSR parts of `left`, or None if BLAS would be faster."""
    size, is_sparse = left.shape[0] * left.shape[1], sparse.issparse(left)
    if size * right.shape[1] < _LEAST_WORK or not right.flags.c_contiguous:
        return None
    count = left.nnz if is_sparse else np.count_nonzero(left != 0)
    if count > _MOST_DENSITY * size:
        return None
    if is_sparse:
        values = left.data.astype(right.dtype, copy=False)
        return left.indptr.astype(np.uint64), left.indices.astype(np.uint64), values
    starts, columns = np.empty(len(left) + 1, np.uint64), np.empty(count + 1, np.uint64)
    values = np.empty(count + 1, right.dtype)
    kernels.compress(left, starts, columns, values)
    return starts, columns, values
