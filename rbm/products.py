"""Matrix products that skip the zeros of their left factor where that pays.

The route depends on the values alone, so sparse and dense input round alike and train the same
model. A factor is a dense array, or a CSR matrix with sorted columns and no repeated entries.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from . import kernels
from .arrays import Array
from .threads import share

# The sparse kernel does a multiply-add in about three times as long as BLAS.
_MOST_DENSITY = 0.25
# Transposing the right factor costs as much as so many dense rows of the left.
_TRANSPOSITION_ROWS = 5
# Smaller products would never repay compiling it.
_LEAST_WORK = 1 << 23


def product(left: Any, right: Array) -> Array:
    """``left @ right``, in the precision of `right`."""
    out = np.empty((left.shape[0], right.shape[1]), right.dtype)
    write_product(out, left, right)
    return out


def write_product(out: Array, left: Any, right: Array, *, add: bool = False) -> None:
    """``out[...] = left @ right``, or ``out += left @ right``."""
    if (parts := _compress(left, right)) is not None:
        if not add:
            out.fill(0)
        share(partial(_add_sparse_rows, *parts, _by_rows(right), out), len(out))
        return
    left = dense(left).astype(right.dtype, copy=False)
    if out.shape[0] >= out.shape[1]:  # each thread packs the whole of the smaller factor
        share(lambda rows: _multiply(left[rows], right, out[rows], add), out.shape[0])
    else:
        share(lambda part: _multiply(left, right[:, part], out[:, part], add), out.shape[1])


def dense(block: Any) -> Array:
    """A dense or sparse block as an array."""
    array: Array = block.toarray() if sparse.issparse(block) else block
    return array


def _multiply(left: Array, right: Array, out: Array, add: bool) -> None:
    if add:
        out += left @ right
    else:
        np.matmul(left, right, out=out)


def _add_sparse_rows(
    starts: Any, columns: Any, values: Array, right: Array, out: Array, rows: slice
) -> None:
    kernels.add_sparse_product(starts[rows.start :], columns, values, right, out[rows])


def _by_rows(matrix: Array) -> Array:
    if matrix.flags.c_contiguous:
        return matrix
    out = np.empty(matrix.shape, matrix.dtype)
    kernels.transpose(matrix.T, out)
    return out


def _compress(left: Any, right: Array) -> tuple[Any, Any, Array] | None:
    """The CSR parts of `left`, or None if BLAS would be faster."""
    size, is_sparse = left.shape[0] * left.shape[1], sparse.issparse(left)
    if size * right.shape[1] < _LEAST_WORK:
        return None
    count = left.nnz if is_sparse else np.count_nonzero(left != 0)
    spare_rows = 0 if right.flags.c_contiguous else _TRANSPOSITION_ROWS
    if count + spare_rows * left.shape[1] > _MOST_DENSITY * size:
        return None
    if is_sparse:
        values = left.data.astype(right.dtype, copy=False)
        return left.indptr.astype(np.uint64), left.indices.astype(np.uint64), values
    starts, columns = np.empty(len(left) + 1, np.uint64), np.empty(count + 1, np.uint64)
    values = np.empty(count + 1, right.dtype)
    kernels.compress(left, starts, columns, values)
    return starts, columns, values
